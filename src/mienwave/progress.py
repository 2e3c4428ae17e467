"""Show the progress of long jobs, on a terminal only."""

import sys
from collections.abc import Iterable, Iterator


def track_progress[T](
    items: Iterable[T], description: str, total: float | None = None
) -> Iterator[T]:
    if sys.stderr is None or not sys.stderr.isatty():
        return iter(items)
    from rich.console import Console
    from rich.progress import track

    return iter(track(items, description, total, console=Console(stderr=True), transient=True))
