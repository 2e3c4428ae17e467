import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score
from statsmodels.stats.multitest import multipletests

import mienwave
from mienwave.evaluation import significance
from mienwave.evaluation.significance import DependenceStructure

INDEPENDENT = DependenceStructure(crossed=False)

# Huang et al. 2017, Table 2.
TABLE_2 = {
    "face": "92.5 57.5 50 62.5 60 87.5 72.5 70 92.5 85 67.5 80 92.5 72.5 70 92.5 77.5 92.5 50 62.5",
    "eeg": "67.5 70 72.5 75 60 75 72.5 70 60 62.5 72.5 75 57.5 55 52.5 62.5 57.5 80 62.5 77.5",
    "sum": "92.5 82.5 87.5 92.5 75 95 72.5 80 75 72.5 80 85 92.5 77.5 75 77.5 90 92.5 60 70",
    "rules": "87.5 87.5 87.5 87.5 75 92.5 80 87.5 80 80 80 85 87.5 80 77.5 77.5 87.5 85 75 75",
}


def make_rows(y_true, y_pred, subject="a", group=None):
    index = np.arange(len(y_true))
    columns = {"truth": y_true, "predicted": y_pred, "subject": subject, "repeat": 0}
    return pd.DataFrame(
        columns | {"group": index if group is None else group, "unit": index, "index": index}
    )


def make_predictions(correct_count, count=40):
    y_true = np.array(["x", "y"] * (count // 2))
    return y_true, np.where(np.arange(count) < correct_count, y_true, np.roll(y_true, 1))


def test_balanced_accuracy_equals_scikit_learns():
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.choice(list("abc"), (2, 90), p=[0.6, 0.3, 0.1])
    score = significance.compute_main_score(make_rows(y_true, y_pred))
    assert score == pytest.approx(balanced_accuracy_score(y_true, y_pred))


def test_concordance_follows_lins_formula():
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    y = y + x + 1
    expected = 2 * np.cov(x, y, bias=True)[0, 1] / (x.var() + y.var() + (x.mean() - y.mean()) ** 2)
    assert significance.compute_main_score(make_rows(x, y)) == pytest.approx(expected)


def test_independent_trials_get_wilsons_interval_and_fishers_p():
    summary = significance.summarize_predictions(make_rows(*make_predictions(26)), INDEPENDENT)
    wilson = stats.binomtest(26, 40).proportion_ci(method="wilson")
    assert summary["interval"] == pytest.approx([wilson.low, wilson.high])
    fisher = stats.fisher_exact([[13, 7], [7, 13]], alternative="greater").pvalue
    assert summary["p_value"] == pytest.approx(fisher, abs=0.02)
    assert summary["chance"] == pytest.approx(0.5)
    crossed = significance.summarize_predictions(
        make_rows(*make_predictions(26)), DependenceStructure()
    )
    assert crossed["p_value"] > summary["p_value"] + 0.03
    assert crossed["interval"][0] < summary["interval"][0]


def test_copies_of_a_trial_add_no_evidence():
    y_true, y_pred = make_predictions(26)
    once = significance.summarize_predictions(make_rows(y_true, y_pred), DependenceStructure())
    copies = make_rows(y_true.repeat(5), y_pred.repeat(5), group=np.arange(40).repeat(5))
    repeated = significance.summarize_predictions(copies, DependenceStructure())
    assert repeated["interval"] == pytest.approx(once["interval"])
    assert repeated["p_value"] == pytest.approx(once["p_value"])


def test_between_subject_variance_widens_interval():
    y_true, y_pred = make_predictions(120, 160)
    homogeneous = significance.compute_confidence_interval(
        make_rows(y_true, y_pred, list("aabbccdd") * 20), DependenceStructure()
    )
    heterogeneous = significance.compute_confidence_interval(
        make_rows(y_true, y_pred, np.repeat(list("abcd"), 40)), DependenceStructure()
    )
    assert np.ptp(heterogeneous) > 3 * np.ptp(homogeneous)


def test_predicting_subject_majority_class_scores_at_chance():
    y_true = ["x"] * 18 + ["y"] * 2 + ["y"] * 18 + ["x"] * 2
    rows = make_rows(y_true, ["x"] * 20 + ["y"] * 20, ["a"] * 20 + ["b"] * 20)
    summary = significance.summarize_predictions(rows, DependenceStructure())
    assert summary["balanced_accuracy"] == pytest.approx(summary["chance"]) == pytest.approx(0.9)
    assert summary["p_value"] == 1


def test_the_paired_test_over_trials_is_mcnemars():
    test = significance.run_paired_test(
        make_rows(*make_predictions(34)), make_rows(*make_predictions(26)), INDEPENDENT
    )
    assert test["difference"] == pytest.approx(0.2)
    assert test["p_value"] == pytest.approx(stats.binomtest(8, 8).pvalue)


@pytest.mark.parametrize("seed", range(5))
def test_holm_correction_matches_statsmodels(seed):
    p_values = np.random.default_rng(seed).beta(0.3, 1, size=seed + 1).round(2).tolist()
    expected = multipletests(p_values, method="holm")[1]
    assert significance.correct_holm(p_values) == pytest.approx(expected)


def test_holm_correction_matches_reference_values():
    assert significance.correct_holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx(
        [0.03, 0.06, 0.06, 0.02]
    )
    assert significance.correct_holm([0.6, 0.2, 0.2, 0.01]) == pytest.approx([0.6, 0.6, 0.6, 0.04])
    assert significance.correct_holm([0.7, 0.9]) == [1, 1]
    assert significance.correct_holm([]) == []


@pytest.mark.parametrize("style", ["plain", "european"])
def test_compare_gives_the_recomputed_table_2(style, cli, tmp_path):
    table = pd.DataFrame({name: map(float, row.split()) for name, row in TABLE_2.items()})
    table.insert(0, "Subject", range(1, 21))
    if style == "plain":
        text = table.to_csv(index=False)
    else:
        body = table.to_csv(index=False, sep=";", decimal=",")
        text = f"Table 2\n\n{body}Average;74,38 ± 14,55;66,88;81,25;82,75\n"
    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    result = json.loads(cli("compare", tmp_path / "table.csv", "--json").out)
    methods = result["methods"].values()
    assert [m["mean"] for m in methods] == pytest.approx([74.375, 66.875, 81.25, 82.75])
    assert [m["sd"] for m in methods] == pytest.approx([14.55, 8.19, 9.48, 5.31], abs=0.006)
    pairs = {(pair["a"], pair["b"]): pair for pair in result["pairs"]}
    expected = {
        ("face", "sum"): 0.0377,
        ("face", "rules"): 0.0162,
        ("face", "eeg"): 0.0692,
        ("sum", "rules"): 0.2396,
        ("eeg", "sum"): 0,
        ("eeg", "rules"): 0,
    }
    assert {k: p["p_paired_t"] for k, p in pairs.items()} == pytest.approx(expected, abs=1e-4)
    assert pairs["face", "rules"]["p_holm"] == pytest.approx(4 * 0.0162, abs=1e-3)
    wilcoxon = stats.wilcoxon(table["face"], table["sum"]).pvalue
    assert pairs["face", "sum"]["p_wilcoxon"] == pytest.approx(wilcoxon)


def test_compare_pairs_only_the_subjects_that_have_both():
    table = pd.DataFrame({"a": [1, 2, 4, np.nan], "b": [2, 5, 5, 9], "c": [2, 5, 5, 9]})
    table["remarks"] = ["tired", "", "", "left early"]
    first, _, same = mienwave.compare(table)["pairs"]
    assert first["p_paired_t"] == pytest.approx(stats.ttest_rel([1, 2, 4], [2, 5, 5]).pvalue)
    assert same["p_paired_t"] == same["p_wilcoxon"] == 1


def test_compare_ignores_a_first_column_of_remarks():
    table = pd.DataFrame({"remarks": ["tired", "", ""], "a": [1, 2, 4], "b": [2, 5, 5]})
    assert list(mienwave.compare(table)["methods"]) == ["a", "b"]
