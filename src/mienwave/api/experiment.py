"""Draft an experiment's plan, and run and record the experiment."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mienwave.errors import InputError
from mienwave.io.files import PathLike, write_text
from mienwave.models.inference import Model, as_model
from mienwave.presentation import runner
from mienwave.presentation.plan import read_plan
from mienwave.presentation.plan_draft import draft_plan
from mienwave.presentation.runner import Session
from mienwave.realtime.live import require_web_server


def plan(
    clips: PathLike,
    *,
    output: PathLike | None = None,
    calibrate: PathLike | Model | None = None,
    each: int = 1,
) -> str:
    """Draft the plan of Huang 2017 for a directory of clips, and return its TOML.

    Parameters
    ----------
    clips : path
        The directory, which is searched recursively. Every video is decoded; one that browsers
        cannot play is omitted with a warning.
    output : path, optional
        A new file to write the plan to.
    calibrate : path or Model, optional
        Draft a short plan whose recording calibrates this model to the participant.
    each : int
        With ``calibrate``: the maximum number of clips per class.

    Returns
    -------
    str

    Examples
    --------
    >>> plan_toml = mienwave.plan("clips", output="plan.toml")
    >>> "happiness.mp4" in plan_toml
    True
    """
    if output is not None and Path(output).exists():
        raise InputError(f"{output} exists and may contain edits. Choose another output path.")
    if each < 1 or (each > 1 and calibrate is None):
        raise InputError(f"each must be at least 1, and requires calibrate; got each={each}.")
    classes = () if calibrate is None else runner.get_calibration_classes(as_model(calibrate))
    text = draft_plan(clips, Path(output or "plan.toml").parent, classes, each)
    if output is not None:
        write_text(text, output)
    return text


def experiment(
    plan: PathLike,
    *,
    output: PathLike,
    subject: str,
    session: str | None = None,
    model: PathLike | Model | None = None,
    eeg: Any = None,
    video: Any = None,
    redo: Sequence[int] = (),
    accept_changes: bool = False,
    browser: bool = True,
    port: int = 0,
    announce: Callable[[str], object] = print,
    detector: str = "auto",
    channels: str | Sequence[str] | None = None,
    rename: str | Sequence[str] | None = None,
    sfreq: float | None = None,
    unit: str | None = None,
    board: str | None = None,
) -> Session:
    """Run a plan with one participant, and record it into the study directory ``output``.

    Parameters
    ----------
    plan : path
        A TOML plan, as ``plan`` drafts it.
    output : path
        The study's directory, which is created if missing.
    subject : str
        The subject ID.
    session : str
        By default the subject's unfinished session, or else the next number.
    model : path or Model
        Makes the experiment online: the model predicts at the end of each clip.
    eeg, video
        Sources as for ``live``, overriding the plan's. Files loop, and mark trials as simulated.
    redo : sequence of int
        Trials to record again first. They reopen a complete session, by default the latest.
    accept_changes : bool
        Resume although the plan, model, sources or channels differ, and log the changes.
    browser : bool
        Open the participant's page.
    announce : callable
        Receives messages for the experimenter, including the URLs of both pages.
    port, detector, channels, rename, sfreq, unit, board
        As for ``live``.

    Returns
    -------
    Session

    Examples
    --------
    >>> session = mienwave.experiment("plan.toml", output="study", subject="01")  # doctest: +SKIP
    >>> session.ending, len(session.trials)  # doctest: +SKIP
    ('done', 40)
    """
    require_web_server()
    options = locals()
    return runner.run_experiment(read_plan(options.pop("plan")), **options)
