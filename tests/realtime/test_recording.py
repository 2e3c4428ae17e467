"""The recorded files, including after failures. No browser is needed."""

import json
import shutil
import signal
import sys
from contextlib import closing, suppress
from types import SimpleNamespace

import av
import mne
import numpy as np
import pandas as pd
import pytest
from live_parts import (
    TIMEOUT_S,
    Experiment,
    FakeCamera,
    FakeHeadset,
    connect_participant,
    get_issue_values,
    open_socket,
    wait_until,
    write_clip,
    write_plan,
)

import mienwave
from mienwave.acquisition.feeds import Acquisition
from mienwave.acquisition.recorder import Recorder
from mienwave.errors import InputError
from mienwave.io.video.container import read_frame_times
from mienwave.io.video.frames import read_frames
from mienwave.study.reader import TrialReader

requires_unix = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals and limits")


def read_eeg(path):
    return mne.io.read_raw_brainvision(path, preload=True, verbose="error")


def assert_trials_open(study, count):
    trials = mienwave.load_study(study).trials
    assert len(trials) == count
    for trial in trials:
        reader = TrialReader(trial.signals)
        assert np.isfinite(reader.read_eeg().data).any()
        assert reader.read_eeg().stop >= reader.duration - 0.02
        start, stop = reader.get_span("video")
        assert list(read_frames(trial.signals.video, start=start, stop=stop))


def test_every_sample_and_frame_keeps_its_value_and_time(tmp_path):
    headset = FakeHeadset()
    camera = FakeCamera([np.full((97, 129, 3), grey, np.uint8) for grey in range(20, 240, 20)])
    acquisition, chunks, frames = Acquisition(headset, camera), [], []
    acquisition.eeg.listeners.append(chunks.append)
    acquisition.video.listeners.append(frames.append)
    acquisition.start()
    wait_until(lambda: chunks and frames)
    recorder = Recorder(acquisition, tmp_path / "run")
    acquisition.wait_for_time(acquisition.clock.now() + 0.5)
    headset.connected = camera.connected = False
    wait_until(lambda: acquisition.eeg.state == acquisition.video.state == "lost")
    marker_time = acquisition.clock.now()
    recorder.add_marker(marker_time, "unplugged, both")
    wait_until(lambda: acquisition.clock.now() > marker_time + 1)
    headset.connected = camera.connected = True
    wait_until(lambda: acquisition.eeg.state == acquisition.video.state == "live")
    acquisition.close()
    recorder.close()
    acquisition.raise_if_failed()

    raw, track = read_eeg(tmp_path / "run.vhdr"), recorder.tracks["eeg"]
    expected = np.full((2, round(chunks[-1].stop * 128)), np.nan)
    for chunk in chunks:
        expected[:, round(chunk.start * 128) : round(chunk.stop * 128)] = chunk.data
    assert (raw.ch_names, raw.info["sfreq"]) == (["Fz", "Cz"], 128)
    np.testing.assert_allclose(raw.get_data() * 1e6, expected[:, round(track.start * 128) :], 1e-6)
    assert raw.annotations.description.tolist() == ["Comment/unplugged, both"]
    assert raw.annotations.onset[0] + track.start == pytest.approx(marker_time, abs=1 / 128)
    assert track.get_missing_duration(marker_time, marker_time + 1) == pytest.approx(1, abs=0.02)

    track = recorder.tracks["video"]
    recorded_frames = [frame for frame in frames if frame.time >= track.start]
    times = read_frame_times(tmp_path / "run.mp4") + track.start
    np.testing.assert_allclose(times, [frame.time for frame in recorded_frames], atol=0.002)
    with av.open(str(tmp_path / "run.mp4")) as video:
        grey_levels = [frame.to_ndarray(format="bgr24").mean() for frame in video.decode(video=0)]
    np.testing.assert_allclose(
        grey_levels, [frame.grey.mean() for frame in recorded_frames], atol=4
    )
    assert track.get_missing_duration(marker_time, marker_time + 1) == pytest.approx(1, abs=0.02)


def test_lost_headset_leaves_gap_and_delays_next_trial(tmp_path):
    headset = FakeHeadset()
    plan = write_plan(tmp_path, 2)
    with (
        Experiment(plan, tmp_path / "study", eeg=headset) as run,
        connect_participant(run.link) as page,
    ):
        page.advance_to("clip")
        headset.connected = False
        page.play_clip(1.0)
        page.advance_to("rest")
        page.advance_to("waiting")
        headset.connected = True
        page.advance_to("done")
        trials = run.result().trials

    assert trials["eeg_lost"][0] > 0.8
    first, second = (
        TrialReader(t.signals).read_eeg() for t in mienwave.load_study(tmp_path / "study").trials
    )
    assert np.isnan(first.crop(0.2, 1).data).all()
    assert np.isfinite(second.data).all()


@pytest.mark.slow
def test_stalled_page_causes_no_data_loss(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (240, 320, 3), np.uint8)
    camera, plan = FakeCamera([noise]), write_plan(tmp_path, 1)
    with (
        Experiment(plan, tmp_path / "study", eeg=FakeHeadset(), video=camera) as run,
        open_socket(run.link, "camera", max_queue=1, close_timeout=0.1) as stalled,
        connect_participant(run.link) as page,
    ):
        for _ in range(400):  # Far more than the sockets' buffers hold.
            stalled.send("{}")
        page.advance_to("clip")
        before = camera.count
        page.play_clip(1.5)
        recorded_frames = camera.count - before
        page.advance_to("done")
        (row,) = run.result().trials.itertuples()

    assert row.eeg_lost == 0
    assert (
        read_frame_times(tmp_path / "study" / row.video) >= row.video_start - 0.1
    ).sum() >= recorded_frames


def test_declining_records_nothing(tmp_path):
    with (
        Experiment(write_plan(tmp_path, 1), tmp_path / "study", eeg=FakeHeadset()) as run,
        connect_participant(run.link) as page,
    ):
        page.advance_to("consent")
        page.send_event("response", False)
        page.advance_to("declined")
        assert run.result().ending == "declined"

    assert not list((tmp_path / "study").iterdir())


def test_clip_emotion_is_label_without_emotion_rating(tmp_path):
    write_clip(tmp_path / "a.webm")
    (tmp_path / "plan.toml").write_text(
        "clips = [{file = 'a.webm', emotion = 'Sad'}]\nratings = ['arousal']\n"
        "timing = {blank = 0, cross = 0}"
    )
    with (
        Experiment(tmp_path / "plan.toml", tmp_path / "study", eeg=FakeHeadset()) as run,
        connect_participant(run.link) as page,
    ):
        page.advance_to("rating")
        page.send_event("response", "=1+1")  # Not among the choices.
        page.send_event("response", 7)
        page.advance_to("done")
        trials = run.result().trials

    assert trials[["emotion", "arousal"]].values.tolist() == [["sadness", 7]]


def test_full_disk_stops_run_with_readable_files(tmp_path, monkeypatch):
    sources = {"eeg": FakeHeadset(), "video": FakeCamera()}
    plan = write_plan(tmp_path)
    with (
        Experiment(plan, tmp_path / "study", **sources) as run,
        connect_participant(run.link) as page,
    ):
        page.advance_to("rest")
        page.advance_to("clip")
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
        page.advance_to("stopped")
        with pytest.raises(InputError, match=r"the disk is full .* run the same command to resume"):
            run.result()

    assert_trials_open(tmp_path / "study", 1)
    with pytest.raises(InputError, match="the disk is full"):
        Experiment(plan, tmp_path / "study", **sources)


def test_unflushed_signal_is_below_two_seconds(tmp_path):
    acquisition = Acquisition(FakeHeadset(), FakeCamera())
    acquisition.start()
    wait_until(lambda: acquisition.eeg.latest and acquisition.video.latest)
    with closing(Recorder(acquisition, tmp_path / "run")) as recorder:
        times = []
        acquisition.video.listeners.append(lambda frame: times.append(frame.time))
        wait_until(lambda: len(times) >= 25)
        acquisition.close()
        eeg, video = recorder.tracks["eeg"], recorder.tracks["video"]

        def is_flushed():
            samples = (tmp_path / "run.eeg").stat().st_size / 8
            frames = [0]
            with suppress(InputError):  # The encoder may not have finished a fragment yet.
                frames += [time_s for _, time_s, _ in read_frames(video.path)]
            # In frames of 0.1 s, as a busy machine can leave seconds between two of them.
            unsaved = sum(time_s > video.start + max(frames) + 0.01 for time_s in times)
            return (
                samples == round((acquisition.eeg.latest_time - eeg.start) * 128) and unsaved < 20
            )

        wait_until(is_flushed)


@requires_unix
def test_kill_9_loses_no_finished_trial(tmp_path, start_command):
    study = tmp_path / "study"
    process, link = start_command()
    with connect_participant(link) as page:
        page.advance_to("rest")
        page.advance_to("clip")
        page.send_event("shown", page.get_server_time())
        wait_until(lambda: "trial 2" in (study / "sub-s1/ses-1/run-01.vmrk").read_text())
        process.kill()
    process.wait()

    assert_trials_open(study, 1)
    earlier = {file: file.read_bytes() for file in study.rglob("run-*")}
    process, link = start_command()
    with connect_participant(link) as page:
        page.advance_to("done")
    assert "has 3 of 3 trials" in process.communicate(timeout=TIMEOUT_S)[0]
    assert_trials_open(study, 3)
    assert all(file.read_bytes() == content for file, content in earlier.items())
    table = pd.read_csv(study / "trials.csv")
    assert table["take"].tolist() == [1, 2, 1]
    log = json.loads((study / "sub-s1/ses-1/session.json").read_text())
    assert table["stimulus"].tolist() == log["order"]
    assert mienwave.load_study(study).simulated
    with pytest.raises(InputError, match="has simulated trials"):
        Experiment(tmp_path / "plan.toml", study, subject="s2", eeg=FakeHeadset())


@requires_unix
@pytest.mark.parametrize(
    "cause",
    [
        "SIGHUP",
        *(pytest.param(item, marks=pytest.mark.slow) for item in ("SIGTERM", "write fails")),
    ],
)
def test_interrupted_run_prints_resume_instruction(tmp_path, start_command, cause):
    process, link = start_command()
    with connect_participant(link) as page:
        page.advance_to("rest")
        page.advance_to("clip")
        if cause != "write fails":
            process.send_signal(getattr(signal, cause))
        else:
            resource = pytest.importorskip("resource")
            if not hasattr(resource, "prlimit"):
                pytest.skip("needs prlimit")
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
        page.advance_to("stopped")
    output = "".join(process.communicate(timeout=TIMEOUT_S))

    assert process.returncode == (2 if cause == "write fails" else 0)
    assert "the same command to resume" in output
    assert "Free some space" not in output
    assert "Traceback" not in output
    assert_trials_open(tmp_path / "study", 1)


def test_model_of_other_labels_is_rejected(tmp_path, models):
    plan = write_plan(tmp_path, 1, settings="emotions = ['calm', 'tense']")

    with (
        pytest.warns(mienwave.DataWarning) as caught,
        pytest.raises(InputError, match="the plan's emotions are calm, tense"),
    ):
        Experiment(plan, tmp_path / "study", "anna", model=models["default"], eeg=FakeHeadset())
    assert get_issue_values(caught, "model_of_other_subject")["subject"] == "anna"
