"""Detect misspelled column names and ambiguous subject names in a trial table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import combinations

from mienwave.issues import Issue

#: The columns, besides ``*_start``, that determine which interval a label belongs to.
_TIMING_COLUMNS = {"eeg_event", "event_number", "duration", "frame_times", "true_fps"}
_TIMING_COLUMNS |= {"event_offset", "video_offset"}
_TIME_UNIT_SUFFIX = re.compile(r"_?(in_)?(m?s|m?secs?|(milli)?seconds|samples|frames?|time)$")
#: Generic prefixes of subject names. Any other prefix, such as a group's, distinguishes subjects.
_SUBJECT_PREFIXES = {"s", "sub", "subj", "subject", "p", "pp", "participant", "id", "vp"}


def merge_spellings(names: list[str]) -> tuple[list[str], list[list[str]]]:
    """Unify names that differ in case or leading zeros. Also return the groups of the latter."""
    groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
    keys = [re.sub(r"(?<![\d.,])0+(?=\d)", "", name.casefold()) for name in names]
    for key, name in zip(keys, names, strict=True):
        groups[key].setdefault(name.casefold(), name)
    canonical_names = [next(iter(groups[key].values())) for key in keys]
    return canonical_names, [list(group.values()) for group in groups.values() if len(group) > 1]


def check_subject_names(subjects: list[str]) -> list[Issue]:
    """Reject pairs such as ``sub-01`` and ``01``, which may leak one subject across folds."""
    prefixes: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in dict.fromkeys(subjects):
        tokens = [t.lstrip("0") or "0" for t in re.findall(r"\d+|[^\W\d_]+", name.casefold())]
        has_prefix = len(tokens) > 1 and (tokens[0] in _SUBJECT_PREFIXES or tokens[1].isdigit())
        prefix_length = int(has_prefix and not tokens[0].isdigit())
        prefixes[tuple(tokens[prefix_length:])][name] = "".join(tokens[:prefix_length])
        if prefix_length:  # ``sub-a1`` may also be ``a1``, and ``sub-1`` may be ``sub1``.
            prefixes[tuple(tokens)][name] = ""
    pairs = dict.fromkeys(
        (first, second)
        for names in prefixes.values()
        for (first, a), (second, b) in combinations(names.items(), 2)
        if a == b or "" in (a, b) or {a, b} <= _SUBJECT_PREFIXES
    )
    return [Issue("ambiguous_subjects", "error", first=a, second=b) for a, b in pairs]


def check_column_names(columns: Sequence[str], known_columns: Sequence[str]) -> Iterator[Issue]:
    """Find misspellings of absent ``known_columns``. Those that affect timing are errors."""
    absent = [column for column in known_columns if column not in columns]
    for column in (column for column in columns if column not in known_columns):
        matches = [name for name in absent if name == _TIME_UNIT_SUFFIX.sub("", column)]
        matches += get_close_matches(column, absent, n=1, cutoff=0.85)
        if matches and (matches[0] in _TIMING_COLUMNS or matches[0].endswith("_start")):
            yield Issue("misspelled_timing_column", "error", column=column, suggestion=matches[0])
            continue
        matches += get_close_matches(column, absent, n=1, cutoff=0.8)
        matches += [name for name in absent if name == re.sub(r"_(file|path|id)$", "", column)]
        if column in ("start", "onset") and "eeg_start" in absent:
            matches.append("eeg_start")
        if column in ("offset", "delay") and "video" in columns and "video_offset" in absent:
            matches.append("video_offset")
        if matches:
            yield Issue("misspelled_column", column=column, suggestion=matches[0])
