"""Align one video with one open EEG recording, for the commands that take a pair of files."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mienwave.alignment.matching import AlignmentError, BlinkMatch
from mienwave.alignment.video import EyeSignal, align_pair, list_alignment_issues, to_clock_mapping
from mienwave.eeg.blinks import EegBlinks, detect_eeg_blinks
from mienwave.errors import InputError
from mienwave.face.blinks import BlinkTimes
from mienwave.face.track import FaceSettings
from mienwave.io.files import PathLike
from mienwave.issues import warn_issues
from mienwave.recordings.eeg import EegRecording
from mienwave.study.clocks import is_blink_sync, resolve_sync_path
from mienwave.study.reader import TrialReader
from mienwave.study.trials import TrialStreams


@dataclass(frozen=True)
class Alignment(BlinkMatch):
    """A ``BlinkMatch`` with ``channels``, the weight of each EEG channel in the blink trace."""

    channels: dict[str, float]

    @property
    def table(self) -> pd.DataFrame:
        """The ``sync`` table: the endpoints of each segment, and its matched blinks between them.

        ``eeg_time`` is the fitted value at ``video_time``; ``eeg_blink`` is the measured EEG peak.
        """
        tables = []
        for number, (start, stop, eeg_start, eeg_stop) in enumerate(self.segments, 1):
            video, eeg = self.pairs[(self.pairs[:, 0] > start) & (self.pairs[:, 0] < stop)].T
            times = np.concatenate([[start], video, [stop]])
            columns = {
                "video_time": times,
                "eeg_time": np.interp(times, (start, stop), (eeg_start, eeg_stop)),
                "part": number,
                "eeg_blink": np.pad(eeg, 1, constant_values=np.nan),
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True).round(4)

    def __str__(self) -> str:
        return (
            f"The video starts at {self.offset:.3f} s of the EEG, with a drift of "
            f"{self.drift * 1e6:+.0f} ± {self.drift_uncertainty * 1e6:.0f} ppm. Frames are aligned "
            f"to within {self.uncertainty * 1000:.0f} ms (95%).\n"
            f"{len(self.pairs)} blinks match, of {self.n_video} in the video and {self.n_eeg} in "
            f"{', '.join(self.channels)} where both signals are valid."
        )


def align_recording(
    recording: EegRecording,
    eye_signal: EyeSignal,
    plot: Callable[[EyeSignal, EegBlinks, BlinkMatch | None, str], None] | None = None,
) -> Alignment:
    """Align ``eye_signal`` with ``recording``, and warn of stalls and unaligned intervals.

    ``plot`` receives both signals, the match (None after a failure) and a title.
    """
    blinks = detect_eeg_blinks(recording)
    try:
        match = align_pair(eye_signal, BlinkTimes(blinks.time, blinks.valid_intervals))
    except AlignmentError as error:
        if plot:
            plot(eye_signal, blinks, None, str(error))
        message = f"{eye_signal.path} cannot be aligned with {recording.name}. {error}"
        raise AlignmentError(message, error.issues) from None
    alignment = Alignment(**vars(match), channels=blinks.weights)
    warn_issues(list_alignment_issues(match, eye_signal.path))
    if plot:
        plot(eye_signal, blinks, match, str(alignment))
    return alignment


def synchronise_signals(
    signals: TrialStreams, sync: PathLike, settings: FaceSettings | None = None
) -> TrialStreams:
    """Map the video to the EEG's clock. ``sync`` is ``"blinks"`` or the path of a sync table."""
    face_path = signals.video or signals.face_table
    if face_path is None or signals.eeg is None or signals.to_columns().get("video_start"):
        raise InputError(
            f"sync={str(sync)!r} requires both eeg and a video or face_table, and no video_start."
        )
    if not is_blink_sync(sync):
        return signals.with_columns(sync=resolve_sync_path(sync))
    true_fps = signals.get_option("true_fps")
    eye_signal = EyeSignal(face_path, settings or FaceSettings(), true_fps=true_fps)
    alignment = align_recording(TrialReader(signals).recording, eye_signal)
    return signals.with_columns(blinks=True, clock_mapping=to_clock_mapping(alignment, face_path))
