"""Signal monitoring for the pages: the latest camera frame, traces and contact quality."""

import math
import struct
from typing import Any

import cv2
import numpy as np

from mienwave.acquisition.source import Frame
from mienwave.face.blinks import find_blinks
from mienwave.face.track import MOVEMENT_STDS, MOVEMENTS
from mienwave.io.samples import Eeg
from mienwave.preprocessing.line_noise import measure_line_noise
from mienwave.preprocessing.rejection import is_usable
from mienwave.realtime.buffer import SignalBuffer

_TRACE_SECONDS, _TRACE_POINTS = 4.0, 400
_MAX_FRAME_WIDTH = 960
# Heuristic thresholds. A detached electrode far exceeds this amplitude; a blink does not reach it.
_MAX_STD_UV = 200.0
_MAX_LINE_NOISE_UV = 100.0  # Line noise as large as the largest EEG indicates a loose electrode.
_MIN_FACE_WIDTH = 48  # Pixels. A smaller face has a lower resolution than the network's input.
_MIN_FACE_BRIGHTNESS = 40  # Mean grey level of 255, below which sensor noise masks the features.


def encode_next_frame(buffer: SignalBuffer, request: dict[str, Any]) -> bytes:
    """Wait for a frame later than ``request["after"]`` and encode it; empty on timeout.

    The message is five float64 (time, x, y, width, height) and a JPEG. Face detection is
    asynchronous, so the bounding box may be that of the previous frame.
    """
    acquisition, after = buffer.acquisition, request.get("after", -1.0)
    feed = acquisition.video
    acquisition.wait_until(lambda: bool(feed and feed.latest and feed.latest.time > after), 0.5)
    frame = feed.latest if feed else None
    if not frame or frame.time <= after:
        return b""
    scale = min(1.0, _MAX_FRAME_WIDTH / frame.colour.shape[1])
    image = frame.colour if scale == 1 else cv2.resize(frame.colour, None, fx=scale, fy=scale)
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 75])
    return struct.pack("<5d", frame.time, *buffer.get_face_box() * scale) + jpeg.tobytes()


def get_signal_status(buffer: SignalBuffer, *, ended: bool) -> dict[str, Any]:
    """Return the current state of the sources. ``ended`` marks the run's last message."""
    acquisition = buffer.acquisition
    status: dict[str, Any] = {"time": acquisition.clock.now(), "ended": ended}
    status["simulated"] = acquisition.simulated
    if ended and acquisition.error:
        status["error"] = str(acquisition.error) or type(acquisition.error).__name__
    for kind, feed in acquisition.feeds.items():
        status[kind] = {"name": feed.source.name, "state": feed.state, "reason": feed.reason}
        status[kind]["unused"] = kind in acquisition.unused_kinds
    if acquisition.video:
        status["video"]["face"] = classify_framing(acquisition.video.latest, buffer.get_face_box())
    if acquisition.eeg and acquisition.headset:
        stop = status["time"] if acquisition.eeg.state == "lost" else acquisition.eeg.latest_time
        eeg = buffer.get_eeg(stop - _TRACE_SECONDS, stop)
        channels = acquisition.headset.channels
        contact = has_good_contact(eeg.crop(stop - 1, stop)) if eeg else [False] * len(channels)
        traces = _downsample_traces(eeg, stop) if eeg else [[]] * len(channels)
        status["eeg"] |= {"channels": channels, "contact": contact, "traces": traces}
    return status


def classify_framing(frame: Frame | None, box: np.ndarray) -> str:
    """Classify the face at ``box`` in ``frame``: "good", "none", "small", "edge" or "dark"."""
    if frame is None or np.isnan(box[0]):
        return "none"
    x, y, width, height = box.round().astype(int)
    if min(x, y) < 0 or x + width > frame.grey.shape[1] or y + height > frame.grey.shape[0]:
        return "edge"
    if width < _MIN_FACE_WIDTH:
        return "small"
    brightness = frame.grey[y : y + height, x : x + width].mean()
    return "dark" if brightness < _MIN_FACE_BRIGHTNESS else "good"


def get_movement_traces(buffer: SignalBuffer) -> dict[str, Any] | None:
    """Return the facial movements and blinks of the last seconds, if faces are being read.

    Times are in seconds before the latest frame. To share one axis, each movement is centred on
    its median in this interval and divided by its population standard deviation.
    """
    acquisition = buffer.acquisition
    now = acquisition.video.latest_time if acquisition.video else 0.0
    track = buffer.get_faces(now - _TRACE_SECONDS, np.inf)
    if track is None:
        return None
    if track.movements is None:
        return {"traces": {}}
    detected = track.movements[track.found]
    median = np.median(detected, axis=0) if len(detected) else 0
    scaled = ((track.movements - median) / [MOVEMENT_STDS[name] for name in MOVEMENTS]).round(2)
    traces = [[None if math.isnan(x) else x for x in trace] for trace in scaled.T.tolist()]
    blinks = find_blinks(track)
    return {
        "ages": (now - track.time).round(3).tolist(),
        "traces": dict(zip(MOVEMENTS, traces, strict=True)),
        "blinks": (now - blinks.time).round(3).tolist(),
    }


def measure_quality(buffer: SignalBuffer) -> dict[str, float]:
    """Return the fraction of electrodes with good contact, and 1 or 0 for a detected face."""
    fractions = {}
    if feed := buffer.acquisition.eeg:
        stop = feed.latest_time
        eeg = buffer.get_eeg(stop - 1, stop) if feed.state == "live" else None
        fractions["eeg"] = float(np.mean(has_good_contact(eeg))) if eeg else 0.0
    if video := buffer.acquisition.video:
        fractions["video"] = float(video.state == "live" and not np.isnan(buffer.get_face_box()[0]))
    return fractions


def has_good_contact(eeg: Eeg) -> list[bool]:
    """Estimate each electrode's contact from 1 s of signal, as few headsets report impedance."""
    if eeg.data.shape[1] < eeg.sfreq / 2:
        return [False] * len(eeg.channels)
    with np.errstate(invalid="ignore", over="ignore"):
        is_good = is_usable(eeg.data) & (eeg.data.std(axis=1) < _MAX_STD_UV)
        return (is_good & (measure_line_noise(eeg) < _MAX_LINE_NOISE_UV)).tolist()


def _downsample_traces(eeg: Eeg, stop: float) -> list[list[int | None]]:
    """Decimate to ``_TRACE_POINTS`` integer µV per channel, mean removed, with None in gaps."""
    times = np.linspace(stop - _TRACE_SECONDS, stop, _TRACE_POINTS, endpoint=False)
    indices = np.floor((times - eeg.start) * eeg.sfreq).astype(int)
    in_range = (indices >= 0) & (indices < eeg.data.shape[1])
    points = np.full((len(eeg.channels), _TRACE_POINTS), np.nan)
    points[:, in_range] = eeg.data[:, indices[in_range]]
    masked = np.ma.masked_invalid(points)
    centred = (masked - masked.mean(axis=1, keepdims=True)).clip(-999, 999)
    return np.ma.array(centred.filled(0).round(), dtype=int, mask=masked.mask).tolist()
