"""The command line that reproduces a run of ``evaluate``."""

import os
import shlex
from pathlib import Path
from typing import Any

from mienwave.evaluation.evaluator import EvaluationConfig
from mienwave.evaluation.labeled_study import TargetSpec
from mienwave.models.recipe import Recipe
from mienwave.study.targets import parse_scale


def format_command(
    study: object,
    requested: list[Any],
    recipes: list[Recipe],
    target_spec: TargetSpec,
    config: EvaluationConfig,
    settings: dict[str, Any],
) -> str:
    """Return the command line, or the Python call if an argument has no command-line form.

    ``requested`` is the argument ``recipe`` as a list. ``recipes`` is empty for a saved model.
    """
    splitter, options, parameters = config.splitter, dict(vars(target_spec)), dict(settings)
    if recipes:
        options |= {"split": splitter.name, "protocol": splitter.protocol}
    options |= {"controls": config.controls, "permutations": config.permutations}
    options["seed"] = splitter.seed
    if detectors := {recipe.detector for recipe in recipes} - {"auto"}:
        parameters["detector"] = detectors.pop()
    scalar_types = str | int | float | os.PathLike | None
    is_scalar = all(isinstance(value, scalar_types) for value in parameters.values())
    has_names = all(isinstance(item, str) for item in requested)
    if not (isinstance(study, str | os.PathLike) and is_scalar and has_names):
        arguments = "".join(f", {k}={v!r}" for k, v in options.items() if v is not None)
        model_argument = f"recipe={' '.join(repr(recipes).split())}" if recipes else "model=model"
        return f"mienwave.evaluate(study, {model_argument}{arguments})"
    path = os.fspath(study)
    argv = ["mienwave", "evaluate", f"./{path}" if path.startswith("-") else path, "-o", "results"]
    argv += [f"--recipe={name}" for name in requested]
    if scale := parse_scale(target_spec.scale):
        options["scale"] = f"{scale.low:g}:{scale.high:g}"
    options["permutations"] = config.permutations or None
    if options.pop("continuous"):
        argv.append("--continuous")
    if not options.pop("controls"):
        argv.append("--no-controls")
    argv += [f"--{name}={v}" for name, v in options.items() if v is not None]
    argv += ["--check-timing"] if config.check_timing else []
    for name, value in parameters.items():
        is_option = name in ("rename", "model")
        argv += [f"--{name}={value}"] if is_option else ["--set", f"{name}={value}"]
    return shlex.join(argv)


def make_command_portable(command: str) -> str:
    """Remove local directories from the paths of the study and the model in ``command``."""
    if not command.startswith("mienwave evaluate "):
        return command
    program, verb, path, *options = shlex.split(command)
    for index, option in enumerate(options):
        flag, _, value = option.partition("=")
        if flag == "--model" and Path(value).is_absolute():
            options[index] = f"--model={Path(value).name}"
    if (study := Path(path)).is_absolute():
        path = "/".join((".", *study.parts[-1 if study.is_dir() else -2 :]))
    return shlex.join([program, verb, path, *options])
