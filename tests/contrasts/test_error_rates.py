"""False-positive rates and statistical power, on repeated simulated studies."""

import numpy as np
import pandas as pd
import pytest
from error_bounds import compute_max_error_count
from synthetic_epochs import make_epochs, make_sine

import mienwave
from mienwave.contrasts.design import ContrastDesign

#: Studies per design outside the slow suite. The first two designs test several contrasts, and need
#: enough studies to tell 5% from the error rate without a correction across contrasts.
STUDY_COUNTS = {"paired": 250, "groups": 250, "slopes": 80, "regression": 80, "third differs": 80}


@pytest.mark.parametrize(
    ("study_count", "max_error_count"),
    [(10, compute_max_error_count(10)), pytest.param(200, 16, marks=pytest.mark.slow)],
)
def test_family_wise_error_rate_is_controlled_under_null(study_count, max_error_count):
    false_positives = []
    for seed in range(study_count):
        labels = ("sad", "calm", "tense")[: 2 + seed % 2] * 2
        study = make_epochs(
            subject_count=10, labels=labels, channels=("F3", "F4", "Pz"), seconds=3, seed=seed
        )
        result = mienwave.contrast(study, permutations=1000, jobs=1)
        false_positives.append(
            [(t["p_corrected"] < 0.05).any() for t in (result.contrasts, result.clusters)]
        )
    tests, clusters = np.mean(false_positives, axis=0)
    print(f"\nAny corrected p under 0.05: {tests:.1%} of studies; any cluster: {clusters:.1%}")
    assert np.sum(false_positives, axis=0).max() <= max_error_count


@pytest.mark.slow
def test_power_for_asymmetry_of_dz_1_with_24_subjects():
    def add_asymmetry(trial, label, subject, rng):
        # With one trial per condition, measurement noise raises the effect's SD to 0.5.
        effect = rng.normal(0.5, 0.47) if label == "calm" else 0
        trial += np.outer(20 * np.exp([-effect / 4, effect / 4]), make_sine(10, trial.shape[1]))

    rows = pd.concat(
        mienwave.contrast(
            make_epochs(add_asymmetry, subject_count=24, labels=("sad", "calm"), seed=seed),
            measures="faa",
            permutations=1000,
            jobs=1,
        ).contrasts
        for seed in range(60)
    )
    power, size = (rows["p_corrected"] < 0.05).mean(), rows["effect_size"].mean()
    print(f"\nFound in {power:.1%} of studies, with a mean dz of {size:.2f}")
    assert size == pytest.approx(1, abs=0.1)
    assert power >= 0.9


@pytest.mark.parametrize(
    ("design", "study_count", "max_error_count"),
    [
        *[
            (design, count, compute_max_error_count(count))
            for design, count in STUDY_COUNTS.items()
        ],
        *[pytest.param(design, 1000, 70, marks=pytest.mark.slow) for design in STUDY_COUNTS],
    ],
)
def test_error_rate_is_controlled_with_skewed_and_missing_measures(
    design, study_count, max_error_count
):
    """The measures are log-normal like expression scores, correlated, and 10% missing."""
    rng, false_positives = np.random.default_rng(0), []
    subjects = np.repeat(np.arange(15), 6)
    conditions = () if design in ("slopes", "regression") else tuple("abc")
    for seed in range(study_count):
        codes = np.arange(90) % 3 if design in ("paired", "slopes") else subjects % 3
        noise = rng.normal(size=(90, 20)) + rng.normal(size=(90, 1))
        values = np.exp(noise + rng.normal(size=(15, 20))[subjects])
        values[rng.random(values.shape) < 0.1] = np.nan
        if design == "third differs":
            values[codes == 2] += 1000
        labels = np.array(conditions)[codes] if conditions else codes.astype(float)
        trials = pd.DataFrame({"subject": subjects, "label": labels})
        table = ContrastDesign.from_trials("by", trials, conditions).run_tests(
            pd.DataFrame(values), 400, seed
        )
        if design == "third differs":
            table = table.query("a == 'a' and b == 'b'")
        false_positives.append((table["p_corrected"] < 0.05).any())
    print(f"\n{design}: {np.mean(false_positives):.1%}")
    assert sum(false_positives) <= max_error_count
