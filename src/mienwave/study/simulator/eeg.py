"""Simulate a subject's EEG: 1/f activity, regional rhythms, EMG, blinks and amplifier noise.

Every effect is a change in the log amplitude of some sources, or in the correlation of two.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import edfio
import numpy as np
from numpy.random import Generator
from scipy import fft

from mienwave.io.eeg.channels import get_electrode_positions
from mienwave.study.simulator.design import (
    EMOTIONS,
    MEAN_BLINK_INTERVAL_S,
    RESPONSE_S,
    SimulationDesign,
    TrialScript,
)

# A rhythm's centre frequency and width in Hz, and its amplitude in µV. Each has a source under
# each of _REGIONS, which are left-right pairs.
_RHYTHMS = np.array([(5.5, 1.1, 5.0), (10, 1.2, 7.0), (16, 2.0, 3.5), (24, 2.8, 2.2), (37, 4, 1.0)])
_REGIONS = ("F3", "F4", "T7", "T8", "P3", "P4")
_MUSCLES = ("FT7", "FT8", "Fpz", "Iz")  # Both cheeks and jaws, the brow, the neck.
_EYE_ELECTRODE = "Fpz"
PERIPHERAL_CHANNELS = ("vEOG", "zEMG", "cEMG", "tEMG")

# Each emotion's effects: on the five rhythms globally; on right minus left alpha; on the left-right
# correlation in theta, alpha and low beta; and on the four muscles.
_EFFECTS = {
    "neutral": ((-0.6, 0.9, -0.5, -0.3, 0.0), 0.0, (0, 0, 0), (0, 0, 0, 0)),
    "happiness": ((-0.6, -0.4, 0.9, 0.2, 0.1), 0.5, (1, -1, 0), (1, 1, 0, 0)),
    "sadness": ((0.9, 0.4, 0.3, -0.5, 0.0), -0.4, (-1, 0, 1), (0, 0, 1, 0)),
    "fear": ((0.5, -0.9, -0.6, 0.4, 0.1), -0.3, (0, 1, -1), (0.3, 0.3, 0.5, 1.2)),
    "anger": ((0.3, -0.8, -0.8, 0.6, 0.1), 0.3, (1, 1, -1), (1, 0.4, 1, 0.6)),
    "surprise": ((0.7, -0.7, 0.7, 0.7, 0.1), 0.0, (-1, -1, 0), (0.4, 1, 0.6, 0)),
}
_AROUSAL_EFFECT = np.array([0.0, -0.3, 0.0, 1.0, 0.3])  # Intensity's effect on the five rhythms.
_INTENSITY_GAINS = (0.7, 1.0, 1.3)
# Log amplitude per unit of effect, at strength 1.
_SUSTAINED_GAIN, _RESPONSE_GAIN = 0.2, 0.6
_RANGE_UV = 3276.7

#: Onsets in seconds, with their codes.
type Triggers = Sequence[tuple[float, str]]


def _get_unit_positions(names: tuple[str, ...]) -> np.ndarray:
    montage = get_electrode_positions(names)
    points = np.array([montage[name] for name in names])
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _compute_lead_field(electrodes: np.ndarray, sources: np.ndarray, width: float) -> np.ndarray:
    """Return gains, shape (n_electrodes, n_sources): ``exp((cos(angle) - 1) / width²)``."""
    return np.exp((electrodes @ sources.T - 1) / width**2)


def _normalize_spectra(spectra: np.ndarray, n_times: int) -> np.ndarray:
    """Scale amplitude spectra so that ``_generate_noise`` returns rows of unit variance."""
    return (spectra * n_times / 2 / np.linalg.norm(spectra, axis=-1, keepdims=True)).astype("f4")


class EegSimulator:
    """One subject, with an individual spectrum, lead field and response pattern."""

    def __init__(self, design: SimulationDesign, subject: int) -> None:
        self.design, self.subject = design, subject
        rng = design.make_rng("person", subject)
        self.shape = (len(_RHYTHMS), len(_REGIONS))
        n_times = design.period_s * design.sfreq
        self.times = np.arange(n_times) / design.sfreq - design.pre_trial_s

        frequencies = fft.rfftfreq(n_times, 1 / design.sfreq)
        centres = _RHYTHMS[:, :1] * rng.normal(1, 0.05)
        rhythms = np.exp(-(((frequencies - centres) / _RHYTHMS[:, 1:2]) ** 2) / 4)
        aperiodic = (0.5 + frequencies) ** -rng.uniform(0.7, 0.95)
        emg = frequencies**3 / (28**3 + frequencies**3) / (1 + frequencies / 150)
        self.rhythm_spectra = _normalize_spectra(rhythms, n_times)
        self.aperiodic_spectrum = _normalize_spectra(aperiodic, n_times)
        self.muscle_spectrum = _normalize_spectra(emg, n_times)

        self.resting_state = np.log(_RHYTHMS[:, 2:]) + self._sample_state(rng, 0.25, 0.15)
        self.resting_state[1, 4:] += 0.4  # Alpha is strongest over parietal regions.
        responsiveness = rng.lognormal(0, 0.2)
        self.patterns = {}
        for name in EMOTIONS:
            power, asymmetry, _, _ = _EFFECTS[name]
            pattern = np.array(power)[:, None] + self._sample_state(rng, 0.25, 0.3)
            pattern[1, :2] += (-asymmetry, asymmetry)
            self.patterns[name] = responsiveness * pattern
        self.line_noise = rng.uniform(0, 2) * (design.sfreq > 100)

        electrodes = _get_unit_positions(design.channels)
        regions = _get_unit_positions(_REGIONS) + rng.normal(0, 0.06, (len(_REGIONS), 3))
        regions /= np.linalg.norm(regions, axis=1)[:, None]
        region_gains = _compute_lead_field(electrodes, regions, 0.7)
        lead_field = _compute_lead_field(electrodes, electrodes, 0.45)
        cortex_gains = 11 * lead_field / np.linalg.norm(lead_field, axis=1, keepdims=True)
        muscle_gains = 0.08 + _compute_lead_field(electrodes, _get_unit_positions(_MUSCLES), 0.45)
        eye_gains = _compute_lead_field(electrodes, _get_unit_positions((_EYE_ELECTRODE,)), 0.65)
        gains = [region_gains, cortex_gains, muscle_gains, eye_gains]
        self.mixing = np.column_stack(gains).astype(np.float32)

    def write_edf(
        self, path: Path, session: int, scripts: list[TrialScript], triggers: Triggers = ()
    ) -> np.ndarray:
        """Write a session as one continuous EDF file, and return the times of its blinks."""
        design = self.design
        rng = design.make_rng("eeg", self.subject, session)
        n_channels = len(design.channels)
        names = design.channels + PERIPHERAL_CHANNELS * design.peripheral
        channel_gains = np.ones(len(names))
        channel_gains[:n_channels] = rng.lognormal(0, 0.08, n_channels)
        session_state = self._sample_state(rng, 0.05, 0.04)
        # Fatigue and drying gel: a smooth trajectory of the state over the session.
        phases = np.pi * np.linspace(0, 1, len(scripts))[:, None] * (1, 2, 3)
        drift_components = np.array([self._sample_state(rng, 0.25, 0.15) for _ in range(3)])
        drift = design.drift * np.tensordot(np.cos(phases), drift_components, 1)
        random_walk = rng.normal(0, 12, (len(scripts) + 1, len(names), 1)).cumsum(axis=0)
        offsets = 150 * np.tanh(random_walk / 150).astype(np.float32)
        ramp = np.linspace(0, 1, len(self.times), dtype=np.float32)

        digital = np.empty((len(names), len(scripts), len(self.times)), np.int16)
        blinks = []
        for index, script in enumerate(scripts):
            signal, peaks = self._simulate_trial(script, session_state + drift[index], rng)
            blinks.append(index * design.period_s + peaks)
            signal = signal[: len(names)]
            signal *= channel_gains[:, None]
            signal += offsets[index] + (offsets[index + 1] - offsets[index]) * ramp
            digital[:, index] = np.rint(signal.clip(-_RANGE_UV, _RANGE_UV) * 10)
        ranges = {"physical_range": (-_RANGE_UV, _RANGE_UV), "digital_range": (-32767, 32767)}
        options: dict[str, Any] = {"physical_dimension": "uV", **ranges}
        signals = [
            edfio.EdfSignal.from_digital(row.ravel(), design.sfreq, label=name, **options)
            for name, row in zip(names, digital, strict=True)
        ]
        annotations = [edfio.EdfAnnotation(onset, None, code) for onset, code in triggers] or None
        header = edfio.Recording(equipment_code="simulated")
        edfio.Edf(signals, recording=header, annotations=annotations).write(path)
        return np.sort(np.concatenate(blinks))

    def _sample_state(self, rng: Generator, rhythm_std: float, source_std: float) -> np.ndarray:
        """Sample log amplitudes, shape (n_rhythms, n_regions): a rhythm plus a source term."""
        return rng.normal(0, rhythm_std, (self.shape[0], 1)) + rng.normal(0, source_std, self.shape)

    def _generate_noise(self, rng: Generator, spectra: np.ndarray, *shape: int) -> np.ndarray:
        white = rng.standard_normal((*shape, 2 * spectra.shape[-1]), np.float32)
        return fft.irfft(white.view(np.complex64) * spectra, len(self.times), overwrite_x=True)

    def _get_slice(self, start: float, stop: float) -> slice:
        return slice(*np.searchsorted(self.times, (start, stop)))

    def _simulate_trial(
        self, script: TrialScript, state: np.ndarray, rng: Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return electrodes and peripherals in µV, and blink peaks in s, from the pause onward."""
        n_channels = len(self.design.channels)
        muscles, (blinks, peaks) = self._simulate_muscles(script, rng), self._simulate_blinks(rng)
        background = self._generate_noise(rng, self.aperiodic_spectrum, n_channels)
        background = background * rng.lognormal(0, 0.08)
        rhythms = self._simulate_rhythms(script, state, rng)
        electrodes = self.mixing @ np.vstack([rhythms, background, muscles, blinks])
        if rng.random() < self.design.period_s / 60:  # A movement artifact.
            elapsed = (self.times - rng.choice(self.times)).astype(np.float32)
            electrodes += rng.normal(0, 60, (n_channels, 1)) * np.exp(-((elapsed / 0.15) ** 2))
        electrodes *= np.exp(self.design.fingerprint * rng.normal(0, 0.35, (n_channels, 1)))
        peripheral = [3 * blinks + muscles[2], 3 * (muscles[0] + muscles[1]), *4 * muscles[2:]]
        signal = np.vstack([electrodes, *peripheral])
        signal += 3.5 * (rng.random(signal.shape, np.float32) - 0.5)
        signal += (self.line_noise * np.sin(2 * np.pi * 50 * self.times)).astype(np.float32)
        return signal, peaks

    def _simulate_rhythms(
        self, script: TrialScript, state: np.ndarray, rng: Generator
    ) -> np.ndarray:
        """Return each region's activity. Only the state is shared with the trial's baseline."""
        design = self.design
        sources = self._generate_noise(rng, self.rhythm_spectra[:, None], *self.shape)
        state = self.resting_state + state + self._sample_state(rng, 0.09, 0.08)
        state += design.fingerprint * self._sample_state(rng, 0.3, 0.3)

        strength = _SUSTAINED_GAIN * (design.eeg or 0)
        effect_size = strength * _INTENSITY_GAINS[script.intensity_index]
        trial_state = self._sample_state(rng, 0.06, 0.05)
        trial_state += effect_size * self.patterns[script.emotion]
        trial_state += strength * (script.intensity_index - 1) * _AROUSAL_EFFECT[:, None]
        clip_rng = design.make_rng("clip", script.clip)
        trial_state += design.signature * self._sample_state(clip_rng, 0.25, 0.25)
        changes = [(self._get_slice(0, design.duration), trial_state, effect_size, script.emotion)]
        for expression in script.expressions:
            span = self._get_slice(expression.onset - RESPONSE_S, expression.onset)
            gain = _RESPONSE_GAIN * design.response
            changes.append((span, gain * self.patterns[expression.name], gain, expression.name))

        # The amplitude is modulated linearly between knots one second apart.
        knots = rng.normal(0, 0.2, (*self.shape, design.period_s + 1)) + state[..., None]
        knots = np.exp(knots).astype(np.float32)[..., None]
        step = np.arange(design.sfreq, dtype=np.float32) / design.sfreq
        envelope = (knots[..., :-1, :] + np.diff(knots, axis=-2) * step).reshape(sources.shape)
        for span, change, gain, emotion in changes:
            envelope[..., span] *= np.exp(change.clip(-3, 2)).astype(np.float32)[..., None]
            coupling = np.tanh(0.8 * gain * np.array(_EFFECTS[emotion][2], "f4"))[:, None, None]
            left, right = sources[:3, 0::2, span], sources[:3, 1::2, span]
            right[:] = coupling * left + np.sqrt(1 - coupling**2) * right
        return np.einsum("rst,rst->st", sources, envelope)

    def _simulate_muscles(self, script: TrialScript, rng: Generator) -> np.ndarray:
        design = self.design
        tone = np.exp(rng.normal(0.5, 0.25, (len(_MUSCLES), 1)), dtype=np.float32)
        envelope = np.repeat(tone, len(self.times), axis=1)
        tension = 1 + 2 * design.muscle * np.array(_EFFECTS[script.emotion][3])
        envelope[:, self._get_slice(0, design.duration)] *= tension[:, None]
        for expression in script.expressions:
            burst = 40 * design.burst * np.array(_EFFECTS[expression.name][3])
            span = self._get_slice(expression.onset, expression.onset + expression.duration)
            envelope[:, span] += burst[:, None]
        return self._generate_noise(rng, self.muscle_spectrum, len(_MUSCLES)) * envelope

    def _simulate_blinks(self, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        blinks = np.zeros(len(self.times), np.float32)
        waveform = np.hanning(round(0.35 * self.design.sfreq))
        blink_count = rng.poisson(self.design.period_s / MEAN_BLINK_INTERVAL_S)
        starts = rng.integers(len(blinks) - len(waveform), size=blink_count)
        for start in starts:
            blinks[start : start + len(waveform)] += rng.uniform(80, 160) * waveform
        return blinks, (starts + (len(waveform) - 1) / 2) / self.design.sfreq
