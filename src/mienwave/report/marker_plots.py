"""Figures for the marker recipes: a raster of marker onsets, and the network's loss curves."""

from typing import Any, NamedTuple

from matplotlib.figure import Figure

from mienwave.labels import EXPRESSIONS
from mienwave.report import style
from mienwave.report.style import GREY, LIGHT_GREY, LINE_HEIGHT, PlotStyle

_ROW_HEIGHT = 0.04  # Inches for each trial.


class MarkerRow(NamedTuple):
    """One trial's subject, duration in seconds, and the onset and expression of each marker."""

    subject: str
    duration_s: float
    markers: list[tuple[float, str]]


def plot_marker_raster(trials: list[MarkerRow], styles: dict[str, PlotStyle]) -> Figure:
    """Plot marker onsets with a row for each trial. A subject's first row is labelled."""
    height = min(max(_ROW_HEIGHT * len(trials), 1.2), 6)
    tick_labels: dict[int, str] = {}
    next_free_row = 0.0
    for row, trial in enumerate(trials):
        if row >= next_free_row and (not row or trial.subject != trials[row - 1].subject):
            tick_labels[row] = style.wrap_label(trial.subject)
            label_height = LINE_HEIGHT * style.count_lines([tick_labels[row]])
            next_free_row = row + label_height * len(trials) / height
    points: dict[str, list[tuple[float, int]]] = {name: [] for name in EXPRESSIONS}
    for row, trial in enumerate(trials):
        for onset, expression in trial.markers:
            points[expression].append((onset, row))
    expressions = [name for name in points if points[name]]
    left, right = style.measure_width(tick_labels.values()) + 0.4, style.measure_legend(expressions)
    fig, ((axes,),) = style.create_subplots((2.6, height), left=left, right=right)
    durations = [trial.duration_s for trial in trials]
    axes.hlines(range(len(trials)), 0, durations, color=LIGHT_GREY, linewidth=0.6)
    for name in expressions:
        axes.plot(*zip(*points[name], strict=True), linestyle="", markersize=3, **styles[name])
    axes.set_yticks(list(tick_labels), list(tick_labels.values()))
    axes.set(xlabel="Seconds into the trial", ylabel="Trials", ylim=(len(trials), -1))
    style.add_legend(fig, list(axes.lines), expressions)
    return fig


def plot_loss_curves(folds: list[dict[str, Any]]) -> Figure:
    line_styles = {"training": (GREY, "-"), "validation": ("black", "--")}
    labels = [name.capitalize() for name in line_styles]
    fig, ((axes,),) = style.create_subplots((3, 1.8), right=style.measure_legend(labels))
    for losses in folds:
        for name, (colour, dash) in line_styles.items():
            epochs = range(1, len(losses[name]) + 1)
            axes.plot(epochs, losses[name], dash, color=colour, linewidth=0.9, alpha=0.7)
    axes.set(xlabel="Epoch", ylabel="Loss", ylim=(0, None))
    style.add_legend(fig, axes.lines[: len(line_styles)], labels)
    return fig
