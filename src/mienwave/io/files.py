"""Validate input paths, and write outputs atomically without replacing a user's files."""

import csv
import io
import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import platformdirs

from mienwave.errors import InputError
from mienwave.io.outputs import OUTPUT_KINDS

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

PathLike = str | os.PathLike[str]

#: The csv module writes a smaller table in less time than it takes to import Polars.
_MIN_POLARS_CELL_COUNT = 100_000
# A spreadsheet evaluates a cell that starts like this as a formula, unless it is a number.
_FORMULA = re.compile(r"(?![+-]?[\d.]+$)(?=\s*[=+\-@]|[\t\r])")


def check_input_file(path: PathLike) -> Path:
    """Return ``path`` if it is an existing, non-empty file; otherwise raise ``InputError``."""
    file = Path(path)
    if file.is_dir():
        raise InputError(f"{file} is a directory, but a file is expected. Give a file's path.")
    if not file.exists():
        raise InputError(f"{file} does not exist. Check the path.")
    if file.stat().st_size == 0:
        raise InputError(f"{file} is empty. Copy or export it again.")
    return file


def check_output(path: PathLike, inputs: Iterable[object] = (), *, kind: str | None = None) -> Path:
    """Raise ``InputError`` unless ``path`` can be written without destroying a user's file.

    Call it before any long computation; it creates the parent directory. An existing file may be
    replaced only if it is empty or an earlier output of ``kind``, a key of ``OUTPUT_KINDS``. The
    paths among ``inputs`` are never replaced, whatever their kind.
    """
    target = _prepare_output_path(path)
    if not target.exists():
        return target
    for source in (Path(item) for item in inputs if isinstance(item, str | os.PathLike)):
        if source.exists() and target.samefile(source):
            raise InputError(f"The output {target} is also an input. Choose another name.")
    if target.stat().st_size and not (kind and OUTPUT_KINDS[kind].matches(target)):
        kind_clause = f" and is not {OUTPUT_KINDS[kind].name}" if kind else ""
        raise InputError(
            f"{target} exists{kind_clause}, so it is kept. Choose another name, or delete it."
        )
    try:
        target.open("r+b").close()
    except OSError as error:
        raise _make_write_error(target, error) from error
    return target


def _prepare_output_path(path: PathLike) -> Path:
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a directory, but the output is a file. Give a file name.")
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is a device or a pipe, but the output is a file. Name one.")
    make_directory(target.parent)
    return target


def make_directory(directory: Path) -> Path:
    """Create ``directory`` if it does not exist, and return it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"Cannot write in {directory}: {error}. Choose another directory."
        raise InputError(message) from error
    return directory


def _make_write_error(target: Path, error: OSError) -> InputError:
    hint = "Free disk space, or choose another directory."
    if isinstance(error, PermissionError):
        hint = "Close any program that has it open, such as a spreadsheet, or choose another."
    return InputError(f"Cannot write {target}: {error.strerror or error}. {hint}")


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which is renamed to ``path`` on success.

    Any existing file is replaced and its mode preserved, so pass a user's path through
    ``check_output`` first.
    """
    target = _prepare_output_path(path)
    temporary_path = target.with_name(f".{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield temporary_path
        with suppress(OSError):  # The target is new, or its file system has no modes.
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_directory_atomically(path: PathLike, stale_files: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a staging directory, whose files are moved into ``path`` all together or not at all.

    Files of the same names are replaced, so pass those through ``check_output`` first.
    ``stale_files``, which belong to an earlier result, are deleted. All other files are preserved.
    """
    directory = Path(path)
    temporary_directory = directory / f".{uuid.uuid4().hex[:8]}-writing"
    staging, backup = temporary_directory / "new", temporary_directory / "old"
    renames: list[tuple[Path, Path]] = []
    target = directory
    try:
        staging.mkdir(parents=True)
        backup.mkdir()
        yield staging
        staged = {
            _prepare_output_path(directory / f.relative_to(staging)): f
            for f in staging.rglob("*")
            if f.is_file()
        }
        # All old files are moved out first, so even a power failure cannot mix two runs.
        for target in sorted({*staged, *stale_files}):
            if target.is_file():
                renames.append((target.replace(backup / str(len(renames))), target))
        for target, file in staged.items():
            renames.append((file.replace(target), file))
        renames.clear()
    except OSError as error:
        raise InputError(f"{_make_write_error(target, error)} {directory} is as it was.") from error
    finally:
        for current_path, original_path in reversed(renames):
            current_path.replace(original_path)
        shutil.rmtree(temporary_directory, ignore_errors=True)


def get_cache_directory() -> Path:
    """Return the directory of cached features and models, creating it with mode 0700."""
    override = os.environ.get("MIENWAVE_CACHE")
    directory = (
        Path(override) if override else platformdirs.user_cache_path("mienwave", appauthor=False)
    )
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _format_cell(value: Any) -> str | None:
    return None if value is None else str(escape_formula(value)) or None


def _format_lines(rows: Iterable[Iterable[str | None]], sep: str) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=sep, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def format_csv_header(names: Iterable[object], sep: str = ",") -> str:
    """Format one CSV line, with formulas escaped."""
    return _format_lines([map(_format_cell, names)], sep)


def _write_rows(columns: Sequence[np.ndarray], file: IO[bytes], sep: str) -> None:
    import numpy as np

    format_cell = lru_cache(maxsize=None, typed=True)(_format_cell)  # Labels repeat on most rows.
    cells: list[Any] = []  # Per column, an array with NaN or a list with None for an empty cell.
    for column in columns:
        if column.dtype.kind not in "fiu":
            cells.append(list(map(format_cell, column.tolist())))
            continue
        if (is_infinite := np.isinf(column)).any():
            column = np.where(is_infinite, np.nan, column)
        cells += list(np.ascontiguousarray(np.atleast_2d(column.T)))
    if sum(map(len, cells)) < _MIN_POLARS_CELL_COUNT:
        texts = (
            c if isinstance(c, list) else np.where(np.isnan(c), "", c.astype(str)) for c in cells
        )
        file.write(_format_lines(zip(*texts, strict=True), sep).encode())
        return
    import polars as pl

    types = [pl.String if isinstance(column, list) else None for column in cells]
    frame = pl.DataFrame(
        [pl.Series(str(i), c, types[i], nan_to_null=True) for i, c in enumerate(cells)]
    )
    # A row of one empty cell would be a blank line, which readers skip.
    null_value = '""' if len(cells) == 1 else ""
    frame.write_csv(file, include_header=False, separator=sep, null_value=null_value)


def format_csv_rows(columns: Sequence[np.ndarray], sep: str = ",") -> str:
    """Format ``columns``, each of shape (n_rows,) or numeric (n_rows, n_columns), as CSV lines.

    Numbers get the fewest digits that round-trip. NaN, infinity and None become empty cells, and
    formulas are escaped. pandas, whose import is slow, is not needed.
    """
    buffer = io.BytesIO()
    _write_rows(columns, buffer, sep)
    return buffer.getvalue().decode()


def to_cell_array(column: pd.Series) -> np.ndarray:
    """Convert ``column`` to an array for ``format_csv_rows``, with None for missing objects."""
    import numpy as np

    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu":
        return column.to_numpy()
    return np.where(column.isna(), np.array(None), column.to_numpy(dtype=object))


def write_csv(table: pd.DataFrame, path: PathLike, sep: str = ",") -> None:
    """Write ``table`` atomically and without its index, in the format of ``format_csv_rows``."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb", buffering=0) as file:
        file.write(format_csv_header(table.columns, sep).encode())
        _write_rows([to_cell_array(column) for _, column in table.items()], file, sep)


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any) -> str:
    """Serialise ``value`` as strict JSON: arrays become lists, and NaN becomes null."""
    return json.dumps(_to_json_value(value), indent=2) + "\n"


def write_text(text: str, path: PathLike) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
