"""A session from launch to withdrawal, with the experimenter's commands. No browser is needed."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from live_parts import Experiment, FakeHeadset, connect_participant, wait_until, write_plan

import mienwave
from mienwave.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"
RELEASED_SOURCES = {
    "eeg": FORMAT_1 / "study/s01/session1.edf",
    "video": FORMAT_1 / "study/s01/session1_trial01.mp4",
}


def start_experiment(directory, clips, **options):
    plan = directory / "plan.toml"
    if not plan.exists():
        write_plan(directory, clips, 0.2, "ratings = ['emotion']", screen_s=0)
    return Experiment(plan, directory / "study", **{"eeg": FakeHeadset()} | options)


def list_takes(session):
    return session.trials[["trial", "take"]].values.tolist()


@pytest.fixture
def released(tmp_path):
    """Seven of eight trials that version 0.1.0 recorded from simulated files."""
    return Path(shutil.copytree(FORMAT_1 / "experiment", tmp_path / "experiment"))


def test_session_of_the_first_release_resumes_and_evaluates(released):
    study, before = released / "study", pd.read_csv(released / "study/trials.csv", dtype=str)
    for change, message in [
        ({"video": None}, "source video: was session1_trial01.mp4, is now none"),
        ({"rename": "O1,O2"}, "electrodes: now without"),
    ]:
        with pytest.raises(InputError, match=message):
            start_experiment(released, 8, subject="05", **RELEASED_SOURCES | change)

    with (
        start_experiment(released, 8, subject="05", **RELEASED_SOURCES) as run,
        connect_participant(run.link) as page,
    ):
        page.advance_to("clip")
        page.play_clip(2.2)
        page.advance_to("rating")
        page.send_event("response", 3)
        page.advance_to("rating")
        page.send_event("response", "sad")
        page.advance_to("done")
        session = run.result()

    assert list_takes(session)[-2:] == [[7, 1], [8, 2]]
    after = pd.read_csv(study / "trials.csv", dtype=str)
    pd.testing.assert_frame_equal(after.loc[:6, before.columns], before)
    result = mienwave.evaluate(study, released / "out", detector="haar", jobs=1)
    assert result["methods"]["fused"]["n_trials"] == 8


def test_format2_session_reopens_without_changes(tmp_path):
    fixture = FORMAT_1.with_name("format2")
    directory = Path(shutil.copytree(fixture / "experiment", tmp_path / "experiment"))
    sources = {
        kind: fixture / path.relative_to(FORMAT_1) for kind, path in RELEASED_SOURCES.items()
    }
    log_path = directory / "study/sub-05/ses-1/session.json"
    original_log = json.loads(log_path.read_text())

    with start_experiment(directory, 4, subject="05", redo=[2], **sources) as run:
        overview = run.get_overview()

    assert (overview["session"], overview["next"], overview["changes"]) == ("1", 2, {})
    assert json.loads(log_path.read_text()) == original_log


def test_inspect_reports_issues_of_recorded_study(released, cli):
    table, log = released / "study/trials.csv", released / "study/sub-05/ses-1/session.json"
    rows = pd.read_csv(table, dtype={"subject": str, "session": str})
    rows.loc[0, "emotion"], rows["baseline"] = "fear", 0.5
    rows.loc[2] = pd.Series(json.loads(log.read_text())["takes"][0]["replaced"])
    rows.to_csv(table, index=False)
    samples = np.memmap(released / "study" / rows["eeg"][1].replace("vhdr", "eeg"), "<f4")
    start, stop = (round(128 * (rows["eeg_start"][1] + item)) for item in (-0.02, 2.22))
    samples.reshape(-1, 2)[start:stop] = np.nan
    samples.flush()

    issues = json.loads(cli("inspect", released / "study", "--json").out)["issues"]

    assert [(issue["location"], issue["code"], issue["severity"]) for issue in issues] == [
        ("row 2", "singleton_emotion", "warning"),
        ("row 3", "trial_eeg_missing", "warning"),
        ("row 4", "rejected_take", "exclusion"),
    ]
    assert issues[0]["values"]["label"] == "fear"
    assert (issues[1]["values"]["part"], issues[1]["values"]["fraction"]) == ("trial", 1)


def test_concurrent_run_is_rejected_without_side_effects(tmp_path):
    with start_experiment(tmp_path, 1) as run, connect_participant(run.link) as page:
        page.advance_to("consent")
        headset = FakeHeadset()
        with pytest.raises(InputError, match=r"s1 is being recorded .* by another process"):
            start_experiment(tmp_path, 1, eeg=headset, session="2")
        page.send_event("response", True)
        page.advance_to("rating")
        with pytest.raises(InputError, match="by another process"):
            mienwave.withdraw(tmp_path / "study", subject="s1", confirm=True)
        page.send_event("response", "Fear")
        page.advance_to("done")

        assert list_takes(run.result()) == [[1, 1]]
    assert not headset.channels  # It was never opened.


def test_last_trial_can_be_redone_after_headset_failure(tmp_path):
    headset = FakeHeadset()
    with start_experiment(tmp_path, 1, eeg=headset) as run, connect_participant(run.link) as page:
        page.advance_to("clip")
        headset.connected = False
        page.play_clip()
        page.advance_to("review")
        assert any("may need a redo" in line and "EEG lost" in line for line in run.lines)
        headset.connected = True
        run.get_overview(command="redo", trial=1)
        page.advance_to("done")
        session = run.result()

    assert list_takes(session) == [[1, 2]]
    assert session.trials["eeg_lost"][0] == 0


def test_flat_eeg_marks_trial_for_redo(tmp_path):
    class FlatHeadset(FakeHeadset):
        def pull_chunk(self):
            data, timestamps = super().pull_chunk()
            return 0 * data, timestamps

    with (
        start_experiment(tmp_path, 1, eeg=FlatHeadset()) as run,
        connect_participant(run.link) as page,
    ):
        page.advance_to("clip")
        page.send_event("shown", page.get_server_time())
        (samples,) = tmp_path.rglob("*.eeg")
        wait_until(lambda: samples.stat().st_size > 2.5 * 128 * 8)  # Two and a half seconds.
        page.send_event("ended", page.get_server_time())
        page.advance_to("review")

        (trial,) = run.get_overview()["trials"]
        assert (trial["contact"], trial["needs_redo"]) == (0, True)


def test_restart_repeats_current_trial_and_queued_redo_can_be_cancelled(tmp_path):
    with start_experiment(tmp_path, 3) as run, connect_participant(run.link) as page:
        for _ in range(2):
            page.advance_to("rest")
        page.advance_to("rating")
        for command, trial in [("redo", 1), ("redo", 2), ("skip", 2), ("restart", 3)]:
            run.get_overview(command=command, trial=trial)
        page.advance_to("done")

        assert list_takes(run.result()) == [[2, 1], [3, 2], [1, 2]]


def test_queued_redo_does_not_keep_an_ended_session_open(tmp_path):
    with start_experiment(tmp_path, 1) as run, connect_participant(run.link) as page:
        run.get_overview(watching=True)
        page.advance_to("review")
        run.get_overview(command="redo", trial=1)
        page.advance_to("ready")
        run.get_overview(command="stop")
        session = run.result()

    assert (session.ending, list_takes(session)) == ("done", [[1, 1]])
    with start_experiment(tmp_path, 1) as run:
        assert run.get_overview()["session"] == "2"
    with start_experiment(tmp_path, 1, redo=[1]) as run, connect_participant(run.link) as page:
        page.advance_to("done")
        assert (run.result().session, list_takes(run.result())) == ("1", [[1, 2]])


@pytest.mark.parametrize("name", ["trials.csv", "session.json"])
def test_locked_file_neither_ends_session_nor_loses_rows(tmp_path, locked_files, name):
    with start_experiment(tmp_path, 3) as run, connect_participant(run.link) as page:
        page.advance_to("rest")
        locked_files.add(name)
        page.advance_to("review")
        (message,) = run.get_overview()["issues"]
        assert f"{name} cannot be updated (Access is denied)" in message
        locked_files.clear()
        page.advance_to("done")
        assert run.result().ending == "done"

    assert pd.read_csv(tmp_path / "study/trials.csv")["trial"].tolist() == [1, 2, 3]
    assert (
        len(json.loads((tmp_path / "study/sub-s1/ses-1/session.json").read_text())["trials"]) == 3
    )


def test_resume_with_another_model_is_rejected(tmp_path, models):
    copy = shutil.copy(models["default"], tmp_path / "renamed.model")
    with (
        start_experiment(tmp_path, 2, model=models["default"]) as run,
        connect_participant(run.link) as page,
    ):
        page.advance_to("rest")

    with pytest.raises(InputError, match=r"model: was \w+, is now \w+"):
        start_experiment(tmp_path, 2, model=models["huang2017"])
    with start_experiment(tmp_path, 2, model=copy) as run:
        assert run.get_overview()["changes"] == {}
    with (
        start_experiment(tmp_path, 2, model=models["huang2017"], accept_changes=True) as run,
        connect_participant(run.link) as page,
    ):
        page.advance_to("done")
        session = run.result()

    assert (len(session.trials), session.scored_trial_count) == (2, 1)
    assert "fused" not in session.accuracy


def test_recorded_calibration_fits_a_model_to_the_participant(tmp_path):
    base_model = FORMAT_1 / "default.model"
    (tmp_path / "clips").mkdir()
    for number, name in enumerate(("happy", "sad")):
        shutil.copy(FORMAT_1 / f"experiment/clips/{number}.webm", tmp_path / f"clips/{name}.webm")
    text = mienwave.plan(tmp_path / "clips", output=tmp_path / "plan.toml", calibrate=base_model)
    (tmp_path / "plan.toml").write_text(re.sub(r"(?m)^(blank|cross|rest) = .*", r"\1 = 0", text))

    with (
        start_experiment(tmp_path, 2, subject="anna", **RELEASED_SOURCES) as run,
        connect_participant(run.link) as page,
    ):
        for _ in range(2):
            page.advance_to("clip")
            page.play_clip(2.2)
        page.advance_to("done")
        run.result()

    model = mienwave.train(tmp_path / "study", from_model=base_model, jobs=1)
    assert (model.about["subjects"], model.about["n_trials"]) == (["anna"], 2)
    with mienwave.live(model, eeg=RELEASED_SOURCES["eeg"]) as recognition:
        assert next(iter(recognition))["used"] == "eeg"
