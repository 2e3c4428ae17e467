"""Small in-memory studies with an injected effect, independent of the simulator."""

import mne
import numpy as np
import pandas as pd

SFREQ = 128


def make_pink_noise(rng, *shape):
    """Return 1/f noise of about 10 µV RMS."""
    frequencies = np.fft.rfftfreq(shape[-1], 1 / SFREQ)
    spectrum = np.fft.rfft(rng.normal(size=shape)) / np.sqrt(np.maximum(frequencies, 1))
    return 35 * np.fft.irfft(spectrum, shape[-1])


def make_sine(frequency_hz, sample_count):
    return np.sin(2 * np.pi * frequency_hz * np.arange(sample_count) / SFREQ)


def make_epochs(
    add_effect=None,
    *,
    subject_count=8,
    labels=("sad", "calm") * 2,
    channels=("F3", "F4"),
    seconds=4,
    baseline=0,
    shuffled=True,
    seed=0,
):
    """Return ``{subject: Epochs}``. ``add_effect(uv, label, subject, rng)`` mutates a trial."""
    rng, study = np.random.default_rng(seed), {}
    info = mne.create_info(list(channels), SFREQ, "eeg")
    for subject in range(subject_count):
        conditions = list(labels(subject) if callable(labels) else labels)
        conditions = rng.permutation(conditions).tolist() if shuffled else conditions
        data = make_pink_noise(rng, len(conditions), len(channels), (baseline + seconds) * SFREQ)
        data *= rng.lognormal(0, 0.15, (len(channels), 1))
        for trial, label in zip(data, conditions, strict=True) if add_effect else ():
            add_effect(trial[:, baseline * SFREQ :], label, subject, rng)
        starts = np.arange(len(conditions)) * (baseline + seconds + 5) * SFREQ + baseline * SFREQ
        events = np.column_stack([starts, 0 * starts, 0 * starts + 1])
        study[f"p{subject:02}"] = mne.EpochsArray(
            data * 1e-6,
            info,
            events,
            tmin=-baseline,
            metadata=pd.DataFrame({"emotion": conditions}),
            verbose=False,
        )
    return study
