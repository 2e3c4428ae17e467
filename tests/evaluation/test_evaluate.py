import json
import shlex
import shutil

import mne
import numpy as np
import pandas as pd
import pytest
import scipy.signal
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import LinearSVC
from studies import get_accuracy, get_alarms, read_trial_table, simulate_study

import mienwave
from mienwave.recipes import Default, Huang2017


def evaluate(study, *arguments, **options):
    return mienwave.evaluate(study, *arguments, **({"controls": False, "jobs": 1} | options))


@pytest.fixture(scope="module")
def bimodal_study(tmp_path_factory):
    return simulate_study(tmp_path_factory.mktemp("both"), subjects=6, seed=11)


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small")
    return simulate_study(
        directory, subjects=3, trials=12, sessions=2, eeg=3, face=2, channels=4, seed=1
    )


@pytest.fixture(scope="module")
def video_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("video")
    settings = {"subjects": 1, "trials": 16, "sessions": 2, "duration": 4, "channels": 1}
    return simulate_study(directory, face_table=False, eeg=3, face=2, **settings)


def test_fusion_beats_each_signal_and_a_clean_study_raises_no_alarm(bimodal_study):
    result = evaluate(bimodal_study, controls=True)
    assert (
        get_accuracy(result)
        >= max(get_accuracy(result, "face"), get_accuracy(result, "eeg")) + 0.03
    )
    assert result["methods"]["fused"]["p_value"] < 0.001
    assert get_alarms(result) == set()
    assert set(result["controls"]) == {"majority", "order_only", "eeg_below_20hz", "eeg_above_30hz"}
    assert set(result["skipped"]) == {"stimulus_only", "duration_only", "emg_eog_only"}


@pytest.mark.parametrize("recipe", ["default", "huang2017"])
def test_trial_specific_noise_scores_at_chance(recipe, tmp_path):
    settings = {"subjects": 8, "duration": 10, "channels": 4, "emotions": ("happiness", "sadness")}
    face = 0 if recipe == "default" else None
    study = simulate_study(tmp_path, eeg=0, face=face, fingerprint=1, **settings)
    result = evaluate(study, recipe=recipe, window=2, step=0.25)
    assert result["unit"] == "trial"
    for method in result["methods"]:
        assert 0.4 < get_accuracy(result, method) < 0.6


def test_outputs_are_consistent_and_stored_command_reproduces_them(
    small_study, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run = cli(
        "evaluate", small_study, "-o", "first", "--split", "subject", "--window", 2, "--jobs", 1
    )
    assert (run.status, "simulated" in run.out) == (0, True)
    summary = json.loads((tmp_path / "first" / "results.json").read_text())
    table = pd.read_csv(tmp_path / "first" / "predictions.csv")
    fixed = ["subject", "session", "trial", "fold", "method", "truth", "predicted"]
    assert list(table.columns) == fixed + summary["classes"]
    assert (summary["format"], list(summary["methods"])) == (1, ["face", "eeg", "fused"])
    for method, rows in table.groupby("method"):
        assert len(rows) == summary["methods"][method]["n_trials"] == 72
        assert balanced_accuracy_score(rows["truth"], rows["predicted"]) == pytest.approx(
            get_accuracy(summary, method)
        )
        assert rows[summary["classes"]].idxmax(axis=1).equals(rows["predicted"])
    assert cli(*shlex.split(summary["command"])[1:], "--jobs", 1).status == 0
    assert json.loads((tmp_path / "results" / "results.json").read_text()) == summary


@pytest.mark.parametrize("split", ["session", "pooled", "stimulus", "subject-stimulus"])
def test_every_split_finds_a_strong_signal(small_study, split):
    result = evaluate(small_study, split=split)
    assert get_accuracy(result) > 0.8
    assert result["methods"]["fused"]["n_trials"] == (36 if split == "session" else 72)
    assert result["excluded"] == []


def test_holdout_numbers_its_repeats(small_study):
    result = evaluate(small_study, split="pooled", protocol="holdout")
    assert sorted(set(result.predictions["repeat"])) == list(range(1, 11))
    assert get_accuracy(result) > 0.8


def test_prediction_is_independent_of_held_out_subject_data(small_study):
    """Neither a tested subject's labels nor their other trials affect their prediction."""
    table = read_trial_table(small_study)
    changed = table[(table["subject"] != "s01") | (table["session"] == "1")].copy()
    is_held_out = changed["subject"] == "s01"
    changed.loc[is_held_out, "emotion"] = changed.loc[is_held_out, "emotion"].to_numpy()[::-1]

    def get_scores(study, **options):
        rows = evaluate(study, split="subject", **options).predictions
        return rows.query("subject == 's01' and session == '1'")[["fear", "sadness"]].to_numpy()

    np.testing.assert_allclose(get_scores(changed), get_scores(table), atol=1e-5)
    subset = table.drop(index=[0, 1, 2])
    np.testing.assert_allclose(get_scores(subset), get_scores(table)[9:], atol=1e-5)
    assert np.abs(get_scores(subset, adapt=True) - get_scores(table, adapt=True)[9:]).max() > 0.01


def test_subject_names_are_case_insensitive(small_study):
    table = read_trial_table(small_study)
    table.loc[table["session"] == "2", "subject"] = table["subject"].str.upper()
    assert list(evaluate(table, split="subject")["people"]) == ["s01", "s02", "s03"]


def test_copied_recording_shares_fold_with_original(tmp_path):
    study = simulate_study(tmp_path / "study", subjects=1, eeg=0, face=None, fingerprint=2)
    table = read_trial_table(study).drop(columns=["trial", "stimulus"])
    copy = table.assign(eeg=shutil.copy(table["eeg"][0], tmp_path / "copy.edf"))
    result = evaluate(pd.concat([table, copy], ignore_index=True))
    folds = result.predictions["fold"].tolist()
    assert folds[:40] == folds[40:]
    assert get_accuracy(result, "eeg") < 0.5


def test_partial_and_excluded_trials_are_reported(small_study, tmp_path):
    table = read_trial_table(small_study)
    (tmp_path / "empty.edf").touch()
    (tmp_path / "cut.edf").write_bytes((small_study / table["eeg"][0]).read_bytes()[:300])
    table.loc[0, "face_table"] = ""
    table.loc[1, "eeg"] = str(tmp_path / "cut.edf")
    table.loc[2, ["eeg", "face_table"]] = [str(tmp_path / "empty.edf"), str(tmp_path / "no.csv")]
    table.loc[3, "emotion"] = ""
    result = evaluate(table, split="pooled")
    reasons = {item["row"]: item["reason"] for item in result["excluded"] + result["partial"]}
    assert sorted(reasons) == [3, 4, 5]
    assert "cut.edf" in reasons[3]
    assert "empty.edf is empty" in reasons[4]
    assert "no.csv does not exist" in reasons[4]
    assert "no emotion" in reasons[5]
    first = result.predictions[:3].set_index("method")
    assert first.loc["face", ["predicted", "fear"]].isna().all()
    assert first.loc["fused", "predicted"] == first.loc["eeg", "predicted"]
    assert [m["n_trials"] for m in result["methods"].values()] == [69, 69, 70]


def test_channels_are_matched_by_name(small_study, tmp_path):
    table = read_trial_table(small_study).drop(columns="face_table")
    before = evaluate(table, split="subject").predictions
    raw = mne.io.read_raw_edf(first := table["eeg"][0], preload=True, verbose=False)
    raw.reorder_channels(raw.ch_names[::-1]).save(tmp_path / "reordered_raw.fif", verbose=False)
    table.loc[table["eeg"] == first, "eeg"] = str(tmp_path / "reordered_raw.fif")
    after = evaluate(table, split="subject").predictions
    np.testing.assert_allclose(after["fear"], before["fear"], atol=2e-3)


def test_continuous_ratings_beat_the_mean(small_study):
    result = evaluate(small_study, target="arousal", continuous=True, split="pooled", controls=True)
    fused = result["methods"]["fused"]
    rows = result.predictions.query("method == 'fused'")
    assert fused["mae"] == pytest.approx((rows["truth"] - rows["predicted"]).abs().mean())
    assert 0.4 < fused["interval"][0] < fused["concordance"] < fused["interval"][1]
    assert fused["mae"] < 0.7 * result["controls"]["majority"]["mae"]


def test_baseline_correction_removes_trial_offset(tmp_path):
    settings = {"subjects": 3, "face": None, "eeg": 2, "fingerprint": 1, "channels": 4}
    table = read_trial_table(simulate_study(tmp_path, baseline=6, **settings))
    assert (
        get_accuracy(evaluate(table), "eeg")
        > get_accuracy(evaluate(table.assign(baseline=0)), "eeg") + 0.08
    )


def test_baseline_correction_with_long_windows(tmp_path):
    samples = np.sin(2 * np.pi * 10 * np.arange(8064) / 128) * np.repeat([1, 2], [384, 7680])
    raw = mne.io.RawArray([samples * 1e-6], mne.create_info(["Fz"], 128, "eeg"), verbose=False)
    raw.save(tmp_path / "trial_raw.fif", verbose=False)
    row = {"subject": "1", "eeg": tmp_path / "trial_raw.fif", "eeg_start": 3, "baseline": 3}
    table = mienwave.features(pd.DataFrame([row]), window=6, jobs=1)
    assert table["time"].tolist() == list(range(0, 60, 6))
    np.testing.assert_allclose(table["eeg_Fz_alpha1"], 10 * np.log10(2), atol=0.1)
    np.testing.assert_allclose(table["change_Fz_alpha1"], 6, atol=0.9)


@pytest.mark.parametrize(
    "estimator", [LinearSVC(C=0.01), RandomForestClassifier(10, random_state=0)]
)
def test_any_estimator_gets_the_same_folds_and_controls(small_study, estimator):
    builtin = evaluate(small_study, split="subject")
    custom = evaluate(small_study, recipe=Default(eeg=estimator), split="subject", controls=True)
    assert get_accuracy(custom, "eeg") > 0.45
    assert get_accuracy(custom, "face") == get_accuracy(builtin, "face")
    assert not custom.predictions["fear"].equals(builtin.predictions["fear"])
    assert custom.predictions["fold"].equals(builtin.predictions["fold"])
    assert "eeg_above_30hz" in custom["controls"]


def test_refitting_on_shuffled_labels_gives_an_exact_p_value(small_study):
    result = evaluate(small_study, split="subject", permutations=19)
    assert result["methods"]["fused"]["p_value"] == 1 / 20


def test_both_recipes_read_video_and_share_a_report(video_study, tmp_path):
    recipes = ["huang2017", "default"]
    result = evaluate(video_study, tmp_path, recipe=recipes, split="session", detector="haar")
    assert list(result["methods"]) == ["face", "eeg", "sum", "rules"]
    assert result["notes"] == ["The EEG channel is Fz."]
    assert get_accuracy(result, "sum") > 0.75
    assert get_accuracy(result, "rules") > 0.4
    assert get_accuracy(result["other_recipes"]["default"]) > 0.75
    assert result.predictions.groupby("recipe").size().to_dict() == {"huang2017": 64, "default": 48}


def test_production_rules_for_custom_classes_require_rule_table(video_study):
    table = read_trial_table(video_study).query("emotion in ['happiness', 'fear']")
    result = evaluate(table, recipe="huang2017", split="session")
    assert "rules" not in result["methods"]
    assert "rules_class_mismatch" in [issue["code"] for issue in result["issues"]]
    rules = {"happiness": ("fear",) * 3, "fear": ("happiness",) * 3}
    rows = evaluate(table, recipe=clone(Huang2017(rules=rules)), split="session").predictions
    face, rule_labels = (
        rows[rows["method"] == m]["predicted"].to_numpy() for m in ("face", "rules")
    )
    assert (face != rule_labels).all()


def test_feature_table_aligns_eeg_and_face(video_study):
    table = mienwave.features(video_study, detector="haar", embedding=True, jobs=1)
    assert len(table) == 32 * 4
    first = read_trial_table(video_study).iloc[0]
    raw = mne.io.read_raw_edf(first["eeg"], verbose="error")
    second = raw.get_data("Fz", tmin=float(first["eeg_start"]), units="uV")[0, :128]
    theta = scipy.signal.periodogram(second, 128, ("tukey", 0.25))[1][4:8].sum()
    assert table["eeg_Fz_theta"][0] == pytest.approx(10 * np.log10(theta), abs=0.02)
    assert table.groupby("emotion")["face_happiness"].mean().idxmax() == "happiness"
    assert "embedding_127" in table


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "mood"], "'mood'"),
        (["--split", "subjects"], "Did you mean 'subject'"),
        (["--recipe", "best"], "'best'"),
        (["--gap", "0"], "'gap' does not apply"),
        (["--set", "covariance"], "NAME=VALUE"),
        (["--set", "fps=fast"], "fps"),
        (["--window", "0"], "window"),
        (["--reference", "M1"], "no channel M1"),
        (["--channels", "Fz,Nope"], "no channel Nope"),
        (["--adapt"], "--split subject"),
        (["--continuous"], "must be a number"),
        (["--jobs", "0"], "jobs"),
    ],
)
def test_invalid_option_is_named_in_error(small_study, cli, tmp_path, options, message):
    run = cli("evaluate", small_study, "-o", tmp_path, *options)
    assert run.status == 2
    assert message in run.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("study", "split", "min_score"),
    [("muse", "subject", 0.75), ("muse", "trial", 0.79), ("gameemo", "subject", 0.65)],
)
def test_real_studies_reach_reference_accuracy(data, study, split, min_score):
    result = evaluate(data / study, split=split, controls=study == "gameemo")
    assert get_accuracy(result, "eeg") >= min_score
    if study == "gameemo":
        assert "one_stimulus_per_class" in [issue["code"] for issue in result["issues"]]


def test_real_signals_pass_through_both_recipes(data, yunet, tmp_path):
    options = {"recipe": "default,huang2017", "split": "subject", "controls": True}
    result = evaluate(data / "spliced", tmp_path, **options)
    assert result["detector"] == "yunet"
    # The table lists every subject's classes in one order, but the timestamps take precedence.
    assert "order of the recordings" in result["controls"]["order_only"]["verdict"]
    assert result["methods"]["fused"]["n_trials"] == 9
    assert result["other_recipes"]["huang2017"]["methods"]["sum"]["n_trials"] == 9


def test_html_repr_shows_scores_and_escapes_user_text(tmp_path):
    table = read_trial_table(simulate_study(tmp_path, subjects=1, trials=12, duration=2))
    table["subject"], table["eeg"] = "<i>", [*table["eeg"][:-1], "<i>.edf"]
    result = mienwave.evaluate(table, controls=False, jobs=1)
    page = result._repr_html_()
    assert f"<td>{get_accuracy(result):.1%}</td>" in page
    assert "&lt;i&gt;" in page
    assert "<i>" not in page


def test_example_reduction_preserves_predictions(tmp_path, monkeypatch):
    study = simulate_study(tmp_path, subjects=5, duration=12, baseline=2, channels=4, eeg=0.5)
    options = {"split": "subject", "controls": False, "jobs": 1}
    rows, fit = [], Default.fit

    def record_fit(self, X, y):
        rows.append(len(X[0].signals["eeg"].tables["power"].time))
        return fit(self, X, y)

    monkeypatch.setattr(Default, "fit", record_fit)
    reduced = mienwave.evaluate(study, **options).predictions
    monkeypatch.setattr(Default, "reduce_example", lambda self, example, trials: example)
    whole = mienwave.evaluate(study, **options).predictions
    assert rows == [1] * 5 + [3] * 5
    pd.testing.assert_frame_equal(reduced, whole, atol=1e-3)
