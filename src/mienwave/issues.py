"""One record type for everything that is wrong with a study, a recording or a result."""

import json
from collections.abc import Iterable
from typing import Any, Literal

from mienwave.errors import InputError, emit_warning
from mienwave.report.messages import render_issue

#: ``error`` stops the run and ``exclusion`` removes the issue's trials. ``alarm`` is an alternative
#: explanation of a result, ``warning`` a defect of the data, and ``note`` a limit of scope.
type Severity = Literal["error", "exclusion", "alarm", "warning", "note"]

_MAX_LISTED_ISSUES = 10


class Issue:
    """A finding as data. ``report.messages`` renders its text from ``code`` and ``values``.

    Parameters
    ----------
    code : str
        The kind of issue, in snake case. Issues of one kind differ only in their values.
    severity : {"error", "exclusion", "alarm", "warning", "note"}
    trial_indices : iterable of int
        The positions in the study of the trials concerned; empty if not specific to any.
    location : str
        The label of those trials in messages, such as ``rows 3-5``.
    **values
        JSON-compatible values. A path is stored as its string.

    Examples
    --------
    >>> issue = Issue("unreadable_file", reason="a.edf is empty.")
    >>> issue.code, issue.values, issue.message
    ('unreadable_file', {'reason': 'a.edf is empty.'}, 'a.edf is empty.')
    """

    def __init__(
        self,
        code: str,
        severity: Severity = "warning",
        /,
        *,
        trial_indices: Iterable[int] = (),
        location: str = "",
        **values: Any,
    ) -> None:
        self.code, self.severity = code, severity
        self.trial_indices, self.location = tuple(map(int, trial_indices)), location
        # The round trip makes a new issue equal to one that is read from the cache.
        self._values_json = json.dumps(values, default=_to_json_value, sort_keys=True)
        self.values: dict[str, Any] = json.loads(self._values_json)

    @property
    def message(self) -> str:
        """The text alone. ``str(issue)`` adds its location and the consequence for its trials."""
        return render_issue(self, in_context=False)

    def __str__(self) -> str:
        return render_issue(self)

    def __repr__(self) -> str:
        return f"Issue({self.code!r}, {self.severity!r}, {self.trial_indices}, {self.values})"

    @property
    def _key(self) -> tuple[object, ...]:
        return self.code, self.severity, self.trial_indices, self.location, self._values_json

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Issue) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def with_trials(
        self, trial_indices: Iterable[int], location: str = "", severity: Severity | None = None
    ) -> Issue:
        """Return a copy that concerns ``trial_indices``, optionally with another severity."""
        severity = severity or self.severity
        return Issue(
            self.code, severity, trial_indices=trial_indices, location=location, **self.values
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, as in ``results.json`` and the cache."""
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "trial_indices": list(self.trial_indices),
            "location": self.location,
            "values": self.values,
        }

    @staticmethod
    def from_dict(record: dict[str, Any]) -> Issue:
        trials = {key: record[key] for key in ("trial_indices", "location")}
        return Issue(record["code"], record["severity"], **trials, **record["values"])


def _to_json_value(value: Any) -> Any:
    """Convert NumPy values to Python's, and other objects, such as paths, to strings."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def rank_issues(issues: Iterable[Issue]) -> list[Issue]:
    """Sort exclusions first, then the issues of the whole study, then those of single trials."""
    return sorted(
        issues, key=lambda issue: (issue.severity != "exclusion", bool(issue.trial_indices))
    )


def warn_issues(issues: Iterable[Issue]) -> None:
    """Emit the most severe issues as ``DataWarning``, for commands that write no report."""
    ranked = rank_issues(issues)
    for issue in ranked[:_MAX_LISTED_ISSUES]:
        emit_warning(issue)
    if omitted_count := len(ranked[_MAX_LISTED_ISSUES:]):
        emit_warning(Issue("issues_omitted", count=omitted_count))


def raise_for_errors(issues: Iterable[Issue], source: object) -> None:
    """Raise ``InputError`` with the issues of severity ``error``, if ``source`` has any."""
    errors = [issue for issue in issues if issue.severity == "error"]
    lines = [
        ", ".join(filter(None, (str(source), issue.location))) + f": {issue.message}"
        for issue in errors[:_MAX_LISTED_ISSUES]
    ]
    if omitted_count := len(errors[_MAX_LISTED_ISSUES:]):
        lines.append(Issue("issues_omitted", count=omitted_count).message)
    if errors:
        raise InputError("\n".join(lines), errors)
