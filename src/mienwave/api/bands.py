"""The eight band powers of a recording."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from mienwave.eeg.spectrum import check_window_step
from mienwave.extraction.recording_bands import tabulate_band_power
from mienwave.io.files import PathLike, check_output, write_csv
from mienwave.recordings.eeg import list_source_files, open_eeg


def bands(
    eeg: Any,
    output: PathLike | None = None,
    *,
    window: float = 1.0,
    step: float | None = None,
    mains: float | None = None,
    sfreq: float | None = None,
    unit: str | None = None,
    board: str | None = None,
    rename: Sequence[str] | str | None = None,
    channels: Sequence[str] | str | None = None,
) -> pd.DataFrame:
    """Compute band power in µV², with a row for each window and channel.

    Parameters
    ----------
    eeg : path, mne.io.Raw or mne.Epochs
        Epochs are concatenated, and no window spans two.
    output : path, optional
        A CSV file to write.
    window, step : float
        The windows' length and spacing in seconds. ``step`` defaults to ``window``.
    mains : float, optional
        A line noise frequency in Hz to exclude from the bands.
    sfreq, unit, board, rename : optional
        For files that do not declare them: the sampling rate, the samples' unit, the BrainFlow
        board, and the electrode names.
    channels : sequence of str, or str with commas, optional
        The channels to use. By default, the electrodes.

    Returns
    -------
    DataFrame
        ``time`` (the window's start), ``channel`` and the bands, which are NaN where the window
        has a gap, is flat or is clipped.

    Examples
    --------
    >>> table = mienwave.bands("anna.edf", channels="O1,O2")
    >>> table.groupby("channel")["alpha1"].mean().index.tolist()
    ['O1', 'O2']
    """
    check_window_step(window, step)
    if output is not None:
        check_output(output, list_source_files(eeg), kind="bands")
    recording = open_eeg(eeg, sfreq=sfreq, unit=unit, board=board, rename=rename, channels=channels)
    recording.check_electrodes()
    table = tabulate_band_power(recording, window, step or window, mains)
    if output is not None:
        write_csv(table, output)
    return table
