import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from live_parts import CHROMIUM_FLAGS, TIMEOUT_S, confine_lsl, read_images, write_plan

import mienwave


@pytest.fixture(scope="session", autouse=True)
def confine_lsl_to_loopback(tmp_path_factory):
    """LSL reads this once, at its first use, here and in every process that a test starts."""
    os.environ["LSLAPICFG"] = confine_lsl(tmp_path_factory.mktemp("lsl"))


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    mienwave.simulate(directory, subjects=1, trials=12, duration=4, channels=["Fz", "Cz"], face=2)
    return directory


@pytest.fixture(scope="session")
def faces(simulated):
    """Simulated frames of one subject, by emotion."""
    trials = mienwave.load_study(simulated).trials
    videos = {trial.columns["emotion"]: trial.signals.video for trial in trials}
    return {emotion: read_images(video)[15:] for emotion, video in videos.items()}


@pytest.fixture(scope="session")
def models(simulated, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    files = {recipe: directory / f"{recipe}.model" for recipe in ("default", "huang2017")}
    for recipe, file in files.items():
        mienwave.train(simulated, output=file, recipe=recipe, jobs=1)
    return files


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not executable:
        pytest.skip("Chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def new_page(browser):
    """Open pages, and fail on a script error or a Content Security Policy violation."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    context.set_default_timeout(TIMEOUT_S * 1000)
    errors = []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
    yield context.new_page
    context.close()
    assert not errors


@pytest.fixture
def screenshot():
    """Save a screenshot if $MIENWAVE_SCREENSHOTS is set to a directory."""

    def save_screenshot(page, name):
        if directory := os.environ.get("MIENWAVE_SCREENSHOTS"):
            page.screenshot(path=Path(directory, f"{name}.png"))

    return save_screenshot


@pytest.fixture
def start_command(tmp_path, simulated):
    """Start the real command on replayed files, and return the process and its link."""
    plan, processes = write_plan(tmp_path, 3), []
    signals = mienwave.load_study(simulated).trials[0].signals
    arguments = [sys.executable, "-m", "mienwave", "experiment", plan, "-o", tmp_path / "study"]
    arguments += ["--subject", "s1", "--eeg", signals.eeg, "--video", signals.video]
    arguments += ["--detector", "haar", "--no-browser"]

    def start_process():
        pipe = subprocess.PIPE
        processes.append(subprocess.Popen(arguments, stdout=pipe, stderr=pipe, text=True))
        lines = (line for line in processes[-1].stdout if line.startswith("Participant:"))
        return processes[-1], next(lines).split()[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def locked_files(monkeypatch):
    """File names whose replacement fails, as on Windows while another program has them open."""
    names, replace = set(), Path.replace

    def replace_unless_locked(source, target):
        if Path(target).name in names:
            raise PermissionError(13, "Access is denied", str(target))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    return names
