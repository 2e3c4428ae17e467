"""The one path from recordings to features: ``extract_features`` and its ``FeatureSet``."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any, overload

import numpy as np
import pandas as pd

from mienwave.extraction.base import Column, Extracted, Features, Inputs, get_face_settings
from mienwave.extraction.segments import Segmenter, StreamProvider
from mienwave.extraction.sources import TrialSource
from mienwave.extraction.validation import TrialLoader, ValidatedStudy, validate_study
from mienwave.io.samples import FeatureTable
from mienwave.issues import Issue
from mienwave.study.trials import Study
from mienwave.study.validation import locate_issue
from mienwave.workers import WorkerPool

#: The small arrays of an ``Extracted`` that its summary retains.
_SUMMARY_ARRAYS = ("channels", "hum", "spectrum", "pair")

#: Computes a small result for one trial in a worker, while its features are in memory.
type Reducer[T] = Callable[[TrialSource, Features], T]


class FeatureSet:
    """The features of the segments of one or more trials. Values are loaded on iteration."""

    def __init__(self, source: StreamProvider, segmenter: Segmenter, extractors: Inputs) -> None:
        self.segmenter, self.extractors, self._source = segmenter, extractors, source

    def iter_sources(self) -> Iterator[tuple[int, StreamProvider]]:
        """Yield each trial's index and streams."""
        yield 0, self._source

    @cached_property
    def issues(self) -> tuple[Issue, ...]:
        return self._source.issues

    @cached_property
    def segments(self) -> pd.DataFrame:
        """A row per segment: ``trial_index``, and ``start_s``, ``stop_s`` and ``onset_s``."""
        bounds = {i: self.segmenter.locate_segments(source) for i, source in self.iter_sources()}
        table = pd.DataFrame(
            np.vstack([*bounds.values()]), columns=["start_s", "stop_s", "onset_s"]
        )
        table.insert(0, "trial_index", np.repeat([*bounds], [*map(len, bounds.values())]))
        return table

    def __iter__(self) -> Iterator[Features]:
        """Yield the features of each row of ``segments``."""
        for _, source in self.iter_sources():
            yield from self.segmenter.iter_features(source, self.extractors)


@dataclass
class StudyFeatureSet[T](FeatureSet):
    """The features of a validated study, which stay in the cache.

    Attributes
    ----------
    summaries : dict of int to dict of str to Extracted
        For each trial that passed validation, by index, its features without their rows.
    reduced : dict of int to object
        For the same trials, the result of ``reduce``.
    """

    validated: ValidatedStudy
    segmenter: Segmenter
    extractors: Inputs
    summaries: dict[int, Features]
    reduced: dict[int, T]

    @property
    def study(self) -> Study:
        return self.validated.study

    def iter_sources(self) -> Iterator[tuple[int, TrialSource]]:
        return self.validated.make_loader(self.summaries).iter_sources()

    @cached_property
    def issues(self) -> tuple[Issue, ...]:
        """The issues of validation, then those of extraction, each with all its trials."""
        indices = defaultdict(list)
        for index, summary in self.summaries.items():
            metadata = self.validated.metadata[index]
            reported = {*metadata.issues, *metadata.failures.values()}
            for issue in dict.fromkeys(chain(*(output.issues for output in summary.values()))):
                if issue not in reported:
                    indices[issue].append(index)
        located = (locate_issue(self.study, issue, trials) for issue, trials in indices.items())
        return (*self.validated.issues, *located)

    def get_columns(self, name: str, table_name: str) -> tuple[Column, ...]:
        """Return the metadata of every column that the extractor ``name`` gives in any trial."""
        outputs = (summary[name] for summary in self.summaries.values() if name in summary)
        layouts = {id(o.tables[table_name]): o for o in outputs if table_name in o.tables}
        columns = (self.extractors[name].describe_columns(table_name, o) for o in layouts.values())
        return tuple({column.name: column for column in chain(*columns)}.values())


@overload
def extract_features(
    source: StreamProvider, segmenter: Segmenter, extractors: Inputs
) -> FeatureSet: ...
@overload
def extract_features[T](
    source: Study | ValidatedStudy,
    segmenter: Segmenter,
    extractors: Inputs,
    *,
    workers: WorkerPool,
    reduce: Reducer[T] | None = None,
) -> StudyFeatureSet[T]: ...
def extract_features(
    source: StreamProvider | Study | ValidatedStudy,
    segmenter: Segmenter,
    extractors: Inputs,
    *,
    workers: WorkerPool | None = None,
    reduce: Reducer[Any] | None = None,
) -> FeatureSet:
    """Cut ``source`` into segments, and apply ``extractors`` to each. No step sees a label.

    A study is validated first, unless it already is. ``workers`` then extract its trials into the
    cache, and apply ``reduce`` to each. A single recording, trial or live buffer is extracted on
    iteration.
    """
    if isinstance(source, StreamProvider):
        return FeatureSet(source, segmenter, extractors)
    assert workers is not None
    if isinstance(source, Study):
        source = validate_study(source, workers, list(extractors.values()))
    decodes_video = "video" in source.study.recording_columns and bool(
        get_face_settings(extractors)
    )
    loaders = source.make_batches(decodes_video=decodes_video)
    threads = 1 if workers.scheduler else max(workers.jobs // max(len(loaders), 1), 1)
    extract_batch = partial(_extract_batch, extractors, reduce, threads)
    summaries, reduced = {}, {}
    for batch in workers.iter_results(extract_batch, loaders, "Extracting"):
        for index, summary, reduced[index] in batch:
            # Tables from different workers are equal copies, of up to thousands of names.
            summaries[index] = _summarize_features(summary)
    return StudyFeatureSet(source, segmenter, extractors, summaries, reduced)


def _extract_batch(
    extractors: Inputs, reduce: Reducer[Any] | None, threads: int, loader: TrialLoader
) -> list[tuple[int, Features, Any]]:
    results = []
    for index, source in loader.iter_sources(threads):
        features = source.extract_all(extractors)
        results.append((index, _summarize_features(features), reduce and reduce(source, features)))
    return results


@lru_cache(maxsize=64)
def _make_empty_table(names: tuple[str, ...]) -> FeatureTable:
    return FeatureTable(np.zeros(0), np.zeros((0, len(names)), np.float32), names)


def _summarize_features(features: Features) -> Features:
    def drop_rows(output: Extracted) -> Extracted:
        tables = {name: _make_empty_table(table.names) for name, table in output.tables.items()}
        arrays = {name: output.arrays[name] for name in _SUMMARY_ARRAYS if name in output.arrays}
        return replace(output, tables=tables, arrays=arrays)

    return {name: drop_rows(output) for name, output in features.items()}
