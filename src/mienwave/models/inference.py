"""``Model``: a fitted recipe that can be saved, loaded, and applied to sliding windows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any

import numpy as np

import mienwave
from mienwave.eeg.cleaning import Cleaning, as_names
from mienwave.eeg.covariance import SpectralSettings
from mienwave.eeg.signal_properties import SignalPropertyEstimator
from mienwave.errors import InputError, emit_warning
from mienwave.extraction import marker_windows
from mienwave.extraction.band_power import BandPowerExtractor
from mienwave.extraction.base import ElectrodeStream, Inputs, get_face_settings, iter_streams
from mienwave.extraction.face import ExpressionExtractor, FaceCropExtractor
from mienwave.extraction.feature_set import extract_features
from mienwave.extraction.raw_windows import RawWindowExtractor
from mienwave.extraction.segments import Segment, StreamProvider, WindowSegmenter
from mienwave.extraction.tables import TableExtractor
from mienwave.face.dynamics import DynamicsSettings
from mienwave.face.markers import MarkerRule
from mienwave.face.track import FaceSettings, FaceTrack, get_network_path
from mienwave.io.files import PathLike, check_input_file
from mienwave.io.samples import Eeg
from mienwave.issues import Issue
from mienwave.models import storage
from mienwave.models.migration import MIGRATIONS
from mienwave.models.provenance import TrainingProvenance
from mienwave.models.recipe import Decision, Recipe
from mienwave.models.registry import RECIPES, get_recipe_class
from mienwave.models.requirements import ColumnRanges, InputRequirements, ValidatingExtractor
from mienwave.models.temperature import rescale_decisions
from mienwave.preprocessing.reference import get_channel_indices
from mienwave.study.trials import get_signal_name

SPAN_S = 4.0
#: The extractors, and their parts, that a model file may name.
EXTRACTOR_TYPES = (
    *(ExpressionExtractor, FaceCropExtractor, BandPowerExtractor, RawWindowExtractor),
    *(TableExtractor, marker_windows.OnsetExtractor),
    *(marker_windows.FilteredWindowExtractor, marker_windows.SpectralWindowExtractor),
    *(Cleaning, FaceSettings, MarkerRule, SpectralSettings, DynamicsSettings),
)
_BUILTIN_TYPES = (*EXTRACTOR_TYPES, InputRequirements, ColumnRanges, TrainingProvenance)


@dataclass(frozen=True)
class Prediction:
    """A model's prediction for the window that ends at ``time``."""

    time: float
    emotion: Any  # A class or a rating; None without a usable signal.
    used: str  # The signals joined by "+"; "none"; or "both" for those of a model with two.
    scores: dict[str, float]  # NaN without a usable signal.
    methods: dict[str, tuple[Any, dict[str, float]]]  # Each method's emotion and scores.
    rejections: dict[str, Issue] = field(default_factory=dict)  # By trial-table column.

    def to_row(self) -> dict[str, Any]:
        fixed = {"time": self.time, "emotion": self.emotion, "used": self.used}
        return fixed | {get_score_column(name, fixed): score for name, score in self.scores.items()}


def get_score_column(label: str, reserved: Any) -> str:
    """Return the name of a class's score column, prefixed if ``label`` is in ``reserved``."""
    return f"score_{label}" if label in reserved else label


@dataclass(frozen=True)
class Model:
    """A fitted recipe, with its extractors and its requirements on new recordings.

    ``train`` and ``load_model`` return one. ``predict``, ``live``, ``experiment``, ``evaluate``,
    ``inspect`` and ``train`` take it, or its file.

    Attributes
    ----------
    recipe : Recipe
    inputs : mapping of str to Extractor
        The extractors for new recordings, exactly as in training.
    about : dict
        Training metadata: ``target``, ``scale``, ``subjects``, ``n_trials``, ``simulated``
        and more. ``expected`` holds each method's scores on held-out windows.
    requirements : InputRequirements
        The electrodes, reference, passband, scale and table columns of its training data.
    inverse_temperatures : dict of str to float
        The factors that calibrate each method for windows of four seconds.
    provenance : TrainingProvenance or None
        The recordings that it was trained on. A model of format 1 does not store them.

    Examples
    --------
    >>> model = mienwave.train("my-study")
    >>> model.classes
    ('happiness', 'sadness')
    >>> model.about["expected"]["fused"]["balanced_accuracy"] > 0.5
    True
    """

    recipe: Recipe
    inputs: Inputs
    about: dict[str, Any] = field(default_factory=dict)
    requirements: InputRequirements = field(default_factory=InputRequirements, repr=False)
    inverse_temperatures: dict[str, float] = field(default_factory=dict, repr=False)
    provenance: TrainingProvenance | None = field(default=None, repr=False)

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that it predicts; empty if it predicts a rating."""
        return tuple(self.recipe.classes_.tolist())

    @property
    def signals(self) -> tuple[str, ...]:
        """The signals that the model can use."""
        return tuple(dict.fromkeys(map(get_signal_name, self.inputs)))

    @property
    def face_settings(self) -> FaceSettings | None:
        """The settings that read every frame of a video for this model, if it uses video."""
        settings = get_face_settings(self.inputs)
        return settings and replace(settings, fps=None)

    def with_channels(self, channels: str | Sequence[str] | None) -> Model:
        """Return the model restricted to ``channels``, which are selected after referencing."""
        if (names := as_names(channels)) is None:
            return self
        inputs = {key: e.with_preprocessing(channels=names) for key, e in self.inputs.items()}
        return replace(self, inputs=inputs, requirements=replace(self.requirements, selected=names))

    def build_validating_inputs(self, *, check_ranges: bool = True) -> Inputs:
        """Return the inputs for another study, which validate each of its trials first."""
        checks = self.requirements, check_ranges
        return {name: ValidatingExtractor(e, *checks) for name, e in self.inputs.items()}

    def reject_training_options(self, settings: Mapping[str, Any], **flags: bool) -> None:
        """Raise ``InputError`` for any option that applies only to an unfitted recipe."""
        flags["continuous"] = flags.get("continuous", False) and bool(self.classes)
        names = [name for name, value in settings.items() if value is not None]
        if names := [name for name, is_set in flags.items() if is_set] + names:
            raise InputError(
                f"A saved model is used as it was trained, so the option {names[0]!r} does not "
                "apply. Omit it."
            )

    @property
    def configured_channels(self) -> list[str]:
        """The channels named in ``channels`` or ``reference``, which a recording must have."""
        streams = iter_streams(*self.inputs.values())
        return [n for s in streams if isinstance(s, ElectrodeStream) for n in s.extra_channels]

    def check_channels(self, channels: Sequence[str], *, eeg_only: bool) -> Issue | None:
        """Return the issue that rejects EEG with ``channels``, or warn of imputed electrodes.

        Raises ``InputError`` if a configured channel is missing, or if the EEG is the only signal
        (``eeg_only``) and has none of the model's electrodes.
        """
        missing = self.requirements.list_missing_electrodes(channels)
        if issue := self.requirements.find_channel_mismatch(channels):
            if eeg_only and len(missing) == len(self.requirements.electrodes):
                raise InputError(issue.message, [issue])
            return issue
        try:
            get_channel_indices(channels, self.configured_channels)
        except InputError as error:
            raise InputError(f"{error} Use --rename to rename its electrodes.") from None
        if missing:
            emit_warning(Issue("model_electrodes_imputed", missing=missing))
        return None

    def predict_window(
        self,
        eeg: Eeg | None,
        track: FaceTrack | None,
        *,
        stop: float,
        span: float = SPAN_S,
        estimator: SignalPropertyEstimator | None = None,
    ) -> Prediction:
        """Validate the EEG, and predict from the ``span`` seconds before ``stop``.

        Both signals are on one clock. ``estimator`` may have seen more of the EEG than ``eeg``.
        """
        streams, rejections = {"eeg": eeg, "video": track}, dict[str, Issue]()
        if any(extractor.preprocessing for extractor in self.inputs.values()):
            streams, rejections = self.requirements.validate_streams(streams, estimator)
        return self.predict_windows(Segment(streams), [stop], span, rejections)[0]

    def predict_windows(
        self,
        source: StreamProvider,
        stops: Sequence[float],
        span: float = SPAN_S,
        rejections: dict[str, Issue] | None = None,
    ) -> list[Prediction]:
        """Predict from the ``span`` seconds before each of ``stops`` in a validated ``source``."""
        extracted = list(extract_features(source, WindowSegmenter(span, stops), self.inputs))
        rejections = rejections or {}
        expected_count = len(self.inputs) - len(rejections)
        if self.recipe.uses_markers and any(len(item) < expected_count for item in extracted):
            emit_warning(Issue("model_requires_video", recipe=self.recipe.name))
        examples = [self.recipe.make_example(item) for item in extracted]
        decisions = self.recipe.predict_methods(examples) if examples else {}
        if span <= SPAN_S:
            decisions = rescale_decisions(self.recipe, decisions, self.inverse_temperatures)
        classes, signal_names = self.classes, self.signals
        by_method = {name: _list_outputs(decision, classes) for name, decision in decisions.items()}
        predictions = []
        for row, stop in enumerate(stops):
            methods = {name: outputs[row] for name, outputs in by_method.items()}
            used = [s for s in signal_names if s in methods and methods[s][0] is not None]
            emotion, scores = methods[self.recipe.main_method]
            label = "both" if len(used) == len(signal_names) == 2 else "+".join(used) or "none"
            predictions.append(Prediction(float(stop), emotion, label, scores, methods, rejections))
        return predictions

    def save(self, path: PathLike) -> None:
        """Write the model to a file that ``load_model`` opens.

        Parameters
        ----------
        path : path

        Examples
        --------
        >>> model = mienwave.train("my-study")
        >>> model.save("new.model")
        >>> mienwave.load_model("new.model").classes == model.classes
        True
        """
        _check_savable_types(self.recipe, self.inputs)
        content = {"version": mienwave.__version__, **vars(self), "inputs": dict(self.inputs)}
        types = [type(self.recipe), *self.recipe.stored_types, *_BUILTIN_TYPES]
        storage.save_archive(content, path, types)


def _list_outputs(decision: Decision, classes: Sequence[str]) -> list[tuple[Any, dict[str, float]]]:
    """Return each window's prediction, or None, and its scores by class."""
    scores = (dict(zip(classes, row, strict=True)) for row in decision.scores.round(6).tolist())
    rows = zip(decision.predicted, decision.has_prediction, scores, strict=True)
    return [(label if valid else None, by_class) for label, valid, by_class in rows]


def check_savable(recipe: Recipe, inputs: Inputs, *, ratings: bool) -> None:
    """Raise ``InputError``, before fitting, for any part that could be saved only as code."""
    _check_savable_types(recipe, inputs)
    for estimator in recipe.get_custom_estimators():
        from mienwave.models.estimator_storage import check_storable

        check_storable(estimator, ratings=ratings)


def _check_savable_types(recipe: Recipe, inputs: Inputs) -> None:
    if recipe.name not in RECIPES or type(recipe) is not get_recipe_class(recipe.name):
        raise InputError(f"Only these recipes can be saved: {', '.join(RECIPES)}.")
    if custom := [name for name, item in inputs.items() if type(item) not in EXTRACTOR_TYPES]:
        raise InputError(
            f"The extractor {custom[0]!r} is custom code, which a model file cannot hold. "
            f"Keep the model in memory, or write its features for a column {custom[0]}_table."
        )


def get_prediction_times(duration: float) -> np.ndarray:
    """Return the times of the predictions for ``duration`` seconds: one per second."""
    return np.arange(1.0, duration + 1e-3)


def _resolve_type(name: str) -> type:
    """Return a class that a model file may name. Recipes are imported lazily, in order."""
    recipe_types = (t for cls in map(get_recipe_class, RECIPES) for t in (cls, *cls.stored_types))
    for cls in chain(_BUILTIN_TYPES, recipe_types):
        if cls.__name__ == name:
            return cls
    raise KeyError(name)


def as_model(model: PathLike | Model) -> Model:
    if not isinstance(model, Model | str | os.PathLike):
        raise InputError(f"model must be a path or a Model, not {type(model).__name__}.")
    return model if isinstance(model, Model) else load_model(model)


def load_model(path: PathLike) -> Model:
    """Open a file that ``train`` wrote, with this or any earlier version. No code in it is run.

    Parameters
    ----------
    path : path

    Returns
    -------
    Model

    Examples
    --------
    >>> mienwave.load_model("my.model").classes
    ('happiness', 'sadness')
    """
    content = storage.load_archive(check_input_file(path), _resolve_type, MIGRATIONS)
    match content:
        case {"recipe": Recipe() as recipe, "inputs": dict(), "requirements": InputRequirements()}:
            if settings := get_face_settings(content["inputs"]):
                get_network_path(settings.network)
            if "classes_" in vars(recipe):
                names = content.keys() & {f.name for f in fields(Model)}
                return Model(**{name: content[name] for name in names})
    raise InputError(f"{path} holds no fitted recipe. Make a model with 'mienwave train'.")
