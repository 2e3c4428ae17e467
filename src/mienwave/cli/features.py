from pathlib import Path
from typing import Annotated

from typer import Option, echo

import mienwave
from mienwave.cli import options
from mienwave.workers import start_worker_import


def features(
    study: options.StudyArgument,
    output: Annotated[Path, Option("--output", "-o", help="The .csv or .parquet file to write.")],
    bands: Annotated[str | None, Option(help="Custom bands, as in theta=4-7,mu=8-12.")] = None,
    embedding: Annotated[bool, Option("--embedding", help="Add the face's embedding.")] = False,
    detector: options.RecipeDetector = None,
    fps: options.Fps = None,
    window: options.Window = None,
    step: options.Step = None,
    reference: options.Reference = None,
    mains: options.Mains = None,
    channels: options.Picks = None,
    rename: options.Rename = None,
    settings: options.Settings = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Write every trial's features over time, for other tools."""
    start_worker_import("mienwave.extraction.study_table", jobs, scheduler)
    table = mienwave.features(**options.build_keyword_arguments(locals()), keep=False)
    echo(f"{table.attrs['rows']} rows of {table.shape[1]} columns: {output}")
    if table.attrs["method"]:
        echo(table.attrs["method"])
