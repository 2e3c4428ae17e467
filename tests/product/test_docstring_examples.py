"""Run every docstring's examples, each in its own copy of a directory of simulated recordings."""

import doctest
import importlib
import pkgutil
import shutil

import numpy as np
import pandas as pd
import pytest

import mienwave

#: The only functions whose examples may be skipped: they query devices or wait for a participant.
HARDWARE_FUNCTIONS = {"devices", "experiment"}
TORCH_CLASSES = {"Aguinaga2021", "SeparableNetwork"}
SIMULATION_OPTIONS = {
    "duration": 6,
    "channels": ("Fp1", "F3", "F4", "T7", "T8", "O1", "O2"),
    "emotions": ("happiness", "sadness"),
    "jobs": 1,
}
STUDY_OPTIONS = SIMULATION_OPTIONS | {"trials": 8, "brief": True, "eeg": 2, "response": 2}


def collect_doctests():
    """Return the docstrings of all modules in the package that contain an example."""
    finder, doctests = doctest.DocTestFinder(), []
    for module_info in pkgutil.walk_packages(mienwave.__path__, "mienwave."):
        if not module_info.name.endswith("__main__"):
            module = importlib.import_module(module_info.name)
            namespace = {"mienwave": mienwave, "np": np} | vars(module)
            doctests += [test for test in finder.find(module, globs=namespace) if test.examples]
    return doctests


def has_skipped_example(test):
    return any(example.options.get(doctest.SKIP) for example in test.examples)


DOCTESTS = collect_doctests()


@pytest.fixture(scope="session")
def example_directory(tmp_path_factory):
    """Write the files that the examples name."""
    directory = tmp_path_factory.mktemp("examples")
    study, calibration, lab = (directory / name for name in ("my-study", "calibration", "lab"))
    mienwave.simulate(study, subjects=3, **STUDY_OPTIONS)
    mienwave.train(study, directory / "my.model", detector="haar", jobs=1)
    # demo() evaluates an existing study. test_docs.py runs it on the full-size one.
    shutil.copytree(study, directory / "mienwave-demo" / "demo-study")

    mienwave.simulate(calibration, subjects=1, seed=1, **STUDY_OPTIONS)
    trial_table = calibration / "trials.csv"
    pd.read_csv(trial_table).assign(subject="anna").to_csv(trial_table, index=False)

    mienwave.simulate(lab, subjects=1, trials=6, webcam=True, offset=2, **SIMULATION_OPTIONS)
    shutil.copy(lab / "s01" / "session1.edf", directory / "anna.edf")
    shutil.copy(lab / "s01" / "session1.mp4", directory / "anna.mp4")

    (directory / "clips").mkdir()
    shutil.copy(study / "s01" / "session1_trial01.mp4", directory / "clips" / "happiness.mp4")
    return directory


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
@pytest.mark.parametrize(
    "test", [test for test in DOCTESTS if not has_skipped_example(test)], ids=lambda test: test.name
)
def test_docstring_example_prints_expected_output(test, example_directory, tmp_path, monkeypatch):
    if test.name.rpartition(".")[2] in TORCH_CLASSES:
        pytest.importorskip("torch")
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "examples"))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # Starting workers costs more than it saves here.
    report = []
    results = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    if results.failed:
        pytest.fail("".join(report), pytrace=False)


def test_only_hardware_examples_are_skipped():
    skipped_names = {test.name.rpartition(".")[2] for test in DOCTESTS if has_skipped_example(test)}
    assert skipped_names == HARDWARE_FUNCTIONS
