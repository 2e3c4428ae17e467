"""Convert MNE's Raw and Epochs, from a user or from ``mne_files``, to ``RawRecording``."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg.channels import ChannelKind, classify_channels
from mienwave.io.eeg.edf import is_unreferenced
from mienwave.io.eeg.recording import Event, RawRecording, make_epochs_loader, select_bad_intervals
from mienwave.io.eeg.triggers import TriggerChannel, is_trigger_candidate
from mienwave.issues import Issue

if TYPE_CHECKING:
    from mne import BaseEpochs, Info
    from mne.io import BaseRaw

# The FIF constants for channel kinds and for the volt.
_EEG, _STIM, _EOG, _EMG, _MISC, _VOLT = 2, 3, 202, 302, 502, 107
_AVERAGE_REFERENCE = 10
_UNITS = {1: "m", 3: "s", 101: "Hz", 110: "S", 112: "T", 114: "°C", 201: "T/m"}
_BLOCK_VALUES, _CACHED_VALUES = 2**22, 2**18


class UnreadableFileError(InputError):
    """A library failed to read a file, which may be corrupt or only unusual."""


@contextmanager
def wrap_read_errors(name: object) -> Iterator[None]:
    """Convert any exception of a reader library to an ``InputError`` that names the file."""
    try:
        # Readers report oddities of a file in these categories. Deprecation warnings stay visible.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            warnings.simplefilter("ignore", UserWarning)
            yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(
            f"{name} requires a missing companion file ({error.filename or error}). Put it in "
            "the same directory."
        ) from error
    except Exception as error:
        if package := _find_missing_package(error):
            message = f"{name} requires an additional package. Run: pip install {package}"
            raise InputError(message) from error
        raise UnreadableFileError(
            f"{name} could not be read ({type(error).__name__}: {error}). If the program that "
            "wrote it opens it, export it from there as EDF. If not, copy it again."
        ) from error


def _find_missing_package(error: Exception) -> str | None:
    if "matlab v7.3" in str(error):
        return None if find_spec("pymatreader") else "pymatreader"
    if isinstance(error, ModuleNotFoundError):
        return error.name
    match = re.search(r"pip install ([\w.-]+)", str(error))
    return match[1] if match else None


def _describe_channels(
    info: Info, source: str, issues: list[Issue]
) -> tuple[dict[str, Any], np.ndarray]:
    """Return ``RawRecording``'s channel fields, and the factors from MNE's to stored values."""
    channels, bads = info["chs"], info["bads"]
    declared_kinds: list[ChannelKind | None] = []
    # If a file declares no type or unit, MNE types every channel as misc.
    untyped = all(channel["kind"] != _EEG for channel in channels)
    for channel in channels:
        kind, position, is_bad = channel["kind"], channel["loc"][:3], channel["ch_name"] in bads
        if untyped and kind == _MISC and not is_bad:
            declared_kinds.append(None)
        elif is_bad or channel["unit"] != _VOLT or kind not in (_EEG, _EOG, _EMG):
            declared_kinds.append("other")
        elif kind != _EEG:
            declared_kinds.append("peripheral")
        else:
            has_position = np.isfinite(position).all() and position.any()
            declared_kinds.append("electrode" if has_position else None)
    if bads:
        issues.append(Issue("bad_channels", channels=bads))
    if inactive := [entry["desc"] for entry in info["projs"] if not entry["active"]]:
        issues.append(Issue("inactive_projections", projections=inactive))
    # MNE returns volts, but the option ``unit`` refers to the values stored in the file.
    source = source.lower()
    if source.endswith((".vhdr", ".ahdr", ".eeg")):
        file_scales = [channel["range"] * 1e6 for channel in channels]
    else:
        stores_volts = not source or source.endswith((".fif", ".fif.gz"))
        file_scales = [1e6 if stores_volts else 1.0] * len(channels)
    names = info["ch_names"]
    kinds = classify_channels(names, declared_kinds)
    has_voltage = np.array([c["unit"] == _VOLT and c["kind"] != _STIM for c in channels])
    if source.endswith(".mat") and channels[0]["cal"] == 1:  # FieldTrip's numbers are not scaled.
        has_voltage[:] = False
    scales = np.where(has_voltage, file_scales, 1.0)
    if "electrode" in compress(kinds, ~has_voltage):
        issues.append(Issue("unit_assumed"))
    native_rows = [row for row in np.flatnonzero(~has_voltage).tolist() if kinds[row] == "other"]
    native_units = {row: _UNITS.get(channels[row]["unit"], "") for row in native_rows}
    fields = {"names": names, "kinds": kinds, "native_units": native_units}
    return fields | {"scales": scales.tolist()}, np.where(has_voltage, 1e6 / scales, 1.0)


def _is_unreferenced_biosemi(raw: BaseRaw, source: str) -> bool:
    """Return True for BioSemi's samples to which no reference has been applied."""
    has_average = any(p["active"] and p["kind"] == _AVERAGE_REFERENCE for p in raw.info["projs"])
    referenced = raw.info["custom_ref_applied"] or has_average
    return source.lower().endswith(".bdf") and not referenced and is_unreferenced(Path(source))


def from_raw(
    raw: BaseRaw, path: Path | None = None, count: int | None = None, issues: Sequence[Issue] = ()
) -> RawRecording:
    """Wrap the first ``count`` samples of ``raw``, opened from any ``path``, without copying."""
    name = path or "The Raw"
    sfreq, channels = raw.info["sfreq"], raw.info["chs"]
    n_samples = int(raw.n_times) if count is None else count
    issues = list(issues)
    source = str(path or raw.filenames[0] or "")
    fields, factors = _describe_channels(raw.info, source, issues)

    annotations = raw.annotations
    onsets = (annotations.onset - raw.first_time).tolist()
    descriptions = [str(description) for description in annotations.description]
    durations = annotations.duration.tolist()
    bad_intervals = select_bad_intervals(zip(onsets, durations, descriptions, strict=True))
    if bad_duration := sum(stop - start for start, stop in bad_intervals):
        issues.append(Issue("bad_intervals", duration_s=bad_duration))

    def load_samples(rows: list[int], first: int, last: int, scales: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), last - first), dtype=np.float32)
        # get_data returns a copy, which is cheapest if it fits in the CPU cache.
        step = _CACHED_VALUES // len(rows) if raw.preload else _BLOCK_VALUES // len(channels)
        step = max(step, 1)
        with wrap_read_errors(name):
            for begin in range(first, last, step):
                block = raw.get_data(rows, begin, min(begin + step, last), verbose="error")
                target = out[:, begin - first : begin - first + step]
                np.multiply(block, (scales * factors[rows])[:, None], target, casting="same_kind")
        return out

    def read_trigger_channels() -> list[TriggerChannel]:
        labels = dict(enumerate(raw.ch_names))
        # MNE calls DEAP's blank status channel "", or "-1" where two are blank.
        if source.lower().endswith(".bdf") and raw.ch_names[-1] in ("", "-1"):
            labels[len(labels) - 1] = "Status"
        is_stim = [channel["kind"] == _STIM for channel in channels]
        rows = [row for row, label in labels.items() if is_stim[row] or is_trigger_candidate(label)]
        # A composite channel duplicates the single inputs, as do EGI's annotations.
        combined = [row for row in rows if labels[row] in ("STI 014", "STI101")]
        trigger_channels = []
        for row in combined or [row for row in rows if labels[row] not in descriptions]:
            with wrap_read_errors(name):
                values = raw.get_data([row], 0, n_samples, verbose="error")[0]
            if not is_stim[row] and (values % 1).any():
                values = (values * factors[row]).round(2)  # MNE scaled the codes as a voltage.
            trigger_channels.append(TriggerChannel(labels[row], values, sfreq))
        return trigger_channels

    date = raw.info["meas_date"]
    return RawRecording(
        sfreq,
        n_samples,
        load_samples=load_samples,
        read_events=lambda: list(map(Event, onsets, descriptions, strict=False)),
        read_trigger_channels=read_trigger_channels,
        bad_intervals=bad_intervals,
        issues=issues,
        start_timestamp=date.timestamp() + raw.first_time if date else None,
        unreferenced=_is_unreferenced_biosemi(raw, source),
        **fields,
    )


def from_epochs(epochs: BaseEpochs, path: Path | None = None) -> RawRecording:
    """Concatenate ``epochs``, with an event at each one's time zero, without modifying them."""
    import mne

    with wrap_read_errors(path or "The Epochs"):
        if not epochs.preload:  # Loading drops the rejected epochs, in place.
            with mne.use_log_level("error"):
                epochs = epochs.copy().load_data()
        data = epochs.get_data(copy=False, verbose="error")
    issues: list[Issue] = []
    fields, factors = _describe_channels(epochs.info, str(path or ""), issues)
    sfreq, length = epochs.info["sfreq"], data.shape[2]
    # If time zero lies outside the epoch, the event is at the nearest sample.
    event_sample = min(max(round(-epochs.tmin * sfreq), 0), length - 1)
    labels = {code: label for label, code in epochs.event_id.items()}
    events = [
        Event((index * length + event_sample) / sfreq, str(labels.get(code, code)))
        for index, code in enumerate(epochs.events[:, 2].tolist())
    ]
    load = make_epochs_loader(lambda: data)
    return RawRecording(
        sfreq,
        len(data) * length,
        load_samples=lambda rows, low, high, scales: load(rows, low, high, scales * factors[rows]),
        read_events=events.copy,
        segment_duration=length / sfreq,
        tmin=float(epochs.tmin),
        issues=issues,
        **fields,
    )
