import hashlib

import numpy as np
import pytest
from sklearn.linear_model import orthogonal_mp
from sklearn.utils.estimator_checks import parametrize_with_checks

from mienwave.face import ExpressionModel
from mienwave.face.sparse import (
    ExtremeLearningClassifier,
    ExtremeSparseClassifier,
    compute_sparse_codes,
    get_head_path,
    predict_sparse_scores,
)
from mienwave.face.track import NETWORKS, get_network_path
from mienwave.labels import EXPRESSIONS


@parametrize_with_checks(
    [ExtremeLearningClassifier(n_hidden=32), ExtremeSparseClassifier(8, 2, 32, n_rounds=2)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_sparse_codes_match_scikit_learn():
    rng = np.random.default_rng(0)
    dictionary, X = rng.normal(size=(40, 16)), rng.normal(size=(1100, 16))
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)

    codes = compute_sparse_codes(X, dictionary, 5)

    assert np.allclose(codes, orthogonal_mp(dictionary.T, X.T, n_nonzero_coefs=5).T)
    assert (np.count_nonzero(codes, axis=1) == 5).all()


def test_sparse_codes_handle_duplicate_atoms_and_zero_samples():
    dictionary = np.float32([[1, 0, 0], [1, 0, 0], [0, 1, 0]])
    X = np.float32([[2, 0, 0], [0, 0, 0]])

    assert np.allclose(compute_sparse_codes(X, dictionary, 3) @ dictionary, X, atol=1e-4)


@pytest.fixture
def weak_signal_data():
    """One low-variance feature encodes the class, and twelve high-variance features are noise."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1200)
    X = rng.normal(size=(1200, 13))
    X[:, 0] = 1.5 * (y - 0.5) + rng.normal(0, 0.1, 1200)
    return X, y


def test_supervised_dictionary_improves_accuracy(weak_signal_data):
    X, y = weak_signal_data

    def compute_accuracy(gamma):
        model = ExtremeSparseClassifier(6, 3, 64, gamma=gamma, n_rounds=15, random_state=0)
        return model.fit(X[:800], y[:800]).score(X[800:], y[800:])

    assert compute_accuracy(gamma=2) > compute_accuracy(gamma=0) + 0.15


def test_rounds_reduce_reconstruction_error(weak_signal_data):
    X, y = weak_signal_data

    def compute_error(n_rounds):
        model = ExtremeSparseClassifier(24, 3, 16, n_rounds=n_rounds, random_state=0).fit(X, y)
        assert np.allclose(np.linalg.norm(model.dictionary_, axis=1), 1)
        return np.mean((X - compute_sparse_codes(X, model.dictionary_, 3) @ model.dictionary_) ** 2)

    assert compute_error(8) < 0.9 * compute_error(0)


@pytest.mark.parametrize("network", NETWORKS)
def test_head_checksum_matches_network(network):
    with np.load(get_head_path(network)) as head:
        checksum = str(head["network"])

    assert checksum == hashlib.sha256(get_network_path(network).read_bytes()).hexdigest(), (
        "The network has changed. Run training/sparse_head.py."
    )


def test_head_classifies_real_faces_and_propagates_nan(data):
    with np.load(data / "ferplus" / "valid.npz") as file:
        names = file["vote_names"].tolist()
        votes = file["votes"][:, [names.index(name) for name in EXPRESSIONS]]
        unambiguous = np.flatnonzero(votes.max(axis=1) >= 7)[:400]
        embedding = ExpressionModel().embed(file["images"][unambiguous]).astype(np.float16)
    embedding[0] = np.nan

    scores = predict_sparse_scores(embedding)

    assert np.isnan(scores[0]).all()
    assert np.allclose(scores[1:].sum(axis=1), 1, atol=1e-5)
    assert np.mean(scores[1:].argmax(axis=1) == votes[unambiguous[1:]].argmax(axis=1)) > 0.85
