"""Every recipe option is applied or rejected, and the methods text describes what ran."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.svm import SVC
from sklearn.utils.validation import check_is_fitted
from studies import read_trial_table, simulate_study

import mienwave
from mienwave import DataWarning, InputError
from mienwave.extraction.cache import FeatureCache
from mienwave.extraction.sources import TrialSource
from mienwave.models.registry import RECIPES, build_recipes, get_recipe_class
from mienwave.recipes import Default, Huang2017, OnWindows

CHANNELS = ("O1", "O2", "F3", "F4", "Fz")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    options = {"subjects": 1, "trials": 12, "duration": 4, "baseline": 1, "peripheral": True}
    return simulate_study(tmp_path_factory.mktemp("study"), channels=CHANNELS, **options)


def run_evaluation(study, directory, **options):
    result = mienwave.evaluate(study, directory, jobs=1, **options)
    page = (directory / "report.html").read_text("utf-8")
    return result, html.unescape(re.search(r"<blockquote.*?</blockquote>", page, re.S)[0])


def test_methods_text_states_recording_and_feature_parameters(study, tmp_path):
    _, text = run_evaluation(study, tmp_path, controls=False)
    for part in ("128 Hz", ", ".join(CHANNELS), "recorded reference", "1-3, 4-7", "lasted 4 s"):
        assert part in text
    for part in ("baseline of 1 s", "synchronised by", "50 and 60 Hz", "asymmetry", "covariance"):
        assert part in text
    assert "FER+" not in text


def test_methods_text_omits_disabled_steps(study, tmp_path):
    recipe = Default(signals=("eeg",), hertz=(0, 20), channels="Fz", mains=None)
    result, text = run_evaluation(study, tmp_path, recipe=recipe)
    assert "Only Fz" in text
    assert "11-13, 14-20 Hz." in text
    assert not re.search("face|fused|covariance|asymmetry|hum|line noise|50 Hz|synchronised", text)
    assert (result["partial"], result["detector"]) == ([], None)
    assert "only 0-20 Hz" in result["skipped"]["eeg_above_30hz"]


@pytest.mark.parametrize("reference", [None, "average"])
def test_channels_selects_same_electrodes_in_train_and_predict(study, reference):
    eeg = read_trial_table(study)["eeg"][0]
    model = mienwave.train(study, channels="F4,O1", reference=reference, signals="eeg", jobs=1)
    expected = mienwave.predict(model, eeg=eeg)
    pd.testing.assert_frame_equal(mienwave.predict(model, eeg=eeg, channels="F4,O1"), expected)
    assert not mienwave.predict(model, eeg=eeg, rename="F4,O2,F3,O1,Fz").equals(expected)
    with pytest.raises(InputError, match="--rename"):
        mienwave.predict(model, eeg=eeg, channels="A,B,C,D,E")


def test_rename_applies_to_study(study):
    columns = mienwave.features(study, rename="C3,C4,P3,P4,Cz", channels="Cz", jobs=1).columns
    assert [name for name in columns if name.endswith("theta")] == [
        "eeg_Cz_theta",
        "change_Cz_theta",
    ]


def test_none_options_and_explicit_seed_are_applied(study, cli, tmp_path):
    loaded = mienwave.load_study(study)
    requested = ["default", Huang2017(random_state=7), "markers"]
    options = {"fps": None, "mains": None, "window": None}
    default, huang, markers = build_recipes(requested, options, loaded, seed=3)
    assert (default.fps, default.mains, huang.mains, default.window) == (None, None, None, 1)
    assert (huang.random_state, markers.random_state) == (7, 3)
    cli("train", study, "-o", tmp_path / "model", "--set", "mains=None")
    assert mienwave.load_model(tmp_path / "model").inputs["eeg"].cleaning.mains == ()


def test_option_applies_to_every_recipe_or_warns(study):
    pytest.importorskip("torch")
    loaded = mienwave.load_study(study)
    options = {"reference": "average", "mains": 60, "channels": "O1,O2", "markers.window": 3}
    recipes = build_recipes(list(RECIPES), options, loaded)
    cleanings = {
        recipe.select_inputs(loaded.recording_columns)["eeg"].cleaning for recipe in recipes
    }
    assert [(c.reference, c.mains, c.channels) for c in cleanings] == [
        ("average", (60,), ("O1", "O2"))
    ]
    assert [recipe.window for recipe in recipes] == [1, 1, 2, 3]
    with pytest.warns(DataWarning) as records:
        build_recipes(["default", "markers"], {"gap": 1}, loaded)
    issue = records[0].message.args[0]
    assert issue.code == "option_ignored"
    assert issue.values == {"option": "gap", "accepted_by": ["markers"], "ignored_by": ["default"]}


@pytest.mark.parametrize(
    "setting",
    [
        *("eeg=svm", "hertz=(20,)", "hertz=(30,20)", "hertz=('a','b')", "signals=gsr", "gap=1"),
        *("mains=0", "channels=(1,2)", "markers.window=2", "extractors={'a':1}", "reference=Xz"),
    ],
)
def test_invalid_setting_exits_with_error_message(study, cli, tmp_path, setting):
    run = cli("evaluate", study, "-o", tmp_path, "--set", setting, "--jobs", 1)
    assert (run.status, run.err[:7]) == (2, "Error: ")


def test_features_applies_hertz_and_signals_and_rejects_adapt(study):
    columns = mienwave.features(study, hertz=(8, 13), signals=("eeg",), jobs=1).columns
    measured = columns[list(columns).index("time") + 1 :]
    assert {name.rpartition("_")[2] for name in measured if "artefact" not in name} == {
        "alpha1",
        "alpha2",
    }
    with pytest.raises(InputError, match="'adapt' does not apply"):
        mienwave.features(study, adapt=True)


def test_features_and_peripheral_control_use_evaluated_windows(study):
    recipe, trial = Default(), mienwave.load_study(study).trials[0]
    spectra = recipe.select_inputs(["eeg"])["eeg"]
    peripheral = recipe.build_variants(["eeg"])["emg_eog_only"].recipe.select_inputs(["eeg"])["eeg"]
    assert peripheral.taper_fraction == spectra.taper_fraction < 1
    power = TrialSource(trial.signals, FeatureCache()).run_extractor(spectra).tables["power"]
    exported = mienwave.features(study, jobs=1).query("trial == @trial.name")
    difference = exported[[f"eeg_{name}" for name in power.names]].mean() - power.values[0]
    assert np.median(np.abs(difference)) < 1e-3


def test_face_table_model_has_no_face_settings(study, tmp_path):
    mienwave.train(study, tmp_path / "model", jobs=1)
    model = mienwave.load_model(tmp_path / "model")
    assert (list(model.inputs), model.face_settings) == (["eeg", "face_table"], None)


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_follows_the_estimator_protocol(name):
    recipe_class = get_recipe_class(name)
    recipe = recipe_class().set_params(window=3.0)
    assert repr(recipe) == f"{recipe_class.__name__}(window=3.0)"
    assert vars(recipe) == recipe.get_params() == clone(recipe).get_params()
    assert len({recipe, recipe, clone(recipe)}) == 2
    with pytest.raises(NotFittedError):
        check_is_fitted(recipe)
    with pytest.raises(ValueError, match="unknown"):
        recipe.set_params(unknown=1)


def test_default_takes_two_positional_estimators_and_nested_parameters():
    recipe = clone(Default(SVC(), OnWindows(SVC()))).set_params(face__C=2, eeg__estimator__C=3)
    assert (recipe.face.C, recipe.eeg.estimator.C) == (2, 3)
    with pytest.raises(TypeError):
        Default(None, None, {})


def test_subclass_with_custom_constructor_is_configured_by_options(study):
    class AlphaOnly(Default):
        def __init__(self, window=1.0):
            super().__init__(window=window, hertz=(8, 13))

    (recipe,) = build_recipes([AlphaOnly()], {"window": 2.0}, mienwave.load_study(study))
    assert (repr(recipe), recipe.hertz) == ("AlphaOnly(window=2.0)", (8, 13))


@pytest.mark.parametrize("seconds", [None, 0, 0.25])
def test_on_windows_rejects_invalid_seconds(seconds):
    with pytest.raises(InputError, match=f"seconds={seconds}"):
        Default(eeg=OnWindows(SVC(), seconds)).check_params()
