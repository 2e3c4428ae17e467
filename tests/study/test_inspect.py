import json

import pytest
import replicas
from exports import (
    make_muse_lines,
    make_noise,
    make_plain_frames,
    write_edf,
    write_lines,
    write_video,
)

import mienwave


def write_recording(path, names=("Cz", "Pz"), sfreq=128):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_edf(path, list(names), make_noise(len(names), 4 * sfreq), sfreq)


def test_recording_is_described_and_plotted(cli, tmp_path):
    lines = make_muse_lines(make_noise(4, 1024))
    path = write_lines(tmp_path / "a.csv", lines[:200] + lines[250:])
    run = cli("inspect", path, "--json", "--plot", tmp_path / "a.png")
    summary = json.loads(run.out)
    assert (run.status, summary["sfreq"], summary["duration"], summary["events"]) == (0, 256, 4, [])
    assert summary["channels"] == ["TP9", "AF7", "AF8", "TP10"]
    assert 50 in summary["issues"][0]["values"].values()
    assert "50 samples" in summary["problems"][0]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_study_issues_are_listed_with_rows(cli, tmp_path):
    write_recording(tmp_path / "a.edf"), write_recording(tmp_path / "b.edf", ("Cz", "Oz"), 256)
    (tmp_path / "empty.edf").touch()
    rows = [
        "subject,eeg,video,eeg_start,duration,emotion",
        "a,a.edf,,0,2,happy",
        "a,a.edf,,1,2,Happiness",
        "a,b.edf,,0,2,sad",
        "a,gone.edf,gone.mp4,0,2,sad",
        "a,empty.edf,,soon,2,sda",
        "a,a.edf,,9,2,",
    ]
    write_lines(tmp_path / "trials.csv", rows)
    run = cli("inspect", tmp_path, "--json")
    summary = json.loads(run.out)
    assert (run.status, len(summary["trials"]), summary["classes"]["happiness"]) == (0, 6, 2)
    expected = [
        ("row 6", "cell_not_number", "'soon'"),
        ("rows 2, 3", "trials_overlap", "a.edf"),
        ("row 4", "inconsistent_sfreq", "256 Hz, but 128 Hz"),
        ("row 4", "inconsistent_layout", "missing: Pz; extra: Oz"),
        ("row 5", "unreadable_file", "gone.mp4"),
        ("row 5", "unreadable_file", "gone.edf"),
        ("row 6", "unreadable_file", "empty.edf"),
        ("row 6", "singleton_emotion", "'sda'"),
        ("row 7", "unreadable_file", "9 s"),
        ("row 7", "empty_emotion", "emotion"),
    ]
    for (location, code, value), issue, problem in zip(
        expected, summary["issues"], summary["problems"], strict=True
    ):
        assert (issue["location"], issue["code"]) == (location, code)
        assert problem.startswith(f"{location}: {issue['message']}")
        assert value in problem
    assert "10 problems:" in cli("inspect", tmp_path / "trials.csv").out


def test_valid_dataset_has_no_issues(tmp_path):
    summary = mienwave.inspect(
        replicas.write_deap(tmp_path, trials=4, eeg=lambda *_: make_noise(40, 640))
    )
    assert (summary["problems"], summary["signals"]) == ([], {"eeg": 4, "video": 4})


def test_draft_pairs_only_files_of_one_name_and_replaces_nothing(cli, tmp_path):
    for name in ("eeg/sub-01_ses-2_happy_eeg.edf", "eeg/sub-01_ses-2_sad_eeg.edf", "eeg/pilot.edf"):
        write_recording(tmp_path / name)
    for name in ("sub-01_ses-2_happy.avi", "sub-02_ses-2_sad.avi"):
        write_video(tmp_path / "video" / name, make_plain_frames(20))
    write_lines(tmp_path / "P3_angry.csv", ["time,alpha", "0,1", "1,2", "2,2"])
    assert mienwave.inspect(tmp_path)["kind"] == "draft"
    assert not (tmp_path / "trials.csv").exists()
    run = cli("inspect", tmp_path, "--draft", tmp_path / "trials.csv")
    assert "Fill in the subject of 1 rows" in run.out
    assert (tmp_path / "trials.csv").read_text().splitlines() == [
        "subject,session,eeg,eeg_table,video,emotion",
        ",,eeg/pilot.edf,,,",
        "01,2,eeg/sub-01_ses-2_happy_eeg.edf,,video/sub-01_ses-2_happy.avi,happiness",
        "01,2,eeg/sub-01_ses-2_sad_eeg.edf,,,sadness",
        "3,,,P3_angry.csv,,anger",
        "02,2,,,video/sub-02_ses-2_sad.avi,sadness",
    ]
    again = cli("inspect", tmp_path, "--draft", tmp_path / "trials.csv")
    assert (again.status, "replaces nothing" in again.err) == (2, True)


@pytest.mark.parametrize("content", [None, b"", b"not EEG"])
def test_error_names_unreadable_file(cli, tmp_path, content):
    if content is not None:
        (tmp_path / "a.edf").write_bytes(content)
    run = cli("inspect", tmp_path / "a.edf")
    assert (run.status, "a.edf" in run.err) == (2, True)


def test_real_band_powers_and_video_are_described(data):
    assert mienwave.inspect(next((data / "formats/mind-monitor").iterdir()))["kind"] == "features"
    assert mienwave.inspect(data / "videos/mediarecorder_firefox.webm")["n_frames"] == 324
