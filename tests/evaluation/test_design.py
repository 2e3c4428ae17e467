"""Designs that confound the label, and randomised designs that resemble them."""

import numpy as np
import pandas as pd
import pytest
from designs import Design, write_study
from studies import get_accuracy, get_alarms

import mienwave
from mienwave import InputError
from mienwave.evaluation.splitters import StimulusSplitter
from mienwave.evaluation.trial_order import TrialExtent, infer_recording_order
from mienwave.report.messages.evaluation import GROUPING_REASONS
from mienwave.study.trials import Study, Trial, TrialStreams

ONLY_SUBJECT_SPLIT = {"splits": ["subject"], "fixed_order": False}


@pytest.fixture
def study(tmp_path):
    return lambda **design: write_study(tmp_path, Design(**design))


def evaluate(table, **options):
    return mienwave.evaluate(table, **({"controls": False, "jobs": 1} | options))


def get_rejection(table, **options):
    """Return the values, by code, of the issues with which ``evaluate`` rejects ``table``."""
    with pytest.raises(InputError) as caught:
        evaluate(table, **options)
    return {issue.code: issue.values for issue in caught.value.issues}


def get_p_value(result):
    return result["methods"]["eeg"]["p_value"]


def get_folds_by_row(result, table):
    """Trials without a name are numbered by their row."""
    return result.predictions.set_index(result.predictions["trial"].astype(int) - 1)["fold"][
        table.index
    ]


@pytest.mark.parametrize("files", ["clip", "session", "trial"])
def test_segments_of_one_stimulus_share_a_fold(study, files):
    table = study(files=files, slices=2, fingerprint=1)
    result = evaluate(table)
    folds = get_folds_by_row(result, table).to_numpy()
    assert (folds[::2] == folds[1::2]).all()
    assert get_p_value(result) > 0.05
    assert any(reason in result["held_out"] for reason in GROUPING_REASONS.values())


def test_files_sorted_by_class_are_not_inferred_as_blocks(study):
    result = evaluate(study(files="clip", slices=2, rows="class"))
    assert result.predictions["fold"].nunique() == 10


def test_one_real_recording_per_class_is_rejected(data):
    rows = [
        {"eeg": data / "muse" / f"subjecta-relaxed-{take}.csv", "eeg_start": start, "emotion": name}
        for start in range(0, 54, 6)
        for take, name in ((1, "happy"), (2, "sad"))
    ]
    issues = get_rejection(pd.DataFrame(rows).assign(subject="a", duration=4))
    assert "file" in issues["trials_grouped"]["reasons"]
    assert "no_valid_split" in issues


@pytest.mark.parametrize("files", ["session", "trial"])
@pytest.mark.parametrize("rows", ["clip", "shuffled", "recorded"])
def test_one_block_per_class_is_rejected_in_any_row_order(study, files, rows):
    issues = get_rejection(study(labels="one block", drift=1, files=files, rows=rows))
    assert "run" in issues["trials_grouped"]["reasons"]


def test_ratings_in_two_blocks_are_rejected(study):
    issues = get_rejection(study(labels="one block"), target="valence", continuous=True)
    assert "ratings_in_two_blocks" in issues


def test_unverified_file_order_raises_order_alarm(study):
    table = study(labels="one block", drift=3, fingerprint=0.1, files="trial", file_word="clip")
    issues = {issue["code"]: issue["values"] for issue in evaluate(table, controls=True)["issues"]}
    assert not issues["order_only_explains_score"]["is_verified"]


@pytest.mark.parametrize("options", [{}, {"target": "valence", "continuous": True}])
def test_folds_do_not_divide_blocks(study, options):
    table = study(labels="blocks", same_order=True, clips=32, drift=1)
    result = evaluate(table, **options)
    assert (get_folds_by_row(result, table).groupby(table.index // 4).nunique() == 1).all()
    assert get_p_value(result) > 0.05


@pytest.mark.parametrize(("files", "gap"), [("session", 2), ("session", 0), ("trial", 2)])
def test_randomised_study_sorted_by_class_is_not_grouped(study, files, gap):
    table = study(effect=1, fingerprint=0.1, rows="class", files=files, gap=gap)
    result = evaluate(table, controls=True)
    assert result.predictions["fold"].value_counts().tolist() == [2] * 10
    assert get_accuracy(result, "eeg") > 0.85
    assert get_alarms(result) == set()


@pytest.mark.parametrize("split", ["trial", "session", "pooled", "stimulus"])
def test_one_label_per_subject_requires_subject_split(study, split):
    table = study(subjects=4, clips=4, labels="person", name_stimuli=True)
    issues = get_rejection(table, split=split)
    assert issues["one_label_per_subject"] == {"split": split}
    assert issues["valid_splits"] == ONLY_SUBJECT_SPLIT
    assert evaluate(table, split="subject")["methods"]["eeg"]["n_trials"] == 16


def test_subject_confounded_labels_reject_pooled_split(study):
    table = study(subjects=4, clips=10, labels="person")
    table.loc[::10, "emotion"] = table["emotion"][::10].to_numpy()[::-1]
    issues = get_rejection(table, split="pooled")
    assert issues == {
        "label_follows_subject": {"split": "pooled"},
        "valid_splits": ONLY_SUBJECT_SPLIT,
    }


@pytest.mark.parametrize("split", ["pooled", "stimulus"])
def test_subject_specific_class_frequencies_raise_subject_alarm(study, split):
    table = study(subjects=6, clips=16, labels="mix", name_stimuli=True, fingerprint=1)
    result = evaluate(table, split=split, controls=True)
    assert get_accuracy(result, "eeg") > 0.55
    assert get_p_value(result) > 0.05
    assert "person_only" in get_alarms(result)


@pytest.mark.parametrize("files", ["session", "trial", "person"])
def test_one_session_per_label_is_rejected_with_valid_suggestion(study, files):
    table = study(subjects=2, sessions=2, clips=5, labels="session", files=files)
    assert get_rejection(table)["valid_splits"] == ONLY_SUBJECT_SPLIT
    assert evaluate(table, split="subject")["excluded"] == []


def test_files_with_disjoint_classes_are_grouped(study):
    table = study(sessions=2, clips=12).drop(columns="session")
    table.loc[12:, "emotion"] = table["emotion"].map({"happiness": "anger", "sadness": "fear"})
    assert "file" in get_rejection(table)["trials_grouped"]["reasons"]


def test_rejection_reports_fixed_class_order(study):
    issues = get_rejection(study(subjects=2, clips=12, labels="one block", same_order=True))
    assert issues["valid_splits"] == ONLY_SUBJECT_SPLIT | {"fixed_order": True}


def test_stimulus_split_removes_test_blocks_from_training(study, monkeypatch):
    plans = []
    make_plan = StimulusSplitter.make_plan

    def record_plan(*arguments):
        plans.append(make_plan(*arguments))
        return plans[-1]

    monkeypatch.setattr(StimulusSplitter, "make_plan", record_plan)
    table = study(labels="blocks", same_order=True, clips=32, name_stimuli=True)
    evaluate(table, split="stimulus")
    assert len(plans[0].folds) == 10
    assert not any(set(fold.train // 4) & set(fold.test // 4) for fold in plans[0].folds)


def test_class_dependent_duration_raises_duration_alarm(study):
    result = evaluate(study(seconds=(3, 30, 0), fingerprint=0.1, effect=0.5), controls=True)
    assert result["controls"]["duration_only"]["balanced_accuracy"] == 1
    assert "duration_only" in get_alarms(result)


def test_training_on_one_file_per_class_warns(study):
    with pytest.warns(mienwave.errors.DataWarning) as caught:
        mienwave.train(study(files="class", clips=8), jobs=1)
    assert "class_in_one_block" in [warning.message.args[0].code for warning in caught]


@pytest.mark.parametrize(
    ("names", "files", "timestamps", "positions", "source"),
    [
        ("123", ["a", "b", "c"], [50, 10, 30], [3, 1, 2], "recording"),
        ("123", ["a", "b", "c"], [1, 0, 2], [1, 2, 3], "rows"),
        ("312", ["t1", "t2", "t3"], None, [3, 1, 2], "numbers"),
        ("123", ["sad_trial10", "joy_trial2", "joy_trial9"], None, [3, 1, 2], "numbers"),
        ("123", ["s1_10", "s1_2", "s1_9"], None, [3, 1, 2], "names"),
        ("123", ["clip10", "clip2", "clip9"], None, [1, 2, 3], "rows"),
    ],
)
def test_recording_order_is_inferred_for_separate_files(
    tmp_path, names, files, timestamps, positions, source
):
    trials = [
        Trial("a", "", name, "", 0, TrialStreams.from_columns(eeg=tmp_path / f"{file}.edf"))
        for name, file in zip(names, files, strict=True)
    ]
    extents = [
        TrialExtent([(file, 0, 10)], duration=10, timestamp=stamp)
        for file, stamp in zip(files, timestamps or [np.nan] * 3, strict=True)
    ]
    order = infer_recording_order(Study("synthetic", tuple(trials)), extents)
    assert (order["position"].tolist(), set(order["order_from"])) == (positions, {source})


def test_file_names_of_additional_signals_do_not_determine_order(tmp_path):
    files = [tmp_path / f"V{number}_eyes.csv" for number in (3, 1, 2)]
    streams = [TrialStreams.from_columns(eyes_table=file) for file in files]
    trials = tuple(Trial("a", "", str(k + 1), "", 0, item) for k, item in enumerate(streams))
    extents = [TrialExtent([(file.name, 0, 10)]) for file in files]
    order = infer_recording_order(Study("synthetic", trials), extents)
    assert (order["position"].tolist(), set(order["order_from"])) == ([1, 2, 3], {"rows"})
