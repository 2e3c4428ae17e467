"""Measures computed row by row from a signal's base measures.

Each module of this package defines one as ``MEASURE``, and is discovered automatically. The measure
then appears in ``evaluate``, ``contrast``, ``features`` and ``live``. Saved models refer to it by
name, so a changed formula requires a new name.
"""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from mienwave.eeg.spectrum import DEFAULT_BAND_EDGES, BandEdges
from mienwave.errors import InputError
from mienwave.extraction.base import Column
from mienwave.face.track import MOVEMENTS, FaceTrack
from mienwave.io.samples import FeatureTable
from mienwave.labels import EXPRESSIONS

type BaseMeasures = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class DerivedMeasure:
    """A function of base measures, each of shape (n_rows,) and NaN if it was not recorded.

    The base measures of ``"face"`` are the expression scores and movements of each frame, named as
    in the table of ``faces``. Those of ``"eeg"`` are each row's power in dB in the eight
    ``BANDS``: ``<channel>_<band>``, and ``<band>`` for the mean over the usable channels.
    """

    name: str
    signal: Literal["face", "eeg"]
    unit: str
    description: str
    compute: Callable[[BaseMeasures], np.ndarray]


@cache
def _load_measures() -> dict[str, DerivedMeasure]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    measures = (importlib.import_module(name).MEASURE for name in names)
    return {measure.name: measure for measure in measures}


def list_derived_measures(signal: str) -> tuple[str, ...]:
    return tuple(name for name, measure in _load_measures().items() if measure.signal == signal)


def _get_measure(name: str) -> DerivedMeasure:
    if name not in _load_measures():
        raise InputError(f"This version has no derived measure {name!r}. Upgrade mienwave.")
    return _load_measures()[name]


def describe_derived_columns(names: tuple[str, ...]) -> tuple[Column, ...]:
    measures = map(_get_measure, names)
    return tuple(Column(m.name, unit=m.unit, description=m.description) for m in measures)


def _derive_measures(names: tuple[str, ...], time: np.ndarray, base: BaseMeasures) -> FeatureTable:
    values = np.empty((len(time), len(names)), dtype=np.float32)
    base = defaultdict(lambda: np.full(len(time), np.nan), base)
    for index, name in enumerate(names):
        values[:, index] = _get_measure(name).compute(base)
    values[np.isinf(values)] = np.nan
    return FeatureTable(time, values, names)


def derive_face_measures(names: tuple[str, ...], track: FaceTrack) -> FeatureTable:
    """Compute the measures ``names`` for each frame of ``track``."""
    base: dict[str, np.ndarray] = {}
    for columns, values in (EXPRESSIONS, track.scores), (MOVEMENTS, track.movements):
        if values is not None:
            base |= zip(columns, values.T, strict=True)
    return _derive_measures(names, track.time, base)


def derive_eeg_measures(
    names: tuple[str, ...],
    time: np.ndarray,
    power_db: np.ndarray,
    channels: tuple[str, ...],
    bands: BandEdges = DEFAULT_BAND_EDGES,
) -> FeatureTable:
    """Compute the measures ``names`` from ``power_db``, shape (n_rows, n_channels, n_bands)."""
    base: dict[str, np.ndarray] = {}
    for (band, _), levels in zip(bands, power_db.T, strict=True) if names else ():
        base |= {f"{channel}_{band}": row for channel, row in zip(channels, levels, strict=True)}
        with np.errstate(invalid="ignore"):
            base[band] = np.nansum(levels, axis=0) / np.isfinite(levels).sum(axis=0)
    return _derive_measures(names, time, base)
