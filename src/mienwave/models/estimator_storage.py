"""Store a user's scikit-learn estimator through skops, which executes no code from the file."""

import io
import json
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, InconsistentVersionWarning

from mienwave.errors import InputError

#: Parts of fitted estimators that hold only numbers, beyond those that skops trusts by itself.
#: It distrusts trees because their indices are not bounds-checked; ``_check_trees`` checks them.
_TRUSTED_TYPES = frozenset(
    f"{module}.{name}"
    for module, names in {
        "numpy": "dtype",
        "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration",
        "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
        "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
        "sklearn.feature_selection._univariate_selection": "f_classif f_regression",
        "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
        "sklearn.gaussian_process.kernels": (
            "ConstantKernel DotProduct Matern Product RBF Sum WhiteKernel"
        ),
        "sklearn.metrics._scorer": "_PassthroughScorer _Scorer",
        "sklearn.metrics._classification": "accuracy_score balanced_accuracy_score f1_score",
        "sklearn.model_selection._split": "KFold StratifiedKFold",
        "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
        "sklearn.tree._tree": "Tree",
        "sklearn.utils._bunch": "Bunch",
    }.items()
    for name in names.split()
)
_TREE_MODULES = ("sklearn.tree", *(f"sklearn.ensemble._{m}" for m in ("forest", "gb", "iforest")))
_PROBE_SHAPE = (60, 24)


def serialize_estimator(estimator: Any) -> bytes:
    import skops.io
    from skops.io.exceptions import UnsupportedTypeException

    try:
        data = skops.io.dumps(estimator)
        untrusted = sorted(set(skops.io.get_untrusted_types(data=data)) - _TRUSTED_TYPES)
    except UnsupportedTypeException, TypeError:
        untrusted = [type(estimator).__name__]
    if untrusted:
        advice = "Replace that part by one of scikit-learn's"
        if any(name.startswith("sklearn.neighbors") for name in untrusted):
            advice = "Set the estimator's algorithm='brute'"
        raise InputError(
            f"A model with {', '.join(untrusted)} cannot be saved, because loading it could run "
            f"code. {advice}, or keep the model in memory."
        )
    return data


def check_storable(estimator: Any, *, ratings: bool) -> None:
    """Raise ``InputError`` if a copy of ``estimator``, fitted to noise, cannot be saved."""
    serialize_estimator(estimator)
    X = np.random.default_rng(0).normal(size=_PROBE_SHAPE).astype(np.float32)
    copy = clone(estimator)
    # An estimator that cannot be fitted to this noise is checked after its real fit.
    with warnings.catch_warnings(), suppress(Exception):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", category=UserWarning, module=r"sklearn\.")
        copy.fit(X, X[:, 0] if ratings else np.arange(len(X)) % 2)
    serialize_estimator(copy)


def predict_probe_rows(estimator: Any) -> np.ndarray:
    """Return a fitted estimator's predictions for four fixed rows; empty if it takes no rows."""
    if not hasattr(estimator, "n_features_in_"):
        return np.zeros(0)
    X = np.sin(np.arange(4 * estimator.n_features_in_, dtype=np.float32)).reshape(4, -1)
    methods = ("predict_proba", "decision_function", "predict")
    method = next(name for name in methods if hasattr(estimator, name))
    return np.asarray(getattr(estimator, method)(X), float)


def deserialize_estimator(data: bytes, expected: np.ndarray | None, file: object) -> Any:
    """Load an estimator. Under another scikit-learn, its probe must still give ``expected``."""
    saved_version = _read_sklearn_version(data)
    try:
        import skops.io

        types = skops.io.get_untrusted_types(data=data)
        if untrusted := sorted(set(types) - _TRUSTED_TYPES):
            raise InputError(f"{file} holds {untrusted[0]}, which could run code. Not loading it.")
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            estimator = skops.io.loads(data, trusted=types)
        _check_trees(estimator)
        _add_missing_parameters(estimator)
        if saved_version != sklearn.__version__:
            actual = predict_probe_rows(estimator)
            np.testing.assert_allclose(actual, actual if expected is None else expected, 1e-3, 1e-4)
    except Exception as error:  # Objects of another version can fail in nearly any way.
        if saved_version == sklearn.__version__:
            raise
        raise InputError(
            f"{file} holds an estimator of scikit-learn {saved_version}, which "
            f"{sklearn.__version__} cannot run. Train again, or install that version: "
            f"pip install scikit-learn=={saved_version}"
        ) from error
    return estimator


def _add_missing_parameters(estimator: Any) -> None:
    """Set parameters that scikit-learn added since to their defaults: ``get_params`` reads all."""
    for part in _walk_objects(estimator, set()):
        if isinstance(part, BaseEstimator):
            for name, parameter in signature(type(part)).parameters.items():
                if parameter.default is not parameter.empty:
                    vars(part).setdefault(name, parameter.default)


def _read_sklearn_version(data: bytes) -> str:
    """Read the version that scikit-learn stores in each estimator's state."""
    versions = []

    def record_version(node: dict[str, Any]) -> dict[str, Any]:
        if "_sklearn_version" in node:
            versions.append(json.loads(node["_sklearn_version"]["content"]))
        return node

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        json.loads(archive.read("schema.json"), object_hook=record_version)
    # It goes into a command that the user is told to run.
    valid = (version for version in versions if version.replace(".", "").isalnum())
    return next(valid, sklearn.__version__)


def _walk_objects(value: Any, visited: set[int]) -> Iterator[Any]:
    if id(value) in visited:
        return
    visited.add(id(value))
    yield value
    if isinstance(value, np.ndarray):
        children = list(value.flat) if value.dtype == object else []
    elif isinstance(value, list | tuple | dict):
        children = list(value.values() if isinstance(value, dict) else value)
    else:
        children = list(getattr(value, "__dict__", {}).values())
    for child in children:
        yield from _walk_objects(child, visited)


def _check_trees(estimator: Any) -> None:
    """Raise ``ValueError`` unless each split has valid child and feature indices."""
    for part in _walk_objects(estimator, set()):
        state = getattr(part, "__dict__", {})
        members = [part, *_walk_objects(state.get("estimators_"), set())]
        # An ensemble checks the width of its input once, for all its trees.
        for member in members if type(part).__module__.startswith(_TREE_MODULES) else ():
            if (tree := getattr(member, "tree_", None)) is not None:
                left, right = tree.children_left, tree.children_right
                _check_nodes(left != -1, left, right, tree.feature, part.n_features_in_)
        for member in _walk_objects(state.get("_predictors"), set()):
            if (nodes := getattr(member, "nodes", None)) is not None:
                if nodes["is_categorical"].any():
                    raise ValueError("a tree has categorical splits, but features are numeric")
                links = nodes["left"], nodes["right"], nodes["feature_idx"]
                _check_nodes(nodes["is_leaf"] == 0, *links, part.n_features_in_)


def _check_nodes(
    splits: np.ndarray, left: np.ndarray, right: np.ndarray, feature: np.ndarray, n_features: int
) -> None:
    indices = np.flatnonzero(splits)
    children = np.array([left[indices], right[indices]])
    in_bounds = ((indices < children) & (children < len(splits))).all()
    has_features = ((feature[indices] >= 0) & (feature[indices] < n_features)).all()
    if not (len(splits) and in_bounds and has_features):
        raise ValueError("a tree has an index out of bounds")
