"""The column layouts of the tables of band power and covariance, and selection by band."""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import combinations

import numpy as np

from mienwave.eeg.covariance import SpectralSettings
from mienwave.eeg.spectrum import BANDS, BandEdges
from mienwave.errors import InputError
from mienwave.extraction.base import Column, Extracted
from mienwave.extraction.tables import Tables, select_columns
from mienwave.io.samples import FeatureTable

FrequencyRange = tuple[float, float]
type Names = tuple[str, ...]

SPECTRAL_TABLES = ("power", "change", "coupling")


def select_bands(bands: Mapping[str, FrequencyRange], low: float, high: float) -> list[str]:
    """Return the names of the bands that lie entirely within ``low`` to ``high`` Hz."""
    return [name for name, (start, stop) in bands.items() if low <= start and stop <= high]


def _filter_bands(bands: BandEdges, range_hz: FrequencyRange) -> BandEdges:
    selected = select_bands(dict(bands), *range_hz)
    return tuple(band for band in bands if band[0] in selected)


def check_frequency_range(range_hz: FrequencyRange) -> None:
    is_numeric = len(range_hz) == 2 and all(isinstance(edge, int | float) for edge in range_hz)
    if not is_numeric or not select_bands(BANDS, *range_hz):
        raise InputError(
            f"hertz is {range_hz}. Set a low and a high edge that enclose a whole band, such as "
            "(4, 30)."
        )


def _get_right_homologue(channel: str) -> str | None:
    """Return the right-hemisphere counterpart of a left-hemisphere electrode: F4 for F3."""
    stem = channel.rstrip("0123456789")
    number = channel.removeprefix(stem)
    is_left = number and int(number) % 2 and stem and set(stem) <= set("AFCTPOIp")
    return f"{stem}{int(number) + 1}" if is_left else None


@lru_cache
def _get_homologue_indices(channels: Names) -> tuple[list[int], list[int]]:
    """Return the indices of the left and of the right electrodes of each homologous pair."""
    left = [i for i, channel in enumerate(channels) if _get_right_homologue(channel) in channels]
    return left, [channels.index(_get_right_homologue(channels[i])) for i in left]


def has_electrode_pairs(channels: Names) -> bool:
    """Return True if ``channels`` include a homologous pair, and therefore an asymmetry."""
    return bool(_get_homologue_indices(channels)[0])


@lru_cache(maxsize=32)
def describe_spectral_columns(
    table_name: str, channels: Names, bands: BandEdges
) -> tuple[Column, ...]:
    """Return the layout of one of ``SPECTRAL_TABLES``. Only a single electrode is a ``channel``."""
    if table_name == "coupling":
        pairs = ["~".join(sorted(pair)) for pair in combinations(channels, 2)]
        return tuple(
            Column(f"{pair}_{band}", "", band, edges, "", f"{band} covariance in tangent space")
            for band, edges in bands
            for pair in pairs
        )
    unit, suffix = ("dB re 1 uV^2", "") if table_name == "power" else ("dB", ", minus the baseline")
    sites = [(name, name, unit, name) for name in channels]
    for indices in zip(*_get_homologue_indices(channels), strict=True):
        left, right = (channels[index] for index in indices)
        sites.append((f"{right}-{left}", "", "dB", f"{right} minus {left}"))
    return tuple(
        Column(f"{site}_{band}", channel, band, edges, unit, f"{band} power at {label}{suffix}")
        for site, channel, unit, label in sites
        for band, edges in bands
    )


@lru_cache
def _get_column_names(table_name: str, channels: Names, bands: BandEdges) -> Names:
    return tuple(column.name for column in describe_spectral_columns(table_name, channels, bands))


def make_spectral_table(
    name: str, time: np.ndarray, values: np.ndarray, channels: Names, settings: SpectralSettings
) -> FeatureTable:
    """Flatten ``values`` to the layout of the table ``name``.

    Power has shape (n_rows, n_channels, n_bands), and gains the asymmetry (right minus left) of
    each homologous pair. ``coupling`` has shape (n_rows, n_bands, n_pairs).
    """
    if name != "coupling":
        left, right = _get_homologue_indices(channels)
        values = np.concatenate([values, values[:, right] - values[:, left]], axis=1)
    columns = _get_column_names(name, channels, settings.get_bands(name))
    return FeatureTable(time, values.reshape(len(values), len(columns)), columns)


def select_band_features(
    extracted: Extracted,
    range_hz: FrequencyRange,
    settings: SpectralSettings,
    relative: bool | None = None,
) -> Tables:
    """Return the tables with only the bands within ``range_hz``. Other signals' are unchanged.

    ``relative`` subtracts each row's mean log power, which removes the amplifier's gain and unit.
    """
    tables = dict(extracted.tables)
    if "power" not in tables or "channels" not in extracted.arrays:
        return tables
    channels = tuple(extracted.arrays["channels"].tolist())
    power_bands = _filter_bands(settings.power_bands, range_hz)
    if power_bands != settings.power_bands:
        tables.pop("derived", None)  # A derived measure may depend on an excluded band.
    for name in tables.keys() & SPECTRAL_TABLES:
        if not (bands := _filter_bands(settings.get_bands(name), range_hz)):
            del tables[name]
        elif bands != settings.get_bands(name):
            tables[name] = select_columns(tables[name], _get_column_names(name, channels, bands))
    if relative and power_bands:
        tables["power"] = _subtract_mean_power(tables["power"], len(channels) * len(power_bands))
    return tables


def _subtract_mean_power(power: FeatureTable, column_count: int) -> FeatureTable:
    """Center each row of the first ``column_count`` columns, which precede the asymmetries."""
    values = power.values.copy()
    levels = values[:, :column_count]
    sums, counts = np.add.reduce(levels, axis=1), np.array(column_count, dtype=levels.dtype)
    if math.isnan(sums.sum()):
        sums, counts = np.nansum(levels, axis=1), np.maximum((~np.isnan(levels)).sum(axis=1), 1)
    levels -= (sums / counts)[:, None]
    return FeatureTable(power.time, values, power.names)


def _format_band_edges(bands: BandEdges, range_hz: FrequencyRange) -> str:
    return ", ".join(f"{low:g}-{high:g}" for _, (low, high) in _filter_bands(bands, range_hz))


def describe_bands(
    settings: SpectralSettings,
    range_hz: FrequencyRange,
    covariance: bool = False,
    relative: bool | None = None,
) -> str:
    sentence = f"The bands were {_format_band_edges(settings.power_bands, range_hz)} Hz"
    if covariance and (edges := _format_band_edges(settings.covariance_bands, range_hz)):
        sentence += f", and for covariance {edges} Hz"
    if relative:
        return f"{sentence}. Log power was taken relative to its mean over electrodes and bands."
    return f"{sentence}."
