"""DREAMER, AMIGOS, SEED and SEED-IV, on replicas."""

import json
import shutil

import numpy as np
import pytest
import replicas
from numpy.testing import assert_allclose
from scipy.io import loadmat

import mienwave
from mienwave.errors import InputError
from mienwave.study.load import load_study
from mienwave.study.reader import TrialReader


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    directories = {
        name: getattr(replicas, f"write_{name}")(tmp_path_factory.mktemp(name))
        for name in ("dreamer", "seed", "seed_iv")
    }
    return directories | {
        "amigos": replicas.write_amigos(tmp_path_factory.mktemp("amigos"), without_long=[2])
    }


def measure_level(trial, channel):
    """Return the sine amplitude during the stimulus, in units of 10 µV."""
    eeg = TrialReader(trial.signals).read_eeg().crop(0, 99)
    return round(float(eeg.data[eeg.channels.index(channel)].std()) * 2**0.5 / 10)


@pytest.mark.parametrize("subdirectory", ["", "DREAMER.mat"])
def test_dreamer(datasets, subdirectory):
    study = load_study(datasets["dreamer"] / subdirectory)
    assert (study.name, len(study), study.rating_scale) == ("DREAMER", 36, (1, 5))
    assert all(measure_level(item, "F3") == int(item.columns["valence"]) for item in study.trials)
    trial = study.trials[18 + 3]
    assert (trial.subject, trial.stimulus, trial.columns["arousal"]) == ("02", "4", "5")
    assert trial.columns["intended_emotion"] == "fear"
    eeg = TrialReader(trial.signals).read_eeg()
    assert (eeg.start, eeg.stop, list(eeg.channels)) == (-2, 3, replicas.EPOC)
    # The indices are those of TorchEEG's loader.
    stored = loadmat(datasets["dreamer"] / "DREAMER.mat")["DREAMER"][0, 0]["Data"][0, 1]["EEG"][
        0, 0
    ]
    parts = [stored[part][0, 0][3, 0] for part in ("baseline", "stimuli")]
    assert_allclose(eeg.data, np.vstack(parts).T)


def test_amigos(datasets):
    study = load_study(datasets["amigos"])
    assert (len(study), study.rating_scale) == (36, (1, 9))
    assert [issue.values for issue in study.issues] == [{"trial_count": 4, "subjects": ["P02"]}]
    presented = [*replicas.get_amigos_order(1), *replicas.get_amigos_order(2)[:16]]
    assert [int(item.stimulus) - 100 for item in study.trials] == presented
    assert [item.session for item in study.trials[15:17]] == ["short", "long"]
    for trial, number in zip(study.trials, presented, strict=True):
        eeg = TrialReader(trial.signals).read_eeg()
        assert (eeg.start, eeg.stop, list(eeg.channels)) == (-5, 2 + number % 3, replicas.EPOC)
        assert measure_level(trial, "F3") == int(trial.columns["valence"])
        assert float(trial.columns["arousal"]) == 2.5 + 5 * (number // 2 % 2)
        assert trial.columns["felt_happiness"] == ("no", "yes")[number % 2]


def test_amigos_without_workbook_reports_unknown_order(datasets, tmp_path):
    shutil.copy(next(datasets["amigos"].glob("*P01/*.mat")), tmp_path)
    (tmp_path / "Data_Preprocessed_P03.mat").write_bytes(b"cut")
    study = load_study(tmp_path)
    assert [item.stimulus for item in study.trials[:2]] == ["101", "102"]
    assert study.issues[0].values["subject"] == "P03"
    assert study.issues[1].code == "amigos_order_unknown"


@pytest.mark.parametrize("subdirectory", ["", "Preprocessed_EEG"])
def test_seed(datasets, subdirectory):
    study = load_study(datasets["seed"] / subdirectory)
    assert (study.name, len(study), len(study.issues)) == ("SEED", 60, 1)
    assert [(t.subject, t.session, t.stimulus) for t in study.trials[9::15]] == [
        ("01", "1", "10"), ("01", "2", "10"), ("10", "1", "10"), ("10", "2", "10"),
    ]  # fmt: skip
    names = {1: "negative", 2: "neutral", 3: "positive"}
    assert all(
        names[measure_level(item, "Fp2")] == item.columns["emotion"] for item in study.trials
    )
    eeg = TrialReader(study.trials[9].signals).read_eeg()
    assert (len(eeg.channels), eeg.sfreq) == (62, 200)
    assert_allclose(eeg.data, loadmat(study.trials[9].signals.eeg)["ab_eeg10"])


def test_damaged_seed_session_preserves_session_numbers(datasets, tmp_path):
    directory = shutil.copytree(datasets["seed"] / "Preprocessed_EEG", tmp_path / "seed")
    (directory / "1_20131027.mat").write_bytes(b"MATLAB 7.3 MAT-file")
    (directory / "label.mat").unlink()
    study = load_study(directory)
    assert (study.trials[0].session, study.trials[0].columns) == ("2", {"emotion": "positive"})
    assert "7.3" in study.issues[1].values["reason"]


def test_seed_iv(datasets, tmp_path):
    study = load_study(datasets["seed_iv"])
    assert (study.name, len({item.stimulus for item in study.trials})) == ("SEED-IV", 72)
    names = {1: "neutral", 2: "sadness", 3: "fear", 4: "happiness"}
    assert all(
        names[measure_level(item, "Fp2")] == item.columns["emotion"] for item in study.trials
    )
    shutil.copy(study.trials[30].signals.eeg, tmp_path)
    with pytest.raises(InputError, match="directory 1, 2 or 3"):
        load_study(tmp_path)


@pytest.mark.parametrize(
    ("name", "target", "count"),
    [("dreamer", "valence", 36), ("amigos", "valence", 36), ("seed", "", 60), ("seed_iv", "", 72)],
)
def test_replica_evaluates_with_no_option_but_the_target(
    datasets, cli, tmp_path, name, target, count
):
    arguments = ("--target", target) if target else ()
    run = cli("evaluate", datasets[name], "-o", tmp_path, "--jobs", 1, *arguments)
    assert run.status == 0, run.err
    eeg = json.loads((tmp_path / "results.json").read_text())["methods"]["eeg"]
    assert eeg["n_trials"] == count
    assert eeg["balanced_accuracy"] > 0.6
    assert mienwave.inspect(datasets[name])["problems"] == list(
        map(str, load_study(datasets[name]).issues)
    )
