from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import mienwave


def plan(
    clips: Annotated[Path, Argument(help="A directory of video clips.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The TOML file to write.  [default: print it]")
    ] = None,
    calibrate: Annotated[
        Path | None, Option(metavar="MODEL", help="Draft a short plan that calibrates this model.")
    ] = None,
    each: Annotated[int, Option(help="With --calibrate: the maximum clip count per class.")] = 1,
) -> None:
    """Draft an experiment's plan from a directory of clips, with the timings of Huang 2017."""
    text = mienwave.plan(clips, output=output, calibrate=calibrate, each=each)
    # TOML is UTF-8, also where the system would give redirected output another encoding.
    typer.echo(f"Wrote {output}. Put your own consent text in it." if output else text.encode())
