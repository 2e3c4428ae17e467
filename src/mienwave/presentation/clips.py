"""Decode each clip completely in advance, so that none fails during an experiment."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import av
import xxhash

import mienwave
from mienwave.errors import InputError
from mienwave.extraction.digests import hash_file
from mienwave.io.files import get_cache_directory, to_json, write_text
from mienwave.io.video.container import open_video, probe_video

# Formats that browsers commonly support. The participant's page tests each clip before consent.
_SUFFIXES = (".mp4", ".m4v", ".mov", ".webm", ".mkv")
_VIDEO_CODECS = ("h264", "vp8", "vp9", "av1")
_AUDIO_CODECS = ("aac", "mp3", "opus", "vorbis", "flac", "pcm_s16le", "pcm_s24le")


@dataclass(frozen=True)
class ClipInfo:
    """A valid clip's duration in seconds, whether it has audio, and its file's checksum."""

    duration: float
    sound: bool
    checksum: str


def format_conversion_hint(file: Path) -> str:
    """Return the remedy for an unplayable clip."""
    if not file.is_file():  # A browser reports a missing file as an unsupported format.
        return "The file no longer exists. Restore it, or connect its drive."
    converted = quote_path(file.with_name(f"{file.stem}-converted.mp4"))
    return (
        "Convert it to H.264 and AAC in .mp4, for example with: "
        f"ffmpeg -i {quote_path(file)} -c:v libx264 -pix_fmt yuv420p -c:a aac {converted}"
    )


def quote_path(file: Path) -> str:
    """Quote ``file`` for the platform's shell."""
    return subprocess.list2cmdline([str(file)]) if os.name == "nt" else shlex.quote(str(file))


def check_clip(file: Path) -> ClipInfo:
    """Raise ``InputError`` if ``file`` is corrupt, or if browsers may not support its codecs.

    Decoding is slow, so the result is cached until the file changes.
    """
    stat = file.stat()
    cache_key = f"{mienwave.__version__} {file.resolve()} {stat.st_size} {stat.st_mtime_ns}"
    digest = xxhash.xxh3_128_hexdigest(os.fsencode(cache_key))
    cache_path = get_cache_directory() / "clips" / f"{digest}.json"
    with suppress(OSError, ValueError, TypeError):
        return ClipInfo(**json.loads(cache_path.read_bytes()))

    info, hint = probe_video(file), format_conversion_hint(file)
    if file.suffix.lower() not in _SUFFIXES or info.codec not in _VIDEO_CODECS:
        clip_format = f"{info.codec} in {file.suffix}"
        raise InputError(f"Browsers may be unable to play {file} ({clip_format}). {hint}")
    if info.issues:
        raise InputError(f"{info.issues[0]} Copy it again. Or: {hint}")
    clip_info = ClipInfo(info.duration, _decode_clip(file), hash_file(file))
    with suppress(OSError, InputError):  # An unwritable cache only costs time.
        write_text(to_json(asdict(clip_info)), cache_path)
    return clip_info


def _decode_clip(file: Path) -> bool:
    """Decode the streams that browsers play, and return True if one of them is audio."""
    hint = format_conversion_hint(file)
    with open_video(file) as (container, video_stream):
        audio_streams = container.streams.audio[:1]
        for context in (stream.codec_context for stream in audio_streams):
            codec = context.codec.canonical_name if context else "unknown"
            if codec not in _AUDIO_CODECS:
                raise InputError(f"Browsers would play {file} without its sound ({codec}). {hint}")
        # With frame threading, FFmpeg can drop a decoding error.
        video_stream.codec_context.thread_type = "SLICE"
        for packet in _iter_packets(container, [video_stream, *audio_streams], file):
            try:
                is_corrupt = any(frame.is_corrupt for frame in packet.decode())
            except av.FFmpegError:
                is_corrupt = True
            if is_corrupt or packet.is_corrupt:
                stream_name = "video" if packet.stream is video_stream else "audio"
                seconds = float((packet.pts or 0) * (packet.time_base or 0))
                raise InputError(
                    f"The {stream_name} stream of {file} is corrupt at {seconds:.1f} s, where a "
                    f"browser would stop. Copy it again. Or: {hint}"
                )
    return bool(audio_streams)


def _iter_packets(container: Any, streams: list[Any], file: Path) -> Iterator[Any]:
    try:
        yield from container.demux(*streams)
    except av.FFmpegError as error:
        raise InputError(f"{file} cannot be demuxed ({error.strerror}). Copy it again.") from error
