"""The exception and the warning that users see."""

from __future__ import annotations

import difflib
import importlib
import warnings
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mienwave.issues import Issue


class InputError(ValueError):
    """Input that cannot be used. The message gives the file, the cause and the remedy.

    Attributes
    ----------
    issues : tuple of Issue
        The records behind the message, if it reports the errors of a study.
    """

    def __init__(self, message: str, issues: Iterable[Issue] = ()) -> None:
        super().__init__(message)
        self.issues = tuple(issues)


class DataWarning(UserWarning):
    """Input that was used only in part, or not as requested. ``args[0]`` is an Issue or a str."""


def emit_warning(message: Issue | str) -> None:
    warnings.warn(DataWarning(message), stacklevel=3)


def check_choice(parameter_name: str, value: str, choices: Iterable[str]) -> str:
    """Return ``value`` if it is one of ``choices``; otherwise raise ``InputError``."""
    allowed = list(choices)
    if value in allowed:
        return value
    close_matches = difflib.get_close_matches(str(value), allowed, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    raise InputError(
        f"Unknown {parameter_name} {value!r}. Choose from: {', '.join(allowed)}.{hint}"
    )


def import_optional_module(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import a library of an optional ``extra``, or raise ``InputError`` on how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}, which could not be imported ({error}). "
            f'Install mienwave with that extra: in its checkout, pip install ".[{extra}]", or '
            f'uv tool install --python 3.14 ".[{extra}]"'
        ) from error
