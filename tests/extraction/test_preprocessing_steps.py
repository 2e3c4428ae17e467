"""One module in preprocessing/steps reaches every command, and saved models keep their steps."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mienwave
from mienwave.preprocessing import steps

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")

CONTRIBUTING = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text("utf-8")
#: The example multiplies the samples by 0.1, which is -20 dB.
STEP_SOURCE = re.search(r"```python\n(# preprocessing/steps/.*?)```", CONTRIBUTING, re.S)[1]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    options = {"subjects": 1, "trials": 8, "duration": 6, "channels": ["Fz", "Cz"], "eeg": 0.5}
    return mienwave.simulate(tmp_path_factory.mktemp("steps"), face=None, jobs=1, **options)


@pytest.fixture
def add_step(tmp_path, monkeypatch):
    (tmp_path / "gain.py").write_text(STEP_SOURCE, "utf-8")
    yield lambda: monkeypatch.setattr(steps, "__path__", [*steps.__path__, str(tmp_path)])
    sys.modules.pop(f"{steps.__name__}.gain", None)


def test_step_changes_features_and_contrast(study, add_step):
    def extract_theta():
        contrasts = mienwave.contrast(study, permutations=100, reject=1000, jobs=1)
        tables = mienwave.features(study, jobs=1), contrasts.measures
        return [table["eeg_Fz_theta"].median() for table in tables], contrasts.methods

    before, _ = extract_theta()
    add_step()
    after, methods = extract_theta()

    np.testing.assert_allclose(np.subtract(after, before), -20, atol=0.5)
    assert steps.load_step("gain").DESCRIPTION in methods


def test_saved_model_keeps_its_steps(study, add_step, tmp_path):
    """Standardised absolute power is invariant to a gain only if prediction applies it too."""
    eeg = study.trials[0].signals.eeg
    options = {"relative": False, "covariance": False, "jobs": 1}
    mienwave.train(study, tmp_path / "before.model", **options)
    expected = mienwave.predict(tmp_path / "before.model", eeg=eeg)

    add_step()
    mienwave.train(study, tmp_path / "after.model", **options)

    for name in ("before.model", "after.model"):
        pd.testing.assert_frame_equal(
            mienwave.predict(tmp_path / name, eeg=eeg), expected, atol=0.01
        )
