from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import mienwave
from mienwave.cli import options
from mienwave.errors import InputError


def predict(
    model: Annotated[Path, Argument(help="A file that 'train' wrote.")],
    output: options.OutputCsv,
    eeg: Annotated[Path | None, Option(help="An EEG recording.")] = None,
    video: Annotated[Path | None, Option(help="A video of the face.")] = None,
    eeg_table: Annotated[Path | None, Option(help="EEG features, from another tool.")] = None,
    face_table: Annotated[Path | None, Option(help="Face features, from another tool.")] = None,
    table: Annotated[
        list[str] | None,
        Option(metavar="NAME=FILE", help="A further signal's features, on the EEG's clock."),
    ] = None,
    eeg_start: Annotated[float, Option(help="The second of the EEG that is time zero.")] = 0.0,
    video_start: Annotated[float, Option(help="The second of the video that is time zero.")] = 0.0,
    sync: options.Sync = None,
    person: Annotated[
        str, Option(help="Which face to track: largest, left, right, centre, or a pixel as X,Y.")
    ] = "largest",
    true_fps: Annotated[
        float | None, Option(help="The camera's actual, constant frame rate.")
    ] = None,
    sfreq: options.Sfreq = None,
    unit: options.Unit = None,
    board: options.Board = None,
    rename: options.Rename = None,
    channels: options.Picks = None,
) -> None:
    """Predict the emotion for each second, with a saved model."""
    arguments = dict(locals())
    for name, equals, file in (item.partition("=") for item in arguments.pop("table") or ()):
        if not equals:
            raise InputError(f"--table requires NAME=FILE, as in gsr=skin.csv, but got {name!r}.")
        arguments[f"{name.removesuffix('_table')}_table"] = Path(file)
    used = mienwave.predict(**arguments)["used"]
    echo(f"Predicted {(used != 'none').sum()} of {len(used)} seconds: {output}")
