"""A saved model on recordings that differ from its training data."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, sosfilt
from studies import read_trial_table, simulate_study

import mienwave
from mienwave import DataWarning
from mienwave.eeg.cleaning import Cleaning
from mienwave.eeg.signal_properties import SignalPropertyEstimator
from mienwave.extraction.band_power import BandPowerExtractor
from mienwave.extraction.segments import Segment
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.models.design_matrix import TableStacker
from mienwave.models.requirements import InputRequirements, ValidatingExtractor
from mienwave.recordings.eeg import open_eeg

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"
MUSE_CHANNELS = ["TP9", "AF7", "AF8", "TP10"]
NARROW, REFERENCE = "model_passband_too_narrow", "model_reference_mismatch"
AMPLITUDE = "model_amplitude_mismatch"


@pytest.fixture(autouse=True)
def silence_mne():
    with mne.use_log_level("error"):
        yield


def read_raw(path, start=0.0, stop=None):
    eeg = open_eeg(path).read(start, stop)
    complete = np.isfinite(eeg.data).all(axis=0).cumprod().sum()
    info = mne.create_info(eeg.channels, eeg.sfreq, "eeg")
    return mne.io.RawArray(eeg.data[:, :complete] / 1e6, info, verbose="error")


def predict_with_issues(model, **signals):
    """Return the predictions, and the values of each emitted issue by code."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        table = mienwave.predict(model, **signals)
    issues = (record.message.args[0] for record in caught if record.category is DataWarning)
    return table, {issue.code: issue.values for issue in issues}


def make_scaler(factor):
    return lambda raw: raw.apply_function(lambda samples: samples * factor)


def assert_scores_close(model, actual, other, atol=0.02):
    columns = list(model.classes)
    np.testing.assert_allclose(
        actual[columns].astype(float), other[columns].astype(float), atol=atol
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    settings = {"subjects": 1, "trials": 16, "duration": 5, "eeg": 2}
    return read_trial_table(simulate_study(tmp_path_factory.mktemp("study"), **settings))


@pytest.fixture(scope="module")
def model(study):
    return mienwave.train(study, jobs=1)


@pytest.fixture
def raw(study):
    return read_raw(study["eeg"][0], stop=20)


@pytest.fixture(scope="module")
def muse(data):
    """A model of three subjects, and the recordings of the fourth."""
    table = read_trial_table(data / "muse")
    held_out = table[table["subject"] == "a"]
    raws = {
        read_raw(path, stop=30): label for path, label in held_out[["eeg", "emotion"]].to_numpy()
    }
    return mienwave.train(table[table["subject"] != "a"], jobs=1), raws


def predict_muse(muse, change):
    model, raws = muse
    runs = [
        (*predict_with_issues(model, eeg=change(raw.copy())), label) for raw, label in raws.items()
    ]
    table = pd.concat(predictions.assign(truth=label) for predictions, _, label in runs)
    return table, [issues for _, issues, _ in runs]


@pytest.mark.parametrize(
    "change",
    [
        make_scaler(4.5),
        make_scaler(0.5),
        lambda raw: raw.reorder_channels(raw.ch_names[::-1]),
        lambda raw: raw.resample(128),
        lambda raw: raw.filter(0.5, 70),
    ],
)
def test_conformable_real_eeg_keeps_its_accuracy(muse, change):
    (before, _), (after, _) = predict_muse(muse, lambda raw: raw), predict_muse(muse, change)
    assert min((table["used"] == "eeg").mean() for table in (before, after)) >= 0.95
    accuracies = [(table["emotion"] == table["truth"]).mean() for table in (before, after)]
    assert accuracies[0] > 0.6
    assert accuracies[1] == pytest.approx(accuracies[0], abs=0.05)


@pytest.mark.parametrize(
    ("change", "code", "values"),
    [
        (lambda raw: raw.filter(1, 30), NARROW, {}),
        (lambda raw: raw.filter(4, None), NARROW, {}),
        (lambda raw: raw.resample(64), NARROW, {}),
        (lambda raw: raw.set_eeg_reference("average"), REFERENCE, {"reference": MUSE_CHANNELS}),
        (
            lambda raw: raw.set_eeg_reference(["TP9", "TP10"]),
            REFERENCE,
            {"reference": ["TP9", "TP10"]},
        ),
        (lambda raw: raw.set_eeg_reference(["AF7"]), REFERENCE, {"reference": ["AF7"]}),
        (lambda raw: raw.drop_channels("TP10"), "model_electrodes_missing", {"missing": ["TP10"]}),
    ],
)
def test_nonconformable_real_eeg_is_rejected(muse, change, code, values):
    table, issues_by_recording = predict_muse(muse, change)
    assert set(table["used"]) == {"none"}
    assert all(values.items() <= issues[code].items() for issues in issues_by_recording)


def test_no_second_of_real_eeg_appears_filtered_or_rereferenced(data):
    for file in sorted((data / "muse").glob("*-1.csv")):
        eeg = open_eeg(file).read(0, 20)
        estimates = (
            SignalPropertyEstimator()
            .add_samples(eeg.crop(second, second + 1))
            .estimate_properties()
            for second in range(20)
        )
        for properties in filter(None, estimates):
            assert (properties.reference, properties.passband[0]) == ((), 0)
            assert properties.passband[1] >= 50


@pytest.mark.parametrize(("order", "edge"), [(4, 20), (4, 35), (8, 30)])
def test_low_pass_cutoff_is_estimated(order, edge):
    noise = np.random.default_rng(0).normal(size=(4, 256 * 30)).cumsum(axis=1)
    data = sosfilt(butter(order, edge, fs=256, output="sos"), noise).astype(np.float32)
    properties = (
        SignalPropertyEstimator()
        .add_samples(Eeg(data, 256, ("a", "b", "c", "d")))
        .estimate_properties()
    )
    assert properties.passband == pytest.approx((0, edge), rel=0.2)


def test_face_predicts_when_eeg_is_rejected(study, model, raw):
    face = study["face_table"][0]
    table, issues = predict_with_issues(model, eeg=raw.filter(1, 20), face_table=face)
    expected = mienwave.predict(model, face_table=face)
    pd.testing.assert_frame_equal(table[: len(expected)], expected)
    assert NARROW in issues


def test_live_rejects_and_conforms_like_predict(model, raw):
    raw.crop(0, 1.2)
    with pytest.warns(DataWarning) as records:
        rejected = mienwave.live(model, eeg=raw.copy().set_eeg_reference("average")).table()
    assert REFERENCE in [record.message.args[0].code for record in records]
    assert rejected["used"].tolist() == ["none"]
    larger = mienwave.live(model, eeg=make_scaler(4.5)(raw.copy())).table()
    assert_scores_close(model, larger, mienwave.predict(model, eeg=raw))


def test_noisy_interval_and_one_missing_electrode_are_accepted(model, raw):
    raw[:, : 8 * 128] = raw.get_data()[:, : 8 * 128] + np.random.default_rng(0).normal(
        0, 1e-4, (8, 1024)
    )
    table, issues = predict_with_issues(model, eeg=raw.drop_channels(raw.ch_names[-1]))
    assert set(table["used"]) == {"eeg"}
    assert "model_electrodes_imputed" in issues


def train_on_changed_eeg(study, change, **options):
    changed = change(read_raw(study["eeg"][0]))
    trials = study.drop(columns="face_table").assign(eeg=[changed] * len(study))
    return mienwave.train(trials, jobs=1, **options)


@pytest.mark.parametrize("reference", ["average", ["Fz"], ["T7", "T8"]])
def test_new_eeg_gets_training_reference(study, raw, reference):
    model = train_on_changed_eeg(study, lambda raw: raw.set_eeg_reference(reference))
    expected = mienwave.predict(model, eeg=raw.copy().set_eeg_reference(reference))
    info = mne.create_info(["PO7"], raw.info["sfreq"], "eeg")
    extra = mne.io.RawArray(np.random.default_rng(0).normal(0, 1e-4, (1, raw.n_times)), info)
    for other in (raw.copy().set_eeg_reference(["T8"]), raw.copy().add_channels([extra], True)):
        assert_scores_close(model, mienwave.predict(model, eeg=other), expected)


def test_model_of_filtered_eeg_limits_passband_and_accepts_unfiltered_eeg(study, raw):
    model = train_on_changed_eeg(study, lambda raw: raw.filter(4, 30))
    assert model.requirements.passband == (4, 30)
    filtered = mienwave.predict(model, eeg=raw.copy().filter(4, 30))
    unfiltered = mienwave.predict(model, eeg=raw)
    assert (filtered["emotion"] == unfiltered["emotion"]).mean() >= 0.85


def test_scale_dependent_model_rejects_other_amplitude(study, raw):
    model = train_on_changed_eeg(study, lambda raw: raw, relative=False)
    assert set(mienwave.predict(model, eeg=raw)["used"]) == {"eeg"}
    table, issues = predict_with_issues(model, eeg=make_scaler(4.5)(raw))
    assert (set(table["used"]), AMPLITUDE in issues) == ({"none"}, True)


@pytest.mark.parametrize(
    ("change", "code"), [(make_scaler(4.5), AMPLITUDE), (lambda r: r.filter(1, 20), NARROW)]
)
def test_format_1_model_checks_inferred_requirements(change, code):
    raw = read_raw(FORMAT_1 / "study/s01/session1.edf")
    table, issues = predict_with_issues(FORMAT_1 / "default.model", eeg=change(raw))
    assert (set(table["used"]), code in issues) == ({"none"}, True)


@pytest.mark.parametrize("recipe", ["markers", "aguinaga2021"])
def test_marker_model_checks_electrodes(recipe):
    trial = mienwave.load_study(FORMAT_1 / "study").trials[0].signals
    raw = read_raw(trial.eeg, trial.eeg_start, trial.eeg_start + 8)
    raw.rename_channels(dict(zip(raw.ch_names, ["PO7", "PO8", "Iz"], strict=False)))
    table, issues = predict_with_issues(FORMAT_1 / f"{recipe}.model", eeg=raw, video=trial.video)
    assert table["emotion"].isna().all()
    assert "model_electrodes_missing" in issues


def train_on_tables(directory, rows):
    rng, trials = np.random.default_rng(0), []
    for trial in range(12):
        values = rng.normal(10 + 3 * (trial % 2), 1, (rows, 8))
        table = pd.DataFrame(values, columns=[f"power_{name}" for name in "abcdefgh"])
        table = table.assign(time=np.arange(rows)) if rows > 1 else table
        table.to_csv(file := directory / f"{trial}.csv", index=False)
        trials.append({"subject": "a", "eeg_table": file, "emotion": ("calm", "tense")[trial % 2]})
    return mienwave.train(pd.DataFrame(trials), jobs=1), table


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda table: table[["time", "power_a"]], "model_columns_missing"),
        (lambda table: table.mul(4.5).assign(time=table["time"]), "model_range_mismatch"),
        (lambda table: table.div(1e6).assign(time=table["time"]), "model_range_mismatch"),
        (lambda table: table[table.columns[:0:-1]], None),
    ],
)
def test_table_requires_training_columns_and_units(tmp_path, change, code):
    model, table = train_on_tables(tmp_path, 6)
    change(table).to_csv(tmp_path / "new.csv", index=False)
    predictions, issues = predict_with_issues(model, eeg_table=tmp_path / "new.csv")
    assert set(predictions["emotion"].fillna("")) == {"" if code else "tense"}
    assert issues.keys() == ({code, "no_prediction"} if code else set())


def test_model_of_single_row_tables_predicts_from_single_row(tmp_path):
    model, _ = train_on_tables(tmp_path, 1)
    shutil.copy(tmp_path / "11.csv", tmp_path / "new.csv")
    assert mienwave.predict(model, eeg_table=tmp_path / "new.csv")["emotion"].tolist() == ["tense"]


def test_missing_feature_is_imputed_from_correlated_features():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(300, 1)) + rng.normal(0, 0.1, (300, 6))).astype(np.float32)
    tables = [FeatureTable(np.zeros(1), row[None], tuple("abcdef")) for row in values]
    rows = TableStacker()
    rows.fit_transform(tables[:200], np.ones(200), 1)
    incomplete = [replace(t, values=t.values[:, 1:], names=t.names[1:]) for t in tables[200:]]
    complete, imputed = (rows.transform(item, 1)[0][:, 0] for item in (tables[200:], incomplete))
    assert np.std(imputed - complete) < 0.2 * np.std(complete)


@pytest.mark.parametrize("reference", [None, "average", "Fz"])
@pytest.mark.parametrize("gap", [False, True])
def test_sliding_features_equal_those_of_single_windows(study, reference, gap):
    eeg = open_eeg(study["eeg"][0]).read(0.3, 14)
    eeg = replace(eeg, start=eeg.start - 0.3)
    if gap:
        eeg.data[2, 300:900] = eeg.data[:, 1000:1030] = np.nan
    spectra = BandPowerExtractor(Cleaning(reference=reference), covariance=True)
    outputs = spectra.extract_sliding({"eeg": eeg}, np.arange(1.0, 16).tolist(), 4.0)
    assert list(outputs) == ([] if gap and reference == "average" else list(range(4, 14)))
    for stop, shared in outputs.items():
        expected = Segment({"eeg": eeg}, stop - 4, stop).run_extractor(spectra)
        assert (shared.usable, shared.tables.keys()) == (expected.usable, expected.tables.keys())
        for name, table in expected.tables.items():
            np.testing.assert_allclose(shared.tables[name].values, table.values, atol=1e-3)


def test_validating_extractor_applies_preprocessing_steps(monkeypatch):
    monkeypatch.setattr(Cleaning, "apply_steps", lambda _, eeg: replace(eeg, data=10 * eeg.data))
    eeg = Eeg(np.random.default_rng(0).standard_normal((2, 1024), np.float32), 128.0, ("F3", "F4"))
    extractor = BandPowerExtractor(Cleaning())
    actual = ValidatingExtractor(extractor, InputRequirements()).extract(eeg).tables["power"]
    np.testing.assert_array_equal(actual.values, extractor.extract(eeg).tables["power"].values)
    assert not np.allclose(actual.values, extractor(eeg).tables["power"].values)
