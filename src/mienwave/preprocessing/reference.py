"""Re-reference EEG to the common average or to named electrodes."""

from collections.abc import Sequence

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg.channels import normalize_electrode_name
from mienwave.io.samples import Eeg

AVERAGE, RECORDED = "average", "recorded"


def get_channel_indices(channels: Sequence[str], requested: Sequence[str]) -> list[int]:
    indices = {name.casefold(): index for index, name in enumerate(channels)}
    keys = [normalize_electrode_name(name).casefold() for name in requested]
    if missing := [name for name, key in zip(requested, keys, strict=True) if key not in indices]:
        raise InputError(f"The EEG has no channel {missing[0]!r}. It has: {', '.join(channels)}.")
    return [indices[key] for key in keys]


def resolve_reference(eeg: Eeg, reference: str | None) -> str:
    """Return ``reference`` in lower case. None means ``AVERAGE`` for unreferenced samples."""
    if reference is None:
        return AVERAGE if eeg.unreferenced and len(eeg.channels) > 1 else RECORDED
    if reference.casefold() == AVERAGE and len(eeg.channels) < 2:
        raise InputError("reference='average' requires at least two channels; got 1. Omit it.")
    return reference.casefold()


def subtract_reference(eeg: Eeg, reference: str, in_average: np.ndarray | None) -> np.ndarray:
    """Return the samples minus a resolved ``reference``. Its gaps propagate to every channel.

    ``in_average`` masks the channels that form ``AVERAGE``; with none, the samples are unchanged.
    """
    if reference not in (AVERAGE, RECORDED):
        rows = get_channel_indices(eeg.channels, reference.split(","))
        return eeg.data - eeg.data[rows].mean(axis=0)
    if reference == AVERAGE and in_average is not None and in_average.any():
        return eeg.data - eeg.data[in_average].mean(axis=0)
    return eeg.data
