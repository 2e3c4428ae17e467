"""Per-trial measures, compared with independent estimates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import welch
from synthetic_epochs import SFREQ, make_epochs, make_pink_noise, make_sine

import mienwave
from mienwave import InputError
from mienwave.contrasts.column_names import make_unique_names
from mienwave.eeg.frequency_bands import STANDARD_BANDS, parse_bands, parse_site_and_band
from mienwave.extraction import derived
from mienwave.extraction.measures import BandMeasureExtractor, FaceMeasureExtractor
from mienwave.face.track import MOVEMENTS, FaceTrack
from mienwave.io.samples import Eeg
from mienwave.recordings.eeg import open_eeg


def extract_means(extractor, *streams):
    result = extractor(*streams)
    row = result.tables["trial"]
    return dict(zip(row.names, row.values[0], strict=True)) | {"usable": result.usable}


def extract_band_means(data, channels=("F3", "F4"), start=0.0, sfreq=SFREQ, **settings):
    return extract_means(
        BandMeasureExtractor(**settings), Eeg(data.astype(np.float32), sfreq, channels, start)
    )


def compute_welch_power(data, low, high, seconds=1, sfreq=SFREQ):
    frequencies, density = welch(data, sfreq, nperseg=round(seconds * sfreq))
    inside = (frequencies >= low) & (frequencies <= high)
    return np.trapezoid(density[..., inside], frequencies[inside])


def make_resting_eeg(seconds=20, seed=0):
    data = make_pink_noise(np.random.default_rng(seed), 2, seconds * SFREQ)
    return data + np.outer([6, 9], make_sine(10.3, data.shape[1]))


@pytest.mark.parametrize("window", [1, 2, 4])
def test_band_power_and_asymmetry_match_welch(window):
    data = make_resting_eeg()
    actual = extract_band_means(data + 4000, window=window)
    for name, low, high in STANDARD_BANDS:
        expected = 10 * np.log10(compute_welch_power(data, low, high, window))
        assert_allclose([actual[f"F3_{name}"], actual[f"F4_{name}"]], expected, atol=0.02)
    left, right = np.log(compute_welch_power(data, 8, 13, window))
    assert actual["faa"] == pytest.approx(right - left, abs=1e-3)
    assert actual["usable"] == 1


def test_real_eeg_matches_welch_with_other_windows(data):
    eeg = open_eeg(data / "formats" / "eeglab" / "eeglab_data.set").read(0, 60)
    actual = extract_means(BandMeasureExtractor(), eeg)
    expected = 10 * np.log10(compute_welch_power(eeg.data, 8, 13, 2, eeg.sfreq))
    prefrontal, *others = (actual[f"{name}_alpha"] for name in eeg.channels)
    assert_allclose(others, expected[1:], atol=0.5)
    assert prefrontal < expected[0] - 2  # SciPy's estimate includes the blinks.
    left, right = expected[[eeg.channels.index("F3"), eeg.channels.index("F4")]]
    assert actual["faa"] == pytest.approx((right - left) * np.log(10) / 10, abs=0.03)


def test_custom_bands_with_relative_and_baseline_power():
    data, bands = make_resting_eeg(), parse_bands("theta, mu = 9-12")
    mu = compute_welch_power(data[0], 9, 12)
    relative = extract_band_means(data, bands=bands, power="relative")
    fraction = mu / compute_welch_power(data[0], 1, 45)
    assert relative["F3_mu"] == pytest.approx(10 * np.log10(fraction), abs=0.02)
    doubled = extract_band_means(
        np.hstack([data, 2 * data]), start=-20, bands=bands, power="baseline"
    )
    assert doubled["F3_mu"] == pytest.approx(20 * np.log10(2), abs=0.01)
    assert (
        doubled["faa"]
        == relative["faa"]
        == pytest.approx(extract_band_means(data)["faa"], abs=1e-5)
    )


def test_band_above_nyquist_is_nan():
    actual = extract_band_means(make_resting_eeg(), sfreq=64, power="relative")
    assert np.isnan(actual["F3_gamma"])
    assert np.isfinite(actual["F3_beta"])


@pytest.mark.parametrize("text", ["mu", "mu=12-8", "a=1-4,A=4-8", "high=60-90", "my_band=1-4", ""])
def test_invalid_band_is_rejected(text):
    with pytest.raises(InputError, match="not a band"):
        parse_bands(text)


BURSTS = {
    "blink": lambda n, rng: np.hanning(n),
    "alpha": lambda n, rng: make_sine(10, n),
    "muscle": lambda n, rng: make_sine(35, n),
    "noise": lambda n, rng: rng.uniform(-1, 1, n),
    "step": lambda n, rng: np.ones(n),
}


@pytest.mark.parametrize("kind", BURSTS)
@pytest.mark.parametrize("seconds", [0.1, 0.5, 2])
def test_asymmetry_is_robust_to_400_microvolt_burst(kind, seconds):
    rng, length = np.random.default_rng(1), round(seconds * SFREQ)
    for seed in range(20):
        data = make_resting_eeg(10, seed)
        clean, first = extract_band_means(data), rng.integers(data.shape[1] - length)
        data[seed % 2, first : first + length] += 400 * BURSTS[kind](length, rng)
        result = extract_band_means(data)
        assert abs(result["faa"] - clean["faa"]) < 0.2
        assert result["usable"] < clean["usable"]


def test_mostly_rejected_channel_is_nan_and_does_not_affect_others():
    data = make_resting_eeg()
    data[1, SFREQ:] *= 30
    result = extract_band_means(data)
    assert np.isnan([result["F4_alpha"], result["faa"]]).all()
    assert result["F3_alpha"] == extract_band_means(make_resting_eeg())["F3_alpha"]
    assert np.isfinite(extract_band_means(data, reject=1000)["faa"])


@pytest.mark.parametrize(
    ("channels", "pair"),
    [
        (("TP9", "AF7", "AF8", "TP10"), ["AF7", "AF8"]),
        (("F7", "F8", "F4", "F3"), ["F3", "F4"]),
        (("F3", "F8", "Cz"), []),
        (tuple(f"{letter}{n}" for letter in "AF" for n in range(1, 33)), []),
    ],
)
def test_asymmetry_uses_nearest_pair_of_standard_sites(channels, pair):
    data = make_pink_noise(np.random.default_rng(0), len(channels), 2 * SFREQ).astype(np.float32)
    assert list(BandMeasureExtractor()(Eeg(data, SFREQ, channels)).arrays.get("pair", [])) == pair


def test_features_flags_window_and_channel_of_burst():
    def add_burst(trial, label, subject, rng):
        trial[1, 3 * SFREQ + 40 : 3 * SFREQ + 80] += 400 * make_sine(10, 40)

    table = mienwave.features(
        make_epochs(add_burst, subject_count=1, labels=["sad"] * 2, seconds=8), jobs=1
    )[:8]
    assert table["artefact_F4"].tolist() == table["artefact"].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    assert not table["artefact_F3"].any()


@pytest.mark.parametrize("table_name", ["trial", "table", "artifact_power"])
def test_column_metadata_matches_table_columns(table_name):
    extractor = BandMeasureExtractor(bands=parse_bands("mu=9-12"))
    extracted = extractor(
        Eeg(
            make_pink_noise(np.random.default_rng(0), 3, 512).astype("f4"),
            SFREQ,
            ("F3", "F4", "my_x"),
        )
    )
    columns = extractor.describe_columns(table_name, extracted)
    assert tuple(column.name for column in columns) == extracted.tables[table_name].names
    assert {column.channel for column in columns if column.band} == {"F3", "F4", "my_x"}


def make_face_track(fps, seconds=20):
    """Return a track with yaw at 3 degrees per second, a blink every 4 s, and a 2 s dropout."""
    time = np.arange(seconds * fps) / fps
    movements = np.full((len(time), len(MOVEMENTS)), 0.3, dtype=np.float32)
    movements[:, MOVEMENTS.index("yaw")] = 3 * time + 40 * (time >= 11)
    movements[np.abs(time % 4 - 2) < 0.07, MOVEMENTS.index("eye_open")] = 0.05
    covered = ((time > 3) & (time < 5)).astype(np.float32)
    movements[covered > 0, MOVEMENTS.index("mouth_width")] = 9
    boxes, scores = np.ones((len(time), 4)), np.full((len(time), 8), 0.125)
    for array in (movements, boxes, scores):
        array[(time >= 15) & (time < 17)] = np.nan
    cuts = np.diff(time >= 11, prepend=False)
    return FaceTrack(
        np.arange(len(time)), time, boxes, scores, None, None, movements, covered, cuts
    )


def test_face_measures_exclude_missing_frames_cuts_and_occluded_mouth():
    result = extract_means(FaceMeasureExtractor(), make_face_track(30))
    assert result["blink_rate"] == pytest.approx(60 * 5 / 18, rel=0.02)
    assert result["head_motion"] == pytest.approx(3, rel=1e-3)
    assert (result["mouth_width"], result["happiness"]) == pytest.approx((0.3, 0.125), rel=1e-4)
    assert result["usable"] == pytest.approx(0.9)


def test_low_frame_rate_gives_nan_blink_rate_and_same_head_motion():
    result = extract_means(FaceMeasureExtractor(), make_face_track(5))
    assert np.isnan(result["blink_rate"])
    assert result["head_motion"] == pytest.approx(3, rel=1e-3)


def test_derived_measures_are_averaged_and_described(monkeypatch):
    measures = [
        derived.DerivedMeasure("slope", "eeg", "dB", "a ratio", lambda x: x["delta"] - x["gamma1"]),
        derived.DerivedMeasure("joy", "face", "score", "a double", lambda x: 2 * x["happiness"]),
    ]
    monkeypatch.setattr(derived, "_load_measures", lambda: {m.name: m for m in measures})
    eeg = Eeg(make_resting_eeg().astype(np.float32), SFREQ, ("F3", "F4"))
    ratio = compute_welch_power(eeg.data, 1, 4) / compute_welch_power(eeg.data, 31, 41)
    cases = [
        (BandMeasureExtractor(), eeg, pytest.approx(10 * np.log10(ratio).mean(), abs=2)),
        (FaceMeasureExtractor(), make_face_track(30), pytest.approx(0.25)),
    ]
    for measure, (extractor, stream, expected) in zip(measures, cases, strict=True):
        assert extract_means(extractor, stream)[measure.name] == expected
        column = extractor.describe_columns("table", extractor(stream))[-1]
        assert (column.name, column.unit) == (measure.name, measure.unit)


def test_column_names_are_valid_in_r_and_spss():
    headers = ["Brow Furrow (%)", "brow furrow", "2nd", "by", "NA", "größe", "é" * 70, ""]
    expected = ["Brow_Furrow", "brow_furrow_2", "x_2nd", "x_by", "x_NA", "größe", "é" * 29, "x"]
    assert make_unique_names(headers) == expected
    assert parse_site_and_band("POW.AF3.BetaH") == ("AF3", "POW BetaH")
    assert parse_site_and_band("F4-F3_alpha") == parse_site_and_band("P3_amplitude") == ("", "")
