"""Attribute the files of a study to subjects, from its trial table and its session logs."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mienwave.errors import InputError
from mienwave.presentation.session_log import read_log
from mienwave.study.paths import list_files
from mienwave.study.validation import SESSION_LOG_NAME

_MAX_SEARCH_DEPTH = 8
_SUBJECT_PREFIX = re.compile(r"^ (s|sub|subj|subject|p|pp|participant)(?= \d)")
#: A number after one of these words is not a subject ID.
_COUNTER = re.compile(r" (ses|session|run|trial|take|block) \d+(?= )")


class FileOwnership:
    """The subjects whose rows or session logs refer to each file and directory of a study.

    ``study_directory`` is resolved. ``row_files`` has each row's subject ID and absolute paths.
    """

    def __init__(self, study_directory: Path, row_files: Iterable[tuple[str, set[Path]]]) -> None:
        self._study_directory = study_directory
        self._subject_files: defaultdict[str, set[Path]] = defaultdict(set)
        for subject, files in row_files:
            self._subject_files[subject] |= files
        # For each path: the subjects whose rows name it, or name a file below it.
        self._row_subjects: defaultdict[Path, set[str]] = defaultdict(set)
        for subject, files in self._subject_files.items():
            for path in {path for file in files for path in (file, *file.parents)}:
                self._row_subjects[path].add(subject)
        self._case_variants: defaultdict[str, set[Path]] = defaultdict(set)
        for path in self._row_subjects:
            self._case_variants[str(path).casefold()].add(path)
        # For each sub-* directory: the IDs under which its sessions were recorded.
        self._log_subjects: defaultdict[Path, set[str]] = defaultdict(set)
        self._session_directories: set[Path] = set()
        for log_path in sorted(study_directory.glob(f"sub-*/ses-*/{SESSION_LOG_NAME}")):
            self._session_directories.add(log_path.parent.resolve())
            subjects = self._log_subjects[log_path.parents[1].resolve()]
            subjects.add(log_path.parents[1].name.removeprefix("sub-"))
            with suppress(InputError):
                subjects.add(str(read_log(log_path)["subject"]))

    def list_logged_subjects(self) -> list[str]:
        """Return the IDs that have recorded sessions, but no row that uses any of them."""
        return [
            subject
            for directory, subjects in self._log_subjects.items()
            if len(subjects) == 1 and not self._row_subjects[directory]
            for subject in subjects
        ]

    def is_shared(self, file: Path, subject: str) -> bool:
        """Return True if a row of a subject other than ``subject`` names ``file``."""
        # On a case-insensitive file system, rows can spell one file in several ways.
        variants = self._case_variants[str(file).casefold()] if file.exists() else set()
        paths = [path for path in variants if path.exists() and path.samefile(file)]
        return any(self._row_subjects[path] - {subject} for path in (file, *paths))

    def find_directory_files(self, subject: str) -> set[Path]:
        """Return the paths below the directories that belong to ``subject``.

        Only a recorded session's directory or a ``sub-<ID>`` directory can belong to a subject.
        Any other, such as ``eeg/``, may hold recordings of subjects who have no row.
        """
        directories = [d for d in self._session_directories if self._row_subjects[d] == {subject}]
        resolved = map(Path.resolve, self._study_directory.glob("sub-*/"))
        directories += [d for d in resolved if self._is_subject_directory(d, subject)]
        return {path for directory in directories for path in directory.rglob("*")}

    def _is_subject_directory(self, directory: Path, subject: str) -> bool:
        row_subjects = self._row_subjects[directory]
        all_subjects = row_subjects | self._log_subjects.get(directory, set())
        if all_subjects != {subject} or not directory.name.startswith("sub-"):
            return False
        if not row_subjects:  # If their rows are elsewhere, the ID may have been reassigned.
            return subject not in self._subject_files
        # The table may have renumbered sub-03, but sub-group2 may hold several subjects.
        directory_id = _tokenize_id(directory.name.removeprefix("sub-"))
        is_named = directory_id == _tokenize_id(subject.removeprefix("sub-"))
        return is_named or directory_id.strip().isdecimal()

    def find_candidate_files(self, subject: str) -> set[Path]:
        """Return the files whose name or directory suggests ``subject``, without proving it."""
        stems: defaultdict[str, set[str]] = defaultdict(set)
        for row_subject, files in self._subject_files.items():
            for file in files:
                stems[_tokenize_path(Path(file.name))].add(row_subject)
        patterns = {stem for stem, subjects in stems.items() if subjects == {subject}}
        patterns.add(_tokenize_id(subject))
        patterns.discard(" ")

        candidates = set()
        for file in list_files(self._study_directory, _MAX_SEARCH_DEPTH):
            is_other_session = file.parent in self._session_directories and (
                self._row_subjects[file.parent] and subject not in self._row_subjects[file.parent]
            )
            if is_other_session or self.is_shared(file, subject):
                continue
            relative_path = file.relative_to(self._study_directory)
            tokens = _tokenize_path(relative_path)
            if any(pattern in tokens for pattern in patterns) or any(
                self._suggests_subject(self._study_directory / parent, subject)
                for parent in relative_path.parents[:-1]
            ):
                candidates.add(file)
        return candidates

    def _suggests_subject(self, directory: Path, subject: str) -> bool:
        subjects = self._row_subjects[directory] | self._log_subjects.get(directory, set())
        return subjects == {subject} or (directory.name.startswith("sub-") and subject in subjects)


def _tokenize_text(text: str) -> str:
    """Return the words and unpadded numbers of ``text``: ``"P02_rest"`` gives ``" p 2 rest "``."""
    tokens = re.findall(r"\d+|[^\W\d_]+", text.casefold())
    return " ".join(["", *(token.lstrip("0") or "0" for token in tokens), ""])


def _tokenize_id(subject: str) -> str:
    return _SUBJECT_PREFIX.sub("", _tokenize_text(subject))


def _tokenize_path(path: Path) -> str:
    return _COUNTER.sub("", _tokenize_text(str(path.parent / path.stem)))
