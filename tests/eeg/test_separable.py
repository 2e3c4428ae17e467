import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import parametrize_with_checks

from mienwave.papers.aguinaga2021.network import (
    N_BLOCKS,
    SeparableNetwork,
    compute_logits,
    select_validation_rows,
)

torch = pytest.importorskip("torch")


@parametrize_with_checks([SeparableNetwork(learning_rate=0.02, max_epochs=8)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def make_dataset(n, seed):
    """Return noise in which the row indexed by the class has twice the amplitude."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 3
    return rng.normal(size=(n, 4, 64)) * (1 + np.eye(4)[y][..., None]), y


@pytest.fixture(scope="module")
def fitted():
    return SeparableNetwork(learning_rate=0.01, patience=8, random_state=0).fit(
        *make_dataset(300, 0)
    )


def test_convolutions_learn_the_row_with_most_power(fitted):
    assert fitted.score(*make_dataset(300, 1)) > 0.9


def test_training_stops_once_validation_stalls(fitted):
    validation = fitted.curves_["validation"]

    assert len(fitted.curves_["training"]) == len(validation) < 200
    assert validation[-9] <= validation.min() + 1e-3


def test_numpy_forward_pass_equals_pytorch_convolutions(fitted):
    X = make_dataset(5, 2)[0].astype(np.float32)
    weights = {name: torch.from_numpy(array) for name, array in fitted.weights_.items()}
    x, convolve = torch.from_numpy(X), torch.nn.functional.conv1d
    for block in range(N_BLOCKS):
        x = convolve(x, weights[f"depthwise{block}"].T[:, None], stride=2, groups=x.shape[1])
        x = convolve(x, weights[f"pointwise{block}"].T[..., None], weights[f"bias{block}"]).relu()
    expected = x.mean(2) @ weights["output"] + weights["bias"]

    logits = compute_logits(fitted.weights_, X.swapaxes(1, 2), np.empty((5, 0)))

    assert np.allclose(logits, expected.numpy(), atol=1e-4)


def test_classes_are_weighted_equally():
    y = np.r_[np.zeros(180), np.ones(20)]
    network = SeparableNetwork(random_state=0).fit(np.ones((200, 2, 8)), y)

    assert network.predict_proba(np.ones((1, 2, 8)))[0] == pytest.approx(0.5, abs=0.1)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 20)), min_size=1, max_size=80))
def test_validation_holds_out_whole_groups_and_no_whole_class(rows):
    labels, groups = np.transpose(rows)

    is_validation = select_validation_rows(labels, groups, np.random.RandomState(0))

    assert not set(groups[is_validation]) & set(groups[~is_validation])
    assert set(labels[~is_validation]) == set(labels)


def test_validation_is_a_quarter_of_each_class():
    groups = np.repeat(np.arange(72), 3)

    is_validation = select_validation_rows(groups % 3, groups, np.random.RandomState(0))

    assert np.bincount(groups[is_validation] % 3).tolist() == [18, 18, 18]
