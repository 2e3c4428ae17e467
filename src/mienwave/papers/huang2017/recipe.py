"""Huang, Yang, Liao and Pan 2017: eigenfaces and one EEG channel, fused by two rules."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from mienwave.eeg.cleaning import Cleaning
from mienwave.eeg.covariance import DEFAULT_SPECTRAL_SETTINGS
from mienwave.eeg.spectrum import BANDS, to_decibels
from mienwave.errors import InputError
from mienwave.extraction.band_layout import describe_bands, select_bands
from mienwave.extraction.band_power import BandPowerExtractor
from mienwave.extraction.base import BaseExtractor, Extracted, Inputs
from mienwave.extraction.face import FaceCropExtractor
from mienwave.extraction.tables import TableExtractor, align_columns
from mienwave.face.eigenfaces import EigenfaceNetwork, search_grid
from mienwave.io.eeg.channels import get_electrode_positions
from mienwave.issues import Issue
from mienwave.models.recipe import Decision, Example, Recipe, Variant, get_groups
from mienwave.papers.huang2017 import fusion_rules
from mienwave.papers.huang2017.fusion_rules import RuleTable, apply_production_rule, apply_sum_rule
from mienwave.papers.huang2017.svm import WindowSvm
from mienwave.preprocessing.line_noise import LINE_FREQUENCIES

FRAME_COUNT = 100


def find_nearest_to_fz(channels: Sequence[str]) -> str:
    """Return Fz, else the nearest frontal electrode, else the nearest of any, else the first."""
    coordinates = get_electrode_positions(["Fz", *channels])

    def get_sort_key(name: str) -> tuple[bool, float]:
        if name not in coordinates:
            return True, np.inf
        separation = float(np.linalg.norm(np.subtract(coordinates[name], coordinates["Fz"])))
        return not name.startswith(("F", "AF")), round(separation, 6)

    return min(channels, key=get_sort_key)


@dataclass(eq=False, repr=False, kw_only=True)
class Huang2017(Recipe):
    """The system of Huang et al. 2017, with methods ``face``, ``eeg``, ``sum`` and ``rules``.

    Parameters
    ----------
    grid_search : bool
        Select the face network's size and learning rate on held-out training trials.
    rules : mapping, optional
        For each emotion of the face, the predictions for weak, moderate and strong EEG. The
        default is the paper's table, which requires the paper's four classes.
    channels : tuple of str, optional
        The electrodes from which the single channel is selected.
    window, step, hertz, signals, reference, mains
        As for ``Default``.
    random_state : int
        If it is 0, the run's seed is used.

    Examples
    --------
    >>> result = mienwave.evaluate("my-study", recipe=Huang2017(), split="subject", controls=False)
    >>> result["methods"]["sum"]["n_trials"]
    24
    """

    name = "huang2017"
    main_method = "sum"
    stored_types = (EigenfaceNetwork, WindowSvm)
    uses_intensity = True
    is_slow = True
    predicts_probabilities = False

    grid_search: bool = False
    rules: RuleTable | None = None
    window: float = 1.0
    step: float | None = None
    channels: tuple[str, ...] | None = None
    hertz: tuple[float, float] = (0.0, 50.0)
    signals: tuple[str, ...] | None = None
    reference: str | None = None
    mains: float | tuple[float, ...] | None = LINE_FREQUENCIES
    random_state: int = 0

    def parse_option(self, name: str, value: Any) -> Any:
        if name == "rules" and isinstance(value, str | os.PathLike):
            return fusion_rules.read_rules(value)
        return super().parse_option(name, value)

    def select_used_channels(self, channels: list[str]) -> list[str]:
        return [self.channel_] if self.channel_ in channels else channels

    def build_extractors(self, recorded: Collection[str]) -> dict[str, BaseExtractor]:
        cleaning = Cleaning.from_options(self.channels, self.reference, self.mains)
        eeg = BandPowerExtractor(cleaning, self.window, self.step, taper_fraction=1.0, pooled=False)
        table = TableExtractor("eeg_table", pooled=False)
        return {"face": FaceCropExtractor(FRAME_COUNT), "eeg": eeg, "eeg_table": table}

    def make_example(self, extracted: Mapping[str, Extracted]) -> Example:
        """Under ``eeg``, keep each channel's usable windows of log band power as an array."""
        signals = dict(super().make_example(extracted).signals)
        bands = select_bands(dict(self.spectral_settings_.power_bands), *self.hertz)
        from_table, windows = signals.pop("eeg_table", None), {}
        if (result := signals.pop("eeg", None)) is not None:
            for channel in result.arrays["channels"].tolist():
                names = tuple(f"{channel}_{band}" for band in bands)
                windows[channel] = align_columns(result.tables["power"], names)
        elif (result := from_table) is not None:
            table = result.tables["table"]
            table = replace(table, names=tuple(name.casefold() for name in table.names))
            if not set(bands) <= set(table.names):
                raise InputError(f"huang2017 requires eeg_table columns {', '.join(BANDS)}.")
            power = align_columns(table, tuple(bands))
            windows["table"] = to_decibels(np.where(power > 0, power, np.nan))
        valid = {name: rows[~np.isnan(rows).all(axis=1)] for name, rows in windows.items()}
        retained = {name: rows for name, rows in valid.items() if len(rows)}
        if result is not None and retained:
            signals["eeg"] = Extracted(arrays=retained, usable=result.usable)
        return Example(signals)

    def build_variants(self, recorded: Collection[str]) -> dict[str, Variant]:
        eeg_only = clone(self).set_params(signals=("eeg",))
        used = self.select_inputs(recorded).keys() & {"eeg", "eeg_table"}
        return eeg_only.build_band_variants(None if used else Issue("control_without_eeg", "note"))

    def _get_windows(self, X: Sequence[Example]) -> list[np.ndarray | None]:
        return [_get_arrays(example, "eeg").get(self.channel_) for example in X]

    def fit(self, X: Sequence[Example], y: np.ndarray, intensity: np.ndarray | None = None) -> Self:
        """Fit the emotions ``y`` and, for the production rules, each trial's ``intensity``."""
        y = np.asarray(y, dtype=str)
        self.classes_ = np.unique(y)
        self.spectral_settings_ = DEFAULT_SPECTRAL_SETTINGS
        self.issues_: list[Issue] = []
        crops = _get_standardized_crops(X)
        network = EigenfaceNetwork(random_state=self.random_state)
        if self.grid_search and (rows := _stack_trials(crops, y)):
            images, labels, trial = rows
            network = search_grid(network, images, labels, trial, get_groups(X)[trial])
        self.network_ = _fit_on_trials(network, crops, y)

        counts = Counter(channel for example in X for channel in _get_arrays(example, "eeg"))
        common = [channel for channel, count in counts.items() if count > max(counts.values()) / 2]
        self.channel_ = find_nearest_to_fz(common) if common else ""
        windows = self._get_windows(X)
        self.emotion_svm_ = _fit_on_trials(WindowSvm(), windows, y)
        models = {"face": self.network_, "eeg": self.emotion_svm_}
        self.signals_ = tuple(signal for signal, model in models.items() if model is not None)
        if self.emotion_svm_ is not None:
            self.issues_.append(Issue("single_channel_selected", "note", channel=self.channel_))

        self.intensity_svm_ = None
        if len(self.signals_) == 2 and (issue := self._fit_rules(windows, intensity)):
            self.issues_.append(issue)
        return self

    def _fit_rules(self, windows: list[Any], intensity: np.ndarray | None) -> Issue | None:
        """Fit the intensity classifier, or return the issue that prevents it."""
        classes = self.classes_.tolist()
        spellings = {name.casefold(): name for name in classes}
        rules = self.rules_ = {
            spellings.get(emotion, emotion): tuple(spellings.get(name, name) for name in results)
            for emotion, results in (self.rules or fusion_rules.PAPER_RULES).items()
        }
        if not all(name in rules and set(rules[name]) <= set(classes) for name in classes):
            return Issue("rules_class_mismatch", "note", rule_classes=list(rules), classes=classes)
        if intensity is None or not any(intensity):
            return Issue("rules_without_intensity", "note")
        rated = [part if level else None for part, level in zip(windows, intensity, strict=True)]
        self.intensity_svm_ = _fit_on_trials(WindowSvm(), rated, np.asarray(intensity, dtype=str))
        return Issue("rules_single_intensity", "note") if self.intensity_svm_ is None else None

    def predict_methods(self, X: Sequence[Example]) -> dict[str, Decision]:
        crops, windows = _get_standardized_crops(X), self._get_windows(X)
        face = _predict_trial_scores(self.network_, crops, self.classes_)
        eeg = _predict_trial_scores(self.emotion_svm_, windows, self.classes_)
        methods = {
            "face": Decision.from_scores(fusion_rules.normalize_scores(face), self.classes_),
            "eeg": Decision.from_scores(fusion_rules.normalize_scores(eeg), self.classes_),
        }
        sums, winner = apply_sum_rule(face, eeg)
        methods["sum"] = Decision.from_indices(sums, self.classes_, winner)
        if self.intensity_svm_ is not None:
            levels = self.intensity_svm_.classes_
            level_scores = _predict_trial_scores(self.intensity_svm_, windows, levels)
            intensity = Decision.from_scores(level_scores, levels)
            scores = np.full_like(sums, np.nan)
            pairs = zip(methods["face"].predicted, intensity.predicted, strict=True)
            for row, pair in enumerate(pairs):
                if None not in pair:
                    scores[row] = self.classes_ == apply_production_rule(self.rules_, *pair)
            methods["rules"] = Decision.from_scores(scores, self.classes_)
        return methods

    def describe(self, inputs: Inputs, tables: Mapping[str, Collection[str]]) -> str:
        size = "sizes chosen by grid search" if self.grid_search else "169 components, 200 units"
        sentences = ["The models follow Huang et al. (2017)."]
        if "face" in tables:
            sentences.append(inputs["face"].describe())
            sentences.append(
                f"They were reduced by PCA and classified by one layer of sigmoid units ({size})."
            )
        if "eeg" in tables:
            sentences += [e.describe() for name, e in inputs.items() if name != "face"]
            sentences.append(describe_bands(self.spectral_settings_, self.hertz))
            sentences.append(
                "Those of the one channel nearest Fz went into linear one-against-rest support "
                "vector machines."
            )
        sentences.append("Scores were averaged over each trial and mapped to [0, 1].")
        if len(tables) > 1:
            sentences.append(
                "They were fused by the sum rule and, where the classes allowed, by production "
                "rules over the face's emotion and the EEG's intensity."
            )
        return " ".join(sentences)


def _get_arrays(example: Example, signal: str) -> dict[str, np.ndarray]:
    return example.signals[signal].arrays if signal in example.signals else {}


def _get_standardized_crops(X: Sequence[Example]) -> list[np.ndarray | None]:
    """Standardise each crop, so that the stimulus's light on the face is not a confound."""
    trials = [_get_arrays(example, "face").get("crops") for example in X]
    for index, crops in enumerate(trials):
        if crops is not None:
            pixels = crops.reshape(len(crops), -1).astype(np.float32)
            pixels -= pixels.mean(axis=1, keepdims=True)
            trials[index] = pixels / (pixels.std(axis=1, keepdims=True) + 1)
    return trials


def _stack_trials(parts: Sequence[Any], labels: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """Stack trials' rows, with their labels and trials, if they hold at least two classes."""
    trials = [index for index, part in enumerate(parts) if part is not None]
    if len(set(labels[trials])) < 2:
        return None
    trial = np.repeat(trials, [len(parts[index]) for index in trials])
    return np.concatenate([parts[index] for index in trials]), labels[trial], trial


def _fit_on_trials(model: Any, parts: Sequence[Any], labels: np.ndarray) -> Any:
    rows = _stack_trials(parts, labels)
    return None if rows is None else model.fit(*rows[:2])


def _predict_trial_scores(model: Any, parts: Sequence[Any], classes: np.ndarray) -> np.ndarray:
    """Average a model's scores over each trial. An unseen class gets the lowest score."""
    scores = np.full((len(parts), len(classes)), np.nan)
    for row, part in enumerate(parts):
        if model is not None and part is not None:
            mean = model.class_scores(part).mean(axis=0)
            scores[row] = mean.min() - 1e-6
            scores[row, np.searchsorted(classes, model.classes_)] = mean
    return scores
