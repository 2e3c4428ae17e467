"""Face tracking settings, the resulting track, and the names of its measures and networks."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mienwave.errors import InputError, check_choice

#: Each movement's rounded standard deviation on FER+, which puts lengths and angles on one scale.
MOVEMENT_STDS = {
    "eye_open": 0.09,  # In eye widths.
    "brow_inner": 0.04,  # This and the next four are in distances between the outer eye corners.
    "brow_outer": 0.03,
    "mouth_width": 0.1,
    "lip_corner": 0.04,
    "mouth_open": 0.1,
    "yaw": 15.0,  # The last three are in degrees.
    "pitch": 12.0,
    "roll": 12.0,
}
#: The columns of ``FaceTrack.movements``.
MOVEMENTS = tuple(MOVEMENT_STDS)

#: The network of release 0.1.0, which every model of format 1 uses.
FIRST_NETWORK = "ferplus-1"
#: The default network.
CURRENT_NETWORK = "ferplus-2"
NETWORKS = (FIRST_NETWORK, CURRENT_NETWORK)


def get_network_path(name: str) -> Path:
    """Return the ONNX file of one of ``NETWORKS``."""
    if name not in NETWORKS:
        raise InputError(
            f"Unknown face network {name!r}; this version has {', '.join(NETWORKS)}. "
            "If a saved model requires it, upgrade mienwave."
        )
    return Path(__file__).parent / "models" / f"{name}.onnx"


@dataclass(frozen=True)
class FaceSettings:
    """The parameters that determine a ``FaceTrack``, apart from the video and the interval.

    Attributes
    ----------
    detector : {"auto", "yunet", "haar"}
    fps : float or None
        The approximate number of frames to read per second; None reads every frame.
    keep : tuple of {"scores", "embedding", "movements", "crops", "cuts", "in_view"}
        The arrays to compute; "movements" includes ``mouth_covered``. Only the first three run
        the network.
    person : str
        The initial face: "largest", "left", "right", "centre", or a pixel on the face as "X,Y".
    network : str
        The built-in network that scores the crops: one of ``mienwave.face.track.NETWORKS``.

    Examples
    --------
    >>> FaceSettings("haar", fps=10, keep=("scores", "movements"), person="left").network
    'ferplus-2'
    """

    detector: str = "auto"
    fps: float | None = None
    keep: tuple[str, ...] = ("scores",)
    person: str = "largest"
    network: str = CURRENT_NETWORK


@dataclass(frozen=True)
class FaceTrack:
    """One row for each frame read. Rows without a face hold NaN (crops hold zeros).

    Attributes
    ----------
    frame : ndarray of int, shape (n,)
    time : ndarray, shape (n,)
        Seconds, from the frames' own timestamps.
    boxes : ndarray of float32, shape (n, 4)
        x, y, width and height, in pixels of the upright frame.
    scores : ndarray of float32, shape (n, 8), or None
        Probabilities of ``mienwave.labels.EXPRESSIONS``.
    embedding : ndarray of float16, shape (n, 128), or None
    crops : ndarray of uint8, shape (n, 48, 48), or None
    movements : ndarray of float32, shape (n, 9), or None
        The measures ``mienwave.face.MOVEMENTS``.
    mouth_covered : ndarray of float32, shape (n,), or None
        The probability that a hand or an object occludes the mouth.
    cuts : ndarray of bool, shape (n,), or None
        True in the first frame after a cut to another scene or person.
    in_view : ndarray of uint8, shape (n,), or None
        The number of faces in the frame, counted every 10 s; other rows hold zero.

    Examples
    --------
    >>> from mienwave.face import track_video
    >>> track = track_video("anna.mp4", FaceSettings("haar"), stop=2)
    >>> track.select_rows(track.found).scores.shape
    (20, 8)
    """

    frame: np.ndarray
    time: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray | None = None
    embedding: np.ndarray | None = None
    crops: np.ndarray | None = None
    movements: np.ndarray | None = None
    mouth_covered: np.ndarray | None = None
    cuts: np.ndarray | None = None
    in_view: np.ndarray | None = None

    @property
    def found(self) -> np.ndarray:
        return ~np.isnan(self.boxes[:, 0])

    @property
    def detection_rate(self) -> float:
        """The fraction of frames with a face."""
        return float(self.found.sum() / max(len(self.time), 1))

    def movement(self, name: str) -> np.ndarray:
        """Return one column of ``movements`` by name, such as ``"eye_open"``."""
        if self.movements is None:
            raise InputError('This track has no movements. Track with keep=("movements",).')
        return self.movements[:, MOVEMENTS.index(check_choice("movement", name, MOVEMENTS))]

    def to_dict(self) -> dict[str, np.ndarray]:
        """Return the arrays that are not None; ``FaceTrack(**arrays)`` is the inverse."""
        return {name: array for name, array in vars(self).items() if array is not None}

    def select_rows(self, rows: np.ndarray | slice) -> FaceTrack:
        return FaceTrack(**{name: array[rows] for name, array in self.to_dict().items()})

    @staticmethod
    def from_chunks(tracks: Iterable[FaceTrack]) -> FaceTrack:
        chunks = [track.to_dict() for track in tracks]
        arrays = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return FaceTrack(**arrays)
