"""Score a recipe or a saved model on held-out data, and write the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mienwave.errors import InputError
from mienwave.evaluation.evaluator import EvaluationConfig
from mienwave.evaluation.labeled_study import TargetSpec
from mienwave.evaluation.result import Result
from mienwave.evaluation.saved_model import read_model_target
from mienwave.evaluation.splitters import SavedModelSplitter, make_splitter
from mienwave.evaluation.workflow import build_result, evaluate_model, evaluate_recipes
from mienwave.io.files import (
    PathLike,
    check_output,
    to_json,
    write_csv,
    write_directory_atomically,
    write_text,
)
from mienwave.models.inference import Model, as_model
from mienwave.models.recipe import Recipe
from mienwave.models.registry import build_recipes
from mienwave.report.evaluation_command import format_command
from mienwave.study.load import StudyLike, load_study, rename_channels
from mienwave.study.reader import collect_study_files
from mienwave.workers import WorkerPool

_OUTPUTS = {"report.html": "report", "results.json": "results", "predictions.csv": "predictions"}
_MAX_PERMUTATIONS = 100_000


def evaluate(
    study: StudyLike,
    output: PathLike | None = None,
    *,
    recipe: str | Recipe | Sequence[str | Recipe] = "default",
    model: PathLike | Model | None = None,
    split: str = "trial",
    target: str | None = None,
    scale: str | tuple[float, float] | None = None,
    threshold: float | None = None,
    continuous: bool = False,
    protocol: str = "folds",
    controls: bool = True,
    check_timing: bool = False,
    permutations: int = 0,
    rename: str | Sequence[str] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> Result:
    """Cross-validate a recipe, holding out trials, sessions, subjects or stimuli.

    Parameters
    ----------
    study : path, DataFrame, Study or dict of Epochs
    output : path, optional
        A directory for ``report.html``, ``results.json``, ``predictions.csv`` and ``figures/``.
    recipe : str, Recipe, or a list of them
        The summary is that of the first; the others are under ``other_recipes``.
    model : path or Model, optional
        Score this fitted model in place of a recipe, on the trials that it was not trained on. Its
        settings and target are used.
    split : {"trial", "session", "pooled", "subject", "stimulus", "subject-stimulus"}
    target : str, optional
        A column, ``"quadrant"``, or ``"expression"`` with a marker recipe.
    scale : (float, float) or str, optional
        The lowest and highest possible rating, as ``(1, 9)`` or ``"1:9"``. It is needed unless the
        data set states it, or the ratings reach both ends of a usual scale.
    threshold : float, optional
        Ratings above it are high. The default is the middle of the rating scale.
    continuous : bool
        Predict the rating itself.
    protocol : {"folds", "holdout"}
    controls : bool
        Whether to test alternative explanations of the score.
    check_timing : bool
        Read every frame, and report each subject's lag between blinks in the face and in the EEG.
    permutations : int
        If above zero, compute p-values from this many refits on permuted labels.
    rename : str or sequence of str, optional
        New names for every recording's electrodes, in order.
    seed : int
    jobs : int, optional
        Cores to use; all by default.
    scheduler : str, optional
        The address of a Dask scheduler.
    **settings
        Parameters of the recipe, such as ``detector``, ``fps``, ``window`` or ``reference``.
        With several recipes, a name such as ``"markers.window"`` sets one of them.

    Returns
    -------
    Result

    Examples
    --------
    >>> result = mienwave.evaluate("my-study", "results", split="subject")
    >>> result["methods"]["fused"]["balanced_accuracy"] > 0.5
    True
    """
    splitter = make_splitter(split, protocol, seed)
    if not 0 <= permutations <= _MAX_PERMUTATIONS:
        raise InputError(f"permutations must be from 0 to {_MAX_PERMUTATIONS}; got {permutations}.")
    loaded = rename_channels(load_study(study), rename)
    requested: list[Any] = list(recipe) if isinstance(recipe, list | tuple) else [recipe]
    requested = [n for r in requested for n in (r.split(",") if isinstance(r, str) else [r])]
    target_spec = TargetSpec(target, threshold, continuous, scale)
    if (saved_model := None if model is None else as_model(model)) is None:
        recipes = build_recipes(requested, settings, loaded, seed)
        if any(item.adapt for item in recipes) and not splitter.supports_adaptation:
            raise InputError(f"adapt requires --split subject or session; got {split!r}.")
        targets = [target_spec.resolve_target(loaded, item) for item in recipes]
    else:
        overrides = {"recipe": requested != ["default"], "split": split != "trial"}
        overrides |= {"protocol": protocol != "folds", "permutations": permutations > 0}
        saved_model.reject_training_options(settings, continuous=continuous, **overrides)
        requested, recipes, splitter = [], [], SavedModelSplitter(seed=seed)
        targets = [read_model_target(saved_model, loaded, target_spec)]
    if output is not None:
        inputs = [*collect_study_files(loaded), model]
        for name, kind in _OUTPUTS.items():
            check_output(Path(output, name), inputs, kind=kind)

    config = EvaluationConfig(splitter, controls, permutations, check_timing, bool(output))
    with WorkerPool(jobs, scheduler) as workers:
        if saved_model is None:
            evaluations = evaluate_recipes(loaded, recipes, targets, config, workers)
        else:
            evaluations = evaluate_model(loaded, saved_model, targets[0], config, workers)
    settings |= {k: v for k, v in {"rename": rename, "model": model}.items() if v is not None}
    command = format_command(study, requested, recipes, target_spec, config, settings)
    result = build_result(evaluations, command, saved_model)
    if output is not None:
        from mienwave.report.evaluation_page import list_previous_figures, write_report

        with write_directory_atomically(output, list_previous_figures(Path(output))) as directory:
            write_report(evaluations, result.summary, directory)
            write_csv(result.predictions, directory / "predictions.csv")
            write_text(to_json(result.summary), directory / "results.json")
    return result
