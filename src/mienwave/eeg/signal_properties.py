"""Estimate the reference, passband and scale of EEG from its samples.

File headers seldom record them, and exports from other programs drop them.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from mienwave.eeg.spectrum import BANDS, is_in_band, to_decibels
from mienwave.io.samples import Eeg
from mienwave.periodogram import compute_periodogram, make_taper
from mienwave.preprocessing.line_noise import LINE_FREQUENCIES
from mienwave.preprocessing.rejection import is_usable

#: Electrodes are the reference if their sum retains less than this fraction of their variance.
_MAX_RESIDUAL_FRACTION = 3e-3
_ZERO_UV = 1.0
#: EEG falls by up to 6 dB per octave. These drops in dB, by frequency ratio, indicate a filter.
_ROLLOFF_DB_BY_RATIO = {1.4: 14.0, 2.0: 18.0}
_EEG_SLOPE_DB, _STEEP_SLOPE_DB = 6.0, 30.0  # Per octave.
_EDGE_DB = 4.0
#: Low frequencies this far below their upper neighbors, or below beta, indicate a high-pass filter.
_LOCAL_DROP_DB, _DROP_FROM_BETA_DB = 5.0, 20.0
#: Two standard deviations of one periodogram's value. Averaging shrinks this margin.
_NOISE_DB = 11.0
_MAX_FREQUENCY_HZ = 90


@dataclass(frozen=True)
class SignalProperties:
    """The estimated properties of a recording or stream.

    ``reference`` lists the electrodes whose mean is zero, and is empty if the reference is not
    among them. Unreferenced samples count as average-referenced, their default preprocessing.
    """

    electrodes: tuple[str, ...]
    reference: tuple[str, ...]
    passband: tuple[float, float]  # In Hz: 0 to Nyquist, unless a filter is detected below 90 Hz.
    level_db: float  # Alpha power in dB re 1 µV². Blinks and muscle affect that band least.


class SignalPropertyEstimator:
    """Accumulate the properties of one recording or stream from segments in any order."""

    def __init__(self) -> None:
        self._last_eeg: Eeg | None = None
        self._spectrum_sum: np.ndarray | float = 0.0
        self._level_sum, self._window_count = 0.0, 0
        # Keyed by the mask of channels without a gap: covariance, and constant-zero channels.
        self._covariances: dict[bytes, np.ndarray] = {}
        self._at_zero: dict[bytes, np.ndarray] = {}
        self._seconds: Counter[bytes] = Counter()

    @property
    def seconds(self) -> int:
        return self._seconds.total()

    def add_samples(self, eeg: Eeg) -> Self:
        length = round(eeg.sfreq)
        window_count = eeg.data.shape[1] // length
        samples = eeg.data[:, : window_count * length]
        windows = samples.reshape(len(samples), window_count, length).swapaxes(0, 1)
        if not window_count or not (usable := is_usable(windows)).any():
            return self
        self._last_eeg = eeg
        centered = windows - windows.mean(axis=-1, keepdims=True)
        power = compute_periodogram(windows[usable], make_taper(length))
        frequencies = np.arange(power.shape[1])
        masks = (is_in_band(frequencies, *BANDS[name]) for name in ("alpha1", "alpha2"))
        alpha = [power[:, mask].sum(axis=1) for mask in masks]
        self._spectrum_sum = self._spectrum_sum + to_decibels(power + 1e-20).sum(axis=0)
        self._level_sum += float(to_decibels(np.array(alpha) + 1e-20).sum()) / 2
        self._window_count += len(power)
        for second in np.flatnonzero(usable.any(axis=1)):
            complete = np.isfinite(centered[second]).all(axis=1)
            samples, key = centered[second, complete].astype(float), complete.tobytes()
            covariance = samples @ samples.T
            variances = covariance.diagonal()
            zero = variances <= 1e-8 * variances.max()
            zero &= np.abs(windows[second, complete, 0]) < _ZERO_UV
            self._covariances[key] = self._covariances.get(key, 0) + covariance / variances.sum()
            self._at_zero[key] = self._at_zero.get(key, True) & zero
            self._seconds[key] += 1
        return self

    def estimate_properties(self) -> SignalProperties | None:
        """Return the estimate, or None until one second of usable EEG has been added."""
        if (eeg := self._last_eeg) is None:
            return None
        reference = eeg.channels
        if not eeg.unreferenced or len(eeg.channels) < 2:
            ((key, _),) = self._seconds.most_common(1)
            names = np.array(eeg.channels)[np.frombuffer(key, bool)]
            is_reference = _infer_reference(self._covariances[key], self._at_zero[key])
            reference = tuple(names[is_reference].tolist())
        spectrum = _interpolate_line_noise(np.asarray(self._spectrum_sum) / self._window_count)
        # Channels are correlated, so at most four a second count as independent.
        margin = _NOISE_DB / np.sqrt(min(self._window_count, 4 * self.seconds))
        low, high = _find_low_cutoff(spectrum, margin), _find_high_cutoff(spectrum, margin)
        level_db = self._level_sum / self._window_count
        return SignalProperties(eeg.channels, reference, (low, high or eeg.sfreq / 2), level_db)


def _infer_reference(covariance: np.ndarray, at_zero: np.ndarray) -> np.ndarray:
    """Return a mask of the channels whose mean was subtracted from all channels.

    Among weights that sum to one, ``C⁻¹ 1`` (normalized) minimize the variance. After
    re-referencing they equal the reference's weights, whose combination is zero.
    """
    if at_zero.any():
        return at_zero & (at_zero.sum() == 1)  # Several zero channels are disabled inputs.
    ridge = 1e-7 * np.eye(len(covariance)) / len(covariance)
    weights = np.linalg.solve(covariance + ridge, np.ones(len(covariance)))
    selected = weights > weights.max() / 2
    submatrix = covariance[np.ix_(selected, selected)]
    return selected & (submatrix.sum() < _MAX_RESIDUAL_FRACTION * submatrix.trace())


def _interpolate_line_noise(spectrum: np.ndarray) -> np.ndarray:
    """Interpolate across line noise peaks or notches. ``spectrum`` is in dB, with 1 Hz bins."""
    frequencies = np.arange(len(spectrum))
    unaffected = np.abs(frequencies[:, None] - LINE_FREQUENCIES).min(axis=1) > 3
    return np.interp(frequencies, frequencies[unaffected], spectrum[unaffected])


def _find_low_cutoff(spectrum: np.ndarray, margin: float) -> float:
    """Return the lowest frequency in Hz above those that a high-pass filter attenuates."""
    if len(spectrum) < 20:
        return 0.0
    beta_threshold = np.median(spectrum[14:31]) - _DROP_FROM_BETA_DB - margin
    drop = _LOCAL_DROP_DB + margin
    attenuated = [f for f in range(1, 4) if spectrum[f] < spectrum[f + 1 : f + 5].min() - drop]
    attenuated += [f for f in range(1, 3) if spectrum[f] < spectrum[4:8].min() - drop]
    attenuated += [f for f in range(1, 14) if spectrum[f] < beta_threshold]
    return float(max(attenuated, default=-1) + 1)


def _find_high_cutoff(spectrum: np.ndarray, margin: float) -> float | None:
    """Return the frequency in Hz at which a low-pass filter attenuates by ``_EDGE_DB``, if any."""
    max_hz = min(int(0.9 * (len(spectrum) - 1)), _MAX_FREQUENCY_HZ)
    envelope = np.maximum.accumulate(spectrum[max_hz::-1])[::-1]
    for start in range(8, max_hz):
        baseline = spectrum[start // 2 : start + 1].min()
        drops = (
            baseline - envelope[min(round(start * r), max_hz)] - db
            for r, db in _ROLLOFF_DB_BY_RATIO.items()
        )
        if max(drops) > margin:
            trend = baseline - _EEG_SLOPE_DB * np.log2(np.arange(start, max_hz + 1) / start)
            edge = start + int(np.argmax(envelope[start:] < trend - _EDGE_DB))
            upper = min(round(1.3 * edge), max_hz)
            slope = (envelope[edge] - envelope[upper]) / max(np.log2(upper / edge), 1e-3)
            if upper > 1.2 * edge and slope < _STEEP_SLOPE_DB:
                # The allowance for the EEG's slope overestimates a low-order filter's cutoff.
                return float(round(edge * 2 ** (-2 * _EDGE_DB / max(slope, 4 * _EDGE_DB))))
            return float(edge)
    return None
