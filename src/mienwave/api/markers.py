"""Find the onsets of expressions, blinks or a movement, and cut the EEG at each into MNE epochs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from mienwave.errors import InputError, check_choice, emit_warning
from mienwave.extraction.marker_epochs import extract_marker_epochs
from mienwave.extraction.marker_set import (
    MarkerSet,
    build_marker_table,
    find_event_time,
    read_face_tables,
    synchronize_markers,
    warn_no_markers,
)
from mienwave.face.markers import MARKER_EVENTS, MarkerRule, check_window
from mienwave.io.files import PathLike, check_output, write_atomically, write_csv
from mienwave.recordings.eeg import list_source_files, open_eeg

if TYPE_CHECKING:
    import mne

_SUFFIXES = {
    "epochs": ("-epo.fif", "_epo.fif", "-epo.fif.gz", "_epo.fif.gz"),
    "annotations": ("-annot.fif", "_annot.fif", ".txt"),
    "events": (".tsv",),
}


def markers(
    video: PathLike | pd.DataFrame,
    *,
    output: PathLike | None = None,
    eeg: PathLike | mne.io.BaseRaw | None = None,
    offset: float | None = None,
    event: str | None = None,
    sync: PathLike | None = None,
    epochs: PathLike | None = None,
    annotations: PathLike | None = None,
    events: PathLike | None = None,
    on: str = "expression",
    threshold: float = 0.5,
    hold: float = 0.3,
    rest: float = 2.0,
    window: float = 2.0,
    gap: float = 0.25,
    after: float = 0.0,
    head: str = "softmax",
    detector: str = "auto",
    person: str = "largest",
    true_fps: float | None = None,
    sfreq: float | None = None,
    unit: str | None = None,
    board: str | None = None,
    rename: str | Sequence[str] | None = None,
    channels: str | Sequence[str] | None = None,
) -> MarkerSet:
    """Mark each expression's onset and, given EEG, cut the ``window`` seconds before it.

    Parameters
    ----------
    video : path or DataFrame
        A video, or a table of ``time`` and expression scores such as ``faces`` gives.
    output, epochs, annotations, events : path, optional
        Files to write: the table as CSV, ``*-epo.fif``, ``*-annot.fif`` or ``*.txt``, and BIDS
        events as ``*.tsv``.
    eeg : path or mne.io.Raw, optional
        The EEG recorded with the video. It requires ``offset``, ``event`` or ``sync``.
    offset : float, optional
        When the video starts, in seconds after the EEG's first sample or after ``event``.
    event : str, optional
        A trigger in the EEG. Its first occurrence counts.
    sync : "blinks" or path, optional
        Find the offset and the drift as ``align`` does, or take them from a ``sync`` table.
    on : str
        What to mark: ``"expression"``, ``"blink"``, the rise of a movement such as
        ``"mouth_open"``, or its fall, as in ``"brow_inner_down"``.
    threshold, hold, rest : float
        See ``mienwave.face.MarkerRule``.
    window, gap : float
        An epoch holds ``window`` seconds that end ``gap`` seconds before the onset.
    after : float
        Extend the epoch through the gap, until this many seconds after the onset.
    head : {"softmax", "sparse"}
        Score expressions with the network's own output, or by extreme sparse learning.
    detector, person : str
        As in ``mienwave.face.FaceSettings``.
    true_fps : float, optional
        The frame rate, for a table that has frame numbers and no times.
    sfreq, unit, board, rename, channels : optional
        Metadata that the EEG file lacks, and the electrodes to select, as for ``bands``.

    Returns
    -------
    MarkerSet
        ``table`` on the video's clock; ``epochs``, ``annotations`` and ``events`` on the EEG's.

    Examples
    --------
    >>> marker_set = mienwave.markers("anna.mp4", eeg="anna.edf", sync="blinks")
    >>> evoked = marker_set.epochs["happiness"].average()
    >>> marker_set.events.columns.tolist()
    ['onset', 'duration', 'trial_type', 'confidence']
    """
    rule = MarkerRule(threshold, hold, rest)
    check_window(window, gap)
    check_choice("head", head, ("softmax", "sparse"))
    check_choice("event to mark", on, MARKER_EVENTS)
    if not 0 <= after <= 60:
        raise InputError(f"after is {after:g}. Set 0 to 60 seconds.")
    if offset is not None and not math.isfinite(offset):
        raise InputError(f"offset is {offset}. Set a finite number of seconds.")
    if eeg is None and (epochs, event, sync) != (None, None, None):
        raise InputError("epochs, event and sync require an EEG recording. Set --eeg.")
    if sync is not None and (offset, event) != (None, None):
        raise InputError("sync determines the video's offset. Omit --offset and --event.")
    inputs = [video, sync, *list_source_files(eeg)]
    _check_outputs(inputs, output=output, epochs=epochs, annotations=annotations, events=events)
    recording, start = None, offset or 0.0
    if eeg is not None:
        recording = open_eeg(
            eeg, sfreq=sfreq, unit=unit, board=board, rename=rename, channels=channels
        )
        recording.check_electrodes()
        if (offset, event, sync) == (None, None, None):
            raise InputError(
                f"When in {recording.name}, which lasts {recording.duration:g} s, does the video "
                "start? Set --offset in seconds (--offset 0 if both began together), the "
                "trigger sent at that moment as --event, or --sync blinks to estimate it."
            )
        start += 0.0 if event is None else find_event_time(recording, str(event))
        for issue in recording.issues:
            emit_warning(issue)

    videos = read_face_tables(video, head, detector, person, true_fps)
    if len(videos) > 1 and (eeg is not None or annotations or events):
        raise InputError(
            f"The table holds {len(videos)} videos, and only one can be aligned with an EEG "
            "recording. Pass that video, or only its rows."
        )
    result = MarkerSet(build_marker_table(videos, rule, on), start)
    if recording is not None and sync is not None:
        result = synchronize_markers(result.table, sync, recording, video, *videos.values())
    if (table := result.table).empty:
        warn_no_markers(videos, epochs)
    elif recording is not None:
        cut = extract_marker_epochs(recording, table, result.eeg_onsets, window, gap, after)
        result = replace(result, epochs=cut)

    if output is not None:
        write_csv(table, output)
    if events is not None:
        write_csv(result.events, events, sep="\t")
    if annotations is not None:
        with write_atomically(annotations) as temporary_path:
            result.annotations.save(temporary_path, verbose="error")
    if epochs is not None and result.epochs is not None:
        with write_atomically(epochs) as temporary_path:
            result.epochs.save(temporary_path, verbose="error")
    return result


def _check_outputs(inputs: list, **outputs: PathLike | None) -> None:
    paths = {kind: Path(path) for kind, path in outputs.items() if path is not None}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise InputError("Two outputs have the same name. Rename one.")
    for kind, path in paths.items():
        if not path.name.endswith(_SUFFIXES.get(kind, "")):
            raise InputError(f"{path}: name the {kind} file *{' or *'.join(_SUFFIXES[kind])}.")
        check_output(path, inputs, kind="markers" if kind == "output" else kind)
