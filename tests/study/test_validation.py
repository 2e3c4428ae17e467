"""Validation of defective studies, built without the simulator."""

import json

import numpy as np
import pandas as pd
import pytest
from exports import index_issues, make_plain_frames, write_edf, write_video

import mienwave
from mienwave import DataWarning, InputError

SFREQ = 128
LABELS = np.random.default_rng(1).permutation(["calm", "tense"] * 12)


def write_recording(
    path,
    labels=LABELS,
    extra_count=0,
    line_noise=(0, 0),
    frequency=50.0,
    effect=30,
    missing_count=0,
):
    """Write 3 s trials every 5 s, with alpha in the tense ones, after any extra trigger."""
    random, time = np.random.default_rng(len(path.name)), np.arange(3 * SFREQ) / SFREQ
    data = random.normal(0, 3, (2, (len(labels) + 2) * 5 * SFREQ))
    codes = np.zeros(data.shape[1], dtype=int)
    codes[SFREQ : SFREQ + 4] = 7 * extra_count
    for index, tense in enumerate(np.equal(labels, "tense").astype(int)):
        first = (index + 1) * 5 * SFREQ
        codes[first : first + 4] = 7 * (index >= missing_count)
        data[0, first : first + len(time)] += tense * effect * np.sin(20 * np.pi * time)
        data[0, first : first + len(time)] += line_noise[tense] * np.sin(
            2 * np.pi * frequency * time + index
        )
    write_edf(path, ["Cz", "Pz"], data, SFREQ, status=[("Status", codes)])
    rows = {"subject": path.stem, "eeg": str(path), "eeg_event": 7, "duration": 3}
    return pd.DataFrame(rows | {"emotion": labels})


def evaluate_accuracy(table, **options):
    result = mienwave.evaluate(table, controls=False, jobs=1, **options)
    return result["methods"][result["main"]]["balanced_accuracy"]


@pytest.mark.parametrize(
    ("defect", "count"), [({"extra_count": 1}, 25), ({"missing_count": 1}, 23)]
)
def test_file_with_too_many_or_few_triggers_is_not_used(tmp_path, defect, count):
    table = pd.concat(
        [write_recording(tmp_path / "a.bdf"), write_recording(tmp_path / "b.bdf", **defect)]
    )
    result = mienwave.evaluate(table, tmp_path / "out", controls=False, jobs=1)
    assert result["methods"]["eeg"]["balanced_accuracy"] == 1
    assert [item["subject"] for item in result["excluded"]] == ["b"] * 24
    (problem,) = json.loads((tmp_path / "out/results.json").read_text())["problems"]
    assert f"{count} times, for 24 rows" in problem
    assert [problem] == mienwave.inspect(table)["problems"]
    assert "event_number" in repr(result)
    assert "event_number" in (tmp_path / "out/report.html").read_text("utf-8")
    with pytest.warns(DataWarning, match="event_number"):
        assert mienwave.train(table, jobs=1).about["subjects"] == ["a"]
    with pytest.warns(DataWarning, match="event_number"):
        assert set(mienwave.features(table, jobs=1)["subject"]) == {"a"}


def test_event_number_pairs_rows_in_any_order(tmp_path):
    table = write_recording(tmp_path / "a.bdf", extra_count=1)
    with pytest.raises(InputError, match="event_number"):
        evaluate_accuracy(table)
    numbered = table.assign(event_number=np.arange(24) + 2).sort_values("emotion")
    assert evaluate_accuracy(numbered) == 1
    with pytest.raises(InputError, match="has no event_number, though other rows"):
        evaluate_accuracy(numbered.assign(event_number=[None, *numbered["event_number"][1:]]))


def test_rows_sorted_against_their_trial_numbers_are_not_paired_with_triggers(tmp_path):
    table = write_recording(tmp_path / "a.bdf").assign(trial=np.arange(24) + 1)
    assert evaluate_accuracy(table) == 1
    with pytest.raises(InputError, match="not to be in recording order"):
        evaluate_accuracy(table.sort_values("emotion", kind="stable"))


@pytest.mark.parametrize("command", [mienwave.evaluate, mienwave.train, mienwave.features])
def test_overlapping_trials_and_wrong_time_units_are_rejected(tmp_path, command):
    table = write_recording(tmp_path / "a.bdf")

    def get_errors(trials):
        with pytest.raises(InputError) as error:
            command(trials, jobs=1)
        return index_issues(error.value.issues)

    assert "overlap_without_duration" in get_errors(table.drop(columns="duration"))
    pd.DataFrame({"time": np.arange(130), "AU12": 1}).to_csv(tmp_path / "face.csv", index=False)
    errors = get_errors(table.assign(face_table=tmp_path / "face.csv"))
    assert errors["trials_share_start"]["start_column"] == "video_start"
    for durations in (3000, [3000] + [3] * 23):
        assert get_errors(table.assign(duration=durations)) == {
            "duration_exceeds_recording": {"duration": 3000}
        }
    table = table.drop(columns="eeg_event").assign(eeg_start=np.arange(24) * 5000)
    assert "most_trials_out_of_range" in get_errors(table)


def test_overlapping_trials_with_different_labels_are_excluded(tmp_path):
    table = write_recording(tmp_path / "a.bdf").drop(columns="eeg_event")
    starts, defect = np.arange(24) * 5 + 5, np.flatnonzero(LABELS[1:] != LABELS[:-1])[0]
    starts[defect + 1] = starts[defect] + 1
    result = mienwave.evaluate(table.assign(eeg_start=starts), controls=False, jobs=1)
    assert [item["row"] for item in result["excluded"]] == [defect + 2, defect + 3]


def test_short_video_does_not_crop_eeg(tmp_path):
    rows, time = [], np.arange(12 * SFREQ) / SFREQ
    for index, label in enumerate(LABELS[:12]):
        data = np.random.default_rng(index).normal(0, 3, (1, len(time)))
        data += (label == "tense") * (time > 2) * 30 * np.sin(20 * np.pi * time)
        eeg = write_edf(tmp_path / f"{index}.edf", ["Cz"], data, SFREQ)
        video = write_video(tmp_path / f"{index}.avi", make_plain_frames(20 + index % 5))
        rows.append({"subject": "a", "eeg": eeg, "video": video, "emotion": label})
    assert evaluate_accuracy(pd.DataFrame(rows), detector="haar") == 1


@pytest.mark.parametrize("frequency", [50, 49.85, 60, 60.2])
def test_class_dependent_line_noise_is_removed(tmp_path, frequency):
    clean = write_recording(tmp_path / "a.bdf", effect=0)
    expected = mienwave.features(clean, jobs=1).filter(like="eeg_"), evaluate_accuracy(clean)
    noisy = write_recording(tmp_path / "a.bdf", effect=0, line_noise=(2, 30), frequency=frequency)
    actual = mienwave.features(noisy, jobs=1).filter(like="eeg_")
    assert (actual - expected[0]).abs().mean().max() < 0.05
    assert evaluate_accuracy(noisy) == pytest.approx(expected[1], abs=0.1)
    assert evaluate_accuracy(noisy, mains=None) > 0.9 or frequency > 55


def test_class_dependent_line_noise_is_reported(tmp_path):
    table = write_recording(tmp_path / "a.bdf", line_noise=(0, 20), effect=0)
    issues = mienwave.evaluate(table, jobs=1)["issues"]
    assert any(
        issue["code"] == "line_noise_confound" and "Cz" in issue["message"] for issue in issues
    )


def test_unreferenced_samples_get_the_average_reference(tmp_path):
    random = np.random.default_rng(0)
    data = random.normal(0, 3, (4, 20 * SFREQ)) + random.normal(0, 100, 20 * SFREQ)
    status = [("Status", np.full(20 * SFREQ, 1 << 20))]
    path = write_edf(tmp_path / "a.bdf", ["Fz", "Cz", "Pz", "Oz"], data, SFREQ, status=status)
    table = pd.DataFrame({"subject": ["a"], "eeg": path, "emotion": "calm"})

    def compute_power(**options):
        return mienwave.features(table, jobs=1, **options)["eeg_Cz_beta1"].mean()

    assert (
        compute_power()
        == compute_power(reference="average")
        < compute_power(reference="recorded") - 25
    )


def write_tables(directory, columns, subject_count=2, trials=16):
    """Write a table of noise for each trial, with the further ``columns`` of its rating."""
    random, rows = np.random.default_rng(0), []
    for subject in range(subject_count):
        for trial, rating in enumerate(random.permutation(np.resize([1, 3, 4, 6, 7, 9], trials))):
            features = {"time": np.arange(4), "noise": random.normal(size=4)}
            features["steady"] = random.normal()
            features |= {name: value(rating, subject) for name, value in columns.items()}
            pd.DataFrame(features).to_csv(file := directory / f"{subject}-{trial}.csv", index=False)
            emotion = ("calm", "bored", "tense")[(rating - 1) // 3]
            rows.append(
                {"subject": subject, "gsr_table": file, "stress": rating, "emotion": emotion}
            )
    return pd.DataFrame(rows)


@pytest.mark.parametrize("options", [{}, {"target": "stress", "scale": "1:9"}])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("stress", lambda rating, _: rating),
        ("felt", lambda rating, _: (rating - 5) / 4),
        ("state", lambda rating, subject: rating * 7 % 10 + 10 * subject),
        ("edge", lambda rating, _: [0, rating, rating, rating]),
    ],
)
def test_feature_that_leaks_target_is_excluded_and_reported(tmp_path, options, name, value):
    table = write_tables(tmp_path, {name: value}, trials=24)
    result = mienwave.evaluate(table, controls=False, jobs=1, **options)
    assert result["methods"]["gsr"]["p_value"] > 0.05
    (issue,) = [issue for issue in result["issues"] if issue["code"] == "target_leakage"]
    assert len(result["problems"]) == 1
    assert issue["values"]["features"] == [name]


def test_one_hot_target_is_excluded_from_trained_model(tmp_path):
    table = write_tables(tmp_path, {"is_calm": lambda rating, _: int(rating < 4)})
    with pytest.warns(DataWarning, match="is_calm"):
        model = mienwave.train(table, jobs=1)
    assert model.inputs["gsr_table"].excluded == ("is_calm",)


def test_real_features_constant_within_trials_are_retained(data):
    table = pd.read_csv(data / "rotation/trials.csv").query("subject < 'p05'")
    for column in ("eeg_table", "face_table"):
        table[column] = [data / "rotation" / name for name in table[column]]
    model = mienwave.train(table, target="difficulty", jobs=1)
    assert [item.excluded for item in model.inputs.values()] == [(), ()]
