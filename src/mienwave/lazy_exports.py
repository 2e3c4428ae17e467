"""Lazy re-exports, so that importing a package does not import all its dependencies."""

import ast
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


def attach_stub(init_file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Return ``__getattr__``, ``__dir__`` and ``__all__`` for the imports of ``__init__.pyi``.

    Unlike ``lazy_loader.attach_stub``, this accepts absolute imports from other packages.
    """
    statements = ast.parse(Path(init_file).with_suffix(".pyi").read_bytes()).body
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: str(node.module) for node in imports for alias in node.names}

    def import_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"{Path(init_file).parent.name} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name]), name)

    return import_attribute, lambda: sorted(modules), sorted(modules)
