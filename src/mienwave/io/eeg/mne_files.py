"""Open files with MNE's readers, and list the files that make up a recording."""

import re
import shutil
import tempfile
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg.mne_objects import UnreadableFileError, from_epochs, from_raw, wrap_read_errors
from mienwave.io.eeg.recording import RawRecording, ReaderOptions
from mienwave.issues import Issue

if TYPE_CHECKING:
    from mne.io import BaseRaw

#: Formats in which a recording is a directory.
DIRECTORY_SUFFIXES = (".mff", ".mefd", ".ds")
#: The suffixes that identify a recording. Other formats that MNE reads are also opened.
SUFFIXES = (
    *(".vhdr", ".ahdr", ".set", ".fif", ".fif.gz", ".gdf", ".cnt", ".cdt", ".nedf", ".lay"),
    *(".nxe", ".egi", *DIRECTORY_SUFFIXES),
)
#: The candidate header suffixes for each suffix of a data or marker file.
_HEADER_SUFFIXES = {
    ".eeg": (".vhdr", ".ahdr"),
    ".dat": (".vhdr", ".lay"),
    ".seg": (".vhdr",),
    ".vmrk": (".vhdr",),
    ".fdt": (".set",),
}
#: The candidate companion suffixes for each suffix of a header file.
_COMPANION_SUFFIXES = {
    ".vhdr": (".eeg", ".dat", ".seg", ".vmrk"),
    ".ahdr": (".eeg", ".amrk"),
    ".set": (".fdt",),
    ".lay": (".dat",),
    ".cnt": (".evt", ".seg"),
    ".cdt": (".cdt.dpa", ".cdt.dpo", ".cdt.cef", ".cdt.ceo"),
    ".dat": (".dap", ".rs3", ".cef"),
    ".eeg": (".21E", ".PNT", ".LOG"),
    ".data": (".head",),
    ".easy": (".info",),
}


def _find_siblings(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    cased = (case(suffix) for suffix in suffixes for case in (str.lower, str.upper))
    return [file for suffix in cased if (file := path.with_suffix(suffix)).is_file()]


def find_header_file(path: Path) -> Path:
    """Return the file or directory by which the recording that includes ``path`` is opened."""
    if path.parent.suffix.lower() == ".mff":
        return path.parent
    return next(iter(_find_siblings(path, _HEADER_SUFFIXES.get(path.suffix.lower(), ()))), path)


def _read_brainvision_paths(path: Path) -> dict[str, Path]:
    """Return the paths in a BrainVision header, under the keys ``data`` and ``marker``."""
    matches = re.findall(rb"(?im)^(Data|Marker)File=([^\0\r\n]*\S)", path.read_bytes())
    return {k.decode().lower(): path.parent / name.decode(errors="replace") for k, name in matches}


def list_companion_files(path: Path) -> list[Path]:
    """List the other files of the recording whose header is ``path``."""
    suffix = path.suffix.lower()
    files = _find_siblings(path, _COMPANION_SUFFIXES.get(suffix, ()))
    if suffix in DIRECTORY_SUFFIXES:
        files += path.rglob("*")
    elif suffix in (".vhdr", ".ahdr") and path.is_file():
        files += _read_brainvision_paths(path).values()
    elif suffix == ".fif":
        while (part := path.with_stem(f"{path.stem}-{len(files) + 1}")).is_file():
            files.append(part)
    return sorted({file for file in files if file.is_file()})


def is_mne_dat(path: Path) -> bool:
    """Return True for a .dat file of BCI2000 or Curry, as opposed to a pickle."""
    with path.open("rb") as file:
        is_bci2000 = file.read(9).startswith((b"BCI2000V", b"HeaderLen"))
    return is_bci2000 or bool(_find_siblings(path, (".dap",)))


def open_recording(path: Path, options: ReaderOptions) -> RawRecording:
    """Open a continuous or an epoched recording."""
    import mne

    issues: list[Issue] = []
    suffix = path.suffix.lower()
    with wrap_read_errors(path):
        if suffix == ".mff":
            return _open_mff(path)
        try:
            raw = _select_reader(path, issues)(path, verbose="error")
        except (TypeError, ValueError, RuntimeError) as error:
            if suffix == ".set" and "number of trials" in str(error):
                return from_epochs(mne.read_epochs_eeglab(path, verbose="error"), path)
            if "Unsupported file type" in str(error):
                raise UnknownFormatError(str(path)) from error
            kind = mne.what(path) if suffix in (".fif", ".gz") else "unknown"
            if kind == "epochs":
                return from_epochs(mne.read_epochs(path, verbose="error"), path)
            if kind not in ("unknown", "raw"):
                raise InputError(
                    f"{path} holds MNE's {kind}, not a recording. Give the raw or the epochs file."
                ) from error
            raise
    n_samples = _count_readable_samples(raw)
    if n_samples < raw.n_times:
        issues.append(Issue("truncated_file", duration_s=n_samples / raw.info["sfreq"]))
    for data_file in _find_siblings(path, (".fdt",))[:1] if suffix == ".set" else ():
        if (sample_count := data_file.stat().st_size // (4 * len(raw.ch_names))) > raw.n_times:
            counts = {"count": sample_count, "declared_count": raw.n_times}
            issues.append(Issue("fdt_longer_than_header", data_file=data_file.name, **counts))
    return from_raw(raw, path, n_samples, issues)


class UnknownFormatError(InputError):
    """MNE has no reader for the file's suffix."""


def _select_reader(path: Path, issues: list[Issue]) -> Callable[..., BaseRaw]:
    """Resolve ambiguous suffixes here, because ``read_raw`` hides the correct reader's error."""
    from mne import io

    suffix = path.suffix.lower()
    if suffix in (".vhdr", ".ahdr"):
        overrides = _resolve_renamed_files(path, issues)
        return partial(io.read_raw_brainvision, overrides=overrides or None)
    if suffix in (".raw", ".egi"):
        return io.read_raw_egi
    if suffix == ".dat" and _find_siblings(path, (".dap",)):
        return io.read_raw_curry
    if suffix in (".cnt", ".eeg"):
        with path.open("rb") as file:
            head = file.read(8)
        if suffix == ".cnt":
            return io.read_raw_ant if head.startswith((b"RIFF", b"RF64")) else io.read_raw_cnt
        if not head.startswith((b"EEG-", b"QI-", b"DAE-")):  # Nihon Kohden's devices.
            raise InputError(
                f"{path} has no header {path.with_suffix('.vhdr').name} in its directory, which "
                "BrainVision data files need. Put it there, or give the .vhdr file that names it."
            )
    return io.read_raw


def _resolve_renamed_files(path: Path, issues: list[Issue]) -> dict[str, Path | bool]:
    """Return MNE's ``overrides`` for BrainVision files renamed without editing the header."""
    overrides: dict[str, Path | bool] = {}
    for key, declared in _read_brainvision_paths(path).items():
        if declared.is_file():
            continue
        has_suffix = re.fullmatch(r"\.\w+", declared.suffix)
        if has_suffix and (matches := _find_siblings(path, (declared.suffix,))):
            overrides[f"{key}_fname"] = matches[0].absolute()
            code = "brainvision_data_renamed" if key == "data" else "brainvision_markers_renamed"
            issues.append(Issue(code, declared=declared.name, actual=matches[0].name))
        elif key == "marker":
            overrides["marker_fname"] = False
            issues.append(Issue("brainvision_markers_missing", declared=declared.name))
        else:
            raise InputError(
                f"{path} names {declared.name} as its data file, which does not exist. Put it in "
                "the same directory, or correct DataFile in the header."
            )
    return overrides


def _open_mff(path: Path) -> RawRecording:
    from mne.io import read_raw_egi

    try:
        raw = read_raw_egi(path, verbose="error")
    except ValueError, TypeError, KeyError:
        # EEGLAB writes event keys that mffpy rejects. The events do not need them.
        with tempfile.TemporaryDirectory() as directory:
            copy = shutil.copytree(path, Path(directory, path.name), copy_function=shutil.copyfile)
            copy.chmod(0o700)
            for track in copy.glob("Events*.xml"):
                track.write_bytes(re.sub(rb"(?s)<keys>.*?</keys>", b"", track.read_bytes()))
            raw = read_raw_egi(copy, preload=True, verbose="error")
    recording = from_raw(raw, path)
    if not (path / "categories.xml").is_file():
        return recording
    # It is epoched. The unit of its times varies, so they are normalised by the last one.
    epochs_xml = (path / "epochs.xml").read_text()
    times = np.array(re.findall(r"<(?:begin|end)Time>(\d+)", epochs_xml), float)
    edges = np.r_[0, times[2::2], times[-1]] / times[-1] * raw.n_times / raw.info["sfreq"]
    return replace(recording, segment_duration=np.diff(edges).tolist())


def open_matlab_struct(path: Path) -> RawRecording | None:
    """Open a .mat file of EEGLAB or FieldTrip, or return None if it is neither."""
    import mne

    with wrap_read_errors(path):
        from scipy.io import whosmat

        try:
            structs = [name for name, _, kind in whosmat(path) if kind == "struct"]
        except NotImplementedError:  # MATLAB 7.3 cannot be listed without reading it.
            structs = ["EEG", "data"]
    for name in structs[:4]:
        readers: dict[Callable, Callable] = {
            mne.io.read_raw_eeglab if name == "EEG" else mne.io.read_raw_fieldtrip: from_raw,
            mne.read_epochs_eeglab if name == "EEG" else mne.read_epochs_fieldtrip: from_epochs,
        }
        options = {} if name == "EEG" else {"info": None, "data_name": name}
        for read, convert in readers.items():
            with suppress(UnreadableFileError), wrap_read_errors(path), mne.use_log_level("error"):
                return convert(read(path, **options), path)
    return None


def _count_readable_samples(raw: BaseRaw) -> int:
    """Return the number of readable samples, which in a truncated file is below ``n_times``."""

    def is_unreadable(index: int) -> bool:
        with suppress(InputError), wrap_read_errors(raw):
            raw.get_data([0], index, index + 1, verbose="error")
            return False
        return True

    count = int(raw.n_times)
    is_truncated = count > 0 and is_unreadable(count - 1)
    return bisect_left(range(count), True, key=is_unreadable) if is_truncated else count
