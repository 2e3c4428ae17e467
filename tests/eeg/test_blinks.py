import mne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from mienwave.eeg.blinks import detect_eeg_blinks
from mienwave.recordings.eeg import open_eeg

SFREQ = 250
BLINKS = np.array([3.1, 7.42, 9.0, 15.87, 21.3, 22.25, 30.0, 37.77, 44.1, 52.6])


def make_recording(gains, transform=lambda data: data, seconds=60, blinks=BLINKS):
    """Make drifting noise with line noise, and a blink of 150 µV times each channel's gain."""
    time, rng = np.arange(seconds * SFREQ) / SFREQ, np.random.default_rng(0)
    deflections = sum(150 * np.exp(-(((time - peak_time) / 0.09) ** 2)) for peak_time in blinks)
    noise = signal.lfilter([2], [1, -0.95], rng.normal(size=(len(gains), len(time))))
    data = np.outer(list(gains.values()), deflections) + noise + 5000 + 3 * time
    data += 40 * np.sin(2 * np.pi * 50 * time)
    kinds = ["eog" if "EOG" in name else "eeg" for name in gains]
    info = mne.create_info(list(gains), SFREQ, kinds)
    return open_eeg(mne.io.RawArray(transform(data) * 1e-6, info, verbose="error"))


@pytest.mark.parametrize(
    ("gains", "signs"),
    [
        ({"O1": 0, "Cz": 0.2, "Fp1": 1}, {"Fp1": 1}),
        ({"Fp1": -1, "Pz": 0}, {"Fp1": -1}),
        ({"TP9": -1, "AF7": 0.05, "AF8": 0.05, "TP10": -1}, {"TP9": -1, "TP10": -1}),
        ({"C3": 0.05, "C4": 0.05, "VEOG": -2}, {"VEOG": -1}),
        ({"E1": 0, "E2": 0, "E3": -1, "E4": 0}, {"E3": -1}),
    ],
)
def test_channels_and_polarity_are_estimated_from_samples(gains, signs):
    detected = detect_eeg_blinks(make_recording(gains))
    assert {name: np.sign(weight) for name, weight in detected.weights.items()} == signs
    assert_allclose(detected.time, BLINKS, atol=0.012)


def test_ringing_after_a_steep_high_pass_filter_is_no_blink():
    sections = signal.butter(2, 2, "high", fs=SFREQ, output="sos")
    ringing = make_recording({"E1": 4}, lambda data: signal.sosfilt(sections, data - 5000))
    detected = detect_eeg_blinks(ringing)
    assert detected.weights == {"E1": 1}
    assert_allclose(detected.time, BLINKS, atol=0.09)


def test_zero_phase_filter_does_not_shift_real_blinks(data):
    table = pd.read_csv(data / "muse/subjectb-neutral-2.csv")[["TP9", "AF7", "AF8", "TP10"]]
    info = mne.create_info(list(table), 256, "eeg")
    raw = mne.io.RawArray(table.to_numpy().T * 1e-6, info, verbose="error")
    unfiltered = detect_eeg_blinks(open_eeg(raw)).time
    detected = detect_eeg_blinks(open_eeg(raw.copy().filter(4, 45, verbose="error"))).time
    assert np.mean(np.abs(unfiltered[:, None] - detected).min(axis=1) < 0.03) > 0.8


def test_gaps_and_flat_lines_are_outside_valid_intervals():
    def add_gaps(data):
        data[:, 12 * SFREQ : 20 * SFREQ] = np.nan
        data[:, 40 * SFREQ : 50 * SFREQ] = data[0, 40 * SFREQ]
        data[:, 3 * SFREQ : 3 * SFREQ + 5] = np.nan
        return data

    detected = detect_eeg_blinks(make_recording({"Fp1": 1}, add_gaps))
    assert_allclose(detected.time, np.delete(BLINKS, [3, 8]), atol=0.012)
    assert_allclose(detected.valid_intervals, [[0, 12], [20, 40], [50, 60]], atol=1)


def test_chunked_reading_detects_the_same_blinks(monkeypatch):
    blinks = np.arange(5, 400, 7.3)
    monkeypatch.setattr("mienwave.eeg.blinks._CHUNK_VALUES", 2**13)
    detected = detect_eeg_blinks(make_recording({"Fp1": 1, "F3": 0.1}, seconds=400, blinks=blinks))
    assert_allclose(detected.time, blinks, atol=0.012)


def test_noise_gives_at_most_one_blink():
    assert len(detect_eeg_blinks(make_recording({"Fp1": 0, "Fp2": 0})).time) <= 1


def test_annotated_neurosky_blinks_are_detected(data):
    """The annotations were made from video, and lag the EEG by about 0.2 s."""
    hit_count = annotated_count = 0
    for file in sorted(data.glob("blinks/rec?.csv")):
        annotations = pd.read_csv(file.with_stem(f"{file.stem}_blinks"))["onset"].to_numpy()
        times = detect_eeg_blinks(open_eeg(file)).time
        hits = (np.abs(annotations[:, None] - 0.2 - times) < 0.2).any(axis=1).sum()
        assert len(times) - hits <= 1
        hit_count, annotated_count = hit_count + hits, annotated_count + len(annotations)
    print(f"{hit_count} of {annotated_count} marked blinks")
    assert hit_count >= 0.95 * annotated_count > 0


def test_natural_blinks_match_mne(data):
    file = data / "formats/eeglab/eeglab_data.set"
    raw = mne.io.read_raw_eeglab(file, preload=True, verbose="error")
    events = mne.preprocessing.find_eog_events(raw, ch_name="FPz", verbose="error")
    distances = np.abs(events[:, :1] / raw.info["sfreq"] - detect_eeg_blinks(open_eeg(file)).time)
    assert np.mean(distances.min(axis=1) < 0.02) > 0.85
