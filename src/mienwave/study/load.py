"""Load a ``Study`` from a trial table, a data set or MNE epochs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mienwave.errors import InputError
from mienwave.io.files import PathLike
from mienwave.io.tables.cells import TABLE_SUFFIXES
from mienwave.io.tables.reader import read_table
from mienwave.issues import Issue, raise_for_errors
from mienwave.study.datasets import detect_dataset, is_dataset_file, list_dataset_names
from mienwave.study.datasets.bids import is_bids, scan_bids
from mienwave.study.epochs import build_epochs_table, extract_mne_objects
from mienwave.study.events import EventSelection, EventSpec
from mienwave.study.trial_table import TRIAL_COLUMNS, parse_trial_table
from mienwave.study.trials import Study

type StudyLike = PathLike | pd.DataFrame | Study | Mapping[Any, Any]


class UnknownStudyError(InputError):
    """A directory has no trial table, and is no known data set."""


def load_study(
    source: StudyLike,
    *,
    events: EventSpec | None = None,
    label: str | None = None,
    duration: float | None = None,
) -> Study:
    """Load a trial table, a directory that has one, or a known data set's directory.

    A trial whose recording is missing or damaged stays in the study, and fails when it is read.
    Paths in a data frame are relative to the working directory.

    Parameters
    ----------
    source : path, DataFrame or dict
        A data frame's column ``eeg`` may hold MNE objects. In ``{subject: Epochs}``, each epoch is
        a trial.
    events : str, list or mapping, optional
        For BIDS: the events that are trials, each with its emotion if that is not its name.
    label : str, optional
        For BIDS: the column of ``events.tsv`` that holds the emotion.
    duration : float, optional
        For BIDS: the seconds that each trial lasts.

    Returns
    -------
    Study
        Accepted by every function that takes a study.

    Examples
    --------
    >>> len(mienwave.load_study("my-study").trials)
    24
    """
    study, errors = scan_study(source, EventSelection.from_options(events, label, duration))
    raise_for_errors(errors, study.path or study.name)
    return study


def rename_channels(study: Study, rename: str | Sequence[str] | None) -> Study:
    """Set the trial table's column ``channels`` to ``rename`` in every row."""
    if rename is None:
        return study
    if "eeg" not in study.recording_columns:
        raise InputError("rename requires an EEG recording, but the study has none.")
    names = rename if isinstance(rename, str) else ",".join(rename)
    trials = (replace(t, signals=t.signals.with_columns(channels=names)) for t in study.trials)
    return replace(study, trials=tuple(trials))


def scan_study(
    source: StudyLike, selection: EventSelection | None = None
) -> tuple[Study, list[Issue]]:
    """Load a study, and return its table's errors instead of raising them."""
    if selection:
        if not isinstance(source, str | os.PathLike) or not is_bids(Path(source)):
            raise InputError(
                "events, label and duration select the trials of a BIDS data set. Give the "
                "directory that has its dataset_description.json."
            )
        return scan_bids(Path(source).resolve(), selection)
    if isinstance(source, Study):
        return source, []
    if isinstance(source, Mapping):
        source = build_epochs_table(source)
    if isinstance(source, pd.DataFrame):
        frame, objects = extract_mne_objects(source)
        rows = read_table(frame, normalize_names=True)
        return parse_trial_table(rows, Path.cwd(), "study", None, objects)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A study is a path, a data frame or {{subject: Epochs}}, not {type(source).__name__}."
        )
    path = Path(source)
    if path.is_dir():
        path = _find_trial_table(path) or path
    if path.is_dir() or is_dataset_file(path):
        return _scan_dataset(path.resolve())
    if path.exists() and path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"{path} is not a trial table. Give trials.csv, or the study's directory.")
    rows = read_table(path, expected_columns=TRIAL_COLUMNS, normalize_names=True)
    path = path.absolute()
    name = path.parent.resolve().name if path.stem.lower() == "trials" else path.stem
    return parse_trial_table(rows, path.parent, name, path)


def _find_trial_table(directory: Path) -> Path | None:
    names = [f"trials{suffix}" for suffix in TABLE_SUFFIXES]
    matches = sorted(path for path in directory.iterdir() if path.name.lower() in names)
    if len(matches) > 1:
        first, second, *_ = matches
        raise InputError(f"{directory} has both {first.name} and {second.name}. Name one of them.")
    return matches[0] if matches else None


def _scan_dataset(path: Path) -> tuple[Study, list[Issue]]:
    if is_bids(path):
        return scan_bids(path, EventSelection())
    if (study := detect_dataset(path)) is None:
        raise UnknownStudyError(
            f"{path} has no trials.csv, and is not {', '.join(list_dataset_names())} or BIDS. To "
            "draft a table from its files, run: mienwave inspect DIR --draft DIR/trials.csv"
        )
    return study, []
