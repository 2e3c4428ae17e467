import cv2
import numpy as np
import pytest
from clips import draw_scene, load_portrait, write_clip
from hypothesis import given, settings
from hypothesis import strategies as st

import mienwave
from mienwave import InputError
from mienwave.face import (
    MOVEMENTS,
    ExpressionModel,
    FaceReader,
    FaceSettings,
    FaceTrack,
    find_blinks,
    track_video,
)
from mienwave.face.blinks import detect_blinks, iter_blink_chunks
from mienwave.face.track import FIRST_NETWORK
from mienwave.study.simulator.face import compute_eye_closure

BLINKS = np.array([1.013, 2.4, 3.05, 5.777])


def measure_movements(image):
    return dict(zip(MOVEMENTS, ExpressionModel().run(image[None])[2][0], strict=True))


def simulate_eye_openness(fps, level=0.3, duration_s=8):
    time = np.arange(duration_s * fps) / fps
    noise = np.random.default_rng(0).normal(0, 0.004, len(time))
    return time, level * (1 - 0.7 * compute_eye_closure(time, BLINKS)) + noise


def make_track(time, eye_open):
    movements = np.repeat(eye_open[:, None], len(MOVEMENTS), axis=1)
    return FaceTrack(np.arange(len(time)), time, movements[:, :4], movements=movements)


def test_movements_change_in_expected_direction():
    neutral, smile, surprise, anger = (
        measure_movements(load_portrait(name, 0))
        for name in ("neutral", "happiness", "surprise", "anger")
    )
    assert smile["mouth_width"] > neutral["mouth_width"] + 0.08
    assert smile["lip_corner"] > neutral["lip_corner"]
    assert surprise["mouth_open"] > neutral["mouth_open"] + 0.08
    assert surprise["brow_inner"] > anger["brow_inner"] + 0.015
    assert (
        measure_movements(load_portrait("neutral", 0, closed=1))["eye_open"]
        < 0.6 * neutral["eye_open"]
    )


@pytest.mark.parametrize("clockwise", [-15, 15])
def test_roll_is_in_degrees_clockwise(clockwise):
    face = load_portrait("neutral", 0)
    rotation = cv2.getRotationMatrix2D((23.5, 23.5), -clockwise, 1)
    tilted = cv2.warpAffine(face, rotation, (48, 48), borderMode=cv2.BORDER_REPLICATE)
    assert measure_movements(tilted)["roll"] - measure_movements(face)["roll"] == pytest.approx(
        clockwise, abs=3
    )


@pytest.mark.parametrize(("fps", "tolerance_s"), [(10, 0.025), (30, 0.006)])
@pytest.mark.parametrize("level", [0.14, 0.4], ids=["narrow eyes", "wide eyes"])
def test_blink_times_have_subframe_precision(fps, tolerance_s, level):
    blinks = detect_blinks(*simulate_eye_openness(fps, level))
    assert blinks.time == pytest.approx(BLINKS, abs=tolerance_s)
    assert blinks.per_minute == pytest.approx(30, abs=0.5)


@pytest.mark.parametrize("duration_s", [0.9, 3], ids=["eyes closed", "looking down"])
def test_sustained_closure_is_no_blink(duration_s):
    time = np.arange(180) / 30
    assert not len(
        detect_blinks(time, np.where((time > 2) & (time < 2 + duration_s), 0.1, 0.3)).time
    )


def test_blinks_are_nan_outside_valid_intervals():
    time, eye_open = simulate_eye_openness(30)
    sparse = detect_blinks(time[::6], eye_open[::6])
    assert np.isnan([sparse.per_minute, *sparse.mark_frames(time)]).all()

    eye_open[(time > 2) & (time < 4)] = np.nan
    blinks = detect_blinks(time, eye_open)
    assert (len(blinks.time), blinks.valid_duration_s) == (2, pytest.approx(6, abs=0.1))
    np.testing.assert_array_equal(blinks.mark_frames(np.array([0.5, 1, 3])), [0, 1, np.nan])


@settings(max_examples=20)
@given(st.integers(0, 99), st.sampled_from([7, 32, 500]))
def test_chunked_blinks_equal_whole_track_blinks(seed, size):
    rng = np.random.default_rng(seed)
    time = rng.choice([0, 0.03, 0.1, 5], 1200, p=[0.02, 0.8, 0.17, 0.01]).cumsum()
    whole = make_track(time, rng.choice([0.3, 0.28, 0.1, 0.05, np.nan], len(time)))

    chunks = (whole.select_rows(slice(first, first + size)) for first in range(0, len(time), size))
    tracks, columns = zip(*iter_blink_chunks(chunks), strict=True)

    blinks = find_blinks(whole)
    expected = np.where(whole.found, blinks.mark_frames(time), np.nan)
    np.testing.assert_array_equal(FaceTrack.from_chunks(list(tracks)).time, time)
    np.testing.assert_array_equal(np.concatenate(columns), expected)
    assert (blinks.start[1:] >= blinks.stop[:-1]).all()


@pytest.mark.parametrize("fps", [10, 30])
def test_simulated_blinks_are_detected_in_video(tmp_path, fps):
    closure = compute_eye_closure(np.arange(7 * fps) / fps, BLINKS)
    images = [draw_scene((80, 60, 64), size=(160, 120), closed=fraction) for fraction in closure]
    video = write_clip(tmp_path / "a.mp4", images, fps=fps)

    track = track_video(video, FaceSettings("haar", keep=("movements",)))

    assert find_blinks(track).time == pytest.approx(BLINKS, abs=0.015 + 0.3 / fps)
    assert mienwave.faces(video, detector="haar", fps=5)["blink"].isna().all()


def test_blink_is_detected_in_real_clip(data):
    table = mienwave.faces(data / "videos" / "single_face.mp4", detector="haar")
    assert 26 in (frames := np.flatnonzero(table["blink"]))
    assert np.ptp(frames) < 8


def test_faces_in_view_are_counted_every_10_s(tmp_path):
    images = [draw_scene((100, 120, 100), (240, 120, 70))] * 5 + [draw_scene((100, 120, 100))] * 7
    video = write_clip(tmp_path / "a.mp4", images, fps=1)
    counts = track_video(video, FaceSettings("haar", keep=("in_view",))).in_view
    assert counts.tolist() == [2, *[0] * 9, 1, 0]


def test_first_network_rejects_movements():
    with pytest.raises(InputError, match="no movements"):
        FaceReader(FaceSettings("haar", keep=("movements",), network=FIRST_NETWORK))
