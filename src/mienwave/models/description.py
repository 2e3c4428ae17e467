"""Describe a model's input requirements, training data and expected scores."""

from typing import Any, TypedDict

import numpy as np

from mienwave.extraction.base import list_input_columns
from mienwave.models.inference import Model
from mienwave.report.messages.models import describe_reference
from mienwave.text import format_count, format_list


class EegDescription(TypedDict, total=False):
    """The requirements on EEG; absent for a model that reads no electrodes."""

    electrodes: list[str]
    reference: str
    passband: str | None
    amplitude: str


class ModelDescription(EegDescription):
    """The result of ``inspect`` for a model."""

    kind: str
    recipe: str
    target: str | None
    classes: list[str]
    scale: list[float] | None
    thresholds: dict[str, float]
    reads: list[str]
    detector: str | None
    network: str | None
    columns: dict[str, dict[str, list[float]]]
    estimators: list[str]
    study: str | None
    simulated: bool | None
    subjects: list[str] | None
    n_trials: int | None
    calibrated_from: dict[str, Any] | None
    expected: dict[str, dict[str, float]]
    expect: list[str]
    problems: list[str]
    issues: list[dict[str, Any]]


def format_expected_scores(model: Model) -> list[str]:
    """Format the scores on held-out windows as lines of text."""
    about = model.about
    if "expected" not in about:
        return ["Its scores were calibrated on whole trials, and it was not validated on windows."]
    if not (scores := about["expected"]):
        return ["The expected score is not known: it requires held-out trials of each class."]
    methods = {name: metrics for name, metrics in scores.items() if name in model.signals}
    if len(methods) != 1:  # With one signal, fusion would only repeat it.
        methods = scores
    population = "new people"
    if about["held_out"] != "people":
        population = f"new trials of {format_list(about['subjects'])}"
    metric = "balanced accuracy" if model.classes else "mean absolute error"
    lines = [f"Expect for {population}, a few seconds at a time ({metric} on held-out windows):"]
    for name, metrics in methods.items():
        if model.classes:
            score = f"{metrics['balanced_accuracy']:>4.0%} ± {100 * metrics['margin']:.0f}"
            score += f", chance {metrics['chance']:.0%}"
        else:
            score = f"{metrics['mae']:.3g} ± {metrics['margin']:.2g}"
            score += f", against {metrics['mae_of_mean']:.3g} for the mean rating"
        sample_size = format_count(metrics["n_windows"], "window")
        sample_size += f" of {format_count(metrics['n_trials'], 'trial')}"
        lines.append(f"  {name:<{max(6, *map(len, methods))}} {score}, {sample_size}")
    if about["had_baselines"]:
        lines.append(
            "The model ignores the study's baselines, as a continuous recording has none. "
            "'evaluate' uses them, and may score higher."
        )
    return lines


def _describe_eeg_requirements(model: Model) -> EegDescription:
    requirements = model.requirements
    if not requirements.electrodes:
        return {}
    reference = "not recorded in this model"
    if requirements.reference is not None:
        reference = describe_reference(requirements.reference, requirements.recorded)
        reference += ", which it forms itself" if requirements.rereferences else ", as in training"
    amplitude = "any" if model.recipe.relative else "not recorded in this model"
    if levels := requirements.level_range_db:
        amplitude = "alpha power of {:.0f} to {:.0f} dB above 1 µV²".format(*levels)
    band = requirements.passband and "{:g}-{:g} Hz".format(*requirements.passband)
    names = list(requirements.electrodes)
    return EegDescription(electrodes=names, reference=reference, passband=band, amplitude=amplitude)


def describe_model(model: Model) -> ModelDescription:
    about, settings = model.about, model.face_settings
    columns = (column for e in model.inputs.values() for column in list_input_columns(e))
    ranges = {}
    for column, table in model.requirements.tables.items():
        limits = np.column_stack([table.low, table.high]).tolist()
        ranges[column] = dict(zip(table.names, limits, strict=True))
    return {
        "kind": "model",
        "recipe": model.recipe.name,
        "target": about.get("target"),
        "classes": list(model.classes),
        "scale": about.get("scale"),
        "thresholds": about.get("thresholds", {}),
        "reads": list(dict.fromkeys(columns)),
        **_describe_eeg_requirements(model),
        "detector": settings.detector if settings else None,
        "network": settings.network if settings and settings.keep != ("crops",) else None,
        "columns": ranges,
        "estimators": [" ".join(repr(e).split()) for e in model.recipe.get_custom_estimators()],
        "study": about.get("study"),
        "simulated": about.get("simulated"),
        "subjects": about.get("subjects"),
        "n_trials": about.get("n_trials"),
        "calibrated_from": about.get("calibrated_from"),
        "expected": about.get("expected", {}),
        "expect": format_expected_scores(model),
        "problems": [],
        "issues": [],
    }
