"""Scalp topographies: a grid of maps, next to a labelled electrode layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mienwave.eeg.spectrum import BANDS
from mienwave.io.eeg.channels import get_electrode_positions
from mienwave.report import style
from mienwave.report.style import GREY

MAX_ROWS = 8
_MIN_INTERPOLATION_CHANNELS = 12  # Fewer electrodes are drawn as points, without interpolation.
_PIXELS = 40
# The vertex is at radius 0, and the ring through Fpz and Oz at about 0.85.
_HEAD_RADIUS = 1.15
_CELL_SIZE = 2.6
_CELL_INCHES = 0.68
_MIN_COLOR_LIMIT = 0.5  # Keeps negligible differences from saturating the colour scale.


def _project_positions(xyz: np.ndarray) -> np.ndarray:
    """Map (n_channels, 3) positions in metres to 2D, by azimuthal equidistant projection."""
    x, y, z = (xyz - [0, -0.015, 0]).T  # The montage's origin is 15 mm anterior to its centre.
    radius = np.minimum(np.arctan2(np.hypot(x, y), z) / (np.pi / 2) * 0.85, _HEAD_RADIUS)
    return radius[:, None] * np.column_stack([np.sin(np.arctan2(x, y)), np.cos(np.arctan2(x, y))])


def _draw_head_outlines(axes: Axes, centres: np.ndarray) -> None:
    angles = np.linspace(0, 2 * np.pi, 40)
    circle = _HEAD_RADIUS * np.column_stack([np.sin(angles), np.cos(angles)])
    nose = np.array([[-0.16, -0.01], [0, 0.14], [0.16, -0.01]]) + np.array([0, _HEAD_RADIUS])
    lines = [centre + line for centre in centres for line in (circle, nose)]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.7, zorder=0.5))


def _interpolate_maps(values: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Tile all maps as one image, by inverse distance weighting with exponent 5."""
    steps = (np.arange(_PIXELS) + 0.5) / _PIXELS * _CELL_SIZE - _CELL_SIZE / 2
    pixels = np.stack(np.meshgrid(steps, -steps), axis=-1)
    weights = (np.square(pixels[..., None, :] - xy).sum(axis=-1) + 0.01) ** -2.5
    weights[np.hypot(*pixels.T) > _HEAD_RADIUS] = np.nan
    sums, counts = (
        np.einsum("yxe,rec->rycx", weights, part, optimize=True)
        for part in (np.nan_to_num(values), np.isfinite(values).astype(float))
    )
    return (sums / np.where(counts > 0, counts, np.nan)).reshape(len(values) * _PIXELS, -1)


def _draw_channel_layout(axes: Axes, names: list[str], xy: np.ndarray) -> None:
    _draw_head_outlines(axes, np.zeros((1, 2)))
    text_box = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
    for name, (x, y) in zip(names, xy, strict=True):
        size = 7.5 if len(names) <= 20 else 6
        axes.text(x, y, name, ha="center", va="center", fontsize=size, bbox=text_box)
    axes.set(xlim=(-_CELL_SIZE / 2, _CELL_SIZE / 2), ylim=(-_CELL_SIZE / 2, _CELL_SIZE / 2))
    axes.set_axis_off()


def _format_heading(column: str) -> str:
    if column in BANDS:
        return "{}\n{}–{} Hz".format(column, *BANDS[column])
    return style.wrap_label(column, 10)


def plot_topomaps(table: pd.DataFrame, unit: str, headings: Sequence[str] = ()) -> Figure | None:
    """Plot a map for each row label and column of ``table``, on a colour scale centred on zero.

    ``table`` is indexed by (row label, channel), and ``unit`` labels the colour bar. ``headings``
    default to the column names, with the edges of a known band. Returns None if there are more
    than ``MAX_ROWS`` row labels, or no channel has a standard position.

    >>> index = pd.MultiIndex.from_product([["sad - happy"], ["F3", "F4"]])
    >>> fig = plot_topomaps(pd.DataFrame({"theta": [1.0, -2.0]}, index), "dB")
    """
    names, positions = list(table.index.unique(0)), get_electrode_positions(table.index.unique(1))
    if not positions or len(names) > MAX_ROWS:
        return None
    xy = _project_positions(np.array(list(positions.values())))
    rows, columns = len(names), table.shape[1]
    grid = pd.MultiIndex.from_product([names, positions])
    values = table.reindex(grid).to_numpy(dtype=float).reshape(rows, len(positions), columns)
    limit = max(float(np.abs(np.nan_to_num(values)).max()), _MIN_COLOR_LIMIT)
    colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}

    labels = [style.wrap_label(name, 16) for name in names]
    headings = headings or [_format_heading(column) for column in table.columns]
    left = style.measure_width(labels) + 0.15
    grid_width, grid_height = columns * _CELL_INCHES, rows * _CELL_INCHES
    layout_size = max(0.42 * np.sqrt(len(positions)), 1.3)  # Inches; the labels must not overlap.
    top, bottom = 0.1 + style.LINE_HEIGHT * style.count_lines(headings), 0.65
    bottom += max(layout_size - top - grid_height - bottom, 0)
    fig, ((axes,),) = style.create_subplots(
        (grid_width, grid_height), left=left, right=layout_size + 0.3, top=top, bottom=bottom
    )
    width, height = fig.get_size_inches()

    def add_axes(x: float, y: float, axes_width: float, axes_height: float) -> Axes:
        return fig.add_axes((x / width, y / height, axes_width / width, axes_height / height))

    centres = _CELL_SIZE * np.array([(c, -r) for r in range(rows) for c in range(columns)])
    extent = _CELL_SIZE * (np.array([0, columns, 1 - rows, 1]) - 0.5)
    if len(positions) >= _MIN_INTERPOLATION_CHANNELS:
        image = _interpolate_maps(values, xy)
        mappable = axes.imshow(image, extent=extent, interpolation="none", aspect="auto", **colours)
    else:
        x, y = (centres[:, None] + xy).reshape(-1, 2).T
        color_values = values.transpose(0, 2, 1).ravel()
        scatter_style = {"s": 55, "edgecolors": GREY, "linewidths": 0.4, "clip_on": False}
        mappable = axes.scatter(x, y, c=color_values, **scatter_style, **colours)
    _draw_head_outlines(axes, centres)
    axes.set_xticks(np.arange(columns) * _CELL_SIZE, headings, fontsize=8.5)
    axes.set_yticks(np.arange(rows) * -_CELL_SIZE, labels)
    axes.set(xlim=extent[:2], ylim=extent[2:])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    colorbar_axes = add_axes(left + grid_width / 4, bottom - 0.2, grid_width / 2, 0.09)
    fig.colorbar(mappable, colorbar_axes, orientation="horizontal", label=unit)
    layout_x, layout_y = left + grid_width + 0.2, (height - layout_size) / 2
    layout_axes = add_axes(layout_x, layout_y, layout_size, layout_size)
    _draw_channel_layout(layout_axes, list(positions), xy)
    return fig
