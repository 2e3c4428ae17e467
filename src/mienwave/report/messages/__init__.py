"""The text of every issue, by code.

Each module has ``MESSAGES``, which maps a code to a ``str.format`` template over the issue's
values, or to a function that takes them as keywords. Any layer may import this package, so its
modules import only ``mienwave.text``.
"""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mienwave.issues import Issue

type Messages = dict[str, str | Callable[..., str]]


@cache
def load_messages() -> Messages:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    catalogs = (importlib.import_module(name).MESSAGES for name in names)
    return {code: template for catalog in catalogs for code, template in catalog.items()}


def render_issue(issue: Issue, *, in_context: bool = True) -> str:
    """Return an issue's text; with ``in_context``, also its location and its consequence."""
    template = load_messages()[issue.code]
    text = template(**issue.values) if callable(template) else template.format(**issue.values)
    if not in_context:
        return text
    if issue.severity == "error":
        text += " The study cannot be used until this is fixed."
    elif issue.severity == "exclusion" and (trial_count := len(issue.trial_indices)):
        text += f" This excludes {'the trial' if trial_count == 1 else f'{trial_count} trials'}."
    return f"{issue.location}: {text}" if issue.location else text
