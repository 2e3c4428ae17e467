"""Figures for ``contrast``: the value of each sample, and time courses with their clusters."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mienwave.contrasts.design import ContrastDesign
from mienwave.contrasts.measures import UNKNOWN_UNIT
from mienwave.contrasts.time_courses import TimeCourse
from mienwave.extraction.face import FACE_COLUMNS
from mienwave.extraction.measures import POWER_UNITS
from mienwave.report import style
from mienwave.report.style import COLOURS, GREY, PlotStyle
from mienwave.text import SIGNIFICANCE_LEVEL

type ConditionStyles = Mapping[str, PlotStyle]

_PANEL_SIZE = (2.3, 1.6)
_SHORT_UNITS = {FACE_COLUMNS["mouth_width"].unit: "eye spans", UNKNOWN_UNIT: ""}
_SHORT_UNITS |= dict.fromkeys(POWER_UNITS.values(), "dB")


def _create_panel(title: str, unit: str, ticks: Sequence[str] = ()) -> tuple[Figure, Axes]:
    """Create a single-panel figure, so that the page can reflow panels to its width."""
    heading = style.wrap_label(title, 32)
    is_rotated = style.measure_width(ticks) * len(ticks) > _PANEL_SIZE[0]
    bottom = 0.3 + 0.6 * style.measure_width(ticks) if is_rotated else 0.45
    top = 0.12 + style.LINE_HEIGHT * style.count_lines([heading])
    fig, ((axes,),) = style.create_subplots(
        _PANEL_SIZE, left=0.68, right=0.05, top=top, bottom=bottom
    )
    axes.set_title(heading)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.set_ylabel(_SHORT_UNITS.get(unit, unit))
    axes.yaxis.set_label_coords(-0.235, 0.5)  # Automatic positioning is slow.
    if ticks:
        rotation = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_rotated else {}
        axes.set_xticks(range(len(ticks)), ticks, **rotation)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)))
    return fig, axes


def _average_samples(values: np.ndarray) -> np.ndarray:
    """Average over the first axis. Unlike ``np.nanmean``, an all-NaN slice gives no warning."""
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)


def _draw_sample_lines(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    lines = np.stack(np.broadcast_arrays(x, y), axis=-1)
    alpha = 0.5 if len(lines) <= 12 else 0.3
    axes.add_collection(LineCollection(list(lines), colors=GREY, linewidths=0.7, alpha=alpha))


def plot_condition_means(
    design: ContrastDesign, values: pd.DataFrame, unit: str, styles: ConditionStyles
) -> Figure:
    """Plot each sample's condition means of one measure, joined by lines in a paired design."""
    ticks = [style.wrap_label(name, 14) for name in design.conditions]
    fig, axes = _create_panel(values.columns[0], unit, ticks)
    means = design.compute_means(values)[..., 0]
    grand_means, bar_offsets = _average_samples(means), np.array([-0.28, 0.28])
    x_positions = np.linspace(-0.12, 0.12, len(means))[:, None] + np.arange(len(ticks))
    if design.within:
        _draw_sample_lines(axes, x_positions, means)
    for index, name in enumerate(design.conditions):
        axes.plot(x_positions[:, index], means[:, index], ls="", ms=3.5, alpha=0.75, **styles[name])
        axes.plot(index + bar_offsets, grand_means[[index, index]], color="black", linewidth=2)
    axes.set_xlim(-0.5, len(ticks) - 0.5)
    return fig


def plot_rating_slopes(
    design: ContrastDesign, values: pd.DataFrame, unit: str, slope: float
) -> Figure:
    """Plot each sample's mean and, in a within-subject design, its regression line."""
    fig, axes = _create_panel(values.columns[0], unit)
    rated = design.trials[values.iloc[:, 0][design.trials.index].notna()]
    ratings = rated["label"].astype(float).groupby(rated["sample"]).agg(["min", "max", "mean"])
    limits, centers = np.hsplit(ratings.reindex(design.samples).to_numpy(), [2])
    means = design.compute_means(values)[..., 0]
    if design.within:
        _draw_sample_lines(axes, limits, means + design.compute_slopes(values) * (limits - centers))
    axes.plot(centers, means, "o", ms=3.5, alpha=0.75, color=COLOURS[0])
    span = np.array([ratings["min"].min(), ratings["max"].max()])
    fitted = _average_samples(means) + slope * (span - _average_samples(centers))
    axes.plot(span, fitted, color="black", linewidth=2)
    axes.set_xlabel(style.wrap_label(design.by, 36))
    return fig


def plot_time_course(
    design: ContrastDesign, course: TimeCourse, clusters: pd.DataFrame, styles: ConditionStyles
) -> Figure:
    """Plot the condition means or the slope over time, and shade significant clusters."""
    fig, axes = _create_panel(course.name, course.unit if design.conditions else "slope")
    time = (course.edges[:-1] + course.edges[1:]) / 2
    if design.conditions:
        means = _average_samples(design.compute_means(course.values))
        for index, (name, line) in enumerate(zip(design.conditions, means, strict=True)):
            step = max(len(time) // 5, 1)
            axes.plot(time, line, lw=1.2, ms=3.5, markevery=(index % step, step), **styles[name])
    else:
        summary = design.build_contrasts(course.values)[0].test.compute_summary()
        axes.fill_between(time, summary["low"], summary["high"], color=COLOURS[0], alpha=0.2, lw=0)
        axes.plot(time, summary["difference"], color=COLOURS[0], lw=1.2)
        axes.axhline(0, **style.REFERENCE_LINE)
    clusters = clusters[clusters["measure"] == course.name]
    significant = clusters[clusters["p_corrected"] < SIGNIFICANCE_LEVEL]
    for start, stop in significant[["start", "stop"]].to_numpy(dtype=float):
        axes.axvspan(start, stop, color=style.LIGHT_GREY, zorder=0, linewidth=0)
    axes.set(xlim=(0, course.edges[-1]), xlabel="Seconds")
    return fig


def plot_legend(styles: ConditionStyles) -> Figure:
    """Plot the legend that all time courses share."""
    labels = [style.wrap_label(name) for name in styles]
    columns = min(len(labels), 4)
    line_count = -(-len(labels) // columns) * style.count_lines(labels)
    height = line_count * (style.LINE_HEIGHT + 0.03) + 0.1
    fig = Figure((columns * (style.measure_legend(labels) + 0.1), height))
    handles = [Line2D([], [], ms=4.5, **plot_style) for plot_style in styles.values()]
    fig.legend(handles, labels, loc="center left", ncols=columns, borderaxespad=0)
    return fig
