"""``run.py`` selects the required interpreter, whichever Python starts it."""

import ast
import importlib.util
import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
#: A version that no real interpreter has.
VERSION = "3.99"

pytestmark = pytest.mark.skipif(os.name == "nt", reason="The fake interpreters are shell scripts")


@pytest.fixture
def script(tmp_path, monkeypatch):
    """``run.py`` in a temporary checkout, with only the fakes in ``bin`` on the PATH."""
    shutil.copy(ROOT / "run.py", tmp_path)
    (tmp_path / ".python-version").write_text(f"{VERSION}\n")
    (tmp_path / "requirements.lock").write_text("numpy==1\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    spec = importlib.util.spec_from_file_location("run", tmp_path / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def write_fake_interpreter(path, version=VERSION):
    """Write a script that logs its arguments and answers the probe, or fails without a version."""
    path.parent.mkdir(parents=True, exist_ok=True)
    response = f"echo \"{version} '{path}'\"" if version else "exit 127"
    path.write_text(f'#!/bin/sh\necho "$@" >> "{path}.log"\n{response}\n')
    path.chmod(0o755)
    return path


def read_calls(path):
    return Path(f"{path}.log").read_text()


def test_script_has_python_3_8_syntax():
    tree = ast.parse((ROOT / "run.py").read_text(), feature_version=(3, 8))

    # Annotations such as list[str] parse on 3.8, but fail when they are evaluated.
    assert not [node for node in ast.walk(tree) if getattr(node, "annotation", None)]


def test_python_version_file_is_the_minimum_of_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]

    assert project["requires-python"] == ">=" + (ROOT / ".python-version").read_text().strip()


def test_running_interpreter_is_preferred(script, tmp_path):
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    write_fake_interpreter(tmp_path / f"bin/python{version}", version)

    assert script.find_interpreter(version) == sys._base_executable


@pytest.mark.parametrize(
    ("versions", "expected_name", "expected_arguments"),
    [
        ({"python3.99": VERSION, "py": VERSION, "uv": VERSION}, "python3.99", "-c"),
        ({"python3.99": None, "py": VERSION, "uv": VERSION}, "py", "-3.99 -c"),
        ({"py": "3.100", "uv": VERSION}, "uv", "run --no-project --python 3.99 python -c"),
    ],
)
def test_first_matching_interpreter_is_selected(
    script, tmp_path, versions, expected_name, expected_arguments
):
    for name, version in versions.items():
        write_fake_interpreter(tmp_path / "bin" / name, version)

    interpreter = script.find_interpreter(VERSION)

    assert interpreter == str(tmp_path / "bin" / expected_name)
    assert read_calls(interpreter).startswith(expected_arguments)


def test_missing_interpreter_gives_one_line_and_keeps_the_environment(script, tmp_path):
    write_fake_interpreter(tmp_path / "bin/uv", None)
    write_fake_interpreter(script.PYTHON, "3.11")

    with pytest.raises(SystemExit, match=r"\Amienwave requires Python 3\.99: .*uv.*\Z"):
        script.main(["demo"])
    assert script.PYTHON.exists()


@pytest.mark.parametrize(
    ("environment_version", "lock_text", "expected_count"),
    [
        (VERSION, "numpy==1\n", 1),
        ("3.11", "numpy==1\n", 2),
        (None, "numpy==1\n", 2),
        (VERSION, "numpy==2\n", 2),
    ],
)
def test_environment_is_rebuilt_only_for_another_python_or_lock_file(
    script, tmp_path, environment_version, lock_text, expected_count
):
    interpreter = write_fake_interpreter(tmp_path / "bin/python3.99")
    write_fake_interpreter(script.PYTHON, environment_version)
    script.create_environment()
    script.LOCK.write_text(lock_text)

    script.create_environment()

    assert (
        read_calls(interpreter).count(f"-m venv --clear {script.VENV_DIRECTORY}") == expected_count
    )
