"""Public data sets, recognised from their files.

To add one, write a module here with a ``NAME`` and a function ``load_dataset(directory, files)``
that returns a ``Study``, or None if these files are not that data set. No registration is needed.
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

from mienwave.errors import InputError
from mienwave.issues import Issue
from mienwave.study.paths import list_files
from mienwave.study.trials import Study

#: The maximum directory depth of a download's files.
_MAX_DEPTH = 3


def _import_loaders() -> list[ModuleType]:
    module_infos = pkgutil.iter_modules(__path__)
    modules = (importlib.import_module(f"{__name__}.{info.name}") for info in module_infos)
    return [module for module in modules if hasattr(module, "load_dataset")]


def list_dataset_names() -> list[str]:
    return [module.NAME for module in _import_loaders()]


def make_empty_dataset_error(name: str, directory: Path, issues: list[Issue]) -> InputError:
    causes = " ".join(map(str, issues))
    return InputError(f"{directory} has the layout of {name}, but no trial. {causes}", issues)


def is_dataset_file(path: Path) -> bool:
    """Return True if ``path`` holds a whole data set rather than one recording."""
    return path.name.lower() == "dreamer.mat" and path.is_file()


def detect_dataset(path: Path) -> Study | None:
    """Load the data set in a directory or a file, or return None if there is none."""
    directory = path if path.is_dir() else path.parent
    files = list_files(path, _MAX_DEPTH) if path.is_dir() else [path]
    loaded = (module.load_dataset(directory, files) for module in _import_loaders())
    studies = [study for study in loaded if study is not None]
    if len(studies) > 1:
        first, second, *_ = studies
        raise InputError(f"{directory} holds both {first.name} and {second.name}. Give only one.")
    return studies[0] if studies else None
