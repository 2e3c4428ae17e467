"""Recognise emotion in real time."""

from collections.abc import Sequence
from typing import Any

from mienwave.io.files import PathLike, check_output
from mienwave.models.inference import Model, as_model
from mienwave.realtime.live import LiveRecognition, require_web_server
from mienwave.realtime.sources import build_face_settings, open_acquisition
from mienwave.recordings.eeg import list_source_files


def live(
    model: PathLike | Model | None = None,
    *,
    eeg: Any = None,
    video: Any = None,
    output: PathLike | None = None,
    page: bool = False,
    port: int = 0,
    publish: bool = False,
    detector: str = "auto",
    channels: str | Sequence[str] | None = None,
    rename: str | Sequence[str] | None = None,
    sfreq: float | None = None,
    unit: str | None = None,
    board: str | None = None,
) -> LiveRecognition:
    """Start predicting each second from the last four, as ``predict`` does, in the background.

    Parameters
    ----------
    model : path, Model or None
        If None, the rows contain expression scores, band power and the derived measures.
    eeg : str, path or mne.io.Raw
        ``thinkgear:PORT``, ``lsl``, ``lsl:NAME``, ``brainflow:BOARD``, or a recording to replay.
    video : str or path
        ``camera:NUMBER``, or a file to replay. If no source is set, ``camera:0``.
    output : path
        A CSV file, to which each row is appended immediately.
    page, port
        Whether to serve the live page, whose address is then the result's ``link``.
    publish : bool
        Send the rows to the local network as LSL streams.
    detector : {"auto", "yunet", "haar"}
        A model that reads faces keeps the detector that it was trained with.
    channels : str or sequence of str, optional
        Use only these channels.
    rename : str or sequence of str, optional
        New names for the electrodes, in order.
    sfreq, unit, board : optional
        Metadata that a file lacks. ``unit`` also corrects an LSL stream or a board.

    Returns
    -------
    LiveRecognition
        Iterate over it for the rows, or call its ``table``.

    Examples
    --------
    Replay two files. For devices, pass ``eeg="lsl", video="camera:0"``.

    >>> with mienwave.live("my.model", eeg="anna.edf", video="anna.mp4") as predictions:
    ...     row = next(iter(predictions))
    >>> row["emotion"] in ("happiness", "sadness")
    True
    """
    if page:
        require_web_server()
    inputs = [model, video, *list_source_files(eeg)]
    output_path = None if output is None else check_output(output, inputs, kind="answers")
    loaded_model = None if model is None else as_model(model)
    options = {"channels": channels, "rename": rename, "sfreq": sfreq, "unit": unit, "board": board}
    if loaded_model and channels:  # As in predict, re-referencing precedes channel selection.
        loaded_model, options["channels"] = loaded_model.with_channels(channels), None
    if eeg is None and video is None:
        video = "camera:0"
    settings = build_face_settings(loaded_model, detector, show_movements=page)
    acquisition = open_acquisition(loaded_model, eeg, video, loop=False, **options)
    page_port = port if page else None
    return LiveRecognition(acquisition, loaded_model, settings, output_path, page_port, publish)
