import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from studies import read_trial_table, simulate_study

import mienwave
from mienwave.extraction import study_table
from mienwave.io.tables import parquet

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")


@pytest.fixture(scope="module")
def mixed_study(tmp_path_factory):
    """Two subjects with different electrodes, of whom only the second has a face."""
    directory = tmp_path_factory.mktemp("features")
    options = {"subjects": 1, "trials": 4, "duration": 3}
    first = read_trial_table(
        simulate_study(directory / "a", channels=["Fz", "Cz"], face=None, **options)
    )
    second = read_trial_table(
        simulate_study(directory / "b", channels=["Cz", "Oz"], seed=1, **options)
    )
    table = pd.concat([first.assign(subject="007"), second.assign(note='=1,"x"\ny', time="noon")])
    table.assign(room="012").to_csv(directory / "trials.csv", index=False)
    return directory


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr(study_table, "_VALUES_PER_TASK", 200)
    monkeypatch.setattr(parquet, "_ROW_GROUP_VALUES", 300)


def test_every_trial_is_written_under_the_columns_of_the_whole_study(mixed_study, tmp_path, cli):
    table = mienwave.features(mixed_study, jobs=1)
    for subject, rows in table.groupby("subject"):
        trials = pd.read_csv(mixed_study / "trials.csv", dtype=str)
        trials = trials[trials["subject"] == subject].dropna(axis=1)
        expected = mienwave.features(trials, jobs=1).select_dtypes("number")
        subject_rows = rows.select_dtypes("number").dropna(axis=1, how="all").reset_index(drop=True)
        assert_frame_equal(subject_rows, expected, check_like=True)

    run = cli("features", mixed_study, "-o", tmp_path / "f.csv", "--jobs", 1)
    assert f"24 rows of {table.shape[1]} columns" in run.out
    written = pd.read_csv(tmp_path / "f.csv", dtype=dict(table.dtypes))
    assert set(written.pop("note").dropna()) == {'\'=1,"x"\ny'}
    assert_frame_equal(written, table.drop(columns="note"))


def test_parquet_holds_the_same_values_with_ratings_as_numbers(mixed_study, tmp_path):
    table = mienwave.features(mixed_study, tmp_path / "f.parquet", jobs=1)
    assert mienwave.features(mixed_study, tmp_path / "f.parquet", keep=False, jobs=1).empty
    written = pd.read_parquet(tmp_path / "f.parquet")
    assert list(written) == list(table)
    assert_frame_equal(written.loc[:, "time":], table.loc[:, "time":])
    np.testing.assert_array_equal(written["valence"], table["valence"].astype(float))
    assert (set(written["subject"]), set(written["room"])) == ({"007", "s01"}, {"012"})


def test_foreign_parquet_file_is_not_overwritten(mixed_study, tmp_path):
    pd.DataFrame({"mine": [1]}).to_parquet(tmp_path / "f.parquet")
    with pytest.raises(mienwave.InputError, match=r"f\.parquet"):
        mienwave.features(mixed_study, tmp_path / "f.parquet")
    assert pd.read_parquet(tmp_path / "f.parquet")["mine"].tolist() == [1]


@pytest.fixture
def sine_study(tmp_path):
    """One trial of a 10 Hz sine with a power of 200 µV² at F3, and of 800 µV² at F4."""
    time = np.arange(8 * 128) / 128
    sine = 20 * np.sin(2 * np.pi * 10 * time) + np.random.default_rng(0).normal(0, 0.1, len(time))
    pd.DataFrame({"time": time, "F3": sine, "F4": 2 * sine}).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "trials.csv").write_text("subject,eeg\ns01,a.csv\n")
    return tmp_path


def test_custom_bands_have_exact_edges(sine_study):
    table = mienwave.features(sine_study, bands="alpha,lower=8-10,upper=10-13", jobs=1)
    power = 10 ** (table.filter(like="eeg_F3_") / 10)
    np.testing.assert_allclose(power["eeg_F3_alpha"], 200, rtol=0.05)
    np.testing.assert_allclose(power["eeg_F3_lower"], 100, rtol=0.05)
    np.testing.assert_allclose(power.iloc[:, 1:].sum(axis=1), power["eeg_F3_alpha"], rtol=1e-4)
    np.testing.assert_allclose(table["eeg_F4-F3_alpha"], 6.02, atol=0.01)
    assert table.attrs["columns"]["eeg_F3_upper"]["range_hz"] == (10, 13)
    assert not table["artefact"].any()


def test_custom_bands_require_an_eeg_recording(mixed_study):
    with pytest.raises(mienwave.InputError, match="--bands"):
        mienwave.features(mixed_study, bands="theta", signals="face")


def test_column_dictionary_describes_every_feature(mixed_study):
    table = mienwave.features(mixed_study, hertz=(4, 30), jobs=1)
    columns = table.attrs["columns"]
    assert list(columns) == list(table.loc[:, "time":])[1:]
    assert all(column["description"] for column in columns.values())
    theta = columns["eeg_Oz_theta"]
    assert (theta["channel"], theta["band"], theta["range_hz"]) == ("Oz", "theta", (4, 7))
    assert "eeg_Oz_delta" not in columns


def test_command_prints_the_taper_and_band_edges(sine_study, cli):
    run = cli("features", sine_study, "-o", sine_study / "f.csv", "--jobs", 1)
    assert "Tukey taper (0.25)" in run.out
    assert "theta 3.5-7.5" in run.out
    run = cli("features", sine_study, "-o", sine_study / "f.csv", "--jobs", 1, "--bands", "theta")
    assert "theta 4-8 Hz" in run.out
