"""False-positive rates on confounded designs, and accuracy on randomised ones."""

from collections import Counter

import numpy as np
import pytest
from designs import draw_null_design, draw_randomized_design, write_study
from error_bounds import compute_max_error_count
from studies import get_accuracy, get_alarms

import mienwave
from mienwave.evaluation.splitters import SPLITTERS

# Seeds below 1000 are for development.
NULL_SEEDS = range(1000, 1300)
RANDOMIZED_SEEDS = range(1000, 1100)
#: The mean balanced accuracy that version 0.1.0 gets on the 96 randomised studies that it accepts.
RELEASED_MEAN = 0.828


def classify_outcome(table, **options):
    try:
        result = mienwave.evaluate(table, jobs=1, controls=False, **options)
    except mienwave.InputError:
        return "rejected"
    if result["methods"]["eeg"]["p_value"] >= 0.05:
        return "chance"
    return "alarm" if get_alarms(mienwave.evaluate(table, jobs=1, **options)) else "false_positive"


@pytest.mark.parametrize(
    ("seeds", "splits", "error_outcomes", "compute_bound"),
    [
        # The controls flag most leaks, so a small sample detects one only if alarms count too.
        pytest.param(
            NULL_SEEDS[:20],
            ("trial",),
            ("false_positive", "alarm"),
            compute_max_error_count,
            id="small",
        ),
        pytest.param(
            NULL_SEEDS,
            tuple(SPLITTERS),
            ("false_positive",),
            lambda study_count: 0.07 * study_count,
            id="full",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_false_positive_rate_is_bounded_on_null_designs(
    tmp_path, seeds, splits, error_outcomes, compute_bound
):
    counts = {split: Counter() for split in splits}
    for seed in seeds:
        design = draw_null_design(seed)
        table = write_study(tmp_path / str(seed), design, seed)
        options = {"target": "valence", "continuous": True} if seed % 5 == 0 else {}
        for split in splits:
            counts[split][outcome := classify_outcome(table, split=split, **options)] += 1
            if outcome == "false_positive":
                print(f"False positive: seed {seed}, {split}, {design}")
    for split, count in counts.items():
        print(f"{split}: {dict(count)}")
    for count in counts.values():  # Rejected studies do not count as correct.
        error_count = sum(count[name] for name in error_outcomes)
        assert error_count <= compute_bound(count.total() - count["rejected"])
        assert count["rejected"] < 0.8 * count.total()


@pytest.mark.slow
def test_randomised_designs_retain_accuracy(tmp_path):
    results = []
    for seed in RANDOMIZED_SEEDS:
        design, split = draw_randomized_design(seed)
        table = write_study(tmp_path / str(seed), design, seed)
        results.append(mienwave.evaluate(table, split=split, jobs=1))
        if alarm_names := get_alarms(results[-1]):
            accuracy = get_accuracy(results[-1], "eeg")
            print(f"Alarm: seed {seed}, {split}, {alarm_names}, {accuracy:.0%}")
    mean = np.mean([get_accuracy(result, "eeg") for result in results])
    alarm_rate = np.mean([bool(get_alarms(result)) for result in results])
    print(f"Mean {mean:.2%}, alarms in {alarm_rate:.0%}")
    assert not any(result["excluded"] for result in results)
    assert alarm_rate <= 0.05
    assert mean == pytest.approx(RELEASED_MEAN, abs=0.02)
