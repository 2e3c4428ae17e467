from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

import mienwave
from mienwave.cli import options


def contrast(
    study: options.StudyArgument,
    output: Annotated[Path, Option("--output", "-o", help="The output directory.")],
    by: Annotated[str, Option(help="The column of conditions, groups or ratings.")] = "emotion",
    conditions: Annotated[
        str | None, Option(metavar="A,B", help="Compare only these, as A minus B.")
    ] = None,
    measures: Annotated[
        list[str] | None, Option(help="Test only these, as in faa,blink_rate or 'eeg_*_theta'.")
    ] = None,
    continuous: Annotated[
        bool, Option("--continuous", help="Treat the column's integers as ratings.")
    ] = False,
    threshold: Annotated[
        float | None, Option(help="Compare ratings above this with the rest, instead of a slope.")
    ] = None,
    scale: options.Scale = None,
    bands: Annotated[str | None, Option(help="Custom bands, as in theta=4-7,mu=8-12.")] = None,
    power: Annotated[str, Option(help="absolute, relative, or baseline.")] = "absolute",
    window: Annotated[float, Option(help="Welch's window length, in seconds.")] = 1.0,
    reject: Annotated[
        float | None, Option(help="Reject EEG windows above this RMS, in uV.  [default: 50]")
    ] = None,
    reference: options.Reference = None,
    mains: options.Mains = None,
    channels: options.Picks = None,
    rename: options.Rename = None,
    signals: Annotated[str | None, Option(help="Use only these signals, as in eeg,gsr.")] = None,
    detector: options.Detector = "auto",
    fps: Annotated[
        float | None, Option(help="Video frames to read per second.  [default: all]")
    ] = None,
    permutations: Annotated[int, Option(help="Permutations for the correction.")] = 5000,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Test whether band power, asymmetry or the face differ between conditions."""
    arguments: dict[str, Any] = locals() | {"measures": ",".join(measures) if measures else None}
    result = mienwave.contrast(**{name: v for name, v in arguments.items() if v is not None})
    echo(f"{result}\nReport: {output / 'report.html'}")
