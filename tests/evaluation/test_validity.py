"""Validity of p-values, coverage of intervals and gain of fusion, over simulated studies."""

import numpy as np
import pytest
from error_bounds import compute_max_error_count
from studies import get_accuracy, read_trial_table, simulate_study

import mienwave

SMALL = {"trials": 16, "duration": 4, "channels": 2, "emotions": ("happiness", "sadness")}


def evaluate(study, **options):
    return mienwave.evaluate(study, controls=False, jobs=1, **options)


@pytest.mark.parametrize(
    ("split", "subjects", "study_count", "max_error_count"),
    [
        ("subject", 4, 10, compute_max_error_count(10)),
        pytest.param("trial", 2, 200, 18, marks=pytest.mark.slow),
        pytest.param("subject", 4, 200, 18, marks=pytest.mark.slow),
    ],
)
def test_p_values_are_valid_without_a_signal(
    tmp_path, split, subjects, study_count, max_error_count
):
    settings = SMALL | {"eeg": 0, "face": 0, "fingerprint": 1, "subjects": subjects}
    results = [
        evaluate(simulate_study(tmp_path / str(seed), seed=seed, **settings), split=split)[
            "methods"
        ]
        for seed in range(5000, 5000 + study_count)
    ]
    for method in ("face", "eeg", "fused"):
        error_count = sum(result[method]["p_value"] < 0.05 for result in results)
        print(f"{split}, {method}: p < 0.05 in {error_count / study_count:.1%}")
        assert error_count <= max_error_count


@pytest.mark.parametrize(
    ("split", "subjects", "study_count", "max_error_count"),
    [
        ("subject", 4, 20, compute_max_error_count(20)),
        pytest.param("trial", 3, 200, 20, marks=pytest.mark.slow),
        pytest.param("subject", 4, 200, 20, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover_the_accuracy_of_the_population(
    tmp_path, split, subjects, study_count, max_error_count
):
    """The mean over the studies estimates that accuracy, to about half a point with 200."""
    settings = SMALL | {"eeg": 0.7, "face": 0.7, "subjects": subjects}
    results = [
        evaluate(simulate_study(tmp_path / str(seed), seed=seed, **settings), split=split)[
            "methods"
        ]
        for seed in range(6000, 6000 + study_count)
    ]
    for method in ("face", "eeg", "fused"):
        y_true = np.mean([result[method]["balanced_accuracy"] for result in results])
        low, high = np.transpose([result[method]["interval"] for result in results])
        error_count = study_count - np.sum((low <= y_true) & (y_true <= high))
        print(f"{split}, {method}: {y_true:.1%} is covered in {1 - error_count / study_count:.1%}")
        assert error_count <= max_error_count


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "other"), [("eeg", "face"), ("face", "eeg")])
def test_pure_noise_costs_fusion_under_two_points(tmp_path, noise, other):
    results = [
        evaluate(simulate_study(tmp_path / str(seed), subjects=2, seed=seed, **{noise: 0}))
        for seed in range(7000, 7020)
    ]
    loss = np.mean([get_accuracy(result, other) - get_accuracy(result) for result in results])
    print(f"{noise} is noise: fusion loses {100 * loss:.1f} points")
    assert loss <= 0.02


@pytest.mark.slow
def test_two_independent_signals_gain_five_points(tmp_path):
    settings = {"subjects": 2, "eeg": 0.75, "face": 1.05}
    results = [
        evaluate(read_trial_table(simulate_study(tmp_path / str(seed), seed=seed, **settings)))
        for seed in range(8000, 8020)
    ]
    face, eeg, fused = (
        np.mean([get_accuracy(r, m) for r in results]) for m in ("face", "eeg", "fused")
    )
    print(f"face {face:.1%}, EEG {eeg:.1%}, fused {fused:.1%}")
    assert 0.63 < min(face, eeg) <= max(face, eeg) < 0.77
    assert fused >= max(face, eeg) + 0.05
