"""Test alignment end to end on a simulated webcam study, in every command that aligns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mienwave
from mienwave import InputError
from mienwave.alignment.video import EyeSignal
from mienwave.extraction.validation import validate_study
from mienwave.io.video.container import read_frame_times
from mienwave.study.reader import TrialReader
from mienwave.workers import WorkerPool

EVENTS = "11=happiness,13=fear"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    sizes = {"subjects": 2, "trials": 12, "duration": 5, "fps": 15, "channels": "Fp1,F3,F4,Pz"}
    effects = {"emotions": "happiness,fear", "face": 2, "eeg": 2, "clock_drift": 200}
    mienwave.simulate(directory, webcam=True, jobs=1, **sizes, **effects)
    mienwave.inspect(directory, draft=directory / "trials.csv", events=EVENTS, log="*_log.csv")
    mienwave.faces(directory / "s01/session1.mp4", directory / "s01/faces.csv", detector="haar")
    return directory


def to_true_eeg_time(root, times, subject="s01"):
    endpoints = pd.read_csv(root / f"simulated-truth/{subject}_session1_sync.csv")
    return np.polyval(np.polyfit(endpoints["video_time"], endpoints["eeg_time"], 1), times)


def make_trial_table(root, **changes):
    """Return the first subject's trials with a face table, which needs no decoding."""
    table = pd.read_csv(root / "trials.csv", dtype=str)[:12].drop(columns="video")
    files = {"eeg": str(root / "s01/session1.edf"), "face_table": str(root / "s01/faces.csv")}
    return table.assign(**files | changes)


def open_trials(table):
    validated = validate_study(mienwave.load_study(table), WorkerPool(1))
    return [TrialReader(trial.signals) for trial in validated.study.trials], validated.issues


def test_align_command_writes_usable_sync_table(root, cli, tmp_path):
    files = "--eeg", root / "s01/session1.edf", "--video", root / "s01/session1.mp4"
    outputs = "-o", tmp_path / "sync.csv", "--plot", tmp_path / "sync.png"
    run = cli("align", *files, *outputs, "--detector", "haar")
    assert run.status == 0, run.err
    assert "blinks match" in run.out
    sync = pd.read_csv(tmp_path / "sync.csv")
    assert_allclose(sync["eeg_time"], to_true_eeg_time(root, sync["video_time"]), atol=0.05)
    assert (tmp_path / "sync.png").stat().st_size > 10_000
    (first, *_), _ = open_trials(make_trial_table(root, sync=str(tmp_path / "sync.csv")))
    assert to_true_eeg_time(root, first.get_span("face_table")[0]) == pytest.approx(
        first.get_span("eeg")[0], abs=0.05
    )


def test_unrelated_video_is_rejected_without_sync_table(root, cli, tmp_path):
    files = "--eeg", root / "s02/session1.edf", "--video", root / "s01/faces.csv"
    run = cli("align", *files, "-o", tmp_path / "sync.csv", "--plot", tmp_path / "why.svg")
    assert (run.status, "another person" in run.err) == (2, True)
    assert [file.name for file in tmp_path.iterdir()] == ["why.svg"]


def test_blink_alignment_reproduces_ground_truth_scores(root, tmp_path, monkeypatch):
    options = {"detector": "haar", "controls": False, "jobs": 1}
    actual = mienwave.evaluate(root, tmp_path, **options)
    expected = mienwave.evaluate(root / "simulated-truth", **options)
    for method, scores in expected["methods"].items():
        assert actual["methods"][method]["n_trials"] == 24
        score = actual["methods"][method]["balanced_accuracy"]
        assert score == pytest.approx(scores["balanced_accuracy"], abs=0.02)
    assert actual["simulated"]
    assert "synchronised by blinks" in (tmp_path / "report.html").read_text("utf-8")
    monkeypatch.setattr(EyeSignal, "read_intervals", None)  # Each pair is aligned once.
    assert mienwave.evaluate(root, **options)["methods"] == actual["methods"]


def test_person_column_selects_face_for_alignment(root, monkeypatch):
    def raise_with_person(path, settings, **_):
        raise InputError(f"Sought the {settings.person} face.")

    monkeypatch.setattr("mienwave.extraction.video_alignment.EyeSignal", raise_with_person)
    table = make_trial_table(
        root, face_table="", video=str(root / "s01/session1.mp4"), person="left"
    )
    assert any("Sought the left face" in issue.message for issue in open_trials(table)[1])


def test_failed_alignment_keeps_eeg_and_drops_video(root):
    (first, *_), issues = open_trials(make_trial_table(root, eeg=str(root / "s02/session1.edf")))
    assert any("faces.csv" in issue.message and len(issue.trial_indices) == 12 for issue in issues)
    assert first.read_eeg() is not None
    with pytest.raises(InputError, match="cannot be aligned"):
        first.read_table("face")


def test_stall_excludes_adjacent_frames_and_keeps_later_trials_aligned(root, tmp_path):
    faces = pd.read_csv(root / "s01/faces.csv")
    faces = faces[~faces["time"].between(60, 62.999)].reset_index(drop=True)
    faces["yaw"] = to_true_eeg_time(root, faces["time"])  # Each row carries its true time.
    faces.assign(time=faces.index / 15, frame=faces.index).to_csv(tmp_path / "f.csv", index=False)
    trials, issues = open_trials(make_trial_table(root, face_table=str(tmp_path / "f.csv")))
    jumps = [issue.values["jumps_s"] for issue in issues if issue.code == "video_offset_jumps"]
    assert jumps
    assert all(jump == pytest.approx([3], abs=0.1) for jump in jumps)
    aligned_count = 0
    for reader in trials:
        try:
            rows = reader.read_table("face")
        except InputError:
            continue
        aligned_count += 1
        expected = rows.values[:, rows.names.index("yaw")] - reader.get_span("eeg")[0]
        assert_allclose(rows.time, expected, atol=0.05)
    assert 6 <= aligned_count < 12


@pytest.mark.parametrize("method", ["video_offset", "one event"])
def test_known_offset_aligns_every_trial(root, tmp_path, method):
    (tmp_path / "clap.csv").write_text("video_time,eeg_time\n10,7.5\n")
    cells = {"sync": "", "video_offset": "-2.5"}
    cells = cells if method == "video_offset" else {"sync": str(tmp_path / "clap.csv")}
    for reader in open_trials(make_trial_table(root, **cells))[0][:3]:
        assert reader.get_span("face_table")[0] == pytest.approx(reader.get_span("eeg")[0] + 2.5)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"video_offset": "3"}, "both video_offset and sync"),
        ({"video_start": "3"}, "both sync and video_start"),
        ({"eeg": "", "eeg_event": "", "event_number": ""}, "no eeg to find them in"),
    ],
)
def test_conflicting_sync_columns_are_rejected(root, cells, message):
    with pytest.raises(InputError, match=message):
        mienwave.load_study(make_trial_table(root, **cells))


def test_timing_check_detects_webcam_delay(root, cli, tmp_path):
    make_trial_table(root, sync="", video_offset=to_true_eeg_time(root, 0) + 0.4).to_csv(
        tmp_path / "trials.csv", index=False
    )
    (person,) = mienwave.inspect(tmp_path, check_timing=True, jobs=1)["timing"]
    assert (person["verdict"], person["lag"]) == ("lags", pytest.approx(0.4, abs=0.05))
    assert "to video_offset" in cli("inspect", tmp_path, "--check-timing", "--jobs", 1).out
    result = mienwave.evaluate(
        tmp_path, tmp_path / "out", check_timing=True, controls=False, jobs=1
    )
    assert result["timing"] == [person]
    assert "--check-timing" in result["command"]
    assert "The video is misplaced" in (tmp_path / "out/report.html").read_text("utf-8")


def test_markers_use_eeg_clock(root):
    actual = mienwave.markers(root / "s01/faces.csv", eeg=root / "s01/session1.edf", sync="blinks")
    assert len(actual.epochs) > 6
    assert_allclose(
        actual.events["onset"], to_true_eeg_time(root, actual.table["onset"]), atol=0.05
    )


def test_predictions_with_blink_sync_match_ground_truth(root):
    model = mienwave.train(make_trial_table(root), jobs=1)
    files = {
        "eeg": root / "s01/session1.edf",
        "face_table": root / "s01/faces.csv",
        "eeg_start": 20,
    }
    actual = mienwave.predict(model, sync="blinks", **files)
    expected = mienwave.predict(model, sync=root / "simulated-truth/s01_session1_sync.csv", **files)
    assert (actual["used"] == expected["used"]).mean() > 0.97
    assert (actual["emotion"] == expected["emotion"]).mean() > 0.95


@pytest.mark.parametrize(
    ("change", "code", "values"),
    [
        (lambda faces: faces[::3], "blink_frame_rate_too_low", {"fps": 5}),
        (
            lambda faces: faces.assign(eye_open=faces["eye_open"][:9]),
            "blink_face_rarely_detected",
            {"face_count": 9},
        ),
        (lambda faces: faces.assign(time=faces["time"] / 2), "blink_frame_rate_unverified", {}),
    ],
)
def test_alignment_error_names_probable_cause(root, tmp_path, change, code, values):
    change(pd.read_csv(root / "s01/faces.csv")).to_csv(tmp_path / "faces.csv", index=False)
    with pytest.raises(InputError) as caught:
        mienwave.align(root / "s01/session1.edf", tmp_path / "faces.csv")
    _, cause = caught.value.issues
    assert cause.code == code
    assert {key: cause.values[key] for key in values} == pytest.approx(values, abs=0.01)


def test_face_table_without_eye_open_is_rejected(root, tmp_path):
    faces = pd.read_csv(root / "s01/faces.csv")
    faces.drop(columns="eye_open").to_csv(tmp_path / "faces.csv", index=False)
    with pytest.raises(InputError, match="eye_open"):
        mienwave.align(root / "s01/session1.edf", tmp_path / "faces.csv")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"sync": "yes"}, "or the word blinks"),
        ({"sync": "", "video_offset_ms": "2500"}, "If it means 'video_offset'"),
    ],
)
def test_invalid_sync_column_is_reported(root, cells, message):
    assert message in " ".join(mienwave.inspect(make_trial_table(root, **cells))["problems"])


@pytest.mark.slow
def test_simulated_hour_with_drift_is_aligned_within_50_ms(tmp_path):
    sizes = {"subjects": 1, "trials": 450, "duration": 5, "offset": 60, "clock_drift": 200}
    mienwave.simulate(tmp_path, webcam=True, jobs=1, **sizes)
    files = tmp_path / "s01/session1.edf", tmp_path / "s01/session1.mp4"
    actual, frames = mienwave.align(*files, detector="haar"), read_frame_times(files[1])
    max_error = np.abs(actual.eeg_time(frames) - to_true_eeg_time(tmp_path, frames)).max()
    print(f"{actual}\nThe worst frame of {frames[-1]:.0f} s is {1000 * max_error:.1f} ms off.")
    assert frames[-1] > 3600
    assert max_error < 0.05


@pytest.mark.slow
def test_full_study_reproduces_ground_truth_scores(tmp_path, cli):
    mienwave.simulate(tmp_path, webcam=True, duration=5, offset=40, clock_drift=200, jobs=1)
    events = "10=neutral,11=happiness,12=sadness,13=fear"
    cli(
        "inspect",
        tmp_path,
        "--draft",
        tmp_path / "trials.csv",
        "--events",
        events,
        "--log",
        "*.csv",
    )
    options = {"detector": "haar", "controls": False, "jobs": 1}
    actual = mienwave.evaluate(tmp_path, **options)["methods"]
    for method, expected in mienwave.evaluate(tmp_path / "simulated-truth", **options)[
        "methods"
    ].items():
        print(method, score := actual[method]["balanced_accuracy"], expected["balanced_accuracy"])
        assert actual[method]["n_trials"] == 160
        assert score == pytest.approx(expected["balanced_accuracy"], abs=0.02)
