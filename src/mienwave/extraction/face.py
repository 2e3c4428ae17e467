"""Features of the face in a trial's video."""

from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Self

import numpy as np

from mienwave.extraction.base import BaseExtractor, Column, Extracted, VideoStream
from mienwave.extraction.derived import (
    derive_face_measures,
    describe_derived_columns,
    list_derived_measures,
)
from mienwave.extraction.tables import MAX_ROWS, compact_tables
from mienwave.face.dynamics import DynamicsSettings, compute_dynamics, get_dynamics_names
from mienwave.face.track import MOVEMENTS, FaceSettings, FaceTrack
from mienwave.io.samples import FeatureTable
from mienwave.issues import Issue
from mienwave.labels import EXPRESSIONS

NO_FACE = Issue("no_face_detected")
_DISTANCE_UNIT = "outer intercanthal distances"
#: The metadata of the face's base measures, by name.
FACE_COLUMNS = {
    name: Column(name, unit=unit, description=description)
    for name, unit, description in (
        *((name, "probability", f"the face's score for {name}") for name in EXPRESSIONS),
        ("eye_open", "eye widths", "the eyes' opening"),
        ("brow_inner", _DISTANCE_UNIT, "the height of the inner brows"),
        ("brow_outer", _DISTANCE_UNIT, "the height of the outer brows"),
        ("mouth_width", _DISTANCE_UNIT, "the mouth's width"),
        ("lip_corner", _DISTANCE_UNIT, "the lift of the lip corners"),
        ("mouth_open", _DISTANCE_UNIT, "the mouth's opening"),
        *((name, "degrees", f"the head's {name}") for name in ("yaw", "pitch", "roll")),
    )
}
_SCORE_NAMES = tuple(f"{transform}_{name}" for transform in ("root", "log") for name in EXPRESSIONS)


@lru_cache
def _get_embedding_names(width: int) -> tuple[str, ...]:
    return tuple(f"embedding_{index}" for index in range(width))


def describe_video(settings: FaceSettings) -> str:
    frames = "every frame" if settings.fps is None else f"{settings.fps:g} frames a second"
    return f"Faces were found with the {settings.detector} detector in {frames}"


@dataclass(frozen=True)
class ExpressionExtractor(BaseExtractor):
    """The network's output: ``network`` (its scores), ``scores`` and ``dynamics``.

    ``scores`` holds square roots, sensitive to a brief expression, logarithms, sensitive to a faint
    one, and the ``derived_measures``. ``dynamics`` is a single table because, with few trials per
    class, fusion weights between small models are mostly noise. Settings that keep no movements
    give ``embedding`` instead. Without ``pooled``, each frame has a row, and the tables
    ``movements``, ``embedding`` and ``derived`` are separate.
    """

    settings: FaceSettings
    pooled: bool = True
    max_row_count: int = MAX_ROWS
    log_score_offset: float = 1e-4
    log_score_divisor: float = 10.0
    dynamics_settings: DynamicsSettings = field(default_factory=DynamicsSettings)
    derived_measures: tuple[str, ...] = field(
        default_factory=partial(list_derived_measures, "face")
    )

    @property
    def reads(self) -> tuple[VideoStream]:
        return (VideoStream(self.settings),)

    def as_unpooled(self) -> Self:
        return replace(self, pooled=False)

    def describe_columns(self, table_name: str, extracted: Extracted) -> tuple[Column, ...]:
        known = FACE_COLUMNS | {c.name: c for c in describe_derived_columns(self.derived_measures)}
        return tuple(known.get(name) or Column(name) for name in extracted.tables[table_name].names)

    def __call__(self, track: FaceTrack) -> Extracted:
        if not track.found.any():
            return Extracted(usable=0.0, missing_reason=NO_FACE)
        detected = track.select_rows(track.found)
        time, arrays = detected.time, detected.to_dict()
        scores, width = arrays["scores"], arrays["embedding"].shape[1]
        log_scores = np.log(scores + self.log_score_offset) / self.log_score_divisor
        derived = derive_face_measures(self.derived_measures, detected)
        blocks, names = [np.sqrt(scores), log_scores], _SCORE_NAMES
        if self.pooled:
            blocks, names = [*blocks, derived.values], names + derived.names
        tables = {
            "network": FeatureTable(time, scores, EXPRESSIONS),
            "scores": FeatureTable(time, np.hstack(blocks), names),
        }
        if detected.movements is not None and self.pooled:
            dynamics = compute_dynamics(detected, self.dynamics_settings)
            tables["dynamics"] = FeatureTable(time, dynamics, get_dynamics_names(width))
        else:
            if detected.movements is not None:
                tables["movements"] = FeatureTable(time, detected.movements, MOVEMENTS)
            if not self.pooled:
                tables["derived"] = derived
            names = _get_embedding_names(width)
            tables["embedding"] = FeatureTable(time, arrays["embedding"], names)
        tables = compact_tables(tables, self.max_row_count if self.pooled else None)
        return Extracted(tables, usable=track.detection_rate)

    def describe(self) -> str:
        outputs = "scores and embedding"
        if "movements" in self.settings.keep:
            outputs = (
                "level, standard deviation and speed of the expression scores, facial movements "
                "and head pose, and the embedding,"
            )
        derived = describe_derived_columns(self.derived_measures)
        additions = "".join(f" A further feature was {column.description}." for column in derived)
        return (
            f"{describe_video(self.settings)}, and described by the {outputs} of a "
            f"convolutional network trained on FER+ ({self.settings.network})."
        ) + additions


@dataclass(frozen=True)
class FaceCropExtractor(BaseExtractor):
    """The array ``crops``: the face as a Haar cascade detects it, in evenly spaced frames."""

    frame_count: int

    @property
    def reads(self) -> tuple[VideoStream]:
        return (VideoStream(FaceSettings("haar", keep=("crops",)), self.frame_count),)

    def __call__(self, track: FaceTrack) -> Extracted:
        rows = np.linspace(0, len(track.time) - 1, min(len(track.time), self.frame_count))
        selected = track.select_rows(rows.round().astype(int))
        if not selected.found.any():
            return Extracted(usable=0.0, missing_reason=NO_FACE)
        crops = selected.to_dict()["crops"][selected.found]
        return Extracted(arrays={"crops": crops}, usable=track.detection_rate)

    def describe(self) -> str:
        return (
            f"Faces were found with a Haar cascade in up to {self.frame_count} evenly spaced "
            "frames per trial."
        )
