"""Read files that store trials as arrays: preprocessed DEAP, EAV, AMIGOS, DREAMER and SEED.

Each opens as one recording of concatenated trials, with an event ``trial 1``, ``trial 2``... at
each stimulus onset.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.eeg import mne_files
from mienwave.io.eeg.channels import classify_channels
from mienwave.io.eeg.mne_objects import wrap_read_errors
from mienwave.io.eeg.pickles import read_pickled_arrays
from mienwave.io.eeg.recording import Event, RawRecording, ReaderOptions, make_epochs_loader
from mienwave.io.file_cache import FileCache
from mienwave.io.files import check_input_file

SUFFIXES, HAS_GENERIC_SUFFIXES = (".dat", ".mat"), True
_DEAP_NAMES = (
    "Fp1 AF3 F3 F7 FC5 FC1 C3 T7 CP5 CP1 P3 P7 PO3 O1 Oz Pz Fp2 AF4 Fz F4 F8 FC6 FC2 Cz C4 T8 CP6 "
    "CP2 P4 P8 PO4 O2 hEOG vEOG zEMG tEMG GSR Resp Plet Temp"
)
_EAV_NAMES = (
    "Fp1 Fp2 F7 F3 Fz F4 F8 FC5 FC1 FC2 FC6 T7 C3 Cz C4 T8 CP5 CP1 CP2 CP6 P7 P3 Pz P4 P8 PO9 O1 "
    "Oz O2 PO10"
)
_EPOC_NAMES = "AF3 F7 F3 FC5 T7 P7 O1 O2 P8 T8 FC6 F4 F8 AF4"
_SEED_NAMES = (
    "Fp1 Fpz Fp2 AF3 AF4 F7 F5 F3 F1 Fz F2 F4 F6 F8 FT7 FC5 FC3 FC1 FCz FC2 FC4 FC6 FT8 T7 C5 C3 "
    "C1 Cz C2 C4 C6 T8 TP7 CP5 CP3 CP1 CPz CP2 CP4 CP6 TP8 P7 P5 P3 P1 Pz P2 P4 P6 P8 PO7 PO5 PO3 "
    "POz PO4 PO6 PO8 CB1 O1 Oz O2 CB2"
)
DEAP_CHANNELS, EAV_CHANNELS = _DEAP_NAMES.split(), _EAV_NAMES.split()
DEAP_BASELINE_S, AMIGOS_BASELINE_S = 3.0, 5.0
DREAMER_SFREQ, SEED_SFREQ = 128, 200
_NON_VOLTAGE_CHANNELS = ("GSR", "Resp", "Plet", "Temp")


class _TrialArrays(NamedTuple):
    """One trial: its event, its (n_channels, n_samples) arrays, and its baseline length."""

    event: str
    arrays: Sequence[np.ndarray]
    baseline_samples: int = 0


class DreamerTrial(NamedTuple):
    """``event`` marks the trial's onset. ``baseline`` and ``duration`` are in seconds."""

    subject: int
    clip: int
    event: str
    baseline: float
    duration: float
    ratings: dict[str, float]


def _check_mat(path: Path) -> None:
    size = check_input_file(path).stat().st_size
    limits.check_limit(path, size, limits.MAX_FILE_BYTES, "bytes", "Use the data set's own files.")
    with wrap_read_errors(path), path.open("rb") as file:
        if file.read(10) == b"MATLAB 7.3":
            raise InputError(
                f"{path} was saved in MATLAB's format 7.3, which no known data set has. Use the "
                "data set's original file, or save it with -v7."
            )


def read_mat_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """List a MATLAB file's variables without loading them."""
    from scipy.io import whosmat

    _check_mat(path)
    with wrap_read_errors(path):
        return {name: shape for name, shape, _ in whosmat(path)}


def read_mat(path: Path, *names: str, **options: bool) -> dict[str, Any]:
    """Load only the variables ``names`` of a MATLAB file."""
    from scipy.io import loadmat

    _check_mat(path)
    with wrap_read_errors(path):
        # SciPy's integrity check rejects some valid files; the published loaders all disable it.
        options["verify_compressed_data_integrity"] = False
        return loadmat(path, variable_names=names, **options)


def read_array(path: Path, *names: str) -> tuple[str, np.ndarray]:
    """Load only the first numeric array among ``names`` from a MATLAB file or a pickle."""
    if path.suffix.lower() == ".mat":
        arrays = read_mat(path, *names)
    else:
        with wrap_read_errors(check_input_file(path)):
            arrays = {k: v.to_numpy() for k, v in read_pickled_arrays(path).items() if k in names}
    for name in names:
        if isinstance(arrays.get(name), np.ndarray) and arrays[name].dtype.kind in "fiub":
            return name, arrays[name]
    raise InputError(
        f"{path} has no array of numbers named {' or '.join(names)}. Only the files of DEAP, EAV, "
        "AMIGOS, DREAMER and SEED are read in this form; export others as EDF or FIF."
    )


def unpack_cell_array(cell: np.ndarray) -> list[np.ndarray]:
    """List the arrays in a MATLAB cell array, or in an array that stacks them."""
    return [np.asarray(item) for item in (cell.ravel() if cell.dtype == object else cell)]


def open_recording(path: Path, options: ReaderOptions) -> RawRecording:
    """Open a data set's file, or else one of MNE's formats that has the same suffix."""
    if path.suffix.lower() == ".dat" and mne_files.is_mne_dat(path):
        return mne_files.open_recording(path, options)
    try:
        return _open_trial_array(path)
    except InputError:
        if path.suffix.lower() == ".mat" and (raw := mne_files.open_matlab_struct(path)):
            return raw
        raise


def _open_trial_array(path: Path) -> RawRecording:
    if path.suffix.lower() != ".mat":
        array = read_pickled_arrays(path).get("data")
        with wrap_read_errors(path):
            if array is not None and array.is_memory_mappable:
                return _open_deap(path, array.to_numpy)
    elif "DREAMER" in (variables := read_mat_shapes(path)):
        return read_dreamer(path)[0]
    elif "joined_data" in variables:
        return _open_amigos(path)
    elif trials := find_seed_trials(variables):
        return _open_seed(path, trials)
    name, data = read_array(path, "data", "seg1", "seg")
    if name != "data":
        data = _reorder_eav_axes(path, data)
    with np.errstate(over="ignore", invalid="ignore"):
        data = np.ascontiguousarray(data, dtype=np.float32)
    if name == "data":
        return _open_deap(path, lambda: data)
    return _from_equal_length_trials(lambda: data, EAV_CHANNELS, 500, 0)


def read_deap_duration(path: Path) -> float:
    """Return the stimulus duration in seconds of a DEAP file, without loading its samples."""
    with wrap_read_errors(path):
        is_mat = path.suffix.lower() == ".mat"
        shape = read_mat_shapes(path)["data"] if is_mat else read_pickled_arrays(path)["data"].shape
        return shape[2] / 128 - DEAP_BASELINE_S


def _open_deap(path: Path, get_array: Callable[[], np.ndarray]) -> RawRecording:
    shape = get_array().shape
    if len(shape) != 3 or shape[1] not in (32, 40) or shape[2] <= 128 * DEAP_BASELINE_S:
        raise InputError(
            f"{path} holds data of shape {shape}, but DEAP's is 40 trials by 40 channels by 8064 "
            "samples. Use the data set's original file."
        )

    def read_data() -> np.ndarray:
        with wrap_read_errors(path):
            return get_array()

    return _from_equal_length_trials(read_data, DEAP_CHANNELS[: shape[1]], 128, DEAP_BASELINE_S)


def _reorder_eav_axes(path: Path, data: np.ndarray) -> np.ndarray:
    """Transpose ``data`` to (n_trials, n_channels, n_samples)."""
    if data.ndim != 3 or len(EAV_CHANNELS) not in data.shape[1:]:
        raise InputError(f"{path} has the shape {data.shape}, not EAV's 10000 by 30 by 200.")
    if data.shape[1] != len(EAV_CHANNELS):
        data = data.transpose(0, 2, 1)
    # Samples are the longer of the other two axes.
    return data.transpose(2, 1, 0) if data.shape[0] >= data.shape[2] else data


def _open_amigos(path: Path) -> RawRecording:
    """Each cell is (n_samples, n_channels), baseline first. A missing trial's cell is empty."""
    with wrap_read_errors(path):
        cells = unpack_cell_array(read_mat(path, "joined_data")["joined_data"])
    baseline = round(128 * AMIGOS_BASELINE_S)
    trials = [_TrialArrays(f"trial {i}", [c.T], baseline) for i, c in enumerate(cells, 1) if c.size]
    names = [*_EPOC_NAMES.split(), "ECG Right", "ECG Left", "GSR"]
    return _concatenate_trials(path, trials, names, 128)


_dreamer_cache: FileCache[tuple[RawRecording, list[DreamerTrial]]] = FileCache(1)


def read_dreamer(path: Path) -> tuple[RawRecording, list[DreamerTrial]]:
    """Load DREAMER's samples and ratings at once, since one compressed variable holds them all."""
    return _dreamer_cache.get_or_load([path], path, lambda: _load_dreamer(path))


def _load_dreamer(path: Path) -> tuple[RawRecording, list[DreamerTrial]]:
    parts, trials = [], []
    with wrap_read_errors(path):
        dataset = read_mat(path, "DREAMER", squeeze_me=True, struct_as_record=False)["DREAMER"]
        for subject, data in enumerate(np.atleast_1d(dataset.Data), 1):
            baselines, stimuli = map(unpack_cell_array, (data.EEG.baseline, data.EEG.stimuli))
            names = ("valence", "arousal", "dominance")
            scores = {name: np.ravel(getattr(data, f"Score{name.title()}")) for name in names}
            for index, (baseline, stimulus) in enumerate(zip(baselines, stimuli, strict=True)):
                event = f"subject {subject} trial {index + 1}"
                parts.append(_TrialArrays(event, [baseline.T, stimulus.T], len(baseline)))
                durations = (len(baseline) / DREAMER_SFREQ, len(stimulus) / DREAMER_SFREQ)
                ratings = {name: float(values[index]) for name, values in scores.items()}
                trials.append(DreamerTrial(subject, index + 1, event, *durations, ratings))
    return _concatenate_trials(path, parts, _EPOC_NAMES.split(), DREAMER_SFREQ), trials


def find_seed_trials(variables: Mapping[str, object]) -> dict[int, str]:
    """Map trial numbers to the variables of a SEED file, such as ``djc_eeg1``."""
    matches = (re.fullmatch(r".*eeg([1-9]\d?)", name) for name in variables)
    return dict(sorted((int(match[1]), match[0]) for match in matches if match))


def _open_seed(path: Path, trials: dict[int, str]) -> RawRecording:
    with wrap_read_errors(path):
        arrays = read_mat(path, *trials.values())
        parts = [_TrialArrays(f"trial {number}", [arrays[name]]) for number, name in trials.items()]
    return _concatenate_trials(path, parts, _SEED_NAMES.split(), SEED_SFREQ)


def _from_equal_length_trials(
    get_array: Callable[[], np.ndarray], names: Sequence[str], sfreq: float, baseline: float
) -> RawRecording:
    n_trials, _, length = get_array().shape
    duration = length / sfreq
    events = [Event(index * duration + baseline, f"trial {index + 1}") for index in range(n_trials)]
    kinds, loader = classify_channels(names), make_epochs_loader(get_array)
    raw = RawRecording(sfreq, n_trials * length, names, kinds, [1.0] * len(names), loader)
    return _add_trials(raw, events, duration)


def _concatenate_trials(
    path: Path, trials: list[_TrialArrays], names: list[str], sfreq: float
) -> RawRecording:
    arrays = [array for trial in trials for array in trial.arrays if array.size]
    for array in arrays:
        if array.ndim != 2 or len(array) != len(names) or array.dtype.kind not in "fiu":
            raise InputError(
                f"{path} holds a trial of shape {array.shape}, not numbers for {len(names)} "
                "channels. Use the data set's original file."
            )
    if not arrays:
        raise InputError(f"{path} holds no samples. Use the data set's original file.")
    with np.errstate(over="ignore", invalid="ignore"):
        data = np.concatenate(arrays, axis=1, dtype=np.float32)
    data[np.isinf(data)] = np.nan
    lengths = np.array([sum(part.size for part in p.arrays) // len(names) for p in trials])
    events = [
        Event(float(start + trial.baseline_samples) / sfreq, trial.event)
        for trial, start, length in zip(trials, np.cumsum(lengths) - lengths, lengths, strict=True)
        if length > trial.baseline_samples
    ]
    durations = (lengths[lengths > 0] / sfreq).tolist()
    return _add_trials(RawRecording.from_array(data, sfreq, names), events, durations)


def _add_trials(raw: RawRecording, events: list[Event], duration: float | list) -> RawRecording:
    """Add the trials' onsets and durations, and exempt non-voltage channels from scaling."""
    units = {row: "" for row, name in enumerate(raw.names) if name in _NON_VOLTAGE_CHANNELS}
    return replace(raw, read_events=events.copy, segment_duration=duration, native_units=units)
