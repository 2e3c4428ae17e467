"""Per-signal models: base estimators weighted on inner folds, and calibration to one subject."""

import warnings
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from mienwave.extraction.tables import Tables, pool_rows
from mienwave.io.samples import FeatureTable
from mienwave.labels import EXPRESSIONS
from mienwave.models import fusion
from mienwave.models.base_estimators import (
    CustomEstimator,
    ExpressionScoreEstimator,
    Labels,
    RidgeEstimator,
)
from mienwave.models.design_matrix import TableStacker
from mienwave.models.fusion import combine_scores, fit_logit_weights, fit_rating_weights
from mienwave.models.on_windows import OnWindows, WindowStacker, unwrap_estimator

# The penalty on a base estimator's weight ``w`` is ``_L1 * w + _L2 * w² / 2`` in log-likelihood.
# Held-out scores of a few dozen trials often fit by chance, so an estimator must gain about the AIC
# penalty of one or two parameters. The square keeps the weight finite if the classes are separable.
_L1, _L2 = 1.5, 0.5
#: For a custom estimator, each of these tables is joined to another with the same rows.
_JOIN_TARGETS = {"dynamics": "scores", "embedding": "scores", "change": "power"}
#: The tables that only the built-in estimators receive.
_BUILTIN_ONLY_TABLES = ("network", "coupling", "table_change", *_JOIN_TARGETS)
#: The tables whose features are all in one unit, and need no logarithm.
_SINGLE_UNIT_TABLES = ("scores", "power", "coupling", "table_change", *_JOIN_TARGETS)


def _join_tables(tables: Tables) -> Tables:
    """Join the tables that have the same rows, for a custom estimator."""
    joined = {name: table for name, table in tables.items() if name not in _BUILTIN_ONLY_TABLES}
    for extra, name in _JOIN_TARGETS.items():
        if extra in tables and name in joined and len(tables[extra].time) == len(joined[name].time):
            names = joined[name].names + tuple(f"{extra}:{n}" for n in tables[extra].names)
            values = np.hstack([joined[name].values, tables[extra].values])
            joined[name] = FeatureTable(joined[name].time, values, names)
    return joined


def average_tables(tables: Tables) -> Tables:
    """Reduce to its mean each table of which a fit on many trials uses only the mean."""
    names = (*_SINGLE_UNIT_TABLES, "network")
    return {name: pool_rows(table, 1) if name in names else table for name, table in tables.items()}


class SignalModel(BaseEstimator):
    """Map one signal's tables to calibrated logits, or to a rating minus the training mean.

    ``classes`` is empty for ratings. A scikit-learn ``estimator`` replaces the linear models.
    """

    def __init__(self, classes: tuple[str, ...] = (), estimator: Any = None) -> None:
        self.classes = classes
        self.estimator = estimator

    def _make_estimator(self, name: str) -> Any:
        custom, window_s = unwrap_estimator(self.estimator)
        # ``OnWindows`` applies only to samples: a feature table keeps the built-in estimator.
        if custom is not None and (window_s is None or name == "windows"):
            return CustomEstimator(custom, mixed_units=name not in _SINGLE_UNIT_TABLES)
        if name != "network":
            return RidgeEstimator(mixed_units=name not in _SINGLE_UNIT_TABLES)
        if self.classes and set(self.classes) <= set(EXPRESSIONS):
            return ExpressionScoreEstimator(self.classes)
        return None

    def get_general_model(self) -> SignalModel:
        """Return the model without its calibration to a subject."""
        return self

    def _prepare_tables(self, trials: Sequence[Tables]) -> Sequence[Tables]:
        return trials if self.estimator is None else [_join_tables(trial) for trial in trials]

    def fit_held_out(self, trials: Sequence[Tables], labels: Labels) -> np.ndarray:
        """Fit, and return the training trials' held-out scores, shape (n_trials, n_outputs)."""
        held_out = self._fit_estimators(trials, labels)
        if not self.base_estimators_:
            return np.full(labels.targets.shape, np.nan)
        if labels.is_rating:
            self.weights_ = fit_rating_weights(held_out, labels)
        else:
            targets, sample_weight = labels.targets, labels.sample_weight
            self.weights_ = fit_logit_weights(held_out, targets, sample_weight, l1=_L1, l2=_L2)
            # With one trial per class, only the network's scores can be tested. So that it does not
            # win by default, the untested estimators share a weight of 1 by their feature counts.
            untested = np.isnan(held_out).all(axis=(1, 2))
            if len(trials) == self.n_outputs_ and untested.any() and not untested.all():
                estimators = compress(self.base_estimators_.values(), untested)
                widths = np.array([len(estimator.transformer_.names_) for estimator in estimators])
                self.weights_[untested] = widths / widths.sum()
        return combine_scores(held_out, self.weights_)

    def _fit_estimators(self, trials: Sequence[Tables], labels: Labels) -> np.ndarray:
        """Fit a base estimator to each table, and return their held-out scores."""
        trials = self._prepare_tables(trials)
        self.n_outputs_ = labels.targets.shape[1]
        self.base_estimators_ = {}
        for name in sorted({name for trial in trials for name in trial}):
            tables = [trial.get(name) for trial in trials]
            targets = labels.targets[[table is not None for table in tables]]
            estimator = self._make_estimator(name)
            if estimator is not None and np.ptp(targets, axis=0).any():
                self.base_estimators_[name] = estimator.fit(tables, labels)
        # A saved model does not need the scores of the training trials.
        return np.array([vars(e).pop("held_out_") for e in self.base_estimators_.values()])

    def _predict_base_scores(self, trials: Sequence[Tables]) -> np.ndarray:
        trials = self._prepare_tables(trials)
        scores = np.full((len(self.base_estimators_), len(trials), self.n_outputs_), np.nan)
        for index, (name, estimator) in enumerate(self.base_estimators_.items()):
            if any(name in trial for trial in trials):
                scores[index] = estimator.predict_scores([trial.get(name) for trial in trials])
        return scores

    def predict_scores(self, trials: Sequence[Tables]) -> np.ndarray:
        scores = self._predict_base_scores(trials)
        if not len(scores):
            return np.full(scores.shape[1:], np.nan)
        return combine_scores(scores, self.weights_)


#: The prior weight of the general model, and of the subject's estimators together. It is below 1
#: because both use the same features, so their evidence overlaps.
_PRIOR_WEIGHT = 0.7
#: The subject's estimators divide it in proportion to their general weights plus this floor.
_MIN_PRIOR_FRACTION = 0.1
#: With one trial per class, scores are scaled in sample, where they are larger by this factor.
_IN_SAMPLE_RATIO = 2.0


class SubjectModel(SignalModel):
    """A general model, centred on one subject, plus base estimators fitted to that subject.

    All of the subject's trials test the general model, which has seen none of them. The subject's
    estimators are weighted by their scores on the trials that can be held out.
    """

    def __init__(self, general: SignalModel) -> None:
        super().__init__(general.classes, general.estimator)
        self.general = general

    def get_general_model(self) -> SignalModel:
        return self.general

    def _make_estimator(self, name: str) -> Any:
        """Skip the table ``network``, whose scores the general model already uses."""
        is_trainable = name in self.general.base_estimators_ and name != "network"
        return super()._make_estimator(name) if is_trainable else None

    def _fit_class_weights(self, held_out: np.ndarray, labels: Labels) -> np.ndarray:
        general = dict(zip(self.general.base_estimators_, self.general.weights_, strict=True))
        fractions = np.array([general[n] + _MIN_PRIOR_FRACTION for n in self.base_estimators_])
        prior = _PRIOR_WEIGHT * np.append(1, fractions / fractions.sum())
        untested = np.isnan(held_out).all(axis=(1, 2))
        prior[untested] *= _IN_SAMPLE_RATIO
        arguments = held_out, labels.targets, labels.sample_weight
        weights = fit_logit_weights(*arguments, prior_mean=prior, l2=fusion.SUBJECT_PRIOR_PRECISION)
        if untested.any():  # The general model must not gain weight over untested estimators.
            weights[0] = min(weights[0], prior[0])
        return weights

    def fit_held_out(self, trials: Sequence[Tables], labels: Labels) -> np.ndarray:
        general = self.general.predict_scores(trials)
        valid = ~np.isnan(general[:, 0])
        sample_weight = labels.select_rows(valid).sample_weight
        self.offset_ = np.average(general[valid], axis=0, weights=sample_weight)
        # A stored estimator may set parameters that scikit-learn has deprecated since.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            subject_scores = self._fit_estimators(trials, labels)
        held_out = np.array([general - self.offset_, *subject_scores])
        if labels.is_rating:
            prior = _PRIOR_WEIGHT * np.eye(len(held_out))[0]
            self.weights_ = fit_rating_weights(held_out, labels, prior)
        else:
            self.weights_ = self._fit_class_weights(held_out, labels)
        return combine_scores(held_out, self.weights_)

    def _predict_base_scores(self, trials: Sequence[Tables]) -> np.ndarray:
        general = self.general.predict_scores(trials) - self.offset_
        return np.concatenate([general[None], super()._predict_base_scores(trials)])


#: The classes that a fitted model of a signal may hold.
STORED_TYPES = (
    *(SignalModel, SubjectModel, RidgeEstimator, ExpressionScoreEstimator, CustomEstimator),
    *(TableStacker, OnWindows, WindowStacker),
)
