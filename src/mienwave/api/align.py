"""The ``align`` command: synchronise a video with an EEG recording by their blinks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mienwave.alignment.recording import Alignment, align_recording
from mienwave.alignment.video import EyeSignal
from mienwave.errors import InputError, check_choice, emit_warning
from mienwave.face.track import FaceSettings
from mienwave.io.files import PathLike, check_output, write_csv
from mienwave.recordings.eeg import list_source_files, open_eeg


def align(
    eeg: Any,
    video: PathLike,
    output: PathLike | None = None,
    *,
    plot: PathLike | None = None,
    detector: str = "auto",
    person: str = "largest",
    true_fps: float | None = None,
    sfreq: float | None = None,
    unit: str | None = None,
    board: str | None = None,
    rename: Sequence[str] | str | None = None,
    channels: Sequence[str] | str | None = None,
) -> Alignment:
    """Estimate a video's offset and clock drift relative to the EEG from blinks alone.

    Parameters
    ----------
    eeg : path or mne.io.Raw
        A recording with an electrode near the eyes, or an EOG channel.
    video : path
        A video of at least 10 fps, or its table from ``faces``.
    output : path, optional
        The CSV file to write, for the ``sync`` column of a trial table.
    plot : path, optional
        A PNG, SVG or PDF file for both traces and the matched blinks, written after a failure too.
    detector, person : str
        As for ``faces``.
    true_fps : float, optional
        The capture frame rate, if it differs from the rate stored in the video.
    sfreq, unit, board, rename, channels : optional
        As for ``bands``. Blinks are detected in the EEG and EOG channels that show them best.

    Returns
    -------
    Alignment
        ``offset`` (the EEG time of the first frame) and ``uncertainty`` in seconds, ``drift`` as
        a fraction, the sync ``table``, and the method ``eeg_time(video_times)``.

    Raises
    ------
    InputError
        If the blinks are too few, or match at several offsets or at none.

    Examples
    --------
    >>> alignment = mienwave.align("anna.edf", "anna.mp4", "anna-sync.csv")
    >>> round(alignment.offset, 1)
    -0.9
    """
    if true_fps is not None and not 0 < true_fps < np.inf:
        raise InputError(f"true_fps must be a positive, finite frame rate; got {true_fps:g}.")
    inputs, save_plot = [video, *list_source_files(eeg)], None
    if output is not None:
        check_output(output, inputs, kind="sync")
    if plot is not None:
        from mienwave.report.alignment_plot import plot_alignment

        check_choice("plot format", Path(plot).suffix.lower(), (".png", ".svg", ".pdf"))
        check_output(plot, inputs, kind="plot")
        save_plot = partial(plot_alignment, output=plot)
    recording = open_eeg(eeg, sfreq=sfreq, unit=unit, board=board, rename=rename, channels=channels)
    for issue in recording.issues:
        emit_warning(issue)
    eye_signal = EyeSignal(video, FaceSettings(detector, person=person), true_fps=true_fps)
    alignment = align_recording(recording, eye_signal, save_plot)
    if output is not None:
        write_csv(alignment.table, output)
    return alignment
