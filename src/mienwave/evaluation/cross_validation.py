"""Fit a recipe on each fold and predict its test samples, with features from the cache."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from mienwave.errors import InputError
from mienwave.evaluation.splitters import Fold
from mienwave.extraction.base import Inputs
from mienwave.extraction.feature_set import StudyFeatureSet
from mienwave.extraction.sources import TrialSource
from mienwave.extraction.validation import TrialLoader
from mienwave.issues import Issue
from mienwave.models.inference import Model, Prediction, get_prediction_times
from mienwave.models.recipe import Decision, Example, Recipe
from mienwave.workers import WorkerPool

if TYPE_CHECKING:
    from mienwave.evaluation.labeled_study import LabeledStudy

_MAX_TIMELINE_S = 600
_MAX_LOSS_CURVES = 10
_MAX_CACHED_TRIALS = 100


class CrossValidationRun(NamedTuple):
    """A recipe and its folds. ``y_true`` and ``groups``, for inner folds, have a row per sample."""

    recipe: Recipe
    inputs: Inputs
    folds: list[Fold]
    y_true: np.ndarray
    groups: np.ndarray
    timelines: frozenset[int] = frozenset()  # The samples to predict over time as well.
    required: bool = False  # Whether a fold that cannot be fitted raises, or is skipped.


@dataclass
class FoldPredictions:
    """A run's rows of ``unit, fold, repeat, method, predicted``; ``unit`` is a sample's index."""

    rows: list[tuple[int, str, int, str, Any]] = field(default_factory=list)
    scores: list[np.ndarray] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)
    loss_curves: list[dict[str, Any]] = field(default_factory=list)
    timelines: dict[int, list[Prediction]] = field(default_factory=dict)

    def extend(self, other: FoldPredictions) -> None:
        self.rows += other.rows
        self.scores += other.scores
        self.issues = list(dict.fromkeys(self.issues + other.issues))
        self.loss_curves = (self.loss_curves + other.loss_curves)[:_MAX_LOSS_CURVES]
        self.timelines |= other.timelines

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=["unit", "fold", "repeat", "method", "predicted"])


@dataclass(frozen=True, eq=False)
class SampleLoader:
    """Rows of the sample table without their labels, and the loader of their trials."""

    table: pd.DataFrame
    trials: TrialLoader

    @classmethod
    def from_samples(cls, features: StudyFeatureSet[Any], table: pd.DataFrame) -> SampleLoader:
        return cls(table.drop(columns="truth"), features.validated.make_loader(table["index"]))

    def open_source(self, sample: int) -> TrialSource:
        return self.trials.open_source(self.table.at[sample, "index"])

    def load_examples(
        self, recipe: Recipe, inputs: Inputs, source_cache: dict[int, TrialSource] | None = None
    ) -> dict[int, Example]:
        """Return the examples by sample index. A small study stays in ``source_cache``."""
        examples, last_index, trial_example = {}, None, Example()
        columns = self.table[["index", "onset", "subject", "session"]]
        for sample, index, onset, subject, session in columns.itertuples(name=None):
            if index != last_index:
                source = self.trials.open_source(index)
                if source_cache is not None and len(self.trials.signals) <= _MAX_CACHED_TRIALS:
                    source = source_cache.setdefault(index, source)
                last_index, trial_example = index, recipe.make_example(source.extract_all(inputs))
                markers = [] if np.isnan(onset) else recipe.split_by_marker(trial_example) or []
            example = trial_example
            if not np.isnan(onset):
                matches = (marker.example for marker in markers if np.isclose(marker.onset, onset))
                example = next(matches, Example())
            if example.signals:
                example = recipe.reduce_example(example, len(self.table))
                examples[sample] = replace(example, subject=subject, session=session)
        return examples

    def fit_recipe(
        self, recipe: Recipe, examples: dict[int, Example], y_true: np.ndarray
    ) -> Recipe:
        fit_params = {}
        if recipe.uses_intensity:
            fit_params["intensity"] = self.table.loc[list(examples), "intensity"].to_numpy()
        return clone(recipe).fit(list(examples.values()), y_true, **fit_params)


#: A run's index, and the run with one fold and only its training samples' labels and groups.
type _FoldJob = tuple[int, CrossValidationRun]


def _partition_jobs(jobs: list[_FoldJob], n_parts: int) -> list[list[_FoldJob]]:
    """Divide the folds of each recipe separately, which balances the tasks' durations."""
    if n_parts == 1:
        return [jobs]
    by_recipe = [list(group) for _, group in groupby(jobs, key=lambda job: id(job[1].recipe))]
    return [part for group in by_recipe for k in range(n_parts) if (part := group[k::n_parts])]


def predict_fold(
    model: Model,
    loader: SampleLoader,
    examples: dict[int, Example],
    fold: Fold,
    classes: tuple[str, ...],
    timelines: frozenset[int],
) -> FoldPredictions:
    """Predict ``examples`` with each method of ``model``, restricted to ``classes``."""
    fitted = model.recipe
    result = FoldPredictions(issues=list(fitted.issues_))
    if fitted.curves_:
        result.loss_curves.append(fitted.curves_)
    shared = np.isin(fitted.classes_, classes)
    columns = [classes.index(name) for name in fitted.classes_[shared]]
    for method, decision in fitted.predict_methods(list(examples.values())).items():
        if not shared.all():  # A saved model may have classes that the study lacks.
            scores = decision.scores[:, shared] + np.finfo(float).tiny
            scores = scores / scores.sum(axis=1, keepdims=True)
            decision = Decision.from_scores(scores, fitted.classes_[shared])
        y_pred = decision.predicted.astype(object)
        y_pred[~decision.has_prediction] = None
        for sample, label in zip(examples, y_pred, strict=True):
            result.rows.append((sample, fold.name, fold.repeat, method, label))
        scores = np.zeros((len(examples), len(classes)))
        scores[:, columns] = decision.scores
        scores[~decision.has_prediction] = np.nan
        result.scores.append(scores)
    for sample in () if fitted.uses_markers else timelines.intersection(examples):
        segment = loader.open_source(sample).load_segment(model.inputs)
        stops = get_prediction_times(min(segment.stop_s, _MAX_TIMELINE_S)).tolist()
        result.timelines[sample] = model.predict_windows(segment, stops)
    return result


def _fit_folds(
    classes: tuple[str, ...], task: tuple[SampleLoader, list[_FoldJob]]
) -> dict[int, FoldPredictions]:
    (loader, jobs), results = task, defaultdict[int, FoldPredictions](FoldPredictions)
    loaded_recipe, source_cache = None, dict[int, TrialSource]()
    examples, train = dict[int, Example](), dict[int, Example]()
    for run_index, (recipe, inputs, (fold,), y_true, groups, timelines, required) in jobs:
        # Jobs are ordered by recipe, so only one recipe's examples are in memory at a time.
        if recipe is not loaded_recipe:
            examples.clear()
            train.clear()
            loaded_recipe, examples = recipe, loader.load_examples(recipe, inputs, source_cache)
        available = np.array([sample in examples for sample in fold.train], dtype=bool)
        test = {sample: examples[sample] for sample in fold.test.tolist() if sample in examples}
        if not test or len(set(y_true[available])) < 2:
            continue
        pairs = zip(fold.train[available].tolist(), groups[available].tolist(), strict=True)
        train = {sample: replace(examples[sample], group=group) for sample, group in pairs}
        try:
            model = Model(loader.fit_recipe(recipe, train, y_true[available]), inputs)
        except InputError:
            if required:
                raise
            continue
        results[run_index].extend(predict_fold(model, loader, test, fold, classes, timelines))
    return dict(results)


def cross_validate(
    runs: list[CrossValidationRun], labeled: LabeledStudy, workers: WorkerPool
) -> list[FoldPredictions]:
    """Return each run's predictions. A task of within-subject folds loads only its subject."""
    scopes, samples = defaultdict(list), labeled.samples
    for run_index, run in enumerate(runs):
        for fold in run.folds:
            y_train, groups = run.y_true[fold.train], run.groups[fold.train]
            job = run._replace(folds=[fold], y_true=y_train, groups=groups)
            scopes[fold.scope].append((run_index, job))
    n_parts = -(-workers.worker_count // max(len(scopes), 1))
    subject_rows, tasks = samples.groupby("subject", sort=False).indices, []
    for scope, jobs in scopes.items():
        table = samples.iloc[subject_rows[scope]] if scope else samples
        loader = SampleLoader.from_samples(labeled.features, table)
        tasks += [(loader, part) for part in _partition_jobs(jobs, n_parts)]
    predictions = [FoldPredictions() for _ in runs]
    for results in workers.map_tasks(partial(_fit_folds, labeled.classes), tasks, "Fitting"):
        for run_index, result in results.items():
            predictions[run_index].extend(result)
    return predictions
