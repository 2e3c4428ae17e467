"""Read the log of a stimulus program: PsychoPy, E-Prime, OpenSesame, or any table of trials."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from mienwave import limits
from mienwave.errors import InputError, check_choice
from mienwave.io.tables.cells import MISSING_VALUES, CellGrid, to_column_key
from mienwave.io.tables.reader import parse_column, read_table

_SUBJECT_COLUMNS = ("participant", "subject", "subject_nr", "participant_id", "subject_id")
_LABEL_COLUMNS = ("emotion", "condition", "category", "label")
_STIMULUS_PREFIXES: tuple[str, ...] = ("stimulus", "stim", "clip", "movie", "film", "video")
_STIMULUS_PREFIXES += ("image", "picture", "sound")
_RATING_NAMES = ("valence", "arousal", "dominance", "liking", "intensity")
_CODE_TOKENS = {"trigger", "trig", "marker", "code", "ttl", "event"}
#: Tokens in the name of an onset column, as in PsychoPy's ``movie.started``,
#: E-Prime's ``Movie.OnsetTime``, OpenSesame's ``time_movie``, Psychtoolbox's ``VBLTimestamp``.
_ONSET_TOKENS = {"started", "start", "onset", "onsettime"}
_ONSET_TOKENS |= {"time", "timestamp", "vbl", "vbltimestamp"}
#: Tokens in the names of other time columns, and of counters.
_NON_ONSET_TOKENS = {"stopped", "stop", "end", "offset", "offsettime", "finishtime", "rt", "rttime"}
_NON_ONSET_TOKENS |= {"response", "duration", "count"}
_NON_ONSET_TOKENS |= {"thisn", "thistrialn", "thisrepn", "thisindex"}
_NON_VALUE_TOKENS = (_ONSET_TOKENS | _NON_ONSET_TOKENS) - {"response"}
_NON_VALUE_TOKENS |= {"history", "acc", "corr", "cresp", "onsetdelay"}
_RESPONSE_TOKENS = {"response", "rating", "resp", "keys", "value"}
_END_COLUMN_TOKENS = {".started": ".stopped", "onsettime": "offsettime", "onset": "offset"}
_EPRIME_FRAME = "*** LogFrame Start ***"


def _split_tokens(column: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", column))


@dataclass(frozen=True)
class StimulusLog:
    """A log's cells as text. It may include rows that are not trials, such as instructions."""

    path: Path
    table: pd.DataFrame

    @cached_property
    def participant(self) -> str:
        """The subject that the log names, or ``""``."""
        names = (set(self.table[item]) - {""} for item in _SUBJECT_COLUMNS if item in self.table)
        return next((item.pop() for item in names if len(item) == 1), "")

    @cached_property
    def onsets(self) -> dict[str, np.ndarray]:
        """The columns that may hold each trial's start, in their own unit; NaN where empty."""
        columns = {}
        for column in self.table:
            values = self._parse_numbers(column)
            steps = np.diff(values[np.isfinite(values)])
            if not len(steps) or _split_tokens(column) & _NON_ONSET_TOKENS:
                continue
            is_counter = not is_onset_column(column) and (steps == 1).mean() > 0.5
            if not is_counter and (steps > 0).all():
                columns[column] = values
        return columns

    @property
    def code_columns(self) -> list[str]:
        """The columns whose names suggest trigger codes."""
        pattern = rf"(?<![^\W_])({'|'.join(_CODE_TOKENS)})"  # At the start of a token.
        return [column for column in self._value_columns if re.search(pattern, column)]

    @cached_property
    def _value_columns(self) -> list[str]:
        """The non-empty columns that are neither times nor counters."""
        names = (name for name in self.table if not _split_tokens(name) & _NON_VALUE_TOKENS)
        return [name for name in names if self.table[name].ne("").any()]

    def _parse_numbers(self, column: str) -> np.ndarray:
        try:
            return parse_column(self.table, column)
        except InputError:
            return np.full(len(self.table), np.nan)

    def find_label_column(self, requested: str | None) -> str | None:
        """Return the emotion's column: ``requested``, or else one with a conventional name."""
        if requested is None:
            return next((name for name in _LABEL_COLUMNS if name in self._value_columns), None)
        return check_choice(f"column of {self.path}:", to_column_key(requested), self.table.columns)

    @cached_property
    def column_mapping(self) -> dict[str, str]:
        """The log's column for each of the trial table's: the stimulus, ratings and responses."""
        mapping: dict[str, str] = {}
        response_columns = [c for c in self._value_columns if _split_tokens(c) & _RESPONSE_TOKENS]
        excluded = {*response_columns, *self.code_columns}
        stimulus_columns = [name for name in self._value_columns if name not in excluded]
        for prefix in _STIMULUS_PREFIXES:
            for column in sorted(stimulus_columns, key=len):
                if column.startswith(prefix) and self.table[column].replace("", None).nunique() > 1:
                    mapping.setdefault("stimulus", column)
        for rating in _RATING_NAMES:
            # A subject's response takes precedence over a normative rating of the same name.
            matches = [name for name in (*response_columns, *self._value_columns) if rating in name]
            mapping |= {rating: matches[0]} if matches else {}
        for column in response_columns:
            if column.endswith((".response", ".rating")) and column not in mapping.values():
                mapping[re.sub(r"\W+", "_", column)] = column
        return mapping | ({"simulated": "simulated"} if "simulated" in self.table else {})

    @cached_property
    def mapped_cells(self) -> dict[str, list[str]]:
        """The cells of each column of ``column_mapping``, with decimal points."""
        columns = {}
        for name, column in self.column_mapping.items():
            cells, values = self.table[column].tolist(), self._parse_numbers(column)
            if name != "stimulus" and np.isfinite(values).any():
                cells = [f"{value:.10g}" if np.isfinite(value) else "" for value in values]
            columns[name] = cells
        return columns

    def compute_durations(self, onset_column: str | None, unit_s: float) -> np.ndarray:
        """Return each row's duration in seconds; NaN unless ``onset_column`` has an end column."""
        for start, stop in _END_COLUMN_TOKENS.items():
            if onset_column and start in onset_column:
                end_column = onset_column.replace(start, stop)
                if end_column in self.table:
                    return (self._parse_numbers(end_column) - self.onsets[onset_column]) * unit_s
        return np.full(len(self.table), np.nan)


def is_onset_column(column: str) -> bool:
    return bool(_split_tokens(column) & _ONSET_TOKENS)


def read_stimulus_log(path: Path) -> StimulusLog:
    """Read a table with a header, or the text file that E-Prime writes as it runs."""
    columns = (*_SUBJECT_COLUMNS, *_LABEL_COLUMNS, *_STIMULUS_PREFIXES, *_CODE_TOKENS, "onset")
    text = CellGrid(path, columns, limits.MAX_SHEET_BYTES).text.decode()
    source = _parse_eprime_log(text) if _EPRIME_FRAME in text else path
    table = read_table(source, expected_columns=columns, normalize_names=True)
    limits.check_limit(path, len(table), limits.MAX_TRIALS, "rows", "Give one row per trial.")
    is_missing = table.map(lambda cell: cell.casefold() in MISSING_VALUES)
    table = table.mask(is_missing | table.isin(["None", "undefined"]), "")
    table.attrs["source"] = str(path)
    return StimulusLog(path, table)


def _parse_eprime_log(text: str) -> pd.DataFrame:
    """Convert each frame's ``name: value`` lines to a row, with the header's subject."""
    header, *frames = (
        dict(re.findall(r"^\s*([^:*\n]+): ?(.*)$", block, re.MULTILINE))
        for block in text.split(_EPRIME_FRAME)
    )
    return pd.DataFrame(frames).assign(Subject=header.get("Subject", ""))
