"""Spectral EEG features: band power, its change from the baseline, and covariance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from mienwave.eeg.cleaning import Cleaning, find_usable_windows
from mienwave.eeg.covariance import (
    DEFAULT_SPECTRAL_SETTINGS,
    SpectralSettings,
    compute_sliding_covariance,
    compute_tangent_covariance,
)
from mienwave.eeg.frequency_bands import integrate_bands
from mienwave.eeg.spectrum import DEFAULT_BAND_EDGES, BandEdges, BandPower, to_decibels
from mienwave.extraction.band_layout import describe_spectral_columns, make_spectral_table
from mienwave.extraction.base import (
    PERIPHERAL,
    BaseExtractor,
    Column,
    ElectrodeStream,
    Extracted,
    Samples,
    Stream,
)
from mienwave.extraction.derived import (
    derive_eeg_measures,
    describe_derived_columns,
    list_derived_measures,
)
from mienwave.extraction.tables import MAX_ROWS, Tables, compact_tables, split_evenly
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.issues import Issue
from mienwave.preprocessing.rejection import compute_artifact_weights, detect_artifacts

NO_USABLE_EEG = Issue("no_usable_eeg")
#: Hann windows without overlap discard half of the information, so only the edges are tapered.
TAPER_FRACTION = 0.25


def _average_weighted(values: np.ndarray, weights: np.ndarray, starts: list[int]) -> np.ndarray:
    weights = weights[..., None]
    sums = np.add.reduceat(np.where(weights > 0, values, 0) * weights, starts)
    with np.errstate(invalid="ignore"):
        return sums / np.add.reduceat(weights, starts)


@dataclass(frozen=True)
class BandPowerExtractor(BaseExtractor):
    """The tables ``power``, in dB re 1 µV², ``change`` from any baseline, and ``coupling``.

    With ``pooled``, rows are segments of about ``segment_s``, in which artifacts are down-weighted,
    averaged further to the maximum row counts. Otherwise each window has a row, NaN where unusable,
    and the array ``artefact`` flags it. The table ``derived`` is omitted if it has no value.
    """

    cleaning: Cleaning = field(default_factory=Cleaning)
    window: float = 1.0
    step: float | None = None
    taper_fraction: float = TAPER_FRACTION  # Of a Tukey window; 1 is the Hann window.
    pooled: bool = True
    covariance: bool = False  # Computes ``coupling``, and requires ``pooled``.
    peripheral: bool = False  # Reads the EMG and EOG channels in place of the electrodes.
    spectral_settings: SpectralSettings = DEFAULT_SPECTRAL_SETTINGS
    segment_s: float = 4.0
    max_power_row_count: int = MAX_ROWS
    max_covariance_row_count: int = 4
    artifact_band_count: int = 2  # Blinks and movements dominate the lowest bands: delta and theta.
    artifact_power_ratio: float = 3.0  # Down-weights windows above this multiple of their median.
    min_baseline_s: float = 0.5  # A shorter baseline gives no ``change``.
    derived_measures: tuple[str, ...] = field(default_factory=partial(list_derived_measures, "eeg"))

    @property
    def reads(self) -> tuple[Stream]:
        return (PERIPHERAL if self.peripheral else ElectrodeStream(self.cleaning.named_channels),)

    @property
    def preprocessing(self) -> Cleaning | None:
        return None if self.peripheral else self.cleaning

    def as_unpooled(self) -> Self:
        return replace(self, pooled=False, covariance=False)

    def describe_columns(self, table_name: str, extracted: Extracted) -> tuple[Column, ...]:
        if table_name == "derived":
            return describe_derived_columns(self.derived_measures)
        channels, bands = extracted.arrays["channels"], self.spectral_settings.get_bands(table_name)
        return describe_spectral_columns(table_name, tuple(channels.tolist()), bands)

    @property
    def _base_bands(self) -> BandEdges:
        """The bands on which the artifact rules and the derived measures operate."""
        return self.spectral_settings.power_bands

    def _compute_power(self, eeg: Eeg, window: float, *, spectra: bool = False) -> BandPower:
        return self.cleaning.compute_band_power(
            eeg,
            window,
            self.step,
            spectra=spectra,
            taper_fraction=self.taper_fraction,
            band_edges=self._base_bands,
        )

    def _compute_levels(self, bands: BandPower, sfreq: float) -> np.ndarray:
        """Return the power in ``power_bands`` in dB, shape (n_windows, n_channels, n_bands)."""
        return to_decibels(bands.power)

    def _compute_weights(self, power: np.ndarray) -> np.ndarray:
        """Return the artifact weights along the first axis of ``power``, without its last."""
        low_power = power[..., : self.artifact_band_count].sum(axis=-1)
        columns = low_power.reshape(len(low_power), -1)
        return compute_artifact_weights(columns, self.artifact_power_ratio).reshape(low_power.shape)

    def _compute_baseline(self, eeg: Eeg) -> np.ndarray | None:
        if eeg.start > -self.min_baseline_s:
            return None
        eeg = eeg.crop(eeg.start, 0)
        window = min(self.window, max(eeg.stop - eeg.start, self.min_baseline_s))
        if not len((bands := self._compute_power(eeg, window)).time):
            return None
        levels = self._compute_levels(bands, eeg.sfreq)
        return _average_weighted(levels, self._compute_weights(bands.power), [0])

    def _make_derived_tables(
        self, time: np.ndarray, levels: np.ndarray, channels: tuple[str, ...]
    ) -> Tables:
        table = derive_eeg_measures(self.derived_measures, time, levels, channels, self._base_bands)
        return {} if self.peripheral or np.isnan(table.values).all() else {"derived": table}

    def __call__(self, eeg: Eeg) -> Extracted:
        trial_eeg, channels = eeg.crop(0, eeg.stop), self.cleaning.get_channel_names(eeg)
        settings = self.spectral_settings
        has_covariance = self.covariance and settings.supports_covariance(channels)
        bands = self._compute_power(trial_eeg, self.window, spectra=has_covariance)
        valid = ~np.isnan(bands.power[..., 0])
        if not valid.size:
            issue = Issue("eeg_shorter_than_window", duration_s=eeg.stop, window_s=self.window)
            return Extracted(usable=0.0, issues=(issue,), missing_reason=NO_USABLE_EEG)
        issues: tuple[Issue, ...] = ()
        if not valid.all():
            issues = (Issue("eeg_windows_rejected", count=np.sum(~valid), total=valid.size),)
        if not valid.any():
            return Extracted(usable=0.0, issues=issues, missing_reason=NO_USABLE_EEG)

        time, levels = bands.time, self._compute_levels(bands, eeg.sfreq)
        weights = self._compute_weights(bands.power)
        arrays = self.cleaning.summarize_channels(trial_eeg)
        arrays["spectrum"] = _average_weighted(levels, weights, [0])[0]
        segments = split_evenly(len(valid), round(eeg.stop / self.segment_s))
        if self.pooled:
            starts = [segment.start for segment in segments]
            time = time[starts]
            levels = base_levels = _average_weighted(levels, weights, starts)
        else:
            is_artifact = detect_artifacts(bands.power, self._base_bands)
            arrays["artefact"] = np.where(valid, is_artifact, np.nan)
            base_levels = to_decibels(bands.power) if self.derived_measures else levels
        tables = {"power": make_spectral_table("power", time, levels, channels, settings)}
        if (baseline := self._compute_baseline(eeg)) is not None:
            change = levels - baseline
            tables["change"] = make_spectral_table("change", time, change, channels, settings)
        tables |= self._make_derived_tables(time, base_levels, channels)
        if self.pooled:
            tables = compact_tables(tables, self.max_power_row_count)
        if has_covariance:
            values = compute_tangent_covariance(bands, weights, segments, settings)
            table = make_spectral_table("coupling", time, values, channels, settings)
            tables |= compact_tables({"coupling": table}, self.max_covariance_row_count)
        return Extracted(tables, arrays, float(valid.mean()), issues)

    def extract_sliding(
        self, streams: Mapping[str, Samples | None], stops: Sequence[float], span_s: float
    ) -> dict[float, Extracted]:
        """Transform each window once for all the spans that lie on one grid of windows."""
        eeg = streams.get("eeg")
        if self.peripheral or not isinstance(eeg, Eeg):
            return {}
        length, window_count = self.window * eeg.sfreq, span_s / self.window
        tiled = self.step in (None, self.window) and length % 1 == window_count % 1 == 0
        if not (tiled and self.pooled and span_s <= self.segment_s):
            return {}
        edges = {t: (eeg.index(t - span_s), eeg.index(t)) for t in stops if t >= span_s}
        starts = {t: a for t, (a, b) in edges.items() if b - a == window_count * length}
        origin = min(starts.values(), default=0)
        offsets = {
            t: int((a - origin) // length) for t, a in starts.items() if (a - origin) % length == 0
        }
        if len(offsets) < 2:
            return {}
        eeg = replace(eeg, data=eeg.data[:, origin : edges[max(offsets)][1]])
        # Each span selects its own channels for the average reference.
        if self.cleaning.has_average_reference(eeg) and not find_usable_windows(eeg, 1.0).all():
            return {}
        channels, settings = self.cleaning.get_channel_names(eeg), self.spectral_settings
        has_covariance = self.covariance and settings.supports_covariance(channels)
        bands = self._compute_power(eeg, self.window, spectra=has_covariance)
        indices = np.add.outer(range(int(window_count)), list(offsets.values()))
        weights, time = self._compute_weights(bands.power[indices]), np.zeros(len(offsets))
        levels = self._compute_levels(bands, eeg.sfreq)[indices]
        levels = _average_weighted(levels, weights, [0])[0].astype(np.float32)
        tables = {"power": make_spectral_table("power", time, levels, channels, settings)}
        tables |= self._make_derived_tables(time, levels, channels)
        if has_covariance:
            values = compute_sliding_covariance(bands, weights, indices, settings)
            tables["coupling"] = make_spectral_table("coupling", time, values, channels, settings)
        usable = (~np.isnan(bands.power[indices, :, 0])).mean(axis=(0, 2)).tolist()
        nonempty = {name: ~np.isnan(table.values).all(axis=1) for name, table in tables.items()}
        arrays, outputs = {"channels": np.array(channels)}, {}
        for row, stop in enumerate(offsets):
            rows = {
                name: FeatureTable(time[:1], table.values[row : row + 1], table.names)
                for name, table in tables.items()
                if nonempty[name][row]
            }
            reason = None if usable[row] else NO_USABLE_EEG
            outputs[stop] = Extracted(rows, arrays, usable[row], missing_reason=reason)
        return outputs

    def describe(self) -> str:
        taper = "Hann" if self.taper_fraction == 1 else f"Tukey ({self.taper_fraction:g})"
        spacing = f", one every {self.step:g} s" if self.step else ""
        signal = "EMG and EOG" if self.peripheral else "EEG"
        weighting = " Those with blinks or movement were down-weighted." if self.pooled else ""
        return (
            f"{self.cleaning.describe()} Log band power of the {signal} was computed in "
            f"{self.window:g} s {taper} windows{spacing}; windows with gaps, flat lines or "
            f"clipping were rejected.{weighting}"
        ).strip()


@dataclass(frozen=True)
class ExactBandPowerExtractor(BandPowerExtractor):
    """Band power in ``power_bands`` between exact edges, as ``contrast`` defines them."""

    @property
    def _base_bands(self) -> BandEdges:
        return DEFAULT_BAND_EDGES

    def _compute_power(self, eeg: Eeg, window: float, *, spectra: bool = False) -> BandPower:
        return super()._compute_power(eeg, window, spectra=True)

    def _compute_levels(self, bands: BandPower, sfreq: float) -> np.ndarray:
        edges = tuple((name, *edges) for name, edges in self.spectral_settings.power_bands)
        power = integrate_bands(bands, edges, sfreq / 2)
        return to_decibels(np.where(np.isnan(bands.power[..., :1]), np.nan, power))
