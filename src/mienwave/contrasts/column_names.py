"""Column names that are valid identifiers in R, JASP and SPSS, and patterns that match them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_MAX_NAME_BYTES = 58  # SPSS allows 64, and a duplicate name gets a numeric suffix.
_RESERVED_WORD = re.compile(
    "(?i:all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with)"  # In SPSS.
    "|if|else|repeat|while|function|for|in|next|break|TRUE|FALSE|NULL|Inf|NaN|NA"  # In R.
)


def to_identifier(text: str) -> str:
    """Join the alphanumeric runs of ``text`` with underscores, starting with a letter.

    >>> to_identifier("face_Brow Furrow (%)")
    'face_Brow_Furrow'
    """
    name = "_".join(re.findall(r"[^\W_]+", text))
    if not name[:1].isalpha() or _RESERVED_WORD.fullmatch(name):
        name = f"x_{name}"
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").rstrip("_")


def make_unique_names(texts: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """Apply ``to_identifier``, and add a numeric suffix to case-insensitive duplicates."""
    used, names = {name.casefold() for name in reserved}, []
    for stem in map(to_identifier, texts):
        name, suffix = stem, 1
        while name.casefold() in used:
            suffix += 1
            name = f"{stem}_{suffix}"
        used.add(name.casefold())
        names.append(name)
    return names


def match_measure_name(name: str, pattern: str) -> bool:
    """Return True if ``name`` matches the case-insensitive ``pattern``, with wildcard ``*``."""
    normalized = re.sub(r"[^\w*]+", "_", pattern).strip("_")
    return fnmatchcase(name.casefold(), normalized.casefold())
