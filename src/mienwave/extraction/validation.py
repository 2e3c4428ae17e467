"""The first pass over a study: read each trial's metadata, and run the study's checks on it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from mienwave.errors import InputError
from mienwave.extraction.base import BaseExtractor, list_input_columns
from mienwave.extraction.cache import Digests, FeatureCache
from mienwave.extraction.sources import TrialSource
from mienwave.issues import Issue, raise_for_errors
from mienwave.recordings.eeg import list_eeg_files
from mienwave.study.metadata import TrialMetadata
from mienwave.study.reader import collect_input_files
from mienwave.study.trials import InMemoryRecording, Study, TrialStreams
from mienwave.study.validation import find_study_issues
from mienwave.workers import WorkerPool

if TYPE_CHECKING:  # Blink detection needs scipy.signal, which is slow to import.
    from mienwave.extraction.timing_check import BlinkTiming

#: The minimum and maximum number of trials per task, without and with video to decode.
_BATCH_SIZES, _VIDEO_BATCH_SIZES = (8, 64), (2, 2)


@dataclass(frozen=True)
class TrialLoader:
    """The streams of some trials by index, and their cache. Workers receive this, and no label."""

    signals: dict[int, TrialStreams]
    cache: FeatureCache

    def open_source(self, index: int, threads: int = 1) -> TrialSource:
        return TrialSource(self.signals[index], self.cache, threads)

    def iter_sources(self, threads: int = 1) -> Iterator[tuple[int, TrialSource]]:
        return ((index, self.open_source(index, threads)) for index in self.signals)


@dataclass(frozen=True)
class ValidatedStudy:
    """A study without errors, with its videos aligned. ``timing`` is set by ``check_timing``."""

    study: Study
    metadata: list[TrialMetadata]
    issues: tuple[Issue, ...]
    digests: Digests
    timing: BlinkTiming | None = None

    @cached_property
    def excluded(self) -> dict[int, Issue]:
        """By trial index, the first issue that excludes the trial, without its location."""
        exclusions = [issue for issue in self.issues if issue.severity == "exclusion"]
        return {i: issue.with_trials(()) for issue in exclusions[::-1] for i in issue.trial_indices}

    @property
    def retained(self) -> list[int]:
        return [index for index in range(len(self.study)) if index not in self.excluded]

    def make_loader(self, indices: Iterable[int]) -> TrialLoader:
        """Return a loader that has the digests of these trials' files, so none is hashed again."""
        signals = {index: self.study.trials[index].signals for index in indices}
        paths = (file for file in collect_input_files(signals.values()) if isinstance(file, Path))
        digests = {path: self.digests[path] for path in paths if path in self.digests}
        return TrialLoader(signals, FeatureCache(digests))

    def make_batches(self, *, decodes_video: bool) -> list[TrialLoader]:
        """Divide the ``retained`` trials into tasks, in order."""
        sizes = _VIDEO_BATCH_SIZES if decodes_video else _BATCH_SIZES
        return list(map(self.make_loader, _batch_trials(self.study, self.retained, *sizes)))

    def list_intervals(self, index: int) -> list[tuple[str, float, float]]:
        """Return the digest of each of a trial's recordings, with its start and stop in it."""
        cache, files = FeatureCache(self.digests), self.study.trials[index].signals.recordings
        spans = self.metadata[index].spans
        return [(cache.hash_file(_find_data_file(files[name])), *spans[name]) for name in spans]


@lru_cache(maxsize=16)
def _find_data_file(file: Path | InMemoryRecording) -> Path | InMemoryRecording:
    """Return the file that holds the samples: the largest of a header and its companions."""
    if isinstance(file, InMemoryRecording):
        return file
    paths = filter(Path.is_file, list_eeg_files(file))
    return max(paths, key=lambda path: path.stat().st_size, default=file)


def _batch_trials(
    study: Study, indices: Iterable[int], min_size: int, max_size: int
) -> Iterator[list[int]]:
    """Keep the trials of one EEG file together, since opening it is most of their cost."""
    batch: list[int] = []
    previous_file = None
    for index in indices:
        file = study.trials[index].signals.recordings.get("eeg")
        if len(batch) == max_size or (len(batch) >= min_size and file != previous_file):
            yield batch
            batch = []
        batch.append(index)
        previous_file = file
    if batch:
        yield batch


def _find_missing_files(files: set[Path]) -> set[Path]:
    return {file for file in files if not file.exists()}


def _check_mounts(study: Study, workers: WorkerPool) -> None:
    recordings = (file for trial in study.trials for file in trial.signals.recordings.values())
    files = {file for file in recordings if isinstance(file, Path) and file.exists()}
    for address, missing in workers.run_on_workers(_find_missing_files, files).items():
        if missing:
            raise InputError(
                f"The worker at {address} cannot access {min(missing)} ({len(missing)} files in "
                "all). Workers receive paths, so mount the study at the same path on every machine."
            )


def _read_metadata(
    extractors: list[BaseExtractor], loader: TrialLoader
) -> tuple[list[TrialMetadata], Digests]:
    metadata = []
    for _, source in loader.iter_sources():
        metadata.append(source.metadata)
        for extractor in extractors if source.reader.is_eeg_loaded else ():
            source.run_extractor(extractor)
    return metadata, loader.cache.digests


def validate_study(
    study: Study,
    workers: WorkerPool,
    extractors: Sequence[BaseExtractor] = (),
    *,
    check_timing: bool = False,
) -> ValidatedStudy:
    """Check every trial, and raise ``InputError`` for any issue of severity ``error``.

    Those ``extractors`` that read only the EEG file fill the cache while it is open. No video is
    decoded before the checks have passed.
    """
    if workers.scheduler is not None:
        _check_mounts(study, workers)
    if study.requires_blink_alignment:
        from mienwave.extraction.video_alignment import align_videos

        _run_checks(study, workers, ())
        study = align_videos(study, workers, extractors)
    validated = _run_checks(study, workers, extractors)
    if not check_timing:
        return validated
    from mienwave.extraction.timing_check import check_blink_timing

    timing, issues = check_blink_timing(study, workers, extractors)
    return replace(validated, issues=(*validated.issues, *issues), timing=timing)


def _run_checks(
    study: Study, workers: WorkerPool, extractors: Sequence[BaseExtractor]
) -> ValidatedStudy:
    eeg_extractors = [item for item in extractors if list_input_columns(item) == ["eeg"]]
    loaders = [
        TrialLoader({index: study.trials[index].signals for index in batch}, FeatureCache())
        for batch in _batch_trials(study, range(len(study)), *_BATCH_SIZES)
    ]
    results = workers.map_tasks(partial(_read_metadata, eeg_extractors), loaders, "Reading trials")
    metadata = [item for batch, _ in results for item in batch]
    digests = {path: digest for _, batch in results for path, digest in batch.items()}
    issues = find_study_issues(study, metadata)
    raise_for_errors(issues, study.path or study.name)
    return ValidatedStudy(study, metadata, tuple(issues), digests)
