"""The nominal sampling rate is used unless the timestamps contradict it."""

import numpy as np
import pandas as pd
import pytest
from exports import UNIX, index_issues, make_noise
from numpy.testing import assert_array_equal
from scipy.signal import welch

from mienwave.io.eeg.timing import align_samples
from mienwave.recordings.eeg import open_eeg


@pytest.mark.parametrize(
    ("name", "sfreq", "lost", "gaps"),
    [
        ("bursts-and-pauses/paused.txt", 250, 5200, 2),
        ("ganglion-index/lossy.txt", 200, 40, 20),
        ("ganglion-index/gui5.txt", 200, 0, 0),
        ("ganglion-index/daisy.txt", 125, 130, 1),
    ],
)
def test_bursts_pauses_and_counters_preserve_sfreq(data, name, sfreq, lost, gaps):
    recording = open_eeg(data / "cases" / name)
    missing = np.isnan(recording.read().data[0])
    assert recording.sfreq == sfreq
    assert (missing.sum(), (np.diff(missing.astype(int)) == 1).sum()) == (lost, gaps)


@pytest.mark.parametrize(("channels", "packet"), [(1, 12), (4, 1), (4, 12)])
@pytest.mark.parametrize("timestamp_kind", ["exact", "packet", "arrival", "counted"])
@pytest.mark.parametrize("duplicate_fraction", [0.4, 1])
def test_duplicate_packets_do_not_change_sfreq(
    channels, packet, timestamp_kind, duplicate_fraction
):
    packets = np.arange(4800 // packet)
    packets = np.repeat(packets, 1 + (packets < duplicate_fraction * len(packets)))
    index = (packets[:, None] * packet + np.arange(packet)).ravel()
    timestamps = index / 256 if timestamp_kind == "exact" else (index // 12 + 1) * 12 / 256
    if timestamp_kind in ("arrival", "counted"):
        timestamps = timestamps + 1e-5 * (np.arange(len(index)) % 24)
    data = np.random.default_rng(0).normal(0, 20, (channels, 4800))[:, index]
    counter = index % 256 if timestamp_kind == "counted" else None
    grid = align_samples("x", data, UNIX + timestamps, 256, counter)
    assert grid.sfreq == 256
    assert_array_equal(index[grid.rows], np.arange(4800))
    assert_array_equal(grid.positions, np.arange(4800))


@pytest.mark.parametrize("runs", [1, 3, 12])
@pytest.mark.parametrize("true_sfreq", [125, 240, 250, 500])
def test_sfreq_is_estimated_despite_bursts(runs, true_sfreq):
    index = np.arange(runs * 1200)
    timestamps = (index // 120 + 1) * 120 / true_sfreq + 3e-4 * (index % 120) + 30 * (index // 1200)
    grid = align_samples("x", make_noise(3, len(index)), UNIX + timestamps, 250, index % 1200 % 256)
    assert grid.sfreq == pytest.approx(true_sfreq, rel=1e-3)
    assert np.count_nonzero(np.diff(grid.positions) > 1) == runs - 1
    assert ("sfreq_mismatch" in index_issues(grid.issues)) == (true_sfreq != 250)


def test_flat_or_periodic_signal_is_not_deduplicated():
    index = np.arange(2400)
    for data in (np.zeros((4, 2400)), np.arange(4)[:, None] + np.sin(np.pi * index / 5).round(2)):
        grid = align_samples("x", data, UNIX + index / 300 + 1e-3 * (index % 3), 250, index % 256)
        assert_array_equal(grid.rows, index)


def test_real_crown_file_overrides_nominal_sfreq(data):
    """It comes from an earlier model: its line noise is at 60 Hz only if sfreq is 250 Hz."""
    path = data / "formats/crown/samples.csv"
    recording = open_eeg(path)
    samples = recording.read().data
    assert recording.channels == ("CP3", "C3", "F5", "PO3", "PO4", "F6", "C4", "CP4")
    assert_array_equal(samples.T, pd.read_csv(path, header=None).iloc[:, 1:9].astype(np.float32))
    frequencies, power = welch(samples, recording.sfreq, nperseg=4096)
    assert frequencies[frequencies > 30][
        power[:, frequencies > 30].sum(axis=0).argmax()
    ] == pytest.approx(60, abs=0.1)
    assert index_issues(recording.issues)["sfreq_mismatch"]["nominal_hz"] == 256
