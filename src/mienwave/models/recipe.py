"""The ``Recipe`` interface: a set of extractors, and an estimator over trials."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from mienwave.eeg.cleaning import as_names
from mienwave.eeg.covariance import DEFAULT_SPECTRAL_SETTINGS, SpectralSettings
from mienwave.extraction.band_layout import FrequencyRange
from mienwave.extraction.base import BaseExtractor, Extracted, Inputs, list_input_columns
from mienwave.issues import Issue
from mienwave.models.signal_model import SignalModel
from mienwave.study.trials import get_signal_name

_CONTROL_RANGES_HZ = {"eeg_below_20hz": (0.0, 20.0), "eeg_above_30hz": (30.0, 50.0)}


@dataclass(frozen=True)
class Example:
    """The features of one trial or window, by input name; an unusable input has no entry."""

    signals: Mapping[str, Extracted] = field(default_factory=dict)
    subject: str = ""
    session: str = ""
    #: The cross-validation group, which no inner split divides. None is a group of one.
    group: int | None = None


def get_groups(examples: Sequence[Example]) -> np.ndarray:
    return np.array([-1 - i if e.group is None else e.group for i, e in enumerate(examples)])


@dataclass(frozen=True)
class MarkerExample:
    """The part of a trial that belongs to one expression marker."""

    onset: float
    expression: str
    example: Example


@dataclass(frozen=True)
class Decision:
    """One method's prediction for each example."""

    scores: np.ndarray  # Shape (n_examples, n_classes), from 0 to 1; NaN without a prediction.
    predicted: np.ndarray  # Classes or ratings; None or NaN without a prediction.

    @cached_property
    def has_prediction(self) -> np.ndarray:
        return pd.notna(self.predicted)

    @classmethod
    def from_indices(cls, scores: np.ndarray, classes: np.ndarray, indices: np.ndarray) -> Self:
        predicted = classes.astype(object)[indices]
        predicted[np.isnan(scores[:, 0])] = None
        return cls(scores, predicted)

    @classmethod
    def from_scores(cls, scores: np.ndarray, classes: np.ndarray) -> Self:
        return cls.from_indices(scores, classes, np.nan_to_num(scores).argmax(axis=1))


@dataclass(frozen=True)
class Variant:
    """A control: a modified recipe whose method ``signal`` is scored on the same folds."""

    recipe: Recipe | None = None
    signal: str = field(default="eeg", kw_only=True)
    skip_reason: Issue | None = field(default=None, kw_only=True)


class Recipe(ClassifierMixin, BaseEstimator):
    """Subclasses implement ``build_extractors``, ``fit``, ``predict_methods`` and ``describe``.

    Fitted attributes must be arrays, numbers, strings, lists, tuples, dictionaries, issues or
    instances of ``stored_types``, so that a model can be saved without pickle.
    """

    name: ClassVar[str]
    #: The key of ``predict_methods`` that ``predict`` returns.
    main_method: ClassVar[str]
    #: The built-in estimators and dataclasses that a fitted recipe may hold.
    stored_types: ClassVar[tuple[type, ...]] = ()
    #: A trial that lacks one of these signals is excluded.
    required_signals: ClassVar[tuple[str, ...]] = ()
    #: The class name of this quadrant of the ratings, which differs between the papers.
    high_arousal_low_valence: ClassVar[str] = "fear"
    #: Whether ``fit`` accepts continuous ratings.
    predicts_ratings: ClassVar[bool] = False
    #: Whether the scores are probabilities.
    predicts_probabilities: ClassVar[bool] = True
    #: Whether ``fit`` accepts each trial's ``intensity``.
    uses_intensity: ClassVar[bool] = False
    #: Whether it predicts only at expression markers, and implements ``split_by_marker``.
    uses_markers: ClassVar[bool] = False
    #: Whether ``fit`` is so slow that ``train`` validates it on fewer folds.
    is_slow: ClassVar[bool] = False
    #: Whether it implements ``calibrate_to_subject``.
    can_calibrate: ClassVar[bool] = False

    # The values that apply to a recipe without such a parameter. See ``Default``.
    adapt: bool = False
    detector: str = "auto"
    fps: float | None = None
    window: float = 1.0
    step: float | None = None
    hertz: FrequencyRange = (0.0, 50.0)
    reference: str | None = None
    relative: bool | None = False
    signals: tuple[str, ...] | None = None
    estimators: dict[str, Any] | None = None

    classes_: np.ndarray
    #: The mean training rating.
    mean_: float = math.nan
    #: The signals that the fitted recipe uses; None for all of its inputs.
    signals_: tuple[str, ...] | None = None
    #: The issues that ``fit`` found.
    issues_: Sequence[Issue] = ()
    #: The loss by epoch, under the keys ``training`` and ``validation``.
    curves_: dict[str, np.ndarray] | None = None
    #: The bands that ``hertz`` selects from. ``fit`` stores them, so a saved model keeps its own.
    spectral_settings_: SpectralSettings = DEFAULT_SPECTRAL_SETTINGS

    @property
    def is_scale_invariant(self) -> bool:
        """Whether its predictions are independent of the EEG's amplitude."""
        return bool(self.relative)

    def parse_option(self, name: str, value: Any) -> Any:
        """Convert a parameter's value from its command-line or JSON form."""
        if name in ("channels", "signals") and isinstance(value, str):
            return as_names(value)
        return tuple(value) if isinstance(value, list) else value

    def check_params(self) -> None:
        """Raise ``InputError`` for parameters with which ``fit`` would fail, before extraction."""

    def build_extractors(self, recorded: Collection[str]) -> dict[str, BaseExtractor]:
        """Return every candidate extractor by input name, for the recording columns given."""
        raise NotImplementedError

    def select_inputs(self, recorded: Collection[str]) -> dict[str, BaseExtractor]:
        """Return the extractors of ``signals`` that read a column in ``recorded``, as ``video``."""
        return {
            name: extractor
            for name, extractor in self.build_extractors(recorded).items()
            if set(list_input_columns(extractor)) & set(recorded)
            and (self.signals is None or get_signal_name(name) in self.signals)
        }

    def make_example(self, extracted: Mapping[str, Extracted]) -> Example:
        """Select the features that the recipe uses, independently of labels and other trials."""
        return Example({name: e for name, e in extracted.items() if not e.missing_reason})

    def reduce_example(self, example: Example, trial_count: int) -> Example:
        """Drop the rows that a fit on about ``trial_count`` trials would not use."""
        return example

    def split_by_marker(self, example: Example) -> list[MarkerExample] | None:
        """Split an example by expression marker, or return None without ``uses_markers``."""
        return None

    def build_variants(self, recorded: Collection[str]) -> dict[str, Variant]:
        """Return the controls that modify this recipe, by name."""
        return {}

    def build_band_variants(self, skip_reason: Issue | None = None) -> dict[str, Variant]:
        """Return the two band controls for muscle artifacts, within ``hertz``."""
        low, high = self.hertz
        if not skip_reason and (low > 14 or high < 40):
            skip_reason = Issue("control_range_too_narrow", "note", low_hz=low, high_hz=high)
        if skip_reason:
            return dict.fromkeys(_CONTROL_RANGES_HZ, Variant(skip_reason=skip_reason))
        return {
            name: Variant(clone(self).set_params(hertz=(max(a, low), min(b, high))))
            for name, (a, b) in _CONTROL_RANGES_HZ.items()
        }

    def fit(self, X: Sequence[Example], y: np.ndarray) -> Self:
        raise NotImplementedError

    def calibrate_to_subject(self, X: Sequence[Example], y: np.ndarray) -> Self:
        """Return a copy of the fitted recipe that is also fitted to one subject's trials."""
        raise NotImplementedError

    def get_custom_estimators(self) -> list[Any]:
        """List the user's scikit-learn estimators that ``fit`` will fit."""
        return []

    def get_signal_models(self) -> Mapping[str, SignalModel]:
        """Return the fitted model of each signal's feature tables, if the recipe has any."""
        return {}

    def select_used_channels(self, channels: list[str]) -> list[str]:
        """Return those of the training ``channels`` that the fitted recipe uses."""
        return channels

    def predict_methods(self, X: Sequence[Example]) -> dict[str, Decision]:
        """Return each method's decisions, with columns in the order of ``classes_``."""
        raise NotImplementedError

    def describe(self, inputs: Inputs, tables: Mapping[str, Collection[str]]) -> str:
        """Return sentences for a paper's methods section.

        ``inputs`` are the extractors that returned features, and ``tables`` has the names of each
        signal's feature tables.
        """
        raise NotImplementedError

    def predict_main(self, X: Sequence[Example]) -> Decision:
        return self.predict_methods(X)[self.main_method]

    def predict(self, X: Sequence[Example]) -> np.ndarray:
        return self.predict_main(X).predicted
