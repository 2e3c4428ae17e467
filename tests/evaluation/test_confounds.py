import mne
import numpy as np
import pandas as pd
import pytest

import mienwave
from mienwave.evaluation.confounds import compute_association_p_values
from mienwave.evaluation.summary import load_issues

SUBJECTS = np.repeat(np.arange(4), 12)


def centre_by_subject(values):
    by_subject = values.reshape(4, 12, -1)
    return (by_subject - by_subject.mean(axis=1, keepdims=True)).reshape(len(SUBJECTS), -1)


def test_subject_level_differences_rarely_give_false_positives():
    rng, error_count = np.random.default_rng(0), 0
    for seed in range(200):
        # Subjects differ in both their class frequencies and their recording quality.
        classes = (rng.random(len(SUBJECTS)) < 0.2 + 0.2 * SUBJECTS).astype(int)
        values = centre_by_subject(rng.exponential(1 + SUBJECTS[:, None], (len(SUBJECTS), 6)))
        error_count += compute_association_p_values(values, classes, SUBJECTS, seed).min() < 0.05
    assert error_count <= 16  # 5% of 200, and two standard deviations.


def test_only_class_dependent_variable_is_significant():
    classes = np.tile([0, 1, 2], 16)
    values = np.random.default_rng(0).normal(size=(len(SUBJECTS), 3))
    values[classes == 2, 1] += 2
    p_values = compute_association_p_values(centre_by_subject(values), classes, SUBJECTS, 0)
    assert (p_values < 0.05).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("defect", "expected"),
    [
        ("line_noise", [("line_noise_confound", 8, pytest.approx([10, 2], abs=0.5))]),
        ("electrode", [("missing_channel_confound", 2, [1, 0])]),
        ("none", []),
    ],
)
def test_confound_on_many_channels_is_one_issue(defect, expected, tmp_path):
    rng, rows = np.random.default_rng(0), []
    names = ["F3", "F4", "C3", "C4", "P3", "P4", "O1", "O2"]
    for trial, emotion in enumerate(rng.permutation(["happy", "sad"] * 8)):
        is_affected = emotion == "sad"
        line_noise = (10 if is_affected and defect == "line_noise" else 2) * np.sin(
            np.arange(1024) * 100 * np.pi / 256
        )
        channels = names[2:] if is_affected and defect == "electrode" else names
        volts = (rng.normal(0, 5, (len(channels), 1024)) + line_noise) * 1e-6
        raw = mne.io.RawArray(volts, mne.create_info(channels, 256, "eeg"), verbose="error")
        raw.save(file := tmp_path / f"{trial}_raw.fif", verbose="error")
        rows.append({"subject": "a", "eeg": file, "emotion": emotion})
    result = mienwave.evaluate(pd.DataFrame(rows), controls=False, jobs=1)
    issues = load_issues(result.summary, "confound")
    assert [(i.code, len(i.values["channels"]), i.values["means"]) for i in issues] == expected
    assert all(issue.values["classes"] == ["sadness", "happiness"] for issue in issues)
    assert result["faults"] == [issue.message for issue in issues]


def test_recording_issues_are_grouped_by_code_despite_different_values(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for trial, emotion in enumerate(rng.permutation(["happy", "sad"] * 8)):
        info = mne.create_info(["F3", "F4", "O1"], 128, "eeg")
        raw = mne.io.RawArray(rng.normal(0, 1e-5, (3, 1024)), info, verbose="error")
        if emotion == "sad":  # Each trial's issue has a different duration.
            raw.set_annotations(mne.Annotations(1, 0.1 + trial / 100, "BAD_segment"))
        raw.save(file := tmp_path / f"{trial}_raw.fif", verbose="error")
        rows.append({"subject": "a", "eeg": file, "emotion": emotion})
    result = mienwave.evaluate(pd.DataFrame(rows), controls=False, jobs=1)
    means = {
        issue.values["issue_code"]: issue.values["means"]
        for issue in load_issues(result.summary, "confound")
        if issue.code == "issue_confound"
    }
    assert means["bad_intervals"] == [1, 0]
