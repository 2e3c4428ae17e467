"""Reduce one trial's features, in a worker, to its means and a few time courses."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mienwave.contrasts.column_names import match_measure_name, to_identifier
from mienwave.extraction.base import Extracted, Features, Inputs
from mienwave.extraction.measures import make_summary_table, make_time_course
from mienwave.extraction.tables import average_rows
from mienwave.face.blinks import MAX_FRAME_INTERVAL_S
from mienwave.io.samples import FeatureTable
from mienwave.study.trials import get_signal_name

#: The time courses, besides each band's mean over electrodes, if no measures are requested.
_DEFAULT_COURSES = ("faa", "happiness", "mouth_width", "brow_inner", "eye_open", "head_motion")
_MAX_COURSES_PER_SOURCE = 6
#: The column that is 1 during a blink and 0 otherwise, in ``faces``, Affdex and OpenFace.
_BLINK_COLUMNS = ("blink", "Blink", "AU45_c")
_UNPREFIXED_MEASURES = (("eeg", "faa"), ("face", "blink_rate"))


class Source(NamedTuple):
    """One table of one extractor, and the prefix of its measures' names."""

    name: str
    table_name: str
    prefix: str

    def make_measure_name(self, column: str) -> str:
        return column if (self.name, column) in _UNPREFIXED_MEASURES else f"{self.prefix}_{column}"


class TrialMeasures(NamedTuple):
    """One source in one trial. ``pair`` holds the electrodes of ``faa``, if it was measured."""

    means: FeatureTable
    artifact_power: FeatureTable
    course: FeatureTable
    pair: tuple[str, ...]
    blink_rate: float


def _compute_blink_rate(table: FeatureTable) -> float:
    """Return the blink onsets per minute of observed time; NaN without a binary blink column."""
    if (name := next((name for name in _BLINK_COLUMNS if name in table.names), None)) is None:
        return np.nan
    flags = table.values[:, table.names.index(name)]
    time, flags = table.time[np.isfinite(flags)], flags[np.isfinite(flags)]
    is_observed = np.diff(time) <= MAX_FRAME_INTERVAL_S
    if (duration_s := np.diff(time)[is_observed].sum()) < 1 or not np.isin(flags, (0, 1)).all():
        return np.nan
    return 60 * np.count_nonzero(np.diff(flags)[is_observed] > 0) / duration_s


@dataclass
class TrialReducer:
    """The ``reduce`` callback of ``extract_features``. ``requested`` holds measure patterns."""

    extractors: Inputs
    requested: tuple[str, ...]
    _course_cache: dict[object, dict[str, list[int]]] = field(default_factory=dict, init=False)

    def __call__(self, _: object, features: Features) -> dict[Source, TrialMeasures]:
        return {
            source: self._reduce_table(source, extracted)
            for name, extracted in features.items()
            if not extracted.missing_reason
            for source in self._list_sources(name, extracted)
        }

    def _list_sources(self, name: str, extracted: Extracted) -> list[Source]:
        """List ``table``, which every built-in extractor returns, or else all tables."""
        # If a signal has both a recording and a feature table, the table keeps its full name.
        prefix = name if get_signal_name(name) in self.extractors else get_signal_name(name)
        if "table" in extracted.tables:
            return [Source(name, "table", prefix)]
        return [
            Source(name, key, prefix if key == "measures" else f"{prefix}_{key}")
            for key, table in extracted.tables.items()
            if len(table.time)
        ]

    def _select_courses(self, source: Source, extracted: Extracted) -> dict[str, list[int]]:
        """Map each time course to the column indices that it averages, without using values."""
        columns = self.extractors[source.name].describe_columns(source.table_name, extracted)
        names = [to_identifier(source.make_measure_name(column.name)) for column in columns]
        courses: dict[str, list[int]] = defaultdict(list)
        for index, (name, column) in enumerate(zip(names, columns, strict=True)):
            if self.requested:
                if any(match_measure_name(name, pattern) for pattern in self.requested):
                    courses[name] = [index]
            elif column.name in _DEFAULT_COURSES:
                courses[name] = [index]
            elif column.band:
                courses[f"{source.prefix} {column.band}, mean of electrodes"].append(index)
        if not courses and not self.requested:
            courses = {name: [index] for index, name in enumerate(names)}
        return dict(list(courses.items())[:_MAX_COURSES_PER_SOURCE])

    def _reduce_table(self, source: Source, extracted: Extracted) -> TrialMeasures:
        table = extracted.tables[source.table_name]
        if (means := extracted.tables.get("trial")) is None or source.table_name != "table":
            is_baseline = table.time[:, None] < -1e-6
            values = np.where(is_baseline, np.nan, table.values.astype(float))
            means = make_summary_table(average_rows(values), table.names)
        if (key := (source, table.names)) not in self._course_cache:
            self._course_cache[key] = self._select_courses(source, extracted)
        values = table.values[:, :0]
        if courses := self._course_cache[key]:
            starts = np.cumsum([0, *map(len, courses.values())])[:-1]
            values = average_rows(table.values.T[np.concatenate([*courses.values()])], starts).T
        course = make_time_course(table.time, values, tuple(courses))
        artifact_power = extracted.tables.get("artifact_power", means)
        pair = tuple(map(str, extracted.arrays.get("pair", ())))
        return TrialMeasures(means, artifact_power, course, pair, _compute_blink_rate(table))
