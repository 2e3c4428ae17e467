"""``help`` and ``inspect.signature`` work for every exported name.

Both evaluate annotations, so they fail on a name imported only under ``TYPE_CHECKING``.
"""

import importlib
import inspect
import pydoc

import pytest

PACKAGES = (
    "mienwave",
    "mienwave.face",
    "mienwave.eeg",
    "mienwave.recipes",
    "mienwave.extraction",
)
EXPORTS = [
    (package, name) for package in PACKAGES for name in importlib.import_module(package).__all__
]
EXPORTS += [
    ("mienwave.recordings.eeg", "open_eeg"),
    ("mienwave.recordings.feature_tables", "read_features"),
    ("mienwave.recordings.feature_tables", "read_feature_files"),
]


def list_functions(exported):
    """Return a function itself, or the constructor and the public methods of a class."""
    if not inspect.isclass(exported):
        return [exported] if callable(exported) else []
    members = [
        member.fget if isinstance(member, property) else member
        for name, member in inspect.getmembers(exported)
        if name == "__init__" or not name.startswith("_")
    ]
    return [member for member in members if inspect.isfunction(member) or inspect.ismethod(member)]


@pytest.mark.parametrize(("package", "name"), EXPORTS)
def test_signature_and_help_are_available(package, name):
    exported = getattr(importlib.import_module(package), name)
    for function in list_functions(exported):
        assert isinstance(inspect.signature(function), inspect.Signature)
    assert "Python Library Documentation" in pydoc.render_doc(exported)
