import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from clips import load_portrait
from onnx import numpy_helper
from scipy.special import softmax

from mienwave.errors import InputError
from mienwave.face import ExpressionModel, FaceTrack
from mienwave.face.baseline import compute_baseline_weights
from mienwave.face.track import NETWORKS, get_network_path
from mienwave.labels import EXPRESSIONS

NOISE = np.random.default_rng(0).integers(0, 256, (37, 48, 48), np.uint8)


def test_average_faces_are_classified_correctly():
    names = ["neutral", "happiness", "sadness", "anger"]
    model = ExpressionModel()
    assert tuple(model.classes_) == EXPRESSIONS
    assert model.predict(np.array([load_portrait(name, 0) for name in names])).tolist() == names


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_outputs_are_independent_of_batch_size(batch):
    model = ExpressionModel()
    for method, width in ((model.predict_proba, 8), (model.embed, 128)):
        parts = [method(NOISE[i : i + batch]) for i in range(0, len(NOISE), batch)]
        np.testing.assert_array_equal(np.concatenate(parts), method(NOISE))
        assert method(NOISE[:0]).shape == (0, width)
    np.testing.assert_allclose(model.predict_proba(NOISE).sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("images", [NOISE / 255, NOISE[0], NOISE[:, :40]])
def test_invalid_crops_are_rejected(images):
    with pytest.raises(InputError, match=r"uint8 of shape \(n, 48, 48\)"):
        ExpressionModel().predict_proba(images)


@pytest.mark.parametrize("network", NETWORKS)
def test_builtin_networks_are_small_and_cannot_overflow_without_vnni(network):
    assert sum(file.stat().st_size for file in get_network_path(network).parent.iterdir()) < 5e6
    graph = onnx.load(get_network_path(network)).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    kernels = [arrays[node.input[3]] for node in graph.node if node.op_type == "QLinearConv"]
    assert 2 * 255 * max(abs(kernel.astype(int)).max() for kernel in kernels) < 2**15


@pytest.mark.parametrize(
    ("network", "expected"), [("ferplus-1", (0.878, 0.851)), ("ferplus-2", (0.872, 0.854))]
)
def test_ferplus_score_matches_model_card(data, network, expected):
    ferplus = runpy.run_path(str(Path(__file__).parents[2] / "training" / "ferplus.py"))
    test = ferplus["load_split"](data / "ferplus", "test", scored=True)
    scores = ExpressionModel(network=network).predict_proba(test.images)
    assert ferplus["compute_accuracies"](scores, test.labels) == pytest.approx(expected, abs=0.003)


def write_custom_network(path, shape, final_operator="Identity"):
    """Write a network whose three outputs are -1, 0 and 1 times the mean of its input."""
    text = f"""
        <ir_version: 9, opset_import: ["" : 17]>
        custom (float[{shape}] x) => (float[N, 3] y) <float[3] w = {{-1, 0, 1}}> {{
            flat = Flatten(x)
            mean = ReduceMean<axes = [1]>(flat)
            logits = Mul(mean, w)
            y = {final_operator}(logits)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.mark.parametrize("final_operator", ["Identity", "Softmax"])
@pytest.mark.parametrize("shape", ["N,1,64,64", "1,3,64,64", "N,64,64,3", "N,64,64"])
@pytest.mark.parametrize(("pixels", "value"), [("0:255", 51), ("0:1", 0.2), ("-1:1", -0.6)])
def test_custom_network_receives_declared_input(tmp_path, shape, final_operator, pixels, value):
    path = write_custom_network(tmp_path / "custom.onnx", shape, final_operator)
    model = ExpressionModel(path, classes=["Sad", "neutral", "Happy"], pixels=pixels)
    assert model.classes_.tolist() == ["sadness", "neutral", "happiness"]
    scores = model.predict_proba(np.full((3, 64, 64), 51, np.uint8))
    np.testing.assert_allclose(scores, [softmax([-value, 0, value])] * 3, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "options", "remedy"),
    [
        ("N,1,48,48", {"pixels": "0:1"}, "--classes"),
        ("N,1,48,48", {"classes": "abc"}, "--pixels"),
        ("N,1,48,48", {"classes": "ab", "pixels": "0:1"}, "3 scores, but 2 classes"),
        ("N,1,H,W", {"classes": "abc", "pixels": "0:1"}, "fixed size"),
    ],
)
def test_incomplete_custom_network_is_rejected(tmp_path, shape, options, remedy):
    with pytest.raises(InputError, match=f"custom.onnx.*{remedy}"):
        ExpressionModel(
            write_custom_network(tmp_path / "custom.onnx", shape), **options
        ).predict_proba(NOISE)


def test_baseline_weights_reduce_only_resting_expressions():
    scores = np.array([[0.2, 0.01, 0.79]] * 3)
    track = FaceTrack(np.arange(3), np.arange(3.0), np.ones((3, 4)), scores)
    weights = compute_baseline_weights(
        track, (0, 3), ["neutral", "happiness", "sadness"], "The video"
    )
    assert weights == pytest.approx([1, 1, 0.02 / 0.79])
