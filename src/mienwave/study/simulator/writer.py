"""Write the recordings, logs and tables of a simulated study."""

import math
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from mienwave.errors import InputError
from mienwave.io.files import write_csv
from mienwave.labels import EXPRESSIONS, INTENSITIES
from mienwave.progress import track_progress
from mienwave.study.simulator.design import (
    MEAN_BLINK_INTERVAL_S,
    SimulationDesign,
    TrialScript,
    generate_scripts,
)
from mienwave.study.simulator.eeg import EegSimulator
from mienwave.study.simulator.face import write_scores, write_video

_TRIGGER_CODE_OFFSET = 10  # A trigger's code is this plus its emotion's index in ``EXPRESSIONS``.


def write_webcam_session(
    directory: Path, stem: str, simulator: EegSimulator, session: int, scripts: list[TrialScript]
) -> list[dict[str, Any]]:
    """Write the EEG, one video and the log. Return each trial's columns in the true trial table."""
    design, subject = simulator.design, simulator.subject
    rng = design.make_rng("webcam", subject, session)
    offset = rng.uniform(-design.offset, design.offset)
    clock_rate = 1 + rng.choice((-1, 1)) * design.clock_drift * 1e-6
    # Neutral padding ensures that the video contains the first trial at the maximum offset.
    padding_count = math.ceil(design.offset / design.period_s)
    padding = [TrialScript("neutral", 0, 5.0, 5.0, 0, ())] * padding_count
    starts = (padding_count + np.arange(len(scripts))) * design.period_s + design.pre_trial_s
    codes = [_TRIGGER_CODE_OFFSET + EXPRESSIONS.index(script.emotion) for script in scripts]
    triggers = list(zip(starts.tolist(), map(str, codes), strict=True))
    blinks = simulator.write_edf(directory / f"{stem}.edf", session, padding + scripts, triggers)

    duration = (starts[-1] + design.duration + 1 - offset) / clock_rate
    frames = np.arange(math.ceil(duration * design.fps)) / design.fps
    expressions = tuple(
        replace(expression, onset=start + expression.onset)
        for start, script in zip(starts, scripts, strict=True)
        for expression in script.expressions
    )
    session_script = replace(scripts[0], expressions=expressions)
    times = offset + clock_rate * frames
    write_video(directory / f"{stem}.mp4", design, subject, session_script, rng, blinks, times)
    sync = f"{stem.replace('/', '_')}_sync.csv"
    sync_points = pd.DataFrame({"video_time": frames[[0, -1]], "eeg_time": times[[0, -1]]})
    write_csv(sync_points.round(6), directory / design.table_directory / sync)

    # Like a PsychoPy log: on its own clock, with up to one screen refresh of jitter.
    log_onsets = starts + rng.uniform(20, 200) + rng.uniform(0, 1 / 60, len(starts))
    log = {
        "clip": [f"clip{script.clip + 1:03}" for script in scripts],
        "trigger": codes,
        "trials.thisN": range(len(scripts)),
        "movie.started": log_onsets.round(4),
        "movie.stopped": (log_onsets.round(4) + design.duration).round(4),
        "valence_slider.response": [script.valence for script in scripts],
        "arousal_slider.response": [script.arousal for script in scripts],
        "participant": Path(stem).parent.name,
    }
    write_csv(pd.DataFrame(log), directory / f"{stem}_log.csv")
    files = {"eeg": f"../{stem}.edf", "video": f"../{stem}.mp4", "sync": sync}
    return [files | {"eeg_start": start} for start in starts.tolist()]


Rows = list[dict[str, Any]]
_EXPRESSION_COLUMNS = ("subject", "session", "trial", "onset", "duration", "expression")


def write_study(directory: Path, design: SimulationDesign, jobs: int) -> Path:
    """Write the study into the empty ``directory``, and return its trial table's directory."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is not empty. Name a new or empty directory.")
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=directory) as temporary_directory:
        _write_files(Path(temporary_directory), design, jobs)
        for path in sorted(Path(temporary_directory).iterdir()):  # trials.csv sorts last.
            path.rename(directory / path.name)
    return directory / design.table_directory


def _write_files(directory: Path, design: SimulationDesign, jobs: int) -> None:
    results = Parallel(jobs, backend="threading", return_as="generator")(
        delayed(_write_subject)(directory, design, subject) for subject in range(design.subjects)
    )
    trials: Rows = []
    expressions: Rows = []
    for trial_rows, expression_rows in track_progress(results, "Simulating", design.subjects):
        trials += trial_rows
        expressions += expression_rows
    directory /= design.table_directory
    write_csv(pd.DataFrame(expressions, columns=_EXPRESSION_COLUMNS), directory / "expressions.csv")
    write_csv(pd.DataFrame(trials), directory / "trials.csv")


def _write_subject(directory: Path, design: SimulationDesign, subject: int) -> tuple[Rows, Rows]:
    name = f"s{subject + 1:02}"
    # A subject's name seeds its folds, so the true table uses the name that a draft infers.
    subject_id = name.removeprefix("s") if design.webcam else name
    (directory / name).mkdir()
    simulator = None if design.eeg is None else EegSimulator(design, subject)
    trials: Rows = []
    expressions: Rows = []
    for session in range(design.sessions):
        scripts = generate_scripts(design, subject, session)
        stem = f"{name}/session{session + 1}"
        if simulator and design.webcam:
            cells = write_webcam_session(directory, stem, simulator, session, scripts)
        else:
            cells = _write_clips(directory, stem, design, simulator, (subject, session), scripts)
        for index, (script, columns) in enumerate(zip(scripts, cells, strict=True)):
            key = {"subject": subject_id, "session": session + 1, "trial": index + 1}
            row = key | {
                "stimulus": f"clip{script.clip + 1:03}",
                "emotion": script.emotion,
                "intensity": INTENSITIES[script.intensity_index],
                "valence": script.valence,
                "arousal": script.arousal,
                "duration": design.duration,
            }
            if simulator and design.baseline:
                row["baseline"] = design.baseline
            trials.append(row | columns | {"simulated": "yes"})
            expressions += [
                key | {"onset": item.onset, "duration": item.duration, "expression": item.name}
                for item in script.expressions
            ]
    return trials, expressions


def _write_clips(
    directory: Path,
    stem: str,
    design: SimulationDesign,
    simulator: EegSimulator | None,
    session_key: tuple[int, int],
    scripts: list[TrialScript],
) -> Rows:
    """Write a session's EEG, and a video or a face table for each trial. Return their columns."""
    subject, session = session_key
    if simulator:
        blinks = simulator.write_edf(directory / f"{stem}.edf", session, scripts)
    else:
        duration, rng = len(scripts) * design.period_s, design.make_rng("blinks", *session_key)
        blinks = rng.uniform(0, duration, rng.poisson(duration / MEAN_BLINK_INTERVAL_S))
    cells = []
    for index, script in enumerate(scripts):
        start = index * design.period_s + design.pre_trial_s
        columns: dict[str, Any] = {"eeg": f"{stem}.edf", "eeg_start": start} if simulator else {}
        rng = design.make_rng("video", *session_key, index)
        if design.face is not None and design.face_table:
            columns["face_table"] = file = f"{stem}_trial{index + 1:02}.csv"
            write_scores(directory / file, design, script, rng)
        elif design.face is not None:
            columns["video"] = file = f"{stem}_trial{index + 1:02}.mp4"
            trial_blinks = blinks[np.abs(blinks - start) < design.period_s] - start
            write_video(directory / file, design, subject, script, rng, trial_blinks)
        cells.append(columns)
    return cells
