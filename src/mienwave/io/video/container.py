"""Index a video's frames and presentation times from its packets, without decoding them all."""

import functools
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from mienwave.errors import InputError
from mienwave.io.file_issues import attach_file
from mienwave.io.files import PathLike, check_input_file
from mienwave.io.video.image import apply_display_matrix
from mienwave.issues import Issue

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".h264", ".m2ts", ".m4v", ".mjpeg", ".mkv"}
    | {".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"}
)
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pgm", ".png"}
    | {".ppm", ".tif", ".tiff", ".webp"}
)
#: A step between frames is a gap if it exceeds both this and ten times the median step.
MIN_GAP_S = 1.0
MAX_PIXELS = 1 << 27


@dataclass(frozen=True)
class VideoInfo:
    """A video's upright size in pixels, its duration in seconds, and its issues."""

    width: int
    height: int
    duration: float
    codec: str
    n_frames: int
    issues: tuple[Issue, ...] = ()

    @property
    def fps(self) -> float:
        """The mean frame rate. The instantaneous rate may differ widely."""
        return self.n_frames / self.duration


@dataclass(frozen=True)
class VideoIndex:
    """The frames in presentation order, and the packets in decoding order."""

    info: VideoInfo
    times: np.ndarray  # Each frame's presentation time, in seconds from the first.
    frame_indices: np.ndarray  # Each packet's frame, or -1 if an edit list hides it.
    offsets: np.ndarray  # Each packet's byte offset.
    timestamps: np.ndarray  # The timestamp by which to seek to each packet.
    keyframes: np.ndarray  # The packets at which decoding can start.
    #: False for AVI files with B-frames, in which the nth decoded frame has the nth time.
    has_valid_pts: bool
    pixel_aspect: float  # The factor by which to widen frames, if pixels are far from square.


@contextmanager
def open_video(path: PathLike) -> Iterator[tuple[InputContainer, VideoStream]]:
    file = check_input_file(path)
    try:
        # FFmpeg would parse a relative path with a colon as a URL, and %d as an image sequence.
        name, options = str(file.absolute()), {"protocol_whitelist": "file"}
        has_pattern = re.fullmatch(r"([^%]|%%)*%\d*d([^%]|%%)*", name)
        if has_pattern and file.suffix.lower() in IMAGE_SUFFIXES:
            options["pattern_type"] = "none"
        container = av.open(name, container_options=options)
    except av.FFmpegError as error:
        raise InputError(
            f"{file} cannot be read as video ({error.strerror}). It may be another kind of file, "
            "or truncated before its index was written. Copy or export it again."
        ) from error
    with container:
        attached_picture = av.stream.Disposition.attached_pic
        streams = (s for s in container.streams.video if not s.disposition & attached_picture)
        stream = next(streams, None)
        if stream is None or stream.codec_context is None:
            raise InputError(f"{file} holds no video that FFmpeg can decode. Export it as H.264.")
        if stream.disposition & av.stream.Disposition.dependent:  # As phones write HEIC.
            raise InputError(f"{file} is stored as tiles, which is unsupported. Export it as JPEG.")
        width, height = stream.codec_context.width, stream.codec_context.height
        if width * height > MAX_PIXELS:
            raise InputError(
                f"{file} has frames of {width}x{height}, above the limit of "
                f"{MAX_PIXELS:,} pixels. Export it smaller."
            )
        yield container, stream


def read_packets(container: InputContainer, *streams: VideoStream) -> Iterator[av.Packet]:
    """Yield the non-empty packets, up to the end or to the first demuxing error."""
    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(*streams) if packet.size)


def _decode_frame_size(
    stream: VideoStream, packet: av.Packet | None, pixel_aspect: float
) -> tuple[int, ...]:
    """Return the upright height and width of the frame that decoding ``packet`` emits, if any."""
    with suppress(av.FFmpegError):
        if frames := stream.decode(packet):
            shape = frames[0].height, round(frames[0].width * pixel_aspect)
            return apply_display_matrix(np.broadcast_to(0, shape), frames[0]).shape
    return ()


def _get_header_duration(container: InputContainer, stream: VideoStream) -> float:
    """Return the duration in seconds that the header declares, or zero."""
    ticks = stream.frames if container.format.name == "avi" else stream.duration
    if ticks and stream.time_base:
        return float(ticks * stream.time_base)
    return (container.duration or 0) / av.time_base


def _describe_gaps(times: np.ndarray) -> list[Issue]:
    """Report the intervals in which no frame was recorded, if any."""
    steps = np.diff(times)
    gaps = np.flatnonzero(steps > max(MIN_GAP_S, 10 * np.median(steps))) if len(steps) else steps
    if not len(gaps):
        return []
    return [Issue("video_gaps", intervals=np.column_stack([times[gaps], times[gaps + 1]]))]


@functools.lru_cache(maxsize=4)
def _build_index(file: Path, *_version: object) -> VideoIndex:
    with open_video(file) as (container, stream):
        time_base = float(stream.time_base or 1)
        nominal_ticks = 1 / float(stream.guessed_rate or 25) / time_base
        aspect = float(stream.sample_aspect_ratio or 1)
        pixel_aspect = aspect if 1.15 < max(aspect, 1 / aspect) <= 3 else 1.0
        size: tuple[int, ...] = ()
        table, last_duration, is_corrupt, other_streams_end = array("d"), 0, False, 0.0
        # The container's duration may be that of the audio stream.
        for packet in read_packets(container, *([stream] if stream.duration else [])):
            if packet.stream is not stream:
                end = ((packet.pts or 0) + (packet.duration or 0)) * (packet.time_base or 0)
                other_streams_end = max(other_streams_end, float(end))
                continue
            next_dts = table[-4] + nominal_ticks if table else 0  # For packets without a timestamp.
            timestamps = [value for value in (packet.pts, packet.dts) if value is not None]
            pts, dts = (timestamps[0], timestamps[-1]) if timestamps else (next_dts, next_dts)
            table.extend((pts, dts, packet.pos or 0, packet.is_keyframe, packet.is_discard))
            last_duration, is_corrupt = packet.duration or 0, packet.is_corrupt
            size = size or _decode_frame_size(stream, packet, pixel_aspect)
        size = size or _decode_frame_size(stream, None, pixel_aspect)
        header_duration = _get_header_duration(container, stream)
        codec = stream.codec_context.codec.canonical_name
        has_b_frames = stream.codec_context.has_b_frames

    all_pts, all_dts, offsets, is_keyframe, is_discarded = np.frombuffer(table).reshape(-1, 5).T
    visible = np.flatnonzero(is_discarded == 0)
    if not size or not len(visible):
        raise InputError(f"No frame of {file} can be decoded. Copy or export it again.")
    issues = []
    ticks, steps = all_pts[visible], np.diff(all_pts[visible])
    restarts = np.diff(all_dts[visible]) * time_base < -1
    if restarts.any():
        ticks[1:] += np.cumsum(np.where(restarts, nominal_ticks - steps, 0))
        issues.append(Issue("video_clock_reset"))
    order = np.argsort(ticks, kind="stable")
    frames = np.full(len(all_pts), -1)
    frames[visible[order]] = np.arange(len(visible))
    times = np.round((ticks[order] - ticks[order[0]]) * time_base, 9)
    times.flags.writeable = False
    issues += _describe_gaps(times)
    step = float(np.median(np.diff(times[-10:]))) if len(times) > 1 else last_duration * time_base
    duration = round(float(times[-1]) + (step or nominal_ticks * time_base), 9)
    end_time = float(times[-1]) + max(step, last_duration * time_base)
    end_time = max(end_time + max(ticks.min() * time_base, 0), other_streams_end)
    if is_corrupt or header_duration - end_time > max(0.25, 3 * step):
        declared_s = header_duration if header_duration > duration else None
        issues.append(Issue("truncated_file", duration_s=duration, declared_s=declared_s))
    height, width = size
    return VideoIndex(
        VideoInfo(width, height, duration, codec, len(times), attach_file(issues, file)),
        times,
        frames,
        offsets.astype(np.int64),
        all_dts.astype(np.int64),
        np.union1d(0, np.flatnonzero(is_keyframe)),
        has_valid_pts=not has_b_frames or bool((steps < 0).any()),
        pixel_aspect=pixel_aspect,
    )


def index_video(path: PathLike) -> VideoIndex:
    """Return the video's index. The last few are cached until their files change."""
    file = check_input_file(path)
    stat = file.stat()
    return _build_index(file, file.resolve(), stat.st_size, stat.st_mtime_ns)


def probe_video(path: PathLike) -> VideoInfo:
    """Describe a video from its packets, which are reliable even if its header is wrong."""
    return index_video(path).info


def read_frame_times(path: PathLike) -> np.ndarray:
    """Return each frame's time in seconds after the first."""
    return index_video(path).times
