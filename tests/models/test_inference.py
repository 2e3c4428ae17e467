import io
import json
import pickle
import subprocess
import sys
import zipfile

import av
import mne
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from studies import read_trial_table, simulate_study

import mienwave
from mienwave import DataWarning, InputError
from mienwave.recipes import Default


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    settings = {"subjects": 1, "trials": 12, "sessions": 2, "duration": 5, "channels": 3}
    directory = simulate_study(
        tmp_path_factory.mktemp("s"), face_table=False, eeg=4, face=2, **settings
    )
    table = read_trial_table(directory)
    return table.query("session == '1'"), table.query("session == '2'")


@pytest.fixture(scope="module")
def model(study, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.mienwave"
    mienwave.train(study[0], path, detector="haar", jobs=1)
    return path


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
@pytest.mark.parametrize("recipe", ["default", "huang2017", Default(eeg=LogisticRegression())])
def test_saved_model_predicts_identically_in_new_process(study, recipe, tmp_path):
    fitted = mienwave.train(study[0], tmp_path / "model", recipe=recipe, detector="haar", jobs=1)
    trial = study[1].iloc[0]
    expected = mienwave.predict(
        fitted, eeg=trial["eeg"], video=trial["video"], eeg_start=float(trial["eeg_start"])
    )
    command = [sys.executable, "-m", "mienwave", "predict", tmp_path / "model"]
    signals = ["--eeg", trial["eeg"], "--video", trial["video"], "--eeg-start", trial["eeg_start"]]
    subprocess.run([*command, *signals, "-o", tmp_path / "out.csv"], check=True)
    actual = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-5)
    assert list(expected.columns) == ["time", "emotion", "used", *fitted.classes]
    assert expected["time"][:3].tolist() == [1, 2, 3]
    assert expected["used"][:10].tolist() == ["both"] * 8 + ["eeg"] * 2
    assert expected["emotion"][4] == trial["emotion"]


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
def test_issues_of_the_fit_are_saved(study, tmp_path):
    fitted = mienwave.train(study[0], tmp_path / "model", recipe="huang2017", signals="eeg", jobs=1)
    (issue,) = mienwave.load_model(tmp_path / "model").recipe.issues_
    assert issue == fitted.recipe.issues_[0]
    assert (issue.code, issue.values) == ("single_channel_selected", {"channel": "Fz"})


def test_video_without_face_gives_no_prediction(study, model, tmp_path):
    with av.open(str(tmp_path / "grey.mp4"), "w") as output:
        stream = output.add_stream("libx264", 10, width=128, height=96)
        frame = np.full((96, 128, 3), 128, np.uint8)
        for _ in range(30):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        output.mux(stream.encode())
    with pytest.warns(DataWarning) as records:
        video_only = mienwave.predict(model, video=tmp_path / "grey.mp4")
    assert records[-1].message.args[0].code == "no_prediction"
    assert video_only["used"].tolist() == ["none"] * 3
    assert video_only.drop(columns=["time", "used"]).isna().all().all()
    fused = mienwave.predict(model, video=tmp_path / "grey.mp4", eeg=study[1]["eeg"].iloc[0])
    assert set(fused["used"]) == {"eeg"}


def test_eeg_gap_affects_only_overlapping_windows(study, model):
    raw = mne.io.read_raw_edf(study[1]["eeg"].iloc[0], preload=True, verbose=False).crop(0, 30)
    intact = mienwave.predict(model, eeg=raw)
    raw[:, 10 * 128 : 16 * 128] = np.nan
    with_gap = mienwave.predict(model, eeg=raw)
    assert with_gap.query("used == 'none'")["time"].tolist() == [14, 15, 16]
    unaffected = ~with_gap["time"].between(11, 19)
    pd.testing.assert_frame_equal(with_gap[unaffected], intact[unaffected], check_dtype=False)


def test_different_headset_is_rejected(study, model):
    with pytest.raises(InputError, match="--rename") as error:
        mienwave.predict(model, eeg=study[1]["eeg"].iloc[0], rename="O1,O2,Oz")
    (issue,) = error.value.issues
    assert (issue.code, issue.values["expected"][0]) == ("model_electrodes_missing", "Fz")


def test_train_rejects_unknown_subject_and_output_that_is_an_input(study):
    with pytest.raises(InputError, match="'nobody'"):
        mienwave.train(study[0], subject="nobody", detector="haar")
    with pytest.raises(InputError, match="also an input"):
        mienwave.train(study[0], study[0]["video"][0], detector="haar")


class MaliciousPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def rewrite_member(model, path, member, change):
    with zipfile.ZipFile(model) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(
                name, change(source.read(name)) if name == member else source.read(name)
            )


@pytest.mark.parametrize(
    "defect", ["missing", "empty", "truncated", "pickle", "array", "class", "newer"]
)
def test_invalid_model_file_is_reported_and_never_executed(model, defect, cli, tmp_path):
    path, payload = tmp_path / "bad.mienwave", MaliciousPickle(tmp_path / "ran")
    pickled = io.BytesIO()
    np.save(pickled, np.array([payload], dtype=object))
    contents = {
        "empty": b"",
        "truncated": model.read_bytes()[:5000],
        "pickle": pickle.dumps(payload),
    }
    changes = {
        "array": ("0.npy", lambda _: pickled.getvalue()),
        "class": (
            "model.json",
            lambda text: text.replace(b'"TableStacker"', b'"subprocess.Popen"'),
        ),
        "newer": ("model.json", lambda text: json.dumps(json.loads(text) | {"format": 99})),
    }
    if defect in contents:
        path.write_bytes(contents[defect])
    elif defect in changes:
        rewrite_member(model, path, *changes[defect])
    run = cli("predict", path, "--video", "face.mp4", "-o", tmp_path / "out.csv")
    assert (run.status, "bad.mienwave" in run.err) == (2, True)
    assert not payload.path.exists()


def test_table_with_long_sampling_interval_is_predicted_every_second(tmp_path):
    rows = []
    for trial in range(6):
        alpha = np.random.default_rng(trial).normal(10 * (trial % 2), 1, 3)
        table = pd.DataFrame({"time": [0, 12, 24], "alpha": alpha})
        table.to_csv(file := tmp_path / f"{trial}.csv", index=False)
        rows.append({"subject": "a", "eeg_table": file, "emotion": ("calm", "tense")[trial % 2]})
    predictions = mienwave.predict(mienwave.train(pd.DataFrame(rows), jobs=1), eeg_table=file)
    assert predictions["emotion"].tolist() == ["tense"] * 36
    assert mienwave.features(pd.DataFrame(rows), jobs=1)["time"].tolist() == [0, 12, 24] * 6
