"""Join all of a trial's features in one table, with a row for each window."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from mienwave.eeg.covariance import DEFAULT_SPECTRAL_SETTINGS, SpectralSettings
from mienwave.eeg.frequency_bands import Band
from mienwave.errors import InputError
from mienwave.extraction.band_layout import FrequencyRange, select_band_features, select_bands
from mienwave.extraction.band_power import TAPER_FRACTION, ExactBandPowerExtractor
from mienwave.extraction.base import Column, Features, Inputs
from mienwave.extraction.sources import TrialSource
from mienwave.extraction.tables import average_rows
from mienwave.io.samples import FeatureTable
from mienwave.study.trials import get_signal_name

type Names = tuple[str, ...]

#: The tables whose column names do not start with their signal's name.
_PREFIXES = {"change": "change_", "embedding": ""}
#: The tables that only models use.
_MODEL_TABLES = ("scores", "table_change")


@lru_cache(maxsize=32)
def _join_column_names(parts: tuple[tuple[str, Names], ...]) -> Names:
    """Return one shared tuple for all trials with equal columns, which is pickled only once."""
    return tuple(prefix + name for prefix, names in parts for name in names)


@lru_cache(maxsize=32)
def _describe_artifact_columns(*channels: str) -> dict[str, Column]:
    """Return the artifact flags' metadata by column name: for any channel, then for each."""
    columns = {"artefact": Column("", description="1 if any channel has an artifact, else 0")}
    for name in channels:
        description = f"1 if {name} has an artifact, else 0"
        columns[f"artefact_{name}"] = Column("", name, description=description)
    return columns


@dataclass(frozen=True)
class WindowTableBuilder:
    """Windows of ``window`` seconds, one every ``step``, of the outputs of unpooled ``inputs``."""

    inputs: Inputs
    window: float
    step: float
    range_hz: FrequencyRange
    embedding: bool
    spectral_settings: SpectralSettings = DEFAULT_SPECTRAL_SETTINGS

    def with_bands(self, bands: tuple[Band, ...]) -> Self:
        """Return a copy whose EEG power lies between the exact edges of ``bands``."""
        if "eeg" not in self.inputs or (cleaning := self.inputs["eeg"].preprocessing) is None:
            raise InputError("bands requires an EEG recording, and none is used. Omit --bands.")
        edges = {name: (low, high) for name, low, high in bands}
        if not select_bands(edges, *self.range_hz):
            raise InputError(f"hertz={self.range_hz} contains none of bands={edges}. Widen it.")
        settings = SpectralSettings(tuple(edges.items()))
        eeg = ExactBandPowerExtractor(cleaning, self.window, self.step, spectral_settings=settings)
        inputs = {**self.inputs, "eeg": eeg.as_unpooled()}
        return replace(self, inputs=inputs, spectral_settings=settings)

    def describe_band_power(self) -> str:
        """Return the estimator, taper, band edges and averaging of the EEG columns."""
        bands = dict(self.spectral_settings.power_bands)
        # The default bands include the bins that round to their edges.
        margin = 0.5 if self.spectral_settings is DEFAULT_SPECTRAL_SETTINGS else 0.0
        edges = ", ".join(
            f"{name} {bands[name][0] - margin:g}-{bands[name][1] + margin:g}"
            for name in select_bands(bands, *self.range_hz)
        )
        return (
            f"Band power: one periodogram per {self.window:g} s window, Tukey taper "
            f"({TAPER_FRACTION:g}), {edges} Hz, in dB, with no averaging or artifact rejection. "
            "contrast's columns of the same names average Hann windows without artifacts."
        )

    def _average_into_windows(self, table: FeatureTable, starts: np.ndarray) -> np.ndarray:
        values = np.full((len(starts), len(table.names)), np.nan, dtype=np.float32)
        edges = np.searchsorted(table.time, np.add.outer(starts, [-1e-6, self.window - 1e-6]))
        for row, (first, last) in enumerate(edges):
            if last > first:
                values[row] = average_rows(table.values[first:last])
        return values

    def _index_by_window(self, table: FeatureTable, starts: np.ndarray) -> np.ndarray:
        values = np.full((len(starts), len(table.names)), np.nan, dtype=np.float32)
        rows = np.rint(table.time / self.step).astype(int)
        values[rows[rows < len(starts)]] = table.values[rows < len(starts)]
        return values

    def _list_tables(self, features: Features) -> list[tuple[str, str, str, FeatureTable]]:
        """Return the extractor name, table name, column prefix and rows of each exported table."""
        tables, signals = [], set[str]()
        for name, output in features.items():
            # A table beside its signal's recording keeps the full name of its column.
            signal = name if get_signal_name(name) in signals else get_signal_name(name)
            signals.add(signal)
            selected = select_band_features(output, self.range_hz, self.spectral_settings)
            tables += [
                (name, table_name, _PREFIXES.get(table_name, f"{signal}_"), table)
                for table_name, table in selected.items()
                if table_name not in _MODEL_TABLES and (self.embedding or table_name != "embedding")
            ]
        return tables

    def describe_columns(self, summary: Features) -> dict[str, Column]:
        """Return the metadata of a trial's columns, by their names in its table."""
        columns: dict[str, Column] = {}
        for name, table_name, prefix, _ in self._list_tables(summary):
            described = self.inputs[name].describe_columns(table_name, summary[name])
            columns |= {prefix + column.name: column for column in described}
        if "eeg" in summary and "channels" in summary["eeg"].arrays:
            columns |= _describe_artifact_columns(*summary["eeg"].arrays["channels"].tolist())
        return columns

    def build_table(self, source: TrialSource, features: Features) -> FeatureTable:
        """Return a trial's rows. There are none if no signal has features."""
        duration_s = source.metadata.recorded_duration
        starts = np.arange(0, max(duration_s - self.window, 0) + 1e-3, self.step)
        # An output with artifact flags already has a row per window.
        windowed = [name for name, output in features.items() if "artefact" in output.arrays]
        names, blocks = [], []
        for name, _, prefix, table in self._list_tables(features):
            resample = self._index_by_window if name in windowed else self._average_into_windows
            names.append((prefix, table.names))
            blocks.append(resample(table, starts))
        if windowed:
            output = features[windowed[0]]
            flags = output.arrays["artefact"]
            flags = np.column_stack([np.fmax.reduce(flags, axis=1), flags])
            flag_names = tuple(_describe_artifact_columns(*output.arrays["channels"].tolist()))
            names.append(("", flag_names))
            table = FeatureTable(output.tables["power"].time, flags, flag_names)
            blocks.append(self._index_by_window(table, starts))
        if not blocks:
            return FeatureTable(starts[:0], np.empty((0, 0), dtype=np.float32), ())
        values = np.hstack(blocks)
        if all(name != get_signal_name(name) for name in features):  # Tables may be sparse in time.
            nonempty = ~np.isnan(values).all(axis=1)
            starts, values = starts[nonempty], values[nonempty]
        return FeatureTable(starts, values, _join_column_names(tuple(names)))

    def measure_table(self, source: TrialSource, features: Features) -> tuple[int, Names]:
        """Return the row count and the column names of a trial's table."""
        table = self.build_table(source, features)
        return len(table.time), table.names
