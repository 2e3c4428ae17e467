from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import mienwave


def withdraw(
    study: Annotated[Path, Argument(help="A directory with trials.csv, or that file itself.")],
    subject: Annotated[str, Option(help="The subject ID.")],
    yes: Annotated[bool, Option("--yes", help="Do not prompt.")] = False,
) -> None:
    """Delete a participant's recordings, rows and cached features. Prompts for confirmation."""

    def print_and_confirm(withdrawal: object) -> bool:
        typer.echo(withdrawal)
        return True

    options: dict[str, Any] = {"confirm": print_and_confirm} if yes else {}
    removed = mienwave.withdraw(study, subject=subject, **options)
    if removed is None:
        typer.echo("Nothing was removed.")
        raise typer.Exit(1)
    suffix = f", except the {len(removed.kept)} paths listed above" if removed.kept else ""
    typer.echo(
        f"Removed subject {removed.subject}{suffix}. Models, results, exported tables and backups "
        "may still contain their data: delete or regenerate those."
    )
