"""Evaluate several recipes, or one saved model, and merge their results."""

from collections.abc import Sequence

import pandas as pd

from mienwave.evaluation.evaluator import Evaluation, EvaluationConfig, Evaluator
from mienwave.evaluation.labeled_study import build_labeled_study
from mienwave.evaluation.result import Result
from mienwave.evaluation.saved_model import SavedModelEvaluator, build_study_for_model
from mienwave.evaluation.summarization import build_prediction_table, summarize_evaluation
from mienwave.models.inference import Model
from mienwave.models.recipe import Recipe
from mienwave.study.targets import Target
from mienwave.study.trials import Study
from mienwave.workers import WorkerPool


def evaluate_recipes(
    study: Study,
    recipes: Sequence[Recipe],
    targets: Sequence[Target],
    config: EvaluationConfig,
    workers: WorkerPool,
) -> dict[str, Evaluation]:
    """Return each recipe's evaluation by name. A repeated name gets its position as a suffix."""
    evaluations: dict[str, Evaluation] = {}
    options = {"controls": config.controls, "check_timing": config.check_timing}
    for position, (recipe, target) in enumerate(zip(recipes, targets, strict=True), start=1):
        name = f"{recipe.name}-{position}" if recipe.name in evaluations else recipe.name
        labeled = build_labeled_study(study, recipe, target, workers, inputs=None, **options)
        evaluations[name] = Evaluator(labeled, recipe, config, workers).run()
    return evaluations


def evaluate_model(
    study: Study, model: Model, target: Target, config: EvaluationConfig, workers: WorkerPool
) -> dict[str, Evaluation]:
    labeled = build_study_for_model(model, study, target, workers, check_timing=config.check_timing)
    return {model.recipe.name: SavedModelEvaluator(labeled, model, config, workers).run()}


def build_result(evaluations: dict[str, Evaluation], command: str, model: Model | None) -> Result:
    """Return the first recipe's summary with the others under ``other_recipes``."""
    (_, summary), *others = [(name, summarize_evaluation(e)) for name, e in evaluations.items()]
    tables = {name: build_prediction_table(item) for name, item in evaluations.items()}
    if (timing := [*evaluations.values()][-1].labeled.features.validated.timing) is not None:
        summary["timing"] = timing
    summary["command"] = command
    if model is not None:
        summary["model"] = model.about
    if not others:
        return Result(summary, *tables.values())
    summary["other_recipes"] = dict(others)
    named_tables = [table.assign(recipe=name) for name, table in tables.items()]
    return Result(summary, pd.concat(named_tables, ignore_index=True))
