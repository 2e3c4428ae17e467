"""Sample alignment, on synthetic timestamps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mienwave.acquisition.clock import AcquisitionClock, SampleGrid

SFREQ = 250.0


def align_samples(values, timestamps, chunk_size=10, tolerance=0.2):
    """Align samples whose values are their indices. Return the aligned signal and the clock."""
    clock = AcquisitionClock()
    clock.origin = 0.0
    grid = SampleGrid(clock, SFREQ, ("Fz",))
    grid.tolerance = tolerance
    chunks = []
    for index in range(0, len(values), chunk_size):
        chunks += grid.align_samples(
            values[None, index : index + chunk_size], timestamps[index : index + chunk_size]
        )
    chunks += grid.flush_pending()
    aligned = np.full(round(chunks[-1].stop * SFREQ), np.nan)
    for eeg in chunks:
        first = round(eeg.start * SFREQ)
        assert np.isnan(aligned[first:]).all()
        aligned[first : first + eeg.data.shape[1]] = eeg.data[0]
    return aligned, clock


@given(burst=st.integers(1, 200), chunk_size=st.integers(1, 400))
def test_delayed_bursts_leave_no_gap(burst, chunk_size):
    values = np.arange(burst * (1500 // burst))
    arrival = ((values // burst + 1) * burst - 1) / SFREQ

    np.testing.assert_array_equal(align_samples(values, arrival, chunk_size)[0], values)


def test_stalled_reader_loses_no_sample():
    values = np.arange(2500)
    arrival = np.where((values > 500) & (values < 1500), 6.0, values / SFREQ)

    np.testing.assert_array_equal(align_samples(values, arrival)[0], values)


@given(first=st.integers(300, 900), lost_count=st.integers(12, 900), chunk_size=st.integers(1, 100))
def test_lost_samples_leave_gap_without_shifting_others(first, lost_count, chunk_size):
    expected = np.arange(2200.0)
    expected[first : first + lost_count] = np.nan
    values = expected[~np.isnan(expected)]

    np.testing.assert_array_equal(
        align_samples(values, values / SFREQ, chunk_size, 0.04)[0], expected
    )


@pytest.mark.parametrize("rate", [0.996, 1.004])
def test_clock_tracks_headset_drift(rate):
    values = np.arange(int(300 * SFREQ))
    jitter = np.random.default_rng(0).exponential(0.02, len(values) // 10).repeat(10)
    true_times = values / SFREQ / rate

    aligned, clock = align_samples(values, np.maximum.accumulate(true_times + jitter))

    assert not np.isnan(aligned[1:]).any()
    np.testing.assert_array_equal(np.diff(aligned[1:]), 1)
    # Without drift correction, a frame captured with the last sample would be 1.2 s away from it.
    assert clock.from_timestamp(true_times[-1]) == pytest.approx(
        (len(aligned) - 1) / SFREQ, abs=0.02
    )


def test_backlog_from_before_the_start_is_dropped():
    values = np.arange(-400, 600)

    aligned, _ = align_samples(values, np.maximum(values, 0) / SFREQ)

    np.testing.assert_array_equal(aligned, np.arange(600))


def test_rate_above_nominal_raises():
    values = np.arange(5000)

    with pytest.raises(ConnectionError, match="250 Hz"):
        align_samples(values, values / 500)
