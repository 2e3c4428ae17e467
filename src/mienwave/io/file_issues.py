"""Helpers for the issues that file readers report. Their text is in ``report.messages.io``."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mienwave.issues import Issue

#: The issues that can explain why an expected marker is absent from a recording.
MARKER_ISSUE_CODES = frozenset(
    {"analogue_trigger_channel", "unused_digital_input", "unused_trigger_inputs", "unused_stream"}
    | {"unused_marker_channels", "markers_outside_recording", "marker_clock_mismatch"}
    | {"brainvision_markers_renamed", "brainvision_markers_missing"}
)
_MAX_LISTED_ROWS = 5


def attach_file(issues: Iterable[Issue], file: object) -> tuple[Issue, ...]:
    """Return copies of ``issues`` with the value ``file``, which prefixes their messages."""
    return tuple(Issue(issue.code, issue.severity, file=file, **issue.values) for issue in issues)


def report_rows(code: str, row_numbers: np.ndarray, **values: Any) -> list[Issue]:
    """Return one issue with the count and the first few of ``row_numbers``; none if it is empty."""
    values |= {"rows": row_numbers[:_MAX_LISTED_ROWS], "row_count": len(row_numbers)}
    return [Issue(code, **values)] if len(row_numbers) else []
