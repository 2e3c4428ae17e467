"""Arguments and options that several commands share."""

import ast
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mienwave.errors import InputError


def _check_path_exists(path: Path) -> Path:
    """Reject a nonexistent path before the libraries are imported, which takes a second."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path


StudyArgument = Annotated[
    Path,
    Argument(
        callback=_check_path_exists,
        help="A directory with trials.csv, that file, or a known data set's directory.",
    ),
]
OutputCsv = Annotated[Path, Option("--output", "-o", help="The CSV file to write.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Detector = Annotated[str, Option(help="The face detector: auto, yunet or haar.")]
Jobs = Annotated[int | None, Option(help="The number of cores to use.  [default: all]")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same numbers.")]
Sfreq = Annotated[float | None, Option(help="Sampling rate in Hz, if the table has none.")]
Unit = Annotated[str | None, Option(help="The samples' true unit: V, mV, uV or nV.")]
Board = Annotated[str | None, Option(help="The board that wrote a BrainFlow file: name or id.")]
Rename = Annotated[
    str | None, Option(help="New names for the file's electrodes, in order, separated by commas.")
]
Sync = Annotated[
    str | None,
    Option(metavar="blinks|FILE", help="Synchronise video and EEG by blinks, or by a sync table."),
]
Target = Annotated[
    str | None,
    Option(help="The column to predict, 'quadrant', or 'expression'.  [default: emotion]"),
]
Scale = Annotated[
    str | None, Option(metavar="LOW:HIGH", help="The lowest and highest possible rating, as 1:9.")
]
Threshold = Annotated[
    float | None, Option(help="Ratings above this are high.  [default: the scale's middle]")
]
Continuous = Annotated[bool, Option("--continuous", help="Predict the rating itself.")]
RecipeDetector = Annotated[str | None, Option(help="auto, yunet or haar.  [default: auto]")]
Fps = Annotated[
    float | None, Option(help="Video frames to read per second.  [default: 10; markers all]")
]
Window = Annotated[float | None, Option(help="Seconds in an EEG window.  [default: 1; markers 2]")]
Step = Annotated[float | None, Option(help="Seconds between EEG windows.  [default: the window]")]
Gap = Annotated[
    float | None, Option(help="Seconds from a marker's window to its onset.  [default: 0.25]")
]
Reference = Annotated[str | None, Option(help="'average', 'recorded', or reference electrodes.")]
Mains = Annotated[
    float | None, Option(help="The line noise frequency to remove.  [default: 50 and 60]")
]
Picks = Annotated[str | None, Option(help="Use only these electrodes, separated by commas.")]
GridSearch = Annotated[
    bool | None, Option("--grid-search", help="huang2017: search the face network's sizes.")
]
Rules = Annotated[
    Path | None, Option(help="huang2017: a table of emotion, intensity and result for its rules.")
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="NAME=VALUE", help="Any parameter of the recipe, or RECIPE.NAME of one."
    ),
]
_PYTHON_LITERALS = {"true": "True", "false": "False", "none": "None"}


def build_keyword_arguments(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return a command's parameters, and those given with ``--set``, as keyword arguments."""
    keywords = {
        k: value for k, value in parameters.items() if k != "settings" and value is not None
    }
    for setting in parameters["settings"] or ():
        name, equals, text = setting.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or keywords.get(name) is not None:
            raise InputError(
                f"--set needs NAME=VALUE for a recipe's parameter, but got {setting!r}."
            )
        try:
            keywords[name] = ast.literal_eval(_PYTHON_LITERALS.get(text.casefold(), text))
        except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
            keywords[name] = text
    return keywords
