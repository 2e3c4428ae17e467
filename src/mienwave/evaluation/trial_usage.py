"""Determine which of a trial's extracted features an analysis can use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mienwave.errors import InputError
from mienwave.extraction.base import Features, Inputs
from mienwave.extraction.sources import TrialSource
from mienwave.issues import Issue
from mienwave.models.recipe import Recipe
from mienwave.study.trials import get_signal_name


@dataclass
class TrialUsage:
    """The usable inputs of one trial."""

    #: The table names of each usable extractor output. Empty if the trial is unusable.
    inputs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The reason for each recorded signal that has no usable output.
    missing: dict[str, Issue] = field(default_factory=dict)
    #: The reasons for unusable outputs of a signal that also has a usable one.
    issues: list[Issue] = field(default_factory=list)
    markers: list[tuple[float, str]] = field(default_factory=list)  # Onset (s) and expression.
    variants: list[str] = field(default_factory=list)  # The controls for which it has features.

    @classmethod
    def from_features(cls, features: Features, used: Features | None = None) -> TrialUsage:
        """``used`` defaults to the outputs in ``features`` that have no ``missing_reason``."""
        if used is None:
            used = {name: output for name, output in features.items() if not output.missing_reason}
        usage = cls({name: tuple(output.tables) for name, output in used.items()})
        for name, output in features.items():
            if (signal := get_signal_name(name)) not in usage.signals:
                usage.missing[signal] = output.missing_reason or Issue("input_unusable", name=name)
            elif output.missing_reason:
                usage.issues.append(output.missing_reason)
        return usage

    @property
    def signals(self) -> list[str]:
        return list(dict.fromkeys(map(get_signal_name, self.inputs)))

    @property
    def missing_reason(self) -> Issue:
        """The reasons of ``missing``, as one issue."""
        issues = (issue.with_trials((), "", "exclusion") for issue in self.missing.values())
        reasons = list(dict.fromkeys(issues))
        if len(reasons) == 1:
            return reasons[0]
        return Issue("signals_unusable", "exclusion", reasons=[item.message for item in reasons])


def compute_recipe_usage(
    recipe: Recipe,
    variants: Mapping[str, tuple[Recipe, Inputs]],
    source: TrialSource,
    features: Features,
) -> TrialUsage:
    """Return what ``recipe`` uses of a trial, and cache the features of ``variants``."""
    try:
        example = recipe.make_example(features)
    except InputError as error:
        reason = error.issues[0] if error.issues else Issue("unreadable_file", reason=str(error))
        return TrialUsage(missing=dict.fromkeys(map(get_signal_name, features), reason))
    usage = TrialUsage.from_features(features, dict(example.signals))
    if recipe.uses_markers:
        usage.markers = [(m.onset, m.expression) for m in recipe.split_by_marker(example) or ()]
    if not set(recipe.required_signals) <= set(usage.signals):
        usage.inputs = {}
    for name, (variant, inputs) in variants.items() if usage.inputs else ():
        usable = TrialUsage.from_features(source.extract_all(inputs)).inputs
        if usable and usable.keys() >= set(variant.required_signals):
            usage.variants.append(name)
    return usage
