import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mienwave
from mienwave import DataWarning, InputError
from mienwave.eeg.cleaning import Cleaning
from mienwave.extraction import Extracted
from mienwave.extraction.cache import FeatureCache
from mienwave.extraction.marker_windows import FilteredWindowExtractor, SpectralWindowExtractor
from mienwave.extraction.segments import Segment
from mienwave.extraction.sources import TrialSource
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.papers.aguinaga2021.ica import PAPER_ELECTRODES
from mienwave.papers.aguinaga2021.marker_recipes import Markers
from mienwave.papers.aguinaga2021.recipe import Aguinaga2021

BRIEF = {"brief": True, "face": 2, "eeg": 0, "emotions": ("happiness", "anger", "sadness")}
PAPER_SIZE = {"subjects": 3, "trials": 45, "duration": 20, "channels": PAPER_ELECTRODES, **BRIEF}


@pytest.fixture(params=[Markers, Aguinaga2021])
def recipe(request):
    if request.param is Aguinaga2021:
        pytest.importorskip("torch")
    return request.param()


def make_noise(sfreq=128, channels=("T7", "T8", "Pz"), seconds=20, seed=0):
    samples = np.random.default_rng(seed).normal(0, 10, (len(channels), round(seconds * sfreq)))
    return Eeg(samples.astype(np.float32), sfreq, channels)


def make_window_extractor(
    extractor_type=FilteredWindowExtractor,
    onsets=(5.0,),
    gap=0.25,
    placement="markers",
    reference=None,
):
    arrays = {"onset": np.array(onsets), "end": np.add(onsets, 1), "expression": np.array(onsets)}
    extract_windows = extractor_type(None, Cleaning(reference=reference), 2.0, gap, placement, 0)
    return lambda eeg: extract_windows(Extracted(arrays=arrays), eeg).tables


def extract_example(recipe, source):
    return recipe.make_example(source.extract_all(recipe.select_inputs(["eeg", "face_table"])))


def make_segment(eeg, *onsets):
    time = np.arange(200) / 10 + 0.05
    smiling = np.any([abs(time - onset - 0.5) < 0.5 for onset in (*onsets, -9)], axis=0)
    table = FeatureTable(time, 0.9 * smiling[:, None], ("happy",))
    return Segment({"eeg": eeg, "face_table": table}, 0, 20)


@given(
    extractor_type=st.sampled_from([FilteredWindowExtractor, SpectralWindowExtractor]),
    sfreq=st.sampled_from([100, 128, 250, 511.3]),
    onset=st.floats(2.5, 8),
    gap=st.sampled_from([0, 0.25]),
    reference=st.sampled_from([None, "average"]),
    fill_value=st.sampled_from([1e6, np.nan]),
)
def test_samples_after_onset_do_not_change_window(
    extractor_type, sfreq, onset, gap, reference, fill_value
):
    eeg = make_noise(sfreq, seconds=9)
    corrupted = np.where(np.arange(eeg.data.shape[1]) / sfreq >= onset, fill_value, eeg.data)
    extract_windows = make_window_extractor(extractor_type, (onset,), gap, reference=reference)

    before, after = (
        extract_windows(eeg),
        extract_windows(replace(eeg, data=corrupted.astype(np.float32))),
    )

    assert before
    np.testing.assert_equal(*({n: vars(t) for n, t in item.items()} for item in (before, after)))


@pytest.mark.parametrize("gap", [0, 0.25])
def test_window_ends_one_gap_before_onset(gap):
    eeg = make_noise(512)
    eeg.data[:, 4 * 512 : 4 * 512 + 4] = 5000

    (window,) = make_window_extractor(gap=gap)(eeg)["windows"].values

    assert window.shape == (3, 256)
    assert window[0].argmax() == (1 + gap) * 128


def test_markers_without_clean_window_are_dropped():
    eeg = make_noise()
    eeg.data[:, 12 * 128] = eeg.data[0, 17 * 128] = np.nan

    extracted = extract_example(Aguinaga2021(), make_segment(eeg, 1, 6, 8.5, 13, 18)).signals["eeg"]

    assert extracted.arrays["onset"] == pytest.approx([6, 18])
    assert np.isnan(extracted.tables["windows"].values[1]).all(axis=1).tolist() == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (make_segment(make_noise()), "no_expression_marker"),
        (make_segment(make_noise(), 1), "no_usable_marker_window"),
        (make_segment(replace(make_noise(), start=-3.0), 1), "no_usable_marker_window"),
        (make_segment(None, 5), "no_eeg_for_markers"),
        (Segment({"eeg": make_noise()}, stop_s=20), "no_video_for_markers"),
    ],
)
def test_trial_without_windows_reports_reason(source, code):
    assert "eeg" not in extract_example(Markers(), source).signals
    extracted = source.run_extractor(Markers().select_inputs(["eeg"])["eeg"])
    assert extracted.missing_reason.code == code


def test_random_windows_match_marker_count_and_avoid_expressions():
    onsets = (4.0, 14.0, 30.0)

    starts = make_window_extractor(onsets=onsets, placement="random")(make_noise(seconds=40))[
        "windows"
    ].time

    assert len(starts) == 3
    assert np.diff(np.sort(starts)).min() >= 2
    assert all(
        start > onset + 1 or start + 2 < onset - 2.24 for start in starts for onset in onsets
    )


def test_controls_keep_marker_onsets():
    source, recipe = make_segment(make_noise(), 6, 15), Markers()
    for name, count in (("random_windows", 1), ("whole_trials", 10)):
        control = recipe.build_variants([])[name].recipe

        marked = control.split_by_marker(extract_example(control, source))

        assert [item.onset for item in marked] == pytest.approx([6, 15])
        assert [len(m.example.signals["eeg"].tables["power"].time) for m in marked] == [count] * 2


def test_trials_may_differ_in_sampling_rate_and_channels(recipe):
    def make_example(index, channels):
        eeg = make_noise((128, 250, 512)[index % 3], channels, seed=index)
        eeg.data[:] += (
            index % 2 * 30 * np.sin(20 * np.pi * np.arange(eeg.data.shape[1]) / eeg.sfreq)
        )
        eeg.data[0, : 9 * 128 * (index % 5 == 0)] = np.nan
        return extract_example(recipe, make_segment(eeg, 5, 12))

    layouts = [("T7", "T8", "Pz", "Cz"), ("Pz", "T8", "T7"), ("Cz", "T7", "Pz", "T8", "O1")]
    X = [make_example(index, layouts[index // 2 % 3]) for index in range(36)]
    y = np.array(["calm", "alpha"] * 18)

    recipe.fit(X[:24], y[:24])

    assert recipe.predict(X[24:]).tolist() == y[24:].tolist()
    assert (
        recipe.predict(
            [make_example(1, ("AF7", "AF8")), extract_example(recipe, make_segment(None))]
        ).tolist()
        == [None] * 2
    )


def test_markers_in_single_class_are_rejected():
    recipe = Markers()
    X = [
        extract_example(recipe, make_segment(make_noise(), 5)),
        extract_example(recipe, make_segment(make_noise())),
    ]

    with pytest.raises(InputError, match="two classes or more"):
        recipe.fit(X, np.array(["happiness", "neutral"]))


def test_missing_pytorch_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)

    with pytest.raises(InputError, match=r'pip install "\.\[torch\]"'):
        Aguinaga2021().check_params()


@pytest.fixture(scope="module")
def response_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("responding")
    return mienwave.simulate(directory, response=1, burst=1, face_table=True, **PAPER_SIZE)


@pytest.fixture(scope="module")
def muscle_study(tmp_path_factory):
    return mienwave.simulate(
        tmp_path_factory.mktemp("muscle"), burst=2, face_table=True, **PAPER_SIZE
    )


def evaluate_pooled(study, recipe, **options):
    return mienwave.evaluate(study, recipe=recipe, split="pooled", jobs=1, **options)


def test_marker_windows_detect_response_that_random_windows_miss(response_study):
    summary = evaluate_pooled(response_study, "markers").summary
    accuracy = summary["methods"]["eeg"]["accuracy"]

    assert accuracy >= 0.8
    assert accuracy - summary["controls"]["random_windows"]["accuracy"] >= 0.15


def test_muscle_burst_alone_scores_at_chance(muscle_study):
    summary = evaluate_pooled(muscle_study, "markers").summary

    assert summary["methods"]["eeg"]["accuracy"] < 0.45
    assert summary["controls"]["whole_trials"]["accuracy"] > 0.6  # The burst is detectable.


def test_network_learns_only_from_marker_windows_with_response(response_study, muscle_study):
    """One split of the end-to-end test, which is marked slow."""
    pytest.importorskip("torch")

    def compute_accuracy(study, placement):
        recipe = Aguinaga2021(placement=placement, max_epochs=40)
        X = np.array(
            [
                extract_example(recipe, TrialSource(item.signals, FeatureCache()))
                for item in study.trials
            ]
        )
        y = np.array([item.columns["emotion"] for item in study.trials])
        test = np.arange(len(y)) % 3 == 0
        return np.mean(recipe.fit(X[~test], y[~test]).predict(X[test]) == y[test])

    assert compute_accuracy(response_study, "markers") >= 0.8
    assert compute_accuracy(response_study, "random") < 0.55
    assert compute_accuracy(muscle_study, "markers") < 0.55


def test_expression_target_with_holdout_scores_each_marker(response_study):
    options = {"target": "expression", "protocol": "holdout", "controls": False}

    result = evaluate_pooled(response_study, "markers", **options)

    rows = result.predictions
    assert rows["repeat"].nunique() == 10
    assert rows.groupby(["repeat", "subject", "trial"])["onset"].nunique().max() > 1
    assert result.summary["methods"]["eeg"]["accuracy"] >= 0.8


WITHOUT_TORCH = """
import sys
import mienwave
model, eeg, table, output = sys.argv[1:]
mienwave.predict(model, output, eeg=eeg, face_table=table, eeg_start=2)
assert "torch" not in sys.modules
"""


def test_saved_model_predicts_identically_without_pytorch(response_study, recipe, tmp_path):
    first = response_study.trials[0]
    eeg, table = first.signals.eeg, first.signals.face_table
    model = mienwave.train(response_study, output=tmp_path / "model", recipe=recipe, jobs=1)
    files = [tmp_path / "model", eeg, table, tmp_path / "predictions.csv"]

    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *files], check=True)

    expected = mienwave.predict(model, eeg=eeg, face_table=table, eeg_start=2)
    actual = pd.read_csv(files[-1])
    assert set(actual["emotion"].dropna()) == {first.columns["emotion"]}
    assert np.allclose(expected["anger"], actual["anger"], atol=1e-5, equal_nan=True)


def test_marker_model_warns_without_video(response_study):
    model = mienwave.train(response_study, recipe="markers", jobs=1)
    with pytest.warns(DataWarning) as records:
        assert model.predict_window(make_noise(), None, stop=4).emotion is None
    assert records[-1].message.args[0].code == "model_requires_video"


@pytest.mark.slow
@pytest.mark.parametrize("response", [0, 1])
def test_marker_recipe_from_video_end_to_end(tmp_path, recipe, response):
    study = mienwave.simulate(tmp_path, response=response, burst=1, seed=7, **PAPER_SIZE)

    summary = evaluate_pooled(study, recipe, detector="haar", controls=bool(response)).summary

    scores = {k: v["accuracy"] for k, v in (summary["methods"] | summary["controls"]).items()}
    print(recipe.name, f"response={response}", {k: round(v, 2) for k, v in scores.items()})
    if response:
        assert scores["eeg"] >= max(0.8, scores["random_windows"] + 0.15)
    else:
        assert scores["eeg"] < 0.45
