"""Per-frame features of facial dynamics: the level, spread and speed of every measure.

Their time constants are in seconds, so the features are comparable between a long trial and a live
window, and between frame rates.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from mienwave.face.track import MOVEMENT_STDS, MOVEMENTS, FaceTrack
from mienwave.labels import EXPRESSIONS

_POSITION_NAMES = ("across", "down", "nearness")


@dataclass(frozen=True)
class DynamicsSettings:
    """The time constants and scale factors of ``compute_dynamics``."""

    #: Spread is the absolute deviation from the mean within this radius.
    spread_radius_s: float = 1.5
    #: Speed is the central difference with this step.
    speed_step_s: float = 0.2
    #: Ridge shrinks a feature less the larger its scale. These scales give the few interpretable
    #: measures about the weight of the whole embedding. They were tuned on clips of speech.
    movement_scale: float = 16.0
    score_scale: float = 10.0
    position_scale: float = 27.0
    #: The standard deviation by which each of ``MOVEMENTS`` is divided.
    movement_stds: tuple[float, ...] = tuple(MOVEMENT_STDS.values())


@cache
def get_dynamics_names(embedding_width: int) -> tuple[str, ...]:
    levels = (*MOVEMENTS, *EXPRESSIONS, *(f"embedding_{i}" for i in range(embedding_width)))
    motion_names = (*MOVEMENTS, *EXPRESSIONS, *_POSITION_NAMES)
    return (*levels, *(f"{name}_{kind}" for kind in ("spread", "speed") for name in motion_names))


def compute_dynamics(track: FaceTrack, settings: DynamicsSettings) -> np.ndarray:
    """Return the columns ``get_dynamics_names`` for a track that has a face in every row.

    Spread and speed are square-rooted to limit outliers. The head's position has no level column,
    since it reveals when a trial was recorded. The embedding has only level columns, since its
    spread and speed added hundreds of features and no accuracy.
    """
    arrays = track.to_dict()
    movements = arrays["movements"] / np.array(settings.movement_stds, np.float32)
    levels = (movements, np.sqrt(arrays["scores"]))
    side = track.boxes[:, 2:3]
    position = np.hstack([(track.boxes[:, :2] + side / 2) / side.mean(), np.log(side)])
    values = np.hstack([*levels, position], dtype=np.float32)
    widths = [block.shape[1] for block in (*levels, position)]
    scales = [settings.movement_scale, settings.score_scale, settings.position_scale]
    scale = np.repeat(np.array(scales, np.float32), widths)
    motion = (
        scale * np.sqrt(_compute_deviation(track.time, values, settings.spread_radius_s)),
        scale * np.sqrt(_compute_speed(track.time, values, settings.speed_step_s)),
    )
    scaled = (scale * values)[:, : -len(_POSITION_NAMES)]
    return np.hstack([scaled, arrays["embedding"], *motion], dtype=np.float32)


def _compute_deviation(time: np.ndarray, values: np.ndarray, radius_s: float) -> np.ndarray:
    """Return each row's absolute deviation from the local mean; NaN if it has no neighbour."""
    first, stop = np.searchsorted(time, time - radius_s), np.searchsorted(time, time + radius_s)
    sums = np.cumsum(np.pad(values, ((1, 0), (0, 0))), axis=0, dtype=float)
    counts = np.where(stop - first > 1, stop - first, np.nan)
    return abs(values - (sums[stop] - sums[first]) / counts[:, None])


def _compute_speed(time: np.ndarray, values: np.ndarray, step_s: float) -> np.ndarray:
    """Return the absolute change per ``step_s`` between the frames nearest to ± ``step_s``."""
    midpoints = (time[1:] + time[:-1]) / 2
    before, after = (np.searchsorted(midpoints, time + step) for step in (-step_s, step_s))
    steps = (time[after] - time[before]) / step_s
    return abs(values[after] - values[before]) / np.where(steps > 0, steps, np.nan)[:, None]
