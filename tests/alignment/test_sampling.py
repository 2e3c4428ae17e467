"""A long video is sampled, and decoded fully wherever the samples could miss a stall."""

from types import SimpleNamespace

import numpy as np
import pytest

from mienwave.alignment.video import EyeSignal, align_pair
from mienwave.face import MOVEMENTS, FaceSettings, FaceTrack
from mienwave.face.blinks import BlinkTimes

FRAMES = np.arange(3600 * 20) / 20
BLINKS = np.cumsum(np.random.default_rng(0).gamma(1.5, 2.4, 1000) + 0.5)


@pytest.fixture
def eye_signal(monkeypatch):
    """Replace the decoder with one hour of eye openness that has blinks at ``BLINKS``."""
    nearest = BLINKS[np.searchsorted((BLINKS[1:] + BLINKS[:-1]) / 2, FRAMES)]
    eye_open = 0.3 - 0.2 * np.exp(-np.square((FRAMES - nearest) / 0.08))

    def stream_video(path, settings, *, start, stop, threads):
        rows = np.flatnonzero((start <= FRAMES) & (stop > FRAMES))
        movements = np.repeat(eye_open[rows, None], len(MOVEMENTS), axis=1)
        cuts = np.zeros(len(rows), bool)
        yield FaceTrack(rows, FRAMES[rows], movements[:, :4], movements=movements, cuts=cuts)

    monkeypatch.setattr("mienwave.face.engine.stream_video", stream_video)
    info = SimpleNamespace(duration=3600.0)
    monkeypatch.setattr("mienwave.io.video.container.probe_video", lambda path: info)
    return EyeSignal("hour.mp4", FaceSettings("haar"))


@pytest.mark.parametrize(
    ("stalls", "eeg_s", "max_decoded_fraction"),
    [((), 3700, 0.25), ((1700,), 3700, 0.3), ((3280,), 3360, 0.3), ((700, 900, 2500), 3700, 0.4)],
    ids=["no stall", "between samples", "after the last sample with EEG", "three stalls"],
)
def test_sampled_video_aligns_every_frame_with_eeg(eye_signal, stalls, eeg_s, max_decoded_fraction):
    def to_eeg_time(times):
        return 12 + times * 1.0002 + 1.5 * np.searchsorted(stalls, times)

    times = to_eeg_time(BLINKS) + np.random.default_rng(1).normal(0, 0.015, len(BLINKS))
    match = align_pair(eye_signal, BlinkTimes(times[times < eeg_s], np.array([[0, eeg_s]])))

    frames = FRAMES[to_eeg_time(FRAMES) < eeg_s]
    errors = np.abs(match.eeg_time(frames) - to_eeg_time(frames))
    assert np.nanmax(errors) < 0.05
    assert np.isnan(errors).sum() / 20 <= 30 * len(stalls)
    assert (
        len(eye_signal.time) == len(np.unique(eye_signal.time)) < max_decoded_fraction * len(FRAMES)
    )
