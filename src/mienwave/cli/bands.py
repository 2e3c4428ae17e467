from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import mienwave
from mienwave.cli import options


def bands(
    eeg: Annotated[Path, Argument(help="An EEG recording.")],
    output: options.OutputCsv,
    window: Annotated[float, Option(help="The window length in seconds.")] = 1.0,
    step: options.Step = None,
    mains: Annotated[float | None, Option(help="A line frequency to exclude, in Hz.")] = None,
    sfreq: options.Sfreq = None,
    unit: options.Unit = None,
    board: options.Board = None,
    rename: options.Rename = None,
    channels: options.Picks = None,
) -> None:
    """Write the eight band powers for each second and channel."""
    table = mienwave.bands(**locals())
    echo(f"{table['time'].nunique()} windows of {table['channel'].nunique()} channels: {output}")
