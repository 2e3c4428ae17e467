import warnings

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mienwave.evaluation import metrics


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("classes", ["ab", "abcd"])
def test_auc_is_mean_of_one_vs_rest_areas(classes, seed):
    rng, classes = np.random.default_rng(seed), list(classes)
    y_true = np.array(classes + rng.choice(classes[:2], 30, p=[0.8, 0.2]).tolist())
    scores = rng.multinomial(5, np.ones(len(classes)) / len(classes), len(y_true)) / 5
    y_pred = np.array(classes)[scores.argmax(axis=1)]
    area = roc_auc_score(y_true, scores if classes[2:] else scores[:, 1], multi_class="ovr")
    computed = metrics.compute_classification_metrics(y_true, y_pred, scores, classes)
    assert computed["auc"] == pytest.approx(area)


def test_kappa_and_auc_are_undefined_for_single_class():
    y_true, classes = np.array(["a", "a"]), ["a", "b"]
    with warnings.catch_warnings(action="error"):
        computed = metrics.compute_classification_metrics(y_true, y_true, np.eye(2), classes)
    assert computed == {"macro_f1": 1, "kappa": None, "auc": None}
