import numpy as np
import pytest

from mienwave.eeg.spectrum import band_power
from mienwave.io.samples import Eeg
from mienwave.preprocessing.line_noise import (
    LINE_FREQUENCIES,
    measure_line_noise,
    remove_line_noise,
)


def make_eeg(sfreq, frequency_hz=50.0, amplitude=0.0, seconds=24):
    time = np.arange(seconds * sfreq) / sfreq
    background = np.random.default_rng(0).normal(0, 3, (2, len(time)))
    line_noise = amplitude * np.sin(2 * np.pi * frequency_hz * time + 1)
    return Eeg((background + line_noise + 800).astype(np.float32), sfreq, ("Cz", "Pz"))


@pytest.mark.parametrize("frequency_hz", [50, 49.8, 50.3, 60, 59.75])
@pytest.mark.parametrize(("sfreq", "window"), [(128, 1), (250, 1), (256, 0.5), (500, 2), (256, 4)])
def test_subtracted_line_noise_changes_no_band(frequency_hz, sfreq, window):
    options = {"mains": LINE_FREQUENCIES, "subtract_hum": True, "taper_share": 0.25}
    clean = band_power(make_eeg(sfreq), window, **options).power
    noisy = band_power(make_eeg(sfreq, frequency_hz, 100), window, **options).power
    assert np.abs(10 * np.log10(noisy.mean(axis=0) / clean.mean(axis=0))).max() < 0.02


def test_subtraction_preserves_other_bands():
    unfiltered = band_power(make_eeg(256)).power.mean(axis=0)
    cleaned = band_power(make_eeg(256), mains=LINE_FREQUENCIES, subtract_hum=True).power.mean(
        axis=0
    )
    np.testing.assert_allclose(cleaned[:, :7], unfiltered[:, :7], rtol=0.01)


def test_remove_line_noise_preserves_the_background():
    clean, noisy = make_eeg(256, seconds=2).data, make_eeg(256, 50.1, 100, seconds=2).data
    expected = remove_line_noise(clean, 256, LINE_FREQUENCIES)
    assert np.abs(remove_line_noise(noisy, 256, LINE_FREQUENCIES) - expected).max() < 0.1
    assert (remove_line_noise(clean, 256, LINE_FREQUENCIES) - clean).std() < 0.8


@pytest.mark.parametrize("frequency_hz", LINE_FREQUENCIES)
def test_line_noise_is_measured_only_at_a_spectral_peak(frequency_hz):
    np.testing.assert_allclose(measure_line_noise(make_eeg(256, frequency_hz, 20)), 20, atol=0.5)
    assert not measure_line_noise(make_eeg(256)).any()
