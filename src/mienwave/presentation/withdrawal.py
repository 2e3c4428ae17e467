"""Find and delete all data of one subject in a study."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from mienwave.errors import InputError, check_choice
from mienwave.extraction.cache import (
    find_cache_entries,
    get_features_directory,
    has_in_memory_source,
    list_cache_entries,
)
from mienwave.io.eeg.bids import find_sidecars
from mienwave.io.eeg.mne_files import find_header_file, list_companion_files
from mienwave.io.files import write_atomically
from mienwave.io.tables.cells import WORKBOOK_SUFFIXES, CellGrid
from mienwave.issues import Issue
from mienwave.presentation.ownership import FileOwnership
from mienwave.presentation.session_log import lock_subject
from mienwave.presentation.trial_table import TABLE_FILENAME, is_spreadsheet_variant
from mienwave.recordings.eeg import list_eeg_files
from mienwave.study.load import UnknownStudyError, scan_study
from mienwave.study.reader import list_input_files
from mienwave.study.trial_table import TRIAL_COLUMNS, EmptyTableError, map_table_rows
from mienwave.study.trials import Trial
from mienwave.study.validation import SESSION_LOG_NAME


@dataclass(frozen=True)
class Withdrawal:
    """The data of one subject in a study.

    Attributes
    ----------
    directory, table : Path
        The study's directory and its trial table.
    rows : tuple of int
        The subject's 1-based rows of that table, numbered as in a spreadsheet.
    files, cached : tuple of Path
        The subject's recordings and logs, and the cache entries derived from them.
    kept : dict of Path to str
        Paths that contain or may contain the subject's data but are not deleted, with the reason.
    """

    subject: str
    directory: Path
    table: Path
    rows: tuple[int, ...]
    files: tuple[Path, ...]
    cached: tuple[Path, ...]
    kept: dict[Path, str]

    def __str__(self) -> str:
        lines = [f"Subject {self.subject} in {self.directory}:"]
        lines += [f"  {file.relative_to(self.directory)}" for file in self.files]
        lines += [f"  {len(self.rows)} rows of {self.table.name}"]
        lines += [f"  {len(self.cached)} entries of the cache"]
        lines += [f"Not removed, as {reason}: {file}" for file, reason in self.kept.items()]
        return "\n".join(lines)


def withdraw_subject(
    study: Path, subject: str, confirm: Callable[[Withdrawal], bool]
) -> Withdrawal | None:
    """Delete the data of ``subject`` under the session lock, if ``confirm`` returns True."""
    planned = _find_withdrawal(study, subject)
    # A session is locked under the ID of its directory, which the table may have corrected.
    names = {f.parent.parent.name for f in planned.files if f.name == SESSION_LOG_NAME}
    with ExitStack() as stack:
        for name in {name.casefold() for name in names if name.startswith("sub-")}:
            stack.enter_context(lock_subject(planned.directory, name.removeprefix("sub-")))
        if not confirm(planned):
            return None
        # Rows are deleted by number, and the table may have changed during the prompt.
        current = _find_withdrawal(study, subject)
        if (current.rows, current.files) != (planned.rows, planned.files):
            raise InputError(f"{study} changed during the prompt. Nothing was removed; try again.")
        _apply_withdrawal(current)
    return current


def _find_withdrawal(study: Path, subject: str) -> Withdrawal:
    table, trials = _read_study(study)
    directory = table.parent.resolve()
    files = {trial.row: set(_iter_trial_files(trial, list_eeg_files)) for trial in trials}
    subjects = _map_row_subjects(trials, files, directory)
    ownership = FileOwnership(directory, [(subjects[row], files[row]) for row in files])
    known_subjects = dict.fromkeys(
        filter(None, [*subjects.values(), *ownership.list_logged_subjects()])
    )
    if subject not in known_subjects:  # Accept a spreadsheet's spelling, or another letter case.
        matches = {subjects[t.row] for t in trials if t.subject.casefold() == subject.casefold()}
        if not known_subjects:
            raise InputError(f"{study} has no trial and no session log of subject {subject!r}.")
        if len(matches := matches - {""}) == 1:
            [subject] = matches
        check_choice("subject", subject, known_subjects)

    table_rows = map_table_rows(table) if trials else {}
    rows = {table_rows[row] for row, name in subjects.items() if name == subject}
    rows -= {table_rows[row] for row, name in subjects.items() if name != subject}
    table_paths = {table.resolve(), directory / table.name}
    paths = ownership.find_directory_files(subject).union(
        *(_iter_trial_files(t, _list_verified_parts) for t in trials if subjects[t.row] == subject)
    )
    owned_files = {path for path in paths if path.is_file()} - table_paths
    codes = {
        file: "withdrawal_shared_file" if is_inside else "withdrawal_external_file"
        for file in sorted(owned_files)
        if not (is_inside := file.is_relative_to(directory)) or ownership.is_shared(file, subject)
    }
    removed = tuple(sorted(owned_files - codes.keys()))
    candidates = ownership.find_candidate_files(subject) - owned_files - table_paths
    codes |= dict.fromkeys(sorted(candidates), "withdrawal_unverified_file")
    cached = tuple(sorted(find_cache_entries(owned_files)))
    if any(map(has_in_memory_source, set(list_cache_entries()).difference(cached))):
        codes[get_features_directory()] = "withdrawal_anonymous_cache"
    reasons = {path: Issue(code).message for path, code in codes.items()}
    return Withdrawal(subject, directory, table, tuple(sorted(rows)), removed, cached, reasons)


def _read_study(study: Path) -> tuple[Path, tuple[Trial, ...]]:
    if not study.exists():
        raise InputError(f"{study} does not exist. Specify the study's directory.")
    try:
        scanned, _ = scan_study(study)
    except UnknownStudyError:  # A run that ended before its first finished trial has no table.
        return study / TABLE_FILENAME, ()
    except EmptyTableError:
        return (study / TABLE_FILENAME if study.is_dir() else study), ()
    if scanned.path is None or scanned.path.is_dir():
        raise InputError(f"{study} is a data set without a trial table. Delete its files manually.")
    if scanned.path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise InputError(
            f"{scanned.path} is a workbook, which mienwave does not rewrite. Replace it with "
            f"{TABLE_FILENAME}, and repeat the command."
        )
    return scanned.path, scanned.trials


def _list_verified_parts(recording: Path) -> list[Path]:
    """List the files of ``recording``, except those that other recordings may depend on."""
    header = find_header_file(recording)
    excluded = [file for file in find_sidecars(header).values() if not file.name.startswith("sub-")]
    if header.suffix.lower() == ".fif":  # Only its name suggests that a-1.fif continues a.fif.
        excluded += list_companion_files(header)
    # A copied BrainVision header still refers to the data file of the original header.
    parts = (file for file in list_eeg_files(recording) if file not in excluded)
    return [file for file in parts if find_header_file(file) in (file, header)]


def _iter_trial_files(trial: Trial, list_parts: Callable[[Path], list[Path]]) -> Iterable[Path]:
    for column in trial.signals.recordings:
        for file in list_input_files(trial.signals, column, list_parts):
            if isinstance(file, Path):  # A row uses both a symbolic link and its target.
                yield from (file.parent.resolve() / file.name, file.resolve())


def _map_row_subjects(
    trials: Sequence[Trial], files: dict[int, set[Path]], directory: Path
) -> dict[int, str]:
    """Map each ``Trial.row`` to its subject ID, with one spelling for all rows of a subject."""
    subjects, recorded_ids = {}, defaultdict(set)
    for trial in trials:
        subject = subjects[trial.row] = _get_recorded_subject(trial, files[trial.row], directory)
        if any(file.parent.parent.name == f"sub-{subject}" for file in files[trial.row]):
            recorded_ids[trial.subject].add(subject)
    for trial in trials:
        if len(recorded_ids[trial.subject]) == 1:
            [subjects[trial.row]] = recorded_ids[trial.subject]
    return subjects


def _get_recorded_subject(trial: Trial, files: set[Path], directory: Path) -> str:
    """Return the subject ID of ``trial`` as recorded, undoing a spreadsheet's conversion."""
    names = {file.parent.parent.name for file in files if file.parents[2:3] == (directory,)}
    recorded_ids = sorted(name.removeprefix("sub-") for name in names if name.startswith("sub-"))
    variants = (name for name in recorded_ids if is_spreadsheet_variant(name, trial.subject))
    return next(variants, trial.subject)


def _apply_withdrawal(withdrawal: Withdrawal) -> None:
    """Delete the files first and the rows last, so that a retry finds whatever remains."""
    try:
        for file in (*withdrawal.cached, *withdrawal.files):
            file.unlink(missing_ok=True)
        if withdrawal.rows:
            _remove_rows(withdrawal.table, set(withdrawal.rows))
    except OSError as error:
        raise InputError(
            f"Subject {withdrawal.subject} is only partly removed: {error}. Close the programs "
            "that have the study's files open, and repeat the command."
        ) from error
    parents = {parent for file in withdrawal.files for parent in file.parents}
    for directory in sorted(parents, reverse=True):
        if withdrawal.directory in directory.parents:
            with suppress(OSError):  # The directory is not empty.
                directory.rmdir()


def _remove_rows(table: Path, rows: set[int]) -> None:
    """Delete the 1-based ``rows`` of ``table``, and preserve every other byte."""
    content = CellGrid(table, TRIAL_COLUMNS).encode_without_rows(rows)
    with write_atomically(table.resolve()) as temporary_path:
        temporary_path.touch(mode=0o600)  # Private until it receives the table's mode.
        temporary_path.write_bytes(content)
