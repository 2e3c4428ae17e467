from itertools import islice

import numpy as np
import pandas as pd
import pytest

import mienwave
from mienwave.extraction.derived.valence_score import compute_valence_score
from mienwave.labels import EXPRESSIONS
from mienwave.models.signal_model import SignalModel

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")

NEGATIVE_EXPRESSIONS = [n for n in EXPRESSIONS if n not in ("neutral", "happiness", "surprise")]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    options = {"subjects": 2, "trials": 4, "duration": 3, "emotions": ("happiness", "sadness")}
    directory = tmp_path_factory.mktemp("valence") / "study"
    return mienwave.simulate(directory, eeg=None, face=3, jobs=1, **options)


@pytest.mark.parametrize("negative", NEGATIVE_EXPRESSIONS)
def test_only_the_largest_negative_score_is_subtracted(negative):
    base = {name: np.array([0.02, np.nan]) for name in EXPRESSIONS}
    base["happiness"][0], base[negative][0], base["surprise"][0] = 0.3, 0.2, 0.4
    np.testing.assert_allclose(compute_valence_score(base), [0.1, np.nan])


def test_features_has_the_mean_of_each_window(study):
    table = mienwave.features(study, detector="haar", fps=1, jobs=1).dropna(subset="face_fear")
    negative = table[[f"face_{name}" for name in NEGATIVE_EXPRESSIONS]].max(axis=1)
    assert len(table)
    expected = table["face_happiness"] - negative  # A window holds one frame.
    np.testing.assert_allclose(table["face_valence_score"], expected, atol=1e-6)


def test_contrast_separates_happiness_from_sadness(study, tmp_path):
    mienwave.contrast(study, output=tmp_path / "out", detector="haar", fps=10, jobs=1)
    trials = pd.read_csv(tmp_path / "out" / "measures.csv")
    means = trials.groupby("emotion")["face_valence_score"].mean()
    assert means["happiness"] > 0 > means["sadness"]


def test_evaluate_fits_it_as_a_column(study, monkeypatch):
    fitted_columns, fit_held_out = set(), SignalModel.fit_held_out

    def record_columns(model, trials, *arguments):
        fitted_columns.update(n for tables in trials for t in tables.values() for n in t.names)
        return fit_held_out(model, trials, *arguments)

    monkeypatch.setattr(SignalModel, "fit_held_out", record_columns)
    mienwave.evaluate(study, split="subject", detector="haar", jobs=1)
    assert "valence_score" in fitted_columns


def test_live_has_it_in_each_row(study):
    trial = next(trial for trial in study.trials if trial.columns["emotion"] == "happiness")
    with mienwave.live(video=trial.signals.video, detector="haar") as recognition:
        rows = pd.DataFrame(islice(recognition, 3)).dropna(subset="happiness")
    assert len(rows)
    # The mean of a maximum lies between the maximum and the sum of the means.
    negative = rows[NEGATIVE_EXPRESSIONS]
    largest = rows["happiness"] - rows["valence_score"]
    assert largest.between(negative.max(axis=1) - 1e-6, negative.sum(axis=1) + 1e-6).all()
