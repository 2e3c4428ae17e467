"""Any number of signals, any model on raw EEG, and MNE's objects as studies."""

from dataclasses import dataclass

import mne
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from studies import get_accuracy, read_trial_table, simulate_study

import mienwave
from mienwave import InputError
from mienwave.extraction import Extracted
from mienwave.recipes import Default, OnWindows

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")


def add_signal_table(table, directory, name, strength, seed=0):
    """Add a signal on the EEG's clock, in which one of three features follows the class."""
    rng = np.random.default_rng([seed, *name.encode()])
    codes, files = pd.factorize(table["emotion"])[0], {}
    for subject, rows in table.groupby("subject").indices.items():
        starts = table["eeg_start"].astype(float).to_numpy()[rows]
        values = rng.normal(size=(len(rows), 3)) + np.outer(codes[rows], [strength, 0, 0])
        values = np.repeat(values, 4, axis=0) + rng.normal(0, 0.01, (4 * len(rows), 3))
        columns = {"time": np.add.outer(starts, np.arange(4)).ravel()}
        files[subject] = directory / f"{name}-{subject}.csv"
        pd.DataFrame(columns | dict(zip("abc", values.T, strict=True))).to_csv(
            files[subject], index=False
        )
    return table.assign(**{f"{name}_table": table["subject"].map(files)})


@pytest.fixture(scope="module")
def video_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("video_study")
    options = {"subjects": 1, "trials": 12, "duration": 4, "channels": 3, "face_table": False}
    table = read_trial_table(
        simulate_study(directory, eeg=3, emotions=("happiness", "sadness"), **options)
    )
    return add_signal_table(add_signal_table(table, directory, "gsr", 6), directory, "pupil", 6)


def test_four_signals_are_reported_fused_saved_and_predicted(video_study, tmp_path, cli):
    result = mienwave.evaluate(video_study, tmp_path, detector="haar", jobs=1)
    assert list(result["methods"]) == ["face", "eeg", "gsr", "pupil", "fused"]
    assert [pair["b"] for pair in result["pairs"]] == ["face", "eeg", "gsr", "pupil"]
    assert get_accuracy(result, "gsr") > 0.9
    assert "(face, EEG, gsr and pupil) were fused" in (tmp_path / "report.html").read_text("utf-8")

    mienwave.train(video_study, tmp_path / "model", detector="haar", jobs=1)
    first = video_study.iloc[0]
    options = ["--table", f"gsr={first['gsr_table']}", "--eeg-start", first["eeg_start"]]
    run = cli(
        "predict", tmp_path / "model", "--eeg", first["eeg"], *options, "-o", tmp_path / "a.csv"
    )
    prediction = pd.read_csv(tmp_path / "a.csv").iloc[3]
    assert (run.status, prediction["used"], prediction["emotion"]) == (
        0,
        "eeg+gsr",
        first["emotion"],
    )


def test_signal_table_uses_its_start_column(video_study):
    table = video_study.drop(columns=["eeg", "video", "pupil_table"])
    table = table.assign(gsr_start=table["eeg_start"], eeg_start=9999)
    assert get_accuracy(mienwave.evaluate(table, controls=False, jobs=1), "gsr") > 0.9


def test_face_table_is_used_with_video(video_study):
    table = video_study.drop(columns=["eeg", "pupil_table"]).rename(
        columns={"gsr_table": "face_table"}
    )
    table["face_start"] = table["eeg_start"]
    model = mienwave.train(table, detector="haar", jobs=1)
    assert model.signals == ("face",)
    assert {"table", "dynamics"} <= model.recipe.models_["face"].base_estimators_.keys()
    columns = mienwave.features(table, detector="haar", jobs=1).columns
    assert {"face_happiness", "face_table_a"} <= set(columns)


@pytest.mark.slow
def test_fusion_gains_from_three_signals_and_loses_little_to_noise(tmp_path):
    scores = []
    for seed in range(20):
        labels = np.random.default_rng(seed).permuted([["a", "b"] * 20] * 4, axis=1).ravel()
        table = pd.DataFrame({"subject": np.repeat(list("wxyz"), 40), "emotion": labels})
        table = table.assign(eeg_start=np.tile(np.arange(40) * 4, 4), duration=4)
        for name, strength in {"one": 1.25, "two": 1.25, "three": 1.25, "noise": 0}.items():
            table = add_signal_table(table, tmp_path, name, strength, seed)
        three = mienwave.evaluate(table.drop(columns="noise_table"), controls=False, jobs=1)
        four = mienwave.evaluate(table, controls=False, jobs=1)
        single = [get_accuracy(three, name) for name in ("one", "two", "three")]
        scores.append([np.mean(single), max(single), get_accuracy(three), get_accuracy(four)])
    single, best, three, four = np.mean(scores, axis=0)
    print(f"single {single:.3f}, best single {best:.3f}, three {three:.3f}, with noise {four:.3f}")
    assert 0.67 < single < 0.73
    assert three >= single + 0.08
    assert four >= three - 0.02


def make_raw(seed, labels, sfreq=128):
    """Make a Raw with alpha in the tense trials, and a skin response on a further channel."""
    rng, time = np.random.default_rng(seed), np.arange(3 * sfreq) / sfreq
    data = rng.normal(0, 5e-6, (4, (len(labels) + 1) * 6 * sfreq))
    onsets = 4.0 + 6 * np.arange(len(labels))
    for onset in onsets[np.equal(labels, "tense")]:
        first = int(onset * sfreq)
        data[:2, first : first + len(time)] += 4e-6 * np.sin(20 * np.pi * time)
        data[3, first : first + len(time)] += 1
    info = mne.create_info(["O1", "O2", "Fz", "GSR"], sfreq, ["eeg"] * 3 + ["misc"])
    raw = mne.io.RawArray(data, info, verbose="error")
    return raw.set_annotations(mne.Annotations(onsets, 0, labels))


@pytest.fixture(scope="module")
def lab():
    labels = [np.random.default_rng(seed).permutation(["calm", "tense"] * 8) for seed in (1, 2)]
    raws = {name: make_raw(seed, labels[seed]) for seed, name in enumerate(["ann", "bob"])}
    rows = [
        {
            "subject": name,
            "eeg": raw,
            "eeg_start": annotation["onset"],
            "emotion": annotation["description"],
        }
        for name, raw in raws.items()
        for annotation in raw.annotations
    ]
    return raws, pd.DataFrame(rows).assign(duration=3, baseline=1)


def make_epochs(raw, **options):
    return mne.Epochs(raw, tmin=-1, tmax=3, baseline=None, verbose="error", **options)


def get_predictions(study, **options):
    return mienwave.evaluate(study, controls=False, jobs=1, **options).predictions


def test_mne_objects_give_same_predictions_as_files(lab, tmp_path):
    raws, table = lab
    for name, raw in raws.items():
        raw.save(tmp_path / f"{name}_raw.fif", verbose="error")
        make_epochs(raw).save(tmp_path / f"{name}-epo.fif", verbose="error")
    expected = get_predictions(
        table.assign(eeg=[tmp_path / f"{s}_raw.fif" for s in table["subject"]])
    )
    epoched = pd.DataFrame({"subject": list(raws), "eeg": sorted(tmp_path.glob("*-epo.fif"))})
    for study in (table, {name: make_epochs(raw) for name, raw in raws.items()}, epoched):
        pd.testing.assert_frame_equal(get_predictions(study), expected, atol=1e-3)


def test_epochs_keep_their_metadata_and_their_cleaning(lab):
    metadata = pd.DataFrame({"Emotion": list("xy") * 8, "Stimulus": range(16), "rt": 0.5})
    epochs = make_epochs(lab[0]["ann"], metadata=metadata, preload=True).drop(
        [0, 3], verbose="error"
    )
    epochs.info["bads"] = ["Fz"]
    epochs.apply_function(lambda samples: samples * 10, picks="O1")
    table = mienwave.features({"ann": epochs}, jobs=1)
    trials = table.drop_duplicates("trial")
    assert trials[["emotion", "stimulus", "rt"]].iloc[:3].to_numpy().tolist() == [
        ["y", "1", "0.5"],
        ["x", "2", "0.5"],
        ["x", "4", "0.5"],
    ]
    assert len(trials) == 14
    assert table.filter(like="Fz").dropna(axis=1).shape[1] == 0
    assert table["eeg_O2-O1_beta1"].mean() == pytest.approx(-20, abs=1.5)


def has_overlap_issue(epochs):
    return any("overlap" in issue["code"] for issue in mienwave.inspect({"a": epochs})["issues"])


def test_overlap_is_reported_for_real_but_not_synthetic_events(lab):
    epochs = make_epochs(lab[0]["ann"], preload=True)
    events = np.column_stack([np.arange(16) * 100, np.zeros(16, int), epochs.events[:, 2]])
    array = mne.EpochsArray(epochs.get_data(), epochs.info, events, tmin=-1, verbose="error")
    assert not has_overlap_issue(array)
    sliding = mne.make_fixed_length_epochs(lab[0]["ann"], 4, overlap=2, verbose="error")
    assert has_overlap_issue(sliding)


def test_epoched_eeglab_files_are_trials(data):
    file = next((data / "cases/eeglab-epochs").glob("*.set"))
    epochs = mne.read_epochs_eeglab(file, verbose="error")
    assert len(mienwave.load_study(pd.DataFrame({"subject": ["a"], "eeg": file}))) == len(epochs)


def test_dictionary_of_raw_objects_is_rejected(lab):
    with pytest.raises(InputError, match=r"holds mne\.Epochs"):
        mienwave.load_study(lab[0])


@dataclass(frozen=True)
class Level:
    channel: str
    version = 1

    @property
    def reads(self):
        return (self.channel,)

    def __call__(self, skin):
        return Extracted.of({"level": skin.crop(0, skin.stop).data.mean()})

    def describe(self):
        return "Skin conductance was averaged."


def test_custom_extractor_reads_any_recorded_channel(lab, tmp_path):
    recipe = Default(extractors={"skin": Level("GSR")})
    assert get_accuracy(mienwave.evaluate(lab[1], recipe=recipe, jobs=1), "skin") == 1
    model = mienwave.train(lab[1], recipe=recipe, jobs=1)
    assert mienwave.predict(model, eeg=lab[0]["ann"])["used"][5] == "both"
    with pytest.raises(InputError, match="skin"):
        mienwave.train(lab[1], tmp_path / "model", recipe=recipe, jobs=1)
    with pytest.raises(InputError, match="no channel EDA"):
        mienwave.evaluate(lab[1], recipe=Default(extractors={"skin": Level("EDA")}), jobs=1)


def test_on_windows_receives_microvolts_and_runs_band_controls(lab):
    inputs = []

    def log_variance(windows):
        inputs.append(windows)
        return np.log(windows.var(axis=-1))

    pipeline = make_pipeline(FunctionTransformer(log_variance), LogisticRegression(alpha=0.01))
    result = mienwave.evaluate(lab[1], recipe=Default(eeg=OnWindows(pipeline, 1.5)), jobs=1)
    assert inputs[0].shape[1:] == (3, 192)
    assert inputs[0][:, 2].std() == pytest.approx(4.3, abs=0.3)
    assert get_accuracy(result, "eeg") > 0.85
    bands = [result["controls"][f"eeg_{name}"]["accuracy"] for name in ("below_20hz", "above_30hz")]
    assert bands[0] > 0.85 > 0.75 > bands[1]
