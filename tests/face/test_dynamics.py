import numpy as np
import pytest

import mienwave
from mienwave.extraction.face import ExpressionExtractor
from mienwave.face import MOVEMENTS, FaceSettings, FaceTrack
from mienwave.models.recipe import Example
from mienwave.recipes import Default


def make_nodding_track(frequency_hz, fps=10, duration_s=12, phase=0.0, left=100.0):
    """Return a track that is constant except for a sinusoidal pitch."""
    time = np.arange(round(duration_s * fps)) / fps
    movements = np.zeros((len(time), len(MOVEMENTS)), np.float32)
    movements[:, MOVEMENTS.index("pitch")] = 5 * np.sin(2 * np.pi * frequency_hz * time + phase)
    return FaceTrack(
        np.arange(len(time)),
        time,
        np.tile(np.float32([left, 50, 80, 80]), (len(time), 1)),
        scores=np.full((len(time), 8), 1 / 8, np.float32),
        embedding=np.zeros((len(time), 128), np.float16),
        movements=movements,
    )


def compute_mean_features(track):
    table = ExpressionExtractor(FaceSettings())(track).tables["dynamics"]
    return dict(zip(table.names, table.values.mean(axis=0).tolist(), strict=True))


def test_default_recipe_separates_classes_by_speed():
    rng = np.random.default_rng(0)
    labels = np.array(["slow", "quick"] * 8)
    tracks = [
        make_nodding_track({"slow": 0.5, "quick": 1}[label], phase=rng.uniform(0, 6))
        for label in labels
    ]
    extract = Default().build_extractors(["video"])["face"]
    examples = [Example({"face": extract(track)}) for track in tracks]

    assert Default().fit(examples[:8], labels[:8]).predict(examples[8:]).tolist() == [*labels[8:]]


@pytest.mark.parametrize("options", [{"fps": 30}, {"fps": 5}, {"duration_s": 4}, {"left": 300}])
def test_features_are_robust_to_frame_rate_duration_and_position(options):
    expected, actual = (
        compute_mean_features(make_nodding_track(0.7)),
        compute_mean_features(make_nodding_track(0.7, **options)),
    )
    assert actual == pytest.approx(expected, rel=0.06, abs=0.3)
    assert expected["pitch_speed"] > 5


def test_single_frame_has_no_spread_or_speed():
    features = compute_mean_features(make_nodding_track(1, duration_s=0.1))
    assert features["pitch"] == 0
    assert np.isnan([features["pitch_spread"], features["pitch_speed"]]).all()


@pytest.mark.slow
@pytest.mark.parametrize(("split", "min_accuracy"), [("trial", 0.78), ("subject", 0.42)])
def test_default_recipe_accuracy_on_speech_clips(data, yunet, split, min_accuracy):
    result = mienwave.evaluate(data / "spoken-clips", split=split, controls=False, jobs=1)
    assert result["methods"]["face"]["balanced_accuracy"] >= min_accuracy
