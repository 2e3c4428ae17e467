"""Per-trial measures for contrasts: band power, frontal asymmetry, expressions and movements.

Each extractor returns the tables ``trial`` (one row of means) and ``table`` (the time course).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from mienwave.eeg.cleaning import Cleaning
from mienwave.eeg.frequency_bands import STANDARD_BANDS, Band, integrate_bands
from mienwave.eeg.spectrum import DEFAULT_BAND_EDGES, to_decibels
from mienwave.extraction import derived
from mienwave.extraction.band_power import TAPER_FRACTION
from mienwave.extraction.base import BaseExtractor, Column, ElectrodeStream, Extracted, VideoStream
from mienwave.extraction.derived import list_derived_measures
from mienwave.extraction.face import FACE_COLUMNS, NO_FACE, describe_video
from mienwave.extraction.tables import average_rows, pool_rows
from mienwave.face.blinks import find_blinks
from mienwave.face.track import MOVEMENTS, FaceSettings, FaceTrack
from mienwave.io.eeg.channels import select_standard_sites
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.issues import Issue
from mienwave.labels import EXPRESSIONS
from mienwave.preprocessing import rejection

#: With less coverage, a few windows or a false detection would determine the trial's mean.
_MIN_USABLE_FRACTION, _MIN_USABLE_S = 0.25, 10.0
_MAX_TIME_POINTS = 256


def average_usable(values: np.ndarray, duration_s: float) -> np.ndarray:
    """Average the first axis, which spans ``duration_s``. Insufficient coverage gives NaN."""
    fraction = np.isfinite(values).mean(axis=0)
    is_sufficient = (fraction >= _MIN_USABLE_FRACTION) | (fraction * duration_s >= _MIN_USABLE_S)
    means = average_rows(values.reshape(len(values), -1)).reshape(fraction.shape)
    return np.where(is_sufficient, means, np.nan)


def make_summary_table(values: np.ndarray, names: tuple[str, ...]) -> FeatureTable:
    return FeatureTable(np.zeros(1), values.astype(np.float32).reshape(1, -1), names)


def make_time_course(time: np.ndarray, values: np.ndarray, names: tuple[str, ...]) -> FeatureTable:
    return pool_rows(FeatureTable(time, values, names), _MAX_TIME_POINTS)


POWER_UNITS = {
    "absolute": "dB re 1 uV^2",
    "relative": "dB re the power at 1-45 Hz",
    "baseline": "dB re the baseline",
}
#: Left and right electrodes for frontal asymmetry, by increasing distance from F3 and F4.
FRONTAL_PAIRS = (
    *(("F3", "F4"), ("F1", "F2"), ("F5", "F6"), ("AF3", "AF4"), ("FC3", "FC4"), ("FC5", "FC6")),
    *(("FC1", "FC2"), ("F7", "F8"), ("AF7", "AF8"), ("Fp1", "Fp2")),
)
#: Appended to the requested bands: alpha for asymmetry, delta and gamma to detect blinks and EMG.
_AUXILIARY_BANDS = STANDARD_BANDS[::2]
_ARTIFACT_BANDS = STANDARD_BANDS[::4]
_TOTAL_BAND = ("total", 1, 45)
_DELTA, _ALPHA, _GAMMA, _TOTAL = range(-4, 0)
_MIN_WINDOW_S = 0.5


def describe_asymmetry_column(pair: Sequence[str]) -> Column:
    description = f"frontal alpha asymmetry (ln {pair[1]} - ln {pair[0]}, at 8-13 Hz)"
    return Column("faa", unit="ln ratio", description=description)


def _list_power_names(channels: Sequence[str], bands: Sequence[Band]) -> tuple[str, ...]:
    return tuple(f"{channel}_{band[0]}" for channel in channels for band in bands)


@dataclass(frozen=True)
class BandMeasureExtractor(BaseExtractor):
    """Welch band power as ``<channel>_<band>``, and ``faa``, after artifact rejection.

    The additional table ``artifact_power`` holds absolute delta and gamma power in dB, and the
    array ``pair`` the electrodes of ``faa``. Windows overlap by half.
    """

    cleaning: Cleaning = field(default_factory=Cleaning)
    bands: tuple[Band, ...] = STANDARD_BANDS
    power: str = "absolute"  # A key of POWER_UNITS.
    window: float = 1.0  # In seconds. A shorter trial is one window.
    reject: float = rejection.REJECT_UV  # The maximum RMS of a window, in µV.
    derived_measures: tuple[str, ...] = field(default_factory=lambda: list_derived_measures("eeg"))

    @property
    def reads(self) -> tuple[ElectrodeStream]:
        return (ElectrodeStream(self.cleaning.named_channels),)

    @property
    def preprocessing(self) -> Cleaning:
        return self.cleaning

    def _compute_window_power(self, eeg: Eeg) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Return the window centres, and the power in Hann and in Tukey windows.

        Power is in µV², of shape (n_windows, n_channels, n_bands), and NaN where rejected. The Hann
        estimate has the requested and auxiliary bands; the Tukey one has ``DEFAULT_BAND_EDGES``.
        """
        if (window := min(self.window, eeg.data.shape[1] / eeg.sfreq)) < _MIN_WINDOW_S:
            return None
        windowing = (eeg, window, window / 2)
        hann = self.cleaning.compute_band_power(*windowing, spectra=True)
        tukey = self.cleaning.compute_band_power(*windowing, taper_fraction=TAPER_FRACTION).power
        bands = (*self.bands, *_AUXILIARY_BANDS)
        power = integrate_bands(hann, (*bands, _TOTAL_BAND), np.inf)
        # The total power stays defined at any sampling rate.
        power[..., [i for i, (_, _, high) in enumerate(bands) if high > eeg.sfreq / 2]] = np.nan
        is_rejected = rejection.detect_artifacts(tukey, DEFAULT_BAND_EDGES, self.reject)
        is_rejected |= np.isnan(tukey[..., 0])
        power[is_rejected] = tukey[is_rejected] = np.nan
        return hann.time + window / 2, power, tukey

    def _normalize_power(self, power: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """Convert the requested bands to dB, and flatten the channel and band axes."""
        references = {"relative": power[..., _TOTAL, None], "baseline": baseline}
        levels = to_decibels(power / references.get(self.power, 1))[..., : len(self.bands)]
        return levels.reshape(*levels.shape[:-2], -1)

    def _compute_baseline(self, eeg: Eeg) -> np.ndarray:
        if self.power == "baseline" and (pre := self._compute_window_power(eeg.crop(eeg.start, 0))):
            return average_usable(pre[1], -eeg.start)
        return np.full(1, np.nan, np.float32)

    def __call__(self, eeg: Eeg) -> Extracted:
        trial_eeg, channels = eeg.crop(0, eeg.stop), self.cleaning.get_channel_names(eeg)
        if (windows := self._compute_window_power(trial_eeg)) is None:
            reason = Issue("eeg_too_short_for_measures", min_duration_s=_MIN_WINDOW_S)
            return Extracted(usable=0.0, missing_reason=reason)
        (time, power, tukey_power), baseline = windows, self._compute_baseline(eeg)
        usable = float(np.isfinite(power[..., _TOTAL]).mean())
        if np.isnan(mean := average_usable(power, eeg.stop)).all():
            reason = Issue("too_few_clean_eeg_windows", reject=self.reject)
            return Extracted(usable=usable, missing_reason=reason)

        names = _list_power_names(channels, self.bands)
        summary, course = (self._normalize_power(values, baseline) for values in (mean, power))
        arrays = self.cleaning.summarize_channels(trial_eeg)
        sites = set(select_standard_sites(eeg.channels)) & set(channels)
        if pair := next((pair for pair in FRONTAL_PAIRS if set(pair) <= sites), None):
            alpha = power[:, [channels.index(side) for side in pair], _ALPHA]
            alpha[np.isnan(alpha).any(axis=1)] = np.nan  # Both sides use the same windows.
            summary = np.append(np.diff(np.log(average_usable(alpha, eeg.stop))), summary)
            course = np.hstack([np.diff(np.log(alpha)), course])
            names, arrays["pair"] = ("faa", *names), np.array(pair)
        if self.derived_measures:
            power_db = to_decibels(tukey_power)
            extra = derived.derive_eeg_measures(self.derived_measures, time, power_db, channels)
            summary = np.append(summary, average_usable(extra.values, eeg.stop))
            course, names = np.hstack([course, extra.values]), (*names, *extra.names)
        artifact_names = _list_power_names(channels, _ARTIFACT_BANDS)
        artifact_power = to_decibels(mean[:, [_DELTA, _GAMMA]])
        tables = {
            "trial": make_summary_table(summary, names),
            "table": make_time_course(time, course, names),
            "artifact_power": make_summary_table(artifact_power, artifact_names),
        }
        lacks_baseline = self.power == "baseline" and np.isnan(baseline).all()
        issues = (Issue("no_usable_power_baseline"),) if lacks_baseline else ()
        return Extracted(tables, arrays, usable, issues)

    def describe_columns(self, table_name: str, extracted: Extracted) -> tuple[Column, ...]:
        is_auxiliary = table_name == "artifact_power"
        bands = _ARTIFACT_BANDS if is_auxiliary else self.bands
        unit = POWER_UNITS["absolute" if is_auxiliary else self.power]
        columns = []
        for channel, (band, low, high) in product(extracted.arrays["channels"].tolist(), bands):
            text = f"{band} power ({low:g}-{high:g} Hz) at {channel}"
            columns.append(Column(f"{channel}_{band}", channel, band, (low, high), unit, text))
        if is_auxiliary:
            return tuple(columns)
        if "pair" in extracted.arrays:
            columns.insert(0, describe_asymmetry_column(extracted.arrays["pair"].tolist()))
        return (*columns, *derived.describe_derived_columns(self.derived_measures))

    def describe(self) -> str:
        bands = ", ".join(f"{name} {low:g}-{high:g}" for name, low, high in self.bands)
        references = {
            "absolute": "1 µV²",
            "relative": "the same electrode's power at 1-45 Hz",
            "baseline": "the same power in the trial's baseline",
        }
        return (
            f"{self.cleaning.describe()} Band power ({bands} Hz) was estimated by Welch's method, "
            f"in {self.window:g} s Hann windows with 50% overlap, and expressed in dB relative to "
            f"{references[self.power]}. {rejection.describe_artifact_rejection(self.reject)} A "
            f"measure required {_MIN_USABLE_FRACTION:.0%} of its trial, or {_MIN_USABLE_S:g} s."
        ).strip()


#: The range of time steps for head speed, in seconds. Adjacent frames would measure jitter.
_MOTION_STEP_S = (0.19, 1.0)
_MOUTH_COLUMNS = [MOVEMENTS.index(name) for name in ("mouth_width", "lip_corner", "mouth_open")]
_ANGLE_COLUMNS = [MOVEMENTS.index(name) for name in ("yaw", "pitch", "roll")]
_FACE_COLUMNS = FACE_COLUMNS | {
    name: Column(name, unit=unit, description=description)
    for name, unit, description in (
        ("head_motion", "degrees a second", "the speed at which the head turns"),
        ("blink_rate", "blinks a minute", "the rate of blinks"),
    )
}


def _compute_head_speed(time: np.ndarray, angles: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return degrees per second at each frame; NaN across a cut, a gap or an undetected face."""
    min_step_s, max_step_s = _MOTION_STEP_S
    end = np.searchsorted(time, time + min_step_s).clip(max=len(time) - 1)
    step_s, scene = time[end] - time, cuts.cumsum()
    is_valid = (step_s >= min_step_s) & (step_s <= max_step_s) & (scene[end] == scene)
    return np.linalg.norm(angles[end] - angles, axis=1) / np.where(is_valid, step_s, np.nan)


@dataclass(frozen=True)
class FaceMeasureExtractor(BaseExtractor):
    """Expression scores, facial movements, ``head_motion`` and ``blink_rate``.

    Blinks are undetectable if ``fps`` is below 10, and ``blink_rate`` is then NaN.
    """

    detector: str = "auto"
    fps: float | None = None
    derived_measures: tuple[str, ...] = field(default_factory=lambda: list_derived_measures("face"))

    @property
    def reads(self) -> tuple[VideoStream]:
        settings = FaceSettings(self.detector, self.fps, ("scores", "movements", "cuts"))
        return (VideoStream(settings),)

    def __call__(self, track: FaceTrack) -> Extracted:
        if not track.found.any():
            return Extracted(usable=0.0, missing_reason=NO_FACE)
        arrays, usable = track.to_dict(), track.detection_rate
        movements = arrays["movements"].copy()
        movements[np.flatnonzero(arrays["mouth_covered"] > 0.5)[:, None], _MOUTH_COLUMNS] = np.nan
        speed = _compute_head_speed(track.time, movements[:, _ANGLE_COLUMNS], arrays["cuts"])
        extra = derived.derive_face_measures(self.derived_measures, track)
        values = np.column_stack([arrays["scores"], movements, speed, extra.values])
        values = values.astype(np.float32)
        if np.isnan(means := average_usable(values, float(np.ptp(track.time)))).all():
            return Extracted(usable=usable, missing_reason=Issue("too_few_face_frames"))
        names = (*EXPRESSIONS, *MOVEMENTS, "head_motion", *extra.names)
        means = np.array([*means, find_blinks(track).per_minute])
        summary = make_summary_table(means, (*names, "blink_rate"))
        tables = {"trial": summary, "table": make_time_course(track.time, values, names)}
        return Extracted(tables, usable=usable)

    def describe_columns(self, table_name: str, extracted: Extracted) -> tuple[Column, ...]:
        extra = derived.describe_derived_columns(self.derived_measures)
        columns = _FACE_COLUMNS | {column.name: column for column in extra}
        return tuple(columns[name] for name in extracted.tables[table_name].names)

    def describe(self) -> str:
        settings = self.reads[0].settings
        return (
            f"{describe_video(settings)}. A convolutional network trained on FER+ "
            f"({settings.network}) estimated expression scores and facial movements, which were "
            "averaged over the frames with a face; frames with an occluded mouth were excluded "
            "from the mouth's measures. Blinks were detected as brief minima of eye opening."
        )
