"""Predict each second of recordings of any length, with bounded memory."""

from dataclasses import replace
from itertools import batched

import numpy as np

from mienwave.eeg.signal_properties import SignalPropertyEstimator
from mienwave.errors import InputError, emit_warning
from mienwave.extraction.base import (
    ElectrodeStream,
    get_face_settings,
    get_stream_column,
    iter_streams,
)
from mienwave.extraction.sources import RecordingSource, get_stream_channels
from mienwave.io.eeg.recording import EegRecording
from mienwave.io.files import PathLike
from mienwave.io.samples import Eeg
from mienwave.issues import Issue
from mienwave.models.inference import SPAN_S, Model, Prediction, get_prediction_times
from mienwave.models.requirements import normalize_names
from mienwave.progress import track_progress
from mienwave.study.trials import TrialStreams
from mienwave.text import format_list

#: The number of windows predicted at once, which bounds the features in memory.
_BATCH_SIZE = 120
#: The usable seconds of EEG from which its reference, passband and level are estimated.
_PROBE_DURATION_S = 60


class _ValidatedSource(RecordingSource):
    """Recordings that were checked against a model. A rejected stream reads as None."""

    def validate_for(self, model: Model, *, eeg_only: bool) -> dict[str, Issue]:
        """Drop the streams that ``model`` rejects, and return the issues by column."""
        self._requirements, self._estimator = model.requirements, SignalPropertyEstimator()
        self.streams, rejections = model.requirements.validate_streams(self.streams)
        streams = iter_streams(*model.inputs.values())
        if not self.recording or not any(isinstance(s, ElectrodeStream) for s in streams):
            return rejections
        if issue := self._validate_eeg(model, self.recording, eeg_only):
            rejections["eeg"], self.channels["eeg"] = issue, ()
        return rejections

    def _validate_eeg(self, model: Model, recording: EegRecording, eeg_only: bool) -> Issue | None:
        # The model may use channels that the reader does not classify as electrodes.
        configured = model.configured_channels
        known = {*model.requirements.electrodes, *model.requirements.recorded}
        requested, others = normalize_names(configured), (*recording.ignored, *recording.peripheral)
        extra = [name for name in others if name in known or normalize_names([name]) & requested]
        if issue := model.check_channels([*recording.channels, *extra], eeg_only=eeg_only):
            return issue
        stream = ElectrodeStream(tuple(dict.fromkeys([*configured, *extra])))
        channels = self.channels["eeg"] = get_stream_channels(stream, recording)
        # Sample the whole recording, so that one noisy minute does not decide.
        starts = np.arange(self.origin_s, recording.duration, SPAN_S)
        for start in np.random.default_rng(0).permutation(starts).tolist():
            self._estimator.add_samples(recording.read(start, start + SPAN_S, channels))
            if self._estimator.seconds >= _PROBE_DURATION_S:
                break
        header = {"eeg": recording.read(0, 0, channels)}
        return model.requirements.validate_streams(header, self._estimator)[1].get("eeg")

    def read_eeg(self, stream: str | ElectrodeStream, start_s: float, stop_s: float) -> Eeg | None:
        eeg = super().read_eeg(stream, start_s, stop_s)
        if isinstance(stream, str):
            return eeg
        return self._requirements.validate_streams({"eeg": eeg}, self._estimator)[0]["eeg"]


def predict_recordings(
    model: Model, signals: TrialStreams, sync: PathLike | None = None
) -> list[Prediction]:
    """Validate ``signals`` against ``model``, and predict each second until the longest ends."""
    if sync is not None:
        from mienwave.alignment.recording import synchronise_signals  # It imports scipy.signal.

        settings = get_face_settings(model.inputs)
        person = signals.get_option("person") or "largest"
        signals = synchronise_signals(signals, sync, settings and replace(settings, person=person))
    streams = dict.fromkeys(iter_streams(*model.inputs.values()))
    columns = dict.fromkeys(map(get_stream_column, streams))
    if not (used := signals.recordings.keys() & columns):
        raise InputError(f"The model was trained only on {format_list(columns)}. Pass that signal.")
    for column in signals.recordings.keys() - columns:
        emit_warning(Issue("model_ignores_signal", column=column))
    source = _ValidatedSource.from_trial(signals, streams)
    for issue in source.issues:
        emit_warning(issue)
    rejections = source.validate_for(model, eeg_only=len(used) == 1)
    if not (stops := get_prediction_times(source.duration_s).tolist()):
        raise InputError("The recordings last under a second from their start. Pass longer ones.")
    for issue in rejections.values():
        emit_warning(issue)
    predictions = []
    for batch in track_progress(list(batched(stops, _BATCH_SIZE, strict=False)), "Predicting"):
        predictions += model.predict_windows(source, batch, rejections=rejections)
    if all(prediction.used == "none" for prediction in predictions):
        emit_warning(Issue("no_prediction"))
    return predictions
