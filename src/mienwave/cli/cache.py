from typing import Annotated

from typer import Option, echo

import mienwave


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete all cached features.")] = False,
) -> None:
    """Show the cache of extracted features, or empty it."""
    summary = mienwave.cache(clear=clear)
    echo(f"{summary['folder']}: {summary['entries']} entries, {summary['bytes'] / 1e6:.1f} MB")
