"""Small EEG studies in realistic experimental designs, generated without the simulator.

Each subject, session, file and stimulus has its own spectral gain, and the gain drifts. None of
that depends on the label. Only ``effect`` makes band power depend on the label.
"""

from dataclasses import dataclass

import edfio
import numpy as np
import pandas as pd

SFREQ = 128
CLASSES = ("happiness", "sadness", "fear")
LABELS = ("random", "blocks", "noisy blocks", "one block", "session", "person", "mix")
_EDGES_HZ = (0, 4, 8, 13, 30, 64)


@dataclass(frozen=True)
class Design:
    """The layout of a study.

    ``labels`` is one of ``LABELS``. ``files`` gives each "trial", "clip", "class", "session" or
    "person" a file. ``rows`` are as "recorded", "shuffled", or sorted by "class" or "clip".
    """

    subjects: int = 1
    sessions: int = 1
    clips: int = 20
    slices: int = 1
    classes: int = 2
    labels: str = "random"
    block: int = 4
    same_order: bool = False
    files: str = "session"
    file_word: str = "trial"
    gap: float = 2.0
    rows: str = "recorded"
    name_stimuli: bool = False
    seconds: tuple[int, ...] = (2, 2, 2)
    jitter: int = 0
    drift: float = 0.0
    fingerprint: float = 0.5
    line_noise_hz: float = 0.0
    effect: float = 0.0


def _draw_labels(design, subject, session, rng):
    count, class_count = design.clips, design.classes
    order = np.arange(class_count) if design.same_order else rng.permutation(class_count)
    if design.labels == "random":
        return rng.permutation(np.arange(count) % class_count)
    if design.labels == "one block":
        return order[np.arange(count) * class_count // count]
    if design.labels == "session":
        return np.full(count, (subject + session) % class_count)
    if design.labels == "person":
        return np.full(count, subject % class_count)
    if design.labels == "mix":
        labels = np.full(count, subject % class_count)
        return np.where(rng.random(count) < 0.5, rng.integers(class_count, size=count), labels)
    blocks = np.arange(-(-count // design.block)) % class_count
    labels = np.repeat(blocks if design.same_order else rng.permutation(blocks), design.block)
    is_outlier = rng.random(count) < (0.2 if design.labels == "noisy blocks" else 0)
    return np.where(is_outlier, rng.integers(class_count, size=count), labels[:count])


def _synthesize_eeg(design, seconds, log_gain, label, rng):
    """Make noise with the log gain ``log_gain``, shaped (channels, bands)."""
    count = round(seconds * SFREQ)
    frequencies = np.fft.rfftfreq(count, 1 / SFREQ)
    gains = log_gain[:, np.digitize(frequencies, _EDGES_HZ[1:-1])]
    gains[label % 2, (frequencies >= 4 + 4 * (label < 2)) & (frequencies < 13)] += design.effect
    spectrum = np.fft.rfft(rng.normal(size=(2, count))) * np.exp(gains) / np.sqrt(1 + frequencies)
    phase = 2 * np.pi * design.line_noise_hz * np.arange(count) / SFREQ + rng.uniform(0, 7)
    line_noise = (10, 2, 5)[label] * np.sin(phase) if design.line_noise_hz else 0
    return 25 * np.fft.irfft(spectrum, count) + line_noise


def write_study(directory, design, seed=0):
    """Write the recordings, and return the trial table."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True, exist_ok=True)

    def draw_gain(size=design.fingerprint):
        return size * rng.normal(size=(2, len(_EDGES_HZ) - 1))

    files, rows, shared_drift = {}, [], draw_gain(design.drift)
    for subject in range(design.subjects):
        subject_gain = draw_gain()
        for session in range(design.sessions):
            session_gain = subject_gain + draw_gain()
            slope, random_walk = shared_drift + draw_gain(design.drift), draw_gain(0)
            labels = _draw_labels(design, subject, session, rng)
            # A class's clips are the same for all subjects, in an individual order.
            numbers = [rng.permutation(np.sum(labels == k)).tolist() for k in range(3)]
            for clip, label in enumerate(labels):
                random_walk = random_walk + draw_gain(design.drift / np.sqrt(design.clips))
                trial_gain = session_gain + slope * clip / design.clips + random_walk + draw_gain()
                stimulus = 100 * (3 * session + label) + numbers[label].pop()
                for part in range(design.slices):
                    stem = {
                        "trial": f"s{session}_{design.file_word}{clip * design.slices + part}",
                        "clip": f"s{session}_clip{stimulus}",
                        "class": f"s{session}_{CLASSES[label]}",
                        "session": f"s{session}",
                        "person": "all",
                    }[design.files]
                    file = directory / f"p{subject}_{stem}.edf"
                    offset, segments = files.setdefault(file, (draw_gain(), []))
                    seconds = design.seconds[label] + int(rng.integers(design.jitter + 1))
                    rows.append(
                        {
                            "subject": f"p{subject}",
                            "session": session + 1,
                            "stimulus": f"c{stimulus}",
                            "eeg": str(file),
                            "eeg_start": sum(segment.shape[1] for segment in segments) / SFREQ,
                            "duration": seconds,
                            "emotion": CLASSES[label],
                            "valence": round((7, 3, 5)[label] + rng.uniform(-1.5, 1.5), 1),
                        }
                    )
                    segments.append(
                        _synthesize_eeg(
                            design, seconds + design.gap, trial_gain + offset, label, rng
                        )
                    )
    for file, (_, segments) in files.items():
        data = np.hstack(segments)
        data = np.pad(data, ((0, 0), (0, -data.shape[1] % SFREQ)), mode="reflect")
        signals = [
            edfio.EdfSignal(row, SFREQ, label=name, physical_dimension="uV")
            for name, row in zip(("F3", "F4"), data, strict=True)
        ]
        edfio.Edf(signals).write(file)
    table = pd.DataFrame(rows)
    if design.rows == "shuffled":
        table = table.sample(frac=1, random_state=seed)
    elif design.rows == "class":
        table = table.sort_values("emotion", kind="stable")
    elif design.rows == "clip":
        table = table.sort_values("stimulus", key=lambda names: names.str[-2:], kind="stable")
    return table.drop(columns=[] if design.name_stimuli else "stimulus").reset_index(drop=True)


def _draw_choice(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw_null_design(seed):
    """Draw a possibly confounded design without an effect."""
    rng = np.random.default_rng([0, seed])
    labels = _draw_choice(rng, "random", *LABELS)
    subjects = (
        _draw_choice(rng, 4, 6, 8) if labels in ("person", "mix") else _draw_choice(rng, 1, 2, 3, 4)
    )
    sessions = (
        _draw_choice(rng, 2, 4)
        if labels == "session"
        else 1
        if subjects > 3
        else _draw_choice(rng, 1, 2)
    )
    slices = _draw_choice(rng, 1, 1, 2, 3)
    return Design(
        subjects=subjects,
        sessions=sessions,
        clips=max(_draw_choice(rng, 48, 72) // (subjects * sessions * slices), 4),
        slices=slices,
        classes=_draw_choice(rng, 2, 2, 3),
        labels=labels,
        block=_draw_choice(rng, 2, 3, 5),
        same_order=_draw_choice(rng, True, False),
        files=_draw_choice(rng, "trial", "clip", "class", "session", "session", "person"),
        file_word=_draw_choice(rng, "trial", "rec"),
        gap=_draw_choice(rng, 0, 0.5, 2, 5),
        rows=_draw_choice(rng, "recorded", "shuffled", "class", "clip"),
        name_stimuli=_draw_choice(rng, True, False),
        seconds=_draw_choice(rng, (2, 2, 2), (2, 2, 2), (2, 2, 2), (2, 12, 5)),
        jitter=_draw_choice(rng, 0, 0, 2),
        drift=_draw_choice(rng, 0, 0.3, 0.8),
        fingerprint=_draw_choice(rng, 0.1, 0.3, 0.5),
        line_noise_hz=_draw_choice(rng, 0, 0, 50, 60, 49.9),
    )


def draw_randomized_design(seed):
    """Draw a randomised design with a real effect, and a split that suits it."""
    rng = np.random.default_rng([1, seed])
    split = _draw_choice(rng, "trial", "trial", "trial", "session", "pooled", "subject", "stimulus")
    design = Design(
        subjects=_draw_choice(rng, 1, 2) if split in ("trial", "session") else 3,
        sessions=2 if split == "session" else 1 if split != "trial" else _draw_choice(rng, 1, 2),
        clips=_draw_choice(rng, 18, 24),
        classes=_draw_choice(rng, 2, 2, 3),
        files=_draw_choice(rng, "trial", "session", "session", "person"),
        file_word=_draw_choice(rng, "trial", "rec"),
        gap=_draw_choice(rng, 0, 0.5, 2, 5),
        rows=_draw_choice(rng, "recorded", "shuffled", "class", "clip"),
        name_stimuli=split == "stimulus" or _draw_choice(rng, True, False),
        jitter=_draw_choice(rng, 0, 2),
        drift=_draw_choice(rng, 0, 0.1),
        fingerprint=0.1,
        effect=_draw_choice(rng, 0.4, 0.6),
    )
    return design, split
