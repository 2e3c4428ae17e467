"""Print the model card's tables for real video: expressions, movements and blinks.

The study's trials need ``subject``, ``video`` and ``emotion``. Run ``mesh.py`` on them first.
"""

import argparse
from pathlib import Path

import geometry
import numpy as np
import pandas as pd
from measure import print_table
from scipy.signal import find_peaks

from mienwave.face import MOVEMENTS, FaceSettings, FaceTrack, find_blinks, track_video
from mienwave.face.track import CURRENT_NETWORK, FIRST_NETWORK
from mienwave.labels import EXPRESSIONS

CLEAR_DEPTH, PARTIAL_DEPTH = 0.5, 1 / 3  # A reference blink's depth, as a fraction of the openness.
MAX_DURATION_S, MATCH_TOLERANCE_S = 0.7, 0.2


def build_expression_row(tracks: list[FaceTrack], y_true: np.ndarray) -> list[object]:
    """Score the class with the highest mean in each clip, and how often the best class changes."""
    classes = np.unique(y_true)
    scores = [track.scores[track.found] for track in tracks]
    means = np.array([clip_scores.mean(axis=0) for clip_scores in scores])
    y_pred = classes[means[:, [EXPRESSIONS.index(name) for name in classes]].argmax(axis=1)]
    recalls = [np.mean(y_pred[y_true == name] == name) for name in classes]
    change_count = sum(
        np.count_nonzero(np.diff(clip_scores.argmax(axis=1))) for clip_scores in scores
    )
    duration_s = sum(np.ptp(track.time) for track in tracks)
    return [np.mean(recalls), *recalls, f"{change_count / duration_s:.1f}"]


def detect_mesh_blinks(time: np.ndarray, eye_open: np.ndarray, min_depth: float) -> np.ndarray:
    """Detect the reference blinks with SciPy, independently of the code under test."""
    is_valid = np.isfinite(eye_open)
    eye_open = np.interp(time, time[is_valid], eye_open[is_valid])
    max_width = round(MAX_DURATION_S / np.median(np.diff(time)))
    rows, dips = find_peaks(-eye_open, prominence=0, wlen=2 * max_width + 1, width=(0, max_width))
    return time[rows[dips["prominences"] >= min_depth * (eye_open[rows] + dips["prominences"])]]


def build_blink_row(tracks: list[FaceTrack], meshes: list[dict], stride: int) -> list[str]:
    is_detected, clear, partial = [], [], []
    for track, mesh in zip(tracks, meshes, strict=True):
        blink_times = find_blinks(track.select_rows(slice(None, None, stride))).time
        matches = {
            min_depth: abs(
                blink_times[:, None] - detect_mesh_blinks(track.time, mesh["eye_open"], min_depth)
            )
            < MATCH_TOLERANCE_S
            for min_depth in (CLEAR_DEPTH, PARTIAL_DEPTH)
        }
        is_detected += list(matches[CLEAR_DEPTH].any(axis=0))
        clear += list(matches[CLEAR_DEPTH].any(axis=1))
        partial += list(matches[PARTIAL_DEPTH].any(axis=1))
    fractions = (np.array(is_detected), ~np.array(clear), ~np.array(partial))
    return [f"{flags.mean():.0%} ({flags.sum()} of {len(flags)})" for flags in fractions]


def print_results(study: Path, mesh: Path, detectors: list[str]) -> None:
    trials = pd.read_csv(study / "trials.csv")
    y_true = trials["emotion"].to_numpy(str)
    meshes = [
        geometry.compute_movements(np.load(mesh / f"{Path(v).stem}.npy")) for v in trials["video"]
    ]

    def track_clips(detector: str, network: str, *keep: str) -> list[FaceTrack]:
        settings = FaceSettings(detector, keep=("scores", *keep), network=network)
        return [track_video(study / video, settings, threads=1) for video in trials["video"]]

    expressions = [
        [FIRST_NETWORK, *build_expression_row(track_clips(detectors[0], FIRST_NETWORK), y_true)]
    ]
    movements, blinks = [], []
    for detector in detectors:
        tracks = track_clips(detector, CURRENT_NETWORK, "movements", "cuts")
        expressions.append(
            [f"{CURRENT_NETWORK}, `{detector}`", *build_expression_row(tracks, y_true)]
        )
        predicted = pd.DataFrame(
            np.vstack([track.movements for track in tracks]), columns=MOVEMENTS
        )
        reference = pd.concat(map(pd.DataFrame, meshes), ignore_index=True)
        subjects = np.repeat(trials["subject"].to_numpy(), [len(track.time) for track in tracks])
        correlations = predicted.groupby(subjects).apply(pd.DataFrame.corrwith, reference)
        movements.append([f"`{detector}`, median", *correlations.median().map("{:.2f}".format)])
        movements.append([f"`{detector}`, lowest", *correlations.min().map("{:.2f}".format)])
        for stride in (1, 2, 3):
            rate = 1 / np.median(np.diff(tracks[0].time[::stride]))
            blinks.append(
                [f"`{detector}`", f"{rate:.0f}", *build_blink_row(tracks, meshes, stride)]
            )
    print_table(["Network", "Balanced", *np.unique(y_true), "Changes a second"], expressions)
    print_table(["Correlation", *(f"`{name}`" for name in MOVEMENTS)], movements)
    print_table(["Detector", "Frames/s", "Clear blinks found", "Not clear", "False"], blinks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="directory with trials.csv")
    parser.add_argument("mesh", type=Path, help="directory with a .npy file for each video")
    parser.add_argument("--detectors", nargs="+", default=["yunet", "haar"])
    print_results(**vars(parser.parse_args()))
