import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from mienwave.eeg.spectrum import BANDS
from mienwave.extraction.tables import TableExtractor
from mienwave.face import eigenfaces
from mienwave.face.eigenfaces import EigenfaceNetwork, search_grid
from mienwave.io.samples import FeatureTable
from mienwave.papers.huang2017.recipe import Huang2017, find_nearest_to_fz
from mienwave.papers.huang2017.svm import WindowSvm


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [WindowSvm(), EigenfaceNetwork(n_units=10)])
def test_estimators_pass_sklearn_checks(estimator, monkeypatch):
    monkeypatch.setattr(eigenfaces, "_GRADIENT_STEPS", 100)
    results = check_estimator(estimator, on_fail=None)
    assert [r["check_name"] for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        (["Cz", "F3", "Fz"], "Fz"),
        (["TP9", "AF7", "TP10"], "AF7"),
        (["Cz", "Fp1"], "Fp1"),
        (["O1", "Cz"], "Cz"),
        (["EXG 1", "EXG 2"], "EXG 1"),
    ],
)
def test_channel_is_fz_or_nearest_frontal_electrode(channels, expected):
    assert find_nearest_to_fz(channels) == expected


def test_grid_search_selects_only_working_parameters(monkeypatch):
    rng = np.random.default_rng(0)
    trials = np.repeat(np.arange(24), 5)
    y = trials % 2
    X = rng.normal(size=(120, 6)) * [3, 0.1, 0.1, 0.1, 0.1, 0.1]
    X[:, 1] += y  # The class lies in the second component.
    monkeypatch.setattr(eigenfaces, "PARAMETER_GRID", {"n_components": (1, 3), "rate": (1e-7, 0.5)})
    best = search_grid(EigenfaceNetwork(n_units=8), X, y, trials, trials)
    assert (best.n_components, best.rate) == (3, 0.5)


def test_table_baseline_rows_are_excluded():
    values = np.repeat([[1.0], [1.0], [100.0], [100.0]], len(BANDS), axis=1)
    table = FeatureTable(np.array([-2.0, -1, 0, 1]), values, tuple(BANDS))
    example = Huang2017().make_example({"eeg_table": TableExtractor("eeg_table")(table)})
    np.testing.assert_allclose(example.signals["eeg"].arrays["table"], np.full((2, 8), 20))
