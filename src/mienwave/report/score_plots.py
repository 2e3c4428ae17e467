"""Figures of held-out predictions: subject scores, confusions, calibration and timelines."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import confusion_matrix

from mienwave.evaluation import metrics
from mienwave.evaluation.summary import Summary, get_score
from mienwave.models.inference import Prediction
from mienwave.report import style
from mienwave.report.style import LIGHT_GREY, LINE_HEIGHT, REFERENCE_LINE, PlotStyle

_CALIBRATION_BINS = 5
_PREDICTIONS_PER_BIN = 10
_MAX_ANNOTATED_CLASSES = 12
_MAX_VECTOR_POINTS = 1000
_TICK_DEGREES = 35
_BACKGROUND_LINE: PlotStyle = {"color": "0.8", "zorder": 1}


class Timeline(NamedTuple):
    """One trial's name, its class or rating, and the prediction for each second."""

    name: str
    y_true: Any
    predictions: list[Prediction]


def plot_subject_scores(names: list[str], summary: Summary, styles: dict[str, PlotStyle]) -> Figure:
    """Plot each method's score and confidence interval for the subjects ``names``."""
    methods = list(summary["methods"])
    labels = [style.wrap_label(name) for name in names]
    titles = [style.wrap_label(style.format_title(method)) for method in methods]
    row = max(0.06 + 0.075 * len(methods), LINE_HEIGHT * style.count_lines(labels))
    height = max(row * len(names), LINE_HEIGHT * len(methods), 1.1)
    left, right = style.measure_width(labels) + 0.15, style.measure_legend(titles)
    fig, ((axes,),) = style.create_subplots((1.85, height), left=left, right=right)
    for index, method in enumerate(methods):
        row_scores = [(r, summary["people"][n].get(method)) for r, n in enumerate(names)]
        offset = (index - (len(methods) - 1) / 2) * 0.72 / len(methods)
        rows = [row + offset for row, scores in row_scores if scores]
        points = np.reshape([[get_score(s), *s["interval"]] for _, s in row_scores if s], (-1, 3))
        axes.hlines(rows, points[:, 1], points[:, 2], color=styles[method]["color"], linewidth=1)
        axes.plot(points[:, 0], rows, linestyle="", markersize=4, clip_on=False, **styles[method])
    style.add_legend(fig, list(axes.lines), titles)
    axes.hlines(np.arange(1, len(names)) - 0.5, -1, 1, color=LIGHT_GREY, linewidth=0.6, zorder=0)
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    if classes := summary["classes"]:
        axes.set(xticks=(0, 0.5, 1), xlim=(-0.02, 1.02), xlabel="Balanced accuracy")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.set(xticks=(-1, 0, 1), xlim=(-1.02, 1.02), xlabel="Concordance")
    axes.axvline(1 / len(classes) if classes else 0, **REFERENCE_LINE)
    return fig


def plot_confusion_matrix(rows: pd.DataFrame, classes: list[str], method: str) -> Figure:
    y_true, y_pred = (rows[name].to_numpy(dtype=str) for name in ("truth", "predicted"))
    counts = confusion_matrix(y_true, y_pred, labels=classes)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = [style.wrap_label(name, 40) for name in classes]  # Wrapping enlarges every cell.
    annotate = len(classes) <= _MAX_ANNOTATED_CLASSES
    label_height, label_width = LINE_HEIGHT * style.count_lines(labels), style.measure_width(labels)
    side = len(classes) * max(0.36 if annotate else 0, 1.8 * label_height, 1.2 / len(classes))
    left = label_width + 0.35
    bottom = label_width * np.sin(np.radians(_TICK_DEGREES)) + label_height + 0.3
    fig, ((axes,),) = style.create_subplots((side, side), left=left, bottom=bottom, top=0.3)
    ticks = np.arange(len(classes))
    axes.pcolormesh(ticks, ticks, fractions, cmap="Blues", vmin=0, vmax=1)
    if annotate:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if fractions[row, column] > 0.6 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    axes.set_xticks(ticks, labels, rotation=_TICK_DEGREES, ha="right", rotation_mode="anchor")
    axes.set_yticks(ticks, labels)
    axes.set(title=style.format_title(method), xlabel="Predicted", ylabel="True")
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return fig


def plot_rating_scatter(rows: pd.DataFrame, method: str, plot_style: PlotStyle) -> Figure:
    fig, ((axes,),) = style.create_subplots((2.1, 2.1), top=0.3)
    y_true, y_pred = (rows[name].to_numpy(dtype=float) for name in ("truth", "predicted"))
    marker_style: PlotStyle = plot_style | {"linestyle": "", "markersize": 3, "alpha": 0.6}
    axes.plot(y_true, y_pred, rasterized=len(rows) > _MAX_VECTOR_POINTS, **marker_style)
    limits = [y_true.min(), y_true.max()]
    axes.plot(limits, limits, **REFERENCE_LINE)
    axes.set(title=style.format_title(method), xlabel="Rated", ylabel="Predicted")
    axes.locator_params(nbins=5)
    return fig


def plot_calibration(
    methods: dict[str, tuple[pd.DataFrame, np.ndarray]], styles: dict[str, PlotStyle]
) -> Figure:
    """Plot each method's accuracy against its confidence, in equal-frequency bins."""
    titles = [style.wrap_label(style.format_title(method)) for method in methods]
    right = style.measure_legend(titles)
    fig, ((axes,),) = style.create_subplots((1.7, 1.6), left=0.7, right=right)
    for method, (rows, scores) in methods.items():
        confidence = scores.max(axis=1)
        correct = (rows["truth"] == rows["predicted"]).to_numpy(dtype=float)
        weights = metrics.compute_balanced_weights(rows["truth"].to_numpy(dtype=str))
        n_bins = np.clip(len(rows) // _PREDICTIONS_PER_BIN, 1, _CALIBRATION_BINS)
        bins = np.array_split(confidence.argsort(), n_bins)
        x, y = ([np.average(v[b], weights=weights[b]) for b in bins] for v in (confidence, correct))
        axes.plot(x, y, markersize=4.5, linewidth=1, clip_on=False, **styles[method])
    style.add_legend(fig, list(axes.lines), titles)
    axes.plot([0, 1], [0, 1], zorder=0, **REFERENCE_LINE)
    axes.set(xticks=(0, 0.5, 1), yticks=(0, 0.5, 1), xlim=(0, 1.02), ylim=(0, 1.02))
    axes.set(xlabel="Confidence", ylabel="Accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return fig


def _create_timeline_grid(
    trials: Sequence[Timeline], methods: Sequence[str], right: float
) -> tuple[Figure, np.ndarray]:
    """Lay out a panel for each method and trial."""
    true_labels = [f"{t.y_true:g}" if isinstance(t.y_true, float) else t.y_true for t in trials]
    titles = [
        f"{style.wrap_label(trial.name, 36)}\n{style.wrap_label(f'True: {true_label}', 36)}"
        for trial, true_label in zip(trials, true_labels, strict=True)
    ]
    names = [style.wrap_label(style.format_title(method), 11) for method in methods]
    fig, grid = style.create_subplots(
        (2.45, max(0.75, 1.4 / len(methods))),
        grid=(len(methods), len(trials)),
        left=0.45 + LINE_HEIGHT * style.count_lines(names),
        right=right,
        top=0.12 + LINE_HEIGHT * style.count_lines(titles),
        gap=0.15,
    )
    for column, trial, title in zip(grid.T, trials, titles, strict=True):
        column[0].set_title(title, fontweight="normal", fontsize=8.5)
        for axes in column:
            axes.set(xlim=(0, trial.predictions[-1].time * 1.02), xticks=[], yticks=[])
        column[-1].xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        column[-1].set_xlabel("Seconds into the trial")
    for axes, name in zip(grid[:, 0], names, strict=True):
        axes.set_ylabel(name)
    return fig, grid


def _get_method_timeline(trial: Timeline, method: str) -> tuple[list[float], list[Any], PlotStyle]:
    times = [prediction.time for prediction in trial.predictions]
    outputs = [prediction.methods.get(method, (None, {})) for prediction in trial.predictions]
    return times, outputs, {"markersize": 3.5, "markevery": len(times) // 20 + 1}


def plot_class_timelines(
    trials: Sequence[Timeline], methods: Sequence[str], styles: dict[str, PlotStyle]
) -> Figure:
    """Plot each class's score over time. If colours run out, only true classes get one."""
    classes = list(dict.fromkeys(name for t in trials for name in t.predictions[0].scores))
    coloured = classes if len(classes) <= len(style.COLOURS) else [t.y_true for t in trials]
    labels = [style.wrap_label(name) for name in coloured]
    fig, grid = _create_timeline_grid(trials, methods, style.measure_legend(labels))
    for row, method in zip(grid, methods, strict=True):
        for axes, trial in zip(row, trials, strict=True):
            times, outputs, marker_style = _get_method_timeline(trial, method)
            for name in classes:
                line = styles[name] | marker_style if name in coloured else _BACKGROUND_LINE
                values = [scores.get(name, np.nan) for _, scores in outputs]
                axes.plot(times, values, linewidth=2.2 if name == trial.y_true else 0.8, **line)
            axes.set_ylim(-0.05, 1.05)
        row[0].set_yticks((0, 0.5, 1))
    lines = [grid[0, 0].plot([], linewidth=0.8, markersize=4.5, **styles[n])[0] for n in coloured]
    style.add_legend(fig, lines, labels)
    return fig


def plot_rating_timelines(
    trials: Sequence[Timeline], styles: dict[str, PlotStyle], low: float, high: float
) -> Figure:
    """Plot each method's rating over time. Values are clipped to ``low`` and ``high``."""
    fig, grid = _create_timeline_grid(trials, list(styles), 0.2)
    margin = (high - low) / 15
    for row, (method, plot_style) in zip(grid, styles.items(), strict=True):
        for axes, trial in zip(row, trials, strict=True):
            times, outputs, marker_style = _get_method_timeline(trial, method)
            values = np.array([rating for rating, _ in outputs], dtype=float)
            axes.plot(times, values.clip(low, high), linewidth=1, **marker_style, **plot_style)
            axes.axhline(trial.y_true, **REFERENCE_LINE)
            axes.set_ylim(low - margin, high + margin)
        row[0].set_yticks((low, high), (f"{low:.3g}", f"{high:.3g}"))
    return fig
