from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import mienwave
from mienwave.cli.options import Board, Jobs, Json, Picks, Rename, Sfreq, Unit
from mienwave.inspection.summary import format_summary
from mienwave.io.files import to_json


def inspect(
    path: Annotated[Path, Argument(help="A recording, a study, a directory or a model.")],
    json: Json = False,
    plot: Annotated[Path | None, Option(help="Plot the EEG in this PNG, SVG or PDF.")] = None,
    draft: Annotated[
        Path | None, Option(help="Write a new trial table from the directory's files.")
    ] = None,
    events: Annotated[
        str | None,
        Option(help="The triggers that start trials, as happy,sad or 11=happy,13=sad."),
    ] = None,
    label: Annotated[
        str | None, Option(help="The column of the logs or events.tsv with the emotion.")
    ] = None,
    duration: Annotated[float | None, Option(help="Trial duration in seconds.")] = None,
    log: Annotated[
        str | None, Option(metavar="PATTERN", help="The stimulus logs, as 'data/*.csv'.")
    ] = None,
    check_timing: Annotated[
        bool, Option("--check-timing", help="Test a study's timing against its blinks.")
    ] = False,
    jobs: Jobs = None,
    true_fps: Annotated[
        float | None, Option(help="Frame rate of a face table without times.")
    ] = None,
    sfreq: Sfreq = None,
    unit: Unit = None,
    board: Board = None,
    rename: Rename = None,
    channels: Picks = None,
    event_offset: Annotated[float, Option(help="Seconds to add to an XDF file's markers.")] = 0.0,
) -> None:
    """Describe a recording, study or model, and list its issues."""
    options = {name: value for name, value in locals().items() if name not in ("path", "json")}
    summary = mienwave.inspect(path, **options)
    if json:
        echo(to_json(summary), nl=False)
    else:
        echo("\n".join(format_summary(summary, outputs=(plot, draft))))
