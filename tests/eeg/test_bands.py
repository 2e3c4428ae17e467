import edfio
import mne
import numpy as np
import pandas as pd
import pytest
from pyriemann.tangentspace import tangent_space
from scipy.signal import periodogram, spectrogram

import mienwave
from mienwave.eeg.cleaning import Cleaning
from mienwave.eeg.covariance import to_tangent_vectors
from mienwave.eeg.spectrum import BANDS, band_power
from mienwave.extraction.band_power import BandPowerExtractor
from mienwave.io.samples import Eeg
from mienwave.issues import Issue
from mienwave.periodogram import build_fourier_matrix, compute_periodogram, make_taper
from mienwave.preprocessing.rejection import compute_artifact_threshold


def make_noise(seconds=12, sfreq=128, channels=("Fz", "F3", "F4"), seed=0):
    data = np.random.default_rng(seed).normal(0, 10, (len(channels), int(seconds * sfreq)))
    return Eeg(data.astype(np.float32), sfreq, channels)


def compute_scipy_band_power(eeg, window=1.0, step=None, taper="hann"):
    length = round(window * eeg.sfreq)
    overlap = length - round((step or window) * eeg.sfreq)
    frequencies, _, density = spectrogram(eeg.data.astype(float), eeg.sfreq, taper, length, overlap)
    sums = [
        density[:, (frequencies >= a - 0.5) & (frequencies < b + 0.5)].sum(1)
        for a, b in BANDS.values()
    ]
    return np.transpose(sums, (2, 1, 0)) / window


@pytest.mark.parametrize("sfreq", [100, 128, 250, 512])
@pytest.mark.parametrize(("window", "step"), [(1, None), (2, 0.5), (6, None), (0.5, 1)])
def test_band_power_equals_scipy(sfreq, window, step):
    eeg = make_noise(sfreq=sfreq)
    expected = (
        compute_scipy_band_power(eeg, window, step)
        if window >= 1
        else compute_scipy_band_power(eeg, window)[::2]
    )
    np.testing.assert_allclose(band_power(eeg, window, step).power, expected, rtol=1e-3)


def test_partial_taper_equals_scipy_tukey_window():
    expected = compute_scipy_band_power(make_noise(), taper=("tukey", 0.25))
    np.testing.assert_allclose(
        band_power(make_noise(), taper_share=0.25).power, expected, rtol=1e-3
    )


@pytest.mark.parametrize("fraction", [1.0, 0.25])
def test_periodogram_and_fourier_matrix_equal_scipy(fraction):
    windows, taper = make_noise(seconds=1).data + 100.0, make_taper(128, fraction)
    expected = periodogram(windows.astype(float), 128, ("tukey", fraction))[1][:, 1:-1]
    np.testing.assert_allclose(compute_periodogram(windows, taper)[:, 1:-1], expected, rtol=1e-3)
    coefficients = windows @ build_fourier_matrix(taper, np.arange(1, 64))
    np.testing.assert_allclose(np.abs(coefficients) ** 2, expected, rtol=1e-3)


def test_artifact_threshold_ignores_missing_windows():
    power = np.array([[1, 5, np.nan], [100, 1, np.nan], [np.nan, 3, np.nan]])
    np.testing.assert_array_equal(compute_artifact_threshold(power, 2), [2, 6, np.nan])
    threshold = compute_artifact_threshold(power, 2, lower_median=False)
    np.testing.assert_array_equal(threshold, [101, 6, np.nan])


def test_dc_offset_adds_no_power():
    eeg = make_noise()
    shifted = Eeg(eeg.data + 40_000, eeg.sfreq, eeg.channels)
    np.testing.assert_allclose(band_power(shifted).power, band_power(eeg).power, rtol=0.02)


@pytest.mark.parametrize("sample_value", [np.nan, np.inf, 0.0, 187_500.0])
def test_invalid_samples_affect_only_their_window(sample_value):
    eeg = make_noise()
    clean = band_power(eeg).power
    eeg.data[1, 400 : 401 if not np.isfinite(sample_value) else 440] = sample_value
    power = band_power(eeg).power
    assert np.isnan(power[3, 1]).all()
    power[3, 1] = clean[3, 1]
    np.testing.assert_array_equal(power, clean)


def test_coarse_quantization_is_not_a_flat_line():
    eeg = make_noise(seconds=60)
    assert np.isfinite(band_power(Eeg((eeg.data / 10).round(), 128, eeg.channels)).power).all()


def test_bands_above_nyquist_are_nan():
    power = band_power(make_noise(sfreq=64)).power
    assert np.isfinite(power[..., :6]).all()
    assert np.isnan(power[..., 6:]).all()


def test_mains_excludes_line_noise():
    eeg = make_noise()
    line_noise = 100 * np.sin(2 * np.pi * 50 * np.arange(eeg.data.shape[1]) / 128)
    noisy = Eeg((eeg.data + line_noise).astype(np.float32), 128, eeg.channels)
    np.testing.assert_allclose(
        band_power(noisy, mains=50).power, band_power(eeg, mains=50).power, rtol=1e-3
    )


@pytest.mark.parametrize("file_format", ["csv", "edf", "fif", "raw"])
def test_a_sine_of_20_microvolts_has_a_power_of_200(file_format, tmp_path):
    time = np.arange(2560) / 256
    sine = 20 * np.sin(2 * np.pi * 10 * time)
    names = ["TP9", "AF7", "AF8", "TP10"]
    raw = mne.io.RawArray([sine * 1e-6] * 4, mne.create_info(names, 256, "eeg"), verbose=False)
    source = raw if file_format == "raw" else tmp_path / f"sine_raw.{file_format}"
    if file_format == "csv":
        columns = {"timestamps": 1.7e9 + time} | dict.fromkeys(names, sine)
        pd.DataFrame(columns).to_csv(source, index=False, float_format="%.3f")
    elif file_format == "edf":
        signals = [edfio.EdfSignal(sine, 256, label=n, physical_dimension="uV") for n in names]
        edfio.Edf(signals).write(source)
    elif file_format == "fif":
        raw.save(source, verbose=False)
    table = mienwave.bands(source)
    assert list(table.columns) == ["time", "channel", *BANDS]
    assert table["time"].tolist() == np.repeat(np.arange(10), 4).tolist()
    np.testing.assert_allclose(table["alpha1"] + table["alpha2"], 200, rtol=0.01)


def test_chunked_reading_equals_scipy():
    eeg = make_noise(seconds=1500, sfreq=250)
    info = mne.create_info(list(eeg.channels), 250, "eeg")
    table = mienwave.bands(mne.io.RawArray(eeg.data * 1e-6, info, verbose=False), step=0.5)
    expected = compute_scipy_band_power(eeg, step=0.5).reshape(-1, 8)
    np.testing.assert_allclose(table[list(BANDS)], expected, rtol=1e-3)


def test_chunks_share_one_window_grid_if_the_step_is_not_a_whole_sample_count(monkeypatch):
    monkeypatch.setattr("mienwave.extraction.recording_bands.CHUNK_SAMPLES", 3 * 250 * 7)
    eeg = make_noise(sfreq=250)
    info = mne.create_info(list(eeg.channels), 250, "eeg")
    table = mienwave.bands(mne.io.RawArray(eeg.data * 1e-6, info, verbose=False), step=0.25)
    expected = band_power(eeg, step=0.25).power.reshape(-1, 8)
    np.testing.assert_allclose(table[list(BANDS)], expected, rtol=1e-3)


def test_command_counts_gaps_and_never_overwrites_its_input(cli, data, tmp_path):
    run = cli("bands", data / "muse" / "subjectb-relaxed-2.csv", "-o", tmp_path / "bands.csv")
    assert run.status == 0
    is_empty = pd.read_csv(tmp_path / "bands.csv")["delta"].isna()
    assert is_empty.any()
    assert Issue("empty_band_rows", count=is_empty.sum(), total=len(is_empty)).message in run.err
    assert "also an input" in cli("bands", tmp_path / "bands.csv", "-o", tmp_path / "bands.csv").err


@pytest.mark.parametrize(("size", "common"), [(2, 0), (4, 1), (32, 0), (32, 100), (64, 1)])
def test_tangent_vectors_equal_pyriemanns(size, common):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(5, size, 24)) + common * rng.normal(size=(5, 1, 24))
    matrices = np.array([0.9 * np.corrcoef(sample) + 0.1 * np.eye(size) for sample in samples])
    rows, columns = np.triu_indices(size)
    expected = tangent_space(matrices, np.eye(size))[:, rows != columns] / np.sqrt(2)
    vectors = to_tangent_vectors(matrices.astype(np.float32), 0.1, 0.1 + 0.9 * size)
    np.testing.assert_allclose(vectors, expected, atol=1e-4)


def extract_power(extractor, eeg):
    values = extractor(eeg).tables["power"].values
    return values.reshape(len(values), -1, 8)[:, : len(eeg.channels)]


def test_blink_is_down_weighted_in_pooled_power():
    eeg = make_noise(seconds=8)
    clean = extract_power(BandPowerExtractor(), eeg)
    eeg.data[:, 150:190] += 300 * np.hanning(40)
    unweighted = extract_power(BandPowerExtractor(pooled=False), eeg)[:4].mean(axis=0)
    assert np.abs(unweighted - clean[0])[:, 0].min() > 5
    assert np.abs(extract_power(BandPowerExtractor(), eeg) - clean)[..., 0].max() < 2.5


def test_flat_channel_is_nan_and_excluded_from_the_average():
    eeg = make_noise(channels=("Fz", "F3", "F4", "Cz"))
    intact = Eeg(eeg.data[:3].copy(), 128, eeg.channels[:3])
    eeg.data[3] = 5
    extractor = BandPowerExtractor(Cleaning(reference="average"), covariance=True)
    assert np.isnan(extract_power(extractor, eeg)[:, 3]).all()
    np.testing.assert_allclose(
        extract_power(extractor, eeg)[:, :3], extract_power(extractor, intact), atol=1e-3
    )
    assert np.isnan(extractor(eeg).tables["coupling"].values).sum(axis=-1).tolist() == [12] * 3
