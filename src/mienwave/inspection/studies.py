"""Describe a study, or draft the trial table of a directory."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from mienwave.errors import InputError
from mienwave.inspection.summary import Summary, build_summary
from mienwave.io.files import write_csv
from mienwave.issues import Issue
from mienwave.progress import track_progress
from mienwave.study.datasets.bids import is_bids
from mienwave.study.draft import draft_table
from mienwave.study.events import EventSelection
from mienwave.study.load import UnknownStudyError, scan_study
from mienwave.study.metadata import read_trial_metadata
from mienwave.study.reader import TrialReader
from mienwave.study.trials import InMemoryRecording, Trial
from mienwave.study.validation import count_classes, find_study_issues
from mienwave.workers import WorkerPool

_INTERNAL_COLUMNS = ("event_rows", "origin", "clock_mapping")
_OMITTED_IF_UNSET = ("eeg_start", "video_start", "duration", "baseline", "occurrence")


def inspect_study(
    source: Any, selection: EventSelection, check_timing: bool, jobs: int | None
) -> Summary:
    """Validate a study. For a directory that is not one, draft a table without writing it."""
    is_directory = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    if selection and is_directory and not is_bids(Path(source)):
        return draft_study(Path(source), None, selection)
    try:
        study, errors = scan_study(source, selection)
    except UnknownStudyError:
        return draft_study(Path(source), None, selection)
    timing: dict[str, Any] = {}
    timing_issues: list[Issue] = []
    if check_timing or study.requires_blink_alignment:
        from mienwave.extraction.timing_check import check_blink_timing
        from mienwave.extraction.video_alignment import align_videos  # These import OpenCV.

        with WorkerPool(jobs) as workers:
            study = align_videos(study, workers)
            if check_timing:
                timing["timing"], timing_issues = check_blink_timing(study, workers)
    trials = track_progress(study.trials, "Reading trials")
    metadata = [read_trial_metadata(TrialReader(trial.signals)) for trial in trials]
    return build_summary(
        [*errors, *find_study_issues(study, metadata), *timing_issues],
        kind="study",
        name=study.name,
        simulated=study.simulated,
        subjects=list(dict.fromkeys(trial.subject for trial in study.trials)),
        signals=dict(Counter(column for trial in study.trials for column in trial.signals.streams)),
        classes=dict(count_classes(study)),
        trials=[_to_table_row(trial) for trial in study.trials],
        **timing,
    )


def _to_table_row(trial: Trial) -> dict[str, Any]:
    cells: dict[str, Any] = {"eeg": None, "video": None} | {
        key: str(value) if isinstance(value, Path | InMemoryRecording) else value
        for key, value in trial.signals.to_columns().items()
        if key not in _INTERNAL_COLUMNS and (value or key not in _OMITTED_IF_UNSET)
    }
    if cells.pop("blinks", False):
        cells["sync"] = "blinks"
    if "eeg_event" in cells:
        cells["event_number"] = cells.get("occurrence", 0) + 1
    names = {"subject": trial.subject, "session": trial.session, "trial": trial.name}
    return {**names, "stimulus": trial.stimulus, **cells, **trial.columns, "row": trial.row}


def draft_study(directory: Path, output: Path | None, selection: EventSelection) -> Summary:
    if output is not None and output.exists():
        raise InputError(f"{output} exists, and a draft replaces nothing. Choose another name.")
    table, issues = draft_table(directory, output.parent if output else directory, selection)
    if output is None:
        code = "draft_not_written" if selection else "trial_table_missing"
        issues.insert(0, Issue(code, "note", directory=directory, path=directory / "trials.csv"))
    else:
        write_csv(table, output)
    return build_summary(issues, kind="draft", trials=table.to_dict("records"))
