from pathlib import Path
from typing import Annotated

from typer import Option, echo

import mienwave
from mienwave.cli import options
from mienwave.workers import start_worker_import


def evaluate(
    study: options.StudyArgument,
    output: Annotated[Path, Option("--output", "-o", help="The report's directory.")],
    recipe: Annotated[
        list[str] | None,
        Option(help="default, huang2017, aguinaga2021 or markers. Repeat it to compare several."),
    ] = None,
    model: Annotated[
        Path | None, Option(help="Score this saved model, in place of training a recipe.")
    ] = None,
    split: Annotated[
        str, Option(help="Held out: trial, session, pooled, subject, stimulus or subject-stimulus.")
    ] = "trial",
    target: options.Target = None,
    scale: options.Scale = None,
    threshold: options.Threshold = None,
    continuous: options.Continuous = False,
    protocol: Annotated[
        str, Option(help="folds, or holdout for ten repeats of 60/20/20.")
    ] = "folds",
    controls: Annotated[bool, Option(help="Test alternative explanations of the score.")] = True,
    check_timing: Annotated[
        bool, Option("--check-timing", help="Test the study's timing against its blinks.")
    ] = False,
    permutations: Annotated[
        int, Option(help="Compute p-values from this many refits on permuted labels.")
    ] = 0,
    detector: options.RecipeDetector = None,
    fps: options.Fps = None,
    window: options.Window = None,
    step: options.Step = None,
    gap: options.Gap = None,
    reference: options.Reference = None,
    mains: options.Mains = None,
    channels: options.Picks = None,
    rename: options.Rename = None,
    adapt: Annotated[
        bool | None,
        Option("--adapt", help="Use a held-out subject's unlabelled data to centre it."),
    ] = None,
    grid_search: options.GridSearch = None,
    rules: options.Rules = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Score a recipe on held-out data, and write a report."""
    start_worker_import("mienwave.evaluation.cross_validation", jobs, scheduler)
    arguments = options.build_keyword_arguments(locals() | {"recipe": recipe or "default"})
    result = mienwave.evaluate(**arguments)
    echo(f"{result}\nReport: {output / 'report.html'}")
