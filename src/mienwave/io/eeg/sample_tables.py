"""Read a table with one row per sample, according to its headset's ``ColumnLayout``."""

import re
from functools import cache
from pathlib import Path

import numpy as np

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.eeg import headsets, triggers
from mienwave.io.eeg.boards import build_board_layout, detect_board
from mienwave.io.eeg.channels import is_standard_site
from mienwave.io.eeg.headsets import ColumnLayout, detect_layout, is_text_column
from mienwave.io.eeg.recording import Event, RawRecording, ReaderOptions, make_array_loader
from mienwave.io.eeg.timing import SampleGrid, align_samples
from mienwave.io.eeg.triggers import EMPTY_CODES, TriggerChannel, format_trigger_code
from mienwave.io.features import feature_formats
from mienwave.io.file_issues import report_rows
from mienwave.io.tables.cells import TABLE_SUFFIXES, CellGrid
from mienwave.io.tables.columns import ColumnReader
from mienwave.issues import Issue

SUFFIXES, HAS_GENERIC_SUFFIXES = (*TABLE_SUFFIXES, ".easy"), True
#: Rows at a lower rate, in Hz, are summaries, not a waveform.
MIN_SFREQ = 20.0
_HEADER_KEYS = (*headsets.HEADER_KEYS, *feature_formats.HEADER_KEYS)
#: Columns of PsychoPy, E-Prime, OpenSesame, jsPsych, Presentation, BIDS and manual logs.
_LOG_COLUMN = re.compile(
    r".+\.(this(n|repn|trialn|index)|started|stopped|rt|resp|acc|keys|onsettime)|expname"
    r"|psychopyversion|experimentname|opensesame_version|trial_(type|index)|stim_file|event_type"
    r"|ttime|rt|(reaction|response)_?time.*"
)


class NoWaveformError(InputError):
    """A table of band powers or other features was given as a recording."""


class NotEegError(InputError):
    """A table that holds neither samples nor features, such as a stimulus program's log."""


def _open_table(path: Path) -> ColumnReader:
    return ColumnReader(CellGrid(path, _HEADER_KEYS), _HEADER_KEYS)


def open_recording(path: Path, options: ReaderOptions) -> RawRecording:
    table, sfreq, board = _open_table(path), options.sfreq, options.board
    issues: list[Issue] = []
    if board is None and (board := detect_board(table)):
        issues.append(Issue("board_inferred", board=board))
    layout = build_board_layout(table, board) if board is not None else detect_layout(table)
    _check_has_waveform(table, layout, sfreq)
    hint = "Put each sample in a row."
    limits.check_limit(path, len(layout.signals), limits.MAX_CHANNELS, "electrodes", hint)
    markers = _find_marker_columns(table, layout)
    extras = (layout.time, layout.milliseconds, layout.counter, layout.flag and layout.flag.column)
    columns = [*layout.signals, *markers, *(layout.event_columns or ())]
    columns += [column for column in extras if column is not None]
    table.load_columns(columns)
    data = np.empty((len(layout.signals), len(table.row_numbers)), dtype=np.float32)
    with np.errstate(over="ignore"):
        for target, column in zip(data, layout.signals, strict=True):
            target[:] = table.parse_numbers(column)
    data[np.isinf(data)] = np.nan
    if not any(table.names) and layout.sfreq is None and layout.counter is None:
        _check_headerless_columns(path, data, sfreq)

    rows = _select_sample_rows(table, layout, data, issues)
    if not len(rows):
        raise InputError(f"{path} has no numeric row in its electrode columns. Export it again.")
    valid_rows = slice(None) if len(rows) == len(table.row_numbers) else rows
    timestamps = _read_timestamps(table, layout, rows, sfreq)
    counter = None if layout.counter is None else table.parse_numbers(layout.counter)[valid_rows]
    timestamps = None if timestamps is None else timestamps[valid_rows]
    grid = align_samples(str(path), data[:, valid_rows], timestamps, sfreq or layout.sfreq, counter)
    _check_sfreq(table, grid, sfreq)
    sample_rows, rows = rows, rows[grid.rows]
    if len(rows) < data.shape[1] or (rows[1:] < rows[:-1]).any():
        data = data.take(rows, axis=1)
    issues += _mask_invalid_samples(table, layout, data, rows)
    if layout.scales is None and not options.has_unit:
        issues.append(Issue("unit_assumed"))

    events = _read_openvibe_events(table, layout, grid)
    trigger_channels = []
    for column, label in markers.items():
        values = _read_marker_values(table, column)
        trigger_channels.append(TriggerChannel(label, values[rows], grid.sfreq))
        if len(sample_rows) < len(values):
            is_intact = ~table.find_ragged_rows(*layout.width_tolerance)
            events += _read_marker_rows(values, is_intact, sample_rows, grid)
    other_columns = {i: n for i, n in enumerate(table.names) if n and i not in layout.signals}
    kinds = [layout.kinds.get(column, "electrode") for column in layout.signals]
    kinds += [layout.kinds.get(column, "other") for column in other_columns]
    row_numbers = table.row_numbers[rows]

    @cache
    def parse_other_column(index: int) -> np.ndarray:
        """Parse the file again on first access, so that the recording does not retain its text."""
        reopened, column = _open_table(path), list(other_columns)[index]
        reopened.load_columns([*columns, column])
        indices = np.searchsorted(reopened.row_numbers, row_numbers)
        return reopened.parse_numbers(column).take(indices, mode="clip")

    return RawRecording(
        grid.sfreq,
        len(rows),
        [*layout.signals.values(), *other_columns.values()],
        kinds,
        [(layout.scales or {}).get(column, 1.0) for column in (*layout.signals, *other_columns)],
        make_array_loader(data, lambda index, first, last: parse_other_column(index)[first:last]),
        events.copy,
        grid.positions,
        grid.clock,
        issues=issues + grid.issues,
        native_units={row: "" for row in range(len(data), len(kinds)) if kinds[row] == "other"},
        read_trigger_channels=trigger_channels.copy,
    )


def _check_has_waveform(table: ColumnReader, layout: ColumnLayout, sfreq: float | None) -> None:
    """Raise an error if the header and first rows are those of features or of a log."""
    if layout.signals and (layout.sfreq or any(map(is_standard_site, layout.signals.values()))):
        return
    if exporter := feature_formats.identify_exporter(table):
        raise NoWaveformError(
            f"{table.path} holds features from {exporter}, not EEG samples. In a trial table, "
            "give it as face_table or eeg_table."
        )
    is_numbered = any(re.match(r"(eeg|ch)\D*\d", name, re.I) for name in layout.signals.values())
    if any(table.names) and not is_numbered:
        # A sample table without timestamps has many rows and no text column.
        has_text = any(is_text_column(table, i) for i in range(len(table.names)))
        resembles_log = len(table.head) < 64 or has_text
        untimed = layout.time is None and sfreq is None
        if any(map(_LOG_COLUMN.fullmatch, table.keys)) or (untimed and resembles_log):
            raise NotEegError(
                f"{table.path} is not EEG: its columns ({', '.join(table.names[:8])}) suggest a "
                "log or a trial list. Give the headset's file, and a log's events in a trial table."
            )
    if not layout.signals:
        raise NoWaveformError(
            f"{table.path} has no column of EEG samples among: {', '.join(table.names[:12])}. Name "
            "the electrodes in its header or, if it holds features, give it as eeg_table."
        )


def _mask_invalid_samples(
    table: ColumnReader, layout: ColumnLayout, data: np.ndarray, rows: np.ndarray
) -> list[Issue]:
    flag, issues = layout.flag, []
    if flag and (flagged := flag.compute_mask(table.parse_numbers(flag.column))[rows]).any():
        data[:, flagged] = np.nan
        issues.append(Issue(flag.issue_code, count=flagged.sum()))
    if layout.rails and (railed := (data <= layout.rails[0]) | (data >= layout.rails[1])).any():
        data[railed] = np.nan
        names = np.array(list(layout.signals.values()))[railed.any(axis=1)]
        issues.append(Issue("saturated_samples", count=railed.sum(), channels=names))
    return issues


def _check_headerless_columns(path: Path, data: np.ndarray, sfreq: float | None) -> None:
    """Reject a headerless table in which a counter or timestamps could pass for an electrode."""
    steps = np.diff(data[:, :1000], axis=1)
    is_counter = (steps == 1).sum(axis=1) > 0.8 * steps.shape[1]
    is_monotonic = (steps > 0).all(axis=1) & (steps.shape[1] > 100)
    if sfreq is None or (is_counter | is_monotonic | (data[:, 0] > 1e9)).any():
        raise InputError(
            f"{path} has {len(data)} columns and no header. If BrainFlow wrote it, give its board "
            "(such as cyton). Otherwise add a header that names the electrodes and any time or "
            "counter, and give sfreq and unit."
        )


def _select_sample_rows(
    table: ColumnReader, layout: ColumnLayout, data: np.ndarray, issues: list[Issue]
) -> np.ndarray:
    """Set the malformed rows of ``data`` to NaN, and return the indices of the sample rows."""
    empty = np.isnan(data).all(axis=0)
    ragged = table.find_ragged_rows(*layout.width_tolerance) & ~empty
    unreadable = np.zeros_like(empty)
    for column in layout.signals.keys() & table.non_numeric.keys():
        unreadable |= table.non_numeric[column]
    issues += report_rows("malformed_rows", table.row_numbers[ragged])
    issues += report_rows("non_numeric_samples", table.row_numbers[unreadable])
    data[:, ragged] = np.nan
    if empty.all():
        return np.array([], dtype=int)
    # Timestamps or the counter reveal the gaps; a malformed row's are unreliable.
    if layout.time is not None or (layout.counter is not None and layout.sfreq is not None):
        return np.flatnonzero(~empty & ~ragged)
    issues += report_rows("empty_rows", table.row_numbers[empty & ~unreadable])
    return np.flatnonzero(~(empty & unreadable))


def _read_timestamps(
    table: ColumnReader, layout: ColumnLayout, rows: np.ndarray, sfreq: float | None
) -> np.ndarray | None:
    """Return timestamps in seconds. A known rate resolves their unit: s, ms, µs or samples."""
    if layout.time is None:
        return None
    timestamps = table.parse_seconds(layout.time)
    if layout.milliseconds is not None:
        return timestamps + table.parse_numbers(layout.milliseconds) / 1e3
    sfreq, first = layout.sfreq or sfreq, timestamps[rows[:10_000]]
    steps = np.diff(first)
    in_seconds = table.has_clock_times(layout.time) or (first > 1e9).any()
    if sfreq is None or in_seconds or not np.isfinite(steps).any():
        return timestamps
    step = np.nanmedian(steps) * sfreq
    units = (1e3, 1e6) if layout.sfreq else (1e3, 1e6, sfreq)
    return timestamps / next((unit for unit in units if 0.7 < step / unit < 1.3), 1)


def _check_sfreq(table: ColumnReader, grid: SampleGrid, sfreq: float | None) -> None:
    path = table.path
    if sfreq and grid.sfreq != sfreq:
        raise InputError(
            f"{path}: sfreq is {sfreq:g}, but its times show {grid.sfreq:.5g} samples a second. "
            "Correct sfreq, or omit it."
        )
    is_gap = np.diff(grid.positions) > grid.sfreq / MIN_SFREQ
    sparse = len(grid.rows) > 4 and 2 * np.count_nonzero(is_gap) > len(is_gap)
    if not sfreq and (grid.sfreq < MIN_SFREQ or sparse):
        raise NoWaveformError(
            f"{path} has too few rows per second for a waveform. If it holds band powers, as "
            "Mind Monitor's interval export does, give it as eeg_table. If its times are not "
            "in seconds, set sfreq."
        )


def _find_marker_columns(table: ColumnReader, layout: ColumnLayout) -> dict[int, str]:
    reserved = {*layout.signals, *(layout.event_columns or ())}
    columns = ((i, name) for i, name in enumerate(table.names) if i not in reserved)
    markers = {i: name for i, name in columns if triggers.is_trigger_candidate(name)}
    return markers if layout.marker is None else {**markers, layout.marker: "Marker"}


def _read_marker_values(table: ColumnReader, column: int) -> np.ndarray:
    """Return a column's numeric codes, or its strings if any, ignoring repeated headers."""
    codes = table.parse_numbers(column)
    if column not in table.non_numeric or not table.non_numeric[column].any():
        return codes
    cells = table.get_strings(column)
    return np.array(["" if cell in table.names else cell for cell in cells], dtype=object)


def _read_marker_rows(
    values: np.ndarray, is_intact: np.ndarray, sample_rows: np.ndarray, grid: SampleGrid
) -> list[Event]:
    """Return markers stored in separate rows, as Mind Monitor's are, timed at the next sample."""
    marker_rows, rows = np.setdiff1d(np.flatnonzero(is_intact), sample_rows), sample_rows[grid.rows]
    order, events = np.argsort(rows), []
    for row, index in zip(marker_rows, np.searchsorted(rows[order], marker_rows), strict=True):
        name = format_trigger_code(values[row])
        if index < len(rows) and name not in EMPTY_CODES:
            events.append(Event(float(grid.positions[order[index]] / grid.sfreq), name))
    return events


def _read_openvibe_events(
    table: ColumnReader, layout: ColumnLayout, grid: SampleGrid
) -> list[Event]:
    """Read OpenViBE's events. A row may have several, separated by colons."""
    if layout.event_columns is None or grid.clock is None:
        return []
    events = []
    for codes, dates in zip(*map(table.get_strings, layout.event_columns), strict=True):
        for code, date in zip(codes.split(":"), dates.split(":"), strict=False) if codes else ():
            if re.fullmatch(r"\d{1,12}([.,]\d+)?(e-\d\d)?", date, re.ASCII):
                onset = float(grid.clock(float(date.replace(",", "."))))
                events.append(Event(max(round(onset, 6), 0.0), format_trigger_code(code)))
    return list(dict.fromkeys(events))  # Epochs that overlap repeat their events.
