"""Assemble the reduced trials of a feature set into one table of measures."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from mienwave.contrasts.column_names import make_unique_names, match_measure_name
from mienwave.contrasts.reduction import Source, TrialMeasures
from mienwave.errors import InputError
from mienwave.extraction.base import Column
from mienwave.extraction.feature_set import StudyFeatureSet
from mienwave.extraction.measures import describe_asymmetry_column
from mienwave.extraction.tables import align_columns
from mienwave.io.eeg.channels import select_standard_sites
from mienwave.io.samples import FeatureTable
from mienwave.issues import Issue
from mienwave.study.reader import TrialReader

#: The unit of a column whose extractor declares none.
UNKNOWN_UNIT = "as supplied"

type ContrastFeatures = StudyFeatureSet[dict[Source, TrialMeasures]]


class MeasureTable:
    """The measures of a study, in the order of its extractors. Rows are trial indices."""

    def __init__(self, features: ContrastFeatures) -> None:
        self.values = pd.DataFrame(index=pd.RangeIndex(len(features.study)))
        #: ``Column.channel`` is empty unless it is a standard electrode site.
        self.columns: dict[str, Column] = {}
        self.sources: dict[str, Source] = {}
        #: The band powers that indicate blinks and muscle activity, with columns (channel, band).
        self.artifact_power: dict[Source, pd.DataFrame] = {}
        self.courses: dict[Source, dict[int, FeatureTable]] = {}
        self.pair: tuple[str, ...] = ()  # The left and right electrode of faa, if it was measured.
        self.issues: list[Issue] = []
        sources = dict.fromkeys(chain(*features.reduced.values()))
        for source in sorted(sources, key=lambda s: list(features.extractors).index(s.name)):
            self._add_source(features, source)

    def _add_columns(self, source: Source, columns: Sequence[Column], values: np.ndarray) -> None:
        names = make_unique_names((column.name for column in columns), self.columns)
        for name, column in zip(names, columns, strict=True):
            self.columns[name], self.sources[name] = column._replace(name=name), source
        self.values = pd.concat([self.values, pd.DataFrame(values, columns=names)], axis=1)

    def _stack_rows(self, rows: Mapping[int, FeatureTable], columns: list[Column]) -> np.ndarray:
        """Align single-row tables by column name, into an array of shape (n_trials, n_columns)."""
        names = tuple(column.name for column in columns)
        values = np.full((len(self.values), len(names)), np.nan, dtype=np.float32)
        values[list(rows)] = np.vstack([align_columns(row, names) for row in rows.values()])
        return values

    def _add_source(self, features: ContrastFeatures, source: Source) -> None:
        trials = {i: trial[source] for i, trial in features.reduced.items() if source in trial}
        sites = _find_standard_sites(features, source, trials)

        def get_columns(table_name: str) -> list[Column]:
            columns = features.get_columns(source.name, table_name)
            return [
                column if sites is None or column.channel in sites else column._replace(channel="")
                for column in columns or features.get_columns(source.name, source.table_name)
            ]

        columns = get_columns("trial" if source.table_name == "table" else source.table_name)
        if sites is not None and any(trial.pair for trial in trials.values()):
            columns = [column for column in columns if column.name != "faa"]
            columns = self._resolve_asymmetry(trials, sites) + columns
        means = self._stack_rows({index: trial.means for index, trial in trials.items()}, columns)
        self._add_columns(source, [_to_measure_column(source, c) for c in columns], means)

        rates = np.full((len(self.values), 1), np.nan, dtype=np.float32)
        rates[list(trials), 0] = [trial.blink_rate for trial in trials.values()]
        if not np.isnan(rates).all() and "blink_rate" not in self.columns:
            description = f"the rate of the blinks that the {source.name} marks"
            column = Column("blink_rate", unit="blinks a minute", description=description)
            self._add_columns(source, [column], rates)

        if columns := [column for column in get_columns("artifact_power") if column.channel]:
            rows = {index: trial.artifact_power for index, trial in trials.items()}
            keys = pd.MultiIndex.from_tuples([(column.channel, column.band) for column in columns])
            power = self._stack_rows(rows, columns)
            self.artifact_power[source] = pd.DataFrame(power, columns=keys)
        self.courses[source] = {index: trial.course for index, trial in trials.items()}

    def _resolve_asymmetry(self, trials: dict[int, TrialMeasures], sites: set[str]) -> list[Column]:
        """Return the column ``faa`` of the modal electrode pair, and mask it in other trials.

        Asymmetries of different pairs are not comparable. Non-standard sites give no column.
        """
        ((pair, _),) = Counter(t.pair for t in trials.values() if t.pair).most_common(1)
        if not set(pair) <= sites:
            return []
        self.pair = pair
        if others := [trial for trial in trials.values() if trial.pair not in (pair, ())]:
            for table in (table for trial in others for table in (trial.means, trial.course)):
                table.values[:, [name == "faa" for name in table.names]] = np.nan
            self.issues.append(Issue("asymmetry_pair_missing", count=len(others), pair=pair))
        return [describe_asymmetry_column(pair)]

    def select_names(self, patterns: tuple[str, ...]) -> list[str]:
        """Return the measures that match ``patterns``, in that order; all if there are none."""
        selected: list[str] = []
        for pattern in patterns:
            matches = [name for name in self.columns if match_measure_name(name, pattern)]
            if not matches and pattern.casefold() == "faa":
                raise InputError(
                    "The measure 'faa' requires an EEG recording with F3 and F4, or another "
                    "frontal pair; a feature table does not declare whether its power is linear "
                    "or logarithmic. If the electrodes have other names, set `--rename`."
                )
            if not matches:
                examples = {source: name for name, source in reversed(self.sources.items())}
                similar = difflib.get_close_matches(pattern, self.columns, n=3)
                raise InputError(
                    f"Unknown measure {pattern!r}. Valid measures include "
                    f"{', '.join(similar or examples.values())}. Without `--measures`, "
                    "dictionary.csv lists all of them."
                )
            selected += matches
        return list(dict.fromkeys(selected or self.columns))


def _to_measure_column(source: Source, column: Column) -> Column:
    return column._replace(
        name=source.make_measure_name(column.name),
        unit=column.unit or UNKNOWN_UNIT,
        description=column.description or f"the mean of {column.name} in the {source.name}",
    )


def _find_standard_sites(
    features: ContrastFeatures, source: Source, trial_indices: Iterable[int]
) -> set[str] | None:
    """Return the recorded channels that are standard sites; None if ``source`` reads none."""
    if features.extractors[source.name].preprocessing is None:
        return None
    metadata, sites = features.validated.metadata, set[str]()
    for channels, index in {tuple(metadata[i].names["eeg"]): i for i in trial_indices}.items():
        signals = features.study.trials[index].signals
        if signals.get_option("electrodes"):  # In a subset of a cap, A1 or F3 is ambiguous.
            sites.update(TrialReader(signals).recording.sites)
        else:
            sites.update(select_standard_sites(channels))
    return sites
