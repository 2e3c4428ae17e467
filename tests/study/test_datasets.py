import json
import os
import pickle
import shutil
from pathlib import Path

import av
import mne
import mne_bids
import numpy as np
import pytest
import replicas
from exports import index_issues, make_noise, make_sine, write_lines
from numpy.testing import assert_allclose

import mienwave
from mienwave.errors import InputError
from mienwave.io.eeg.pickles import read_pickled_arrays
from mienwave.recordings.eeg import open_eeg
from mienwave.study.load import load_study
from mienwave.study.reader import TrialReader

DAT = "data_preprocessed_python/s01.dat"


def measure_amplitude(trial, channel="F3"):
    eeg = TrialReader(trial.signals).read_eeg().crop(0, 99)
    return round(float(eeg.data[eeg.channels.index(channel)].std()) * 2**0.5)


def measure_grey_level(trial):
    with av.open(str(trial.signals.video)) as container:
        return round(next(container.decode()).to_ndarray(format="gray").mean() / 5)


@pytest.fixture(scope="module")
def deap_directory(tmp_path_factory):
    directory = replicas.write_deap(tmp_path_factory.mktemp("deap"), seconds=1)
    (directory / "face_video/s01/s01_trial40.avi").unlink()
    return directory


@pytest.fixture
def deap_copy(deap_directory, tmp_path):
    return shutil.copytree(deap_directory, tmp_path / "deap")


@pytest.mark.parametrize("subdirectory", ["", "data_preprocessed_python"])
def test_deap_videos_pair_through_the_ratings(deap_directory, subdirectory):
    study = load_study(deap_directory / subdirectory)
    *with_video, last = study.trials
    assert [measure_amplitude(trial) - 1 for trial in (with_video[0], with_video[38], last)] == [
        7,
        33,
        0,
    ]
    assert all(
        measure_amplitude(item) == measure_grey_level(item) == int(item.stimulus)
        for item in with_video
    )
    assert [issue.values for issue in study.issues] == [{"trial": str(last), "stimulus": "1"}]
    assert (last.signals.video, study.rating_scale) == (None, (1, 9))


def rewrite_arrays(path, change):
    arrays = {key: np.array(item.to_numpy()) for key, item in read_pickled_arrays(path).items()}
    change(arrays)
    path.write_bytes(pickle.dumps(arrays))


def test_deap_reports_mirrored_labels_and_trusts_the_table(deap_copy):
    def mirror_valence(arrays):
        arrays["labels"][:10, 0] = 9 - arrays["labels"][:10, 0]

    rewrite_arrays(deap_copy / DAT, mirror_valence)
    study = load_study(deap_copy)
    assert index_issues(study.issues)["deap_label_mismatch"]["trial_count"] == 10
    assert float(study.trials[0].columns["valence"]) == replicas.get_deap_ratings(8)[0]


@pytest.mark.parametrize("defect", ["no ratings", "reordered"])
def test_deap_refuses_fusion_that_it_cannot_verify(deap_copy, defect):
    if defect == "no ratings":
        shutil.rmtree(deap_copy / "metadata_csv")
    else:
        rewrite_arrays(
            deap_copy / DAT, lambda arrays: arrays.update({k: v[::-1] for k, v in arrays.items()})
        )
    study = load_study(deap_copy)
    assert not any(trial.signals.video for trial in study.trials)
    expected_code = "deap_ratings_missing" if defect == "no ratings" else "deap_order_mismatch"
    assert study.issues[0].code == expected_code
    for trial in study.trials:
        assert float(trial.columns["valence"]) == pytest.approx(
            replicas.get_deap_ratings(measure_amplitude(trial))[0]
        )


def test_truncated_deap_file_keeps_trials_and_fails_on_read(deap_copy):
    (deap_copy / DAT).write_bytes((deap_copy / DAT).read_bytes()[:99_999])
    study = load_study(deap_copy)
    assert len(study) == 40
    with pytest.raises(InputError, match=r"s01\.dat.*truncated"):
        TrialReader(study.trials[0].signals).read_eeg()


def test_deap_formats_are_equivalent(tmp_path):
    descriptions = []
    for file_format in ("dat", "mat", "bdf"):
        study = load_study(
            replicas.write_deap(tmp_path / file_format, file_format, subjects=(1, 24, 29), trials=4)
        )
        assert study.issues == ()
        descriptions.append([])
        for trial in study.trials:
            reader = TrialReader(trial.signals)
            eeg = reader.read_eeg()
            assert (eeg.start, eeg.stop, eeg.sfreq) == (-3, 2, 512 if file_format == "bdf" else 128)
            assert sorted(eeg.channels) == sorted(replicas.GENEVA)
            assert len(reader.read_eeg(reader.recording.peripheral).channels) == (
                8 if file_format == "bdf" else 4
            )
            assert measure_amplitude(trial) == measure_grey_level(trial) == int(trial.stimulus)
            descriptions[-1].append(
                (str(trial), trial.stimulus, trial.columns, trial.signals.video.name)
            )
    assert descriptions[0] == descriptions[1] == descriptions[2]
    assert len(descriptions[0]) == 12


@pytest.mark.parametrize("file_format", ["dat", pytest.param("bdf", marks=pytest.mark.slow)])
def test_aguinaga_recipe_runs_on_deap_directory(cli, tmp_path, file_format):
    pytest.importorskip("torch")
    options = {"subjects": 1, "trials": 2, "duration": 10, "emotions": ("happiness", "anger")}
    mienwave.simulate(tmp_path / "faces", brief=True, face=2, eeg=None, jobs=1, **options)
    clips = []
    for trial in load_study(tmp_path / "faces").trials:
        with av.open(str(trial.signals.video)) as container:
            clips.append([frame.to_ndarray(format="gray") for frame in container.decode()])

    def make_eeg(_, stimulus, sfreq, seconds):
        rhythm = make_sine(3 + seconds, sfreq, 40, 5 + 5 * (stimulus % 4))
        return make_noise(40, len(rhythm), stimulus) + rhythm

    directory = replicas.write_deap(
        tmp_path / "deap", file_format, trials=12, seconds=10, fps=10, eeg=make_eeg,
        frames=lambda _, n, *rest: [np.roll(image, n - 6, axis=1) for image in clips[n % 2]],
    )  # fmt: skip
    arguments = ("--recipe", "aguinaga2021", "--detector", "haar", "--jobs", 1)
    run = cli("evaluate", directory, "-o", tmp_path / "out", *arguments)
    assert run.status == 0, run.err
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert (len(results["classes"]), results["methods"]["eeg"]["n_trials"]) == (4, 12)


@pytest.mark.parametrize("subject", [1, 24, 29])
def test_deap_bdf_trigger_count_is_validated(deap_directory, tmp_path, subject):
    shutil.copy(deap_directory / "metadata_csv/participant_ratings.csv", tmp_path)
    data = np.zeros((40, 512 * 152))
    data[2] = make_sine(152, 512)
    path = replicas.write_deap_bdf(tmp_path / f"s{subject:02}.bdf", data, {4: [10, 80, 150]})
    recording, study = open_eeg(path), load_study(tmp_path)
    assert recording.events == ((10, "4"), (80, "4"), (150, "4"))
    assert sorted(recording.channels) == sorted(replicas.GENEVA)
    assert recording.channels[recording.read(0, 1).data.std(axis=1).argmax()] == "F3"
    values = index_issues(study.issues)["deap_trigger_count"]
    assert (values["count"], values["expected_count"]) == (3, 40)
    assert [trial.columns for trial in study.trials] == [{}] * 3


@pytest.mark.parametrize("protocol", [0, 1, 2, 3, 4, 5, "Python 2"])
@pytest.mark.parametrize("order", "CF")
def test_pickles_agree_with_pickle(tmp_path, protocol, order):
    arrays = {
        "labels": np.eye(2, 4),
        "data": np.asarray(make_noise(80, 400).reshape(2, 40, 400), order=order),
    }
    is_python2 = protocol == "Python 2"
    content = (
        replicas.encode_python2_pickle(arrays) if is_python2 else pickle.dumps(arrays, protocol)
    )
    (tmp_path / "s01.dat").write_bytes(content)
    expected = pickle.loads(content, encoding="latin1")
    for key, array in read_pickled_arrays(tmp_path / "s01.dat").items():
        np.testing.assert_array_equal(array.to_numpy(), expected[key])
    samples = open_eeg(tmp_path / "s01.dat").read().data
    assert_allclose(samples, np.hstack(expected["data"][:, :32]), rtol=1e-6)


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("function", [os.mkdir, np.save, Path.touch])
def test_pickle_with_other_globals_is_rejected_without_execution(tmp_path, protocol, function):
    class Payload:
        def __reduce__(self):
            return function, (str(tmp_path / "ran"),)

    (tmp_path / "s01.dat").write_bytes(pickle.dumps({"data": Payload()}, protocol))
    with pytest.raises(InputError, match="could run code"):
        open_eeg(tmp_path / "s01.dat")
    assert [file.name for file in tmp_path.iterdir()] == ["s01.dat"]


def test_pickled_array_of_objects_is_refused(tmp_path):
    (tmp_path / "s01.dat").write_bytes(pickle.dumps({"data": np.array([1, "a"], dtype=object)}))
    with pytest.raises(InputError, match="not of numbers"):
        open_eeg(tmp_path / "s01.dat")


def test_mahnob_trial_spans_its_two_pulses(tmp_path):
    study = load_study(replicas.write_mahnob(tmp_path, subjects=(10, 2), margin=4))
    assert [(item.subject, item.name) for item in study.trials] == [
        ("2", "132"), ("2", "134"), ("10", "1172"), ("10", "1174"),
    ]  # fmt: skip
    assert [measure_amplitude(item) for item in study.trials] == [10, 20, 10, 20]
    trial = study.trials[1]
    assert (trial.stimulus, trial.columns["emotion"], trial.columns["valence"]) == (
        "2.avi",
        "sadness",
        "2",
    )
    reader = TrialReader(trial.signals)
    assert reader.get_span("eeg") == (4, 6)
    assert reader.get_span("video") == pytest.approx((0, 2 * 60.9708 / 61))
    assert reader.to_trial_time(np.array([122 / 61])) == pytest.approx(122 / 60.9708)


def test_eav_pairs_by_number_and_checks_the_names(tmp_path):
    replicas.write_eav(tmp_path, subjects=("01",), trials=12)
    replicas.write_eav(tmp_path, subjects=("2",), key="seg1")
    videos = tmp_path / "subject2/Video"
    (videos / "003_Trial_02_Listening_Sadness.mp4").rename(
        videos / "003_Trial_02_Listening_Anger.mp4"
    )
    study = load_study(tmp_path)
    assert [measure_amplitude(item) for item in study.trials] == [*range(1, 13), *range(1, 11)]
    assert study.trials[9].columns == {"emotion": "calmness", "task": "speaking"}
    assert [study.trials[n].stimulus for n in (0, 1, 2, 10)] == [
        "neutral 1", "neutral 1", "sadness 1", "neutral 2",
    ]  # fmt: skip
    assert study.trials[9].signals.video.name.startswith("010_")
    assert [str(item) for item in study.trials if not item.signals.video] == [
        "subject subject2, trial 3"
    ]
    assert TrialReader(study.trials[0].signals).duration == 1


def test_bids_events_become_trials(tmp_path):
    data = make_noise(3, 1280)
    info = mne.create_info(["Cz", "Pz", "chin"], 128, ["eeg", "eeg", "emg"])
    for run in (1, 2):
        path = mne_bids.BIDSPath("01", task="film", run=run, datatype="eeg", root=tmp_path)
        raw = mne.io.RawArray(data * 1e-6, info, verbose="error")
        mne_bids.write_raw_bids(raw, path, allow_preload=True, format="EDF", verbose="error")
        events = path.copy().update(suffix="events", extension=".tsv").fpath
        rows = [
            "onset duration trial_type stim_file",
            "0 0 start n/a",
            "5 2 Sad b.mp4",
            "1 3 Happy a.mp4",
        ]
        write_lines(events, [row.replace(" ", "\t") for row in rows])
    study = load_study(tmp_path)
    assert [(t.subject, t.name, t.stimulus, t.columns["emotion"]) for t in study.trials] == [
        ("01", "1", "a.mp4", "Happy"),
        ("01", "2", "b.mp4", "Sad"),
        ("01", "3", "a.mp4", "Happy"),
        ("01", "4", "b.mp4", "Sad"),
    ]
    reader = TrialReader(study.trials[3].signals)
    assert_allclose(reader.read_eeg().data, data[:2, 640:896], atol=0.01)
    assert reader.read_eeg(reader.recording.peripheral).channels == ("chin",)


def test_real_bids_tree(data):
    study = load_study(data / "formats/bids/tiny_bids")
    assert [TrialReader(trial.signals).get_span("eeg") for trial in study.trials] == [
        (0, 0.2),
        (0.2, 2),
    ]
