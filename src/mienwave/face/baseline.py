"""Correct expression scores for a person's resting face. The method is specific to mienwave."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from mienwave.errors import InputError
from mienwave.face.track import FaceTrack

#: The maximum corrected odds of any expression against neutral, in the baseline interval.
MAX_BASELINE_ODDS = 0.1


def compute_baseline_weights(
    track: FaceTrack, interval: tuple[float, float], classes: Sequence[str], name: object
) -> np.ndarray:
    """Return a weight of at most 1 per class. ``name`` identifies the video in errors."""
    start, end = interval
    rows = track.found & (track.time >= start) & (track.time < end)
    baseline_scores = track.select_rows(rows).scores
    if baseline_scores is None or not len(baseline_scores):
        raise InputError(
            f"{name} shows no face from {start:g} to {end:g} s. Choose a baseline within the "
            "video in which the face is visible and at rest."
        )
    neutral = classes.index("neutral")
    log_scores = np.log(np.maximum(baseline_scores, 1e-12))
    odds = np.exp(np.median(log_scores - log_scores[:, [neutral]], axis=0))
    weights = np.minimum(MAX_BASELINE_ODDS / odds, 1)
    weights[neutral] = 1
    return weights


def apply_class_weights(track: FaceTrack, weights: np.ndarray) -> FaceTrack:
    scores = track.scores * weights
    return replace(track, scores=scores / scores.sum(axis=1, keepdims=True))


def apply_baseline(
    chunks: Iterator[FaceTrack], interval: tuple[float, float], classes: Sequence[str], name: object
) -> Iterator[FaceTrack]:
    """Reweight all ``chunks``, buffering them only until the end of ``interval``."""
    if "neutral" not in classes:
        raise InputError("baseline requires a class named neutral. Rename one with --classes.")
    buffer = []
    for chunk in chunks:
        buffer.append(chunk)
        if (chunk.time >= interval[1]).any():
            break
    track = FaceTrack.from_chunks(buffer)
    weights = compute_baseline_weights(track, interval, classes, name)
    yield from (apply_class_weights(chunk, weights) for chunk in chain([track], chunks))
