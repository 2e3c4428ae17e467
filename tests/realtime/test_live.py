"""Live is ``predict`` on a sliding window."""

import itertools
import signal
import subprocess
import sys
import time

import mne
import numpy as np
import pandas as pd
import pytest
from clips import draw_scene, write_clip
from live_parts import TIMEOUT_S, FakeCamera, FakeHeadset, wait_until

import mienwave
from mienwave.errors import InputError
from mienwave.extraction import derived


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Six seconds of changing expressions, and EEG that ends sooner and has a gap."""
    directory = tmp_path_factory.mktemp("recording")
    study = mienwave.simulate(
        directory,
        subjects=1,
        trials=4,
        duration=6,
        channels=["Fz", "Cz"],
        brief=True,
        face=2,
        seed=1,
    )
    signals = next(t.signals for t in study.trials if t.columns["emotion"] == "happiness")
    raw = mne.io.read_raw(signals.eeg, preload=True, verbose="error").crop(0, 4.3)
    raw[:, 300:400] = np.nan
    raw.save(directory / "gap_raw.fif", verbose="error")
    return {"eeg": directory / "gap_raw.fif", "video": signals.video}


def assert_tables_equal(live, offline):
    assert len(live) == len(offline) > 0
    pd.testing.assert_frame_equal(live, offline, atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
def test_replay_equals_predict(models, recording):
    runs = {name: mienwave.live(model, **recording) for name, model in models.items()}

    for name, run in runs.items():
        assert_tables_equal(run.table(), mienwave.predict(models[name], **recording))
        assert run.acquisition.clock.now() > 5.8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
@pytest.mark.parametrize("recipe", ["default", "huang2017"])
def test_replay_of_real_recordings_equals_predict(data, yunet, recipe):
    model = mienwave.train(data / "spliced", recipe=recipe, jobs=1)
    eeg = mienwave.load_study(data / "spliced").trials[0].signals.eeg
    files = {"eeg": eeg, "video": data / "videos/mediarecorder_firefox.webm"}

    assert_tables_equal(mienwave.live(model, **files).table(), mienwave.predict(model, **files))


def test_replay_command_runs_without_live_extra(tmp_path, simulated, models, cli, monkeypatch):
    for module in ("fastapi", "uvicorn", "websockets", "pylsl", "serial", "brainflow.board_shim"):
        monkeypatch.setitem(sys.modules, module, None)
    video = mienwave.load_study(simulated).trials[0].signals.video
    arguments = [models["default"], "--video", video]

    assert cli("live", *arguments, "--no-browser", "-o", tmp_path / "live.csv").status == 0
    assert cli("predict", *arguments, "-o", tmp_path / "predict.csv").status == 0
    assert_tables_equal(*(pd.read_csv(tmp_path / f"{name}.csv") for name in ("live", "predict")))

    for extra_arguments in (arguments, ["--no-browser", "--eeg", "lsl"]):
        run = cli("live", *extra_arguments)
        assert (run.status, 'pip install ".[live]"' in run.err) == (2, True)
    assert cli("devices").status == 0


def test_rows_without_model_contain_band_power():
    wave = 20e-6 * np.sin(2 * np.pi * 9 * np.arange(256) / 128)
    info = mne.create_info(["Fz", "Cz"], 128, "eeg")
    raw = mne.io.RawArray([wave, np.zeros(256)], info, verbose="error")

    with pytest.warns(mienwave.DataWarning, match="Cz"):
        table = mienwave.live(eeg=raw).table()

    assert table["time"].tolist() == [1, 2]
    np.testing.assert_allclose(table["alpha1"], 200, rtol=0.05)  # The flat channel is excluded.


def test_rows_without_model_contain_derived_measures(tmp_path, monkeypatch):
    measures = [
        derived.DerivedMeasure("cz_theta", "eeg", "dB", "", lambda base: base["Cz_theta"]),
        derived.DerivedMeasure("not_sad", "face", "", "", lambda base: 1 - base["sadness"]),
    ]
    monkeypatch.setattr(derived, "_load_measures", lambda: {m.name: m for m in measures})
    noise = np.random.default_rng(0).normal(0, 15e-6, (1, 256))
    raw = mne.io.RawArray(noise, mne.create_info(["Cz"], 128, "eeg"), verbose="error")
    face = draw_scene((64, 48, 60), size=(128, 96))
    video = write_clip(tmp_path / "face.mp4", [face] * 20, fps=10)

    table = run_live(eeg=raw, video=video, detector="haar")

    assert table.notna().all(axis=None)
    np.testing.assert_allclose(table["cz_theta"], 10 * np.log10(table["theta"]), atol=1e-3)
    np.testing.assert_allclose(table["not_sad"], 1 - table["sadness"], atol=1e-5)


@pytest.mark.slow
def test_lost_source_is_unused_until_reconnect(models, faces):
    headset, camera = FakeHeadset(), FakeCamera(faces["happiness"])
    with mienwave.live(models["default"], eeg=headset, video=camera) as recognition:
        rows = itertools.islice(recognition, TIMEOUT_S)

        def find_next_row(used):
            return next(row for row in rows if row["used"] == used)

        find_next_row("both")
        headset.connected = camera.connected = False
        assert find_next_row("none")["emotion"] is None
        camera.connected = True
        assert find_next_row("face")["emotion"] == "happiness"
        headset.connected = True
        find_next_row("both")

    times = recognition.table()["time"]
    assert times.tolist() == list(range(1, len(times) + 1))


def test_headset_with_other_electrodes_is_rejected(models):
    headset = FakeHeadset()
    headset.rename = ("O1", "O2")

    with pytest.raises(InputError) as caught:
        mienwave.live(models["default"], eeg=headset)

    (issue,) = caught.value.issues
    assert (issue.code, issue.values["missing"]) == ("model_electrodes_missing", ["Fz", "Cz"])


def test_output_never_replaces_a_source(recording):
    with pytest.raises(InputError, match="also an input"):
        mienwave.live(**recording, output=recording["video"])


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
def test_band_power_excludes_electrode_with_poor_contact():
    noise = np.random.default_rng(0).normal(0, [[10e-6], [400e-6], [10e-6]], (3, 256))
    noise[2] += 150e-6 * np.sin(2 * np.pi * 50 * np.arange(256) / 128)
    raws = [
        mne.io.RawArray(noise[: len(names)], mne.create_info(names, 128, "eeg"), verbose="error")
        for names in (["Fz", "Cz", "Pz"], ["Fz"])
    ]

    both, good = [mienwave.live(eeg=raw) for raw in raws]

    assert_tables_equal(both.table(), good.table())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
def test_band_power_excludes_bad_electrode_of_real_muse(data):
    table = mienwave.live(eeg=data / "muse/subjectb-concentrating-1.csv").table()

    assert table["gamma2"].between(1, 100).all()  # Its AF8 alone has over 10,000 µV² there.


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
def test_channel_selection_equals_predict(models, recording):
    raw = mne.io.read_raw(recording["eeg"], verbose="error").crop(0, 2.1)
    model = models["default"]

    assert_tables_equal(
        *(f(model, eeg=raw, channels="cz,fz") for f in (run_live, mienwave.predict))
    )
    with pytest.raises(InputError) as caught:
        mienwave.live(model, eeg=raw, channels="cz")
    assert caught.value.issues[0].values["missing"] == ["Fz"]
    with pytest.raises(InputError, match="--rename"):
        mienwave.live(model, eeg=raw, channels="O1,O2")


def run_live(*arguments, **options):
    return mienwave.live(*arguments, **options).table()


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
@pytest.mark.parametrize("continuous", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_published_rows_are_received_including_last(simulated, models, continuous):
    pylsl = pytest.importorskip("pylsl")
    model = models["default"]
    if continuous:
        model = mienwave.train(simulated, target="valence", continuous=True, jobs=1)

    with mienwave.live(model, eeg=FakeHeadset(), publish=True) as recognition:
        scores, labels = (
            pylsl.StreamInlet(*pylsl.resolve_byprop("name", name, timeout=TIMEOUT_S))
            for name in ("mienwave", "mienwave-label")
        )
        names = scores.info(TIMEOUT_S).get_channel_labels()
        for inlet in (scores, labels):
            inlet.open_stream(TIMEOUT_S)
        wait_until(labels.samples_available)

        def receive_row():
            """Return the label, scores and row time of the next published row."""
            (label,), time_s = labels.pull_sample(TIMEOUT_S)
            while (sample := scores.pull_sample(TIMEOUT_S))[1] < time_s - 0.5:
                pass
            second = recognition.acquisition.clock.from_timestamp(
                time_s + time.perf_counter() - pylsl.local_clock()
            )
            return label, sample[0], round(second)

        received = [receive_row()]
    rows = recognition.table().set_index("time")
    while received[-1][2] < rows.index[-1]:
        received.append(receive_row())

    assert names == (["rating"] if continuous else list(rows.columns[2:]))
    for label, values, second in received:
        assert label == str(rows["emotion"][second])
        expected = rows.loc[second, ["emotion"] if continuous else names].astype(float)
        np.testing.assert_allclose(values, expected, rtol=1e-5)


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals")
@pytest.mark.parametrize(
    "signal_name", ["SIGHUP", "SIGKILL", pytest.param("SIGTERM", marks=pytest.mark.slow)]
)
def test_every_row_that_was_printed_is_in_the_file(tmp_path, simulated, models, signal_name):
    eeg = mienwave.load_study(simulated).trials[0].signals.eeg
    arguments = ["live", models["default"], "--eeg", eeg, "--no-browser", "-o", tmp_path / "a.csv"]
    command = [sys.executable, "-m", "mienwave", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: "2 s" in process.stdout.readline())
        process.send_signal(getattr(signal, signal_name))
        output = process.stdout.read()

    times = pd.read_csv(tmp_path / "a.csv")["time"].tolist()
    assert times == list(range(1, len(times) + 1))
    assert len(times) >= 2 + output.count(" s ")
    assert (process.returncode == 0) == ("Wrote" in output) == (signal_name != "SIGKILL")
