"""Write a simulated study with known ground truth."""

from collections.abc import Sequence
from pathlib import Path

from mienwave.io.files import PathLike
from mienwave.study.load import load_study
from mienwave.study.simulator.design import SimulationDesign
from mienwave.study.simulator.writer import write_study
from mienwave.study.trials import Study


def simulate(
    folder: PathLike,
    *,
    subjects: int = 4,
    trials: int = 40,
    sessions: int = 1,
    duration: float = 8.0,
    baseline: float = 0.0,
    channels: int | Sequence[str] = 8,
    sfreq: int = 128,
    fps: int = 10,
    emotions: Sequence[str] = ("happiness", "neutral", "sadness", "fear"),
    eeg: float | None = 1.0,
    face: float | None = 1.0,
    face_table: bool = False,
    brief: bool = False,
    response: float = 0.0,
    burst: float = 0.0,
    muscle: float = 0.0,
    peripheral: bool = False,
    fingerprint: float = 0.0,
    clips: int | None = None,
    signature: float = 0.0,
    drift: float = 0.0,
    blocks: bool = False,
    webcam: bool = False,
    offset: float = 15.0,
    clock_drift: float = 100.0,
    seed: int = 0,
    jobs: int | None = None,
) -> Study:
    """Write EDF files, videos, ``trials.csv`` and ``expressions.csv`` into an empty directory.

    Effect strengths range from 0 (no effect) through 1 (the typical size) to 10.

    Parameters
    ----------
    folder : path
        A new or empty directory.
    subjects, sessions : int
    trials : int
        Per subject and session, balanced across the emotions.
    duration, baseline : float
        Seconds of each trial, and of the resting baseline before it.
    channels : int or sequence of str
        The number of electrodes (1 is Fz; at most 64), or their names.
    sfreq, fps : int
        The EEG's sampling rate and the video's frame rate.
    emotions : sequence of str
        Any of neutral, happiness, sadness, fear, anger and surprise.
    eeg, face : float or None
        The strength of the emotion's sustained effect on each signal. None omits the signal.
    face_table : bool
        Write noisy expression scores in place of video.
    brief : bool
        Show intermittent expressions of about one second, instead of a sustained one.
    response, burst : float
        The strengths of a brain response in the 2 s before each expression, and of a muscle burst
        during it. Both depend on the expression.
    muscle : float
        The strength of muscle tension that depends on the emotion.
    peripheral : bool
        Also record EMG and EOG channels.
    fingerprint : float
        The strength of a random spectrum specific to each trial.
    clips : int or None
        Clips per emotion, shared by all subjects. By default no clip is shown twice.
    signature : float
        The strength of a random spectrum specific to each clip.
    drift : float
        The strength of a slow change in the spectrum over each session.
    blocks : bool
        Present all trials of one emotion consecutively.
    webcam : bool
        Write each session as a lab would: triggers in the EEG, a log, and one video with its own
        clock. The trial table and the true timing go into the directory ``simulated-truth``.
    offset, clock_drift : float
        With ``webcam``: the maximum offset between a video and its EEG, in seconds, and the
        magnitude of their clock drift, in parts per million.
    seed : int
        The same seed gives the same study.
    jobs : int, optional
        Cores to use; all by default.

    Returns
    -------
    Study

    Examples
    --------
    >>> study = mienwave.simulate("study", subjects=2, trials=8, channels=32, face=None)
    >>> len(study.trials)
    16
    """
    design = SimulationDesign.from_options(locals())
    return load_study(write_study(Path(folder), design, jobs or -1))
