"""List the cameras and headsets that can be sources."""

import pandas as pd

from mienwave.acquisition import boards, camera, lsl, thinkgear
from mienwave.errors import InputError, emit_warning
from mienwave.issues import Issue


def devices() -> pd.DataFrame:
    """List cameras, serial ports, LSL streams and BrainFlow's synthetic board.

    No device is opened. LSL discovery queries the local network for one second.

    Returns
    -------
    DataFrame
        ``kind`` is "video" or "eeg", ``source`` is the value for that parameter of ``live`` or
        ``experiment``, and ``description`` is free text.

    Examples
    --------
    >>> table = mienwave.devices()  # doctest: +SKIP
    >>> table.loc[table["kind"] == "eeg", "source"].tolist()  # doctest: +SKIP
    ['lsl:Muse', 'brainflow:synthetic']
    """
    rows = [("video", f"camera:{index}", name) for index, name in camera.list_cameras().items()]
    for list_sources in (thinkgear.list_ports, lsl.list_streams, boards.list_boards):
        try:
            rows += [("eeg", *device) for device in list_sources()]
        except InputError as error:
            emit_warning(Issue("device_library_unavailable", reason=str(error)))
    return pd.DataFrame(rows, columns=["kind", "source", "description"])
