"""A library's warning fails a test, whichever process or warning handler it passes through."""

import os
import subprocess
import sys
import time
import warnings

import pytest

from mienwave import DataWarning, workers
from mienwave.extraction.sources import collect_warnings

MESSAGE = "deprecated by a library"
CLI_SCRIPT = """
import warnings
import mienwave.cli

mienwave.cli.build_app = lambda: lambda **options: warnings.warn({message!r}, {category})
mienwave.cli.main()
"""


def emit_library_warning(**options):
    warnings.warn(MESSAGE, DeprecationWarning, stacklevel=1)


def warn_in_worker_process(category, flag_path):
    """Run two tasks, of which only the one in a worker process emits a ``category`` warning."""
    parent_pid = os.getpid()

    def run_task(task):
        if os.getpid() != parent_pid:
            flag_path.touch()
            warnings.warn(MESSAGE, category, stacklevel=1)
        deadline = time.monotonic() + 60
        while not flag_path.exists() and time.monotonic() < deadline:
            time.sleep(0.05)

    with pytest.MonkeyPatch.context() as patch, workers.WorkerPool(2) as pool:
        patch.setattr(workers, "_MIN_PARALLEL_DURATION_S", 0)
        pool.jobs = 2
        pool.map_tasks(run_task, range(2), "")


def test_library_warning_in_worker_process_raises(tmp_path):
    with pytest.raises(DeprecationWarning, match=MESSAGE):
        warn_in_worker_process(DeprecationWarning, tmp_path / "flag")


def test_data_warning_in_worker_process_reaches_parent(tmp_path):
    with pytest.warns(DataWarning, match=MESSAGE):
        warn_in_worker_process(DataWarning, tmp_path / "flag")


def test_library_warning_in_cli_raises(cli, monkeypatch):
    monkeypatch.setattr("mienwave.cli.build_app", lambda: emit_library_warning)
    with pytest.raises(DeprecationWarning, match=MESSAGE):
        cli()


@pytest.mark.parametrize(
    ("category", "exit_status"), [("DeprecationWarning", 1), ("mienwave.DataWarning", 0)]
)
def test_only_library_warning_fails_cli_subprocess(category, exit_status):
    command = [sys.executable, "-c", CLI_SCRIPT.format(message=MESSAGE, category=category)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == exit_status
    assert f": {MESSAGE}" in process.stderr


def test_library_warning_inside_collect_warnings_raises():
    with pytest.raises(DeprecationWarning, match=MESSAGE), collect_warnings():
        emit_library_warning()


def test_collect_warnings_forwards_library_warning():
    with pytest.warns(DeprecationWarning, match=MESSAGE), collect_warnings() as issues:
        emit_library_warning()
    assert issues == []
