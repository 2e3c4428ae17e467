"""Predict emotion over time with a saved model."""

import math
import os
from pathlib import Path
from typing import Any

import pandas as pd

from mienwave.eeg.cleaning import as_names
from mienwave.errors import InputError
from mienwave.io.files import PathLike, check_output, write_csv
from mienwave.io.video.options import parse_person
from mienwave.models.inference import Model, as_model
from mienwave.models.prediction import predict_recordings
from mienwave.recordings.eeg import list_source_files
from mienwave.study.epochs import is_mne_object
from mienwave.study.trials import TABLE_COLUMN_SUFFIX, InMemoryRecording, TrialStreams


def predict(
    model: PathLike | Model,
    output: PathLike | None = None,
    *,
    eeg: Any = None,
    video: PathLike | None = None,
    eeg_table: PathLike | None = None,
    face_table: PathLike | None = None,
    eeg_start: float = 0.0,
    video_start: float = 0.0,
    sync: PathLike | None = None,
    person: str = "largest",
    true_fps: float | None = None,
    sfreq: float | None = None,
    unit: str | None = None,
    board: str | None = None,
    rename: Any = None,
    channels: Any = None,
    **extra_tables: Any,
) -> pd.DataFrame:
    """Predict each second from the preceding four, until the longest signal ends.

    Each recording is first conformed to the model's training data. One that cannot be, such as EEG
    with a narrower passband, is not used, and a ``DataWarning`` gives the reason.

    Parameters
    ----------
    model : path or Model
    output : path, optional
        A CSV file to write.
    eeg : path or mne.io.Raw, optional
    video, eeg_table, face_table : path, optional
    eeg_start, video_start : float
        The time in each recording, in seconds, that is time zero of the result.
    sync : "blinks" or path, optional
        In place of ``video_start``: align the video as ``align`` does, or by a ``sync`` table.
    person : str
        Which face to track, as in ``faces``.
    true_fps, sfreq, unit, board : optional
        Metadata that a file lacks, as in the trial table's columns.
    rename : str or sequence of str, optional
        New names for the electrodes, in order.
    channels : str or sequence of str, optional
        Use only these electrodes.
    **extra_tables
        A further signal's ``<name>_table``, and its ``<name>_start`` if not on the EEG's clock.

    Returns
    -------
    DataFrame
        ``time``, ``emotion``, ``used``, and a score for each class.

    Examples
    --------
    >>> table = mienwave.predict("my.model", eeg="anna.edf", video="anna.mp4", video_start=0.9)
    >>> sorted(table["emotion"].dropna().unique())
    ['happiness', 'sadness']
    """
    parse_person(person)
    signals = TrialStreams.from_columns(
        eeg=InMemoryRecording(eeg, "The EEG") if is_mne_object(eeg) else _to_path(eeg),
        video=_to_path(video),
        eeg_table=_to_path(eeg_table),
        face_table=_to_path(face_table),
        eeg_start=eeg_start,
        video_start=video_start,
        person=person,
        true_fps=true_fps,
        sfreq=sfreq,
        unit=unit,
        board=board,
        channels=rename and ",".join(as_names(rename) or ()),
        **_parse_extra_tables(extra_tables),
    )
    if not signals.recordings:
        raise InputError("There is nothing to predict from. Pass eeg, video or a feature table.")
    if not all(0 <= start < math.inf for start in (eeg_start, video_start)):
        raise InputError(
            f"eeg_start and video_start must be >= 0 seconds; got {eeg_start} and {video_start}."
        )
    if output is not None:
        inputs = [model, sync, *signals.recordings.values(), *list_source_files(eeg)]
        check_output(output, inputs, kind="answers")
    predictions = predict_recordings(as_model(model).with_channels(channels), signals, sync)
    table = pd.DataFrame([prediction.to_row() for prediction in predictions])
    if output is not None:
        write_csv(table, output)
    return table


def _to_path(source: Any) -> Path | None:
    if source is not None and not isinstance(source, str | os.PathLike):
        raise InputError(f"A recording must be a path or mne.io.Raw, not {type(source).__name__}.")
    return None if source is None else Path(source)


def _parse_extra_tables(options: dict[str, Any]) -> dict[str, Any]:
    paths = {k: _to_path(v) for k, v in options.items() if k.endswith(TABLE_COLUMN_SUFFIX)}
    start_keys = {name.removesuffix(TABLE_COLUMN_SUFFIX) + "_start" for name in paths}
    if unknown := options.keys() - paths.keys() - start_keys:
        raise InputError(f"predict has no option {min(unknown)!r}. Pass a table as <name>_table.")
    return options | paths
