import numpy as np
import pytest
import pywt
from scipy import signal
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from mienwave.papers.aguinaga2021.ica import PAPER_ELECTRODES, ElectrodeSelector, SourceFilter
from mienwave.papers.aguinaga2021.wavelets import Wavelets
from mienwave.preprocessing.filters import FILTER_ORDER, RHYTHMS, BandPass, Rhythms

MONTAGE = (*PAPER_ELECTRODES, "Fp1", "Fp2", "Fz", "Cz", "AF3")


def make_sine(frequency_hz, sfreq=128, seconds=2):
    return np.sin(2 * np.pi * frequency_hz * np.arange(seconds * sfreq) / sfreq)[None, None]


@parametrize_with_checks([BandPass(), Rhythms(), SourceFilter(), ElectrodeSelector(), Wavelets()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_band_pass_matches_scipy_away_from_the_edges():
    noise = np.random.default_rng(0).normal(size=(1, 2, 16384))
    expected = noise
    for edge, kind in ((8, "highpass"), (30, "lowpass")):
        expected = signal.sosfiltfilt(
            signal.butter(FILTER_ORDER, edge, kind, fs=2048, output="sos"), expected
        )

    filtered = BandPass(2048, 8, 30).fit_transform(noise)

    assert np.allclose(filtered[..., 4096:-4096], expected[..., 4096:-4096], atol=1e-3)


@pytest.mark.parametrize("sfreq", [125, 250, 512])
def test_resampling_keeps_the_passband_without_offset_or_aliasing(sfreq):
    windows = 4000 + 10 * make_sine(10, sfreq) + 10 * make_sine(0.48 * sfreq, sfreq)

    resampled = BandPass(sfreq, resample=128).fit_transform(windows)[0, 0]

    amplitudes = np.abs(np.fft.rfft(resampled)) / 128
    assert resampled.shape == (256,)
    assert amplitudes[20] == pytest.approx(10, rel=0.02)
    assert np.delete(amplitudes, 20).max() < 0.3


@pytest.mark.parametrize(("row", "frequency_hz"), list(enumerate([2, 5.5, 10, 20, 38])))
def test_each_rhythm_passes_only_its_band(row, frequency_hz):
    power = Rhythms().fit_transform(make_sine(frequency_hz))[0].var(axis=1)

    assert power[row] > 0.95 * power.sum()


def test_rhythms_sum_to_the_band():
    windows = np.random.default_rng(0).normal(size=(3, 2, 256))

    rhythms = Rhythms().fit_transform(windows).reshape(3, 2, len(RHYTHMS), 256)

    assert np.allclose(rhythms.sum(axis=2), BandPass().fit_transform(windows))


@pytest.mark.parametrize("n_times", [256, 250])
def test_wavelets_match_pywavelets(n_times):
    windows = np.random.default_rng(0).normal(size=(4, 3, n_times))
    scales = pywt.wavedec(windows, "db4", "periodization", level=4)

    features = Wavelets().fit_transform(windows)

    assert np.allclose(features[..., :-5], np.concatenate(scales, axis=-1))
    assert np.allclose(features[..., -5:], np.stack([s.var(axis=-1) for s in scales], axis=-1))


def simulate_sources(seed):
    """Sources under the paper's electrodes, and a strong frontal one that leaks into them."""
    layout, rng = np.random.default_rng(0), np.random.default_rng(seed)
    mixing = layout.normal(size=(len(MONTAGE), 6)) * np.r_[np.ones(15), np.full(5, 0.3)][:, None]
    outside = np.r_[layout.uniform(0.1, 0.3, 15), np.ones(5)][:, None]
    inside = mixing @ rng.laplace(size=(20, 6, 256))
    return inside, 20 * outside * rng.laplace(size=(20, 1, 256))


@pytest.mark.parametrize("average_reference", [False, True])
def test_ica_removes_a_simulated_frontal_source_from_new_windows(average_reference):
    def apply_reference(windows):
        return windows - average_reference * windows.mean(axis=1, keepdims=True)

    pipeline = make_pipeline(SourceFilter(MONTAGE, random_state=0), ElectrodeSelector(MONTAGE))
    pipeline.fit(apply_reference(sum(simulate_sources(1))))
    inside, outside = map(apply_reference, simulate_sources(2))

    error = pipeline.transform(inside + outside) - inside[:, :15]

    assert error.var() < 0.01 * outside[:, :15].var()
    assert error.var() < 0.02 * inside[:, :15].var()


def test_missing_channel_does_not_propagate():
    windows = sum(simulate_sources(1))
    windows[3, 2] = np.nan
    pipeline = make_pipeline(SourceFilter(MONTAGE, random_state=0), Rhythms(), Wavelets())

    missing = np.isnan(pipeline.fit_transform(windows))

    assert missing[3, 10:15].all()
    assert missing.sum() == missing[3, 10:15].size


def test_selector_accepts_old_names_and_uses_the_paper_order():
    windows = np.arange(5.0)[None, :, None]

    selected = ElectrodeSelector(["T4", "Cz", "t3", "F7", "T5"]).fit_transform(windows)

    assert selected.ravel().tolist() == [3, 2, 4, 0]
    with pytest.raises(ValueError, match="channels has 2 names, but X has 5 channels"):
        ElectrodeSelector(["T7", "T8"]).fit(windows)
