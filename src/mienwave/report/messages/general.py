"""Messages that every package uses."""

from mienwave.report.messages import Messages

MESSAGES: Messages = {
    "unreadable_file": "{reason}",
    "issues_omitted": "{count} further issues are not shown. `mienwave inspect` lists them all.",
}
