"""Commands replace only their own earlier outputs, and result directories change atomically."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import mne
import numpy as np
import pandas as pd
import pytest
from studies import simulate_study

import mienwave
from mienwave import InputError
from mienwave.io import files
from mienwave.io.outputs import OUTPUT_KINDS

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"
EEG, SCORES = "study/s01/session1.edf", "study/s01/session1_trial01.csv"
COMMANDS = {
    "bands": f"bands {EEG} -o",
    "model": "train study --jobs 1 -o",
    "features": "features study --jobs 1 -o",
    "answers": f"predict ours/model --eeg {EEG} -o",
    "markers": f"markers {SCORES} -o",
    "faces": "faces clip.mp4 --detector haar --fps 1 -o",
    "events.tsv": f"markers {SCORES} -o spare.csv --events",
    "annotations.txt": f"markers {SCORES} -o spare.csv --annotations",
    "annotations-annot.fif": f"markers {SCORES} -o spare.csv --annotations",
    "epochs-epo.fif": f"markers {SCORES} -o spare.csv --eeg {EEG} --offset 2 --epochs",
    "epochs-epo.fif.gz": f"markers {SCORES} -o spare.csv --eeg {EEG} --offset 2 --epochs",
    "video.mp4": "faces clip.mp4 --detector haar --fps 1 -o ours/faces --annotate",
    "video.mkv": "faces clip.mp4 --detector haar --fps 1 -o ours/faces --annotate",
    "plot.png": f"inspect {EEG} --plot",
    "plot.pdf": f"inspect {EEG} --plot",
    "plot.svg": f"inspect {EEG} --plot",
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A small study, and user files with every suffix that an output may have."""
    directory = tmp_path_factory.mktemp("lab")
    settings = {"subjects": 1, "trials": 6, "channels": 2, "duration": 8, "brief": True, "face": 2}
    simulate_study(directory / "study", emotions="happiness,sadness", **settings)
    video = next((FORMAT_1 / "study").rglob("*.mp4"))
    (user_directory := directory / "own").mkdir()
    for copy in (
        directory / "clip.mp4",
        user_directory / "video.mp4",
        user_directory / "video.mkv",
    ):
        shutil.copy(video, copy)
    shutil.copy(directory / EEG, user_directory / "b.edf")
    shutil.copy(directory / "study" / "trials.csv", user_directory)
    (user_directory / "timed.csv").write_text(
        "subject;session;trial;stimulus;time;EEG\n1;1;1;a;9:00;a.edf\n"
    )
    (user_directory / "events.tsv").write_text("onset\tduration\ttrial_type\n1\t2\tclip\n")
    for name in ("annotations.txt", "annotations-annot.fif"):
        mne.Annotations([1], [2], ["BAD_blink"]).save(user_directory / name)
    epochs = mne.EpochsArray(np.ones((1, 1, 9)), mne.create_info(1, 100, "eeg"), verbose="error")
    for name in ("epochs-epo.fif", "epochs-epo.fif.gz"):
        epochs.save(user_directory / name, verbose="error")
    cv2.imwrite(str(user_directory / "plot.png"), np.zeros((9, 9), np.uint8))
    (user_directory / "plot.pdf").write_bytes(
        b"%PDF-1.5\n/PTEX.InfoDict << /Creator (Matplotlib v3.9) >>"
    )
    (user_directory / "plot.svg").write_text('<?xml version="1.0"?><svg/>')
    mienwave.train(directory / "study", directory / "ours" / "model", jobs=1)
    return directory


def snapshot_directory(directory):
    return {f.relative_to(directory): f.is_file() and f.read_bytes() for f in directory.rglob("*")}


@pytest.mark.parametrize("name", COMMANDS)
def test_output_replaces_only_its_own_kind(name, workspace, cli, monkeypatch):
    monkeypatch.chdir(workspace)
    command, before = COMMANDS[name].split(), snapshot_directory(workspace / "own")
    for other in [name] if "." in name else ["b.edf", "trials.csv", "timed.csv"]:
        result = cli(*command, f"own/{other}")
        assert result.status == 2
        assert f"{other} exists and is not" in result.err
    assert snapshot_directory(workspace / "own") == before

    assert cli(*command, f"ours/{name}").status == 0
    kinds = [kind for kind in OUTPUT_KINDS if OUTPUT_KINDS[kind].matches(workspace / "ours" / name)]
    assert kinds == [name.split(".")[0].split("-")[0]]


@pytest.mark.parametrize("name", ["blinks.txt", "blinks-annot.fif"])
def test_movement_annotations_replace_only_their_earlier_output(name, tmp_path):
    time = np.arange(300) / 30
    table = pd.DataFrame({"time": time, "neutral": 0.9, "happiness": 0.1})
    table["eye_open"] = np.where(np.abs(time % 3 - 2.5) < 0.08, 0.1, 0.9)
    for _ in range(2):
        mienwave.markers(table, on="blink", annotations=tmp_path / name)
    assert set(mne.read_annotations(tmp_path / name).description) == {"blink"}
    mne.Annotations([1], [0.2], ["blink"]).save(tmp_path / name, overwrite=True, verbose="error")
    with pytest.raises(InputError, match=name):
        mienwave.markers(table, on="blink", annotations=tmp_path / name)


def test_model_and_live_do_not_overwrite_user_files(workspace):
    with pytest.raises(InputError, match="is not a model"):
        mienwave.load_model(workspace / "ours" / "model").save(workspace / "own" / "b.edf")
    with pytest.raises(InputError, match="is not a table of 'predict' or 'live'"):
        mienwave.live(eeg=workspace / EEG, output=workspace / "own" / "trials.csv")


def test_released_outputs_and_empty_file_are_replaceable(tmp_path):
    (tmp_path / "empty.csv").touch()
    for kind, file in {
        "model": FORMAT_1 / "default.model",
        "answers": FORMAT_1 / "default.csv",
        "results": FORMAT_1 / "result" / "results.json",
        "predictions": FORMAT_1 / "result" / "predictions.csv",
        "bands": tmp_path / "empty.csv",
    }.items():
        assert files.check_output(file, kind=kind) == file


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="a device or a pipe"):
        files.check_output(tmp_path / "pipe", kind="bands")


@pytest.mark.parametrize("name", ["report.html", "results.json", "predictions.csv"])
def test_result_does_not_overwrite_user_file(name, workspace, tmp_path):
    (tmp_path / name).write_text("time,emotion,used\n")
    with pytest.raises(InputError, match=f"{name} exists and is not"):
        mienwave.evaluate(workspace / "study", tmp_path, jobs=1)
    assert snapshot_directory(tmp_path) == {Path(name): b"time,emotion,used\n"}


def lock_file(monkeypatch, name):
    """Make moving or replacing ``name`` fail, as on Windows while a spreadsheet has it open."""
    replace = Path.replace

    def replace_unless_locked(source, target):
        if name in (source, target):
            raise PermissionError(13, "The file is being used by another process")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)


def test_result_is_unchanged_if_predictions_are_locked(workspace, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    mienwave.evaluate(workspace / "study", tmp_path, jobs=1, controls=False)
    before = snapshot_directory(tmp_path)
    with monkeypatch.context() as patch:
        lock_file(patch, tmp_path / "predictions.csv")
        with pytest.raises(InputError, match=r"predictions.csv.*spreadsheet.*is as it was"):
            mienwave.evaluate(workspace / "study", tmp_path, jobs=1, controls=False, seed=1)
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("failing_index", range(7))
def test_directory_write_is_atomic_at_every_failure_point(
    failing_index, error, tmp_path, monkeypatch
):
    (tmp_path / "figures").mkdir()
    for name in ("a", "b", "mine", "figures/stale"):
        (tmp_path / name).write_text("old")
    before, replace, calls = snapshot_directory(tmp_path), Path.replace, iter(range(99))

    def fail_once(source, target):
        if next(calls) == failing_index:
            raise error
        return replace(source, target)

    def write_result():
        with files.write_directory_atomically(
            tmp_path, [tmp_path / "figures" / "stale"]
        ) as staging:
            for name in ("a", "b"):
                files.write_text("new", staging / name)

    monkeypatch.setattr(Path, "replace", fail_once)
    with pytest.raises((InputError, KeyboardInterrupt)):
        write_result()
    assert snapshot_directory(tmp_path) == before
    write_result()
    after = {str(name): text for name, text in snapshot_directory(tmp_path).items()}
    assert after == {"a": b"new", "b": b"new", "mine": b"old", "figures": False}


@pytest.mark.parametrize(
    "command",
    [
        "predict a.model -o x --eeg-start nan",
        "bands a.edf -o x --sfreq inf",
        "evaluate . -o x --threshold nan",
        "inspect a.xdf --event-offset -inf",
        "simulate x --drift nan",
    ],
)
def test_numeric_options_reject_nan_and_infinity(command, cli):
    *_, option, value = words = command.split()
    assert cli(*words).err == f"Error: {option} is {value}. Give a finite number.\n"


def test_nan_start_is_rejected_in_python():
    with pytest.raises(InputError, match=r"eeg_start.*nan"):
        mienwave.predict(FORMAT_1 / "default.model", eeg="a.edf", eeg_start=np.nan)


def test_deep_nesting_raises_input_error(workspace, cli, tmp_path):
    (tmp_path / "results.json").write_text("[" * 200_000)
    with pytest.raises(InputError, match="is not a result"):
        mienwave.load_result(tmp_path)
    for value in ("-" * 9999 + "1", "{[1]: 2}"):
        assert (
            cli("features", workspace / "study", "-o", "x", "--set", f"nothing={value}").status == 2
        )


@pytest.mark.parametrize("encoding", ["cp1252", "gbk"])
def test_redirected_output_handles_unencodable_characters(encoding, tmp_path):
    (tmp_path / "scores.csv").write_text("subject,Łódź,µV\na,1,2\nb,2,4\n", encoding="utf-8")
    command = [sys.executable, "-m", "mienwave", "compare", tmp_path / "scores.csv"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": encoding})
    assert "mean 1.5" in output.decode(encoding)
