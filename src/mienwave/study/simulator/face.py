"""Write a simulated subject's video, or noisy scores of the expressions."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

from mienwave.labels import EXPRESSIONS
from mienwave.study.simulator.design import SimulationDesign, TrialScript

WIDTH, HEIGHT = 128, 96
_FACE_SIZE, _MARGIN = 48, 8
#: Seconds from a blink's centre at which the eyelids start and finish closing, then opening.
_BLINK_KNOTS_S = (-0.12, -0.05, 0.04, 0.14)


@cache
def _load_average_faces() -> tuple[np.ndarray, list[str]]:
    """Return mean faces, shape (identity, eye state, expression, 48, 48), and expression names."""
    with np.load(Path(__file__).with_name("faces.npz")) as file:
        images = np.stack([file["images"], file["images"] + file["lids"]], axis=1)
        return images.astype(np.float32), file["expressions"].tolist()


def compute_eye_closure(times: np.ndarray, blinks: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return eyelid closure, from 0 to 1, at ``times``. ``blinks`` are centres, in seconds.

    Examples
    --------
    >>> compute_eye_closure(np.array([0.5, 1.0, 1.09]), [1.0]).round(2).tolist()
    [0.0, 1.0, 0.5]
    """
    closure = np.zeros(len(times))
    for blink_time in blinks:
        closure = np.maximum(closure, np.interp(times - blink_time, _BLINK_KNOTS_S, (0, 1, 1, 0)))
    return closure


def _compute_expression_weights(
    script: TrialScript, times: np.ndarray, names: list[str]
) -> np.ndarray:
    """Return the blend weights of the expressions, shape (n_times, n_names)."""
    weights = np.zeros((len(times), len(names)), np.float32)
    for expression in script.expressions:
        weights[:, names.index(expression.name)] += expression.compute_amplitude(times)
    weights[:, names.index("neutral")] = 1 - weights.sum(axis=1)
    return weights


def _get_frame_times(design: SimulationDesign) -> np.ndarray:
    return np.arange(np.ceil(design.duration * design.fps)) / design.fps


def _build_face_images(design: SimulationDesign, subject: int) -> tuple[np.ndarray, float]:
    """Return one subject's expressions blended into a uniform background, and its grey level."""
    averages, _ = _load_average_faces()
    faces = averages[design.make_rng("video").permutation(len(averages))[subject % len(averages)]]
    background = design.make_rng("video", subject).uniform(70, 130)
    padded = np.pad(faces, ((0, 0), (0, 0), (_MARGIN, _MARGIN), (_MARGIN, _MARGIN)), mode="edge")
    distances = np.abs(np.arange(_FACE_SIZE + 2 * _MARGIN) - 31.5)
    fade = np.interp(distances, (_FACE_SIZE / 2, 31.5), (1, 0))
    images = background + (padded - background) * np.outer(fade, fade)
    return images.astype(np.float32), background


def write_video(
    path: Path,
    design: SimulationDesign,
    subject: int,
    script: TrialScript,
    rng: np.random.Generator,
    blinks: Sequence[float] | np.ndarray = (),
    times: np.ndarray | None = None,
) -> None:
    """Write a video with random head motion. ``blinks`` and ``times`` use ``script``'s clock."""
    face_images, background = _build_face_images(design, subject)
    times = _get_frame_times(design) if times is None else times
    closure = compute_eye_closure(times, blinks).astype(np.float32)
    eye_weights = np.column_stack([1 - closure, closure])
    expression_weights = _compute_expression_weights(script, times, _load_average_faces()[1])
    frame_weights = eye_weights[:, :, None] * expression_weights[:, None]
    oscillations = np.sin(2 * np.pi * (times[:, None] * rng.uniform(0.1, 0.4, 3) + rng.random(3)))
    poses = rng.uniform(-1, 1, 3) * (10, 4, 2) + oscillations * (2, 1, 1.5)
    scale, brightness = rng.uniform(1.25, 1.4), rng.uniform(0.85, 1.15)
    noise = rng.normal(0, 1.5, (4, HEIGHT, WIDTH)).astype(np.float32)
    centre = face_images.shape[-1] / 2
    planes = np.full((HEIGHT * 3 // 2, WIDTH), 128, np.uint8)
    with av.open(path, "w") as container:
        container.metadata["title"] = "Simulated by mienwave"
        options = {"preset": "ultrafast", "crf": "24", "threads": "1"}
        stream = container.add_stream("libx264", design.fps, options, width=WIDTH, height=HEIGHT)
        for index, (weights, (x, y, angle)) in enumerate(zip(frame_weights, poses, strict=True)):
            warp = cv2.getRotationMatrix2D((centre, centre), angle, scale)
            warp[:, 2] += (WIDTH / 2 - centre + x, HEIGHT / 2 - centre + y)
            face = np.tensordot(weights, face_images, 2)
            image = cv2.warpAffine(face, warp, (WIDTH, HEIGHT), borderValue=(background,))
            planes[:HEIGHT] = (image * brightness + noise[index % len(noise)]).clip(16, 235)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())


def write_scores(
    path: Path, design: SimulationDesign, script: TrialScript, rng: np.random.Generator
) -> None:
    """Write one trial's scores from a noisy expression classifier."""
    times = _get_frame_times(design)
    logits = 4 * _compute_expression_weights(script, times, list(EXPRESSIONS))
    logits += rng.normal(0, 0.5, len(EXPRESSIONS)) + rng.normal(0, 0.4, logits.shape)
    scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    header = ",".join(("time", *EXPRESSIONS))
    np.savetxt(path, np.column_stack([times, scores]), "%.4f", ",", header=header, comments="")
