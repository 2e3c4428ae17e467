"""Write EEG and video incrementally, in formats that remain readable after a crash.

The EEG is BrainVision, whose header is complete before the first sample. The video is fragmented
MP4, which needs no trailing index.
"""

import errno
import os
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import av
import cv2
import numpy as np

from mienwave.acquisition.feeds import Acquisition
from mienwave.acquisition.source import Frame
from mienwave.errors import InputError
from mienwave.io.samples import Eeg

#: Recording stops below this free space, so that the files and the trial table can be finalised.
MIN_FREE_BYTES = 100 * 2**20
_FRAGMENT_S = 0.5  # The duration of an MP4 fragment, which is written as a whole.
_MAX_QUEUED_FRAMES = 125  # The encoder's queue size. Further frames are dropped, leaving a gap.
_TIME_BASE = Fraction(1, 1000)


def check_disk_space(directory: Path) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < MIN_FREE_BYTES:
        error = OSError(errno.ENOSPC, f"the disk is full ({free_bytes / 2**20:.0f} MB left)")
        raise make_write_error(directory, error)


def make_write_error(directory: Path, error: OSError | av.FFmpegError) -> InputError:
    hint = "Free some space" if error.errno == errno.ENOSPC else "Check that it is writable"
    return InputError(
        f"Recording to {directory} stopped: {error.strerror}. Finished trials are saved. {hint}, "
        "and run the same command to resume."
    )


def _escape_field(text: str) -> str:
    return " ".join(text.split()).replace(",", r"\1")


class _TrackWriter:
    """An append-only file, and the time intervals that it covers."""

    def __init__(self, path: Path, max_gap_s: float) -> None:
        self.path = path
        self.file: IO[bytes] = path.open("xb")
        self.start = 0.0
        self._max_gap_s = max_gap_s
        self._intervals: list[list[float]] = []

    def add_interval(self, start: float, stop: float) -> None:
        if self._intervals and start - self._intervals[-1][1] <= self._max_gap_s:
            self._intervals[-1][1] = stop
        else:
            self._intervals.append([start, stop])

    def get_missing_duration(self, start: float, stop: float) -> float:
        covered_s = sum(max(min(stop, b) - max(start, a), 0) for a, b in self._intervals)
        return max(stop - start - covered_s, 0.0)

    def sync_to_disk(self, until: float) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def close(self) -> None:
        self.file.close()


class _EegWriter(_TrackWriter):
    def __init__(self, stem: Path, sfreq: float, channels: tuple[str, ...], start: float) -> None:
        super().__init__(stem.with_suffix(".eeg"), 0.5 / sfreq)
        self.path = stem.with_suffix(".vhdr")
        self._sfreq, self._channel_count = sfreq, len(channels)
        self._first_index = self._next_index = int(start * sfreq)
        self.start = self._first_index / sfreq
        self._marker_count = 0
        common = f"\n[Common Infos]\nCodepage=UTF-8\nDataFile={stem.name}.eeg\n"
        names = map(_escape_field, channels)
        with self.path.open("x", encoding="utf-8") as header:
            header.write(
                f"Brain Vision Data Exchange Header File Version 1.0\n{common}"
                f"MarkerFile={stem.name}.vmrk\nDataFormat=BINARY\nDataOrientation=MULTIPLEXED\n"
                f"NumberOfChannels={len(channels)}\nSamplingInterval={1e6 / sfreq}\n"
                "\n[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n\n[Channel Infos]\n"
            )
            header.writelines(f"Ch{n}={name},,1,µV\n" for n, name in enumerate(names, 1))
        self._marker_file = stem.with_suffix(".vmrk").open("x", encoding="utf-8", buffering=1)
        self._marker_file.write(f"Brain Vision Data Exchange Marker File, Version 1.0\n{common}")
        self._marker_file.write("\n[Marker Infos]\n")

    def write(self, chunk: Eeg) -> None:
        start_index = round(chunk.start * self._sfreq)
        self._pad_with_nan(start_index)
        new_samples = chunk.data[:, self._next_index - start_index :]
        self.file.write(new_samples.T.astype("<f4").tobytes())
        self.file.flush()
        if np.isfinite(new_samples).any():
            self.add_interval(self._next_index / self._sfreq, chunk.stop)
        self._next_index += new_samples.shape[1]

    def add_marker(self, time: float, text: str) -> None:
        self._marker_count += 1
        position, label = round(time * self._sfreq) - self._first_index + 1, _escape_field(text)
        self._marker_file.write(f"Mk{self._marker_count}=Comment,{label},{position},1,0\n")

    def sync_to_disk(self, until: float) -> None:
        # Padding keeps the trial at its full length if the headset is lost.
        self._pad_with_nan(int(until * self._sfreq) + 1)
        super().sync_to_disk(until)

    def close(self) -> None:
        with self._marker_file:
            super().close()

    def _pad_with_nan(self, index: int) -> None:
        while (count := min(index - self._next_index, 4096)) > 0:
            self.file.write(np.full((count, self._channel_count), np.nan, "<f4").tobytes())
            self._next_index += count


class _VideoWriter(_TrackWriter):
    def __init__(self, stem: Path, first_frame: Frame) -> None:
        super().__init__(stem.with_suffix(".mp4"), _FRAGMENT_S)
        self.start = first_frame.time
        self._last_pts = -1
        options = {
            "movflags": "empty_moov+default_base_moof",
            "frag_duration": str(round(_FRAGMENT_S * 1e6)),
            "flush_packets": "1",
        }
        self._container = av.open(self.file, "w", format="mp4", options=options)
        encoding = {"preset": "superfast", "tune": "zerolatency", "crf": "21", "g": "50"}
        self._stream = self._container.add_stream("libx264", 25, encoding, time_base=_TIME_BASE)
        encoder = self._stream.codec_context
        encoder.height, encoder.width = (side & ~1 for side in first_frame.colour.shape[:2])
        encoder.thread_count = 1
        self.write(first_frame)

    def write(self, frame: Frame) -> None:
        pts = round((frame.time - self.start) / _TIME_BASE)
        if pts <= self._last_pts:
            return
        encoder = self._stream.codec_context
        cropped = frame.colour[: encoder.height, : encoder.width]
        planes: Any = cv2.cvtColor(cropped, cv2.COLOR_BGR2YUV_I420)
        video_frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        video_frame.pts, video_frame.time_base = pts, _TIME_BASE
        self._container.mux(self._stream.encode(video_frame))
        self.file.flush()
        self._last_pts = pts
        self.add_interval(frame.time, frame.time)

    def close(self) -> None:
        with self.file, self._container:
            self._container.mux(self._stream.encode())


class Recorder:
    """Records ``acquisition`` to the new files ``stem`` + .vhdr, .eeg, .vmrk and .mp4.

    Each track has a writer thread, so neither the disk nor the encoder blocks a device. A write
    error stops the acquisition.
    """

    def __init__(self, acquisition: Acquisition, stem: Path) -> None:
        self._acquisition, self._directory = acquisition, stem.parent
        self._queue_slots = threading.Semaphore(_MAX_QUEUED_FRAMES)
        self._last_space_check = 0.0
        self._lock = threading.Lock()
        self._workers: dict[str, ThreadPoolExecutor] = {}
        self.tracks: dict[str, Any] = {}
        with self._lock:  # Subscribe first, so that no data is lost while the files are opened.
            if acquisition.eeg and (headset := acquisition.headset):
                acquisition.eeg.listeners.append(self._add_eeg)
                start = acquisition.clock.now()
                self.tracks["eeg"] = _EegWriter(stem, headset.sfreq, headset.channels, start)
            if acquisition.video and acquisition.video.latest:
                acquisition.video.listeners.append(self._add_frame)
                self.tracks["video"] = _VideoWriter(stem, acquisition.video.latest)
            self._workers = {kind: ThreadPoolExecutor(1) for kind in self.tracks}

    def add_marker(self, time: float, text: str) -> None:
        """Add an event to the EEG's marker file."""
        self._submit_job("eeg", lambda track: track.add_marker(time, text))

    def sync_to_disk(self, until: float) -> None:
        """Wait until all data before ``until`` is written to disk."""
        fragment = _FRAGMENT_S if "video" in self.tracks else 0  # A later frame closes a fragment.
        self._acquisition.wait_for_time(until + fragment + 0.1)
        jobs = [self._submit_job(kind, lambda t: t.sync_to_disk(until)) for kind in self.tracks]
        wait(filter(None, jobs))
        self._acquisition.raise_if_failed()

    def close(self) -> None:
        with self._lock:
            workers, self._workers = self._workers, {}
        for kind, worker in workers.items():
            worker.submit(self._run_job, kind, lambda track: track.close())
            worker.shutdown()

    def _add_eeg(self, chunk: Eeg) -> None:
        self._submit_job("eeg", lambda track: track.write(chunk))

    def _add_frame(self, frame: Frame) -> None:
        has_slot = self._queue_slots.acquire(blocking=False)
        if has_slot and (job := self._submit_job("video", lambda track: track.write(frame))):
            job.add_done_callback(lambda _: self._queue_slots.release())

    def _submit_job(self, kind: str, job: Callable[[Any], None]) -> Future | None:
        with self._lock:
            worker = self._workers.get(kind)
            return worker.submit(self._run_job, kind, job) if worker else None

    def _run_job(self, kind: str, job: Callable[[Any], None]) -> None:
        try:
            job(self.tracks[kind])
            if self._acquisition.clock.now() > self._last_space_check + 1:
                self._last_space_check = self._acquisition.clock.now()
                check_disk_space(self._directory)
        except (OSError, av.FFmpegError) as error:
            self._acquisition.stop_with_error(make_write_error(self._directory, error))
        except Exception as error:
            self._acquisition.stop_with_error(error)
