"""Every trial's features over time, for other tools."""

from pathlib import Path
from typing import Any

import pandas as pd

from mienwave.eeg.frequency_bands import parse_bands
from mienwave.errors import InputError
from mienwave.extraction.study_table import StudyTable
from mienwave.extraction.window_table import WindowTableBuilder
from mienwave.io.files import PathLike, check_output, write_atomically
from mienwave.models.registry import build_recipes
from mienwave.study.load import StudyLike, load_study, rename_channels
from mienwave.study.reader import collect_study_files
from mienwave.workers import WorkerPool

#: Settings of the default recipe that concern only its models.
_MODEL_SETTINGS = ("face", "eeg", "estimators", "covariance", "adapt")


def features(
    study: StudyLike,
    output: PathLike | None = None,
    *,
    bands: str | dict[str, tuple[float, float]] | None = None,
    embedding: bool = False,
    keep: bool = True,
    rename: Any = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Tabulate a study with a row for each trial and window. Nothing in it is fitted.

    Rows of one trial are correlated: keep them in the same cross-validation fold.

    Parameters
    ----------
    study : path, DataFrame, Study or dict of Epochs
    output : path, optional
        A CSV file to write, or a Parquet file if its name ends in ``.parquet``.
    bands : str or dict, optional
        Custom bands with exact edges, as for ``contrast``: ``"theta,mu=8-12"``. By default, the
        eight ``mienwave.eeg.BANDS``.
    embedding : bool
        Whether to add the face network's embedding.
    keep : bool
        Whether to return the rows. Without them, memory does not grow with the study: the result
        has only the columns, and ``attrs["rows"]`` counts the rows in ``output``.
    rename, jobs, scheduler
        As for ``evaluate``.
    **settings
        The extraction settings of recipe ``default``, such as ``window``, ``hertz`` or ``signals``.

    Returns
    -------
    DataFrame
        The trial's names and custom columns, ``time``, and each signal's features under its name:
        ``eeg_*`` (band power and asymmetry in dB), ``change_*`` (the same minus the baseline's),
        ``face_*`` (mean expression scores), and so on. ``artefact_<channel>`` is 1 where a window
        holds a blink, a movement or a burst, and ``artefact`` where any channel's does.
        ``attrs["columns"]`` maps each feature to its ``channel``, ``band``, ``range_hz``, ``unit``
        and ``description``, and ``attrs["method"]`` states how band power was estimated.

    Examples
    --------
    >>> table = mienwave.features("my-study", window=2, hertz=(4, 30))
    >>> table["subject"].unique().tolist()
    ['s01', 's02', 's03']
    """
    loaded_study = rename_channels(load_study(study), rename)
    parquet = output is not None and Path(output).suffix.lower() == ".parquet"
    if output is not None:
        kind = "parquet" if parquet else "features"
        check_output(output, collect_study_files(loaded_study), kind=kind)
    elif not keep:
        raise InputError("keep=False requires an output file; got output=None.")
    if names := [name for name in _MODEL_SETTINGS if settings.get(name) is not None]:
        raise InputError(f"The option {names[0]!r} does not apply to features. Omit it.")
    (recipe,) = build_recipes(["default"], settings, loaded_study)
    inputs = recipe.select_inputs(loaded_study.recording_columns)
    unpooled = {name: extractor.as_unpooled() for name, extractor in inputs.items()}
    step = recipe.step or recipe.window
    builder = WindowTableBuilder(unpooled, recipe.window, step, recipe.hertz, embedding)
    if bands is not None:
        builder = builder.with_bands(parse_bands(bands))
    with WorkerPool(jobs, scheduler) as workers:
        table = StudyTable(loaded_study, builder, workers, keep=keep)
        if output is None:
            table.collect_rows()
        else:
            with write_atomically(output) as temporary_path:
                (table.write_parquet if parquet else table.write_csv)(temporary_path)
    return table.to_frame()
