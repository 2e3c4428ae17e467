"""The extractors of ``live`` without a model. Each summarises a segment in a single row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mienwave.eeg.spectrum import BANDS, band_power, to_decibels
from mienwave.extraction.base import BaseExtractor, Extracted, VideoStream
from mienwave.extraction.derived import derive_eeg_measures, derive_face_measures
from mienwave.face.track import FaceSettings, FaceTrack
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.labels import EXPRESSIONS
from mienwave.realtime.monitor import has_good_contact


def _average_rows(values: np.ndarray, names: tuple[str, ...]) -> FeatureTable:
    """Return the column means of ``values``, shape (n_rows, n_names), ignoring NaN."""
    is_valid = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        means = np.nansum(values, axis=0) / is_valid.sum(axis=0).astype(values.dtype)
    return FeatureTable(np.zeros(1), means[None], names)


@dataclass(frozen=True)
class MeanExpressionExtractor(BaseExtractor):
    """The mean expression scores and derived measures over the frames with a detected face."""

    derived_measures: tuple[str, ...]
    reads = (VideoStream(FaceSettings()),)

    def __call__(self, *streams: Any, **_: Any) -> Extracted:
        track: FaceTrack = streams[0]
        if track.scores is None or not track.found.any():
            return Extracted(usable=0.0)
        derived = derive_face_measures(self.derived_measures, track)
        tables = {
            "scores": _average_rows(track.scores[track.found], EXPRESSIONS),
            "derived": _average_rows(derived.values[track.found], derived.names),
        }
        return Extracted(tables, usable=float(track.found.mean()))


@dataclass(frozen=True)
class MeanBandPowerExtractor(BaseExtractor):
    """The band power in µV² of a 1 s segment, averaged over the electrodes with good contact.

    ``usable`` is the fraction of electrodes that are included.
    """

    derived_measures: tuple[str, ...]
    reads = ("eeg",)

    def __call__(self, *streams: Any, **_: Any) -> Extracted:
        eeg: Eeg = streams[0]
        power = band_power(eeg).power.reshape(-1, len(BANDS))  # (n_channels, n_bands)
        if not len(power) or not (good := np.isfinite(power[:, 0]) & has_good_contact(eeg)).any():
            return Extracted(usable=0.0)
        power_db = to_decibels(np.where(good[:, None], power, np.nan))[None]
        derived = derive_eeg_measures(self.derived_measures, np.zeros(1), power_db, eeg.channels)
        tables = {"power": _average_rows(power[good], tuple(BANDS)), "derived": derived}
        return Extracted(tables, usable=float(good.mean()))
