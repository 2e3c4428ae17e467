"""Parse BIDS file names, and apply a recording's channel and event sidecars."""

import math
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from mienwave.io.eeg.channels import ChannelKind, is_standard_site
from mienwave.io.eeg.recording import Event, RawRecording, select_bad_intervals
from mienwave.issues import Issue

#: The directories of the recording, its session, its subject and the data set.
_MAX_INHERITANCE_DEPTH = 4


def parse_entities(path: Path) -> dict[str, str]:
    """Split ``sub-01_task-film_eeg.edf`` into ``{"sub": "01", "task": "film"}``.

    A label may hold hyphens and underscores, as in real data sets that violate the standard.
    """
    stem = path.name.partition(".")[0].rpartition("_")[0]
    parts = (part.partition("-") for part in re.split(r"_(?=[A-Za-z]+-)", stem))
    return {key.lower(): label for key, _, label in parts if label}


def _normalize_entities(path: Path) -> set[tuple[str, str]]:
    """Return the entities without letter case and leading zeros: ``run-01`` is ``run-1``."""
    return {(key, label.casefold().lstrip("0")) for key, label in parse_entities(path).items()}


def find_sidecar(path: Path, kind: str) -> Path | None:
    """Find the recording's sidecar table of a ``kind``, such as ``events``, with inheritance.

    Precedence: the nearest directory, then the most entities, then the most exact matches.
    """
    name_pattern = re.compile(rf"([^.]*_)?{kind}\.tsv", re.I)
    normalized, exact = _normalize_entities(path), parse_entities(path).items()
    for directory in path.parents[:_MAX_INHERITANCE_DEPTH]:
        files = (f for f in sorted(directory.iterdir()) if name_pattern.fullmatch(f.name))
        matches = {f: parse_entities(f) for f in files if _normalize_entities(f) <= normalized}
        if matches:
            return max(matches, key=lambda f: (len(matches[f]), len(matches[f].items() & exact)))
        if (directory / "dataset_description.json").is_file():
            break
    return None


def find_sidecars(path: Path) -> dict[str, Path]:
    """Return the ``channels`` and ``events`` sidecars, if ``path`` is EEG in a BIDS tree."""
    is_bids_name = path.parent.name == "eeg" and re.fullmatch(r"sub-.+_eeg", path.stem, re.I)
    descriptions = (parent / "dataset_description.json" for parent in path.parents[2:4])
    if not is_bids_name or not any(map(Path.is_file, descriptions)):
        return {}
    return {kind: file for kind in ("channels", "events") if (file := find_sidecar(path, kind))}


def apply_sidecars(raw: RawRecording, path: Path) -> RawRecording:
    """Override the file's channels and events with its sidecars, as BIDS specifies."""
    sidecar_paths = find_sidecars(path)
    if "channels" in sidecar_paths:
        raw = _apply_channels_sidecar(raw, sidecar_paths["channels"])
    return _apply_events_sidecar(raw, sidecar_paths["events"]) if "events" in sidecar_paths else raw


def _apply_channels_sidecar(raw: RawRecording, path: Path) -> RawRecording:
    from mienwave.io.tables.reader import read_table  # It imports pandas.

    rows = read_table(path, expected_columns=("name",), normalize_names=True).to_dict("records")
    rows_by_name = {row.get("name", ""): row for row in rows}
    names, kinds = list(raw.names), list[ChannelKind](raw.kinds)
    # If the names differ, match the sidecar's rows to the channels by order.
    if len(rows_by_name) == len(names) and set(rows_by_name) != set(names):
        names = list(rows_by_name)
    bads = []
    for index, name in enumerate(names):
        row = rows_by_name.get(name, {})
        kind = row.get("type", "").upper()
        if row.get("status", "").lower() == "bad":
            kinds[index] = "other"
            bads.append(name)
        elif kind in ("EOG", "HEOG", "VEOG", "EMG"):
            kinds[index] = "peripheral"
        elif kind not in ("EEG", "", "N/A"):
            kinds[index] = "other"
        elif kind == "EEG" and name != raw.names[index] and is_standard_site(name):
            kinds[index] = "electrode"
    issues = [Issue("bad_channels", channels=bads)] if bads else []
    return replace(raw, names=names, kinds=kinds, issues=[*raw.issues, *issues])


def _apply_events_sidecar(raw: RawRecording, path: Path) -> RawRecording:
    """Name events as MNE-BIDS does: by ``trial_type``, and ``value`` where a type has several."""
    from mienwave.io.tables.reader import parse_column, read_table

    table = read_table(path, expected_columns=("onset",), normalize_names=True)
    if table.empty:
        return raw
    empty = [""] * len(table)
    types, values = (
        ["" if cell == "n/a" else cell for cell in table.get(key, empty)]
        for key in ("trial_type", "value")
    )
    value_counts = Counter(kind for kind, _ in set(zip(types, values, strict=True)))
    names = [
        f"{kind}/{value}" if kind and value and value_counts[kind] > 1 else kind or value or "n/a"
        for kind, value in zip(types, values, strict=True)
    ]
    onsets = parse_column(table, "onset").tolist()
    has_durations = "duration" in table
    durations = parse_column(table, "duration").tolist() if has_durations else [0.0] * len(names)
    events = [Event(*pair) for pair in zip(onsets, names, strict=True) if math.isfinite(pair[0])]
    bad_intervals = select_bad_intervals(zip(onsets, durations, names, strict=True))
    new_intervals = set(bad_intervals).difference(raw.bad_intervals)
    issues = list(raw.issues)
    if bad_duration := sum(stop - start for start, stop in new_intervals):
        issues.append(Issue("bad_sidecar_intervals", duration_s=bad_duration, sidecar=path.name))
    bad_intervals = [*raw.bad_intervals, *bad_intervals]
    return replace(raw, read_events=events.copy, bad_intervals=bad_intervals, issues=issues)
