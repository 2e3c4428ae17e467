from pathlib import Path
from typing import Annotated

from typer import Option, echo

import mienwave
from mienwave.cli import options


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The output directory.")] = Path(
        "mienwave-demo"
    ),
    jobs: options.Jobs = None,
) -> None:
    """Simulate a small study, evaluate it and write a report. Offline."""
    echo(f"{mienwave.demo(output, jobs=jobs)}\nReport: {output / 'report.html'}")
