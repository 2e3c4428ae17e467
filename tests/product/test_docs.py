import re
import shlex
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest

import mienwave

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def find_code_blocks(page):
    return re.findall(r"^ *```(sh|python)\n(.*?)^ *```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
@pytest.mark.parametrize("page", ["tutorial.md", "python.md", "models.md"])
def test_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in find_code_blocks(ROOT / "docs" / page):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            run = cli(*shlex.split(line)[1:])
            assert run.status == 0, f"{line}\n{run.err}"
    assert any(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
@pytest.mark.filterwarnings("ignore:lbfgs failed to converge:sklearn.exceptions.ConvergenceWarning")
def test_custom_models_run_without_leakage_between_windows(tmp_path, monkeypatch):
    pytest.importorskip("torch").manual_seed(0)
    monkeypatch.chdir(tmp_path)
    names = {}
    for _, code in find_code_blocks(ROOT / "docs" / "extending.md"):
        exec(code, names)

    # Random labels, and in each trial its own strong mixture of sources, heart rate and skin level.
    random, time = np.random.default_rng(0), np.arange(6 * 128) / 128
    parts = []
    for _ in range(40):
        eeg = random.normal(size=(8, 8)) @ random.normal(0, 5e-6, (8, len(time)))
        ecg = np.exp(-np.square((time * random.uniform(1, 1.6) % 1 - 0.5) / 0.02)) * 1e-3
        parts.append(np.vstack([eeg, ecg, random.uniform(1, 9) * np.hanning(len(time))]))
    channels = ["Fz", "Cz", "Pz", "Oz", "F3", "F4", "P3", "P4", "ECG", "GSR"]
    info = mne.create_info(channels, 128, ["eeg"] * 8 + ["ecg", "gsr"])
    raw = mne.io.RawArray(np.hstack(parts), info, verbose="error")
    emotions = random.permutation(["a", "b"] * 20)
    rows = {"subject": "a", "eeg": [raw] * 40, "eeg_start": np.arange(40) * 6, "duration": 6}
    study = pd.DataFrame(rows | {"emotion": emotions})
    for name, method in (("riemann", "eeg"), ("eegnet", "eeg"), ("body", "body")):
        result = mienwave.evaluate(study, recipe=names[name], controls=False, jobs=1)
        assert result["methods"][method]["n_trials"] == 40
        assert result["methods"][method]["balanced_accuracy"] < 0.68


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_options_exist(page, cli):
    for _, code in find_code_blocks(page):
        for command, rest in re.findall(r"^ *mienwave (\w+)(.*)", code.replace("\\\n", ""), re.M):
            options = re.findall(r"--[\w-]+", cli(command, "--help").out)
            assert options
            assert set(re.findall(r"--[\w-]+", rest.split("#")[0])) <= set(options)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def test_demo_runs_offline_and_fusion_improves_accuracy(cli, tmp_path):
    run = cli("demo", "-o", tmp_path)
    assert run.status == 0
    scores = dict(re.findall(r"(face|eeg|fused) +([\d.]+)%", run.out.split("Recipe markers")[0]))
    assert float(scores["fused"]) > max(float(scores["face"]), float(scores["eeg"]))
    assert "Do markers help?" in (tmp_path / "report.html").read_text("utf-8")
