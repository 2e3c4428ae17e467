"""Plot one video's expressions and movements over time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from mienwave.face.blinks import find_blinks
from mienwave.face.track import MOVEMENT_STDS, MOVEMENTS, FaceTrack
from mienwave.io.files import PathLike, write_atomically
from mienwave.report import style

MAX_POINTS = 2000


def _draw_movement(axes: Axes, name: str, values: np.ndarray, edges: np.ndarray) -> None:
    """Draw on a y range of at least two standard deviations, so that noise looks flat."""
    axes.stairs(values, edges, baseline=None, color=style.COLOURS[2])
    if np.isfinite(values).any():
        low, high = np.nanmin(values), np.nanmax(values)
        half_range = max(0.6 * (high - low), MOVEMENT_STDS[name])
        axes.set_ylim((low + high) / 2 - half_range, (low + high) / 2 + half_range)
    axes.locator_params(axis="y", nbins=3)


@style.apply_style()
def plot_timeline(track: FaceTrack, classes: Sequence[str], title: str, output: PathLike) -> None:
    """Plot a panel per class and movement, grey without a face. Long tracks are binned."""
    arrays = track.to_dict()
    bin_starts = np.arange(0, len(track.time), -(-len(track.time) // MAX_POINTS))
    face_counts = np.add.reduceat(track.found.astype(int), bin_starts)
    sums = np.add.reduceat(np.nan_to_num(np.c_[arrays["scores"], arrays["movements"]]), bin_starts)
    means = sums / np.where(face_counts, face_counts, np.nan)[:, None]
    step = np.diff(track.time[-2:]).sum() or 1.0
    edges = np.append(track.time[bin_starts], track.time[-1] + step)

    names = [*classes, *MOVEMENTS]
    figure = style.create_figure(10, 1 + 0.55 * len(names))
    all_axes = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name, values in zip(all_axes, names, means.T, strict=True):
        if name in MOVEMENTS:
            _draw_movement(axes, name, values, edges)
        else:
            axes.stairs(np.nan_to_num(values), edges, fill=True, color=style.COLOURS[0])
            axes.set(ylim=(0, 1), yticks=[0, 1])
        transform = axes.get_xaxis_transform()
        axes.stairs(face_counts == 0, edges, fill=True, color="0.88", transform=transform, zorder=0)
        axes.set_xlim(edges[[0, -1]])
        axes.tick_params(axis="y", labelsize=7)
        axes.set_ylabel(name, rotation=0, ha="right", va="center")

    blinks, eye_axes = find_blinks(track), all_axes[len(classes)]
    marker_style = {"transform": eye_axes.get_xaxis_transform(), "color": style.COLOURS[1]}
    eye_axes.plot(blinks.time, np.full(len(blinks.time), 0.92), "v", markersize=4, **marker_style)
    blink_text = f"triangles: {len(blinks.time)} blinks"
    if not blinks.valid_duration_s:
        blink_text = "too few frames to detect blinks"
    eye_axes.set_title(f"Movements, with head pose in degrees ({blink_text})", loc="left")
    all_axes[0].set_title(f"{title}: probabilities (grey: no face)", loc="left")
    all_axes[-1].set_xlabel("Time (s)")
    with write_atomically(output) as temporary_path:
        figure.savefig(temporary_path, dpi=130)
