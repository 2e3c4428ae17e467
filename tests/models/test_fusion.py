import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from mienwave import InputError
from mienwave.models.fusion import fit_logit_weights
from mienwave.models.ridge import PENALTIES, fit_ridge_path
from mienwave.papers.huang2017.fusion_rules import (
    PAPER_RULES,
    apply_production_rule,
    apply_sum_rule,
    normalize_scores,
    read_rules,
)

TABLE_1 = [
    ("happiness", "strong", "happiness"),
    ("happiness", "moderate", "happiness"),
    ("happiness", "weak", "neutral"),
    ("neutral", "strong", "happiness"),
    ("neutral", "moderate", "neutral"),
    ("neutral", "weak", "neutral"),
    ("sadness", "strong", "fear"),
    ("sadness", "moderate", "sadness"),
    ("sadness", "weak", "sadness"),
    ("fear", "strong", "fear"),
    ("fear", "moderate", "fear"),
    ("fear", "weak", "sadness"),
]


def test_production_rules_equal_published_table():
    assert [(e, i, apply_production_rule(PAPER_RULES, e, i)) for e, i, _ in TABLE_1] == TABLE_1


def test_read_rules_normalizes_labels_and_requires_every_rule(tmp_path):
    rows = [";".join(row).replace("happiness", "Happy").upper() for row in TABLE_1]
    (tmp_path / "rules.csv").write_text("\n".join(["Emotion;Intensity;Result", *rows]))
    assert read_rules(tmp_path / "rules.csv") == PAPER_RULES
    (tmp_path / "rules.csv").write_text("\n".join(["Emotion;Intensity;Result", *rows[1:]]))
    with pytest.raises(InputError, match="no rule for happiness, strong"):
        read_rules(tmp_path / "rules.csv")


def test_sum_rule_adds_normalised_scores():
    face, eeg = np.array([[0.5, 0.4, 0.1]]), np.array([[-3.0, 0.0, 1.0]])
    np.testing.assert_allclose(normalize_scores(face), [[1, 0.75, 0]])
    scores, winner = apply_sum_rule(face, eeg)
    np.testing.assert_allclose(scores, [[0.5, 0.75, 0.5]])
    assert winner.tolist() == [1]


def test_sum_rule_breaks_ties_by_margin():
    face = np.array([[0.9, 0.1], [0.55, 0.45], [np.nan, np.nan]])
    eeg = np.array([[-0.1, 0.1], [-1, 1], [-1, 1]])
    assert apply_sum_rule(face, eeg)[1].tolist() == [0, 1, 1]


def test_logit_weights_equal_logistic_regression():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    margins = (2 * y - 1) * np.array([[1.0], [0.4]]) + rng.normal(size=(2, 400))
    logits = np.stack([-margins / 2, margins / 2], axis=-1)
    expected = (
        LogisticRegression(alpha=1e-9, fit_intercept=False, tol=1e-9).fit(margins.T, y).coef_[0]
    )
    actual = fit_logit_weights(logits, np.eye(2)[y], np.ones(400))
    np.testing.assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.parametrize("feature_count", [3, 60])
def test_held_out_ridge_scores_equal_refit_without_each_group(feature_count):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(6), [1, 2, 2, 5, 8, 12])
    weights = rng.dirichlet(np.full(30, 5))
    X, Y = rng.normal(size=(30, feature_count)), rng.normal(size=(30, 2))
    X, Y = X - weights @ X, Y - weights @ Y
    path = fit_ridge_path(X, Y, weights, groups)
    for index, penalty in enumerate(PENALTIES * (weights @ X**2).mean()):
        full_fit = Ridge(penalty).fit(X, Y, weights)
        np.testing.assert_allclose(path.coefficients[index], full_fit.coef_.T, atol=1e-8)
        for group in range(6):
            is_held_out = groups == group
            refit = Ridge(penalty).fit(X[~is_held_out], Y[~is_held_out], weights[~is_held_out])
            expected = refit.predict(X[is_held_out]) - np.average(
                Y[~is_held_out], 0, weights[~is_held_out]
            )
            np.testing.assert_allclose(path.held_out[index, is_held_out], expected, atol=1e-7)
