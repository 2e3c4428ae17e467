"""Parameters of a simulated study, and the stimulus, ratings and expressions of each trial."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from mienwave.errors import InputError, check_choice
from mienwave.io.eeg.channels import normalize_electrode_name
from mienwave.labels import INTENSITIES, normalize_label

#: Valence and arousal on a scale of 1 to 9, and the probabilities of weak, moderate and strong.
EMOTIONS = {
    "neutral": (5.8, 3.2, (0.6, 0.35, 0.05)),
    "happiness": (7.5, 6.5, (0.15, 0.4, 0.45)),
    "sadness": (2.8, 3.5, (0.45, 0.4, 0.15)),
    "fear": (2.6, 7.4, (0.1, 0.35, 0.55)),
    "anger": (2.4, 7.0, (0.15, 0.4, 0.45)),
    "surprise": (6.2, 7.4, (0.2, 0.4, 0.4)),
}

#: A study of n channels has the first n. The first 16 are Fz and those of Aguiñaga 2021.
ELECTRODES = tuple(
    """Fz T7 T8 Pz F7 F8 O1 O2 P7 P8 FC5 FC6 CP5 CP6 P3 P4
    Fp1 Fp2 F3 F4 C3 C4 Cz Oz AF3 AF4 FC1 FC2 CP1 CP2 PO3 PO4
    AF7 AF8 F1 F2 F5 F6 FT7 FT8 FC3 FC4 C1 C2 C5 C6 TP7 TP8
    CP3 CP4 P1 P2 P5 P6 P9 P10 PO7 PO8 Fpz AFz FCz CPz POz Iz""".split()  # noqa: SIM905
)

MEAN_BLINK_INTERVAL_S = 5.0
#: The directory of a webcam study's true timing and trial table. A draft ignores it.
GROUND_TRUTH_DIRECTORY = "simulated-truth"

_STRENGTHS = ("eeg", "face", "response", "burst", "muscle", "fingerprint", "signature", "drift")
_PARAMETER_RANGES = {
    "subjects": (1, 1000),
    "trials": (1, 1000),
    "sessions": (1, 100),
    "duration": (1, 600),
    "baseline": (0, 120),
    "sfreq": (100, 2048),
    "fps": (1, 60),
    "clips": (1, 1000),
    "offset": (0, 600),
    "clock_drift": (0, 20000),
    "seed": (0, 2**32 - 1),
} | dict.fromkeys(_STRENGTHS, (0, 10))
_INTEGER_PARAMETERS = ("subjects", "trials", "sessions", "sfreq", "fps", "clips", "seed")
_MAX_SESSION_SAMPLES = 250_000_000
_RNG_STREAMS = ("labels", "face", "video", "person", "eeg", "clip", "blinks", "webcam")


@dataclass(frozen=True)
class SimulationDesign:
    """The validated arguments of ``mienwave.simulate``."""

    subjects: int
    trials: int
    sessions: int
    duration: float
    baseline: float
    channels: tuple[str, ...]
    sfreq: int
    fps: int
    emotions: tuple[str, ...]
    eeg: float | None
    face: float | None
    face_table: bool
    brief: bool
    response: float
    burst: float
    muscle: float
    peripheral: bool
    fingerprint: float
    clips: int | None
    signature: float
    drift: float
    blocks: bool
    webcam: bool
    offset: float
    clock_drift: float
    seed: int

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Select the fields from ``options``, and normalise ``channels`` and ``emotions``."""
        values = {field.name: options[field.name] for field in fields(cls)}
        if not isinstance(channels := values["channels"], Sequence):
            if not 1 <= channels <= len(ELECTRODES):
                raise InputError(f"channels is {channels}. Give 1 to {len(ELECTRODES)}, or names.")
            values["channels"] = ELECTRODES[:channels]
        normalizers = {"channels": normalize_electrode_name, "emotions": normalize_label}
        for key, normalize in normalizers.items():
            names = values[key].split(",") if isinstance(values[key], str) else values[key]
            values[key] = tuple(normalize(name.strip()) for name in names)
        return cls(**values)

    def __post_init__(self) -> None:
        for name, (low, high) in _PARAMETER_RANGES.items():
            if (value := getattr(self, name)) is None:
                continue
            if not low <= value <= high or (name in _INTEGER_PARAMETERS and value % 1):
                kind = "an integer" if name in _INTEGER_PARAMETERS else "a number"
                raise InputError(f"{name} is {value}. Give {kind} from {low} to {high}.")
            if name in _INTEGER_PARAMETERS:
                object.__setattr__(self, name, int(value))
        for parameter, selected, choices in (
            ("emotion", self.emotions, EMOTIONS),
            ("electrode", self.channels, ELECTRODES),
        ):
            if not selected or len(set(selected)) < len(selected):
                raise InputError(f"Name at least one {parameter}, and each only once.")
            for item in selected:
                check_choice(parameter, item, choices)
        if self.eeg is None and self.face is None:
            raise InputError("A study requires eeg or face; got None for both.")
        if self.webcam and (self.eeg is None or self.face is None or self.face_table):
            raise InputError(
                "webcam=True requires both EEG and video, which blinks align; got "
                f"eeg={self.eeg}, face={self.face}, face_table={self.face_table}."
            )
        if self.brief and self.duration < 5:
            raise InputError(f"brief=True requires duration >= 5 s; got {self.duration:g}.")
        sample_count = self.trials * self.period_s * self.sfreq * len(self.channels)
        if self.eeg is not None and sample_count > _MAX_SESSION_SAMPLES:
            raise InputError(
                f"A session would hold {sample_count:,} samples, and the limit is "
                f"{_MAX_SESSION_SAMPLES:,}. Distribute the trials over more sessions."
            )

    @property
    def pre_trial_s(self) -> int:
        """Seconds of EEG before each trial: a pause, then the baseline."""
        return 2 + math.ceil(self.baseline)

    @property
    def period_s(self) -> int:
        """Seconds from the start of one trial to that of the next."""
        return self.pre_trial_s + math.ceil(self.duration) + 1

    @property
    def table_directory(self) -> str:
        return GROUND_TRUTH_DIRECTORY if self.webcam else ""

    def make_rng(self, stream: str, *keys: int) -> np.random.Generator:
        """Return an independent generator, so that one parameter does not change other draws."""
        spawn_key = (_RNG_STREAMS.index(stream), *keys)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=spawn_key))


RESPONSE_S = 2.0
_RISE_S, _FALL_S = 0.2, 0.3
#: The probability that the face shows the trial's emotion, at strength 1.
_CONGRUENT_PROBABILITY = 0.62
#: Otherwise, the probability that it stays neutral instead of showing a random emotion.
_NEUTRAL_PROBABILITY = 0.6


@dataclass(frozen=True)
class Expression:
    """A facial expression that begins at ``onset`` and lasts ``duration`` seconds."""

    name: str
    onset: float
    duration: float
    amplitude: float

    def compute_amplitude(self, times: np.ndarray) -> np.ndarray:
        """Return the trapezoidal envelope at ``times``, from 0 to ``amplitude``."""
        elapsed = times - self.onset
        envelope = np.minimum(elapsed / _RISE_S, (self.duration - elapsed) / _FALL_S)
        return self.amplitude * envelope.clip(0, 1)


@dataclass(frozen=True)
class TrialScript:
    """One trial's ground truth. ``intensity_index`` indexes ``INTENSITIES``."""

    emotion: str
    intensity_index: int
    valence: float
    arousal: float
    clip: int
    expressions: tuple[Expression, ...]


def generate_scripts(design: SimulationDesign, subject: int, session: int) -> list[TrialScript]:
    """Return one session's trials, in order."""
    rng = design.make_rng("labels", subject, session)
    face_rng = design.make_rng("face", subject, session)
    n_classes = len(design.emotions)
    slots = rng.permutation(design.trials)
    if design.blocks:
        slots = slots[np.argsort(rng.permutation(n_classes)[slots % n_classes], kind="stable")]
    scripts = []
    for slot in slots.tolist():
        emotion = design.emotions[slot % n_classes]
        valence, arousal, probabilities = EMOTIONS[emotion]
        intensity_index = int(rng.choice(len(INTENSITIES), p=probabilities))
        ratings = rng.normal((valence, arousal + 0.7 * (intensity_index - 1)), 0.8)
        if design.clips:
            clip = slot % (design.clips * n_classes)
        else:
            clip = (subject * design.sessions + session) * design.trials + slot
        expressions = _sample_expressions(design, emotion, intensity_index, face_rng)
        valence, arousal = ratings.clip(1, 9).round(1).tolist()
        scripts.append(TrialScript(emotion, intensity_index, valence, arousal, clip, expressions))
    return scripts


def _sample_expressions(
    design: SimulationDesign, emotion: str, intensity_index: int, rng: np.random.Generator
) -> tuple[Expression, ...]:
    congruent_probability = _CONGRUENT_PROBABILITY * (1 if design.face is None else design.face)
    expressions = []
    for onset, duration in _sample_intervals(design, rng):
        congruent_draw, neutral_draw, emotion_draw, amplitude_draw = rng.random(4)
        if congruent_draw < congruent_probability:
            name, amplitude = emotion, 0.7 + 0.08 * intensity_index + 0.14 * amplitude_draw
        elif neutral_draw < _NEUTRAL_PROBABILITY:
            continue
        else:
            name = design.emotions[int(emotion_draw * len(design.emotions))]
            amplitude = 0.7 + 0.3 * amplitude_draw
        if name != "neutral":
            peak = 1.0 if design.brief else amplitude
            expressions.append(Expression(name, onset, duration, peak))
    return tuple(expressions)


def _sample_intervals(
    design: SimulationDesign, rng: np.random.Generator
) -> list[tuple[float, float]]:
    if not design.brief:
        onset = round(rng.uniform(0.05, 0.2) * min(design.duration, 10), 3)
        return [(onset, round(design.duration - onset, 3))]
    intervals = []
    onset = rng.uniform(2.6, min(8, design.duration - 1.5))
    while onset <= design.duration - 1.5:
        intervals.append((round(onset, 3), round(rng.uniform(1.0, 1.4), 3)))
        onset += rng.uniform(6, 12)
    return intervals
