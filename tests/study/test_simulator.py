import mne
import numpy as np
import pandas as pd
import pytest
from scipy.signal import welch
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import mienwave
from mienwave import InputError
from mienwave.face.engine import track_video
from mienwave.face.track import FaceSettings
from mienwave.labels import EXPRESSIONS
from mienwave.study.reader import TrialReader

BANDS = [(4, 8), (8, 14), (14, 20), (20, 30), (30, 48)]


def get_column(study, name):
    return np.array([trial.columns[name] for trial in study.trials])


def compute_log_power(eeg, start, stop):
    frequencies, power = welch(eeg.crop(start, stop).data, eeg.sfreq, nperseg=128, average="median")
    return np.log(
        [power[:, (low <= frequencies) & (frequencies < high)].sum(axis=1) for low, high in BANDS]
    )


def compute_trial_powers(study, start=0, stop=8, peripheral=False):
    """Return log power by trial, band and channel."""
    readers = (TrialReader(trial.signals) for trial in study.trials)
    return np.array(
        [
            compute_log_power(
                item.read_eeg(item.recording.peripheral if peripheral else None), start, stop
            )
            for item in readers
        ]
    )


def cross_validate_accuracy(features, labels):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    flat = np.reshape(features, (len(labels), -1))
    return cross_val_score(RidgeClassifier(), flat, labels, cv=folds).mean()


@pytest.fixture
def eeg_study(tmp_path_factory):
    def make_study(**options):
        options = {"subjects": 1, "trials": 120, "face": None, "eeg": 0} | options
        return mienwave.simulate(tmp_path_factory.mktemp("study"), **options)

    return make_study


def test_files_and_table_match_options(cli, tmp_path):
    options = "--subjects 2 --sessions 2 --trials 4 --duration 2.5 --baseline 1.5 --sfreq 250"

    run = cli("simulate", tmp_path / "s", *options.split(), "--channels", "1", "--peripheral")

    study = mienwave.load_study(tmp_path / "s")
    reader = TrialReader(study.trials[-1].signals)
    raw = mne.io.read_raw_edf(study.trials[-1].signals.eeg, verbose="error")
    assert run.status == 0
    assert study.simulated
    assert len(study) == 16
    assert set(get_column(study, "emotion")) == {"happiness", "neutral", "sadness", "fear"}
    assert set(study.trials[0].columns) >= {"intensity", "valence", "arousal"}
    assert (reader.read_eeg().channels, reader.read_eeg().start, reader.read_eeg().stop) == (
        ("Fz",),
        -1.5,
        2.5,
    )
    assert reader.read_eeg(reader.recording.peripheral).channels == ("vEOG", "zEMG", "cEMG", "tEMG")
    assert not reader.issues
    assert raw.info["sfreq"] == 250
    assert 10e-6 < raw.get_data("Fz").std() < 100e-6


def test_seed_determines_files(tmp_path):
    def simulate_files(name, **options):
        mienwave.simulate(tmp_path / name, subjects=2, trials=2, duration=2, **options)
        return {path.parts[-2:]: path.read_bytes() for path in (tmp_path / name).glob("*/*")}

    first, other = simulate_files("first", jobs=1), simulate_files("other", seed=1)

    assert len(first) == 6
    assert first == simulate_files("again", jobs=2)
    assert all(first[name] != other[name] for name in first)


def test_non_empty_directory_is_not_modified(tmp_path):
    (tmp_path / "trials.csv").write_text("mine")

    with pytest.raises(InputError, match="new or empty"):
        mienwave.simulate(tmp_path)

    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subjects": 0}, "subjects"),
        ({"trials": 2.5}, "trials is 2.5"),
        ({"eeg": np.nan}, "eeg"),
        ({"channels": 65}, "1 to 64"),
        ({"channels": "Fz,Xy"}, "'Xy'"),
        ({"emotions": ("happy", "Happiness")}, "only once"),
        ({"emotions": ("awe",)}, "'awe'"),
        ({"eeg": None, "face": None}, "eeg or face"),
        ({"brief": True, "duration": 3}, "5 s"),
        ({"trials": 1000, "duration": 600, "channels": 64}, "limit"),
    ],
)
def test_invalid_options_are_rejected_before_writing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        mienwave.simulate(tmp_path / "study", **options)

    assert not (tmp_path / "study").exists()


def test_simulated_faces_are_detected_and_classified(tmp_path):
    options = {"face": 2, "eeg": None, "brief": True, "duration": 5, "fps": 5}
    study = mienwave.simulate(tmp_path, subjects=8, trials=5, emotions=EXPRESSIONS[1:6], **options)
    ground_truth = pd.read_csv(tmp_path / "expressions.csv")
    resting, expressing, detection_rates = [], [], []
    for trial, onset in zip(study.trials, ground_truth["onset"], strict=True):
        track = track_video(trial.signals.video, FaceSettings("haar"), threads=1)
        names = np.array(EXPRESSIONS)[track.scores.argmax(axis=1)]
        resting.append(names[5])
        expressing.append(names[np.searchsorted(track.time, onset + 0.4)])
        detection_rates.append(track.found.mean())

    assert np.mean(detection_rates) > 0.98
    assert np.mean(np.array(resting) == "neutral") > 0.9
    assert np.mean(np.array(expressing) == get_column(study, "emotion")) >= 0.75


@pytest.mark.parametrize(
    ("strength", "low", "high"), [(0, 0.15, 0.35), (1, 0.6, 0.8), (2, 0.95, 1)]
)
def test_face_strength_sets_congruent_expression_rate(tmp_path, strength, low, high):
    options = {"eeg": None, "face_table": True, "duration": 2}
    study = mienwave.simulate(tmp_path, subjects=1, trials=200, face=strength, **options)
    scores = [np.loadtxt(t.signals.face_table, delimiter=",", skiprows=1) for t in study.trials]

    presented = np.array(EXPRESSIONS)[np.mean(scores, axis=1)[:, 1:].argmax(axis=1)]

    assert low <= np.mean(presented == get_column(study, "emotion")) <= high


def test_eeg_carries_emotion_and_intensity_but_its_baseline_does_not(eeg_study):
    study = eeg_study(eeg=2, baseline=4)
    emotions, levels = get_column(study, "emotion"), get_column(study, "intensity")
    happy, during = emotions == "happiness", compute_trial_powers(study)
    beta = during[:, 3].mean(axis=1)

    assert cross_validate_accuracy(during, emotions) > 0.85
    assert cross_validate_accuracy(compute_trial_powers(study, -4, 0), emotions) < 0.4
    assert beta[happy & (levels == "strong")].mean() > beta[happy & (levels == "weak")].mean() + 0.5


def test_emotion_changes_interhemispheric_coherence(eeg_study):
    study = eeg_study(eeg=2, trials=40, channels="T7,T8", emotions="happiness,sadness")
    coherence = []
    for trial in study.trials:
        left, right = np.fft.rfft(TrialReader(trial.signals).read_eeg().data)[:, 4 * 8 : 7 * 8]
        coherence.append(np.vdot(left, right).real / np.linalg.norm(left) / np.linalg.norm(right))
    means = pd.Series(coherence).groupby(get_column(study, "emotion")).mean()

    assert means["happiness"] > means["sadness"] + 0.15


def test_fingerprint_identifies_the_trial_and_not_its_label(eeg_study):
    study = eeg_study(fingerprint=1)
    early, late = (
        compute_trial_powers(study, start, start + 4).reshape(len(study), -1) for start in (0, 4)
    )

    nearest = ((early[:, None] - late) ** 2).sum(axis=2).argmin(axis=1)

    assert np.mean(nearest == np.arange(len(study))) > 0.9
    assert cross_validate_accuracy(early + late, get_column(study, "emotion")) < 0.4


def test_muscle_shows_at_high_frequencies_and_outer_electrodes(eeg_study):
    study = eeg_study(muscle=1, peripheral=True, channels="T7,Cz,Fp1,Oz")
    power, emotions = compute_trial_powers(study), get_column(study, "emotion")
    rise = power[emotions == "happiness"].mean(axis=0) - power[emotions == "neutral"].mean(axis=0)

    assert rise[-1, 0] > rise[-1, 1] + 0.3
    assert cross_validate_accuracy(power[:, 4:], emotions) > 0.6
    assert cross_validate_accuracy(power[:, :3], emotions) < 0.4
    assert cross_validate_accuracy(compute_trial_powers(study, peripheral=True), emotions) > 0.7


def test_clip_signature_is_shared_across_subjects(eeg_study):
    study = eeg_study(subjects=6, trials=16, clips=2, signature=1)
    power = compute_trial_powers(study).reshape(6, 16, -1)
    clips = [trial.stimulus for trial in study.trials]

    assert len(set(clips)) == len(set(zip(clips, get_column(study, "emotion"), strict=True))) == 8
    assert (
        cross_validate_accuracy((power - power.mean(axis=1, keepdims=True)).reshape(96, -1), clips)
        > 0.7
    )


@pytest.mark.parametrize("blocks", [True, False])
def test_drift_leaks_labels_only_in_block_design(eeg_study, blocks):
    study = eeg_study(drift=1, blocks=blocks)

    score = cross_validate_accuracy(compute_trial_powers(study), get_column(study, "emotion"))

    assert score > 0.7 if blocks else score < 0.4


@pytest.mark.parametrize(("effect", "start", "stop"), [("response", -2, 0), ("burst", 0, None)])
def test_response_and_burst_change_only_their_intervals(eeg_study, effect, start, stop):
    options = {"trials": 1, "duration": 30, "brief": True, "face": 2, "emotions": "anger"}
    reference, study = (eeg_study(face_table=True, **options, **{effect: size}) for size in (0, 1))
    before, after = (
        TrialReader(item.trials[0].signals).read_eeg().data for item in (reference, study)
    )
    ground_truth = pd.read_csv(study.trials[0].signals.eeg.parents[1] / "expressions.csv")
    since = np.arange(30 * 128)[:, None] / 128 - ground_truth["onset"].to_numpy()
    ends = ground_truth["duration"].to_numpy() if stop is None else stop
    expected = ((since >= start) & (since < ends)).any(axis=1)

    changed = (before != after).any(axis=0)

    assert changed[expected].mean() > 0.99
    assert not changed[~expected].any()
