"""Hash the files, code and parameters that a cache entry depends on."""

import hashlib
import inspect
import re
import site
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
import xxhash

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_TRACK_DEPENDENCIES = (
    ("face/**/*.*", "io/video/*.py"),
    ("av", "numpy", "onnxruntime", "opencv-contrib-python-headless", "opencv-contrib-python"),
)
_TRIAL_SOURCE_PATTERNS = (
    *(f"{name}/**/*.py" for name in ("io", "recordings", "study", "preprocessing", "eeg")),
    *("alignment/*.py", "extraction/**/*.py", "models/requirements.py", "periodogram.py"),
)
#: For each kind of entry: the source files and the libraries that produce it.
_DEPENDENCIES = {
    "track": _TRACK_DEPENDENCIES,
    "trial": (
        (*_TRACK_DEPENDENCIES[0], *_TRIAL_SOURCE_PATTERNS),
        (*_TRACK_DEPENDENCIES[1], "mne", "pandas", "polars", "scipy"),
    ),
}
_LIBRARY_PATHS = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def hash_file(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


@cache
def hash_dependencies(kind: str) -> str:
    patterns, libraries = _DEPENDENCIES[kind]
    files = sorted(file for pattern in patterns for file in _PACKAGE_DIRECTORY.glob(pattern))
    parts = [hash_file(file) for file in files if "__pycache__" not in file.parts]
    for name in libraries:
        with suppress(metadata.PackageNotFoundError):  # OpenCV comes under one of two names.
            parts.append(metadata.version(name))
    return xxhash.xxh3_128_hexdigest("".join(parts).encode())


def hash_value(value: object) -> str:
    """Hash an extractor's fields and, for a user's extractor, all the code that it refers to.

    A pickle would hold only the name of the user's class, and so miss an edit to it.
    """
    return xxhash.xxh3_128_hexdigest("\0".join(_iter_value_tokens(value, set())).encode())


def _iter_value_tokens(value: object, visited: set[int]) -> Iterator[str]:
    if isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {xxhash.xxh3_128_hexdigest(value.tobytes())}"
    elif isinstance(value, tuple | list | dict | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        yield f"[{len(value)}"
        for item in sorted(items, key=repr) if isinstance(value, set | frozenset) else items:
            yield from _iter_value_tokens(item, visited)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        yield from _iter_value_tokens(value.co_consts, visited)
    elif isinstance(value, ModuleType | type | FunctionType):
        yield getattr(value, "__qualname__", value.__name__)
        if id(value) not in visited:
            visited.add(id(value))
            yield from _iter_code_tokens(value, visited)
    elif isinstance(value, property | staticmethod | classmethod):
        yield from _iter_value_tokens(
            value.fget if isinstance(value, property) else value.__func__, visited
        )
    elif is_dataclass(value):
        field_values = [getattr(value, field.name) for field in fields(value)]
        yield from _iter_value_tokens(
            [type(value), getattr(value, "version", None), *field_values], visited
        )
    elif type(value).__repr__ is object.__repr__ and id(value) not in visited:
        visited.add(id(value))
        yield from _iter_value_tokens([type(value), getattr(value, "__dict__", None)], visited)
    else:
        yield re.sub(r" at 0x\w+", "", repr(value))


def _iter_code_tokens(owner: ModuleType | type | FunctionType, visited: set[int]) -> Iterator[str]:
    """Yield the user's code and all that it references; for a library, only its version."""
    module = inspect.getmodule(owner)
    name, file = getattr(module, "__name__", "__main__"), getattr(module, "__file__", None)
    if name.partition(".")[0] == _PACKAGE_DIRECTORY.name:
        return
    installed = file.startswith(_LIBRARY_PATHS) if file else name != "__main__"
    if installed and (
        isinstance(owner, ModuleType) or owner.__qualname__ in vars(module or object)
    ):
        yield str(getattr(__import__(name), "__version__", ""))
    elif isinstance(owner, ModuleType):
        yield hash_file(Path(file)) if file else ""
    elif isinstance(owner, type):
        members = {k: v for k, v in vars(owner).items() if k == "__call__" or k[:2] != "__"}
        members.pop("_abc_impl", None)
        yield from _iter_value_tokens([owner.__bases__, sorted(members.items())], visited)
    else:
        referenced = [
            owner.__globals__[n]
            for n in _list_referenced_names(owner.__code__)
            if n in owner.__globals__
        ]
        closure = [cell.cell_contents for cell in owner.__closure__ or ()]
        yield from _iter_value_tokens(
            [owner.__code__, owner.__defaults__, referenced, closure], visited
        )


def _list_referenced_names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [
        *code.co_names,
        *(name for constant in nested for name in _list_referenced_names(constant)),
    ]
