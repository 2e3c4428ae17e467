"""Export a study's features as one long table, a few trials at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mienwave.errors import InputError, emit_warning
from mienwave.extraction.base import Column
from mienwave.extraction.feature_set import StudyFeatureSet, extract_features
from mienwave.extraction.segments import TrialSegmenter
from mienwave.extraction.tables import align_columns
from mienwave.extraction.validation import TrialLoader
from mienwave.extraction.window_table import WindowTableBuilder
from mienwave.io.files import format_csv_header, format_csv_rows, to_cell_array
from mienwave.io.tables.parquet import write_parquet
from mienwave.issues import Issue, warn_issues
from mienwave.study.trials import Study, Trial
from mienwave.workers import WorkerPool

#: One trial's window start times and values.
type _TrialRows = tuple[np.ndarray, np.ndarray]

#: Formatting CSV takes about 100 bytes per value, and has a fixed cost per column and task.
_VALUES_PER_TASK = 1 << 19
#: Text that converts to a number without loss, which ``007`` does not.
_NUMBER_PATTERN = r"-?(0|[1-9]\d{0,14})(\.\d+)?"


class _ColumnDictionary(dict[str, dict[str, Any]]):
    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas deep-copies attrs in every operation, and this has thousands of items.


def _build_batch(
    builder: WindowTableBuilder,
    names: tuple[str, ...],
    with_values: bool,
    task: tuple[TrialLoader, np.ndarray | None],
) -> tuple[list[_TrialRows], bytes]:
    """Return the trials' rows if ``with_values``, and their CSV lines if there are label cells."""
    loader, label_cells = task
    trials, lines = [], ""
    for _, source in loader.iter_sources():
        table = builder.build_table(source, source.extract_all(builder.inputs))
        trials.append((table.time, align_columns(table, names)))
    if label_cells is not None:
        times, values = zip(*trials, strict=True)
        labels = np.repeat(label_cells, [len(time) for time in times], axis=0).T
        lines = format_csv_rows([*labels, np.concatenate(times), np.vstack(values)])
    return trials if with_values else [], lines.encode()


def _get_labels(trial: Trial) -> dict[str, str]:
    names = {"subject": trial.subject, "session": trial.session, "trial": trial.name}
    return names | {"stimulus": trial.stimulus} | dict(trial.columns)


def _convert_numeric_labels(labels: pd.DataFrame) -> pd.DataFrame:
    """Keep the four identifier columns as text, and convert numeric ones such as ratings."""
    converted = labels.astype("string")
    for name, column in converted.iloc[:, 4:].items():
        if column.dropna().str.fullmatch(_NUMBER_PATTERN).all():
            converted[name] = pd.to_numeric(column)
    return converted


def _report_issues(feature_set: StudyFeatureSet[Any], has_rows: bool) -> None:
    """Warn of the study's issues and of signals without features, or raise if there are no rows."""
    study, validated, missing = feature_set.study, feature_set.validated, []
    for index, summary in feature_set.summaries.items():
        metadata = validated.metadata[index]
        reported = {None, *metadata.failures.values(), *metadata.issues}
        missing += [
            Issue("signal_without_features", trial=str(study.trials[index]), reason=str(reason))
            for output in summary.values()
            if (reason := output.missing_reason) not in reported
        ]
    if not has_rows:
        causes = list(dict.fromkeys([*validated.excluded.values(), *missing]))
        reasons = " ".join(cause.message for cause in causes[:3])
        raise InputError(f"{study.path or study.name}: no trial is usable. {reasons}", causes)
    warn_issues(feature_set.issues)
    for issue in missing:
        emit_warning(issue)


class StudyTable:
    """The rows of every trial that has any. They stay in memory only with ``keep``."""

    def __init__(
        self, study: Study, builder: WindowTableBuilder, workers: WorkerPool, *, keep: bool
    ) -> None:
        self.builder, self.workers, self.keep = builder, workers, keep
        self.feature_set = feature_set = extract_features(
            study, TrialSegmenter(), builder.inputs, workers=workers, reduce=builder.measure_table
        )
        shapes = {index: shape for index, shape in feature_set.reduced.items() if shape[0]}
        _report_issues(feature_set, has_rows=bool(shapes))
        self.indices = np.array(list(shapes))
        self.row_counts = np.array([row_count for row_count, _ in shapes.values()])
        self._layouts = {names: index for index, (_, names) in shapes.items()}
        self.names = tuple(dict.fromkeys(chain.from_iterable(self._layouts)))
        labels = pd.DataFrame(_get_labels(feature_set.study.trials[index]) for index in shapes)
        reserved = {"time", *self.names}
        self.labels = labels.rename(columns=lambda c: f"trial_{c}" if c in reserved else c)
        self._time = np.empty(self.row_counts.sum() if keep else 0)
        self._values = np.empty((len(self._time), len(self.names)), dtype=np.float32)

    def _iter_batches(self, *, as_csv: bool) -> Iterator[tuple[list[_TrialRows], bytes]]:
        ends, validated = np.cumsum(self.row_counts), self.feature_set.validated
        _, task_starts = np.unique(ends * len(self.names) // _VALUES_PER_TASK, return_index=True)
        cells = np.column_stack([to_cell_array(column) for _, column in self.labels.items()])
        tasks = [
            (validated.make_loader(self.indices[batch].tolist()), cells[batch] if as_csv else None)
            for batch in np.split(np.arange(len(ends)), task_starts[1:])
        ]
        build_batch = partial(_build_batch, self.builder, self.names, self.keep or not as_csv)
        start = 0
        for trials, lines in self.workers.iter_results(build_batch, tasks, "Writing"):
            for time, values in trials if self.keep else ():
                rows = slice(start, start := start + len(time))
                self._time[rows], self._values[rows] = time, values
            yield trials, lines

    def collect_rows(self) -> None:
        for _ in self._iter_batches(as_csv=False):
            pass

    def write_csv(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(format_csv_header([*self.labels, "time", *self.names]).encode())
            file.writelines(lines for _, lines in self._iter_batches(as_csv=True))

    def write_parquet(self, path: Path) -> None:
        trials = (rows for batch, _ in self._iter_batches(as_csv=False) for rows in batch)
        write_parquet(_convert_numeric_labels(self.labels), self.names, trials, path)

    def to_frame(self) -> pd.DataFrame:
        """Return the retained rows, with the ``attrs`` that ``mienwave.features`` documents."""
        trials = np.repeat(np.arange(len(self.row_counts)), self.row_counts if self.keep else 0)
        labels = self.labels.iloc[trials].reset_index(drop=True).assign(time=self._time)
        values = pd.DataFrame(self._values, columns=list(self.names), copy=False)
        table, columns = pd.concat([labels, values], axis=1), dict[str, Column]()
        summaries = [self.feature_set.summaries[index] for index in self._layouts.values()]
        for summary in summaries:
            columns |= self.builder.describe_columns(summary)
        has_power = any("power" in output.tables for s in summaries for output in s.values())
        metadata = _ColumnDictionary(
            (name, columns.get(name, Column(name))._replace(name=name)._asdict())
            for name in self.names
        )
        method = self.builder.describe_band_power() if has_power else ""
        table.attrs = {"rows": int(self.row_counts.sum()), "columns": metadata, "method": method}
        return table
