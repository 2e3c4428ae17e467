"""Replay files in real time, with the first sample and the first frame at time zero."""

import itertools
import math
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

from mienwave.acquisition.clock import AcquisitionClock
from mienwave.acquisition.source import EegSource, Frame, Source, select_channels
from mienwave.errors import emit_warning
from mienwave.io.samples import Eeg
from mienwave.io.video.container import probe_video
from mienwave.io.video.frames import read_frames
from mienwave.io.video.image import to_bgr_image, to_grey_image
from mienwave.recordings.eeg import EegRecording

_READ_BLOCK_S, _CHUNK_S = 5.0, 0.05  # The durations of one file read and of one EEG chunk.


class _Replay[Item: (Eeg, Frame)](Source[Item]):
    """A file source. With ``loop=True`` it restarts at its end."""

    is_replay = simulated = True

    def __init__(self, name: str, file_duration: float, loop: bool) -> None:
        self.name, self._file_duration, self._loop = name, file_duration, loop
        self.duration = math.inf if loop else file_duration
        self._pending: tuple[float, Item] | None = None

    def _iter_items(self, offset: float) -> Generator[tuple[float, Item]]:
        """Yield ``(due_time, item)`` for one pass over the file, shifted by ``offset`` seconds."""
        raise NotImplementedError

    def open(self) -> None:
        offsets = (n * self._file_duration for n in (itertools.count() if self._loop else [0]))
        items = (item for offset in offsets for item in self._iter_items(offset))
        self._items: Generator[tuple[float, Item]] = items

    def read(self, clock: AcquisitionClock) -> list[Item]:
        self._pending = self._pending or next(self._items, None)
        if self._pending is None:
            raise EOFError
        due_time, item = self._pending
        delay = due_time - clock.now()
        time.sleep(min(max(delay, 0), 0.1))
        if delay > 0.1:
            return []
        self._pending = None
        return [item]

    def close(self) -> None:
        self._items.close()


class EegReplay(_Replay[Eeg], EegSource):
    def __init__(
        self, recording: EegRecording, name: str, loop: bool, extra_channels: Sequence[str]
    ) -> None:
        super().__init__(name, recording.duration, loop)
        self._recording = recording
        self.sfreq, self.channels = recording.sfreq, select_channels(recording, extra_channels)
        recording.read(0, 0, self.channels or None)  # Raises if the file has no electrodes.
        for issue in recording.issues:
            emit_warning(issue)

    def _iter_items(self, offset: float) -> Generator[tuple[float, Eeg]]:
        sfreq = self.sfreq
        block_size, chunk_size = (max(round(s * sfreq), 1) for s in (_READ_BLOCK_S, _CHUNK_S))
        for first in range(0, round(self._file_duration * sfreq), block_size):
            eeg = self._recording.read(first / sfreq, (first + block_size) / sfreq, self.channels)
            for index in range(0, eeg.data.shape[1], chunk_size):
                start = offset + (first + index) / sfreq
                chunk = replace(eeg, data=eeg.data[:, index : index + chunk_size], start=start)
                yield chunk.stop, chunk


class VideoReplay(_Replay[Frame]):
    def __init__(self, path: Path, loop: bool = False) -> None:
        super().__init__(path.name, probe_video(path).duration, loop)
        self._path = path

    def _iter_items(self, offset: float) -> Generator[tuple[float, Frame]]:
        for _, frame_time, image in read_frames(self._path, threads=1):
            frame = Frame(offset + frame_time, to_bgr_image(image), to_grey_image(image))
            yield frame.time, frame
