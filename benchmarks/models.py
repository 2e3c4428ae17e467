"""Measure how saved models transfer: to altered EEG, to a new subject, and to sliding windows."""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import mne
import numpy as np
import pandas as pd

import mienwave
from mienwave.recordings.eeg import open_eeg

Raw = mne.io.BaseRaw
_BUTTERWORTH = {"method": "iir", "iir_params": {"order": 2, "ftype": "butter"}, "phase": "forward"}
CHANGES: dict[str, Callable[[Raw], Raw]] = {
    "untouched": lambda raw: raw,
    "reordered": lambda raw: raw.reorder_channels(raw.ch_names[::-1]),
    **{
        f"scaled by {k:g}": lambda raw, k=k: raw.apply_function(lambda x: x * k) for k in (0.5, 4.5)
    },
    **{f"resampled to {k} Hz": lambda raw, k=k: raw.resample(k) for k in (64, 100, 128, 500)},
    **{
        f"filtered {low}-{high} Hz": lambda raw, band=(low, high): raw.filter(*band)
        for low, high in ((1, 30), (1, 40), (0.5, 45), (2, 70), (4, 45))
    },
    "notch at 50 Hz": lambda raw: raw.notch_filter(50),
    "second-order 1-30 Hz": lambda raw: raw.filter(1, 30, **_BUTTERWORTH),
    **{
        f"referenced to {reference}": lambda raw, reference=reference: raw.set_eeg_reference(
            reference
        )
        for reference in ("average", ["TP9", "TP10"], ["AF7"])
    },
    "without TP10": lambda raw: raw.drop_channels("TP10"),
}


def load_trials(directory: Path, column: str) -> pd.DataFrame:
    table = pd.read_csv(directory / "trials.csv", dtype=str)
    return table.assign(**{column: [str(directory / name) for name in table[column]]})


def as_raw(path: str) -> Raw:
    """Read a recording up to its first gap, since MNE's filters reject NaN."""
    eeg = open_eeg(path).read()
    gapless_count = np.isfinite(eeg.data).all(axis=0).cumprod().sum()
    return mne.io.RawArray(
        eeg.data[:, :gapless_count] / 1e6, mne.create_info(eeg.channels, eeg.sfreq, "eeg")
    )


def score_predictions(
    model: mienwave.Model, raws: list[Raw], y_true: pd.Series
) -> tuple[float, float]:
    """Return the fraction of seconds with a prediction, and the accuracy of those."""
    tables = [
        mienwave.predict(model, eeg=raw).assign(y_true=t)
        for raw, t in zip(raws, y_true, strict=True)
    ]
    table = pd.concat(tables)
    predicted = table.dropna(subset="emotion")
    return len(predicted) / len(table), (predicted["emotion"] == predicted["y_true"]).mean()


def measure_eeg_changes(data: Path) -> None:
    table, rows = load_trials(data / "muse", "eeg"), {name: [] for name in CHANGES}
    for subject, subject_trials in table.groupby("subject"):
        model = mienwave.train(table[table["subject"] != subject], jobs=1)
        raws = [as_raw(path) for path in subject_trials["eeg"]]
        for name, change in CHANGES.items():
            coverage, accuracy = score_predictions(
                model, [change(raw.copy()) for raw in raws], subject_trials["emotion"]
            )
            rows[name].append(f"{accuracy:.0%} of {coverage:.0%}" if coverage else "no prediction")
        absolute = mienwave.train(table[table["subject"] != subject], relative=False, jobs=1)
        for k in (1, 2):
            scaled = [raw.copy().apply_function(lambda x, k=k: x * k) for raw in raws]
            coverage, accuracy = score_predictions(absolute, scaled, subject_trials["emotion"])
            rows.setdefault(f"relative=False, scaled by {k}", []).append(
                f"{accuracy:.0%} of {coverage:.0%}"
            )
    print("Accuracy, of the seconds predicted, for each held-out subject:")
    print(pd.DataFrame(rows, index=table["subject"].unique()).T.to_string())


def measure_calibration(data: Path) -> None:
    os.environ.setdefault("MIENWAVE_MODELS", str(data / "yunet"))
    table, rows = load_trials(data / "spoken-clips", "video"), []

    def score_model(model: mienwave.Model, trials: pd.DataFrame) -> float:
        result = mienwave.evaluate(trials, model=model, controls=False, jobs=1)
        return result["methods"]["face"]["balanced_accuracy"]

    for actor, trials in table.groupby("subject"):
        general = mienwave.train(table[table["subject"] != actor], jobs=1)
        sentence_scores = {
            n: score_model(general, clips) for n, clips in trials.groupby("sentence")
        }
        for count in (1, 2, 3):
            for sentences in combinations(trials["sentence"].unique(), count):
                is_selected = trials["sentence"].isin(sentences)
                models = {
                    "alone": mienwave.train(trials[is_selected], jobs=1),
                    "calibrated": mienwave.train(trials[is_selected], from_model=general, jobs=1),
                }
                rows.append(
                    {
                        "clips a class": count,
                        "general": np.mean(
                            [sentence_scores[n] for n in sentence_scores if n not in sentences]
                        ),
                    }
                    | {n: score_model(m, trials[~is_selected]) for n, m in models.items()}
                )
    print("Balanced accuracy on the actor's other clips:")
    print(pd.DataFrame(rows).groupby("clips a class").mean().round(3).to_string())


def compute_calibration_error(predictions: pd.DataFrame, classes: tuple[str, ...]) -> float:
    """Return the expected calibration error over ten equal-width bins."""
    confidence, is_correct = (
        predictions[list(classes)].max(axis=1),
        predictions["emotion"] == predictions["y_true"],
    )
    return float(
        (confidence - is_correct)
        .groupby((confidence * 10).astype(int).clip(upper=9))
        .sum()
        .abs()
        .sum()
        / len(confidence)
    )


def measure_windows(_: Path) -> None:
    print("| Simulated study | Expected | Of `predict` | Calibration error |\n|---|---|---|---|")
    designs = {
        "200 trials of one person, then 200 more": ({"subjects": 1, "trials": 400}, "trial"),
        "20 people, then 20 others": ({"subjects": 40, "trials": 20}, "subject"),
    }
    for name, (design, group_column) in designs.items():
        for seed in (1, 2, 3):
            with tempfile.TemporaryDirectory() as directory:
                mienwave.simulate(directory, face=None, baseline=3, seed=seed, jobs=1, **design)
                table = load_trials(Path(directory), "eeg")
                is_test = pd.factorize(table[group_column])[0] >= table[group_column].nunique() / 2
                model = mienwave.train(table[~is_test], jobs=1)
                predictions = pd.concat(
                    map(lambda t, m=model: predict_trial(m, t), table[is_test].itertuples())
                )
            expected = model.about["expected"]["fused"]["balanced_accuracy"]
            actual = (
                (predictions["emotion"] == predictions["y_true"])
                .groupby(predictions["y_true"].to_numpy())
                .mean()
                .mean()
            )
            error = compute_calibration_error(predictions.reset_index(), model.classes)
            print(
                f"| {name}, seed {seed} | {expected:.1%} | {actual:.1%} | {error:.3f} |", flush=True
            )


def predict_trial(model: mienwave.Model, trial) -> pd.DataFrame:
    start = float(trial.eeg_start)
    eeg = open_eeg(trial.eeg).read(start, start + float(trial.duration))
    raw = mne.io.RawArray(eeg.data / 1e6, mne.create_info(eeg.channels, eeg.sfreq, "eeg"))
    return mienwave.predict(model, eeg=raw).assign(y_true=trial.emotion)


if __name__ == "__main__":
    parts = {
        "changed_eeg": measure_eeg_changes,
        "calibration": measure_calibration,
        "windows": measure_windows,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with muse, spoken-clips and yunet")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    options = parser.parse_args()
    mne.set_log_level("error")
    warnings.simplefilter("ignore", mienwave.DataWarning)
    for part in options.only:
        parts[part](options.data)
