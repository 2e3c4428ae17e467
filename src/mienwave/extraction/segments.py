"""Segments of synchronised signals, and the segmenters that cut recordings into them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np

from mienwave.extraction.base import (
    BaseExtractor,
    Extracted,
    Features,
    Inputs,
    RecordedStream,
    Samples,
    as_stream,
    get_stream_column,
)
from mienwave.face.track import FaceTrack
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.issues import Issue

#: A frame on a segment's edge falls on the same side whatever its rounding error.
_TOLERANCE_S = 1e-6
#: The number of sliding windows loaded at once, which bounds the EEG in memory.
_WINDOW_BATCH_SIZE = 120


def get_stream_name(stream: RecordedStream) -> str:
    """Return the key of ``stream`` in ``Segment.streams``: a channel's name, or else its column."""
    return stream if isinstance(stream, str) else get_stream_column(stream)


class StreamProvider:
    """Streams on one clock, with time zero at their start and no label."""

    issues: tuple[Issue, ...] = ()

    @property
    def duration_s(self) -> float:
        raise NotImplementedError

    def load_segment(
        self, inputs: Inputs, start_s: float = 0.0, stop_s: float | None = None
    ) -> Segment:
        """Load the streams that ``inputs`` read, by default up to the end."""
        raise NotImplementedError

    def read(self, stream: RecordedStream) -> Samples | None:
        """Return a whole stream, or None if it was not recorded."""
        raise NotImplementedError

    def run_extractor(self, extractor: BaseExtractor) -> Extracted | None:
        """Return the output of ``extractor``, or None if none of its streams was recorded."""
        streams = [
            self.read(stream) if isinstance(stream, RecordedStream) else self.run_extractor(stream)
            for stream in map(as_stream, extractor.reads)
        ]
        return None if all(stream is None for stream in streams) else extractor.extract(*streams)

    def extract_all(self, inputs: Inputs) -> Features:
        outputs = {name: self.run_extractor(extractor) for name, extractor in inputs.items()}
        return {name: output for name, output in outputs.items() if output is not None}


@dataclass(frozen=True)
class Segment(StreamProvider):
    """A view of ``streams`` from ``start_s`` to ``stop_s``: a trial, epoch, window or live buffer.

    ``read`` moves time zero to ``start_s``. ``onset_s`` is the time of an epoch's event.
    """

    streams: Mapping[str, Samples | None] = field(default_factory=dict)
    start_s: float = 0.0
    stop_s: float = 0.0
    onset_s: float = math.nan

    @property
    def duration_s(self) -> float:
        return self.stop_s

    def load_segment(
        self, inputs: Inputs, start_s: float = 0.0, stop_s: float | None = None
    ) -> Segment:
        return Segment(self.streams, start_s, self.stop_s if stop_s is None else stop_s)

    def read(self, stream: RecordedStream) -> Samples | None:
        match self.streams.get(get_stream_name(stream)):
            case Eeg() as eeg:
                eeg = eeg.crop(self.start_s, self.stop_s)
                return replace(eeg, start=eeg.start - self.start_s)
            case FaceTrack() as track:
                track = track.select_rows(self._select_rows(track.time))
                return replace(track, time=track.time - self.start_s)
            case FeatureTable() as table:
                return self._crop_table(table)
        return None

    def _select_rows(self, time: np.ndarray) -> slice:
        edges = [self.start_s - _TOLERANCE_S, self.stop_s - _TOLERANCE_S]
        return slice(*np.searchsorted(time, edges))

    def _crop_table(self, table: FeatureTable) -> FeatureTable:
        rows = self._select_rows(table.time)
        if len(table.time) == 1:  # A single row describes the whole recording.
            rows = slice(1)
        elif rows.start == rows.stop > 0:  # A row holds for one sampling interval of its table.
            previous = rows.start - 1
            if self.stop_s <= table.time[previous] + np.median(np.diff(table.time)) + _TOLERANCE_S:
                rows = slice(previous, rows.start)
        time = np.maximum(table.time[rows] - self.start_s, 0)
        return replace(table, time=time, values=table.values[rows])


class Segmenter:
    """A rule that cuts a trial into segments. It sees no label."""

    def locate_segments(self, source: StreamProvider) -> np.ndarray:
        """Return each segment's start, stop and onset in seconds, shape (n_segments, 3)."""
        raise NotImplementedError

    def iter_features(self, source: StreamProvider, inputs: Inputs) -> Iterator[Features]:
        """Yield the features of each segment, in order."""
        for start_s, stop_s, onset_s in self.locate_segments(source).tolist():
            segment = source.load_segment(inputs, start_s, stop_s)
            yield replace(segment, onset_s=onset_s).extract_all(inputs)


class TrialSegmenter(Segmenter):
    """One segment per trial, with its baseline before time zero."""

    def locate_segments(self, source: StreamProvider) -> np.ndarray:
        return np.array([[0.0, source.duration_s, math.nan]])

    def iter_features(self, source: StreamProvider, inputs: Inputs) -> Iterator[Features]:
        yield source.extract_all(inputs)


@dataclass(frozen=True, eq=False)
class IntervalSegmenter(Segmenter):
    """Given intervals, such as epochs around events. Each array has shape (n_segments,)."""

    starts_s: np.ndarray
    stops_s: np.ndarray
    onsets_s: np.ndarray | float = math.nan

    def locate_segments(self, source: StreamProvider) -> np.ndarray:
        return np.column_stack(np.broadcast_arrays(self.starts_s, self.stops_s, self.onsets_s))


@dataclass(frozen=True)
class WindowSegmenter(Segmenter):
    """The ``span_s`` seconds before each of the ascending ``stops_s``; by default, each second."""

    span_s: float
    stops_s: Sequence[float] | None = None

    def locate_segments(self, source: StreamProvider) -> np.ndarray:
        stops = np.array(self._list_stops(source))
        return np.column_stack([np.maximum(stops - self.span_s, 0), stops, stops * math.nan])

    def _list_stops(self, source: StreamProvider) -> Sequence[float]:
        if self.stops_s is None:
            return np.arange(1.0, source.duration_s + 1e-3).tolist()
        return self.stops_s

    def iter_features(self, source: StreamProvider, inputs: Inputs) -> Iterator[Features]:
        for stops in batched(self._list_stops(source), _WINDOW_BATCH_SIZE, strict=False):
            streams = source.load_segment(inputs, max(stops[0] - self.span_s, 0), stops[-1]).streams
            shared = {
                name: extractor.extract_sliding(streams, stops, self.span_s)
                for name, extractor in inputs.items()
                if not (extractor.preprocessing and extractor.preprocessing.steps)
            }
            for stop_s in stops:
                window = Segment(streams, max(stop_s - self.span_s, 0.0), stop_s)
                yield {
                    name: output
                    for name, extractor in inputs.items()
                    if (
                        output := shared.get(name, {}).get(stop_s)
                        or window.run_extractor(extractor)
                    )
                }
