"""Fit a recipe on a whole study, or calibrate a saved model to one subject."""

from typing import Any

from mienwave.errors import InputError
from mienwave.evaluation.labeled_study import TargetSpec
from mienwave.evaluation.saved_model import read_model_target
from mienwave.evaluation.training import calibrate_model, select_subject, train_model
from mienwave.io.files import PathLike, check_output
from mienwave.models.inference import Model, as_model, check_savable
from mienwave.models.recipe import Recipe
from mienwave.models.registry import build_recipes
from mienwave.study.load import StudyLike, load_study, rename_channels
from mienwave.study.reader import collect_study_files
from mienwave.workers import WorkerPool


def train(
    study: StudyLike,
    output: PathLike | None = None,
    *,
    recipe: str | Recipe = "default",
    from_model: PathLike | Model | None = None,
    subject: str | None = None,
    target: str | None = None,
    scale: str | tuple[float, float] | None = None,
    threshold: float | None = None,
    continuous: bool = False,
    rename: Any = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> Model:
    """Fit a model for ``predict`` and ``live``, and validate it on held-out 4 s windows.

    Parameters
    ----------
    study : path, DataFrame, Study or dict of Epochs
    output : path, optional
        A file to save the model in.
    recipe : str or Recipe
    from_model : path or Model, optional
        Calibrate this model to the study's single subject, from at least one trial of each class.
        It determines the recipe, settings and target.
    subject : str, optional
        Use only this subject's trials.
    target, scale, threshold, continuous, rename, seed, jobs, scheduler
        As for ``evaluate``.
    **settings
        Parameters of the recipe, such as ``reference`` or ``hertz``.

    Returns
    -------
    Model
        Its ``about["expected"]`` holds each method's scores on the held-out windows.

    Examples
    --------
    >>> general = mienwave.train("my-study", "lab.model")
    >>> calibrated = mienwave.train("calibration", "anna.model", from_model=general, subject="anna")
    >>> calibrated.classes
    ('happiness', 'sadness')
    """
    loaded_study = rename_channels(load_study(study), rename)
    target_spec = TargetSpec(target, threshold, continuous, scale)
    if output is not None:
        check_output(output, [*collect_study_files(loaded_study), from_model], kind="model")
    if from_model is None:
        (estimator,) = build_recipes([recipe], settings, loaded_study, seed)
        if estimator.adapt:
            raise InputError("adapt requires a whole session at once, so only evaluate accepts it.")
        if output is not None:
            inputs = estimator.select_inputs(loaded_study.recording_columns)
            check_savable(estimator, inputs, ratings=continuous)
        labels = target_spec.resolve_target(loaded_study, estimator)
    else:
        base_model = as_model(from_model)
        flags = {"recipe": recipe != "default", "continuous": continuous}
        base_model.reject_training_options(settings, **flags)
        labels = read_model_target(base_model, loaded_study, target_spec, same_scale=True)
    if subject is not None:
        loaded_study, labels = select_subject(loaded_study, labels, str(subject))
    with WorkerPool(jobs, scheduler) as workers:
        if from_model is None:
            model = train_model(estimator, loaded_study, labels, workers, seed)
        else:
            model = calibrate_model(base_model, loaded_study, labels, workers, seed)
    if output is not None:
        model.save(output)
    return model
