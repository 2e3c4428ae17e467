from pathlib import Path
from typing import Annotated

from typer import Option, echo

import mienwave
from mienwave.cli import options


def train(
    study: options.StudyArgument,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    recipe: Annotated[str, Option(help="default, huang2017, aguinaga2021 or markers.")] = "default",
    from_model: Annotated[
        Path | None,
        Option("--from", metavar="MODEL", help="Calibrate this model to the study's subject."),
    ] = None,
    subject: Annotated[str | None, Option(help="Train on this subject alone.")] = None,
    target: options.Target = None,
    scale: options.Scale = None,
    threshold: options.Threshold = None,
    continuous: options.Continuous = False,
    detector: options.RecipeDetector = None,
    fps: options.Fps = None,
    window: options.Window = None,
    step: options.Step = None,
    gap: options.Gap = None,
    reference: options.Reference = None,
    mains: options.Mains = None,
    channels: options.Picks = None,
    rename: options.Rename = None,
    grid_search: options.GridSearch = None,
    rules: options.Rules = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Fit a recipe on a whole study, or calibrate a model to one subject, and save it."""
    model = mienwave.train(**options.build_keyword_arguments(locals()))
    from mienwave.models.description import format_expected_scores

    about, verb = model.about, "Calibrated" if from_model else "Trained"
    kind = "simulated trials" if about["simulated"] else "trials"
    echo(f"{verb} on {about['n_trials']} {kind} to predict {about['target']}. Model: {output}")
    for column, threshold in about["thresholds"].items():
        echo(f"{column.capitalize()} above {threshold:g} counts as high.")
    echo("\n".join(format_expected_scores(model)))
