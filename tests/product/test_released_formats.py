"""Files written by a release must open in every later one. All fixtures are simulated.

``<model>.csv`` holds the released code's predictions for the first trial from all signals, and
``<model>_eeg.csv`` those for the whole recording from the EEG alone. ``<model>_face.csv`` holds
those from ``face_track.npz``, which involve no image processing.
"""

import json
import shutil
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

import mienwave
from mienwave.eeg import covariance
from mienwave.eeg.covariance import DEFAULT_SPECTRAL_SETTINGS
from mienwave.eeg.spectrum import BANDS
from mienwave.errors import InputError
from mienwave.face.track import FaceTrack
from mienwave.io.samples import Eeg
from mienwave.models import migration, storage
from mienwave.models.inference import EXTRACTOR_TYPES
from mienwave.models.registry import RECIPES, get_recipe_class

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1, FORMAT_2 = FIXTURES / "format1", FIXTURES / "format2"
MODEL_PATHS = sorted(FIXTURES.glob("format*/*.model"))
MARKER_RECIPES = ("markers", "aguinaga2021")
EEG_MODEL_PATHS = [path for path in MODEL_PATHS if path.stem not in MARKER_RECIPES]
CALIBRATABLE_MODEL_PATHS = [path for path in EEG_MODEL_PATHS if path.stem != "huang2017"]
#: Predictions are rounded to 1e-6, and float32 sums differ between BLAS builds.
NUMERIC_TOLERANCE = 2e-5
#: The fixtures come from OpenCV 4, whose warpAffine interpolates differently from OpenCV 5's.
#: That moves probabilities by up to 0.033, and ratings on the 1-9 scale by up to 0.42.
FACE_TOLERANCE, FACE_RATING_TOLERANCE = 0.05, 0.5


def parametrize_models(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}-{p.stem}")


def get_first_trial_signals(path):
    return mienwave.load_study(path.parent / "study").trials[0].signals


def assert_predictions_match(actual, expected, tolerance, max_mismatch_count=0):
    assert expected["emotion"].notna().any()
    assert actual["used"].tolist() == expected["used"].tolist()
    columns = expected.select_dtypes("number").columns
    matches = np.isclose(
        actual[columns].astype(float), expected[columns], rtol=0, atol=tolerance, equal_nan=True
    )
    assert (~matches.all(axis=1)).sum() <= max_mismatch_count, actual[columns] - expected[columns]


def assert_eeg_predictions_match(path):
    signals = get_first_trial_signals(path)
    actual = mienwave.predict(path, eeg=signals.eeg, eeg_start=signals.eeg_start)
    expected = pd.read_csv(path.with_name(f"{path.stem}_eeg.csv"))
    assert_predictions_match(actual, expected, NUMERIC_TOLERANCE)


def assert_first_trial_predictions_match(path):
    signals = get_first_trial_signals(path)
    other_signals = {
        "further_signal": {"gsr_table": path.parent / "study/s01/gsr1.csv"},
        "on_windows": {},
    }.get(path.stem, {"video": signals.video})
    actual = mienwave.predict(path, eeg=signals.eeg, eeg_start=signals.eeg_start, **other_signals)
    # The marker recipes take only the onsets from the video, and their scores from the EEG.
    uses_face_scores = "video" in other_signals and path.stem not in MARKER_RECIPES
    face_tolerance = FACE_RATING_TOLERANCE if path.stem == "rating" else FACE_TOLERANCE
    tolerance = face_tolerance if uses_face_scores else NUMERIC_TOLERANCE
    if path.parent == FORMAT_1 and path.stem in RECIPES:
        tolerance = max(tolerance, 1e-4)  # These files have four decimals.
    # This recipe's scores are hard votes, of which one in eight differs under OpenCV 5.
    max_mismatch_count = int(path.stem == "huang2017")
    expected = pd.read_csv(path.with_suffix(".csv"))
    assert_predictions_match(actual[:8], expected, tolerance, max_mismatch_count)


def assert_face_track_predictions_match(name):
    model = mienwave.load_model(FORMAT_2 / f"{name}.model")
    with np.load(FORMAT_2 / "face_track.npz") as arrays:
        track = FaceTrack(**arrays)
    actual = pd.DataFrame(
        [model.predict_window(None, track, stop=stop).to_row() for stop in range(1, 9)]
    )
    assert_predictions_match(actual, pd.read_csv(FORMAT_2 / f"{name}_face.csv"), NUMERIC_TOLERANCE)


def iterate_objects(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iterate_objects(item)
    elif is_dataclass(value) or isinstance(value, BaseEstimator):
        yield value
        yield from iterate_objects(vars(value))


@pytest.fixture(scope="module")
def held_out_studies(tmp_path_factory):
    """Return a study for each format that its models do not exclude as training data."""
    directory = shutil.copytree(FORMAT_1 / "study", tmp_path_factory.mktemp("format1") / "study")
    trials = pd.read_csv(directory / "trials.csv")
    trials.assign(subject="s02").to_csv(directory / "trials.csv", index=False)
    return {FORMAT_1: directory, FORMAT_2: FORMAT_2 / "held_out"}


def test_fixtures_contain_every_storable_class():
    models = [mienwave.load_model(path) for path in MODEL_PATHS]
    recipes = [get_recipe_class(name) for name in RECIPES]
    expected = {
        *EXTRACTOR_TYPES,
        *recipes,
        *(part for recipe in recipes for part in recipe.stored_types),
    }
    assert expected <= set(map(type, iterate_objects(models)))


@parametrize_models(EEG_MODEL_PATHS)
def test_eeg_predictions_match_the_release(path):
    assert_eeg_predictions_match(path)


@parametrize_models(MODEL_PATHS)
def test_predictions_from_all_signals_match_the_release(path):
    assert_first_trial_predictions_match(path)


@pytest.mark.parametrize("name", ["default", "rating", "estimator"])
def test_face_track_predictions_match_the_release(name):
    assert_face_track_predictions_match(name)


def test_raw_windows_match_the_release():
    """No storable estimator learns from raw windows, so the fixture's scores are constant."""
    extractor = mienwave.load_model(FORMAT_2 / "on_windows.model").inputs["eeg"]
    with np.load(FORMAT_2 / "on_windows_features.npz") as arrays:
        features = extractor(Eeg(arrays["samples"], 128.0, ("F3", "F4", "Fz", "O1")))
        np.testing.assert_allclose(features.tables["windows"].values, arrays["windows"], atol=1e-3)


@parametrize_models([FORMAT_1 / "default.model", FORMAT_2 / "default.model"])
def test_eeg_comparison_detects_doubled_covariance_shrinkage(path, monkeypatch):
    compute_features = covariance._shrink_and_project
    monkeypatch.setattr(
        covariance,
        compute_features.__name__,
        lambda matrices, shrinkage: compute_features(matrices, 2 * shrinkage),
    )
    with pytest.raises(AssertionError):
        assert_eeg_predictions_match(path)


@parametrize_models(MODEL_PATHS)
def test_inspect_describes_the_model(path):
    description = mienwave.inspect(path)
    assert description["recipe"] == (path.stem if path.stem in RECIPES else "default")
    assert description["problems"] == []
    assert bool(description["estimators"]) == (path.stem in ("estimator", "on_windows"))


@parametrize_models(MODEL_PATHS)
def test_evaluate_scores_the_model_on_another_study(path, held_out_studies):
    result = mienwave.evaluate(held_out_studies[path.parent], model=path, jobs=1)
    # The release scores as many: the others have no marker, or fail the model's passband check.
    expected_count = {
        (FORMAT_1, "default"): 2,
        (FORMAT_1, "estimator"): 2,
        (FORMAT_1, "markers"): 2,
        (FORMAT_2, "markers"): 3,
        (FORMAT_2, "aguinaga2021"): 3,
    }.get((path.parent, path.stem), 4)
    assert result["methods"]["eeg"]["n_trials"] >= expected_count


@parametrize_models(CALIBRATABLE_MODEL_PATHS)
def test_train_calibrates_the_model_and_saves_the_current_format(path, held_out_studies, tmp_path):
    output_path = tmp_path / "calibrated.model"
    mienwave.train(held_out_studies[path.parent], output_path, from_model=path, jobs=1)
    with zipfile.ZipFile(output_path) as archive:
        index = json.loads(archive.read("model.json"))
    assert index["format"] == storage.FORMAT
    assert dict(index["content"]["dict"])["version"] == mienwave.__version__
    assert mienwave.inspect(output_path)["calibrated_from"]


@parametrize_models(MODEL_PATHS)
def test_migrated_objects_store_every_field(path):
    """A field that a migration omits would silently take the current default."""
    model = mienwave.load_model(path)
    for instance in iterate_objects([*vars(model).values()]):
        if isinstance(instance, BaseEstimator):
            assert set(instance.get_params(deep=False)) <= set(vars(instance))
        else:
            assert set(vars(instance)) == {field.name for field in fields(instance)}


def test_changed_defaults_do_not_change_predictions(monkeypatch):
    def double_number(value):
        return 2 * value if type(value) in (int, float) else value

    for stored_type in EXTRACTOR_TYPES:
        for field in fields(stored_type):
            if type(field.default) in (int, float):
                monkeypatch.setattr(stored_type, field.name, 2 * field.default)
        initializer = stored_type.__init__
        defaults = tuple(map(double_number, initializer.__defaults__ or ()))
        keywords = {k: double_number(v) for k, v in (initializer.__kwdefaults__ or {}).items()}
        monkeypatch.setattr(initializer, "__defaults__", defaults)
        monkeypatch.setattr(initializer, "__kwdefaults__", keywords)
    monkeypatch.setitem(BANDS, "gamma2", (41, 55))
    for name, value in {
        "power_bands": tuple(BANDS.items()),
        "covariance_bands": (("theta", (3, 8)), ("gamma", (31, 55))),
        "covariance_shrinkage": 0.2,
    }.items():
        monkeypatch.setitem(vars(DEFAULT_SPECTRAL_SETTINGS), name, value)

    for directory in (FORMAT_1, FORMAT_2):
        for name in RECIPES:
            assert_first_trial_predictions_match(directory / f"{name}.model")
        assert_eeg_predictions_match(directory / "default.model")
    assert_face_track_predictions_match("default")


@pytest.fixture
def renamed_extractor(monkeypatch):
    """Rename the class of the band power extractor and raise its version, as a release might."""
    extractor_type = type(mienwave.load_model(FORMAT_2 / "default.model").inputs["eeg"])
    original_name = extractor_type.__name__
    monkeypatch.setattr(extractor_type, "version", extractor_type.version + 1)
    extractor_type.__name__ = "RenamedExtractor"
    yield extractor_type
    extractor_type.__name__ = original_name


def test_migration_renames_a_class_and_raises_its_version(renamed_extractor, monkeypatch):
    with pytest.raises(InputError, match="KeyError"):
        mienwave.load_model(FORMAT_2 / "default.model")
    monkeypatch.setitem(migration.RENAMED_CLASSES, "Spectra", "RenamedExtractor")
    with pytest.raises(InputError, match="RenamedExtractor"):
        mienwave.load_model(FORMAT_2 / "default.model")
    monkeypatch.setitem(migration.RAISED_VERSIONS, "Spectra", renamed_extractor.version)

    for path in MODEL_PATHS:
        mienwave.load_model(path)
    for directory in (FORMAT_1, FORMAT_2):
        assert_eeg_predictions_match(directory / "default.model")


@pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2], ids=lambda path: path.name)
def test_migration_renames_attributes(directory, monkeypatch):
    new_names = {"window": "renamed_window", "segment_s": "renamed_segment"}
    monkeypatch.setitem(migration.RENAMED_ATTRIBUTES, "Spectra", new_names)
    state = vars(mienwave.load_model(directory / "huang2017.model").inputs["eeg"])
    assert (state["renamed_window"], state["renamed_segment"]) == (0.5, 4.0)
    assert new_names.keys().isdisjoint(state)


@parametrize_models(MODEL_PATHS)
def test_migrated_model_is_saved_and_loads_again(path, tmp_path):
    model = mienwave.load_model(path)
    model.save(tmp_path / "model")
    reloaded = mienwave.load_model(tmp_path / "model")
    assert (reloaded.inputs, reloaded.classes) == (model.inputs, model.classes)
    assert reloaded.recipe.issues_ == model.recipe.issues_


def test_stored_notes_become_issues():
    issue = mienwave.load_model(FORMAT_2 / "huang2017.model").recipe.issues_[0]
    assert (issue.code, issue.message) == ("stored_model_note", "The EEG channel is Fz.")


@pytest.mark.parametrize("recipe", RECIPES)
def test_format_1_model_uses_its_original_face_network(recipe):
    settings = mienwave.load_model(FORMAT_1 / f"{recipe}.model").face_settings
    assert settings.network == "ferplus-1" or settings.keep == ("crops",)


@pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2], ids=lambda path: path.name)
def test_released_result_opens_and_new_results_have_all_its_keys(directory, tmp_path):
    released = mienwave.load_result(directory / "result")
    current = mienwave.evaluate(directory / "study", tmp_path, detector="haar", jobs=1)
    assert released["format"] == 1
    assert "balanced accuracy" in repr(released)
    assert set(released.summary) <= set(current.summary)
    assert set(released["methods"]["fused"]) <= set(current["methods"]["fused"])
    assert released.predictions["truth"].tolist() == current.predictions["truth"].tolist()
    reloaded = mienwave.load_result(tmp_path).predictions
    pd.testing.assert_frame_equal(reloaded, current.predictions, check_dtype=False)


@pytest.mark.parametrize(
    ("directory", "trial_count"), [(FORMAT_1, 7), (FORMAT_2, 4)], ids=["format1", "format2"]
)
def test_recorded_session_opens_and_evaluates(directory, trial_count):
    study_directory = directory / "experiment" / "study"
    assert mienwave.inspect(study_directory)["kind"] == "study"
    result = mienwave.evaluate(study_directory, detector="haar", jobs=1)
    assert result["methods"]["eeg"]["n_trials"] == trial_count
    assert result["methods"]["face"]["n_trials"] == trial_count
