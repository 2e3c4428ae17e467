"""Trial order, resuming, and the preservation of earlier recordings."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from live_parts import FakeCamera, FakeHeadset, get_issue_values

from mienwave.acquisition.feeds import Acquisition
from mienwave.errors import DataWarning, InputError
from mienwave.presentation import session_store
from mienwave.presentation.clips import ClipInfo
from mienwave.presentation.plan import Clip, Plan, Timing
from mienwave.presentation.session_store import SessionStore
from mienwave.presentation.setup import describe_setup


def make_clip(name, checksum="a"):
    return Clip(Path("/clips", name), name, "", ClipInfo(1.0, False, checksum))


PLAN = Plan(tuple(make_clip(f"{n}.mp4") for n in range(8)))


def open_store(
    study, subject="01", session=None, plan=PLAN, model=None, accept=False, redo=(), **devices
):
    headset = FakeHeadset()
    camera = devices.pop("camera", FakeCamera())
    vars(headset).update(devices)
    store = SessionStore(study, subject, session, plan, redo)
    store.apply_setup(describe_setup(plan, Acquisition(headset, camera), model), accept)
    return store


def get_order(store):
    return [store.find_clip(trial).name for trial in range(1, store.trial_count + 1)]


def record_trials(store, count, stem=None):
    eeg = (stem or store.begin_run()).with_suffix(".vhdr").relative_to(store.study).as_posix()
    for trial in store.remaining[:count]:
        row = {"subject": store.subject, "session": store.session, "trial": trial}
        store.finish_trial(row | {"eeg": eeg, "duration": 1.5, "take": store.begin_take(trial)})
    return store


def read_columns(study, *columns):
    rows = pd.read_csv(study / "trials.csv", dtype=str, keep_default_na=False)
    return rows[list(columns)].values.tolist()


def read_log(study):
    return json.loads((study / "sub-01/ses-1/session.json").read_text())


def test_order_is_determined_by_seed_subject_and_session(tmp_path):
    orders = [
        get_order(open_store(tmp_path)),
        get_order(open_store(tmp_path, subject="02")),
        get_order(open_store(tmp_path, session="2")),
        get_order(open_store(tmp_path, plan=replace(PLAN, seed=1))),
        get_order(open_store(tmp_path, plan=replace(PLAN, shuffle=False))),
    ]

    assert get_order(open_store(tmp_path)) == orders[0]
    assert len(set(map(tuple, orders))) == 5
    assert all(sorted(item) == orders[-1] for item in orders)


def test_only_unfinished_session_resumes(tmp_path):
    first = record_trials(open_store(tmp_path), 3)

    resumed = open_store(tmp_path, plan=replace(PLAN, seed=9))
    assert (resumed.session, resumed.remaining[0], get_order(resumed)) == ("1", 4, get_order(first))
    record_trials(resumed, 5)
    assert [eeg[-7:-5] for (eeg,) in read_columns(tmp_path, "eeg")] == ["01"] * 3 + ["02"] * 5

    assert open_store(tmp_path).session == "2"
    with pytest.raises(InputError, match="is complete; --redo"):
        open_store(tmp_path, session="1")
    reopened = open_store(tmp_path, redo=[8, 2])
    assert (reopened.session, reopened.remaining) == ("1", [8, 2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"plan": replace(PLAN, clips=PLAN.clips[1:])}, "clips: now without 0.mp4"),
        (
            {"plan": replace(PLAN, clips=(make_clip("0.mp4", "b"), *PLAN.clips[1:]))},
            "the clip 0.mp4",
        ),
        ({"plan": replace(PLAN, timing=Timing(rest=3))}, "timing rest: was 10.0, is now 3"),
        ({"plan": replace(PLAN, ratings=("emotion",))}, "ratings: now without valence, arousal"),
        ({"plan": replace(PLAN, emotions={"joy": "happiness"})}, "emotions: now without Happiness"),
        ({"plan": replace(PLAN, text={"valence": "Nice?"})}, "texts: now with valence = Nice"),
        ({"plan": replace(PLAN, consent="Yes?")}, "consent text: differs"),
        ({"model": None}, "model: was abc, is now none"),
        ({"model": "xyz"}, "model: was abc, is now xyz"),
        ({"camera": None}, "source video: was camera, is now none"),
        ({"name": "another"}, "source eeg: was headset, is now another"),
        ({"device": "00:55:DA"}, "device eeg: was none, is now 00:55:DA"),
        ({"rename": ["Fz", "Pz"]}, "electrodes: now without Cz; now with Pz"),
        ({"unit": "mV"}, "--unit: was none, is now mV"),
    ],
)
def test_setup_change_requires_acceptance_and_is_logged(tmp_path, change, message):
    record_trials(open_store(tmp_path, model="abc"), 1)
    change = {"model": "abc"} | change

    with pytest.raises(InputError, match=f"(?s){message}.*--accept-changes"):
        open_store(tmp_path, **change)
    record_trials(open_store(tmp_path, accept=True, **change), 1)

    first, second = read_log(tmp_path)["runs"]
    assert first["changes"] == {}
    assert any(
        message in f"{name}: {description}" for name, description in second["changes"].items()
    )
    assert open_store(tmp_path, **change).changes == {}


def test_online_accuracy_never_mixes_two_models(tmp_path):
    record_trials(open_store(tmp_path, model="abc"), 3)
    record_trials(open_store(tmp_path, model="xyz", accept=True), 1)
    store = record_trials(open_store(tmp_path, model="xyz"), 1)

    assert [row["trial"] for row in store.current_model_trials] == [4, 5]


def test_clips_can_be_removed_and_added_on_resume(tmp_path):
    plan = replace(PLAN, shuffle=False)
    record_trials(open_store(tmp_path, plan=plan), 2)
    clips = (*plan.clips[1:3], *plan.clips[4:], make_clip("3-converted.mp4"))

    store = open_store(tmp_path, plan=replace(plan, clips=clips), accept=True)

    assert (store.skipped, store.remaining) == ([4], [3, 5, 6, 7, 8, 9])
    assert store.find_clip(9).name == "3-converted.mp4"
    store.request_redo(1)  # Its clip was removed, so its take remains valid.
    assert (store.redo, len(store.trials)) == ([], 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subject": "../01"}, "subject='../01'"),
        ({"session": "=1+1"}, r"session='=1\+1'"),
        ({"subject": "1"}, "--subject 01"),
        ({"redo": [9]}, "has no trial 9 to redo"),
    ],
)
def test_invalid_id_or_trial_is_reported(tmp_path, change, message):
    record_trials(open_store(tmp_path), 1)

    with pytest.raises(InputError, match=message):
        open_store(tmp_path, **change)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda log: "[" * 100_000, ""),
        (lambda log: json.dumps(log)[:-20], "JSONDecodeError"),
        (lambda log: "[]", "TypeError"),
        (lambda log: json.dumps(log | {"trials": 3}), "trials is 3"),
        (lambda log: json.dumps(log | {"redo": [99]}), r"redo.*\[99\]"),
        (lambda log: json.dumps(log | {"redo": ["1"]}), r"redo\[1\] is '1'"),
        (lambda log: json.dumps(log | {"runs": []}), r"runs is \[\]"),
        (lambda log: json.dumps(log | {"takes": [{"trial": 1}]}), r"takes\[1\]\.run"),
        (lambda log: json.dumps(log | {"takes": []}), "IndexError"),
    ],
)
def test_damaged_log_is_reported(tmp_path, damage, cause):
    record_trials(open_store(tmp_path), 1)
    (tmp_path / "sub-01/ses-1/session.json").write_text(damage(read_log(tmp_path)))

    with pytest.raises(InputError, match=rf"session\.json is damaged.*{cause}.*--session"):
        open_store(tmp_path)
    assert open_store(tmp_path, session="2").remaining


def write_nested_note(study, depth):
    record_trials(open_store(study), 1)
    note = "[" * depth + "]" * depth
    text = json.dumps(read_log(study) | {"note": "NOTE"}).replace('"NOTE"', note)
    (study / "sub-01/ses-1/session.json").write_text(text)
    return note


@pytest.mark.parametrize("depth", [1, 20, 63])
def test_nested_log_that_opens_can_be_saved(tmp_path, depth):
    note = write_nested_note(tmp_path, depth)

    record_trials(open_store(tmp_path), 1).close()

    log = read_log(tmp_path)
    assert (len(log["trials"]), json.dumps(log["note"])) == (2, note)


@pytest.mark.parametrize("depth", [64, 300, 700, 950, 990, 5000, 100_000])
def test_deeply_nested_log_is_rejected_as_damaged(tmp_path, depth):
    write_nested_note(tmp_path, depth)

    with pytest.raises(InputError, match=r"session\.json is damaged"):
        open_store(tmp_path)


def test_files_of_an_unlogged_run_are_not_reused(tmp_path):
    store = open_store(tmp_path)
    store.directory.mkdir(parents=True)
    (store.directory / "run-01.mp4").touch()

    assert store.begin_run().name == "run-02"


def test_two_computers_cannot_share_a_session(tmp_path):
    one, other = open_store(tmp_path), open_store(tmp_path)
    record_trials(one, 1)

    with pytest.raises(InputError, match="another process"):
        other.begin_run()


def test_user_edits_of_table_are_preserved(tmp_path):
    record_trials(open_store(tmp_path), 2)
    (tmp_path / "trials.csv").write_text(
        "Subject;Session;Trial;Duration;Note\n01;1;2;1,250;sneezed, twice\n07;1;1;3,5;\n"
    )

    record_trials(open_store(tmp_path), 1)

    assert read_columns(tmp_path, "Subject", "Trial", "Duration", "Note") == [
        ["01", "2", "1.25", "sneezed, twice"],
        ["07", "1", "3.5", ""],
        ["01", "3", "1.5", ""],
    ]
    assert open_store(tmp_path, subject="07").session == "2"
    with pytest.raises(InputError, match="is already in"):
        open_store(tmp_path, subject="07", session="1")


@pytest.mark.parametrize(
    ("subject", "saved"),
    [("05", "5"), ("1E3", "1,00E+03"), ("1.10", "1.1"), ("1-2", "02-Jan"), ("MAR01", "Mar-01")],
)
def test_spreadsheet_conversion_of_subject_id_is_undone(tmp_path, subject, saved):
    record_trials(open_store(tmp_path, subject, "01"), 2)
    rows = pd.read_csv(tmp_path / "trials.csv").assign(subject=saved, **{"Age (years)": 31})
    rows.to_csv(tmp_path / "trials.csv", sep=";", decimal=",", index=False)

    record_trials(open_store(tmp_path, subject, redo=[1]), 2)

    assert read_columns(tmp_path, "subject", "session", "trial", "take", "Age (years)") == [
        [subject, "01", "2", "1", "31"],
        [subject, "01", "1", "2", "31"],
        [subject, "01", "3", "1", ""],
    ]


def test_table_title_and_comments_are_preserved(tmp_path):
    record_trials(open_store(tmp_path), 1)
    header, row = (tmp_path / "trials.csv").read_text().splitlines()
    (tmp_path / "trials.csv").write_text(f"Pilot in room 2,,\n\n{header}\n# Cap too loose\n{row}\n")

    record_trials(open_store(tmp_path), 2)

    lines = (tmp_path / "trials.csv").read_text().splitlines()
    assert (lines[:3], lines[5:]) == (["Pilot in room 2", header, row], ["# Cap too loose"])


def test_corrected_subject_id_is_preserved(tmp_path):
    record_trials(open_store(tmp_path), 1)
    pd.read_csv(tmp_path / "trials.csv").assign(subject="pat-02").to_csv(
        tmp_path / "trials.csv", index=False
    )

    record_trials(open_store(tmp_path), 1)

    assert read_columns(tmp_path, "subject") == [["pat-02"], ["pat-02"]]


@pytest.mark.parametrize("subject", ["01", "02"])
def test_stale_table_does_not_restore_rejected_take(tmp_path, subject):
    record_trials(open_store(tmp_path), 2)
    old = (tmp_path / "trials.csv").read_text()
    record_trials(open_store(tmp_path, redo=[1]), 2)
    (tmp_path / "trials.csv").write_text(old)

    with pytest.warns(DataWarning) as caught:
        open_store(tmp_path, subject).close()

    values = get_issue_values(caught, "rejected_take_replaced")
    assert (values["subject"], values["trial"]) == ("01", 1)
    assert read_columns(tmp_path, "trial", "take") == [["2", "1"], ["1", "2"], ["3", "1"]]


def test_stale_table_saved_during_run_loses_no_row(tmp_path):
    store = open_store(tmp_path)
    stem = store.begin_run()
    record_trials(store, 1, stem)
    old = (tmp_path / "trials.csv").read_text()
    record_trials(store, 2, stem)
    (tmp_path / "trials.csv").write_text(old)

    store.close()

    assert read_columns(tmp_path, "trial") == [["1"], ["2"], ["3"]]


def test_locked_table_is_updated_at_next_run(tmp_path, locked_files, monkeypatch):
    monkeypatch.setattr(session_store, "CLOSE_TIMEOUT_S", 0)
    locked_files.add("trials.csv")
    with pytest.warns(DataWarning) as caught:
        record_trials(open_store(tmp_path), 8).close()
    assert get_issue_values(caught, "trial_table_unsaved")["session"] == "1"
    locked_files.clear()

    open_store(tmp_path)

    assert len(read_columns(tmp_path, "trial")) == 8


def test_locked_log_is_saved_to_fallback_file(tmp_path, locked_files, monkeypatch):
    monkeypatch.setattr(session_store, "CLOSE_TIMEOUT_S", 0)
    store = open_store(tmp_path)
    stem = store.begin_run()
    locked_files.add("session.json")

    with pytest.warns(DataWarning) as caught:
        record_trials(store, 2, stem).close()

    fallback = store.directory / "run-01-session.json"
    assert get_issue_values(caught, "session_log_unsaved")["fallback_file"] == str(fallback)
    assert len(json.loads(fallback.read_text())["trials"]) == 2


def test_redone_trial_replaces_its_row(tmp_path):
    record_trials(open_store(tmp_path), 3).request_redo(2)

    record_trials(open_store(tmp_path), 1)

    assert read_columns(tmp_path, "trial", "take") == [["1", "1"], ["3", "1"], ["2", "2"]]
    assert read_log(tmp_path)["takes"][1]["replaced"]["take"] == 1
