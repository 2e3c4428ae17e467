"""Read a trial's streams from its files: through the cache, or in intervals of bounded size."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from mienwave.errors import DataWarning, InputError
from mienwave.extraction.base import (
    PERIPHERAL,
    BaseExtractor,
    ElectrodeStream,
    Extracted,
    Inputs,
    RecordedStream,
    Samples,
    TableStream,
    VideoStream,
    get_stream_column,
    iter_streams,
    list_input_columns,
)
from mienwave.extraction.cache import CacheEntry, FeatureCache, pack_extracted, unpack_extracted
from mienwave.extraction.segments import Segment, StreamProvider, get_stream_name
from mienwave.face.baseline import apply_class_weights, compute_baseline_weights
from mienwave.face.track import FaceSettings, FaceTrack
from mienwave.io.eeg.recording import EegRecording
from mienwave.io.samples import Eeg
from mienwave.issues import Issue
from mienwave.labels import EXPRESSIONS
from mienwave.study.metadata import TrialMetadata, read_trial_metadata
from mienwave.study.reader import TrialReader, estimate_end_time, list_input_files
from mienwave.study.trials import InMemoryRecording, TrialStreams, get_signal_name


def get_stream_channels(stream: str | ElectrodeStream, recording: EegRecording) -> tuple[str, ...]:
    """Return the channels of ``recording`` that make up ``stream``."""
    if isinstance(stream, str):
        return recording.peripheral if stream == PERIPHERAL else (stream,)
    if not stream.extra_channels:
        return recording.channels
    try:
        extra_channels = recording.read(0, 0, stream.extra_channels).channels
    except InputError as error:
        raise InputError(f"{error} Use --rename to rename its electrodes.") from None
    return tuple(dict.fromkeys((*recording.channels, *extra_channels)))


def _align_track(track: FaceTrack, reader: TrialReader) -> FaceTrack:
    """Convert a track's times to the trial's clock, and drop the frames that are not aligned."""
    track = replace(track, time=reader.to_trial_time(track.time))
    return track.select_rows(reader.is_aligned(track.time))


class TrialSource(StreamProvider):
    """One trial of a study, read whole. Each extractor runs at most once, through the cache.

    A recording that cannot be read gives an ``Extracted`` with ``unreadable`` set. ``threads`` is
    the number of threads that decode video.
    """

    def __init__(self, signals: TrialStreams, cache: FeatureCache, threads: int | None = 1) -> None:
        self.signals, self.cache, self.threads = signals, cache, threads
        self.reader = TrialReader(signals)
        self._outputs: dict[str, Extracted | None] = {}
        self._video_issues: list[Issue] = []

    def _list_files(self, columns: Iterable[str]) -> list[Path | InMemoryRecording]:
        list_parts = self.cache.list_recording_files
        return [f for name in columns for f in list_input_files(self.signals, name, list_parts)]

    @cached_property
    def metadata(self) -> TrialMetadata:
        files = self._list_files(self.signals.recordings)
        key = f"{self.signals.cache_key} {files}"  # Its issues hold the paths.
        entry = self.cache.get_or_compute(
            "trial", files, key, lambda: read_trial_metadata(self.reader).to_dict()
        )
        return TrialMetadata.from_dict(entry)

    @property
    def duration_s(self) -> float:
        return self.metadata.recorded_duration

    def _has_stream(self, stream: RecordedStream) -> bool:
        is_recorded = get_stream_column(stream) in self.signals.recordings
        return is_recorded and (stream != PERIPHERAL or self.metadata.has_peripheral)

    def run_extractor(self, extractor: BaseExtractor) -> Extracted | None:
        if (key := self.cache.hash_extractor(extractor)) not in self._outputs:
            is_recorded = any(map(self._has_stream, iter_streams(extractor)))
            self._outputs[key] = self._extract_cached(extractor, key) if is_recorded else None
        return self._outputs[key]

    def _extract_cached(self, extractor: BaseExtractor, key: str) -> Extracted:
        def compute_entry() -> CacheEntry:
            issue_count = len(self._video_issues)
            output = StreamProvider.run_extractor(self, extractor)
            output = output or Extracted(missing_reason=Issue("no_stream_read"))
            issues = (*self._video_issues[issue_count:], *output.issues)
            return pack_extracted(replace(output, issues=issues))

        try:
            files = self._list_files(list_input_columns(extractor))
            key = f"{self.signals.cache_key} {key}"
            return unpack_extracted(self.cache.get_or_compute("trial", files, key, compute_entry))
        except (InputError, OSError) as error:
            reason = Issue("unreadable_file", reason=str(error))
            return Extracted(usable=0.0, missing_reason=reason, unreadable=True)

    def read(self, stream: RecordedStream) -> Samples | None:
        if not self._has_stream(stream):
            return None
        match stream:
            case VideoStream():
                return self._read_face_track(stream)
            case TableStream(column, extra_columns):
                return self.reader.read_table(get_signal_name(column), extra_columns)
        channels = get_stream_channels(stream, recording := self.reader.recording)
        return self.reader.read_eeg(None if channels == recording.channels else channels)

    def _read_face_track(self, stream: VideoStream) -> FaceTrack:
        """Track the trial's subject, with scores relative to any ``face_baseline``."""
        signals, settings = self.signals, stream.settings
        start, stop = np.round(self.reader.get_span("video"), 6).tolist()
        if stream.frame_count:
            settings = replace(settings, fps=stream.frame_count / max(stop - start, 1e-3))
        if person := signals.get_option("person"):
            settings = replace(settings, person=person)
        elif settings.person == "largest":
            settings = replace(settings, keep=(*settings.keep, "in_view"))
        track = self._decode_interval(settings, start, stop)
        if track.in_view is not None and (face_count := track.in_view.max(initial=0)) > 1:
            self._video_issues.append(Issue("multiple_faces_in_trial", face_count=face_count))
        if (interval := signals.get_option("face_baseline")) and track.scores is not None:
            baseline = self._decode_interval(settings, *interval)
            weights = compute_baseline_weights(baseline, interval, EXPRESSIONS, "The video")
            track = apply_class_weights(track, weights)
        return _align_track(track, self.reader)

    def _decode_interval(self, settings: FaceSettings, start: float, stop: float) -> FaceTrack:
        """Track a face, cached under a key of only those values that change the decoded frames."""
        video = self.signals.video
        assert video is not None

        def compute_entry() -> CacheEntry:
            from mienwave.face.engine import track_video

            with collect_warnings() as issues:
                track = track_video(video, settings, start=start, stop=stop, threads=self.threads)
            records = [issue.to_dict() for issue in issues]
            for values in (record["values"] for record in records):
                # The entry also serves copies of the file, so it must not hold this path.
                values |= {key: "The video" for key in values if values[key] == str(video)}
            return {**track.to_dict(), "issues": records}

        key = repr((settings, start, stop))
        entry = dict(self.cache.get_or_compute("track", [video], key, compute_entry))
        self._video_issues += map(Issue.from_dict, entry.pop("issues"))
        return FaceTrack(**entry)

    def load_segment(
        self, inputs: Inputs, start_s: float = 0.0, stop_s: float | None = None
    ) -> Segment:
        outputs = self.extract_all(inputs)
        readable = (inputs[name] for name, output in outputs.items() if not output.unreadable)
        streams = {get_stream_name(stream): self.read(stream) for stream in iter_streams(*readable)}
        return Segment(streams, start_s, self.duration_s if stop_s is None else stop_s)


class RecordingSource(StreamProvider):
    """Recordings of any length, without the cache. EEG is read one interval at a time.

    Attributes
    ----------
    recording : EegRecording or None
    channels : dict of str to tuple of str
        By stream name, the channels to read from ``recording``.
    streams : dict
        By stream name, the face track and the tables, which are held in memory.
    origin_s : float
        The time in ``recording`` of time zero.
    """

    def __init__(self, recording: EegRecording | None = None, origin_s: float = 0.0) -> None:
        self.recording, self.origin_s = recording, origin_s
        self.channels: dict[str, tuple[str, ...]] = {}
        self.streams: dict[str, Samples | None] = {}
        self._end_s = recording.duration - origin_s if recording else 0.0
        self.issues = tuple(recording.issues) if recording else ()

    @classmethod
    def from_trial(cls, signals: TrialStreams, streams: Iterable[RecordedStream]) -> Self:
        """Open the files of ``signals`` that hold ``streams``, tracking every frame of a video."""
        reader = TrialReader(signals)
        streams = [stream for stream in streams if get_stream_column(stream) in signals.recordings]
        has_eeg = "eeg" in map(get_stream_column, streams)
        source = cls(reader.recording if has_eeg else None, signals.eeg_start)
        for stream in streams:
            if isinstance(stream, VideoStream):
                from mienwave.face.engine import track_video

                assert signals.video is not None
                person = signals.get_option("person") or "largest"
                settings = replace(stream.settings, fps=None, person=person)
                track = track_video(signals.video, settings, start=reader.get_span("video")[0])
                source.streams["video"] = track = _align_track(track, reader)
                end_s = estimate_end_time(track.time) if len(track.time) > 1 else 0.0
            elif isinstance(stream, TableStream):
                name = stream.column
                source.streams[name] = reader.read_table(
                    get_signal_name(name), stream.extra_columns
                )
                end_s = reader.get_coverage(name)[1]
            else:
                continue
            source._end_s = max(source._end_s, end_s)
        return source

    @property
    def duration_s(self) -> float:
        return self._end_s

    def read_eeg(self, stream: str | ElectrodeStream, start_s: float, stop_s: float) -> Eeg | None:
        """Read an interval of a stream; None if it has no channels or starts after the end."""
        if (recording := self.recording) is None or start_s + self.origin_s >= recording.duration:
            return None
        if (name := get_stream_name(stream)) not in self.channels:
            self.channels[name] = get_stream_channels(stream, recording)
        if not self.channels[name]:
            return None
        eeg = recording.read(start_s + self.origin_s, stop_s + self.origin_s, self.channels[name])
        return replace(eeg, start=eeg.start - self.origin_s)

    def load_segment(
        self, inputs: Inputs, start_s: float = 0.0, stop_s: float | None = None
    ) -> Segment:
        streams, stop_s = dict(self.streams), self.duration_s if stop_s is None else stop_s
        for stream in iter_streams(*inputs.values()):
            if isinstance(stream, str | ElectrodeStream):
                streams[get_stream_name(stream)] = self.read_eeg(stream, start_s, stop_s)
        return Segment(streams, start_s, stop_s)


@contextmanager
def collect_warnings() -> Iterator[list[Issue]]:
    """Collect each ``Issue`` that the block warns of, and emit all other warnings."""
    issues: list[Issue] = []
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", DataWarning)
        yield issues
    for record in records:
        if isinstance(warning := record.message, DataWarning) and isinstance(
            warning.args[0], Issue
        ):
            issues.append(warning.args[0])
        else:
            warnings.warn_explicit(warning, record.category, record.filename, record.lineno)
