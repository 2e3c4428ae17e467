import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from mienwave.cli import main

DATA_DIRECTORY = Path(
    os.environ.get("MIENWAVE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """Keep tests away from the user's cache and from the network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIENWAVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.delenv("MIENWAVE_MODELS", raising=False)
        # pytest's filterwarnings does not reach subprocesses.
        patch.setenv("PYTHONWARNINGS", "error")
        yield


@pytest.fixture(scope="session")
def data():
    """The real recordings, which are not part of the repository."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"no real recordings at {DATA_DIRECTORY}; set MIENWAVE_TEST_DATA")
    return DATA_DIRECTORY.resolve()


@pytest.fixture
def yunet(data, monkeypatch):
    monkeypatch.setenv("MIENWAVE_MODELS", str(data / "yunet"))


@dataclass
class Run:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return Run(exit_info.value.code, *capsys.readouterr())

    return run
