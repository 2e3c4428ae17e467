"""Show or empty the cache of extracted features."""

from pathlib import Path
from typing import TypedDict

from mienwave.extraction.cache import get_features_directory, list_cache_entries


class CacheSummary(TypedDict):
    folder: Path
    entries: int
    bytes: int


def cache(*, clear: bool = False) -> CacheSummary:
    """Describe the cache of extracted features.

    Parameters
    ----------
    clear : bool
        Whether to delete its entries first. Files that mienwave did not write stay.

    Returns
    -------
    dict
        Its directory (``folder``), and the number of ``entries`` and ``bytes`` in it.

    Examples
    --------
    >>> mienwave.cache(clear=True)["entries"]
    0
    """
    for entry in list_cache_entries() if clear else ():
        entry.unlink(missing_ok=True)
    sizes = [entry.stat().st_size for entry in list_cache_entries()]
    return {"folder": get_features_directory(), "entries": len(sizes), "bytes": sum(sizes)}
