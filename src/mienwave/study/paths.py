"""List files, parse subject and session from their paths, and pair related files."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from mienwave.labels import EXPRESSIONS, normalize_label


def get_natural_sort_key(name: object) -> list[tuple[int, str]]:
    """Sort ``trial2`` before ``trial10``."""
    parts = re.findall(r"([0-9]{1,18})|([^0-9]+)", str(name).casefold())
    return [(int(digits) if digits else -1, text) for digits, text in parts]


def list_files(directory: Path, max_depth: int) -> list[Path]:
    """List the non-hidden files down to ``max_depth``, following links, in natural order."""
    files = []
    for parent, directories, names in os.walk(directory, followlinks=True):
        depth = len(Path(parent).parts) - len(directory.parts)
        directories[:] = [name for name in directories if depth < max_depth and name[0] != "."]
        files += [Path(parent, name) for name in names if not name.startswith((".", "~$"))]
    return sorted(files, key=get_natural_sort_key)


_SIGNAL_TOKENS = {"eeg", "raw", "video", "videos", "face", "faces", "cam", "camera", "webcam"}
_SIGNAL_TOKENS |= {"log", "logs"}
_SUBJECT_PATTERN = re.compile(
    r"(?<![a-z])(?:(?:participant|subject|subj)[-_ ]?|sub[-_ ]|(?:sub|[sp])(?=\d))"
    r"([a-z]*\d+|[a-z]+)"
)
_SESSION_PATTERN = re.compile(
    r"(?<![a-z])(?:(?:session|sess?)[-_ ]?(\d+)|(?:session|ses)[-_ ]([a-z]+))"
)


def split_path_tokens(path: Path) -> tuple[str, ...]:
    """Tokenise ``path`` without signal names, so that the files of one trial are equal."""
    tokens = re.findall(r"\d+|[^\W\d_]+", path.with_suffix("").as_posix().lower())
    return tuple(_strip_leading_zeros(token) for token in tokens if token not in _SIGNAL_TOKENS)


def _strip_leading_zeros(token: str) -> str:
    return token.lstrip("0") or token[:1]


def parse_path_entities(path: Path) -> dict[str, str]:
    """Parse the subject, session and emotion from ``path``. Each is ``""`` if absent."""
    text = path.with_suffix("").as_posix().lower()
    subject, session = _SUBJECT_PATTERN.search(text), _SESSION_PATTERN.search(text)
    emotions = set(map(normalize_label, split_path_tokens(path))).intersection(EXPRESSIONS)
    return {
        "subject": subject[1] if subject else "",
        "session": session[1] or session[2] if session else "",
        "emotion": emotions.pop() if len(emotions) == 1 else "",
    }


def pair_files(
    recordings: Sequence[Path],
    candidates: Sequence[Path],
    root: Path = Path(),
    declared_subjects: Mapping[Path, str] | None = None,
) -> dict[Path, Path]:
    """Map each recording to the candidate that matches it unambiguously.

    The criteria, in order: path tokens below ``root``, subject and session, subject, and parent
    directory. ``declared_subjects`` holds the subject that a file's content names.

    Examples
    --------
    >>> logs = [Path("data/1_films_2024.csv"), Path("data/2_films_2024.csv")]
    >>> [log.name for log in pair_files([Path("eeg/P01.bdf")], logs).values()]
    ['1_films_2024.csv']
    """

    def get_entity(path: Path, name: str) -> str:
        return _strip_leading_zeros(parse_path_entities(path.relative_to(root))[name])

    def get_subject(path: Path) -> str:
        declared = (declared_subjects or {}).get(path, "")
        parsed = parse_path_entities(Path(declared))["subject"] if declared else ""
        # PsychoPy starts a file's name with the participant.
        fallback = parsed or declared.lower() or "".join(split_path_tokens(Path(path.name))[:1])
        return get_entity(path, "subject") or _strip_leading_zeros(fallback)

    def has_conflict(*paths: Path) -> bool:
        entities = ({get_entity(path, name) for path in paths} for name in ("subject", "session"))
        return any(len(values - {""}) > 1 for values in entities)

    key_functions: list[Callable[[Path], Hashable]] = [
        lambda path: split_path_tokens(path.relative_to(root)),
        lambda path: get_subject(path) and (get_subject(path), get_entity(path, "session")),
        get_subject,
        lambda path: path.parent,
    ]
    pairs: dict[Path, Path] = {}
    for key in key_functions:
        groups: defaultdict[Hashable, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        for side, paths in enumerate((recordings, candidates)):
            for path in paths:
                groups[key(path)][side].append(path)
        for value, (first, second) in groups.items():
            is_unique = len(first) == len(second) == 1 and second[0] not in pairs.values()
            if value and is_unique and not has_conflict(first[0], second[0]):
                pairs.setdefault(first[0], second[0])
    return pairs
