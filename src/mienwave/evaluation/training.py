"""Fit a model on a whole study, or calibrate one to a subject, and validate it on windows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from mienwave.errors import InputError, check_choice, emit_warning
from mienwave.evaluation.cross_validation import SampleLoader
from mienwave.evaluation.labeled_study import LabeledStudy, build_labeled_study
from mienwave.evaluation.samples import group_by_any_key
from mienwave.evaluation.saved_model import build_study_for_model
from mienwave.evaluation.split_validation import find_block_confound
from mienwave.evaluation.window_validation import FitFunction, validate_on_windows
from mienwave.issues import Issue, warn_issues
from mienwave.models import deployment
from mienwave.models.inference import Model
from mienwave.models.provenance import TrainingProvenance
from mienwave.models.recipe import Example, Recipe
from mienwave.study.targets import Target
from mienwave.study.trials import Study, get_signal_name
from mienwave.study.validation import locate_issue
from mienwave.text import format_list
from mienwave.workers import WorkerPool

_MIN_HOLDOUT_SUBJECTS = 3


def select_subject(study: Study, labels: Target, subject: str) -> tuple[Study, Target]:
    """Keep one subject's trials. The rating scale of ``labels`` remains the whole study's."""
    check_choice("subject", subject, dict.fromkeys(trial.subject for trial in study.trials))
    indices = [i for i, trial in enumerate(study.trials) if trial.subject == subject]
    labels = replace(labels, values=[labels.values[i] for i in indices])
    return replace(study, trials=tuple(study.trials[i] for i in indices)), labels


def train_model(
    recipe: Recipe, study: Study, labels: Target, workers: WorkerPool, seed: int
) -> Model:
    candidates = recipe.select_inputs(study.recording_columns)
    properties = deployment.sample_signal_properties(study, candidates)
    deployment.configure_for_deployment(recipe, properties)
    labeled = build_labeled_study(deployment.drop_face_baseline(study), recipe, labels, workers)
    _warn_data_issues(labeled)
    training = SampleLoader.from_samples(labeled.features, labeled.samples)
    model = _fit_model(recipe, partial(training.fit_recipe, recipe), training, labeled, seed)
    used = model.recipe.signals_
    inputs = {k: e for k, e in model.inputs.items() if not used or get_signal_name(k) in used}
    channels = (arrays["channels"].tolist() for arrays in labeled.electrode_arrays.values())
    used_channels = model.recipe.select_used_channels(_collect_unique(channels))
    recorded = _collect_unique(m.names.get("eeg", ()) for m in labeled.features.validated.metadata)
    requirements, deployed_inputs = deployment.derive_requirements(
        model.recipe, inputs, properties, used_channels, recorded
    )
    about: dict[str, Any] = model.about | {
        "inputs": list(study.recording_columns),
        "channels": used_channels,
    }
    about["had_baselines"] |= any(t.signals.get_option("face_baseline") for t in study.trials)
    return replace(model, inputs=deployed_inputs, about=about, requirements=requirements)


def calibrate_model(
    base: Model, study: Study, labels: Target, workers: WorkerPool, seed: int
) -> Model:
    name = study.path or study.name
    if not base.recipe.can_calibrate:
        raise InputError(
            f"A model of recipe {base.recipe.name} cannot be calibrated. Train one on this "
            "subject alone, with --subject, or start from a model of recipe default."
        )
    if len(subjects := list(dict.fromkeys(trial.subject for trial in study.trials))) > 1:
        raise InputError(
            f"Calibration requires one subject, and {name} has {len(subjects)}. Select one, as in "
            f"--subject {subjects[0]}."
        )
    labeled = build_study_for_model(base, study, labels, workers, ranges=False)
    _warn_data_issues(labeled)
    if missing := [label for label in base.classes if label not in labeled.classes]:
        raise InputError(
            f"Calibration requires a trial of each of the model's classes, and {name} has no "
            f"usable one of {format_list(missing, 'or')}. Record one."
        )

    def fit_calibration(examples: dict[int, Example], y_true: np.ndarray) -> Recipe:
        return base.recipe.calibrate_to_subject(list(examples.values()), y_true)

    loader = SampleLoader.from_samples(labeled.features, labeled.samples)
    calibrated = _fit_model(base.recipe, fit_calibration, loader, labeled, seed)
    origin_keys = ("study", "subjects", "n_trials", "simulated")
    origin = base.about.get("calibrated_from") or {key: base.about.get(key) for key in origin_keys}
    about = base.about | calibrated.about | {"calibrated_from": origin}
    about["simulated"] = bool(study.simulated or origin["simulated"])
    trials = list(labeled.get_labeled_spans().values())
    overlaps = base.provenance.drop_calibration().compare_trials(trials) if base.provenance else []
    if any(trained for trained, _ in overlaps):
        emit_warning(Issue("calibration_overlaps_training"))
        about["expected"], calibrated = {}, replace(calibrated, inverse_temperatures={})
    assert calibrated.provenance is not None
    recipe = calibrated.recipe
    requirements = deployment.extend_requirements(base.requirements, recipe, base.inputs, study)
    factors = calibrated.inverse_temperatures or base.inverse_temperatures
    provenance = base.provenance and base.provenance.with_calibration(calibrated.provenance)
    return Model(recipe, base.inputs, about, requirements, factors, provenance)


def _collect_unique(names: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in names for name in group))


def _warn_data_issues(labeled: LabeledStudy) -> None:
    warn_issues(labeled.issues)
    for index, usage in enumerate(labeled.usages):
        if index in labeled.features.validated.excluded:  # It is among ``labeled.issues``.
            continue
        if index in labeled.excluded:
            emit_warning(locate_issue(labeled.study, labeled.excluded[index], [index], "exclusion"))
        else:
            for issue in usage.missing.values():
                emit_warning(locate_issue(labeled.study, issue, [index], "warning"))
    if block_confound := find_block_confound(labeled.samples):
        emit_warning(block_confound)


def _fit_model(
    recipe: Recipe, fit: FitFunction, training: SampleLoader, labeled: LabeledStudy, seed: int
) -> Model:
    """Fit on all samples, and calibrate the scores by cross-validation on windows."""
    samples, labels, inputs = labeled.samples, labeled.target, labeled.used_extractors
    subjects = list(dict.fromkeys(samples["subject"]))
    # A model of several subjects is applied to new ones, so its inner folds hold out subjects.
    keys = ["group", "subject"] if len(subjects) >= _MIN_HOLDOUT_SUBJECTS else ["group"]
    groups = group_by_any_key(*(samples[key] for key in keys))
    with threadpool_limits(1):
        examples = {
            index: replace(deployment.drop_baseline_tables(example), group=int(groups[index]))
            for index, example in training.load_examples(recipe, inputs).items()
        }
        y_true = labeled.y_true[list(examples)]
        fitted = fit(examples, y_true)
        factors, scores = validate_on_windows(
            fit, training, inputs, examples, y_true, seed, slow=recipe.is_slow
        )
    warn_issues(fitted.issues_)
    tables = set().union(*labeled.contents.values())
    about = {
        "study": labeled.study.name,
        "simulated": labeled.study.simulated,
        "target": labels.name,
        "thresholds": labels.thresholds,
        "scale": labels.scale and [labels.scale.low, labels.scale.high],
        "subjects": subjects,
        "n_trials": samples["index"].nunique(),
        "seed": seed,
        "had_baselines": not tables.isdisjoint(deployment.BASELINE_TABLES),
        "held_out": "people" if "subject" in keys else "trials",
        "expected": scores,
    }
    provenance = TrainingProvenance.from_trials(list(labeled.get_labeled_spans().values()))
    return Model(fitted, inputs, about, inverse_temperatures=factors, provenance=provenance)
