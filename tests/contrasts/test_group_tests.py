"""The vectorised statistics and designs, compared with SciPy and MNE."""

import mne
import numpy as np
import pandas as pd
import pytest
from mne.stats import f_mway_rm, permutation_cluster_1samp_test, permutation_t_test
from numpy.testing import assert_allclose
from scipy import stats

from mienwave.contrasts.design import ALL_CONDITIONS, ContrastDesign
from mienwave.stats.linear_models import (
    OneSampleTTest,
    RegressionTest,
    RepeatedMeasuresAnova,
    WelchAnova,
    WelchTTest,
)
from mienwave.stats.multiple_comparisons import (
    compute_min_p_value,
    correct_p_values,
    run_cluster_test,
)


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def add_missing_values(values):
    values[0, ..., 1] = values[-1, ..., 2] = np.nan
    return values


def assert_same_t(actual, expected):
    interval = expected.confidence_interval()
    columns = {"statistic": expected.statistic, "p_value": expected.pvalue, "df": expected.df}
    for name, values in (columns | {"low": interval.low, "high": interval.high}).items():
        assert_allclose(actual[name], values, rtol=1e-8, err_msg=name)


def test_one_sample_matches_scipy():
    values = add_missing_values(make_noise(9, 4) + 0.5)
    actual = OneSampleTTest(values).compute_summary()
    assert_same_t(actual, stats.ttest_1samp(values, 0, nan_policy="omit"))
    assert_allclose(actual["effect_size"], np.nanmean(values, 0) / np.nanstd(values, 0, ddof=1))


def test_two_groups_match_scipy():
    values, labels = add_missing_values(1e4 + make_noise(12, 4)), np.repeat([0, 1], [5, 7])
    a, b = values[:5], values[5:]
    actual = WelchTTest(values, labels).compute_summary()
    assert_same_t(actual, stats.ttest_ind(a, b, equal_var=False, nan_policy="omit"))
    student = stats.ttest_ind(a[:, 0], b[:, 0]).statistic
    assert actual["effect_size"][0] == pytest.approx(student * np.sqrt(1 / 5 + 1 / 7))


def test_several_groups_match_scipy():
    labels = np.repeat([0, 1, 2], [4, 6, 7])
    values = add_missing_values(make_noise(17, 4) * (1 + labels[:, None]))
    groups = [values[labels == k] for k in range(3)]
    expected = stats.f_oneway(*groups, equal_var=False, nan_policy="omit")
    actual = WelchAnova(values, labels).compute_summary()
    assert_allclose([actual["statistic"], actual["p_value"]], [expected.statistic, expected.pvalue])


def test_repeated_measures_match_mne_and_epsilon_follows_its_definition():
    values = make_noise(10, 3, 4) * [[1], [1], [4]] + 10 * make_noise(10, 1, 4, seed=1)
    actual = RepeatedMeasuresAnova(values).compute_summary()
    assert_allclose(actual["statistic"], f_mway_rm(values, [3], "A")[0])
    centring = np.eye(3) - 1 / 3
    eigenvalues = np.linalg.eigvalsh(centring @ np.cov(values[..., 0].T) @ centring)
    df = eigenvalues.sum() ** 2 / np.square(eigenvalues).sum()
    assert actual["p_value"][0] == pytest.approx(stats.f.sf(actual["statistic"][0], df, 9 * df))
    values[0, 1, 0] = np.nan
    complete_case_f = RepeatedMeasuresAnova(values).compute_summary()["statistic"][0]
    assert complete_case_f == pytest.approx(f_mway_rm(values[1:], [3], "A")[0][0])


def test_regression_matches_scipy():
    ratings, values = make_noise(11, seed=1) + 5, add_missing_values(make_noise(11, 4))
    actual = RegressionTest(values, ratings).compute_summary()
    expected = stats.linregress(ratings[1:], values[1:, 1])
    values = [actual[name][1] for name in ("difference", "effect_size", "p_value", "high")]
    high = expected.slope + stats.t.ppf(0.975, 8) * expected.stderr
    assert_allclose(values, [expected.slope, expected.rvalue, expected.pvalue, high])


def test_max_t_correction_matches_scipy_and_mne():
    values = make_noise(9, 6) + np.linspace(0, 1.5, 6)
    (actual,) = correct_p_values([OneSampleTTest(values)], 1000, 0)
    null = stats.permutation_test(
        (values,),
        lambda x, axis: np.abs(stats.ttest_1samp(x, 0, axis=axis).statistic),
        permutation_type="samples",
    )
    null_maxima = null.null_distribution.max(axis=1, keepdims=True)
    assert_allclose(actual, (null_maxima >= null.statistic - 1e-9).mean(axis=0))
    assert_allclose(actual, permutation_t_test(values, "all", verbose=False)[1], atol=1.01 / 256)


def test_corrected_p_of_groups_matches_scipy():
    values, labels = make_noise(9, 3), np.array([0, 1, 1, 0, 0, 1, 0, 1, 1])
    values[labels == 0, 0] += 2
    null = stats.permutation_test(
        (values[labels == 0], values[labels == 1]),
        lambda a, b, axis: np.abs(stats.ttest_ind(a, b, axis=axis, equal_var=False).statistic),
    )
    null_maxima = null.null_distribution.max(axis=1, keepdims=True)
    (actual,) = correct_p_values([WelchTTest(values, labels)], 1000, 0)
    assert_allclose(actual, (null_maxima >= null.statistic - 1e-9).mean(axis=0))


def test_clusters_match_mne():
    values = make_noise(10, 30)
    values[:, 5:11] += 1.3
    values[:, 20:23] -= 1.2
    actual = run_cluster_test(OneSampleTTest(values), 1000, 0)
    with mne.utils.use_log_level("error"):
        t, clusters, p, _ = permutation_cluster_1samp_test(values, n_permutations="all")
    expected = sorted(
        (indices[0], indices[-1], t[indices].sum(), p)
        for (indices,), p in zip(clusters, p, strict=True)
    )
    assert len(actual) > 1
    assert_allclose(actual.to_numpy()[:, :3], np.array(expected)[:, :3])
    assert_allclose(actual["p_corrected"], np.array(expected)[:, 3], atol=1.01 / 512)


@pytest.mark.parametrize(
    "test",
    [
        OneSampleTTest(100 + make_noise(5, 1)),
        WelchTTest(make_noise(6, 1) + 99 * (np.arange(6)[:, None] > 2), np.repeat([0, 1], 3)),
        WelchTTest(make_noise(7, 1) + 99 * (np.arange(7)[:, None] > 2), np.repeat([0, 1], [3, 4])),
    ],
)
def test_extreme_effect_reaches_min_p_value(test):
    assert correct_p_values([test], 1000, 0)[0, 0] == pytest.approx(compute_min_p_value(test))


def run_design(subjects, labels, values, conditions=(), **columns):
    trials = pd.DataFrame({"subject": subjects, "label": labels, **columns})
    design = ContrastDesign.from_trials("by", trials, conditions)
    return design, design.run_tests(pd.DataFrame(values), 2000)


def test_trials_are_averaged_within_subjects():
    subjects, labels = np.repeat(np.arange(7), 30), np.tile(["a", "b", "b"], 70)
    values = make_noise(210) + np.repeat(make_noise(7, seed=1), 30) * (labels == "a")
    _, table = run_design(subjects, labels, {"m": values}, ("a", "b"))
    means = pd.Series(values).groupby([subjects, labels]).mean().unstack()
    expected = stats.ttest_rel(means["a"], means["b"])
    assert table["n_people"][0] == 7
    assert_allclose(table.loc[0, ["statistic", "p_value"]].tolist(), expected, rtol=1e-5)


def test_slopes_are_fitted_within_subjects():
    subjects = np.repeat(np.arange(8), 6)
    ratings = subjects + np.tile(np.arange(6.0), 8) / 6
    values = (
        10 * subjects - 2 * ratings + make_noise(48) / 10
    )  # The between-subject slope is positive.
    _, table = run_design(subjects, ratings, {"m": values})
    slopes = [stats.linregress(ratings[subjects == s], values[subjects == s])[0] for s in range(8)]
    assert table["difference"][0] == pytest.approx(np.mean(slopes))
    assert table["p_value"][0] == pytest.approx(stats.ttest_1samp(slopes, 0).pvalue)


def test_rating_constant_within_subjects_is_regressed_between_them():
    ratings, values = make_noise(9), make_noise(9, seed=1)
    _, table = run_design(np.repeat(range(9), 3), ratings.repeat(3), {"m": values.repeat(3)})
    assert table["p_value"][0] == pytest.approx(stats.pearsonr(ratings, values).pvalue, rel=1e-5)


def test_between_design_has_omnibus_test_and_excludes_misassigned_trial():
    labels = np.repeat(list("abc"), 12)
    labels[0] = "c"
    design, table = run_design(np.repeat(range(12), 3), labels, {"m": make_noise(36)}, tuple("abc"))
    assert design.misassigned_trials == (0,)
    assert table["a"].tolist() == [ALL_CONDITIONS, "a", "a", "b"]
    assert table["n_people"].tolist() == [12, 8, 8, 8]


def test_single_subject_design_uses_blocks_as_samples():
    blocks = np.repeat(range(6), 10)
    labels = np.where(blocks % 2, "a", "b")
    design, table = run_design("p", labels, {"m": make_noise(60)}, ("a", "b"), block=blocks)
    assert table.loc[0, ["n_people", "n_units"]].tolist() == [1, 6]
    assert design.compute_min_p_value(pd.DataFrame({"m": make_noise(60)})) == pytest.approx(0.1)


@pytest.mark.parametrize("design", ["paired", "groups", "slopes", "regression"])
def test_constant_or_missing_measure_is_untested_and_does_not_affect_others(design):
    subjects = np.repeat(np.arange(12), 7)
    codes = np.arange(84) % 3 if design in ("paired", "slopes") else subjects % 3
    conditions = tuple("abc") if design in ("paired", "groups") else ()
    labels = np.array(conditions)[codes] if conditions else codes + 0.1
    values = {"real": make_noise(84) + codes, "flat": np.float32(0.1), "absent": np.nan}
    _, table = run_design(subjects, labels, values, conditions)
    _, single_table = run_design(subjects, labels, {"real": values["real"]}, conditions)
    assert table.query("measure != 'real'")[["p_value", "p_corrected"]].isna().all(axis=None)
    assert_allclose(table["p_corrected"][: len(single_table)], single_table["p_corrected"])
