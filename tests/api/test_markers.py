import re
import warnings

import av
import edfio
import mne
import numpy as np
import pandas as pd
import pytest
from clips import draw_scene, write_clip

import mienwave
from mienwave import DataWarning, InputError
from mienwave.study.simulator.face import compute_eye_closure

SFREQ = 256

pytestmark = pytest.mark.filterwarnings("ignore:.*implausible for EEG")


@pytest.fixture(scope="module")
def spliced_video(data, tmp_path_factory):
    """Splice real neutral and smiling frames, with distractors that must give no marker."""
    with av.open(data / "videos" / "single_face.mp4") as source:
        real = [frame.to_ndarray(format="rgb24") for frame in source.decode(video=0)]
    neutral, smile = real[:14] + real[13::-1], real[24:66] + real[65:23:-1]  # It blinks at 26.
    blink = real[5].copy()
    blink[130:175, 230:380] = real[26][130:175, 230:380]
    empty_scene = [np.full_like(blink, 120)]
    cuts = [
        *((neutral, 45), (smile, 30), (neutral, 45), (smile, 15), (neutral, 70), (smile, 100)),
        *((neutral, 30), ([blink], 7), (neutral, 30), ([real[40]], 1), (neutral, 30)),
        *(
            (empty_scene, 20),
            (neutral, 30),
            (empty_scene, 20),
            (smile, 40),
            (neutral, 40),
            (smile, 20),
        ),
    ]
    starts = np.cumsum([0] + [count for _, count in cuts]) / 30
    path = tmp_path_factory.mktemp("switching") / "switching.mp4"
    with av.open(path, "w") as container:
        options = {"preset": "ultrafast", "crf": "20"}
        stream = container.add_stream("libx264", 30, options, width=320, height=180)
        for frames, count in cuts:
            for index in range(count):
                frame = av.VideoFrame.from_ndarray(frames[index % len(frames)], "rgb24")
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path, starts[[1, 3, 5, 16]]


@pytest.mark.parametrize(
    ("detector", "head"), [("haar", "softmax"), ("yunet", "softmax"), ("yunet", "sparse")]
)
def test_real_smile_onsets_are_detected_without_false_positives(
    spliced_video, yunet, detector, head
):
    video, onsets = spliced_video

    table = mienwave.markers(video, detector=detector, head=head).table

    assert table["expression"].tolist() == ["happiness"] * 4
    assert table["onset"].tolist() == pytest.approx(onsets, abs=0.12)


def test_simulated_video_to_epochs_on_the_command_line(cli, tmp_path):
    options = {"brief": True, "face": 2, "emotions": "happiness", "duration": 20}
    study = mienwave.simulate(tmp_path / "study", subjects=1, trials=1, **options)
    signals, true_expressions = (
        study.trials[0].signals,
        pd.read_csv(tmp_path / "study" / "expressions.csv"),
    )
    output, epochs = tmp_path / "markers.csv", tmp_path / "smiles-epo.fif"

    run = cli(
        *("markers", signals.video, "-o", output, "--detector", "haar", "--eeg", signals.eeg),
        *("--offset", signals.eeg_start, "--epochs", epochs),
    )

    table = pd.read_csv(output)
    assert run.status == 0
    assert list(table) == ["onset", "duration", "expression", "confidence"]
    assert table["onset"].tolist() == pytest.approx(true_expressions["onset"].tolist(), abs=0.2)
    assert len(mne.read_epochs(epochs, verbose="error")["happiness"]) == len(true_expressions)


@pytest.fixture
def scores():
    """Smiles from 1 s and 9 s and fear from 11.5 s, each dated between two frames."""
    time = np.arange(160) / 10 + 0.05
    happy, fear = ((time > 1) & (time < 2)) | ((time > 9) & (time < 10)), abs(time - 12) < 0.5
    return pd.DataFrame({"time": time, "Happy": 0.9 * happy, "fear": 0.8 * fear})


@pytest.fixture
def bdf(tmp_path):
    """Each sample of the electrodes is its own time in seconds. Trigger 4 comes at 3 s."""
    time = np.arange(20 * SFREQ) / SFREQ
    full = {"physical_range": (-(2**23), 2**23 - 1)}
    signals = [
        edfio.BdfSignal(time, SFREQ, label=name, physical_dimension="uV")
        for name in ("T3", "Cz", "EOG")
    ]
    signals.append(edfio.BdfSignal(4.0 * (time.astype(int) == 3), SFREQ, label="Status", **full))
    edfio.Bdf(signals).write(tmp_path / "eeg.bdf")
    return tmp_path / "eeg.bdf"


@pytest.mark.parametrize(("window", "gap"), [(2, 0.25), (1, 0)])
def test_epochs_hold_the_seconds_before_each_onset(scores, bdf, window, gap):
    marker_set = mienwave.markers(scores, eeg=bdf, event="4", offset=0.5, window=window, gap=gap)
    epochs, onsets = marker_set.epochs, np.array([4.5, 12.5, 15])

    assert epochs.times == pytest.approx(np.arange(window * SFREQ) / SFREQ - window - gap)
    assert epochs.get_data()[:, 0] * 1e6 == pytest.approx(onsets[:, None] + epochs.times, abs=1e-4)
    assert epochs.events[:, 0].tolist() == (onsets * SFREQ).tolist()
    assert epochs.ch_names == ["T7", "Cz", "EOG"]
    assert epochs.get_channel_types() == ["eeg", "eeg", "eog"]
    assert epochs["fear"].metadata["eeg_onset"].tolist() == [15]
    assert epochs.metadata["overlaps_previous"].tolist() == [False, False, window == 2]


def test_after_extends_epochs_past_the_onset(scores, bdf):
    epochs = mienwave.markers(scores, eeg=bdf, offset=3, window=0.5, gap=0, after=1).epochs

    assert (epochs.tmin, epochs.tmax) == (-0.5, 1)
    expected = np.array([[4], [12], [14.5]]) + epochs.times
    assert epochs.get_data()[:, 0] * 1e6 == pytest.approx(expected, abs=1e-4)


def test_table_of_several_videos_gives_markers_by_file(scores, bdf):
    calm = scores.assign(Happy=0.0, fear=0.0)
    parts = {"a.mp4": scores, "calm.mp4": calm, "b.mp4": scores.assign(Happy=0.0)}
    combined = pd.concat([part.assign(file=name) for name, part in parts.items()])

    table = mienwave.markers(combined).table

    assert table["file"].tolist() == ["a.mp4"] * 3 + ["b.mp4"]
    assert table["onset"].tolist() == [1, 9, 11.5, 11.5]
    with pytest.raises(InputError, match="holds 3 videos"):
        mienwave.markers(combined, eeg=bdf, offset=0)


def test_blinks_and_movements_as_events_from_a_video_or_its_table(tmp_path, bdf):
    times, blinks = np.arange(150) / 25, [1.03, 2.5]
    images = [
        draw_scene((160, 120, 100, "surprise" if 4 <= time < 5 else "neutral"), closed=closed)
        for time, closed in zip(times, compute_eye_closure(times, blinks), strict=True)
    ]
    video, table = write_clip(tmp_path / "a.mp4", images, fps=25), tmp_path / "faces.csv"
    mienwave.faces(video, table, detector="haar")

    for source in (video, table):
        marker_set = mienwave.markers(source, on="blink", detector="haar", eeg=bdf, offset=5)
        midpoints = marker_set.table["onset"] + marker_set.table["duration"] / 2
        assert midpoints.tolist() == pytest.approx(blinks, abs=0.03)
        assert len(marker_set.epochs["blink"]) == 2
    for on, onset in (("mouth_open", 4), ("mouth_open_down", 5)):
        marker_set = mienwave.markers(table, on=on).table
        assert marker_set["expression"].tolist() == [on]
        assert marker_set["onset"].tolist() == pytest.approx([onset], abs=0.1)
    with pytest.raises(InputError, match="--fps"):
        mienwave.markers(mienwave.faces(video, detector="haar", fps=5), on="blink")


@pytest.mark.parametrize("change", ["none", "position", "scene"])
def test_smile_at_a_scene_cut_is_not_a_marker(tmp_path, change):
    before = draw_scene((160, 120, 70))
    after = draw_scene((200 if change == "position" else 160, 120, 70, "happiness"))
    if change == "scene":
        after[:, :90], after[:, 230:] = 20, 220
    video = write_clip(tmp_path / "a.mp4", [before] * 30 + [after] * 30, fps=25)
    table = mienwave.faces(video, detector="haar")

    with warnings.catch_warnings(action="ignore"):
        counts = [len(mienwave.markers(source, detector="haar").table) for source in (video, table)]

    assert table["expression"].iloc[-1] == "happiness"
    assert np.flatnonzero(table["cut"] == 1).tolist() == ([] if change == "none" else [30])
    assert counts == [change == "none"] * 2


@pytest.mark.parametrize("detector", ["yunet", "haar"])
@pytest.mark.parametrize(
    ("video", "cut_time"),
    [
        pytest.param("webcam_signers.mp4", 10.5, id="a smiling person follows a calm one"),
        pytest.param("WolfgangLanger_Pexels.mp4", 9.4, id="a hand leaves a smile"),
    ],
)
def test_cuts_and_occlusions_in_real_video_are_not_markers(data, yunet, detector, video, cut_time):
    table = mienwave.faces(data / "videos" / video, detector=detector, jobs=1)

    with warnings.catch_warnings(action="ignore"):
        screened = mienwave.markers(table).table
    unscreened = mienwave.markers(table.drop(columns=["cut", "mouth_covered"])).table

    assert (abs(unscreened["onset"] - cut_time) < 0.5).any()
    assert not (abs(screened["onset"] - cut_time) < 0.5).any()


def test_mne_cuts_the_same_epochs_from_the_saved_annotations(scores, bdf, tmp_path):
    files = {"annotations": tmp_path / "a-annot.fif", "events": tmp_path / "a_events.tsv"}
    marker_set = mienwave.markers(scores, eeg=bdf, offset=2, **files)

    raw = mne.io.read_raw_bdf(bdf, verbose="error")
    raw.set_annotations(mne.read_annotations(files["annotations"]))
    expected = mne.Epochs(
        raw, tmin=-2.25, tmax=marker_set.epochs.tmax, baseline=None, verbose="error"
    )
    events = pd.read_csv(files["events"], sep="\t")

    assert expected.get_data("Cz") == pytest.approx(marker_set.epochs.get_data("Cz"), abs=1e-10)
    assert list(events)[:3] == ["onset", "duration", "trial_type"]
    assert events["onset"].tolist() == [3, 11, 13.5]


def test_markers_with_incomplete_eeg_are_dropped_and_reported(scores):
    samples = np.random.default_rng(0).normal(0, 1e-5, (3, 20 * SFREQ))
    samples[0, 8 * SFREQ] = samples[2] = np.nan
    raw = mne.io.RawArray(
        samples, mne.create_info(["Fz", "Cz", "Pz"], SFREQ, "eeg"), verbose="error"
    )

    with pytest.warns(DataWarning) as caught:
        marker_set = mienwave.markers(scores, eeg=raw, offset=0)

    values = {warning.message.args[0].code: warning.message.args[0].values for warning in caught}
    counts = {"outside the recording": 1, "lost samples": 1}
    assert values["markers_without_epoch"] == {"counts": counts, "total": 3}
    assert values["epoch_channels_dropped"] == {"channels": ["Pz"]}
    assert len(marker_set.table) == 3
    assert marker_set.epochs.drop_log == (("outside the recording",), ("lost samples",), ())


def test_a_wrong_offset_gives_both_time_ranges_and_writes_nothing(scores, bdf, tmp_path):
    with pytest.raises(InputError, match=r"501 to 511.5 s of .*eeg.bdf, which lasts 20 s"):
        mienwave.markers(scores, eeg=bdf, offset=500, output=tmp_path / "markers.csv")

    assert not (tmp_path / "markers.csv").exists()


def test_no_marker_gives_empty_outputs_and_an_issue(scores, bdf, tmp_path):
    files = {"output": "m.csv", "annotations": "m.txt", "events": "m.tsv", "epochs": "m-epo.fif"}

    with pytest.warns(DataWarning) as caught:
        marker_set = mienwave.markers(
            scores,
            eeg=bdf,
            offset=0,
            threshold=0.95,
            **{k: tmp_path / name for k, name in files.items()},
        )

    issue = caught[-1].message.args[0]
    assert (issue.code, issue.values["epochs"]) == ("no_markers_found", str(tmp_path / "m-epo.fif"))
    assert marker_set.epochs is None
    assert (tmp_path / "m.csv").read_text() == "onset,duration,expression,confidence\n"


def test_semicolon_csv_gives_the_same_markers(scores, tmp_path):
    scores.iloc[::-1].to_csv(tmp_path / "scores.csv", sep=";", decimal=",", index=False)

    assert mienwave.markers(tmp_path / "scores.csv").table.equals(mienwave.markers(scores).table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--epochs", "a-epo.fif"], "--eeg"),
        (["--eeg", "eeg.bdf", "--epochs", "a.fif"], "-epo.fif"),
        (["--eeg", "eeg.bdf", "--event", "9"], "no event '9'.*: 4"),
        (["--eeg", "missing.bdf"], "missing.bdf"),
        (["--eeg", "eeg.bdf", "-o", "eeg.bdf"], "also an input"),
        (["-o", "a.tsv", "--events", "a.tsv"], "same name"),
        (["--eeg", "eeg.bdf"], "When in .*eeg.bdf, which lasts 20 s.*--offset 0"),
        (["--gap", "-1"], "gap"),
        (["--after", "-1"], "after"),
        (["--on", "blinks"], "Did you mean 'blink'"),
        (["--on", "blink"], "no column eye_open"),
        (["--offset", "nan"], "offset"),
        (["--head", "sparse"], "needs the video"),
    ],
)
def test_invalid_options_are_named_in_the_error(cli, scores, bdf, monkeypatch, options, message):
    monkeypatch.chdir(bdf.parent)
    scores.to_csv("scores.csv", index=False)

    run = cli("markers", "scores.csv", "-o", "markers.csv", *options)

    assert run.status == 2
    assert re.search(message, run.err)
