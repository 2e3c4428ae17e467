"""Write the features of many trials to Parquet without holding them all in memory."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mienwave.io.files import to_cell_array
from mienwave.io.outputs import PARQUET_SIGNATURE

#: The footer describes every column of every row group, so row groups must be large.
_ROW_GROUP_VALUES = 1 << 23

type _TrialRows = tuple[np.ndarray, np.ndarray]


def _iter_row_groups(trials: Iterable[_TrialRows]) -> Iterator[list[tuple[np.ndarray, ...]]]:
    group: list[tuple[np.ndarray, ...]] = []
    value_count = 0
    for index, (time, values) in enumerate(trials):
        group.append((np.full(len(time), index), time, values))
        if (value_count := value_count + values.size) >= _ROW_GROUP_VALUES:
            yield group
            group, value_count = [], 0
    if group:
        yield group


def write_parquet(
    labels: pd.DataFrame, names: Sequence[str], trials: Iterable[_TrialRows], path: Path
) -> None:
    """Write each trial's times and values, after its row of ``labels``. NaN is stored as null."""
    import polars as pl

    dtypes = {"i": pl.Int64, "f": pl.Float64}
    label_frame = pl.DataFrame(
        {name: to_cell_array(column).tolist() for name, column in labels.items()},
        {name: dtypes.get(column.dtype.kind, pl.String) for name, column in labels.items()},
    )
    # Polars cannot append to a Parquet file, so row groups are spooled to disk and then streamed.
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as directory:
        parts: list[Path] = []
        for group in _iter_row_groups(trials):
            trial_indices, time, values = map(np.concatenate, zip(*group, strict=True))
            columns = {"time": time.astype(float)} | dict(zip(names, values.T.copy(), strict=True))
            parts.append(Path(directory, f"{len(parts)}.arrow"))
            features = pl.DataFrame(columns, nan_to_null=True)
            label_frame[trial_indices].hstack(features).write_ipc(parts[-1])
        pl.scan_ipc(parts, glob=False).sink_parquet(
            path,
            compression="snappy",
            row_group_size=max(_ROW_GROUP_VALUES // max(len(names), 1), 1),
            metadata={"written by": PARQUET_SIGNATURE},
        )
