"""The experimenter's commands, and the state that the experimenter's page displays."""

from collections import deque
from collections.abc import Callable
from statistics import fmean
from typing import Any

from mienwave.issues import Issue
from mienwave.presentation.plan import RATINGS
from mienwave.presentation.presenter import Presenter, TrialInterruptedError
from mienwave.presentation.session_log import Row
from mienwave.presentation.session_store import SessionStore

ONLINE_PREFIX = "online_"
#: A redo is suggested if a take lost more than this fraction of a signal (as in ``inspect``),
_MAX_LOST_FRACTION = 0.1
#: or if the mean fraction of electrodes with good contact is below this value.
_MIN_CONTACT_FRACTION = 0.5


def compute_online_accuracy(trials: list[Row]) -> dict[str, float]:
    """Return each method's accuracy. As in Huang 2017, a missing prediction counts as an error."""
    methods = dict.fromkeys(method for row in trials for method in _get_predictions(row))
    return {m: fmean(r.get(ONLINE_PREFIX + m) == r["emotion"] for r in trials) for m in methods}


def _get_predictions(row: Row) -> Row:
    """Return the predictions by method, from a row that may come from an earlier run's log."""
    return {k.removeprefix(ONLINE_PREFIX): row[k] for k in row if k.startswith(ONLINE_PREFIX)}


def _get_lost_durations(row: Row) -> dict[str, float]:
    return {kind: row[f"{kind}_lost"] for kind in ("eeg", "video") if f"{kind}_lost" in row}


class ExperimenterController:
    """Queues commands in the server's threads, and applies them in the procedure's thread."""

    def __init__(
        self, store: SessionStore, presenter: Presenter, announce: Callable[[str], object]
    ) -> None:
        self.store, self.presenter, self.announce = store, presenter, announce
        self.trial: int | None = None  # The running trial.
        self.retry_trial: int | None = None  # The interrupted trial, which is presented next.
        self.predictions: dict[str, str | None] = {}
        self.page_connected = False  # True once the experimenter's page has connected.
        self.paused = self.recording = self.finish_requested = self.ended = False
        self.issues: list[Issue] = []  # Those that require the experimenter's action.
        self._commands: deque[dict[str, Any]] = deque()

    @property
    def next_trial(self) -> int | None:
        remaining = self.store.remaining
        return self.retry_trial if self.retry_trial in remaining else next(iter(remaining), None)

    def report_issues(self, *issues: Issue) -> None:
        """Show ``issues`` on the experimenter's page, and in the terminal in case it is closed."""
        if list(issues) != self.issues:
            self.announce("\n".join(map(str, issues)))
        self.issues = list(issues)

    def process_commands(self) -> None:
        while self._commands:
            match self._commands.popleft():
                case {"command": "pause" | "resume" as command}:
                    self.paused, self.issues = command == "pause", []
                case {"command": "stop"}:
                    self.presenter.stop()
                case {"command": "finish"}:
                    self.finish_requested = self.next_trial is None
                case {"trial": int(trial)} if not 1 <= trial <= self.store.trial_count:
                    pass
                case {"command": "redo", "trial": int(trial)}:
                    self._request_redo(trial)
                case {"command": "restart", "trial": int(trial)}:
                    self._request_redo(trial)
                    self.retry_trial = trial  # It may have finished since the command was sent.
                case {"command": "skip", "trial": int(trial)}:
                    self._skip_trial(trial)

    def _request_redo(self, trial: int) -> None:
        self.store.request_redo(trial)
        if trial == self.trial:
            self.presenter.interrupt_trial(TrialInterruptedError("redo requested"))

    def _skip_trial(self, trial: int) -> None:
        if trial == self.retry_trial and self.issues:  # The run was paused for this clip.
            self.paused, self.issues = False, []
        self.store.skip_trial(trial)
        if trial == self.trial or self.presenter.screen["screen"] == "consent":
            self.presenter.interrupt_trial(TrialInterruptedError("the experimenter skipped it"))

    def find_quality_issues(self, row: Row) -> list[Issue]:
        """Return the reasons to record the finished trial ``row`` again."""
        issues = [
            Issue("take_signal_lost", kind=kind, lost_s=lost_s, duration_s=row["duration"])
            for kind, lost_s in _get_lost_durations(row).items()
            if lost_s > _MAX_LOST_FRACTION * row["duration"]
        ]
        contact = self.store.get_take(row).get("quality", {}).get("eeg", 1)
        if contact < _MIN_CONTACT_FRACTION and not issues:
            issues.append(Issue("take_poor_contact", fraction=contact))
        return issues

    def handle_overview_request(self, request: dict[str, Any]) -> dict[str, Any]:
        """Queue the command in ``request``, if any, and return the state of the run."""
        self.page_connected |= bool(request.get("watching"))
        if "command" in request:
            self._commands.append(request)
        store, presenter, trial = self.store, self.presenter, self.trial
        rows = {row["trial"]: row for row in store.trials}
        trial_numbers = range(1, store.trial_count + 1)
        return {
            "ended": self.ended,
            "subject": store.subject,
            "session": store.session,
            "screen": presenter.screen["screen"],
            "scale": presenter.screen.get("scale"),
            "page": presenter.has_page,
            "windowed": presenter.windowed,
            "sound": {"needed": presenter.screen.get("sound"), "played": presenter.sound_played},
            "recording": self.recording,
            "paused": self.paused,
            "issues": [str(issue) for issue in (*self.issues, store.write_issue) if issue],
            "changes": store.changes,
            "trial": trial,
            "next": self.next_trial,
            "total": store.trial_count,
            "stimulus": store.get_stimulus(trial) if trial else "",
            "predictions": self.predictions if trial else {},
            "accuracy": compute_online_accuracy(store.current_model_trials),
            "trials": [self._describe_trial(n, rows.get(n)) for n in trial_numbers],
        }

    def _describe_trial(self, trial: int, row: Row | None) -> dict[str, Any]:
        store, clip = self.store, self.store.find_clip(trial)
        summary: dict[str, Any] = {
            "trial": trial,
            "stimulus": store.get_stimulus(trial),
            "finished": row is not None,
            "queued": trial in store.redo if row else trial not in store.skipped,
            "available": clip is not None,
        }
        if row is None:
            return summary
        take = store.get_take(row)
        return summary | {
            "take": row["take"],
            "ratings": {name: row[name] for name in RATINGS if name in row} | take.get("chose", {}),
            "online": _get_predictions(row),
            "lost": _get_lost_durations(row),
            "overrun": round(row["duration"] - clip.info.duration, 1) if clip else 0,
            "contact": take.get("quality", {}).get("eeg"),
            "face": take.get("quality", {}).get("video"),
            "full_screen": row.get("full_screen", 1),
            "needs_redo": bool(self.find_quality_issues(row)),
        }
