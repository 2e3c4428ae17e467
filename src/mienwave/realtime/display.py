"""Compute each second's output row, and the state that the live page displays for it."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mienwave.eeg.signal_properties import SignalPropertyEstimator
from mienwave.eeg.spectrum import BANDS, to_decibels
from mienwave.errors import emit_warning
from mienwave.extraction.base import Features, Inputs
from mienwave.extraction.derived import list_derived_measures
from mienwave.extraction.feature_set import extract_features
from mienwave.extraction.segments import WindowSegmenter
from mienwave.face.blinks import SEARCH_RADIUS_S, find_blinks
from mienwave.labels import EXPRESSIONS
from mienwave.models.inference import SPAN_S, Model, Prediction
from mienwave.realtime import monitor
from mienwave.realtime.buffer import SignalBuffer
from mienwave.realtime.measures import MeanBandPowerExtractor, MeanExpressionExtractor
from mienwave.realtime.sources import get_source_kinds
from mienwave.text import format_list, format_method_name, to_sentence_case

Row = dict[str, Any]
Panel = dict[str, Any]

CHART_SECONDS = 60


@dataclass
class DisplayState:
    """The live page's content for the second that ends at ``time``."""

    time: float
    headline: str
    detail: str
    signals: list[dict[str, str]] = field(default_factory=list)  # The status of each model input.
    panels: dict[str, Panel] = field(default_factory=dict)
    blinks: dict[str, float] | None = None


def format_prediction(prediction: object) -> str:
    """Format a class as is, and a rating with three significant digits."""
    if isinstance(prediction, float):
        return np.format_float_positional(prediction, 3, fractional=False, trim="-")
    return "" if prediction is None else str(prediction)


def _build_panel(label: str, values: dict[str, Any], limits: Any = (0, 1)) -> Panel:
    """Describe one chart. With ``limits=None``, its axis is scaled to the values."""
    finite = {k: None if v is None or not math.isfinite(v) else float(v) for k, v in values.items()}
    return {"label": label or "no prediction", "values": finite, "limits": limits}


class LivePredictor:
    """Predicts from the last ``SPAN_S`` seconds of a buffer."""

    def __init__(self, model: Model) -> None:
        self._model, self._sources = model, get_source_kinds(model)
        self._target = str(model.about.get("target", "emotion"))
        self._last_prediction: Prediction | None = None
        self._estimator, self._was_rejected = SignalPropertyEstimator(), False

    def __call__(self, buffer: SignalBuffer, time: float) -> tuple[Row, DisplayState]:
        start = time - SPAN_S - 1
        if (eeg := buffer.get_eeg(start, time)) is not None:
            self._estimator.add_samples(eeg.crop(time - 1, time))
        faces = buffer.get_faces(start, time)
        prediction = self._model.predict_window(eeg, faces, stop=time, estimator=self._estimator)
        if prediction.rejections and not self._was_rejected:
            emit_warning(prediction.rejections["eeg"])
        self._was_rejected = bool(prediction.rejections)
        signals = [self._get_signal_status(signal, prediction, buffer) for signal in self._sources]
        headline, detail = self._format_headline(prediction), self._format_detail(prediction)
        panels = self._build_panels(prediction, buffer)
        if prediction.emotion is not None:
            self._last_prediction = prediction
        return prediction.to_row(), DisplayState(time, headline, detail, signals, panels)

    def _format_headline(self, prediction: Prediction) -> str:
        if prediction.emotion is None:
            return "No prediction"
        label = format_prediction(prediction.emotion)
        is_emotion = self._target in ("emotion", "expression", "quadrant")
        return label if is_emotion else f"{self._target}: {label}"

    def _format_detail(self, prediction: Prediction) -> str:
        parts = []
        if prediction.emotion is None and self._model.recipe.uses_markers:
            parts.append("this model predicts only at expression onsets")
            if last := self._last_prediction:
                elapsed_s = prediction.time - last.time
                parts.append(f"last: {self._format_headline(last)}, {elapsed_s:.0f} s ago")
        elif prediction.emotion is None:
            parts.append("no signal that the model uses is usable")
        elif self._model.recipe.uses_markers:
            parts.append("from the EEG before an expression")
        else:
            used = [signal for signal in self._sources if _has_prediction(prediction, signal)]
            parts.append(f"from {format_list(map(format_method_name, used or self._sources))}")
        if not self._model.classes:
            scale = self._model.about.get("scale")
            parts.append(f"on a scale of {scale[0]:g} to {scale[1]:g}" if scale else "a rating")
        if self._model.about.get("simulated"):
            parts.append("model trained on simulated data")
        return " · ".join(parts)

    def _get_signal_status(
        self, signal: str, prediction: Prediction, buffer: SignalBuffer
    ) -> dict[str, str]:
        """Return whether ``signal`` contributed to ``prediction``, or the reason it did not."""
        kinds = [kind for kind in buffer.acquisition.feeds if kind in self._sources[signal]]
        if not kinds:
            level, status = "", "no source"
        elif _has_prediction(prediction, signal):
            level, status = "ok", "used"
        elif issue := prediction.rejections.get(kinds[0]):
            level, status = "error", f"differs from the training data. {issue.message}"
        elif (state := buffer.acquisition.feeds[kinds[0]].state) != "live":
            level, status = "error" if state == "lost" else "", state
        elif self._model.recipe.uses_markers and prediction.emotion is not None:
            level, status = "ok", "provided the onset"
        elif self._model.recipe.uses_markers and monitor.measure_quality(buffer)[kinds[0]] > 0:
            level, status = "ok", "waiting for an expression"
        else:
            level, status = "warning", "not usable"
        return {"level": level, "text": f"{to_sentence_case(format_method_name(signal))}: {status}"}

    def _build_panels(self, prediction: Prediction, buffer: SignalBuffer) -> dict[str, Panel]:
        """Return a chart for each signal that has a source, and for their fusions."""
        feeds = buffer.acquisition.feeds.keys()
        available = [name for name, kinds in self._sources.items() if kinds & feeds]
        unavailable = self._sources.keys() - available
        methods = {k: output for k, output in prediction.methods.items() if k not in unavailable}
        if len(available) == 1:
            methods = {available[0]: (prediction.emotion, prediction.scores)}
        panels = {}
        for name, (output, scores) in methods.items():
            rating = ({self._target: output}, self._model.about.get("scale"))
            chart = (scores, (0, 1)) if self._model.classes else rating
            title = to_sentence_case(format_method_name(name))
            panels[title] = _build_panel(format_prediction(output), *chart)
        return panels


def _has_prediction(prediction: Prediction, signal: str) -> bool:
    return signal in prediction.methods and prediction.methods[signal][0] is not None


def _get_values(features: Features, signal: str, table: str, names: Iterable[str]) -> Row:
    """Return the single row of a table by column name, with NaN if it is missing."""
    if signal not in features or not features[signal].usable:
        return dict.fromkeys(names, math.nan)
    return dict(zip(names, features[signal].tables[table].values[0].tolist(), strict=True))


def measure_signals(buffer: SignalBuffer, time: float) -> tuple[Row, DisplayState]:
    """Return the mean expression scores, band power and derived measures of the last second."""
    face_measures, eeg_measures = map(list_derived_measures, ("face", "eeg"))
    extractors: Inputs = {
        "face": MeanExpressionExtractor(face_measures),
        "eeg": MeanBandPowerExtractor(eeg_measures),
    }
    segment = buffer.get_segment(time - 1, time)
    (features,) = extract_features(segment, WindowSegmenter(1.0, [time]), extractors)
    row: Row = {"time": time}
    derived: Row = {}
    state = DisplayState(time, "Band power", "no model is loaded")
    if buffer.acquisition.video:
        scores = _get_values(features, "face", "scores", EXPRESSIONS)
        has_face = "face" in features and features["face"].usable
        expression = max(scores, key=scores.__getitem__) if has_face else None
        row |= {"expression": expression} | scores
        derived |= _get_values(features, "face", "derived", face_measures)
        state.headline = expression or ("No face" if "face" in features else "No video")
        state.detail = "the face’s expression; no emotion model is loaded"
        state.panels["Expression"] = _build_panel(format_prediction(expression), scores)
    if headset := buffer.acquisition.headset:
        row |= (power := _get_values(features, "eeg", "power", BANDS))
        derived |= _get_values(features, "eeg", "derived", eeg_measures)
        label = "no electrode with good contact" if "eeg" in features else "no EEG"
        if "eeg" in features and (fraction := features["eeg"].usable):
            count = len(headset.channels)
            label = f"dB over 1 µV², {round(fraction * count)} of {count} electrodes"
        levels_db = dict(zip(BANDS, to_decibels(np.array([*power.values()])), strict=True))
        state.panels["Band power"] = _build_panel(label, levels_db, limits=None)
    return row | derived, state


class BlinkCounter:
    """Counts the blinks of the last minute, and the seconds in which the eyes were visible."""

    def __init__(self) -> None:
        self._history: deque[tuple[int, float]] = deque(maxlen=CHART_SECONDS)

    def update_count(self, buffer: SignalBuffer, time: float) -> dict[str, float] | None:
        """Add the latest second whose blinks are complete by ``time``, and return the totals."""
        stop = time - 2 * SEARCH_RADIUS_S
        track = buffer.get_faces(stop - 1 - 2 * SEARCH_RADIUS_S, time)
        if track is None or track.movements is None:
            self._history.append((0, 0.0))
        else:
            blinks = find_blinks(track)
            count = int(((stop - 1 <= blinks.time) & (blinks.time < stop)).sum())
            visible_s = float(np.diff(blinks.valid_intervals.clip(stop - 1, stop)).sum())
            self._history.append((count, visible_s))
        count, observed_s = map(sum, zip(*self._history, strict=True))
        return {"count": count, "seconds": round(observed_s)} if observed_s >= 1 else None
