"""Plot the blinks of a video and an EEG recording, and their fitted offset."""

import numpy as np
from matplotlib.axes import Axes

from mienwave.alignment.matching import BlinkMatch
from mienwave.alignment.video import EyeSignal
from mienwave.eeg.blinks import EegBlinks
from mienwave.io.files import PathLike, write_atomically
from mienwave.report import style

_WINDOW_S = 60.0
_FACE_COLOR, _EEG_COLOR, _PAIR_COLOR = style.COLOURS[1], style.COLOURS[0], style.COLOURS[2]


@style.apply_style()
def plot_alignment(
    eyes: EyeSignal, blinks: EegBlinks, match: BlinkMatch | None, title: str, output: PathLike
) -> None:
    """Plot the minute with most matches, and all offsets. Without ``match``, clocks differ."""
    figure = style.create_figure(11, 7 if match else 5)
    face, eeg, *other_axes = figure.subplots(3 if match else 2)
    figure.suptitle(title, x=0.01, ha="left", wrap=True)
    frames, video_blinks = eyes.time, eyes.find_blinks().time / eyes.time_scale
    if match:
        frames, video_blinks = match.eeg_time(frames), match.eeg_time(video_blinks)
    paired = match.pairs[:, 1] if match else np.zeros(0)
    face_start = _find_densest_window(paired if match else video_blinks)
    eeg_start = face_start if match else _find_densest_window(blinks.time)
    _plot_trace(face, frames, eyes.eye_open, video_blinks, face_start, _FACE_COLOR)
    _plot_trace(eeg, blinks.trace_time, blinks.trace, blinks.time, eeg_start, _EEG_COLOR)
    for axes in (face, eeg):
        for time in paired[(paired >= eeg_start) & (paired <= eeg_start + _WINDOW_S)]:
            axes.axvline(time, color=_PAIR_COLOR, linewidth=3, alpha=0.25, zorder=0)
    time_label = "Time in the EEG (s)"
    face.set(ylabel="Eye openness", xlabel=time_label if match else "Time in the video (s)")
    face.set_title("Face (dots: blinks" + ("; bands: matched)" if match else ")"), loc="left")
    eeg.set(ylabel="µV, blinks upwards", xlabel=time_label)
    eeg.set_title(f"EEG: {', '.join(blinks.weights) or 'no signal'}", loc="left")
    if match:
        _plot_offsets(other_axes[0], match)
    with write_atomically(output) as temporary_path:
        figure.savefig(temporary_path, dpi=130)


def _find_densest_window(times: np.ndarray) -> float:
    """Return the start of the ``_WINDOW_S`` interval that contains the most ``times``."""
    if not len(times):
        return 0.0
    counts = np.searchsorted(times, times + _WINDOW_S - 4) - np.arange(len(times))
    return float(times[counts.argmax()]) - 2


def _plot_trace(
    axes: Axes, time: np.ndarray, values: np.ndarray, blinks: np.ndarray, start: float, colour: str
) -> None:
    stop = start + _WINDOW_S
    rows = (time >= start) & (time <= stop)
    time, values, blinks = time[rows], values[rows], blinks[(blinks >= start) & (blinks <= stop)]
    if len(time):
        after_gap = np.diff(time, prepend=time[0]) > 1
        axes.plot(time, np.where(after_gap, np.nan, values), color=colour, linewidth=0.8)
        axes.plot(blinks, np.interp(blinks, time, values), "o", color="black", markersize=3)
    axes.set_xlim(start, stop)


def _plot_offsets(axes: Axes, match: BlinkMatch) -> None:
    video, eeg = match.pairs.T
    axes.plot(video, eeg - video, "o", color=_PAIR_COLOR, markersize=3)
    for start, stop, first, last in match.segments:
        axes.plot([start, stop], [first - start, last - stop], color="black", linewidth=1)
    for start, stop in match.unaligned_intervals:
        axes.axvspan(start, stop, color=style.LIGHT_GREY)
    axes.ticklabel_format(useOffset=False)
    axes.set(xlabel="Time in the video (s)", ylabel="Offset (s)")
    axes.set_title("Every matched blink, and the fit (grey: unaligned)", loc="left")
