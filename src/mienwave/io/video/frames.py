"""Decode the requested frames, and as few others as the codec allows."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import av
import numpy as np

from mienwave.errors import InputError, emit_warning
from mienwave.io.files import PathLike
from mienwave.io.video.container import VideoIndex, index_video, open_video, read_packets
from mienwave.issues import Issue

MAX_THREADS = 16  # FFmpeg advises no more.
_TOLERANCE_S = 1e-6


def select_frames(
    times: np.ndarray, start: float = 0.0, stop: float | None = None, fps: float | None = None
) -> np.ndarray:
    """Return the frame indices in [start, stop): all, or the nearest to each 1 / ``fps`` step."""
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"fps must be positive and finite; got {fps}.")
    bounds = np.array([start, math.inf if stop is None else stop])
    frames = np.arange(*np.searchsorted(times, bounds - _TOLERANCE_S))
    if fps is None or not len(frames):
        return frames
    grid_positions = (times[frames] - start) * fps
    nearest = np.floor(grid_positions + 0.5)
    order = np.lexsort((abs(grid_positions - nearest).round(6), nearest))
    best = order[np.unique(nearest[order], return_index=True)[1]]
    # The last grid point may lie past the end, where no frame represents it.
    end = grid_positions[-1] + np.diff(grid_positions[-2:]).sum() / 2 + _TOLERANCE_S
    return frames[best[(nearest[best] <= end) | (best == best[0])]]


def _mask_required_packets(index: VideoIndex, requested: np.ndarray) -> np.ndarray:
    """Return a mask of the packets from each keyframe to its last ``requested`` frame."""
    packets = np.flatnonzero(requested[index.frame_indices])
    group = np.searchsorted(index.keyframes, packets, side="right") - 1
    # A frame presented before its keyframe also references the previous group of pictures.
    leading = index.frame_indices[packets] < index.frame_indices[index.keyframes[group]]
    leading |= not index.has_valid_pts
    starts = index.keyframes[np.maximum(group - leading, 0)]
    if not index.has_valid_pts:
        packets = np.append(index.keyframes, len(index.frame_indices))[group + 1] - 1
    edges = np.zeros(len(index.frame_indices) + 1, int)
    np.add.at(edges, starts, 1)
    np.add.at(edges, packets + 1, -1)
    return edges.cumsum()[:-1] > 0


def _iter_packets(
    path: PathLike, index: VideoIndex, first: int, threads: int | None
) -> Iterator[tuple[int, av.Packet]]:
    """Yield indexed packets from ``first``, or from the start if seeking fails or overshoots."""
    for seek in (True, False) if first and (np.diff(index.offsets) > 0).all() else (False,):
        with open_video(path) as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = min(threads or 0, MAX_THREADS)
            packets = read_packets(container, stream)
            if not seek:
                yield from enumerate(packets)
                return
            try:
                container.seek(int(index.timestamps[first]), stream=stream)
            except av.FFmpegError:
                continue
            for packet in packets:
                packet_index = int(np.searchsorted(index.offsets, packet.pos or 0))
                if packet_index > first:
                    break
                if packet_index == first and packet.pos == index.offsets[first]:
                    yield from enumerate(chain([packet], packets), first)
                    return


def _decode_frames(
    path: PathLike, index: VideoIndex, requested: np.ndarray, threads: int | None
) -> Iterator[av.VideoFrame]:
    """Yield frames in presentation order, with their packet's frame index as ``pts``."""
    required = _mask_required_packets(index, requested)
    first, last = np.flatnonzero(required)[[0, -1]].tolist()
    sparse = index.has_valid_pts and not requested[index.frame_indices[required]].all()

    def decode_packet(packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return decoder.decode(packet)
        except av.FFmpegError:  # The caller counts the missing frames.
            return []

    for packet_index, packet in _iter_packets(path, index, first, threads):
        if not required[packet_index]:
            continue
        assert packet.stream is not None
        decoder = packet.stream.codec_context
        packet.pts = frame = int(index.frame_indices[packet_index])
        if sparse:
            decoder.skip_frame = "DEFAULT" if requested[frame] else "NONREF"
        yield from decode_packet(packet)
        if packet_index == last or not required[packet_index + 1]:
            yield from decode_packet(None)
            if packet_index == last:
                return
            decoder.flush_buffers()


def read_frames(
    path: PathLike,
    *,
    start: float = 0.0,
    stop: float | None = None,
    fps: float | None = None,
    threads: int | None = None,
) -> Iterator[tuple[int, float, av.VideoFrame]]:
    """Yield the index, time and image of each frame of ``select_frames``.

    Truncated or corrupt files yield their decodable frames, with a warning.
    """
    index = index_video(path)
    selected = select_frames(index.times, start, stop, fps)
    if stop is None or stop >= index.times[-1]:
        for issue in index.info.issues:
            emit_warning(issue)
    if not len(selected):
        return
    requested = np.zeros(len(index.times) + 1, bool)  # The last entry is for hidden frames.
    requested[selected] = True
    frame_index, last, decoded_count, corrupt_count = -1, int(selected[-1]), 0, 0
    for frame in _decode_frames(path, index, requested, threads):
        pts = -1 if frame.pts is None else frame.pts
        if index.has_valid_pts:
            if pts <= frame_index:
                continue
            frame_index = pts
        else:  # Count frames, resynchronising with the packets at each keyframe.
            group = np.searchsorted(index.keyframes, max(pts, 0), side="right") - 1
            frame_index = max(frame_index + 1, int(index.keyframes[group]))
        if frame_index < len(index.times) and requested[frame_index]:
            decoded_count += 1
            corrupt_count += frame.is_corrupt
            if index.pixel_aspect != 1:
                frame = frame.reformat(width=round(frame.width * index.pixel_aspect), threads=1)
            yield frame_index, float(index.times[frame_index]), frame
        if frame_index >= last:
            break
    if (dropped_count := len(selected) - decoded_count) or corrupt_count:
        counts: dict[str, Any] = {"dropped_count": dropped_count, "corrupt_count": corrupt_count}
        emit_warning(Issue("corrupt_video", file=path, count=len(selected), **counts))
