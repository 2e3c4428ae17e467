"""A ring buffer of the most recent EEG and face measurements."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mienwave.acquisition.feeds import Acquisition
from mienwave.acquisition.source import Frame
from mienwave.extraction.segments import Segment
from mienwave.face.engine import FaceReader
from mienwave.face.track import FaceSettings, FaceTrack
from mienwave.io.samples import Eeg

# The face reader's queue size. When it is full, a camera's frames are dropped and a replay blocks.
_MAX_QUEUED_FRAMES = 12
_BUFFER_DURATION_S = 6.0


class SignalBuffer:
    """Buffers the last seconds of EEG, and of the faces that a worker thread reads."""

    def __init__(self, acquisition: Acquisition, settings: FaceSettings | None) -> None:
        self.acquisition = acquisition
        self.retain_from = float("inf")  # Later data is never evicted, however late it is read.
        self._chunks: deque[Eeg] = deque()
        self._face_rows: deque[FaceTrack] = deque()
        self._frames: deque[Frame] = deque()
        self._changed = threading.Condition()
        self._thread = None
        if acquisition.eeg:
            acquisition.eeg.listeners.append(self._add_eeg)
        if acquisition.video and settings:
            self._block_when_full = acquisition.video.source.is_replay
            reader = FaceReader(settings)
            self._thread = threading.Thread(target=self._read_faces, args=(reader,), daemon=True)
            self._thread.start()
            acquisition.video.listeners.append(self._add_frame)

    def close(self) -> None:
        """Stop the acquisition, and join the face reader's thread."""
        self.acquisition.stopped.set()
        if self._thread:
            self._thread.join()

    def wait_for_time(self, time: float) -> None:
        """Wait until all data before ``time`` is buffered, or cannot arrive."""
        self.acquisition.wait_for_time(time)
        self._wait_while(lambda: bool(self._frames) and self._frames[0].time < time)

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            while condition() and not self.acquisition.stopped.is_set():
                self._changed.wait(0.1)

    def get_segment(self, start: float, stop: float) -> Segment:
        """Return the buffered streams from ``start`` to ``stop``, on the acquisition's clock."""
        # The segment itself assigns a frame on its edge, with a tolerance for rounding errors.
        faces = self.get_faces(start - 1e-3, stop)
        return Segment({"eeg": self.get_eeg(start, stop), "video": faces}, start, stop)

    def get_eeg(self, start: float, stop: float) -> Eeg | None:
        """Return the EEG from ``start`` to ``stop`` with NaN in gaps, or None if there is none."""
        with self._changed:
            chunks = [chunk for chunk in self._chunks if chunk.stop > start and chunk.start < stop]
        if not chunks:
            return None
        sfreq, channels = chunks[0].sfreq, chunks[0].channels
        first_index = min(int(max(start, 0) * sfreq), round(chunks[0].start * sfreq))
        sample_count = round(chunks[-1].stop * sfreq) - first_index
        data = np.full((len(channels), sample_count), np.nan, np.float32)
        for chunk in chunks:
            offset = round(chunk.start * sfreq) - first_index
            data[:, offset : offset + chunk.data.shape[1]] = chunk.data
        return replace(chunks[0], data=data, start=first_index / sfreq).crop(start, stop)

    def get_faces(self, start: float, stop: float) -> FaceTrack | None:
        with self._changed:
            rows = [row for row in self._face_rows if start <= row.time[0] < stop]
        return FaceTrack.from_chunks(rows) if rows else None

    def get_face_box(self) -> np.ndarray:
        """Return the latest frame's face as (x, y, width, height), or NaN."""
        with self._changed:
            return self._face_rows[-1].boxes[0] if self._face_rows else np.full(4, np.nan)

    def _add_eeg(self, chunk: Eeg) -> None:
        with self._changed:
            self._chunks.append(chunk)
            while self._chunks[0].stop < min(chunk.stop, self.retain_from) - _BUFFER_DURATION_S:
                self._chunks.popleft()

    def _add_frame(self, frame: Frame) -> None:
        self._wait_while(lambda: self._block_when_full and len(self._frames) >= _MAX_QUEUED_FRAMES)
        with self._changed:
            if len(self._frames) < _MAX_QUEUED_FRAMES:
                self._frames.append(frame)
                self._changed.notify_all()

    def _read_faces(self, reader: FaceReader) -> None:
        frame_index = 0
        while not self.acquisition.stopped.is_set():
            with self._changed:
                if not self._changed.wait_for(lambda: self._frames, 0.1):
                    continue
                frame = self._frames[0]
            try:
                row = reader.read(frame.grey, frame.time, frame_index)
            except Exception as error:
                return self.acquisition.stop_with_error(error)
            frame_index += 1
            with self._changed:
                self._frames.popleft()
                self._face_rows.append(row)
                min_time = min(frame.time, self.retain_from) - _BUFFER_DURATION_S
                while self._face_rows[0].time[0] < min_time:
                    self._face_rows.popleft()
                self._changed.notify_all()
        return None
