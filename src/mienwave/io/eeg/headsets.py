"""Detect the column layout of each headset's table. ``sample_tables`` reads the values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg import thinkgear
from mienwave.io.eeg.channels import ChannelKind, classify_channels, is_standard_site
from mienwave.io.eeg.recording import get_microvolt_scale
from mienwave.io.eeg.triggers import is_trigger_label
from mienwave.io.tables.cells import MISSING_VALUES, to_column_key
from mienwave.io.tables.columns import MILLISECOND_COLUMNS, TIME_COLUMNS, ColumnReader

MUSE_CHANNELS = ("TP9", "AF7", "AF8", "TP10")
CROWN_CHANNELS = ("CP3", "C3", "F5", "PO3", "PO4", "F6", "C4", "CP4")
CYTON_RAILS = (-187_499.0, 187_499.0)
#: Column keys that identify the header row below any title rows.
HEADER_KEYS = (
    *TIME_COLUMNS[:-1],
    *("sample_index", "eeg.counter", "event_id", "tp9", "fp1", "af3", "f3", "c3", "cz", "o1"),
)


@dataclass(frozen=True)
class InvalidFlag:
    """A column that flags invalid samples, and the code of the issue that reports them."""

    column: int
    compute_mask: Callable[[np.ndarray], np.ndarray]
    issue_code: str


@dataclass(frozen=True)
class ColumnLayout:
    """The role of each column of a sample table, by index."""

    signals: dict[int, str]  # The names of the electrode, EMG and EOG columns.
    sfreq: float | None
    time: int | None = None
    counter: int | None = None
    marker: int | None = None  # A marker column that cannot be identified by its name.
    flag: InvalidFlag | None = None
    milliseconds: int | None = None  # To add to the whole seconds in ``time``.
    event_columns: tuple[int, int] | None = None  # Codes and times. A cell may hold several.
    rails: tuple[float, float] | None = None  # Values at or beyond these limits are saturated.
    width_tolerance: tuple[int, int] = (0, 0)  # The cells that a valid row may lack, and add.
    #: Microvolts per stored unit, where not 1. None if the table declares no unit.
    scales: dict[int, float] | None = field(default_factory=dict)
    #: Overrides of the default kinds: ``electrode`` in ``signals``, and ``other`` elsewhere.
    kinds: dict[int, ChannelKind] = field(default_factory=dict)


def make_numbered_names(columns: Sequence[int]) -> dict[int, str]:
    """Name electrodes whose sites the file does not declare."""
    return {column: f"EEG {number}" for number, column in enumerate(columns, 1)}


def _is_timestamp(cell: str) -> bool:
    """Return True for a time of day, or a Unix time in seconds or milliseconds."""
    unix_time = r"1(\d{9}|\d{12})([.,]\d*)?|1[.,]\d+[eE]\+?(0?9|12)"
    return ":" in cell or bool(re.fullmatch(unix_time, cell))


def _match_columns(table: ColumnReader, pattern: str) -> dict[int, str]:
    matches = (re.fullmatch(pattern, name, re.I) for name in table.names)
    return {index: match[1] for index, match in enumerate(matches) if match}


def _parse_preamble_number(table: ColumnReader, pattern: str) -> float | None:
    match = re.search(pattern + r"(\d{1,9}(\.\d+)?)", table.preamble, re.I)
    return float(match[1]) or None if match else None


def _detect_muselsl(table: ColumnReader) -> ColumnLayout | None:
    signals = _match_columns(table, f"({'|'.join(MUSE_CHANNELS)})")
    other_count = sum(map(is_standard_site, table.names)) - len(signals)
    if "timestamps" not in table.keys or not signals or other_count:
        return None
    # The marker column can begin in the middle of a file, without a name.
    marker = None if any(map(is_trigger_label, table.names)) else len(table.names)
    layout = ColumnLayout(signals, 256, table.find_column("timestamps"), marker=marker)
    return replace(layout, rails=(-1000, 999.5), width_tolerance=(0, 1))


def _detect_mind_monitor(table: ColumnReader) -> ColumnLayout | None:
    signals = _match_columns(table, f"RAW_({'|'.join(MUSE_CHANNELS)})")
    if not signals or "timestamp" not in table.keys:
        return None
    layout = ColumnLayout(signals, 256, table.find_column("timestamp"), rails=(0, 1682.8))
    return replace(layout, marker=table.find_column("elements"), width_tolerance=(1, 0))


def _detect_emotiv(table: ColumnReader) -> ColumnLayout | None:
    # Older programs list the column names in the first line, separated by spaces.
    label_match = re.search(r"labels: ?([^,\n]+)", table.preamble)
    if label_match and not any(table.names):
        table.names = label_match[1].split()
        table.keys = list(map(to_column_key, table.names))
    matches = _match_columns(table, r"(?:EEG\.)?(\w+)")
    signals = {column: name for column, name in matches.items() if is_standard_site(name)}
    counter = table.find_column("eeg.counter", "counter")
    interpolated = table.find_column("eeg.interpolated", "interpolated")
    if not signals or counter is None or ("eeg.counter" not in table.keys and interpolated is None):
        return None
    flag = None
    if interpolated is not None:
        flag = InvalidFlag(interpolated, lambda values: values > 0, "interpolated_samples")
    return ColumnLayout(
        signals,
        _parse_preamble_number(table, r"sampling(?: rate)?: ?(?:eeg_)?"),
        table.find_column("timestamp", "time_stamp_s"),
        counter,
        flag=flag,
        milliseconds=None if "timestamp" in table.keys else table.find_column("time_stamp_ms"),
        width_tolerance=(len(table.names) - max(signals) - 2, 0),
    )


def _detect_openbci(table: ColumnReader) -> ColumnLayout | None:
    matches = _match_columns(table, r"EXG[ _]?Channel[ _]?([0-9]{1,4})")
    columns = sorted(matches, key=lambda column: int(matches[column]))
    time, width_tolerance = table.find_column("timestamp"), (0, 0)
    if not columns and "openbci" in table.preamble.lower() and not any(table.names):
        # Old files have no header. After the index and the electrodes they may have acceleration
        # or other inputs, in some rows or all, and one or two columns of time.
        times = [column for column, cell in enumerate(table.head[0]) if _is_timestamp(cell)]
        width = min(times, default=len(table.names)) - 1
        count = _parse_preamble_number(table, "number of channels = ")
        count = count or max((size for size in (4, 8, 16) if size <= width), default=width)
        columns, time = list(range(1, min(int(count), width) + 1)), max(times, default=None)
        width_tolerance = (0, 0) if times else (width - len(columns), 3)
    if not columns:
        return None
    sfreq = _parse_preamble_number(table, "sample rate = ")
    names, counter = make_numbered_names(columns), table.find_column("sample_index") or 0
    return ColumnLayout(
        names, sfreq, time, counter, rails=CYTON_RAILS, width_tolerance=width_tolerance
    )


def _detect_crown(table: ColumnReader) -> ColumnLayout | None:
    """Neurosity: a count, eight electrodes, a marker that is mostly empty, and Unix time."""
    if any(table.names) or len(table.names) != 11:
        return None
    rows = [row for row in table.head if len(row) > 10]
    match_count = sum(_is_timestamp(row[10]) and not row[9] for row in rows)
    if 2 * match_count <= len(rows):
        return None
    return ColumnLayout(dict(enumerate(CROWN_CHANNELS, 1)), 256, 10, 0, 9)


def _detect_enobio(table: ColumnReader) -> ColumnLayout | None:
    """Neuroelectrics: nanovolts, any acceleration and further channel, a marker, and Unix time."""
    path, width = Path(table.path), len(table.names)
    if path.suffix.lower() != ".easy":
        return None
    info = path.with_suffix(".info")
    text = info.read_text(errors="replace") if info.is_file() else ""
    count = re.search(r"Number of EEG channels: *(\d{1,4})", text)
    rate = re.search(r"EEG sampling rate: *([1-9]\d{0,5})", text)
    candidates = [size for size in (8, 20, 32) if width - 2 - size in (0, 1, 3, 4)]
    candidates = [int(count[1])] if count else candidates
    if not candidates or not 0 < candidates[0] <= width - 2:
        raise InputError(
            f"{path} has {width} columns, and its electrode count is ambiguous. Put the "
            f"recording's {info.name} in the same directory."
        )
    signals = make_numbered_names(range(candidates[0]))
    montage = text.partition("montage")[2].partition("Accelerometer")[0]
    labels = re.findall(r"Channel +\d+: *(\S+)", montage)
    if len(labels) == len(signals):
        signals = dict(enumerate(labels))
    kinds = classify_channels(list(signals.values()), ["electrode"] * len(signals))
    layout = ColumnLayout(signals, int(rate[1]) if rate else 500, width - 1, marker=width - 2)
    return replace(layout, scales=dict.fromkeys(signals, 1e-3), kinds=dict(enumerate(kinds)))


def _detect_unicorn(table: ColumnReader) -> ColumnLayout | None:
    """g.tec's Unicorn Recorder: 17 columns, with an optional header."""
    counter = table.find_column("counter", "cnt")
    valid = table.find_column("validation_indicator", "valid")
    matches = _match_columns(table, r"(EEG ?[1-8])")
    signals = {i: matches[i].upper() for i in sorted(matches, key=matches.__getitem__)}
    if not any(table.names) and len(table.names) == 17:
        last_cells = [row[15:17] for row in table.head[:3] if len(row) > 16]
        numbers = [[cell.partition(".")[0] for cell in row] for row in last_cells]
        is_valid = all(count.isdigit() and flag == "1" for count, flag in numbers)
        if is_valid and last_cells[0] != last_cells[-1]:
            signals, counter, valid = make_numbered_names(range(8)), 15, 16
    if len(signals) != 8 or counter is None or valid is None:
        return None
    flag = InvalidFlag(valid, lambda values: (values == 0) & values.any(), "invalid_samples")
    return ColumnLayout(signals, 250, counter=counter, flag=flag)


def _detect_neurosky(table: ColumnReader) -> ColumnLayout | None:
    """MindWave apps: raw ADC counts, alongside the headset's per-second summaries."""
    keys = [re.sub(r"[\W_]", "", key) for key in table.keys]
    raw = [i for i, key in enumerate(keys) if re.fullmatch(r"(eeg)?raw(eeg)?(value|data)?", key)]
    poor_signal = next((i for i, key in enumerate(keys) if key.startswith("poorsignal")), None)
    if not raw or (poor_signal is None and not {"attention", "meditation"} <= set(keys)):
        return None

    def mask_no_contact(values: np.ndarray) -> np.ndarray:
        latest = np.maximum.accumulate(np.where(np.isfinite(values), np.arange(len(values)), 0))
        return values[latest] >= thinkgear.NO_CONTACT

    flag = None
    if poor_signal is not None:
        flag = InvalidFlag(poor_signal, mask_no_contact, "no_contact_samples")
    time = table.find_column(*TIME_COLUMNS, *MILLISECOND_COLUMNS)
    layout = ColumnLayout({raw[0]: thinkgear.CHANNEL}, thinkgear.SFREQ, time, flag=flag)
    scales = {raw[0]: thinkgear.MICROVOLTS_PER_STEP}
    return replace(layout, scales=scales, width_tolerance=(len(keys) - raw[0] - 1, 0))


def _detect_openvibe(table: ColumnReader) -> ColumnLayout | None:
    """OpenViBE 2 and later (openvibe.inria.fr/csv-file-format-description)."""
    rates = _match_columns(table, r"time:(\d{1,9}(?:\.\d+)?) ?hz")
    if not rates:
        return None
    time = min(rates)
    codes, dates = table.find_column("event_id"), table.find_column("event_date")
    events = None if codes is None or dates is None else (codes, dates)
    sfreq = float(rates[time]) or None
    return replace(_infer_generic_layout(table), sfreq=sfreq, time=time, event_columns=events)


def _infer_generic_layout(table: ColumnReader) -> ColumnLayout:
    """Select the columns with electrode names; if there are none, all but metadata columns."""
    if not any(table.names):
        return ColumnLayout(make_numbered_names(range(len(table.names))), None, scales=None)
    time = table.find_column(*TIME_COLUMNS, *MILLISECOND_COLUMNS)
    names, scales = [], {}
    declared_kinds: list[ChannelKind | None] = []
    for index, header in enumerate(table.names):
        match = re.fullmatch(r"(.+?)[ _]*[(\[_ ](\w+)[)\]]?", header)
        scale = get_microvolt_scale(match[2]) if match else None
        names.append(match[1] if match and scale else header)
        if scale:
            scales[index] = scale
        is_text = is_text_column(table, index) and not is_standard_site(names[-1])
        declared_kinds.append("other" if index == time or is_text else None)
    kinds = dict(enumerate(classify_channels(names, declared_kinds)))
    signals = {i: names[i] for i, kind in kinds.items() if kind in ("electrode", "peripheral")}
    return ColumnLayout(
        signals if "electrode" in kinds.values() else {},
        _parse_preamble_number(table, r"(?:sampl\w+ (?:rate|frequency)|sfreq)\W{1,4}"),
        time,
        table.find_column("counter", "sample_index", "sample_count", "sample", "index", "packet"),
        scales=scales if signals.keys() <= scales.keys() else None,
        kinds=kinds,
    )


def is_text_column(table: ColumnReader, column: int) -> bool:
    """Return True if most of a column's first non-empty cells are not numeric."""
    cells = [row[column] for row in table.head if len(row) > column]
    cells = [cell for cell in cells if cell.casefold() not in MISSING_VALUES]
    text_count = sum(not table.is_number(cell) and not _is_timestamp(cell) for cell in cells)
    return 2 * text_count > len(cells)


_LAYOUT_DETECTORS = (
    *(_detect_enobio, _detect_muselsl, _detect_mind_monitor, _detect_emotiv, _detect_openbci),
    *(_detect_openvibe, _detect_neurosky, _detect_unicorn, _detect_crown),
)


def detect_layout(table: ColumnReader) -> ColumnLayout:
    layouts = (detect(table) for detect in _LAYOUT_DETECTORS)
    return next(filter(None, layouts), None) or _infer_generic_layout(table)
