import json

import pytest
from exports import index_issues, make_noise, make_sine, write_edf, write_lines

import mienwave
from mienwave.errors import InputError
from mienwave.io.eeg.bids import find_sidecar
from mienwave.study.load import load_study

CODES = [11, 13, 13, 11, 13, 11, 11, 13, 11, 13, 13, 11]


def write_bids(root, events, name="sub-01_task-film", events_name=None, seconds=50):
    """Write a recording in which the trials of code 11, every 4 s, have a rhythm."""
    directory = root / name.split("_")[0] / "eeg"
    directory.mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text('{"Name": "x", "BIDSVersion": "1.9.0"}')
    data = make_noise(2, 128 * seconds)
    for index, code in enumerate(CODES):
        data[:, 512 * index :][:, :256] += make_sine(2, 128, 60 * (code == 11))
    path = write_edf(directory / f"{name}_eeg.edf", ["Cz", "Pz"], data, 128)
    lines = [line.replace(" ", "\t") for line in events]
    write_lines(directory / f"{events_name or name}_events.tsv", lines)
    return path


def make_event_rows(duration):
    """Each stimulus is followed by a key press."""
    rows = ["onset duration trial_type mood"]
    for index, code in enumerate(CODES):
        mood = "Happy" if code == 11 else "Sad"
        rows += [f"{4 * index} {duration} {code} {mood}", f"{4 * index + 2.5} {duration} 901 n/a"]
    return rows


@pytest.mark.parametrize(("duration", "cause"), [(20, "overlap"), (0, "trigger codes")])
def test_ambiguous_trigger_codes_are_rejected(tmp_path, cli, duration, cause):
    write_bids(tmp_path, make_event_rows(duration))
    run = cli("evaluate", tmp_path, "-o", tmp_path / "out")
    assert run.status == 2
    actual = mienwave.inspect(tmp_path)
    assert len(actual["trials"]) == 1
    for message in (" ".join(run.err.split()), actual["problems"][0]):
        assert all(part in message for part in (cause, "--events", "901 (12), 11 (6), 13 (6)"))


@pytest.mark.parametrize(
    "selection",
    [
        {"events": "11=Happy, 13=Sad"},
        {"events": {11: "Happy", 13: "Sad"}},
        {"events": [11, 13], "label": "Mood"},
        {"events": "1?", "label": "mood"},
        {"events": "happy,sad"},
        {"events": "mood:*"},
        {"label": "mood"},
    ],
)
def test_events_and_label_select_trials(tmp_path, selection):
    write_bids(tmp_path, make_event_rows(20))
    write_bids(tmp_path, ["onset duration trial_type", "0 9 rest"], "sub-01_task-rest")
    study = load_study(tmp_path, duration=2, **selection)
    actual = [(t.signals.eeg_start, t.signals.duration, t.columns["emotion"]) for t in study.trials]
    assert actual == [(4 * n, 2, {11: "Happy", 13: "Sad"}[code]) for n, code in enumerate(CODES)]
    assert study.issues[-1].values == {"names": ["sub-01_task-rest_eeg.edf"]}


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"events": "11=a,12=b"}, r"no event '12'.*11 \(6\)"),
        ({"events": "11=a,11=b"}, "each event once"),
        ({"label": "moods"}, "Did you mean 'mood'"),
        ({"duration": -1}, "duration is -1"),
    ],
)
def test_error_names_invalid_selection(tmp_path, selection, message):
    write_bids(tmp_path, make_event_rows(20))
    with pytest.raises(InputError, match=message):
        load_study(tmp_path, **selection)


@pytest.mark.parametrize("table", ["bids/trials.csv", "chosen.csv"])
def test_drafted_table_can_be_evaluated(tmp_path, cli, monkeypatch, table):
    monkeypatch.chdir(tmp_path)
    write_bids(tmp_path / "bids", make_event_rows(20))
    selection = ("--events", "11=happiness,13=sadness", "--duration", 2)
    assert cli("inspect", "bids", "--draft", table, *selection).status == 0
    assert str(tmp_path) not in (tmp_path / table).read_text()
    run = cli("evaluate", table, "-o", "out", "--jobs", 1)
    assert run.status == 0, run.err
    eeg = json.loads((tmp_path / "out/results.json").read_text())["methods"]["eeg"]
    assert (eeg["n_trials"], eeg["balanced_accuracy"]) == (12, 1)


@pytest.mark.parametrize(
    ("name", "events_name"),
    [
        ("sub-mit003_task-Emotion", "sub-mit003_task-emotion"),
        ("sub-01_task-film_run-01", "sub-01_task-film_run-1"),
        ("sub-01_task-music_listening_cond-a", None),
        ("sub-P-01_task-film_run-2", "task-film"),
    ],
)
def test_nonstandard_file_names_find_their_events(tmp_path, name, events_name):
    write_bids(tmp_path, ["onset duration trial_type", "0 2 happy", "4 2 sad"], name, events_name)
    study = load_study(tmp_path)
    assert [item.columns["emotion"] for item in study.trials] == ["happy", "sad"]
    assert (study.trials[0].subject, study.issues) == (name.split("_")[0][4:], ())
    assert {issue["code"] for issue in mienwave.inspect(study)["issues"]} == {"singleton_emotion"}


def test_most_specific_events_sidecar_takes_precedence(tmp_path):
    path = write_bids(tmp_path, ["onset"], "sub-01_task-film_run-1", "sub-01_task-film_run-2")
    assert find_sidecar(path, "events") is None
    assert load_study(tmp_path).issues[0].code == "bids_events_missing"
    for directory, name in [
        (tmp_path, "task-film"),
        (path.parent, "sub-01_task-film"),
        (path.parent, "sub-01_task-FILM_run-01"),
        (path.parent, "sub-01_task-FILM_run-1"),
    ]:
        table = write_lines(directory / f"{name}_events.tsv", ["onset"])
        assert find_sidecar(path, "events") == table


def test_codes_with_their_own_durations_are_trials(tmp_path):
    write_bids(tmp_path, ["onset duration trial_type", "0 2 1", "4 2 2"])
    study = load_study(tmp_path)
    assert [item.columns["emotion"] for item in study.trials] == ["1", "2"]
    assert index_issues(study.issues)["bids_codes_as_classes"]["column"] == "trial_type"


def test_unreadable_recording_is_opened_once(tmp_path, monkeypatch):
    path = write_bids(tmp_path, ["onset duration emotion", *(f"{n} 1 e{n % 2}" for n in range(40))])
    path.unlink()
    path.with_suffix(".set").write_bytes(b"not EEGLAB's" * 20)
    opened, original = [], mienwave.study.reader.open_eeg
    monkeypatch.setattr(
        mienwave.study.reader, "open_eeg", lambda *a, **k: (opened.append(a), original(*a, **k))[1]
    )
    issues = mienwave.inspect(tmp_path)["problems"]
    assert (len(opened), len(issues)) == (1, 1)


@pytest.mark.parametrize(("column", "cell"), [("sync", "blinks"), ("video_offset", "-2.5")])
def test_draft_preserves_sync_columns(tmp_path, column, cell):
    rows = [f"{4 * index} 2 {code} face.mp4 {cell}" for index, code in enumerate(CODES)]
    write_bids(tmp_path, [f"onset duration trial_type video {column}", *rows])
    actual = mienwave.inspect(tmp_path, draft=tmp_path / "draft.csv", events="11=calm,13=tense")
    assert {trial[column] for trial in actual["trials"]} == {cell}
