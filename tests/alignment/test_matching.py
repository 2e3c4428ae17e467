"""Test the matcher on blink times, with 20% missing from the video and 20% spurious."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mienwave.alignment.lag import measure_lag
from mienwave.alignment.matching import AlignmentError, match_blinks
from mienwave.face.blinks import BlinkTimes


def simulate_blinks(rng, duration_s, shape=1.5, mean_interval_s=4.0):
    """Draw gamma-distributed intervals. A larger ``shape`` makes them more regular."""
    gaps = 0.4 + rng.gamma(
        shape, (mean_interval_s - 0.4) / shape, round(2 * duration_s / mean_interval_s) + 20
    )
    times = np.cumsum(gaps) - 3 * mean_interval_s
    return times[(times > 0) & (times < duration_s)]


def make_blink_times(times, *intervals):
    blinks = BlinkTimes(times, np.array(intervals, float))
    return BlinkTimes(times[blinks.is_valid(times)], blinks.valid_intervals)


def simulate_video_blinks(rng, times, to_eeg_time, duration_s):
    """Return noisy video times for blinks at the EEG ``times``, and the number shared."""
    frames = np.arange(0, duration_s, 0.01)
    video_times = np.interp(times, to_eeg_time(frames), frames, np.nan, np.nan)
    video_times = video_times[np.abs(to_eeg_time(video_times) - times) < 0.02]
    retained = rng.permutation(video_times)[round(len(video_times) / 5) :]
    added = rng.uniform(0, duration_s, round(len(video_times) / 5))
    return np.sort([*(retained + rng.normal(0, 0.025, len(retained))), *added]), len(retained)


def compute_errors(match, to_eeg_time, duration_s):
    frames = np.arange(0, duration_s, 1 / 30)
    return np.abs(match.eeg_time(frames) - to_eeg_time(frames))


@given(st.integers(0, 10**6), st.floats(0, 900), st.booleans())
def test_ten_shared_blinks_recover_offset_within_50_ms(seed, start, video_first):
    rng = np.random.default_rng(seed)
    long = simulate_blinks(rng, 1000)
    short, shared_count = simulate_video_blinks(rng, long, lambda t: t + start, 60)
    signals = make_blink_times(short, (0, 60)), make_blink_times(long, (0, 1000))
    if shared_count >= 10 and video_first:
        match = match_blinks(*signals[::-1], 1000)
        assert (
            abs(match.pairs[:, 0].mean() - match.eeg_time(match.pairs[:, 0]).mean() - start) < 0.05
        )
    elif shared_count >= 10:
        assert abs(match_blinks(*signals, 60).offset - start) < 0.05


@pytest.mark.parametrize("drift", [200e-6, -1000e-6, 0.015])
def test_drifting_hour_is_aligned_within_50_ms(drift):
    def to_eeg_time(times):
        return 12.3 + times * (1 + drift)

    rng = np.random.default_rng(1)
    times = simulate_blinks(rng, 3700)
    video = make_blink_times(
        simulate_video_blinks(rng, times, to_eeg_time, 3600)[0], (0, 900), (1200, 3600)
    )
    match = match_blinks(video, make_blink_times(times, (0, 2000), (2300, 3700)), 3600)
    print(f"{drift:g}: at most {1000 * compute_errors(match, to_eeg_time, 3600).max():.1f} ms")
    assert compute_errors(match, to_eeg_time, 3600).max() < 0.05
    assert match.drift == pytest.approx(drift, abs=5e-6)


@pytest.mark.parametrize("jump", [0.3, 2.0, 45.0, -1.0])
def test_stall_splits_segments_around_unaligned_interval(jump):
    def to_eeg_time(times):
        return 5 + times + jump * (times > 200)

    rng = np.random.default_rng(2)
    times = simulate_blinks(rng, 500)
    video = make_blink_times(simulate_video_blinks(rng, times, to_eeg_time, 400)[0], (0, 400))
    match = match_blinks(video, make_blink_times(times, (0, 500)), 400)
    assert match.jumps == pytest.approx([jump], abs=0.03)
    ((start, stop),) = match.unaligned_intervals
    assert 160 < start < 200 < stop < 240
    assert np.nanmax(compute_errors(match, to_eeg_time, 400)) < 0.05


@pytest.mark.parametrize("stall", [199, 213])
def test_blinks_matching_both_sides_of_stall_cause_no_misalignment(stall):
    def to_eeg_time(times):
        return times + 2.0 * (times > stall)

    rng = np.random.default_rng(2)
    times = simulate_blinks(rng, 400)
    times = np.sort([*times[(times < 197) | (times > 217)], *np.arange(200, 215, 2.0)])
    video = np.where(times > stall, times - 2, times)[(times < stall) | (times > stall + 2)]
    match = match_blinks(make_blink_times(video, (0, 398)), make_blink_times(times, (0, 400)), 398)
    assert np.nanmax(compute_errors(match, to_eeg_time, 398)) < 0.05


def test_dropped_frames_are_fitted_as_step():
    def to_eeg_time(times):
        return 5 + times + 0.08 * (times > 300)

    rng = np.random.default_rng(3)
    times = simulate_blinks(rng, 620)
    video = make_blink_times(simulate_video_blinks(rng, times, to_eeg_time, 600)[0], (0, 600))
    match = match_blinks(video, make_blink_times(times, (0, 620)), 600)
    assert not len(match.unaligned_intervals)
    assert np.quantile(compute_errors(match, to_eeg_time, 600), 0.95) < 0.02


def test_one_minute_of_blinks_is_not_extrapolated_to_an_hour():
    rng = np.random.default_rng(4)
    times = simulate_blinks(rng, 3600)
    video = make_blink_times(simulate_video_blinks(rng, times, lambda t: t, 60)[0], (0, 60))
    match = match_blinks(video, make_blink_times(times, (0, 3600)), 3600)
    assert match.segments[0, 1] < 600
    assert match.unaligned_intervals[-1, 1] > 3590


def test_uncertainty_covers_error():
    rng, is_covered = np.random.default_rng(5), []
    for _ in range(60):
        times = simulate_blinks(rng, 200)
        video = make_blink_times(
            simulate_video_blinks(rng, times, lambda t: t + 30, 120)[0], (0, 120)
        )
        match = match_blinks(video, make_blink_times(times, (0, 200)), 120)
        is_covered.append(
            np.nanmax(compute_errors(match, lambda t: t + 30, 120)) <= match.uncertainty < 0.06
        )
    assert np.mean(is_covered) > 0.88


def count_false_matches(count, seed):
    rng, accepted = np.random.default_rng(seed), 0
    for _ in range(count):
        shape, mean_interval_s = rng.choice([0.6, 1.5, 10, 80]), rng.uniform(2, 6)
        durations = rng.choice([40, 60, 120, 300], 2)
        video, eeg = (
            make_blink_times(
                simulate_blinks(rng, duration_s, shape, mean_interval_s), (0, duration_s)
            )
            for duration_s in durations
        )
        try:
            match_blinks(video, eeg, durations[0])
            accepted += 1
        except AlignmentError:
            pass
    return accepted


def test_at_most_1_of_200_unrelated_pairs_is_accepted():
    assert count_false_matches(200, 6) <= 1


@pytest.mark.slow
def test_at_most_8_of_4000_unrelated_pairs_are_accepted():
    print(accepted := count_false_matches(4000, 7), "of 4000 wrong pairs")
    assert accepted <= 8


BLINKS = simulate_blinks(np.random.default_rng(8), 60)


@pytest.mark.parametrize(
    ("video", "eeg", "code", "values"),
    [
        (BLINKS[:4], BLINKS, "too_few_blinks", {"video_count": 4}),
        (BLINKS, BLINKS[:0], "too_few_blinks", {"eeg_count": 0, "eeg_duration_s": 200}),
        (np.arange(2, 60, 3.0), np.arange(1, 200, 3.0), "ambiguous_blink_offset", {}),
        (BLINKS, np.r_[BLINKS, BLINKS + 100], "ambiguous_blink_offset", {}),
        (np.r_[BLINKS, BLINKS + 100], BLINKS, "ambiguous_blink_offset", {}),
        (BLINKS, simulate_blinks(np.random.default_rng(9), 200), "unrelated_blinks", {}),
    ],
)
def test_alignment_error_has_issue_code(video, eeg, code, values):
    with pytest.raises(AlignmentError) as caught:
        match_blinks(make_blink_times(video, (0, 200)), make_blink_times(eeg, (0, 200)), 200)
    (issue,) = caught.value.issues
    assert issue.code == code
    assert values.items() <= issue.values.items()


def simulate_trials(lag, count=12, duration_s=60):
    rng, signals = np.random.default_rng(10), []
    for _ in range(count):
        times = simulate_blinks(rng, duration_s)
        video = simulate_video_blinks(rng, times, lambda t: t - lag, duration_s)[0]
        signals.append(
            (make_blink_times(video, (0, duration_s)), make_blink_times(times, (0, duration_s)))
        )
    return signals


@pytest.mark.parametrize(("lag", "verdict"), [(0.03, "agrees"), (0.25, "lags"), (-3, "lags")])
def test_lag_is_estimated_across_short_trials(lag, verdict):
    estimate = measure_lag(simulate_trials(lag, 40, 8))
    assert (estimate.verdict, estimate.misfits) == (verdict, ())
    assert estimate.lag == pytest.approx(lag, abs=0.02)


def test_lag_verdict_separates_unrelated_unsettled_and_swapped_trials():
    videos, eegs = map(list, zip(*simulate_trials(0), strict=True))
    assert measure_lag(list(zip(videos[::-1], eegs, strict=True))).verdict == "unrelated"
    assert measure_lag(simulate_trials(0, 1, 10)).verdict == "unsettled"
    videos[2], videos[7] = videos[7], videos[2]
    assert measure_lag(list(zip(videos, eegs, strict=True))).misfits == (2, 7)
