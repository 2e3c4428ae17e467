import io
import zipfile

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import ensemble
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from studies import read_trial_table, simulate_study

import mienwave
from mienwave import InputError
from mienwave.models.estimator_storage import (
    deserialize_estimator,
    predict_probe_rows,
    serialize_estimator,
)
from mienwave.recipes import Default

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    settings = {"subjects": 1, "trials": 4, "emotions": ("fear", "neutral"), "channels": 2}
    return read_trial_table(
        simulate_study(
            tmp_path_factory.mktemp("s"), face=None, face_table=False, duration=24, **settings
        )
    )


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestClassifier(3),
        ensemble.GradientBoostingClassifier(n_estimators=3),
        ensemble.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2),
        MLPClassifier((4,), max_iter=5),
        make_pipeline(SelectKBest(k=3), GridSearchCV(SVC(), {"C": [1, 2]}, cv=2)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_custom_estimator_predicts_identically_after_saving(study, estimator, tmp_path):
    fitted = mienwave.train(study, tmp_path / "model", recipe=Default(eeg=estimator), jobs=1)
    before, after = (mienwave.predict(m, eeg=study["eeg"][0]) for m in (fitted, tmp_path / "model"))
    pd.testing.assert_frame_equal(before, after)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (make_pipeline(FunctionTransformer(lambda rows: rows), SVC()), "lambda"),
        (KNeighborsClassifier(algorithm="kd_tree"), "algorithm='brute'"),
    ],
)
def test_unsavable_estimator_is_rejected_before_extraction(
    study, estimator, message, tmp_path, monkeypatch
):
    monkeypatch.delattr("mienwave.api.train.train_model")
    with pytest.raises(InputError, match=message):
        mienwave.train(study, tmp_path / "model", recipe=Default(eeg=estimator))


def edit_schema(data, *replacements):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(result, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            for old, new in replacements if name == "schema.json" else ():
                content = content.replace(old.encode(), new.encode())
            target.writestr(name, content)
    return result.getvalue()


def test_estimator_of_other_sklearn_version_loads_only_if_probe_matches():
    fitted = LogisticRegression().fit(X, Y)
    probe = predict_probe_rows(fitted)
    other_version = edit_schema(serialize_estimator(fitted), (sklearn.__version__, "9.1.0"))
    loaded = deserialize_estimator(other_version, probe, "file")
    assert loaded.predict(X).tolist() == fitted.predict(X).tolist()
    for data, expected in (
        (edit_schema(other_version, ('"coef_"', '"slopes_"')), None),
        (other_version, 1 - probe),
    ):
        with pytest.raises(InputError, match=r"pip install scikit-learn==9\.1\.0"):
            deserialize_estimator(data, expected, "file")


@pytest.mark.parametrize("links", ["children_left", "feature"])
def test_tree_with_out_of_bounds_index_is_rejected(links):
    forest = ensemble.RandomForestClassifier(2, random_state=0).fit(X, Y)
    getattr(forest.estimators_[1].tree_, links)[0] = 10**6
    with pytest.raises(ValueError, match="out of bounds"):
        deserialize_estimator(serialize_estimator(forest), None, "file")
