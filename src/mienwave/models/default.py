"""The default recipe: linear models of each signal, fused on calibrated scores."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import clone

from mienwave.eeg.cleaning import Cleaning
from mienwave.eeg.covariance import DEFAULT_SPECTRAL_SETTINGS
from mienwave.errors import InputError
from mienwave.extraction.band_layout import describe_bands, select_band_features
from mienwave.extraction.band_power import BandPowerExtractor
from mienwave.extraction.base import BaseExtractor, CustomExtractor, Extracted, Inputs
from mienwave.extraction.face import ExpressionExtractor
from mienwave.extraction.raw_windows import RawWindowExtractor
from mienwave.extraction.tables import TableExtractor, Tables, average_rows
from mienwave.face.track import FaceSettings
from mienwave.issues import Issue
from mienwave.models.base_estimators import TARGET_ROW_COUNT, Labels
from mienwave.models.fusion import combine_scores, fit_rating_weights, fit_signal_weights
from mienwave.models.on_windows import unwrap_estimator
from mienwave.models.recipe import Decision, Example, Recipe, Variant, get_groups
from mienwave.models.signal_model import STORED_TYPES, SignalModel, SubjectModel, average_tables
from mienwave.preprocessing.line_noise import LINE_FREQUENCIES
from mienwave.study.trials import TABLE_COLUMN_SUFFIX, get_signal_name
from mienwave.text import format_list, format_method_name


@dataclass(eq=False, repr=False)
class Default(Recipe):
    """Linear models of each signal's features, fused by their reliability.

    Parameters
    ----------
    face, eeg : scikit-learn estimator, optional
        A custom model for that signal, in place of the built-in one.
        ``eeg`` may be an ``OnWindows``.
    estimators : dict of str to estimator, optional
        The same for any signal, by name.
    extractors : dict of str to Extractor, optional
        Custom features, each used as a signal of that name.
    signals : tuple of str, optional
        Use only these signals.
    tables : bool
        Whether to use the study's feature tables.
    detector : {"auto", "yunet", "haar"}
    fps : float or None
        Frames read per second; None reads every frame.
    window, step : float
        The EEG windows' length and spacing in seconds. ``step`` defaults to ``window``.
    reference : str, optional
        ``"average"``, ``"recorded"``, or electrodes separated by commas. By default the recorded
        reference is kept, and unreferenced samples get the average reference.
    mains : float, tuple of float, or None
        The line noise frequencies to remove. Line noise depends on electrode impedance, which
        differs between subjects and sessions.
    channels : tuple of str, optional
        Use only these electrodes.
    covariance : bool
        Whether to use the covariance between channels as well as their band power.
    hertz : (float, float)
        Use only the bands within this range.
    relative : bool, optional
        Take log power relative to its mean over electrodes and bands, so that the EEG's scale does
        not matter. By default ``train`` does so, given five bands or more, and ``evaluate`` not.
    peripheral : bool
        Use the EMG and EOG channels in place of the electrodes.
    adapt : bool
        Centre the features on the mean of each subject's session, including held-out trials. No
        label is used, but the result no longer describes a single new trial.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> result = mienwave.evaluate("my-study", recipe=Default(eeg=SVC(), hertz=(4, 30)))
    >>> result["methods"]["eeg"]["n_trials"]
    24
    """

    name = "default"
    main_method = "fused"
    stored_types = STORED_TYPES
    can_calibrate = True
    predicts_ratings = True

    face: Any = None
    eeg: Any = None
    _: KW_ONLY
    estimators: dict[str, Any] | None = None
    extractors: dict[str, Any] | None = None
    signals: tuple[str, ...] | None = None
    tables: bool = True
    detector: str = "auto"
    fps: float | None = 10.0
    window: float = 1.0
    step: float | None = None
    reference: str | None = None
    mains: float | tuple[float, ...] | None = LINE_FREQUENCIES
    channels: tuple[str, ...] | None = None
    covariance: bool = True
    hertz: tuple[float, float] = (0.0, 50.0)
    relative: bool | None = None
    peripheral: bool = False
    adapt: bool = False

    def _get_custom_models(self) -> dict[str, Any]:
        models = {"face": self.face, "eeg": self.eeg} | (self.estimators or {})
        return {signal: model for signal, model in models.items() if model is not None}

    @property
    def _raw_window_s(self) -> float | None:
        """The window length of ``eeg=OnWindows(...)``, or None for spectral features."""
        return unwrap_estimator(self.eeg)[1]

    @property
    def is_scale_invariant(self) -> bool:
        return bool(self.relative) and not self._raw_window_s

    def get_custom_estimators(self) -> list[Any]:
        return [unwrap_estimator(model)[0] for model in self._get_custom_models().values()]

    def get_signal_models(self) -> Mapping[str, SignalModel]:
        return self.models_

    def check_params(self) -> None:
        for signal, model in self._get_custom_models().items():
            estimator, seconds = unwrap_estimator(model)
            if not hasattr(estimator, "fit"):
                raise InputError(
                    f"{signal} is {model!r}, but must be a scikit-learn estimator. Pass one in "
                    "Python, as in Default(eeg=SVC())."
                )
            if estimator is not model and not (model is self.eeg and (seconds or 0) >= 0.5):
                raise InputError(
                    "OnWindows must be passed as Default(eeg=...), with seconds >= 0.5; got "
                    f"seconds={seconds} for {signal}."
                )
        if self._raw_window_s and (self.adapt or self.peripheral):
            raise InputError("adapt and peripheral do not apply to OnWindows. Omit them.")
        if self.main_method in self._build_custom_extractors():
            raise InputError(f"The name {self.main_method!r} in extractors is reserved. Rename it.")

    def _build_custom_extractors(self) -> dict[str, BaseExtractor]:
        return {k: CustomExtractor.from_option(k, e) for k, e in (self.extractors or {}).items()}

    def _build_eeg_extractor(self) -> BaseExtractor:
        if self.peripheral:
            notch_only = Cleaning.from_options(mains=self.mains)
            return BandPowerExtractor(notch_only, self.window, self.step, peripheral=True)
        cleaning = Cleaning.from_options(self.channels, self.reference, self.mains)
        if self._raw_window_s:
            return RawWindowExtractor(cleaning, self._raw_window_s, self.step, self.hertz)
        covariance = self.covariance and "eeg" not in self._get_custom_models()
        return BandPowerExtractor(cleaning, self.window, self.step, covariance=covariance)

    def build_extractors(self, recorded: Collection[str]) -> dict[str, BaseExtractor]:
        settings = FaceSettings(self.detector, self.fps, ("scores", "embedding", "movements"))
        columns = [name for name in recorded if name.endswith(TABLE_COLUMN_SUFFIX) and self.tables]
        return {
            "face": ExpressionExtractor(settings),
            "eeg": self._build_eeg_extractor(),
            **{column: TableExtractor(column) for column in columns},
            **self._build_custom_extractors(),
        }

    def make_example(self, extracted: Mapping[str, Extracted]) -> Example:
        signals, settings = {}, (self.hertz, self.spectral_settings_, self.relative)
        for name, result in extracted.items():
            if tables := select_band_features(result, *settings):
                signals[name] = replace(result, tables=tables, arrays={})
        return Example(signals)

    def reduce_example(self, example: Example, trial_count: int) -> Example:
        if trial_count < 2 * TARGET_ROW_COUNT:  # A smaller fold may use several rows per trial.
            return example
        custom, signals = self._get_custom_models(), dict(example.signals)
        for name, result in signals.items():
            if get_signal_name(name) not in custom:
                signals[name] = replace(result, tables=average_tables(result.tables))
        return replace(example, signals=signals)

    def build_variants(self, recorded: Collection[str]) -> dict[str, Variant]:
        if self.select_inputs(recorded).get("eeg") != self._build_eeg_extractor():
            return self.build_band_variants(Issue("control_without_bands", "note"))
        # The controls filter the recording, so they exclude feature tables.
        eeg_only = clone(self).set_params(signals=("eeg",), tables=False)
        estimator = None if self._raw_window_s else self.eeg
        peripheral = clone(eeg_only).set_params(peripheral=True, eeg=estimator)
        return eeg_only.build_band_variants() | {"emg_eog_only": Variant(peripheral)}

    def _gather_signal(self, X: Sequence[Example], signal: str) -> tuple[list[Tables], np.ndarray]:
        """Return each trial's tables, and its weight, the square root of its usable fraction."""
        tables, usable = [], []
        for example in X:
            parts = [e for name, e in example.signals.items() if get_signal_name(name) == signal]
            tables.append({name: t for part in parts for name, t in part.tables.items()})
            usable.append(max((part.usable for part in parts), default=0.0))
        if self.adapt:
            tables = _center_by_session(tables, [(x.subject, x.session) for x in X])
        return tables, np.sqrt(usable)[:, None]

    def _fit_targets(self, X: Sequence[Example], y: np.ndarray) -> Labels:
        if y.dtype.kind == "f":
            self.classes_, self.mean_ = np.array([], dtype=str), float(y.mean())
            self.range_ = float(y.min()), float(y.max())
            targets = y[:, None] - self.mean_
        else:
            self.classes_ = np.array(sorted(set(y.tolist())))
            targets = (y[:, None] == self.classes_).astype(float)
        return Labels(targets, get_groups(X))

    def fit(self, X: Sequence[Example], y: np.ndarray) -> Self:
        """Fit classes, or ratings if ``y`` holds floating-point numbers."""
        labels = self._fit_targets(X, np.asarray(y))
        classes, custom = tuple(self.classes_.tolist()), self._get_custom_models()
        self.spectral_settings_ = DEFAULT_SPECTRAL_SETTINGS
        self.models_, held_out = {}, []
        present = dict.fromkeys(name for example in X for name in example.signals)
        for signal in dict.fromkeys(map(get_signal_name, [*self.build_extractors(()), *present])):
            tables, reliability = self._gather_signal(X, signal)
            model = SignalModel(classes, custom.get(signal))
            scores = model.fit_held_out(tables, labels)
            if model.base_estimators_:
                self.models_[signal] = model
                held_out.append(scores * reliability)
        self.signals_ = tuple(self.models_)
        if len(held_out) < 2:
            self.weights_ = np.ones(len(held_out))
        elif labels.is_rating:
            self.weights_ = fit_rating_weights(np.array(held_out), labels)
        else:
            self.weights_ = fit_signal_weights(np.array(held_out), labels)
        return self

    def calibrate_to_subject(self, X: Sequence[Example], y: np.ndarray) -> Self:
        """``y`` must contain every class. An earlier calibration is replaced."""
        recipe = copy(self)
        labels, held_out = recipe._fit_targets(X, np.asarray(y)), []
        recipe.models_, issues = {}, []
        for signal, model in self.models_.items():
            general = model.get_general_model()
            tables, reliability = self._gather_signal(X, signal)
            scores = general.predict_scores(tables)
            if labels.targets[~np.isnan(scores[:, 0])].any(axis=0).all():
                recipe.models_[signal] = SubjectModel(general)
                scores = recipe.models_[signal].fit_held_out(tables, labels)
            else:
                recipe.models_[signal] = general
                issues.append(Issue("signal_not_calibrated", signal=signal))
            held_out.append(scores * reliability)
        recipe.issues_ = issues
        if labels.is_rating:
            limits = (*self.range_, *recipe.range_)
            recipe.range_ = min(limits), max(limits)
            recipe.weights_ = fit_rating_weights(np.array(held_out), labels, prior=self.weights_)
        elif len(held_out) > 1:
            recipe.weights_ = fit_signal_weights(np.array(held_out), labels)
        return recipe

    def predict_methods(self, X: Sequence[Example]) -> dict[str, Decision]:
        outputs = {}
        for signal, model in self.models_.items():
            tables, reliability = self._gather_signal(X, signal)
            outputs[signal] = model.predict_scores(tables) * reliability
        missing = np.full((len(X), max(len(self.classes_), 1)), np.nan)
        stacked = np.array(list(outputs.values()))
        outputs[self.main_method] = combine_scores(stacked, self.weights_) if outputs else missing
        return {name: self._make_decision(scores) for name, scores in outputs.items()}

    def _make_decision(self, scores: np.ndarray) -> Decision:
        if len(self.classes_):
            return Decision.from_scores(softmax(scores, axis=1), self.classes_)
        return Decision(scores[:, :0], np.clip(scores[:, 0] + self.mean_, *self.range_))

    def describe(self, inputs: Inputs, tables: Mapping[str, Collection[str]]) -> str:
        sentences, settings = [], self.spectral_settings_
        for signal, names in tables.items():
            sentences += [e.describe() for k, e in inputs.items() if get_signal_name(k) == signal]
            if "power" in names:
                bands = describe_bands(settings, self.hertz, "coupling" in names, self.relative)
                sentences.append(bands)
            sentences += [text for name, text in _FEATURE_DESCRIPTIONS.items() if name in names]
            model = "ridge-regularised linear models, with penalties weighted on inner folds"
            if (custom := self._get_custom_models().get(signal)) is not None:
                model = " ".join(repr(unwrap_estimator(custom)[0]).split())
            sentences.append(f"These went into {model}.")
        sentences.append("Scores were calibrated on inner folds of the training trials.")
        if len(tables) > 1:
            sentences.append(
                f"The signals ({format_list(map(format_method_name, tables))}) were fused by "
                "adding their scores, weighted by their reliability on those folds and by the "
                "usable fraction of each trial."
            )
        if self.adapt:
            sentences.append(
                "Features were centred on each subject's mean in each session, which used the "
                "unlabelled data of held-out trials."
            )
        return " ".join(sentences)


_FEATURE_DESCRIPTIONS = {
    "asymmetry": "The asymmetry of each left-right pair of electrodes was added.",
    "change": "The change in power from the pre-stimulus baseline was added.",
    "table_change": "The change from the pre-stimulus baseline was added.",
    "coupling": "Shrunk covariance between channels, in tangent space, was added.",
}


def _center_by_session(trials: list[Tables], sessions: Sequence[object]) -> list[Tables]:
    """Subtract from each table the mean over the trials of the same session."""
    members = defaultdict(list)
    for index, (tables, session) in enumerate(zip(trials, sessions, strict=True)):
        for name in tables.keys() - {"network"}:
            members[session, name, tables[name].names].append(index)
    result: list[Tables] = [{} for _ in trials]
    for (_, name, _), indices in members.items():
        parts = [trials[index][name].values for index in indices]
        if name == "table":  # External features may be raw powers, whose offset is a factor.
            positive = ~(np.vstack(parts) <= 0).any(axis=0)
            parts = [np.log(part, where=positive, out=part.copy()) for part in parts]
        mean = average_rows(np.vstack([average_rows(part) for part in parts]))
        for index, part in zip(indices, parts, strict=True):
            result[index][name] = replace(trials[index][name], values=part - mean)
    return result
