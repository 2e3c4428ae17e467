"""Shared figure style and layout. The Okabe-Ito palette is always paired with marker shapes."""

import io
import textwrap
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from mienwave.text import format_method_name, to_sentence_case

PlotStyle = dict[str, Any]

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
GREY, LIGHT_GREY = "#6B7280", "#E5E7EB"
#: The style of a reference line, such as chance level.
REFERENCE_LINE: PlotStyle = {"color": GREY, "linestyle": ":", "linewidth": 1}
_FONT_POINTS = 9.5
#: The height of a line of text, in inches.
LINE_HEIGHT = 0.17
_MAX_LABEL_LINES = 3
_RC_PARAMS: Any = {
    "font.size": _FONT_POINTS,
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,  # Labels are user input, and may contain $.
    "svg.fonttype": "none",
    "svg.hashsalt": "mienwave",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlesize": _FONT_POINTS,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,  # Automatic title positioning measures every tick label, which is slow.
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    "legend.handlelength": 1.5,
    "legend.labelspacing": 0.3,
}


@contextmanager
def apply_style() -> Iterator[None]:
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        # The SVG keeps text as text, so the browser's fonts supply missing glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def create_figure(width: float, height: float) -> Figure:
    """Create a figure with constrained layout, which costs a second draw. Sizes are in inches."""
    return Figure((width, height), layout="constrained")


def create_subplots(
    size: tuple[float, float],
    *,
    grid: tuple[int, int] = (1, 1),
    left: float = 0.6,
    right: float = 0.2,
    bottom: float = 0.45,
    top: float = 0.1,
    gap: float = 0.2,
) -> tuple[Figure, np.ndarray]:
    """Create a figure with fixed margins, which renders twice as fast as ``create_figure``.

    ``size`` is the width and height of one panel, and all lengths are in inches. The returned
    array of axes has the shape ``grid``.
    """
    (rows, columns), (panel_width, panel_height) = grid, size
    width = left + columns * (panel_width + gap) - gap + right
    height = bottom + rows * (panel_height + gap) - gap + top
    fig = Figure((width, height))
    margins = {"left": left / width, "right": 1 - right / width, "wspace": gap / panel_width}
    margins |= {"bottom": bottom / height, "top": 1 - top / height, "hspace": gap / panel_height}
    return fig, fig.subplots(rows, columns, squeeze=False, gridspec_kw=margins)


def wrap_label(name: str, width: int = 20) -> str:
    """Wrap ``name`` at ``width`` characters, and truncate it after three lines."""
    text = "".join(character if character.isprintable() else " " for character in name)
    return textwrap.fill(text, width, max_lines=_MAX_LABEL_LINES, placeholder="…")


def measure_width(labels: Iterable[str]) -> float:
    """Return the width of the widest line of ``labels``, in inches."""

    def measure_points(line: str) -> float:
        # The font lacks East Asian glyphs, which the browser renders one em wide.
        narrow = "".join(c for c in line if unicodedata.east_asian_width(c) not in "WF")
        measured, *_ = text_to_path.get_text_width_height_descent(narrow, FontProperties(), False)
        return measured + _FONT_POINTS * (len(line) - len(narrow))

    lines = (line for text in labels for line in text.split("\n"))
    return max(map(measure_points, lines), default=0) / 72


def count_lines(labels: Iterable[str]) -> int:
    return max((text.count("\n") + 1 for text in labels), default=1)


def measure_legend(labels: Iterable[str]) -> float:
    return measure_width(labels) + 0.55


def add_legend(fig: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Add a legend in the right margin, whose width must be ``measure_legend(labels)``."""
    fig.legend(handles, labels, loc="center right", borderaxespad=0)


def format_title(method: str) -> str:
    return to_sentence_case(format_method_name(method))


def assign_class_styles(names: Iterable[str]) -> dict[str, PlotStyle]:
    """Map each class to a colour and a marker. Share the result among a page's figures."""
    n = len(COLOURS)
    return {
        name: {"color": COLOURS[index % n], "marker": MARKERS[(index + index // n) % n]}
        for index, name in enumerate(dict.fromkeys(names))
    }


def assign_method_styles(signals: Iterable[str], fusions: Iterable[str]) -> dict[str, PlotStyle]:
    """Give methods hollow markers, unlike classes: signals in colour, and fusions in grey."""
    hollow = {"markerfacecolor": "white"}
    styles = {name: style | hollow for name, style in assign_class_styles(signals).items()}
    for index, name in enumerate(dict.fromkeys(fusions)):
        marker = MARKERS[(len(styles) + index) % len(MARKERS)]
        styles[name] = {"color": GREY if index % 2 else "#222222", "marker": marker} | hollow
    return styles


def to_svg(fig: Figure) -> str:
    buffer = io.StringIO()
    fig.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return buffer.getvalue()
