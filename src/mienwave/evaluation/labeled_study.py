"""Join a study's ``FeatureSet`` with its target: a step of evaluate, train and contrast."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mienwave.errors import InputError
from mienwave.evaluation.leakage import find_leaking_columns
from mienwave.evaluation.samples import build_samples
from mienwave.evaluation.trial_order import TrialExtent
from mienwave.evaluation.trial_usage import TrialUsage, compute_recipe_usage
from mienwave.extraction.band_layout import has_electrode_pairs
from mienwave.extraction.base import Inputs, list_input_columns
from mienwave.extraction.feature_set import Reducer, StudyFeatureSet, extract_features
from mienwave.extraction.segments import TrialSegmenter
from mienwave.extraction.validation import validate_study
from mienwave.issues import Issue
from mienwave.models.provenance import TrialIntervals
from mienwave.models.recipe import Recipe
from mienwave.study.description import describe_recordings
from mienwave.study.targets import Target, parse_scale, read_intensity, read_target
from mienwave.study.trials import Study, get_signal_name
from mienwave.study.validation import locate_issue
from mienwave.workers import WorkerPool

_MAX_REPORTED_REASONS = 3

type LeakingColumns = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class TargetSpec:
    """The user's options for the prediction target; see ``read_target``."""

    target: str | None = None
    threshold: float | None = None
    continuous: bool = False
    scale: str | tuple[float, float] | None = None

    def resolve_target(self, study: Study, recipe: Recipe) -> Target:
        if self.continuous and not recipe.predicts_ratings:
            raise InputError(f"Recipe {recipe.name} predicts classes. Use default for ratings.")
        if self.continuous and self.threshold is not None:
            raise InputError("--continuous and --threshold are mutually exclusive. Omit one.")
        target = read_target(
            study,
            self.target,
            threshold=self.threshold,
            continuous=self.continuous,
            scale=parse_scale(self.scale),
            high_arousal_low_valence=recipe.high_arousal_low_valence,
            markers=recipe.uses_markers,
        )
        values = set(target.values) - {None}
        if len(values) < 2 and target.kind != "expression":
            raise InputError(
                f"{study.path or study.name}: the target, {target.describe()}, is "
                f"{next(iter(values), 'empty')!r} for every trial; at least two values are "
                "required. Choose another --target, --scale or --threshold."
            )
        return target


@dataclass(frozen=True)
class LabeledStudy:
    """The features of a study, and the table of its labelled samples."""

    features: StudyFeatureSet[Any]
    target: Target
    usages: list[TrialUsage]  # One for each trial of the study.
    leaking_columns: LeakingColumns  # The dropped features of each table, which encode the target.
    samples: pd.DataFrame  # See ``build_samples``.
    excluded: dict[int, Issue]  # The reason for each trial, by index, that has no sample.

    @property
    def study(self) -> Study:
        return self.features.study

    @cached_property
    def y_true(self) -> np.ndarray:
        return self.samples["truth"].to_numpy(dtype=float if self.target.kind == "rating" else str)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return () if self.target.kind == "rating" else tuple(np.unique(self.y_true).tolist())

    @cached_property
    def signals(self) -> set[str]:
        return {signal for usage in self.usages for signal in usage.signals}

    @cached_property
    def issues(self) -> tuple[Issue, ...]:
        """The issues of validation and extraction, of unusable inputs, and of target leakage."""
        indices = defaultdict(list)
        for index, usage in enumerate(self.usages):
            metadata = self.features.validated.metadata[index]
            for issue in usage.issues:
                if issue not in (*metadata.issues, *metadata.failures.values()):
                    indices[issue].append(index)
        located = [locate_issue(self.study, issue, indices[issue], "warning") for issue in indices]
        leakage = [
            Issue("target_leakage", column=column, target=self.target.name, features=names)
            for column, names in self.leaking_columns.items()
        ]
        return (*self.features.issues, *located, *leakage)

    @cached_property
    def used_extractors(self) -> Inputs:
        """The extractors whose output is usable in at least one trial."""
        names = {name for usage in self.usages for name in usage.inputs}
        return {name: item for name, item in self.features.extractors.items() if name in names}

    @cached_property
    def electrode_arrays(self) -> dict[int, dict[str, np.ndarray]]:
        """By trial index, the arrays ``channels``, ``hum`` and any ``spectrum`` of its EEG."""
        return {
            index: output.arrays
            for index, summary in self.features.summaries.items()
            for output in reversed(summary.values())  # The first extractor takes precedence.
            if output.arrays.keys() >= {"channels", "hum"} and len(output.arrays["channels"])
        }

    @cached_property
    def contents(self) -> dict[str, set[str]]:
        """For each signal, the trial table's columns that were read and its feature tables."""
        contents, recorded = defaultdict[str, set[str]](set), set(self.study.recording_columns)
        for name, extractor in self.used_extractors.items():
            tables = {table for usage in self.usages for table in usage.inputs.get(name, ())}
            contents[get_signal_name(name)] |= tables | recorded & {*list_input_columns(extractor)}
        layouts = {tuple(arrays["channels"].tolist()) for arrays in self.electrode_arrays.values()}
        if any(map(has_electrode_pairs, layouts)):
            for names in contents.values():
                names |= {"asymmetry"} if "power" in names else set()
        return dict(contents)

    def list_unreadable_signals(self, index: int) -> list[str]:
        if index not in self.features.summaries:
            return list(map(get_signal_name, self.features.validated.metadata[index].failures))
        outputs = self.features.summaries[index].items()
        return [get_signal_name(name) for name, output in outputs if output.unreadable]

    def exclude_trials(self, reasons: dict[int, Issue]) -> LabeledStudy:
        samples = self.samples[~self.samples["index"].isin(reasons)].reset_index(drop=True)
        return replace(self, samples=samples, excluded=self.excluded | reasons)

    def get_labeled_spans(self) -> dict[int, TrialIntervals]:
        """Return, by trial index, the label and the trial's interval in each recording."""
        labels = self.samples.groupby("index", sort=False)["truth"].first().to_dict()
        return {i: (labels[i], self.features.validated.list_intervals(i)) for i in labels}

    def describe_recordings(self, reference: str | None) -> str:
        """Return the sentences of a methods section on the analysed recordings."""
        indices, used = self.samples["index"].unique(), set().union(*self.contents.values())
        return describe_recordings(
            [self.study.trials[index].signals for index in indices],
            [self.features.validated.metadata[index] for index in indices],
            [column for column in self.study.recording_columns if column in used],
            reference,
        )

    def describe(self, recipe: Recipe) -> str:
        """Return the sentences of a methods section on the recordings and on ``recipe``."""
        recordings = self.describe_recordings(recipe.reference)
        return f"{recordings} {recipe.describe(self.used_extractors, self.contents)}"


def drop_leaking_columns(inputs: Inputs, leaking_columns: LeakingColumns) -> Inputs:
    return {name: item.without_columns(leaking_columns) for name, item in inputs.items()}


def make_exclusion_error(study: Study, message: str, reasons: Iterable[Issue]) -> InputError:
    """Return an error of ``message``, followed by the most frequent of ``reasons``."""
    issues = [issue for issue, _ in Counter(reasons).most_common(_MAX_REPORTED_REASONS)]
    text = " ".join([message, *(issue.message for issue in issues)])
    return InputError(f"{study.path or study.name}: {text}", issues)


def _check_labeled_study(labeled: LabeledStudy) -> None:
    study, samples = labeled.study, labeled.samples
    if samples["truth"].nunique() < 2:
        remaining = "no trial" if samples.empty else f"only the class {samples['truth'][0]!r}"
        raise make_exclusion_error(study, f"{remaining} is usable.", labeled.excluded.values())
    # A few unreadable files are excluded, but a signal that is never read indicates a wrong setup.
    failures = defaultdict(list)
    for index, usage in enumerate(labeled.usages):
        for signal in set(labeled.list_unreadable_signals(index)):
            failures[signal].append(usage)
    outputs = (item for summary in labeled.features.summaries.values() for item in summary.items())
    readable = {get_signal_name(name) for name, output in outputs if not output.unreadable}
    for signal, usages in failures.items():
        if len(usages) > len(study) / 2 and signal not in readable:
            message = f"no trial's {signal} can be read."
            raise make_exclusion_error(study, message, [usages[0].missing_reason])


def _label_features(
    features: StudyFeatureSet[Any],
    target: Target,
    leaking_columns: LeakingColumns,
    usages: Mapping[int, TrialUsage],
    intensity: list[str] | None = None,
) -> LabeledStudy:
    """``usages`` has an entry for each trial that passed validation."""
    validated, all_usages, extents = features.validated, [], []
    for index, metadata in enumerate(validated.metadata):
        if index in usages:
            timestamp = np.nan if metadata.timestamp is None else metadata.timestamp
            intervals = validated.list_intervals(index)
            extents.append(TrialExtent(intervals, metadata.recorded_duration, timestamp))
            all_usages.append(usages[index])
        else:
            extents.append(TrialExtent([]))
            # Each unreadable file is a reason, besides any other.
            missing = {get_signal_name(name): issue for name, issue in metadata.failures.items()}
            all_usages.append(TrialUsage(missing=missing | {"": validated.excluded[index]}))
    samples, excluded = build_samples(features.study, all_usages, extents, target, intensity)
    labeled = LabeledStudy(features, target, all_usages, leaking_columns, samples, excluded)
    _check_labeled_study(labeled)
    return labeled


def label_study(
    study: Study,
    extractors: Inputs,
    target: Target,
    workers: WorkerPool,
    *,
    reduce: Reducer[Any] | None = None,
) -> LabeledStudy:
    """Validate ``study``, extract it without target leakage, and tabulate its samples."""
    validated = validate_study(study, workers, list(extractors.values()))
    leaking = find_leaking_columns(validated.study, validated.metadata, target)
    inputs = drop_leaking_columns(extractors, leaking)
    features = extract_features(validated, TrialSegmenter(), inputs, workers=workers, reduce=reduce)
    usages = {i: TrialUsage.from_features(summary) for i, summary in features.summaries.items()}
    return _label_features(features, target, leaking, usages)


def build_labeled_study(
    study: Study,
    recipe: Recipe,
    target: Target,
    workers: WorkerPool,
    *,
    controls: bool = False,
    check_timing: bool = False,
    inputs: Inputs | None = None,
) -> LabeledStudy:
    """Like ``label_study``, for what ``recipe`` uses.

    ``controls`` also extracts the inputs of its variants. ``inputs`` are a saved model's
    extractors, which replace the recipe's and are used unchanged.
    """
    intensity = read_intensity(study, target.scale) if recipe.uses_intensity else None
    columns = study.recording_columns
    variants: dict[str, tuple[Recipe, Inputs]] = {
        name: (variant.recipe, variant.recipe.select_inputs(columns))
        for name, variant in (recipe.build_variants(columns) if controls else {}).items()
        if variant.recipe
    }
    is_saved_model, inputs = inputs is not None, inputs or recipe.select_inputs(columns)
    all_inputs = [inputs, *(variant_inputs for _, variant_inputs in variants.values())]
    extractors = [extractor for item in all_inputs for extractor in item.values()]
    validated = validate_study(study, workers, extractors, check_timing=check_timing)
    leaking: LeakingColumns = {}
    if not is_saved_model:
        leaking = find_leaking_columns(validated.study, validated.metadata, target)
        inputs = drop_leaking_columns(inputs, leaking)
        variants = {n: (r, drop_leaking_columns(i, leaking)) for n, (r, i) in variants.items()}
    reduce = partial(compute_recipe_usage, recipe, variants)
    features = extract_features(validated, TrialSegmenter(), inputs, workers=workers, reduce=reduce)
    return _label_features(features, target, leaking, features.reduced, intensity)
