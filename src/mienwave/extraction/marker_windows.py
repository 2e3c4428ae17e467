"""Detect a trial's expression onsets, and extract the EEG before each, or at control positions.

A window is cut before any processing, so no later sample can affect it.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from mienwave.eeg.cleaning import Cleaning, find_usable_windows
from mienwave.eeg.covariance import (
    DEFAULT_SPECTRAL_SETTINGS,
    SpectralSettings,
    compute_tangent_covariance,
)
from mienwave.eeg.spectrum import to_decibels
from mienwave.extraction.band_layout import describe_spectral_columns, make_spectral_table
from mienwave.extraction.base import (
    BaseExtractor,
    Column,
    ElectrodeStream,
    Extracted,
    Stream,
    VideoStream,
)
from mienwave.extraction.face import NO_FACE, describe_video
from mienwave.extraction.tables import Tables
from mienwave.face.markers import MarkerRule, find_table_markers
from mienwave.face.track import FaceSettings, FaceTrack
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.issues import Issue
from mienwave.preprocessing.filters import FILTER_ORDER, RHYTHMS, apply_band_pass

PLACEMENTS = ("markers", "random", "whole")
SFREQ = 128.0


@dataclass(frozen=True)
class OnsetExtractor(BaseExtractor):
    """The arrays ``onset``, ``end`` and ``expression``, from the video or else a ``face_table``.

    If ``settings`` keep the embedding, extreme sparse learning scores it.
    """

    settings: FaceSettings
    rule: MarkerRule

    @property
    def reads(self) -> tuple[Stream, ...]:
        return VideoStream(self.settings), "face_table"

    def _compute_scores(self, track: FaceTrack) -> np.ndarray:
        if "embedding" not in self.settings.keep:
            return track.to_dict()["scores"]
        from mienwave.face.sparse import predict_sparse_scores  # It imports scikit-learn.

        return predict_sparse_scores(track.to_dict()["embedding"], self.settings.network)

    def __call__(self, track: FaceTrack | None, table: FeatureTable | None) -> Extracted:
        if track is not None:
            scores, usable = self._compute_scores(track), track.detection_rate
            markers = self.rule.find(track.time, scores, track.cuts, track.mouth_covered)
        elif table is not None:
            markers, usable = find_table_markers(table, self.rule), table.usable
        arrays = {
            "onset": np.array([marker.onset for marker in markers], float).round(6),
            "end": np.array([marker.onset + marker.duration for marker in markers], float).round(6),
            "expression": np.array([marker.expression for marker in markers], str),
        }
        return Extracted({}, arrays, usable, missing_reason=None if usable else NO_FACE)

    def describe(self) -> str:
        return (
            "A marker was set at the start of each rise of an expression score other than neutral "
            f"that stayed above {self.rule.threshold:g} for {self.rule.hold:g} s, at least "
            f"{self.rule.rest:g} s after the last."
        )

    def describe_video(self) -> str:
        classifier = "a convolutional network"
        if "embedding" in self.settings.keep:
            classifier = "extreme sparse learning on the embedding of a network"
        return f"{describe_video(self.settings)}, and scored by {classifier} trained on FER+."


@dataclass(frozen=True)
class MarkerWindowExtractor(BaseExtractor):
    """The ``window`` seconds that end ``gap`` before each onset.

    A marker is dropped if its window exceeds the trial, overlaps the previous expression, or is
    unusable in most channels. The arrays ``onset`` and ``expression`` list the others. Tables have
    a row for each window, and NaN for an unusable channel.
    """

    onsets: OnsetExtractor
    cleaning: Cleaning
    window: float
    gap: float
    placement: str  # The controls: "random" draws a window per marker; "whole" tiles the trial.
    seed: int
    min_usable_channel_fraction: float = 0.5
    random_grid_s: float = 0.1

    @property
    def reads(self) -> tuple[Stream, ...]:
        return self.onsets, ElectrodeStream(self.cleaning.named_channels)

    @property
    def preprocessing(self) -> Cleaning:
        return self.cleaning

    def compute_features(self, windows: FeatureTable, sfreq: float) -> Tables:
        raise NotImplementedError

    def __call__(self, markers: Extracted | None, eeg: Eeg | None) -> Extracted:
        if eeg is None:
            return Extracted(usable=0.0, missing_reason=Issue("no_eeg_for_markers"))
        eeg = eeg.crop(0, eeg.stop)
        valid = find_usable_windows(eeg, 1.0)
        usable = valid.sum() / max(valid.size, 1)
        extracted = Extracted(arrays=self.cleaning.summarize_channels(eeg), usable=usable)
        if markers is None:
            return replace(extracted, missing_reason=Issue("no_video_for_markers"))
        if markers.missing_reason or not len(markers.arrays["onset"]):
            reason = markers.missing_reason or Issue("no_expression_marker")
            return replace(extracted, missing_reason=reason)
        onsets, ends = markers.arrays["onset"], markers.arrays["end"]
        stops = onsets - self.gap
        previous = np.maximum.accumulate((-np.inf, *ends))[:-1]
        by_marker = {
            index: window
            for index, stop in enumerate(stops)
            if stop - self.window >= previous[index]
            and (window := self._extract_window(eeg, stop)) is not None
        }
        windows = {stops[index]: window for index, window in by_marker.items()}
        if by_marker and self.placement == "random":
            windows = self._sample_random_windows(eeg, stops[list(by_marker)], onsets, ends)
        elif by_marker and self.placement == "whole":
            count = int((eeg.stop - eeg.start) / self.window + 1e-6)
            tile_stops = eeg.start + self.window * np.arange(1, count + 1)
            tiles = ((stop, self._extract_window(eeg, stop)) for stop in tile_stops)
            windows = {stop: window for stop, window in tiles if window is not None}
        if not windows:
            return replace(extracted, missing_reason=Issue("no_usable_marker_window"))
        starts, samples = np.array(list(windows)) - self.window, np.array(list(windows.values()))
        channels = self.cleaning.get_channel_names(eeg)
        tables = self.compute_features(FeatureTable(starts, samples, channels), eeg.sfreq)
        retained = {name: markers.arrays[name][list(by_marker)] for name in ("onset", "expression")}
        return replace(extracted, tables=tables, arrays=extracted.arrays | retained)

    def _extract_window(self, eeg: Eeg, stop: float) -> np.ndarray | None:
        last = eeg.index(stop)
        first = last - round(self.window * eeg.sfreq)
        if first < 0 or stop > eeg.stop + 1e-6:
            return None
        samples = self.cleaning.rereference_window(replace(eeg, data=eeg.data[:, first:last])).data
        usable_fraction = np.isfinite(samples[:, 0]).mean()
        return samples if usable_fraction >= self.min_usable_channel_fraction else None

    def _sample_random_windows(
        self, eeg: Eeg, marker_stops: np.ndarray, onsets: np.ndarray, ends: np.ndarray
    ) -> dict[float, np.ndarray]:
        """Draw windows that minimally overlap expressions, marker windows and each other."""
        rng = np.random.default_rng([self.seed, *(abs(round(t * 1000)) for t in onsets)])
        stops = np.arange(eeg.start + self.window, eeg.stop, self.random_grid_s)
        stops = rng.permutation(np.union1d(stops, marker_stops))

        def compute_overlap(begin: float, end: float) -> np.ndarray:
            return (np.minimum(stops, end) - np.maximum(stops - self.window, begin)).clip(min=0)

        penalty = np.zeros(len(stops))
        for onset, end in zip(onsets, ends, strict=True):
            penalty += compute_overlap(onset - self.gap - self.window, end)
            penalty += 10 * compute_overlap(onset - self.gap, end + self.gap)  # Contains EMG.
        windows: dict[float, np.ndarray] = {}
        while len(windows) < len(marker_stops):
            best = penalty.argmin()
            if (window := self._extract_window(eeg, stops[best])) is not None:
                windows[stops[best]] = window
                penalty += compute_overlap(stops[best] - self.window, stops[best])
            penalty[best] = np.inf
        return windows

    def describe(self) -> str:
        return (
            f"The {self.window:g} s of EEG that ended {self.gap:g} s before each marker were cut "
            "out before any filtering; windows that left the trial, overlapped the previous "
            f"expression or were unusable were dropped. {self.cleaning.describe()}"
        ).strip()


@dataclass(frozen=True)
class FilteredWindowExtractor(MarkerWindowExtractor):
    """The table ``windows`` holds samples filtered to ``passband_hz``, at ``output_sfreq``."""

    passband_hz: tuple[float, float] = RHYTHMS["delta"][0], RHYTHMS["gamma"][1]
    output_sfreq: float = SFREQ
    filter_order: int = FILTER_ORDER

    def compute_features(self, windows: FeatureTable, sfreq: float) -> Tables:
        sample_count = round(self.window * self.output_sfreq)
        samples = self.cleaning.remove_line_noise(windows.values, sfreq)
        low, high = self.passband_hz
        filtered = apply_band_pass(samples, sfreq, low, high, sample_count, self.filter_order)
        return {"windows": replace(windows, values=filtered)}


@dataclass(frozen=True)
class SpectralWindowExtractor(MarkerWindowExtractor):
    """The table ``power`` holds Welch's band power in dB, and ``coupling`` the covariance."""

    spectral_settings: SpectralSettings = DEFAULT_SPECTRAL_SETTINGS
    welch_segment_s: float = 1.0
    welch_step_fraction: float = 0.25

    def describe_columns(self, table_name: str, extracted: Extracted) -> tuple[Column, ...]:
        channels, bands = extracted.arrays["channels"], self.spectral_settings.get_bands(table_name)
        return describe_spectral_columns(table_name, tuple(channels.tolist()), bands)

    def compute_features(self, windows: FeatureTable, sfreq: float) -> Tables:
        length, channels = min(self.welch_segment_s, self.window), windows.names
        step, settings = length * self.welch_step_fraction, self.spectral_settings
        cleaning = replace(self.cleaning, channels=None, reference=None)  # Already applied.
        edges, rows = settings.power_bands, defaultdict(list)
        for samples in windows.values:
            eeg = Eeg(samples, sfreq, channels)
            bands = cleaning.compute_band_power(eeg, length, step, spectra=True, band_edges=edges)
            valid = np.isfinite(bands.power[..., :1])
            with np.errstate(invalid="ignore"):
                power = np.where(valid, bands.power, 0).sum(axis=0) / valid.sum(axis=0)
            rows["power"].append(to_decibels(power))
            if settings.supports_covariance(channels):
                weights = valid[..., 0].astype(np.float32)
                (vectors,) = compute_tangent_covariance(bands, weights, [slice(None)], settings)
                rows["coupling"].append(vectors)
        return {
            name: make_spectral_table(name, windows.time, np.array(row, "f4"), channels, settings)
            for name, row in rows.items()
        }
