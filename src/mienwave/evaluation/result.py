"""The result of ``evaluate``, and its loader."""

import json
import platform
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from mienwave.errors import InputError
from mienwave.evaluation.summary import Summary
from mienwave.io.files import PathLike, check_input_file
from mienwave.io.tables.reader import parse_column, read_table

RESULT_FORMAT = 1
PREDICTION_COLUMNS = ("subject", "session", "trial", "fold", "method", "truth", "predicted")
_LIBRARIES = ("mienwave", "numpy", "scipy", "scikit-learn", "mne", "av", "onnxruntime")


def get_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {n: metadata.version(n) for n in _LIBRARIES}


@dataclass(frozen=True)
class Result:
    """The result of ``evaluate``. ``result["methods"]`` equals ``result.summary["methods"]``.

    Attributes
    ----------
    summary : dict
        The content of ``results.json``.
    predictions : DataFrame
        The content of ``predictions.csv``.

    Examples
    --------
    >>> result = mienwave.evaluate("my-study")
    >>> len(result.predictions.query("method == 'fused'"))
    24
    """

    summary: Summary
    predictions: pd.DataFrame = field(repr=False)

    def __getitem__(self, key: str) -> Any:
        return dict(self.summary)[key]

    def __repr__(self) -> str:
        from mienwave.report.evaluation_summary import format_summary_text

        return format_summary_text(self.summary)

    def _repr_html_(self) -> str:
        from mienwave.report.evaluation_summary import format_summary_html

        return format_summary_html(self.summary)


def load_result(folder: PathLike) -> Result:
    """Load the output directory of ``evaluate``.

    Parameters
    ----------
    folder : path

    Returns
    -------
    Result

    Examples
    --------
    >>> result = mienwave.evaluate("my-study", "results")
    >>> mienwave.load_result("results")["methods"]["fused"]["n_trials"]
    24
    """
    file = check_input_file(Path(folder, "results.json"))
    try:
        summary = json.loads(file.read_bytes())
        is_newer, is_rating = summary["format"] > RESULT_FORMAT, not summary["classes"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        message = f"{file} is not a result, or is truncated ({error!r}). Copy it again."
        raise InputError(message) from error
    if is_newer:
        raise InputError(f"{file} was written by a newer mienwave. Upgrade to open it.")
    table = read_table(file.with_name("predictions.csv"), expected_columns=PREDICTION_COLUMNS)
    numeric = set(table) - {*PREDICTION_COLUMNS, "recipe"}
    numeric |= {"truth", "predicted"} if is_rating else set()
    columns = {n: parse_column(table, n) if n in numeric else table[n].tolist() for n in table}
    return Result(summary, pd.DataFrame(columns).replace({"predicted": {"": None}}))
