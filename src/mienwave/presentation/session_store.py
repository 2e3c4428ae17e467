"""The persistent state of a session: setup, trial order, runs, takes and remaining trials."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, cast

import mienwave
from mienwave.errors import InputError, emit_warning
from mienwave.io.files import to_json, write_text
from mienwave.issues import Issue
from mienwave.presentation.plan import Clip, Plan
from mienwave.presentation.session_log import Row, Take, check_name, create_log, get_take, read_log
from mienwave.presentation.setup import Setup, compare_setups, get_last_setup
from mienwave.presentation.trial_table import TrialTableFile
from mienwave.study.paths import get_natural_sort_key
from mienwave.study.trial_table import is_simulated
from mienwave.study.validation import SESSION_LOG_NAME

#: How long ``close`` retries a file that another program has locked.
CLOSE_TIMEOUT_S = 5.0


def _get_timestamp() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


class SessionStore:
    """Resumes the subject's unfinished session, or starts a new one, saved at its first run.

    ``session.json`` is authoritative, and ``trials.csv`` is derived from it. Windows cannot replace
    a file that a spreadsheet or a virus scanner has open, so either may be temporarily outdated.
    ``redo`` lists trials to record again; it reopens a complete session, by default the latest.
    """

    def __init__(
        self, study: Path, subject: str, session: str | None, plan: Plan, redo: Sequence[int] = ()
    ) -> None:
        self.study, self.subject, self.plan = study, check_name("subject", subject), plan
        self.write_issue: Issue | None = None  # The last write failure. ``flush`` retries.
        self.changes: dict[str, str] = {}  # The differences from the previous run's setup.
        self._setup: Setup = {}
        self._recorded_trials: set[int] = set()
        self._subject_directory = study / f"sub-{subject}"
        rows = TrialTableFile(study).rows
        self._check_similar_subjects(rows)
        table_sessions = {row.get("session", "") for row in rows if row["subject"] == subject}
        run_files = self._subject_directory.glob("ses-*/run-*")
        self.has_earlier_data = bool(table_sessions) or any(run_files)
        self._open_session(session or self._get_default_session(table_sessions, reopen=bool(redo)))
        for trial in redo:
            if not self._saved_json or not 1 <= trial <= self.trial_count:
                raise self._make_error(f"has no trial {trial} to redo")
            self._add_to_queue(trial)
        if self._saved_json and not self.remaining:
            raise self._make_error("is complete; --redo N would record its trial N again")
        if not self._saved_json and self.session in table_sessions:
            raise self._make_error(f"is already in {study / 'trials.csv'}")

    def _check_similar_subjects(self, rows: list[Row]) -> None:
        subjects = {directory.name.removeprefix("sub-") for directory in self.study.glob("sub-*")}
        subjects |= {row["subject"] for row in rows}
        key = get_natural_sort_key(self.subject)
        similar = sorted(name for name in subjects if get_natural_sort_key(name) == key)
        if similar and self.subject not in similar:
            raise InputError(
                f"{self.study} has a subject {similar[0]}. If {self.subject} is the same subject, "
                f"use --subject {similar[0]}. Otherwise choose a clearly different ID."
            )

    def _open_session(self, session: str) -> None:
        self.session = check_name("session", session)
        self.directory = self._subject_directory / f"ses-{session}"
        self._saved_json = self._read_saved_json()
        if not self._saved_json:
            order = [clip.name for clip in self.plan.clips]
            seed = f"{self.plan.seed}/{self.subject}/{session}" if self.plan.shuffle else None
            if seed:
                random.Random(seed).shuffle(order)
            self._log = create_log(self.subject, session, order, seed)
            return
        self._log = read_log(self.directory / SESSION_LOG_NAME)
        if (ids := (self._log["subject"], self._log["session"])) != (self.subject, session):
            raise InputError(
                f"{self.directory} belongs to subject {ids[0]!r}, session {ids[1]!r}. "
                "Use these spellings for --subject and --session."
            )
        self.flush()

    def _get_default_session(self, table_sessions: set[str], reopen: bool) -> str:
        logs = self._subject_directory.glob(f"ses-*/{SESSION_LOG_NAME}")
        if by_age := sorted(logs, key=lambda file: file.stat().st_mtime_ns):
            self._open_session(by_age[-1].parent.name.removeprefix("ses-"))
            if self.remaining or reopen:
                return self.session
        directories = self._subject_directory.glob("ses-*")
        existing = table_sessions | {path.name.removeprefix("ses-") for path in directories}
        return str(max((int(name) for name in existing if name.isdecimal()), default=0) + 1)

    def _make_error(self, cause: str) -> InputError:
        return InputError(
            f"Session {self.session} of subject {self.subject} {cause}. "
            "To record another session, specify it with --session."
        )

    def check_simulated_flag(self, simulated: bool) -> None:
        """Raise ``InputError`` if the study would mix simulated and real trials."""
        if any(is_simulated(row) != simulated for row in TrialTableFile(self.study).rows):
            existing_kind, new_kind = ("real", "simulated") if simulated else ("simulated", "real")
            raise InputError(
                f"{self.study} has {existing_kind} trials, but these sources would add "
                f"{new_kind} ones. Record to another directory."
            )

    def apply_setup(self, setup: Setup, accept_changes: bool) -> None:
        """Store ``setup``. A difference from the previous run's requires ``accept_changes``."""
        self._setup = setup
        if not self._saved_json:
            self._log["online"] = setup["online"]
            return
        try:
            self.changes = compare_setups(get_last_setup(self._log, self.directory), setup)
        except (KeyError, TypeError, ValueError) as error:
            raise self._make_error(f"has a damaged {SESSION_LOG_NAME} ({error!r})") from None
        if self.changes and not accept_changes:
            lines = "".join(f"  {name}: {change}\n" for name, change in self.changes.items())
            raise self._make_error(
                f"was recorded with another setup:\n{lines}Restore it. If the change is "
                "intended, add --accept-changes, which records it in the session log"
            )
        self._sync_with_plan()
        if not self.remaining:
            self._save_log()
            raise self._make_error("is now complete: the plan has none of the remaining clips")

    def _sync_with_plan(self) -> None:
        """Skip the trials whose clip is no longer in the plan, and append its new clips."""
        unused = Counter(clip.file for clip in self.plan.clips)
        finished = [row["trial"] for row in self.trials]
        for trial in dict.fromkeys([*finished, *range(1, self.trial_count + 1)]):
            clip = self.find_clip(trial)
            if clip and unused[clip.file] > 0:
                unused[clip.file] -= 1
            else:
                self._remove_from_queue(trial)
        names = {clip.file: clip.name for clip in self.plan.clips}
        self._log["order"] = [*self._log["order"], *(names[file] for file in unused.elements())]

    @property
    def trial_count(self) -> int:
        return len(self._log["order"])

    @property
    def trials(self) -> list[Row]:
        """The finished trials, in the order in which they were recorded."""
        return self._log["trials"]

    @property
    def current_model_trials(self) -> list[Row]:
        """The finished trials since the model was last changed."""
        runs: list[str] = []
        for run in self._log["runs"]:
            if {"model", "online"} & set(run.get("changes", ())):
                runs = []
            runs.append(run["files"])
        return [row for row in self.trials if self.get_take(row)["run"] in runs]

    @property
    def redo(self) -> list[int]:
        return self._log["redo"]

    @property
    def skipped(self) -> list[int]:
        return self._log["skipped"]

    @property
    def remaining(self) -> list[int]:
        completed = {*self.skipped, *(row["trial"] for row in self.trials)}
        return self.redo + sorted(set(range(1, self.trial_count + 1)) - completed)

    def get_stimulus(self, trial: int) -> str:
        return self._log["order"][trial - 1]

    def find_clip(self, trial: int) -> Clip | None:
        """Return the clip of ``trial``, or None if it is no longer in the plan."""
        name, clips = self.get_stimulus(trial), self.plan.clips
        # The number of path components in a clip's name depends on the plan's other clips.
        matches = [clip for clip in clips if clip.name == name]
        matches += [clip for clip in clips if clip.file.as_posix().endswith(f"/{name}")]
        return replace(matches[0], name=name) if matches else None

    def get_take(self, row: Row) -> Take:
        return get_take(self._log, row)

    def begin_run(self) -> Path:
        """Log a new run, and return an unused path stem for its files."""
        self.directory.mkdir(parents=True, exist_ok=True)
        number = len(self._log["runs"]) + 1
        while any(self.directory.glob(f"run-{number:02}.*")):
            number += 1
        stem = self.directory / f"run-{number:02}"
        run = {"files": stem.name, "began": _get_timestamp(), "mienwave": mienwave.__version__}
        run |= {"consent_agreed": self.plan.consent}
        self._log["runs"].append(run | {"setup": self._setup, "changes": self.changes})
        self._save_log()
        return stem

    def record_declined_consent(self) -> None:
        """Log that consent was declined on resuming. A new session is not saved."""
        self._log.setdefault("declined", []).append(_get_timestamp())
        self._save_log()

    def begin_take(self, trial: int) -> int:
        """Log a presentation of the clip of ``trial``, and return its 1-based take number."""
        self._log["takes"].append({"trial": trial, "run": self._log["runs"][-1]["files"]})
        self._save_log()
        return sum(take["trial"] == trial for take in self._log["takes"])

    def update_take(self, **values: Any) -> None:
        self._log["takes"][-1].update(cast(Take, values))
        self._save_log()

    def request_redo(self, trial: int) -> None:
        """Queue a finished or skipped trial."""
        if self.find_clip(trial):
            self._add_to_queue(trial)
            self._save_log()

    def skip_trial(self, trial: int) -> None:
        """Remove ``trial`` from the queue. If it is finished, its take remains valid."""
        self._remove_from_queue(trial)
        self._save_log()

    def _is_finished(self, trial: int) -> bool:
        return any(row["trial"] == trial for row in self.trials)

    def _add_to_queue(self, trial: int) -> None:
        self._log["skipped"] = [other for other in self.skipped if other != trial]
        if self._is_finished(trial) and trial not in self.redo:
            self._log["redo"] = [*self.redo, trial]

    def _remove_from_queue(self, trial: int) -> None:
        self._log["redo"] = [other for other in self.redo if other != trial]
        if not self._is_finished(trial) and trial not in self.skipped:
            self._log["skipped"] = [*self.skipped, trial]

    def finish_trial(self, row: Row) -> None:
        """Add ``row``. The row of an earlier take of the trial moves to that take's record."""
        for previous in (other for other in self.trials if other["trial"] == row["trial"]):
            self.get_take(previous)["replaced"] = previous
        others = [other for other in self.trials if other["trial"] != row["trial"]]
        self.get_take(row)["listed"] = False
        self._log["trials"] = [*others, row]
        self._remove_from_queue(row["trial"])
        self._recorded_trials.add(row["trial"])
        self.flush()

    def flush(self) -> None:
        """Save the log, and add the missing rows to the trial table."""
        self.write_issue = None
        self._save_log()
        try:
            # A row that disappears during its run was overwritten by a spreadsheet's stale copy.
            TrialTableFile(self.study).sync_with_logs(self._log, self._recorded_trials)
        except (PermissionError, InputError) as error:
            self._set_write_issue(self.study / "trials.csv", error)
            return
        for take in self._log["takes"]:
            if take.get("listed") is False:
                take["listed"] = True
        self._save_log()

    def close(self) -> None:
        """Retry locked files for ``CLOSE_TIMEOUT_S``, and warn about any that remain outdated."""
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        self.flush()
        while self.write_issue and time.monotonic() < deadline:
            time.sleep(0.2)
            self.flush()
        if not self.write_issue:
            return
        values = self.write_issue.values
        if self._log["runs"] and to_json(self._log) != self._saved_json:
            fallback = self.directory / f"{self._log['runs'][-1]['files']}-{SESSION_LOG_NAME}"
            write_text(to_json(self._log), fallback)
            emit_warning(Issue("session_log_unsaved", fallback_file=fallback, **values))
        else:
            emit_warning(Issue("trial_table_unsaved", session=self.session, **values))

    def _set_write_issue(self, file: Path, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or str(error)
        self.write_issue = Issue("session_file_locked", file=file, reason=reason)

    def _read_saved_json(self) -> str:
        """Return the saved log in canonical JSON, so that opening a log does not rewrite it."""
        file = self.directory / SESSION_LOG_NAME
        return to_json(read_log(file)) if file.exists() else ""

    def _save_log(self) -> None:
        text = to_json(self._log)
        if not self._log["runs"] or text == self._saved_json:
            return
        try:
            # File locks do not work across computers on every network file system.
            if self._read_saved_json() != self._saved_json:
                raise self._make_error("is being recorded by another process")
            write_text(text, self.directory / SESSION_LOG_NAME)
        except PermissionError as error:
            self._set_write_issue(self.directory / SESSION_LOG_NAME, error)
        else:
            self._saved_json = text
