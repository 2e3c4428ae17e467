"""Determine which kind of source ``inspect`` was given."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

import pandas as pd

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.outputs import OUTPUT_KINDS
from mienwave.io.tables.cells import TABLE_SUFFIXES, CellGrid, to_column_key
from mienwave.io.video.container import VIDEO_SUFFIXES
from mienwave.recordings.eeg import is_recording_directory
from mienwave.study.datasets import is_dataset_file
from mienwave.study.trials import Study, is_recording_column

#: A ``table`` holds either EEG samples or features. A ``study`` may be any directory.
type SourceKind = Literal["model", "study", "video", "table", "eeg"]


def detect_source_kind(source: object) -> SourceKind:
    if isinstance(source, pd.DataFrame | Study | dict):
        return "study"
    if not isinstance(source, str | os.PathLike):
        # The module is slow to import, and is already loaded if a Model exists.
        inference = sys.modules.get("mienwave.models.inference")
        return "model" if inference and isinstance(source, inference.Model) else "eeg"
    path = Path(source)
    if path.is_file() and (path.suffix == ".model" or OUTPUT_KINDS["model"].matches(path)):
        return "model"
    if not is_recording_directory(path) and (path.is_dir() or is_dataset_file(path)):
        return "study"
    if path.suffix.lower() in TABLE_SUFFIXES:
        return "study" if path.is_file() and _is_trial_table(path) else "table"
    return "video" if path.suffix.lower() in VIDEO_SUFFIXES else "eeg"


def _is_trial_table(path: Path) -> bool:
    if path.stem.lower() == "trials":
        return True
    with suppress(InputError):
        head = CellGrid(path, ("subject",), limits.MAX_SHEET_BYTES).head
        keys = [{to_column_key(cell) for cell in row} for row in head]
        return any("subject" in row and any(map(is_recording_column, row)) for row in keys)
    return False
