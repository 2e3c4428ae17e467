import sys
from itertools import islice

import numpy as np
import pandas as pd
import pytest

import mienwave
from mienwave.extraction import derived

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")

MEASURE_SOURCE = """
from mienwave.extraction.derived import DerivedMeasure

MEASURE = DerivedMeasure(
    "ratio", "eeg", "dB", "theta minus beta at Fz", lambda base: base["Fz_theta"] - base["Fz_beta1"]
)
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("derived") / "study"
    options = {"subjects": 1, "trials": 8, "duration": 6, "channels": ["Fz", "Cz"]}
    return mienwave.simulate(directory, face=None, jobs=1, **options)


@pytest.fixture
def measure_file(tmp_path, monkeypatch):
    """Add one module to the package of derived measures."""
    (tmp_path / "ratio.py").write_text(MEASURE_SOURCE)
    monkeypatch.setattr(derived, "__path__", [*derived.__path__, str(tmp_path)])
    derived._load_measures.cache_clear()
    yield
    derived._load_measures.cache_clear()
    sys.modules.pop(f"{derived.__name__}.ratio", None)


def test_new_module_is_a_column_of_features(study, measure_file):
    table = mienwave.features(study, jobs=1)
    np.testing.assert_allclose(table["eeg_ratio"], table["eeg_Fz_theta"] - table["eeg_Fz_beta1"])
    assert table.attrs["columns"]["eeg_ratio"]["unit"] == "dB"
    custom = mienwave.features(study, bands="mu=8-12", jobs=1)
    np.testing.assert_allclose(custom["eeg_ratio"], table["eeg_ratio"])


def test_measure_is_omitted_without_its_channels_or_bands(study, measure_file):
    assert "eeg_ratio" not in mienwave.features(study, channels="Cz", jobs=1)
    assert "eeg_ratio" not in mienwave.features(study, hertz=(1, 7), jobs=1)


def test_new_module_is_a_measure_of_contrast(study, measure_file, tmp_path):
    mienwave.contrast(study, output=tmp_path / "out", permutations=100, jobs=1)
    assert pd.read_csv(tmp_path / "out" / "measures.csv")["eeg_ratio"].notna().all()


def test_new_module_is_a_column_of_live(study, measure_file):
    with mienwave.live(eeg=study.trials[0].signals.eeg) as recognition:
        assert any(np.isfinite(row["ratio"]) for row in islice(recognition, 5))


def test_saved_model_names_its_measures(study, measure_file, tmp_path):
    mienwave.train(study, output=tmp_path / "a.model", jobs=1)
    model = mienwave.load_model(tmp_path / "a.model")
    assert model.inputs["eeg"].derived_measures == ("ratio",)
    assert "derived" in model.recipe.models_["eeg"].base_estimators_
    assert mienwave.predict(model, eeg=study.trials[0].signals.eeg)["emotion"].notna().any()
