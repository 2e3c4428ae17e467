"""The result of ``inspect``, and its text form."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, cast

from mienwave.issues import Issue
from mienwave.report.messages.study_sources import format_truncated_list
from mienwave.text import format_count

_MAX_LIST_LENGTH = 40


class Summary(TypedDict):
    """The keys of every result. Each ``kind`` adds its own properties."""

    kind: Literal["eeg", "video", "features", "study", "draft", "model"]
    problems: list[str]
    issues: list[dict[str, Any]]


def build_summary(issues: Iterable[Issue], /, **properties: Any) -> Summary:
    records = list(issues)
    properties["problems"] = [str(issue) for issue in records]
    properties["issues"] = [issue.to_dict() for issue in records]
    return cast("Summary", properties)


def format_summary(summary: Summary, outputs: Iterable[object]) -> list[str]:
    """Return the lines that ``mienwave inspect`` prints. ``outputs`` are the files it wrote."""
    properties: dict[str, Any] = dict(summary)
    problems, timing = properties.pop("problems"), properties.pop("timing", ())
    del properties["issues"]
    expectations = _pop_model_expectations(properties) if summary["kind"] == "model" else []
    rows = [(key, _format_value(key, value)) for key, value in properties.items() if value]
    rows += [("timing", f"{item['subject']}: {_format_lag(item)}") for item in timing]
    rows += [("wrote", str(file)) for file in outputs if file]
    heading = f"{format_count(len(problems), 'problem')}:" if problems else "No problem was found."
    lines = [f"{key:<11} {text}" for key, text in rows]
    lines += ["", *(expectations or [heading]), *(f"- {problem}" for problem in problems)]
    # Names come from the files, so terminal control characters are removed.
    return ["".join(char if char.isprintable() else " " for char in line) for line in lines]


def _pop_model_expectations(properties: dict[str, Any]) -> list[str]:
    """Abbreviate a model's ``properties`` in place, and return the lines on its expected scores."""
    properties["scale"] = properties["scale"] and "{:g} to {:g}".format(*properties["scale"])
    thresholds = properties["thresholds"].items()
    properties["thresholds"] = [f"{name} above {value:g}" for name, value in thresholds]
    properties |= {column: list(ranges) for column, ranges in properties.pop("columns").items()}
    if origin := properties.pop("calibrated_from"):
        subjects = ", ".join(origin["subjects"])
        properties["based on"] = f"{origin['n_trials']} trials of {origin['study']} ({subjects})"
    del properties["expected"]
    return properties.pop("expect")


def _format_lag(timing: Mapping[str, Any]) -> str:
    blinks = f"{timing['n_video']} blinks in the face, {timing['n_eeg']} in the EEG"
    if timing["lag"] is None:
        return f"{'no match' if timing['verdict'] == 'unrelated' else 'inconclusive'} ({blinks})"
    lag = f"{timing['lag']:+.3f} ± {timing['uncertainty']:.3f} s"
    return f"the video lags by {lag} ({blinks}, {timing['matched']} matched)"


def _format_value(key: str, value: Any) -> str:
    if key == "trials":
        return str(len(value))
    if key == "events":
        value = Counter(event["name"][:40] for event in value)
    if isinstance(value, dict):
        value = [f"{name} ({count})" for name, count in value.items()]
    if isinstance(value, list):
        return format_truncated_list(value, _MAX_LIST_LENGTH)
    unit = {"sfreq": " Hz", "duration": " s"}.get(key, "")
    return f"{value:g}{unit}" if isinstance(value, float) else str(value)
