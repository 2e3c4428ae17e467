"""Resolve ``sync`` = ``blinks``: align each pair of files once, through the cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mienwave.alignment.matching import AlignmentError
from mienwave.alignment.video import EyeSignal, align_pair, make_eye_settings, to_clock_mapping
from mienwave.eeg.blinks import detect_eeg_blinks
from mienwave.errors import InputError
from mienwave.extraction.base import Extractor, VideoStream, iter_streams
from mienwave.extraction.cache import CacheEntry, FeatureCache
from mienwave.extraction.sources import collect_warnings
from mienwave.face.blinks import BlinkTimes
from mienwave.face.track import FaceSettings
from mienwave.issues import Issue
from mienwave.study.reader import TrialReader, list_input_files
from mienwave.study.trials import BlinkAlignment, Study, TrialStreams
from mienwave.workers import WorkerPool


def resolve_eye_settings(study: Study, extractors: Sequence[Extractor]) -> FaceSettings:
    """Return blink detection settings with the ``detector`` and ``person`` of ``extractors``."""
    if "video" not in study.recording_columns:
        return FaceSettings()
    streams = (stream for stream in iter_streams(*extractors) if isinstance(stream, VideoStream))
    settings = next((stream.settings for stream in streams), FaceSettings())
    return make_eye_settings(settings.detector, settings.person)


def align_videos(study: Study, workers: WorkerPool, extractors: Sequence[Extractor] = ()) -> Study:
    """Set ``clock_mapping``, which may record a failure, on trials with ``sync`` = ``blinks``."""
    if not study.requires_blink_alignment:
        return study
    streams = enumerate(trial.signals for trial in study.trials)
    trial_pairs = {index: _get_file_pair(signals) for index, signals in streams if signals.blinks}
    pairs = list(dict.fromkeys(trial_pairs.values()))
    threads = None if len(pairs) == 1 and workers.scheduler is None and workers.jobs > 1 else 1
    align = partial(_align_file_pair, resolve_eye_settings(study, extractors), threads)
    mappings = dict(zip(pairs, workers.map_tasks(align, pairs, "Aligning by blinks"), strict=True))
    trials = list(study.trials)
    for index, pair in trial_pairs.items():
        signals = trials[index].signals.with_columns(clock_mapping=mappings[pair])
        trials[index] = replace(trials[index], signals=signals)
    return replace(study, trials=tuple(trials))


def _get_file_pair(signals: TrialStreams) -> TrialStreams:
    """Return only the fields of ``signals`` that determine the alignment of its files."""
    columns = {name: signals.get_option(name) for name in ("true_fps", "person")}
    columns |= {"video": signals.video} if signals.video else {"face_table": signals.face_table}
    return TrialStreams.from_columns(eeg=signals.eeg, **signals.streams["eeg"].options | columns)


def load_eeg_blinks(signals: TrialStreams, cache: FeatureCache) -> BlinkTimes:
    """Return the blinks of a trial's whole EEG recording, through the cache."""

    def compute_entry() -> CacheEntry:
        blinks = detect_eeg_blinks(TrialReader(signals).recording)
        return {"time": blinks.time, "valid_intervals": blinks.valid_intervals}

    files, key = list_input_files(signals, "eeg"), f"blinks {signals.streams['eeg'].options}"
    return BlinkTimes(**cache.get_or_compute("trial", files, key, compute_entry))


def _align_file_pair(
    settings: FaceSettings, threads: int | None, pair: TrialStreams
) -> BlinkAlignment:
    face_path, cache = pair.video or pair.face_table, FeatureCache()
    assert isinstance(face_path, Path)
    true_fps = pair.get_option("true_fps")
    settings = replace(settings, person=pair.get_option("person") or settings.person)

    def compute_entry() -> CacheEntry:
        blinks = load_eeg_blinks(pair, cache)
        with collect_warnings():  # Reading the trials reports a damaged video later.
            eye_signal = EyeSignal(face_path, settings, true_fps=true_fps, threads=threads)
            try:
                mapping = to_clock_mapping(align_pair(eye_signal, blinks), face_path)
            except AlignmentError as error:
                mapping = BlinkAlignment(error_message=str(error))
        return vars(mapping) | {"issues": [issue.to_dict() for issue in mapping.issues]}

    key = f"clock_mapping {pair.streams['eeg'].options} {true_fps} {settings}"
    try:
        files = [face_path, *list_input_files(pair, "eeg")]
        entry = cache.get_or_compute("trial", files, key, compute_entry)
    except (InputError, OSError) as error:
        return BlinkAlignment(error_message=str(error))
    segments = tuple(map(tuple, entry["segments"]))  # JSON stores tuples as lists.
    # The cache is keyed by content, so the entry may come from a copy at another path.
    issues = tuple(
        Issue.from_dict(record | {"values": record["values"] | {"path": face_path}})
        for record in entry["issues"]
    )
    return replace(BlinkAlignment(**entry), segments=segments, issues=issues)
