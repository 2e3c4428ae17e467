"""Preprocessing steps that transform a segment's EEG before any feature is computed.

Each module of this package is one step, discovered automatically and applied in name order. It
defines ``apply_step(eeg) -> Eeg`` and ``DESCRIPTION``, its sentence in the methods. Saved models
refer to a step by its module's name, so a changed step requires a new name.
"""

import importlib
import pkgutil
from types import ModuleType

from mienwave.errors import InputError


def list_steps() -> tuple[str, ...]:
    return tuple(sorted(module.name for module in pkgutil.iter_modules(__path__)))


def load_step(name: str) -> ModuleType:
    if name not in list_steps():  # The name may come from a model file.
        raise InputError(f"This version has no preprocessing step {name!r}. Upgrade mienwave.")
    return importlib.import_module(f"{__name__}.{name}")
