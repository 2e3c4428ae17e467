from pathlib import Path
from typing import Annotated

from typer import Option, echo

import mienwave
from mienwave.cli import options


def align(
    eeg: Annotated[Path, Option(help="An EEG recording.")],
    video: Annotated[Path, Option(help="A video of the same person, or its table from 'faces'.")],
    output: Annotated[Path, Option("--output", "-o", help="The sync table to write, as CSV.")],
    plot: Annotated[Path | None, Option(help="Plot the blinks in this PNG, SVG or PDF.")] = None,
    detector: options.Detector = "auto",
    person: Annotated[
        str, Option(help="The face to track: largest, left, right, centre or X,Y.")
    ] = "largest",
    true_fps: Annotated[
        float | None, Option(help="The capture frame rate, if the video stores another.")
    ] = None,
    sfreq: options.Sfreq = None,
    unit: options.Unit = None,
    board: options.Board = None,
    rename: options.Rename = None,
    channels: options.Picks = None,
) -> None:
    """Estimate a video's offset and drift relative to the EEG, from blinks."""
    alignment = mienwave.align(**locals())
    echo(f"{alignment}\nWrote {output}.")
