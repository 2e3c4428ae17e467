"""Recipes that classify the EEG window before each expression marker."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np
from scipy.special import softmax
from sklearn.base import clone

from mienwave.eeg.cleaning import Cleaning
from mienwave.eeg.covariance import DEFAULT_SPECTRAL_SETTINGS
from mienwave.errors import InputError, check_choice
from mienwave.extraction import marker_windows
from mienwave.extraction.band_layout import describe_bands, select_band_features
from mienwave.extraction.base import BaseExtractor, Extracted, Inputs
from mienwave.extraction.marker_windows import PLACEMENTS, MarkerWindowExtractor, OnsetExtractor
from mienwave.extraction.tables import Tables, compact_tables
from mienwave.face.markers import MarkerRule, check_window
from mienwave.face.track import FaceSettings
from mienwave.issues import Issue
from mienwave.models.base_estimators import Labels
from mienwave.models.recipe import Decision, Example, MarkerExample, Recipe, Variant, get_groups
from mienwave.models.signal_model import STORED_TYPES, SignalModel
from mienwave.preprocessing.line_noise import LINE_FREQUENCIES
from mienwave.text import format_list

#: The whole-trial control trains on about this many windows, spread evenly over each trial.
MAX_CONTROL_WINDOWS = 2000


@dataclass(eq=False, repr=False, kw_only=True)
class MarkerRecipe(Recipe):
    """Classify the EEG window before each expression, and average a trial's windows."""

    main_method = "eeg"
    uses_markers = True
    required_signals = ("eeg",)
    high_arousal_low_valence = "anger"
    _extractor_type: ClassVar[type[MarkerWindowExtractor]]
    #: The per-frame network output from which expressions are scored.
    _face_output: ClassVar[str]

    detector: str = "auto"
    fps: float | None = None
    marker_threshold: float = 0.5
    hold: float = 0.3
    rest: float = 2.0
    window: float = 2.0
    gap: float = 0.25
    placement: str = "markers"
    channels: tuple[str, ...] | None = None
    reference: str | None = None
    mains: float | tuple[float, ...] | None = LINE_FREQUENCIES
    random_state: int = 0

    def _fit_windows(self, windows: list[Tables], labels: np.ndarray, groups: np.ndarray) -> None:
        """Fit to ``labels``, which are indices into ``columns_``."""
        raise NotImplementedError

    def _predict_windows(self, windows: list[Tables]) -> np.ndarray:
        raise NotImplementedError

    def check_params(self) -> None:
        MarkerRule(self.marker_threshold, self.hold, self.rest)
        check_window(self.window, self.gap)
        check_choice("placement", self.placement, PLACEMENTS)

    def build_extractors(self, recorded: Collection[str]) -> dict[str, BaseExtractor]:
        rule = MarkerRule(self.marker_threshold, self.hold, self.rest)
        settings = FaceSettings(self.detector, self.fps, (self._face_output, "movements", "cuts"))
        onsets = OnsetExtractor(settings, rule)
        cleaning = Cleaning.from_options(self.channels, self.reference, self.mains)
        seed = self.random_state if self.placement == "random" else 0
        timing = self.window, self.gap, self.placement, seed
        return {"face": onsets, "eeg": self._extractor_type(onsets, cleaning, *timing)}

    def split_by_marker(self, example: Example) -> list[MarkerExample]:
        if (extracted := example.signals.get("eeg")) is None:
            return []
        examples, is_whole = [], self.placement == "whole"
        markers = zip(extracted.arrays["onset"], extracted.arrays["expression"], strict=True)
        for index, (onset, expression) in enumerate(markers):
            tables = extracted.tables if is_whole else _select_window(extracted.tables, index)
            part = replace(example, signals={"eeg": replace(extracted, tables=tables)})
            examples.append(MarkerExample(float(onset), str(expression), part))
        return examples

    def build_variants(self, recorded: Collection[str]) -> dict[str, Variant]:
        return {
            "random_windows": Variant(clone(self).set_params(placement="random")),
            "whole_trials": Variant(clone(self).set_params(placement="whole")),
        }

    def fit(self, X: Sequence[Example], y: np.ndarray) -> Self:
        self.check_params()
        self.classes_, labels = np.unique(np.asarray(y).tolist(), return_inverse=True)
        limit = max(MAX_CONTROL_WINDOWS // len(X), 1) if self.placement == "whole" else 0
        windows, trial_indices = _gather_windows(X, limit)
        self.columns_, window_labels = np.unique(labels[trial_indices], return_inverse=True)
        if len(self.columns_) < 2:
            raise InputError(
                f"Recipe {self.name} requires markers in trials of two classes or more, and its "
                f"training trials have them in {len(self.columns_)}. Pool subjects with --split "
                "pooled, or lower the threshold with --set marker_threshold=0.4."
            )
        self.issues_: list[Issue] = []
        if missing := np.delete(self.classes_, self.columns_).tolist():
            self.issues_.append(Issue("classes_without_markers", "note", classes=missing))
        self._fit_windows(windows, window_labels, get_groups(X)[trial_indices])
        return self

    def predict_methods(self, X: Sequence[Example]) -> dict[str, Decision]:
        scores = np.full((len(X), len(self.classes_)), np.nan)
        windows, trials = _gather_windows(X)
        if windows:
            probabilities = self._predict_windows(windows)
            valid = ~np.isnan(probabilities[:, 0])
            for trial in np.unique(trials[valid]):
                scores[trial] = 0
                scores[trial, self.columns_] = probabilities[valid & (trials == trial)].mean(axis=0)
        return {"eeg": Decision.from_scores(scores, self.classes_)}

    def _describe_windows(self, inputs: Inputs, tables: Mapping[str, Collection[str]]) -> str:
        onsets = cast("OnsetExtractor", inputs["face"])
        source = "Expression scores were supplied as tables."
        if "video" in tables["face"]:
            source = onsets.describe_video()
        return f"{source} {onsets.describe()} {inputs['eeg'].describe()}"


def _select_window(tables: Tables, index: int) -> Tables:
    row = slice(index, index + 1)
    return {name: replace(t, time=t.time[row], values=t.values[row]) for name, t in tables.items()}


def _gather_windows(examples: Sequence[Example], limit: int = 0) -> tuple[list[Tables], np.ndarray]:
    """Return each example's windows, at most ``limit`` if nonzero, and their example indices."""
    windows: list[Tables] = []
    trial_indices: list[int] = []
    for index, example in enumerate(examples):
        tables = example.signals["eeg"].tables if "eeg" in example.signals else {}
        count = max((len(table.time) for table in tables.values()), default=0)
        rows = [(2 * k + 1) * count // (2 * limit) for k in range(limit)]
        selected = rows if 0 < limit < count else range(count)
        windows += [_select_window(tables, row) for row in selected]
        trial_indices += [index] * len(selected)
    return windows, np.array(trial_indices, int)


@dataclass(eq=False, repr=False, kw_only=True)
class Markers(MarkerRecipe):
    """Regularised linear models of the EEG's band power and covariance before each expression.

    Parameters
    ----------
    detector : {"auto", "yunet", "haar"}
    fps : float or None
        Frames read per second; None reads every frame.
    marker_threshold, hold, rest : float
        See ``mienwave.face.MarkerRule``.
    window, gap : float
        The EEG window's length, and the time from its end to the onset, in seconds.
    placement : {"markers", "random", "whole"}
        The position of the windows. The last two values are controls.
    hertz, channels, reference, mains, relative
        As for ``Default``.

    Examples
    --------
    >>> result = mienwave.evaluate("my-study", recipe=Markers(window=1), split="pooled")
    >>> result["methods"]["eeg"]["balanced_accuracy"] > 0.5
    True
    """

    name = "markers"
    stored_types = STORED_TYPES
    _extractor_type = marker_windows.SpectralWindowExtractor
    _face_output = "scores"

    hertz: tuple[float, float] = (0.0, 50.0)
    relative: bool | None = None

    def make_example(self, extracted: Mapping[str, Extracted]) -> Example:
        settings = self.hertz, self.spectral_settings_, self.relative
        tables = {name: select_band_features(e, *settings) for name, e in extracted.items()}
        return super().make_example({n: replace(e, tables=tables[n]) for n, e in extracted.items()})

    def build_variants(self, recorded: Collection[str]) -> dict[str, Variant]:
        return super().build_variants(recorded) | self.build_band_variants()

    def get_signal_models(self) -> Mapping[str, SignalModel]:
        return {"eeg": self.model_}

    def _fit_windows(self, windows: list[Tables], labels: np.ndarray, groups: np.ndarray) -> None:
        self.spectral_settings_ = DEFAULT_SPECTRAL_SETTINGS
        self.model_ = SignalModel()
        targets = np.eye(len(self.columns_))[labels]
        self.model_.fit_held_out(list(map(compact_tables, windows)), Labels(targets, groups))

    def _predict_windows(self, windows: list[Tables]) -> np.ndarray:
        return softmax(self.model_.predict_scores(list(map(compact_tables, windows))), axis=1)

    def describe(self, inputs: Inputs, tables: Mapping[str, Collection[str]]) -> str:
        features = ["log band power"]
        if "asymmetry" in tables["eeg"]:
            features.append("left-right asymmetry")
        if covariance := "coupling" in tables["eeg"]:
            features.append("shrunk covariance between channels in tangent space")
        bands = describe_bands(self.spectral_settings_, self.hertz, covariance, self.relative)
        return (
            f"{self._describe_windows(inputs, tables)} Each window's {format_list(features)} went "
            "into ridge-regularised linear models, weighted and calibrated on inner folds of the "
            f"training trials. {bands} A trial's scores were the mean over its windows."
        )
