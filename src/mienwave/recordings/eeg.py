"""Open an EEG recording in any supported format.

To add a format, write a module in ``mienwave.io.eeg`` with lower-case ``SUFFIXES`` and a function
``open_recording(path, options)`` that returns a ``RawRecording``. No registration is needed. Import
slow libraries inside that function. An optional ``matches_file(path, head)`` claims a file by its
first bytes, if its suffix is unknown or belongs to a module that sets ``HAS_GENERIC_SUFFIXES``.
"""

from __future__ import annotations

import importlib
import math
import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io import eeg as readers_package
from mienwave.io.eeg import mne_files
from mienwave.io.eeg.bids import apply_sidecars, find_sidecars
from mienwave.io.eeg.mne_objects import from_epochs, from_raw
from mienwave.io.eeg.recording import EegRecording, Event, ReaderOptions, get_microvolt_scale
from mienwave.io.files import PathLike, check_input_file

if TYPE_CHECKING:
    from mne import BaseEpochs
    from mne.io import BaseRaw

__all__ = ["EegRecording", "Event", "open_eeg"]

_MODULES = [
    importlib.import_module(f"{readers_package.__name__}.{info.name}")
    for info in pkgutil.iter_modules(readers_package.__path__)
]
_READERS = {suffix: module for module in _MODULES for suffix in getattr(module, "SUFFIXES", ())}
EEG_SUFFIXES = tuple(_READERS)


def open_eeg(
    source: PathLike | BaseRaw | BaseEpochs,
    *,
    sfreq: float | None = None,
    unit: str | None = None,
    board: str | int | None = None,
    rename: Sequence[str] | str | None = None,
    channels: Sequence[str] | str | None = None,
    peripheral: Sequence[str] | str | None = None,
    event_offset: float = 0.0,
) -> EegRecording:
    """Open a recording. Samples are loaded lazily where the format allows.

    Parameters
    ----------
    source : path, mne.io.Raw or mne.Epochs
        Epochs are concatenated, with an event at each one's time zero. No object is modified.
    sfreq : float, optional
        The sampling rate in Hz, for a table that declares none. A conflict is an error.
    unit : {"V", "mV", "uV", "nV"}, optional
        The unit of the stored values, overriding the one that the file declares.
    board : str or int, optional
        The board that wrote a BrainFlow file.
    rename : sequence of str, or str with commas, optional
        New names for the electrodes, in order.
    channels : sequence of str, or str with commas, optional
        The channels to use as electrodes, by their new names. They may include ignored ones.
    peripheral : sequence of str, or str with commas, optional
        EMG or EOG channels that cannot be identified by name, such as BioSemi's ``EXG1``.
    event_offset : float
        Seconds to add to the markers of an XDF file, if their clock is not the EEG's.

    Returns
    -------
    EegRecording

    Examples
    --------
    >>> open_eeg("anna.edf").read(10, 40, ["O1", "O2"]).data.shape
    (2, 3840)
    """
    is_path = isinstance(source, str | os.PathLike)
    name = str(source) if is_path else f"The {'Epochs' if _is_epochs(source) else 'Raw'}"
    scale = None if unit is None else get_microvolt_scale(unit)
    if unit is not None and scale is None:
        raise InputError(f"{name}: unknown unit {unit!r}. Choose from: V, mV, uV, nV.")
    if sfreq is not None and not 0 < sfreq <= limits.MAX_SFREQ:
        raise InputError(
            f"{name}: sfreq must be above 0 and at most {limits.MAX_SFREQ}, not {sfreq:g}."
        )
    if not math.isfinite(event_offset):
        raise InputError(f"{name}: event_offset must be a number of seconds, not {event_offset}.")
    if is_path:
        path = Path(source) if is_recording_directory(Path(source)) else check_input_file(source)
        path = mne_files.find_header_file(path)
        board = None if board is None else str(board)
        options = ReaderOptions(sfreq, board, unit is not None, event_offset)
        try:
            raw = apply_sidecars(_select_reader(path).open_recording(path, options), path)
        except mne_files.UnknownFormatError:
            raise InputError(
                f"{path} is not in a supported EEG format. Give a file that MNE reads, or one "
                f"that ends in: {', '.join(EEG_SUFFIXES)}."
            ) from None
        except OSError as error:
            raise InputError(f"{name} could not be opened ({error}). Check the file.") from error
    elif _is_epochs(source):
        raw = from_epochs(source)
    elif hasattr(source, "annotations"):
        raw = from_raw(source)
    else:
        raise InputError(
            f"EEG must be a path, an mne.io.Raw or mne.Epochs, not {type(source).__name__}."
        )
    if sfreq is not None and not math.isclose(sfreq, raw.sfreq, rel_tol=1e-3):
        raise InputError(
            f"{name} has {raw.sfreq:g} samples a second, but sfreq is {sfreq:g}. Omit sfreq."
        )
    rename, channels, peripheral = (
        _parse_channel_names(option, raw.names) for option in (rename, channels, peripheral)
    )
    return EegRecording(
        name, raw, unit_scale=scale, rename=rename, channels=channels, peripheral=peripheral
    )


def _is_epochs(source: object) -> bool:
    return hasattr(source, "event_id") and hasattr(source, "tmin")


def _parse_channel_names(
    names: Sequence[str] | str | None, channel_names: Sequence[str]
) -> list[str] | None:
    """Split a string at commas or semicolons; else at spaces, unless it is one channel name."""
    if isinstance(names, str):
        is_one_name = names.casefold() in map(str.casefold, channel_names)
        split_at_commas = is_one_name or "," in names or ";" in names
        names = names.replace(";", ",").split("," if split_at_commas else None)
    return None if names is None else [name.strip() for name in names if name.strip()]


def list_eeg_files(path: Path) -> list[Path]:
    """List every file whose content the recording at ``path`` depends on."""
    header = mne_files.find_header_file(path)
    files = [*mne_files.list_companion_files(header), *find_sidecars(header).values()]
    return files if header.is_dir() else [header, *files]


def list_source_files(eeg: object) -> list[Path]:
    """List the files of a recording that was given as a path, a Raw or Epochs."""
    paths: list[Any] = [eeg]
    if not isinstance(eeg, str | os.PathLike):
        paths = [*getattr(eeg, "filenames", ()), getattr(eeg, "filename", None)]
    return [file for path in paths if path for file in list_eeg_files(Path(path))]


def is_recording_directory(path: Path) -> bool:
    """Return True for a directory that is one recording, such as EGI's .mff."""
    return path.suffix.lower() in mne_files.DIRECTORY_SUFFIXES and path.is_dir()


def _select_reader(path: Path) -> ModuleType:
    """Select by the longest suffix; if that is generic or unknown, by content; otherwise MNE."""
    suffix = max(filter(path.name.lower().endswith, _READERS), key=len, default="")
    reader = _READERS.get(suffix, mne_files)
    if suffix and not getattr(reader, "HAS_GENERIC_SUFFIXES", False):
        return reader
    with path.open("rb") as file:
        head = file.read(4096)
    candidates = (module for module in _MODULES if hasattr(module, "matches_file"))
    return next((module for module in candidates if module.matches_file(path, head)), reader)
