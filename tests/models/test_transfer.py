"""Expected scores, evaluation of a model on another study, and calibration to a subject."""

import json
import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from studies import get_accuracy, read_trial_table, simulate_study

import mienwave
from mienwave import InputError
from mienwave.extraction.segments import Segment
from mienwave.recordings.eeg import open_eeg

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    settings = {"subjects": 4, "trials": 16, "duration": 4, "channels": 4, "eeg": 2}
    return simulate_study(tmp_path_factory.mktemp("study"), **settings)


@pytest.fixture(scope="module")
def table(directory):
    return read_trial_table(directory)


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "lab.model"
    mienwave.train(table.query("subject != 's04'"), path, jobs=1)
    return path


@pytest.fixture(scope="module")
def new_subject(table):
    return table.query("subject == 's04'")


def evaluate_model(study, model, **options):
    return mienwave.evaluate(study, model=model, jobs=1, **{"controls": False} | options)


def test_expected_score_matches_new_windows_of_study_with_baselines(tmp_path):
    settings = {"subjects": 1, "trials": 320, "duration": 8, "baseline": 3, "channels": 4}
    table = read_trial_table(simulate_study(tmp_path, face=None, face_table=False, **settings))
    model = mienwave.train(table[:160], jobs=1)
    assert "change" not in model.recipe.models_["eeg"].base_estimators_
    recording, rows = open_eeg(table["eeg"][0]), []
    for start, label in table[160:][["eeg_start", "emotion"]].to_numpy():
        eeg = recording.read(float(start), float(start) + 8)
        eeg = type(eeg)(eeg.data, eeg.sfreq, eeg.channels)
        predictions = model.predict_windows(Segment({"eeg": eeg}), np.arange(1.0, 9).tolist())
        rows += [(label, item.emotion == label, max(item.scores.values())) for item in predictions]
    actual = pd.DataFrame(rows, columns=["label", "correct", "confidence"])
    expected = model.about["expected"]["eeg"]["balanced_accuracy"]
    assert expected > 0.4
    assert actual.groupby("label")["correct"].mean().mean() == pytest.approx(expected, abs=0.05)
    errors = (actual["confidence"] - actual["correct"]).groupby(actual["confidence"] // 0.1).sum()
    assert errors.abs().sum() / len(actual) < 0.1


def test_expected_score_is_chance_for_trial_fingerprints(tmp_path):
    settings = {"subjects": 1, "trials": 80, "eeg": 0, "fingerprint": 3, "channels": 4}
    model = mienwave.train(
        simulate_study(tmp_path, face=None, face_table=False, **settings), jobs=1
    )
    assert model.about["expected"]["eeg"]["balanced_accuracy"] < 0.45


def test_evaluate_excludes_training_trials_by_content(directory, model, cli, tmp_path):
    copied = Path(shutil.copytree(directory, tmp_path / "copy"))
    renamed = pd.read_csv(copied / "trials.csv", dtype=str)
    renamed.assign(subject="new-" + renamed["subject"]).to_csv(copied / "trials.csv", index=False)
    run = cli("evaluate", copied, "--model", model, "-o", tmp_path / "out", "--jobs", 1)
    assert (run.status, "a saved model" in run.out) == (0, True), run.err
    result = mienwave.load_result(tmp_path / "out")
    assert set(result.predictions["subject"]) == {"new-s04"}
    assert {trial["reason"] for trial in result["excluded"]} == {
        "The model was trained on this recording."
    }
    assert len(result["excluded"]) == 48
    assert get_accuracy(result) > 0.6
    assert {"majority", "order_only"} <= set(result["controls"])
    assert "--model=" in result["command"]
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert ("A saved model was tested" in page, str(model.parent) in page) == (True, False)


def assert_study_is_rejected(study, model, code):
    with pytest.raises(InputError) as error:
        evaluate_model(study, model)
    assert code in [issue.code for issue in error.value.issues]


def test_evaluate_rejects_training_study(table, model):
    assert_study_is_rejected(table.query("subject != 's04'"), model, "trial_in_training")
    assert_study_is_rejected(FORMAT_1 / "study", FORMAT_1 / "default.model", "subject_in_training")


def test_other_trials_of_training_recording_are_reported(new_subject):
    rank = new_subject.groupby("emotion").cumcount()
    model = mienwave.train(new_subject[rank < 2], jobs=1)
    result = evaluate_model(new_subject[rank >= 2], model)
    values = {issue["code"]: issue["values"] for issue in result["issues"]}
    assert values["recording_in_training"] == {"count": 8}


def test_single_class_recording_counts_as_training_data(data):
    table = read_trial_table(data / "muse").query("subject == 'a'").assign(duration=20)
    model = mienwave.train(table, jobs=1)
    assert_study_is_rejected(table.assign(eeg_start=30), model, "trial_in_training")


def test_evaluate_validates_eeg_and_excludes_unknown_classes(new_subject, model):
    raw = mne.io.read_raw_edf(new_subject["eeg"].iloc[0], preload=True, verbose="error")
    averaged = raw.set_eeg_reference("average", verbose="error")
    changed = new_subject.assign(eeg=[averaged] * 16).replace({"emotion": {"fear": "awe"}})
    result = evaluate_model(changed, model)
    assert (list(result["methods"]), result["classes"]) == (
        ["face"],
        ["happiness", "neutral", "sadness"],
    )
    assert "reference is the average" in result["partial"][0]["reason"]
    assert result["excluded"][0]["reason"] == "The model has no class 'awe'."


@pytest.mark.parametrize("option", [{"split": "subject"}, {"window": 2}, {"recipe": "markers"}])
def test_saved_model_rejects_training_options(new_subject, model, option):
    with pytest.raises(InputError, match=f"option '{next(iter(option))}' does not apply"):
        evaluate_model(new_subject, model, **option)


def test_rating_model_keeps_its_scale(table, new_subject):
    options = {"target": "valence", "continuous": True, "jobs": 1}
    general = mienwave.train(table.query("subject != 's04'"), scale="1:9", **options)
    higher = new_subject.assign(
        valence=(new_subject["valence"].astype(float) / 2 + 4.5).astype(str)
    )
    calibrated = mienwave.train(higher[:8], from_model=general, jobs=1)
    assert calibrated.about["scale"] == [1, 9]
    errors = [
        evaluate_model(higher[8:], m, scale="1:9")["methods"]["fused"]["mae"]
        for m in (general, calibrated)
    ]
    assert errors[1] < 0.6 * errors[0]
    with pytest.raises(InputError, match="scale of 1 to 9"):
        evaluate_model(new_subject, general, scale="0:100")


def test_calibration_improves_with_trial_count(new_subject, model, tmp_path):
    # Rotate the subject's labels, so that the general model predicts the wrong class.
    classes = sorted(set(new_subject["emotion"]))
    trials = new_subject.assign(
        emotion=new_subject["emotion"].map(dict(zip(classes, np.roll(classes, 1), strict=True)))
    )
    rank = trials.groupby("emotion").cumcount()
    one_shot = mienwave.train(trials[rank < 1], tmp_path / "one", from_model=model, jobs=1)
    three_shot = mienwave.train(trials[rank < 3], from_model=tmp_path / "one", jobs=1)
    assert (one_shot.about["expected"], three_shot.about["calibrated_from"]["n_trials"]) == ({}, 48)
    assert three_shot.about["expected"]["fused"]["n_trials"] == 12
    assert three_shot.about["expected"]["fused"]["margin"] > 0.2
    assert get_accuracy(evaluate_model(trials, model)) < 0.25
    assert get_accuracy(evaluate_model(trials, three_shot)) >= 0.75
    result = evaluate_model(trials, tmp_path / "one")
    assert (get_accuracy(result) > 0.4, result["analysed"]["tested"]) == (True, 12)


def test_calibration_on_training_trials_has_no_expected_score(table, model):
    with pytest.warns(mienwave.DataWarning) as records:
        calibrated = mienwave.train(table, from_model=model, subject="s01", jobs=1)
    assert records[-1].message.args[0].code == "calibration_overlaps_training"
    assert calibrated.about["expected"] == {}


def test_calibration_rejects_invalid_input(table, new_subject, model):
    with pytest.raises(InputError, match="--subject s01"):
        mienwave.train(table, from_model=model)
    with pytest.raises(InputError, match="no usable one of fear"):
        mienwave.train(new_subject.query("emotion != 'fear'"), from_model=model, jobs=1)
    with pytest.raises(InputError, match="also an input"):
        mienwave.train(new_subject, model, from_model=model)
    with pytest.raises(InputError, match="cannot be calibrated"):
        mienwave.train(FORMAT_1 / "study", from_model=FORMAT_1 / "huang2017.model")


def test_format_1_model_is_calibrated_and_saved(tmp_path):
    mienwave.train(
        FORMAT_1 / "study", tmp_path / "new", from_model=FORMAT_1 / "default.model", jobs=1
    )
    predictions = mienwave.predict(tmp_path / "new", eeg=FORMAT_1 / "study/s01/session1.edf")
    assert set(predictions["used"]) == {"eeg"}


@pytest.mark.slow
def test_one_clip_per_class_calibrates_to_real_actor(data, yunet):
    table, scores, subject_only_scores = read_trial_table(data / "spoken-clips"), [], []
    for actor, trials in table.groupby("subject"):
        general = mienwave.train(table[table["subject"] != actor])
        for _, clips in trials.groupby("sentence"):
            model = mienwave.train(clips, from_model=general, jobs=1)
            scores.append(get_accuracy(evaluate_model(trials, model), "face"))
            subject_only_scores.append(
                get_accuracy(evaluate_model(trials, mienwave.train(clips, jobs=1)), "face")
            )
    assert np.mean(scores) >= 0.7
    assert np.mean(subject_only_scores) >= 0.65  # The network's own scores give 0.47.


def test_inspect_shows_requirements_and_expected_scores(model, cli):
    description = json.loads(cli("inspect", model, "--json").out)
    assert (description["kind"], description["subjects"], description["passband"]) == (
        "model",
        ["s01", "s02", "s03"],
        "1-50 Hz",
    )
    assert "happiness" in description["columns"]["face_table"]
    text = cli("inspect", model).out
    assert all(
        item in text for item in (", ".join(description["electrodes"]), "Expect for new people")
    )
    for path in FORMAT_1.glob("*.model"):
        assert "not validated on windows" in cli("inspect", path).out
