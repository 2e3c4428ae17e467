"""Look up recipes by name, and configure them from a command's options."""

import importlib
from inspect import Parameter, signature
from numbers import Integral, Real
from types import UnionType
from typing import Any, get_args, get_origin

from sklearn.base import clone

from mienwave.eeg.spectrum import check_window_step
from mienwave.errors import InputError, check_choice, emit_warning
from mienwave.extraction.band_layout import check_frequency_range
from mienwave.extraction.base import get_face_settings
from mienwave.issues import Issue
from mienwave.models.recipe import Recipe
from mienwave.study.trials import Study, get_signal_name
from mienwave.text import format_list

#: The class of each, in ``mienwave.recipes``, has the capitalised name.
RECIPES = ("default", "huang2017", "aguinaga2021", "markers")


def get_recipe_class(name: str) -> type[Recipe]:
    check_choice("recipe", name, RECIPES)
    return getattr(importlib.import_module("mienwave.recipes"), name.capitalize())


def _is_instance(value: object, annotation: Any) -> bool:
    """Return True if ``value`` matches a parameter's type ``annotation``."""
    origin = get_origin(annotation) or annotation
    if origin is UnionType:
        return any(_is_instance(value, item) for item in get_args(annotation))
    if origin is tuple:
        item_type = get_args(annotation)[0]
        return isinstance(value, tuple) and all(_is_instance(item, item_type) for item in value)
    types = {float: Real, int: Integral, Any: object, Parameter.empty: object}
    return isinstance(value, types.get(origin, origin))


def _get_parameters(recipe: Recipe) -> dict[str, Parameter]:
    return dict(signature(type(recipe), eval_str=True).parameters)


def _validate_recipe(recipe: Recipe, study: Study) -> None:
    for name, parameter in _get_parameters(recipe).items():
        value, default = getattr(recipe, name), parameter.default
        if not _is_instance(value, parameter.annotation):
            raise InputError(f"{value!r} is not a value for {name}, whose default is {default!r}.")
    check_choice("detector", recipe.detector, ("auto", "yunet", "haar"))
    if recipe.fps is not None and not recipe.fps > 0:
        raise InputError(f"fps must be above zero, but is {recipe.fps:g}.")
    check_window_step(recipe.window, recipe.step)
    check_frequency_range(recipe.hertz)
    recipe.check_params()
    columns = study.recording_columns
    available = dict.fromkeys(map(get_signal_name, recipe.build_extractors(columns)))
    for name in (*(recipe.signals or ()), *(recipe.estimators or ())):
        check_choice("signal", name, available)
    if not recipe.select_inputs(columns):
        raise InputError(
            f"{study.path or study.name} has {format_list(columns or ['no recording'])}. With "
            f"these settings, recipe {recipe.name} can use none of that. Change recipe or signals."
        )


def _accepts_option(recipe: Recipe, name: str, value: object) -> bool:
    """A ``value`` of None means "not given", unless the parameter's annotation allows it."""
    parameter = _get_parameters(recipe).get(name)
    return parameter is not None and (value is not None or _is_instance(None, parameter.annotation))


def _apply_options(recipes: list[Recipe], options: dict[str, Any]) -> None:
    """Set each option on every recipe that accepts it; ``recipe.option`` addresses one recipe."""
    for key, value in sorted(options.items(), key=lambda item: "." in item[0]):
        recipe_name, _, name = key.rpartition(".")
        targets = [recipe for recipe in recipes if recipe_name in ("", recipe.name)]
        accepting = [recipe for recipe in targets if _accepts_option(recipe, name, value)]
        for recipe in accepting:
            recipe.set_params(**{name: value})
        # A recipe that can only use Haar has no detector to set.
        if value is None or (name == "detector" and value in ("auto", "haar")):
            continue
        if not accepting:
            names = " or ".join(recipe.name for recipe in targets or recipes)
            raise InputError(f"The option {key!r} does not apply to recipe {names}. Omit it.")
        if others := [recipe.name for recipe in targets if recipe not in accepting]:
            users = [recipe.name for recipe in accepting]
            emit_warning(Issue("option_ignored", option=name, accepted_by=users, ignored_by=others))


def build_recipes(
    requested: list[str | Recipe], options: dict[str, Any], study: Study, seed: int = 0
) -> list[Recipe]:
    """Return validated, unfitted recipes with ``options`` set and ``detector`` resolved."""
    for item in requested:
        if not isinstance(item, str | Recipe):
            raise InputError(
                f"{item!r} is not a recipe. To use a scikit-learn estimator for a signal, "
                "pass mienwave.recipes.Default(eeg=estimator) or Default(face=estimator)."
            )
    recipes = [get_recipe_class(r)() if isinstance(r, str) else clone(r) for r in requested]
    for recipe in recipes:
        if recipe.get_params(deep=False).get("random_state") == 0:  # 0 selects the run's seed.
            recipe.set_params(random_state=seed)
    _apply_options(recipes, options)
    for recipe in recipes:
        values = recipe.get_params(deep=False)
        recipe.set_params(**{name: recipe.parse_option(name, v) for name, v in values.items()})
        _validate_recipe(recipe, study)
        columns = study.recording_columns
        uses_video = "video" in columns and get_face_settings(recipe.select_inputs(columns))
        if uses_video and "detector" in values:
            from mienwave.face.detection import resolve_detector

            recipe.set_params(detector=resolve_detector(values["detector"]))
    return recipes
