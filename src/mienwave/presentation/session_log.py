"""The schema and reader of ``session.json``, and the lock on a subject's sessions."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

from filelock import FileLock, Timeout
from pydantic import Field, TypeAdapter, ValidationError

from mienwave.errors import InputError
from mienwave.presentation.validation import format_validation_error

Row = dict[str, Any]

# Far below the recursion limit, so that a log that opens can be saved from any call stack.
_MAX_DEPTH = 64


class Take(TypedDict):
    """One presentation of a trial's clip."""

    trial: int
    run: str
    listed: NotRequired[bool]  # False until its row is in the trial table.
    replaced: NotRequired[Row]  # Its row, after a later take has replaced it.
    abandoned: NotRequired[str]  # The cause of its interruption.
    chose: NotRequired[dict[str, Any]]  # The ratings, as displayed.
    quality: NotRequired[dict[str, float]]


class SessionLog(TypedDict):
    """The content of ``session.json``. Unknown keys are preserved."""

    subject: str
    session: str
    online: bool
    seed: str | None
    order: list[str]  # The clip name of each trial.
    redo: list[int]
    skipped: list[int]
    runs: Annotated[list[dict[str, Any]], Field(min_length=1)]
    takes: list[Take]
    trials: list[Row]
    declined: NotRequired[list[str]]  # The times at which consent was declined.


_LOG_SCHEMA = TypeAdapter(SessionLog)


def check_name(field_name: str, name: str) -> str:
    if not re.fullmatch(r"\w([\w.-]{0,62}\w)?", name):
        raise InputError(
            f"{field_name}={name!r} is not a valid directory name. Use letters and digits, "
            "optionally separated by . _ or -."
        )
    return name


def create_log(subject: str, session: str, order: list[str], seed: str | None) -> SessionLog:
    header: Any = {"subject": subject, "session": session, "online": False, "seed": seed}
    lists = ("redo", "skipped", "runs", "takes", "trials")
    return header | {"order": order} | {key: [] for key in lists}


def read_log(file: Path) -> SessionLog:
    try:
        log: Any = {**json.loads(file.read_text(encoding="utf-8-sig"))}
        log.setdefault("skipped", [])  # Absent from the logs of version 0.1.0.
        _check_depth(log)
        _check_references(_LOG_SCHEMA.validate_python(log, strict=True))
    except ValidationError as error:
        cause = format_validation_error(error)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"{type(error).__name__}: {error}."
    else:
        return log
    raise InputError(
        f"{file} is damaged. {cause} Restore it, or start another session with --session."
    )


def _check_depth(value: object, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > _MAX_DEPTH:
            raise ValueError(f"the nesting depth exceeds {_MAX_DEPTH}")
        for child in value.values() if isinstance(value, dict) else value:
            _check_depth(child, depth + 1)


def _check_references(log: SessionLog) -> None:
    trials = {*log["redo"], *log["skipped"], *(take["trial"] for take in log["takes"])}
    if unknown := trials - set(range(1, len(log["order"]) + 1)):
        raise ValueError(f"redo, skipped or takes has trials {sorted(unknown)}, not in order")
    runs = {run["files"] for run in log["runs"]}
    if unknown_runs := {get_take(log, row)["run"] for row in log["trials"]} - runs:
        raise ValueError(f"takes has runs {sorted(unknown_runs)}, not in runs")


def get_take(log: SessionLog, row: Row) -> Take:
    """Return the take of the finished trial ``row``."""
    return [take for take in log["takes"] if take["trial"] == row["trial"]][row["take"] - 1]


@contextmanager
def lock_subject(study: Path, subject: str) -> Iterator[None]:
    """Lock a subject's sessions against other processes. The lock ends with its process."""
    file = study / f".sub-{check_name('subject', subject).casefold()}.lock"
    lock = FileLock(file, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Subject {subject} is being recorded into {study} by another process. Use the links "
            "that it printed, or end it first."
        ) from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            file.unlink()
