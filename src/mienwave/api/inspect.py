"""Describe a recording, a study or a model, with its issues."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from mienwave.errors import InputError
from mienwave.inspection.files import inspect_model, inspect_recording, inspect_video
from mienwave.inspection.source_kinds import detect_source_kind
from mienwave.inspection.studies import draft_study, inspect_study
from mienwave.inspection.summary import Summary
from mienwave.io.files import PathLike
from mienwave.study.events import EventSelection, EventSpec
from mienwave.study.trials import Study

if TYPE_CHECKING:
    from mne import BaseEpochs
    from mne.io import BaseRaw

    from mienwave.models.inference import Model


def inspect(
    source: PathLike | BaseRaw | BaseEpochs | pd.DataFrame | Study | Model,
    *,
    plot: PathLike | None = None,
    draft: PathLike | None = None,
    events: EventSpec | None = None,
    label: str | None = None,
    duration: float | None = None,
    log: str | None = None,
    check_timing: bool = False,
    jobs: int | None = None,
    true_fps: float | None = None,
    sfreq: float | None = None,
    unit: str | None = None,
    board: str | None = None,
    rename: Sequence[str] | str | None = None,
    channels: Sequence[str] | str | None = None,
    event_offset: float = 0.0,
) -> Summary:
    """Describe EEG, a video, a feature table, a study, a directory of recordings, or a model.

    Parameters
    ----------
    source : path, mne.io.Raw, mne.Epochs, DataFrame or Study
    plot : path, optional
        For EEG: a PNG, SVG or PDF file to plot it in.
    draft : path, optional
        For a directory: a new trial table to write, with a row for each recording in it.
    events, label, duration : optional
        For a directory: which triggers or BIDS events are trials, which column of the logs or of
        ``events.tsv`` holds their emotion, and how many seconds they last. See ``load_study``.
    log : str, optional
        With ``events``: a pattern for the stimulus program's logs, such as ``"data/*.csv"``.
    check_timing : bool
        For a study: decode its videos, and add ``timing``, with each subject's lag between the
        blinks in the face and those in the EEG.
    jobs : int, optional
        CPU cores for ``check_timing``, and for ``sync`` = ``blinks``; all by default.
    true_fps : float, optional
        For a face table: its video's frame rate.
    sfreq, unit, board, rename, channels, event_offset
        For EEG: metadata that the file omits, and the channels to use. See ``open_eeg``.

    Returns
    -------
    dict
        ``kind`` (``eeg``, ``video``, ``features``, ``study``, ``draft`` or ``model``), the
        properties of that kind, ``issues`` (records with ``code``, ``severity`` and ``message``),
        and ``problems`` (the same issues as sentences).

    Examples
    --------
    >>> mienwave.inspect("anna.edf")["events"][0]
    {'onset': 11.0, 'name': '12'}

    Draft a row for each trigger, with the logs' ratings, and validate the resulting study:

    >>> options = {"events": "11=happiness,12=sadness", "log": "lab/*/*_log.csv", "duration": 6}
    >>> summary = mienwave.inspect("lab", draft="lab/trials.csv", **options)
    >>> mienwave.inspect("lab")["classes"]
    {'sadness': 3, 'happiness': 3}
    """
    kind = detect_source_kind(source)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if draft is not None and not (path and path.is_dir()):
        raise InputError("draft requires source to be the directory of the recordings.")
    if kind == "model":
        return inspect_model(source)
    options: dict[str, Any] = {"sfreq": sfreq, "unit": unit, "board": board, "rename": rename}
    options |= {"channels": channels, "event_offset": event_offset or None, "plot": plot}
    options = {name: value for name, value in options.items() if value is not None}
    if options and kind in ("study", "video"):
        raise InputError(
            f"{', '.join(options)}: only for one EEG recording. Give that file; a study has reader "
            "options as columns of its trial table."
        )
    if true_fps is not None and kind != "table":
        raise InputError("true_fps is for one face table. In a study, it is a column.")
    if check_timing and (kind != "study" or draft is not None):
        raise InputError("check_timing is for a study. For one pair of files, use mienwave align.")
    selection = EventSelection.from_options(events, label, duration, log)
    if path and draft is not None:
        return draft_study(path, Path(draft), selection)
    if kind == "study" or selection:
        return inspect_study(source, selection, check_timing, jobs)
    if path and kind == "video":
        return inspect_video(path)
    return inspect_recording(source, true_fps=true_fps, **options)
