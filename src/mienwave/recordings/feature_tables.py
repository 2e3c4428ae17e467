"""Read time series of features exported by other tools: band powers, action units, scores."""

import math
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.features import feature_formats
from mienwave.io.features.feature_formats import HEADER_KEYS, has_face_measures
from mienwave.io.features.row_times import RowTimes
from mienwave.io.file_issues import attach_file, report_rows
from mienwave.io.files import PathLike
from mienwave.io.samples import FeatureTable
from mienwave.io.tables.cells import CellGrid
from mienwave.io.tables.columns import ColumnReader
from mienwave.issues import Issue

#: Columns that identify the recording, in a table of several recordings.
_RECORDING_KEYS = (
    *("file", "filename", "file_name", "input", "video", "subject", "participant", "session"),
    *("participant_name", "name", "respondent", "respondent_name", "analysis_index", "trial"),
    *("stimulusname", "sourcestimuliname"),
)
#: iMotions puts one of these before each sensor's columns, and fills it in that sensor's rows.
_SENSOR_KEYS = ("frameno", "samplenumber", "eventsource")
#: The first cells of summary rows that users append in a spreadsheet.
_SUMMARY_ROW_LABELS = ("total", "sum", "mean", "average", "median", "sd", "std", "min", "max")
_MAX_ISSUES = 10


def read_features(
    path: PathLike, true_fps: float | None = None, *, extra_columns: Collection[str] = ()
) -> tuple[FeatureTable, list[str]]:
    """Read the feature table of one recording, sorted by time.

    Parameters
    ----------
    path : path
    true_fps : float, optional
        The frame rate of the source video. Times are then computed from the frame numbers. It has
        no effect on a table that does not come from a video.
    extra_columns : collection of str
        Non-feature columns to read as well, such as those on which a model was trained.

    Returns
    -------
    table : FeatureTable
    problems : list of str
        What was excluded or assumed.
    """
    feature_file = FeatureFile(path, extra_columns)
    return feature_file.build_single_table(true_fps), list(map(str, feature_file.issues))


def read_feature_files(
    source: PathLike | pd.DataFrame,
    true_fps: float | None = None,
    *,
    extra_columns: Collection[str] = (),
) -> tuple[dict[str, FeatureTable], list[str]]:
    """Read a table that may hold several recordings, as ``faces`` writes for a directory.

    Parameters
    ----------
    source : path or DataFrame
    true_fps, extra_columns
        As for ``read_features``.

    Returns
    -------
    tables : dict of str to FeatureTable
        By recording name. A single recording has the key ``""``.
    problems : list of str

    Examples
    --------
    >>> frame = pd.DataFrame({"time": [0, 0], "smile": [1, 2], "file": ["a.mp4", "b.mp4"]})
    >>> list(read_feature_files(frame)[0])
    ['a.mp4', 'b.mp4']
    """
    feature_file = FeatureFile(source, extra_columns)
    return feature_file.build_tables(true_fps), list(map(str, feature_file.issues))


class FeatureFile:
    """A parsed feature table, before the times of its rows are computed.

    ``format`` is detected from the header. ``names`` are the feature columns, and ``ignored`` the
    others. ``recordings`` maps each recording's name to its row indices.
    """

    def __init__(self, source: PathLike | pd.DataFrame, extra_columns: Collection[str] = ()):
        self._table = table = ColumnReader(CellGrid(source, HEADER_KEYS), HEADER_KEYS)
        self._issues: list[Issue] = []
        self.format = feature_formats.detect_feature_format(table.keys)
        is_video = self.format.is_video or has_face_measures(table.names)
        self._times = times = RowTimes(table, self.format, is_video)
        columns = self._select_feature_columns(extra_columns)
        keys = {*self.format.missing_flags, *_RECORDING_KEYS, *_SENSOR_KEYS}
        keys |= {"face_id", "facerectwidth", "channel"}
        auxiliary_columns = [i for i, key in enumerate(table.keys) if key in keys]
        auxiliary_columns += [i for i in (times.time_column, times.frame_column) if i is not None]
        table.load_columns([0, *auxiliary_columns, *columns], self.format.na_values)

        self.names, self._values = self._parse_features(columns)
        self.ignored = tuple(name for name in table.names if name and name not in self.names)
        self.recordings = self._group_by_recording(self._select_valid_rows(columns[0]))
        for key, value in self.format.missing_flags.items():
            if (flag := table.find_column(key)) is not None:
                self._values[table.parse_numbers(flag) == value] = np.nan

    @property
    def issues(self) -> tuple[Issue, ...]:
        """The exclusions and assumptions so far. Building a table may add to them."""
        return attach_file(list(dict.fromkeys(self._issues))[:_MAX_ISSUES], self._table.path)

    @property
    def multiple_recordings_issue(self) -> Issue:
        """The issue for a table of several recordings that is used as one."""
        first, second, *_ = self.recordings
        path, count = self._table.path, len(self.recordings)
        return Issue("multiple_recordings", file=path, count=count, first=first, second=second)

    def build_single_table(self, true_fps: float | None = None) -> FeatureTable:
        """Build the table of the only recording. Raise ``InputError`` if there are several."""
        if len(self.recordings) > 1:
            issue = self.multiple_recordings_issue
            raise InputError(issue.message, [issue])
        return self.build_table("", true_fps)

    def build_tables(self, true_fps: float | None = None) -> dict[str, FeatureTable]:
        return {name: self.build_table(name, true_fps) for name in self.recordings}

    def build_table(self, recording: str, true_fps: float | None) -> FeatureTable:
        """Build the table of one of ``recordings``, with one row per time point."""
        if true_fps is not None and not 0 < true_fps < math.inf:
            raise InputError(f"true_fps is {true_fps:g}. It must be positive and finite.")
        rows = self._select_primary_face(self.recordings[recording])
        time = self._times.compute_times(rows, true_fps, self._issues)
        order = np.argsort(time, kind="stable")
        result = FeatureTable(time[order], self._values[rows[order]], self.names)
        if (channel := self._table.find_column("channel")) is None:
            return result
        return _to_wide_format(self._table.path, result, self._get_strings(channel)[rows[order]])

    def _get_strings(self, column: int) -> np.ndarray:
        return np.array(self._table.get_strings(column), dtype=object)

    def _select_feature_columns(self, extra_columns: Collection[str]) -> list[int]:
        table, is_measure = self._table, re.compile(self.format.measure_pattern).fullmatch
        time_columns = (self._times.time_column, self._times.frame_column)
        columns: dict[str, int] = {}
        for column, (name, key) in enumerate(zip(table.names, table.keys, strict=True)):
            if name not in extra_columns and (column in time_columns or not is_measure(key)):
                continue
            if name not in columns:
                columns[name] = column
            elif self.format.name == "iMotions":  # It repeats a name for each analysis of a video.
                self._issues.append(Issue("duplicate_feature_columns"))
            else:
                message = f"{table.path} has two columns named {name!r}. Rename or remove one."
                raise InputError(message)
        if not columns:
            raise self._make_no_features_error()
        return list(columns.values())

    def _make_no_features_error(self) -> InputError:
        if self.format.name:
            return InputError(
                f"{self._table.path} is from {self.format.name}, but has no column of scores or "
                "action units. Export the detailed values."
            )
        return InputError(f"{self._table.path} has no numeric feature column. Check its header.")

    def _parse_features(self, columns: list[int]) -> tuple[tuple[str, ...], np.ndarray]:
        """Parse the ``columns`` that are not entirely text."""
        table, features = self._table, {}
        for column in columns:
            values = table.parse_numbers(column)
            is_text = table.non_numeric.get(column, np.zeros(1, dtype=bool))
            if is_text.any() and self.format.ordinal_levels:
                cells = self._get_strings(column)
                levels = pd.Index(self.format.ordinal_levels).get_indexer(cells)
                values = np.where(levels < 0, values, levels)
                is_text = is_text & (levels < 0) & ~pd.Index(cells).isin(self.format.na_values)
            if np.isfinite(values).any() or not is_text.any():
                features[table.names[column]] = values
                if is_text.any():
                    rows, name = table.row_numbers[is_text], table.names[column]
                    self._issues += report_rows("non_numeric_features", rows, column=name)
        if not features:
            raise self._make_no_features_error()
        with np.errstate(over="ignore"):
            values = np.array(list(features.values()), dtype=np.float32).T
        values[np.isinf(values)] = np.nan
        return tuple(features), values

    def _select_valid_rows(self, first_feature: int) -> np.ndarray:
        """Return the rows that represent a time point, with or without a measurement."""
        table, has_time = self._table, np.isfinite(self._times.sort_keys)
        has_value = np.isfinite(self._values).any(axis=1)
        has_events = "elements" in table.keys  # Mind Monitor's events have rows of their own.
        # iMotions omits a row's trailing empty cells.
        max_missing = len(table.names) if self.format.name == "iMotions" else int(has_events)
        malformed = has_value & (table.find_ragged_rows(max_missing) | ~has_time)
        self._issues += report_rows("malformed_rows", table.row_numbers[malformed])
        is_valid = has_time & ~malformed & (has_value if has_events else True)
        for row, cell in enumerate(self._get_strings(0)[-len(_SUMMARY_ROW_LABELS) :][::-1], 1):
            if cell.casefold().rstrip(":") in _SUMMARY_ROW_LABELS and is_valid[-row]:
                self._issues.append(Issue("summary_row", row=table.row_numbers[-row]))
                is_valid[-row] = False
        sensor_columns = [i for i in range(first_feature) if table.keys[i] in _SENSOR_KEYS]
        if self.format.name == "iMotions" and sensor_columns:
            # The rows of its other sensors are empty here, or repeat the last frame.
            sensor_ids = self._get_strings(sensor_columns[-1])
            is_valid &= has_value | (sensor_ids != "")
            if table.keys[sensor_columns[-1]] == "frameno":
                is_valid[1:] &= sensor_ids[1:] != sensor_ids[:-1]
        if not is_valid.any():
            raise InputError(
                f"{table.path} has no row with a time in seconds and a feature. Check its cells."
            )
        return np.flatnonzero(is_valid)

    def _group_by_recording(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Group ``rows`` by file or subject, if the groups overlap in time."""
        columns = [i for i, key in enumerate(self._table.keys) if key in _RECORDING_KEYS]
        cells = [self._get_strings(column)[rows] for column in columns]
        varying = [labels for labels in cells if (labels != labels[0]).any()]
        if not varying:
            return {"": rows}
        codes, names = pd.factorize(np.array(list(map(", ".join, zip(*varying, strict=True)))))
        order = self._times.sort_keys[rows]
        groups = pd.Series(order).groupby(codes)
        changes = np.count_nonzero(np.diff(codes[np.argsort(order, kind="stable")]))
        is_interleaved = changes > np.count_nonzero(np.diff(codes)) and changes >= len(names)
        # py-feat names a file for each image of one sequence, but numbers them consecutively.
        if not is_interleaved and groups.min().is_unique:
            return {"": rows}
        return {str(names[code]): rows[members] for code, members in groups.indices.items()}

    def _select_primary_face(self, rows: np.ndarray) -> np.ndarray:
        """Keep OpenFace's most frequent face, or the largest of each frame from py-feat."""
        table, frame_column = self._table, self._times.frame_column
        face_id_column, width_column = map(table.find_column, ("face_id", "facerectwidth"))
        retained = rows
        if face_id_column is not None:
            ids = np.nan_to_num(table.parse_numbers(face_id_column)[rows])
            unique_ids, counts = np.unique(ids, return_counts=True)
            retained = rows[ids == unique_ids[counts.argmax()]]
        elif frame_column is not None and width_column is not None:
            largest = rows[np.argsort(-table.parse_numbers(width_column)[rows], kind="stable")]
            frames = table.parse_numbers(frame_column)[largest]
            retained = np.sort(largest[np.unique(frames, return_index=True)[1]])
        if len(retained) < len(rows):
            self._issues.append(Issue("secondary_faces", count=len(rows) - len(retained)))
        return retained


def _to_wide_format(path: object, table: FeatureTable, channels: np.ndarray) -> FeatureTable:
    """Pivot one row per time and channel, as ``bands`` writes, to one row per time."""
    columns, names = pd.factorize(channels)
    hint = "Check the column channel."
    limits.check_limit(path, len(names), limits.MAX_CHANNELS, "channels", hint)
    time, rows = np.unique(table.time, return_inverse=True)
    shape = (len(time), len(names), len(table.names))
    limits.check_limit(path, math.prod(shape), limits.MAX_VALUES, "values", "Split it.")
    values = np.full(shape, np.nan, dtype=np.float32)
    values[rows, columns] = table.values
    features = tuple(f"{channel}_{name}" for channel in names for name in table.names)
    return FeatureTable(time, values.reshape(len(time), -1), features)
