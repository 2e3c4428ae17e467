"""Connect the plan, session store, sources and pages of one run of an experiment."""

import webbrowser
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import pandas as pd

from mienwave.acquisition.recorder import check_disk_space
from mienwave.errors import InputError, emit_warning
from mienwave.extraction.digests import hash_file
from mienwave.face.track import FaceSettings
from mienwave.io.files import PathLike, make_directory
from mienwave.issues import Issue
from mienwave.models.inference import Model, as_model
from mienwave.presentation.experimenter_controller import compute_online_accuracy
from mienwave.presentation.plan import Plan
from mienwave.presentation.procedure import Procedure
from mienwave.presentation.session_log import check_name, lock_subject
from mienwave.presentation.session_store import SessionStore
from mienwave.presentation.setup import describe_setup
from mienwave.realtime import monitor
from mienwave.realtime.buffer import SignalBuffer
from mienwave.realtime.sources import open_acquisition

if TYPE_CHECKING:
    from mienwave.realtime.server import Server


@dataclass(frozen=True)
class Session:
    """The state of a subject's session after a run.

    Attributes
    ----------
    ending : {"done", "stopped", "declined"}
    trials : DataFrame
        The finished trials of all its runs, as in ``trials.csv``.
    total : int
        The number of planned trials.
    accuracy : dict of str to float
        With a model, each method's accuracy over ``scored_trial_count`` trials.
    scored_trial_count : int
        The number of finished trials since the session's model was last changed.
    skipped : tuple of int
        The trials that the experimenter skipped, or whose clip was removed from the plan.
    has_earlier_data : bool
        Whether the study had recordings of this subject before this run.
    """

    subject: str
    session: str
    ending: str
    trials: pd.DataFrame
    total: int
    accuracy: dict[str, float]
    scored_trial_count: int
    skipped: tuple[int, ...]
    has_earlier_data: bool


def run_experiment(
    plan: Plan,
    *,
    output: PathLike,
    subject: str,
    session: str | None,
    model: PathLike | Model | None,
    redo: Sequence[int],
    accept_changes: bool,
    browser: bool,
    port: int,
    announce: Callable[[str], object],
    detector: str,
    **source_options: Any,
) -> Session:
    """Present the remaining trials of a session. The parameters are those of ``experiment``."""
    study, subject = Path(output), check_name("subject", str(subject))
    if study.exists() and not study.is_dir():
        raise InputError(f"output must be a directory, but {study} is a file.")
    for kind, plan_source in (("eeg", plan.eeg), ("video", plan.video)):
        if source_options[kind] is None:
            source_options[kind] = plan_source or None
    with ExitStack() as stack:
        stack.enter_context(lock_subject(make_directory(study), subject))
        if loaded_model := None if model is None else as_model(model):
            _check_online_model(plan, loaded_model, subject)
        store = SessionStore(study, subject, None if session is None else str(session), plan, redo)
        check_disk_space(study)
        acquisition = open_acquisition(loaded_model, loop=True, **source_options)
        stack.callback(acquisition.close)
        store.check_simulated_flag(acquisition.simulated)
        store.apply_setup(describe_setup(plan, acquisition, _hash_model(model)), accept_changes)
        if acquisition.simulated:
            emit_warning(Issue("simulated_source"))
        # Without a model that reads faces, they are detected only for the experimenter's checks.
        settings = (loaded_model and loaded_model.face_settings) or FaceSettings(detector, keep=())
        buffer = stack.enter_context(closing(SignalBuffer(acquisition, settings)))
        procedure = Procedure(store, buffer, loaded_model, announce)
        link = stack.enter_context(closing(_start_server(procedure, port))).link
        acquisition.start()
        progress = f"{len(store.remaining)} of {store.trial_count} trials to go"
        announce(f"Subject {subject}, session {store.session}: {progress}.")
        announce(f"Participant:  {link}")
        announce(f"Experimenter: {link}experimenter")
        if browser:
            webbrowser.open(link)
        outcome = procedure.run()
    return Session(
        store.subject,
        store.session,
        outcome,
        pd.DataFrame(store.trials),
        store.trial_count,
        compute_online_accuracy(store.current_model_trials),
        len(store.current_model_trials),
        tuple(sorted(store.skipped)),
        store.has_earlier_data,
    )


def _start_server(procedure: Procedure, port: int) -> Server:
    from mienwave.realtime.server import Handler, RequestHandler, Server

    controller, buffer = procedure.controller, procedure.buffer
    sockets: dict[str, Handler] = {
        "participant": procedure.presenter.serve_page,
        "overview": RequestHandler(controller.handle_overview_request, send_on_close=True),
        "signals": RequestHandler(
            lambda _: monitor.get_signal_status(buffer, ended=controller.ended), send_on_close=True
        ),
        "camera": RequestHandler(partial(monitor.encode_next_frame, buffer)),
    }
    pages = {"": "participant.html", "experimenter": "experimenter.html"}
    return Server(pages, sockets, [clip.file for clip in procedure.plan.clips], port)


def _hash_model(model: PathLike | Model | None) -> str | None:
    if model is None:
        return None
    return (joblib.hash(model) if isinstance(model, Model) else hash_file(Path(model)))[:12]


def _check_online_model(plan: Plan, model: Model, subject: str) -> None:
    """Raise ``InputError`` unless the predictions of ``model`` can be scored under ``plan``."""
    if len(subjects := model.about.get("subjects", ())) == 1 and subject not in subjects:
        values = {"model_subject": subjects[0], "calibrated": "calibrated_from" in model.about}
        emit_warning(Issue("model_of_other_subject", subject=subject, **values))
    emotions = [clip.emotion for clip in plan.clips]
    if "emotion" in plan.ratings:
        emotions = list(plan.emotions.values())
    if not all(emotions):
        raise InputError(
            "An online experiment requires each trial's emotion. Add emotion to the plan's ratings."
        )
    if not set(emotions) & set(model.classes):
        raise InputError(
            f"The model predicts {', '.join(model.classes) or 'a rating'}, but the plan's "
            f"emotions are {', '.join(dict.fromkeys(emotions))}. Train it with --target emotion."
        )


def get_calibration_classes(model: Model) -> tuple[str, ...]:
    if (target := model.about.get("target")) not in ("emotion", "quadrant"):
        raise InputError(
            f"The model predicts {target}, which cannot be derived from a clip's name. Record the "
            "calibration with a regular plan, in which the participant rates each clip."
        )
    return model.classes
