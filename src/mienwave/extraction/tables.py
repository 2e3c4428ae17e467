"""Pool and align feature tables, and extract the features of other tools' tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Self

import numpy as np

from mienwave.eeg.frequency_bands import STANDARD_BANDS, parse_site_and_band
from mienwave.extraction.base import BaseExtractor, Column, Extracted, TableStream
from mienwave.io.samples import FeatureTable
from mienwave.issues import Issue

Tables = dict[str, FeatureTable]

#: The maximum number of pooled rows per trial, which bounds the memory of a large study.
MAX_ROWS = 16


def split_evenly(row_count: int, part_count: int) -> list[slice]:
    """Split ``row_count`` rows into at most ``part_count`` slices of nearly equal length."""
    part_count = max(min(part_count, row_count), 1)
    edges = (row_count * k // part_count for k in range(part_count + 1))
    return [slice(start, stop) for start, stop in pairwise(edges)]


def average_rows(values: np.ndarray, starts: Sequence[int] | np.ndarray = (0,)) -> np.ndarray:
    """Average the runs of rows that begin at ``starts``, ignoring NaN."""
    sums = np.add.reduceat(values, starts)
    if not np.isnan(sums).any():
        return sums / np.diff(starts, append=len(values)).astype(sums.dtype)[:, None]
    valid = ~np.isnan(values)
    counts = np.add.reduceat(valid, starts, dtype=sums.dtype)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.where(valid, values, 0), starts) / counts


@lru_cache(maxsize=64)
def _build_averaging_matrix(row_count: int, part_count: int) -> np.ndarray:
    runs = split_evenly(row_count, part_count)
    matrix = np.zeros((len(runs), row_count), dtype=np.float32)
    for row, run in zip(matrix, runs, strict=True):
        row[run] = 1 / (run.stop - run.start)
    return matrix


def average_in_parts(values: np.ndarray, part_count: int) -> np.ndarray:
    """Average axis -2 within each slice of ``split_evenly``, ignoring NaN."""
    if values.shape[-2] <= part_count:
        return values
    averaging = _build_averaging_matrix(values.shape[-2], part_count)
    with np.errstate(invalid="ignore"):
        means = averaging @ values
        if not np.isnan(means).any():
            return means
        valid = ~np.isnan(values)
        return (averaging @ np.where(valid, values, 0)) / (averaging @ valid.astype(np.float32))


def pool_rows(table: FeatureTable, max_rows: int) -> FeatureTable:
    """Average adjacent rows until there are at most ``max_rows``."""
    if len(table.time) <= max_rows:
        return table
    starts = [part.start for part in split_evenly(len(table.time), max_rows)]
    return replace(table, time=table.time[starts], values=average_rows(table.values, starts))


def compact_tables(tables: Tables, max_rows: int | None = MAX_ROWS) -> Tables:
    """Drop empty rows and empty tables, and pool each of the rest to at most ``max_rows`` rows."""
    result = {}
    for name, table in tables.items():
        nonempty = ~np.isnan(table.values).all(axis=1)
        if nonempty.any():
            values = table.values[nonempty].astype(np.float32, copy=False)
            table = replace(table, time=table.time[nonempty], values=values)
            result[name] = table if max_rows is None else pool_rows(table, max_rows)
    return result


def select_columns(table: FeatureTable, names: tuple[str, ...]) -> FeatureTable:
    return FeatureTable(table.time, align_columns(table, names), names)


def align_columns(table: FeatureTable, names: tuple[str, ...]) -> np.ndarray:
    """Return the columns ``names`` of ``table``, with NaN for missing ones."""
    if table.names is names or table.names == names:
        return table.values
    indices = _get_column_indices(table.names, names)
    values = table.values.take(indices, axis=1)
    values[:, indices < 0] = np.nan
    return values


@lru_cache(maxsize=32)
def _get_column_indices(available: tuple[str, ...], requested: tuple[str, ...]) -> np.ndarray:
    indices = {name: index for index, name in enumerate(available)}
    return np.array([indices.get(name, -1) for name in requested], dtype=int)


@lru_cache(maxsize=1 << 14)
def _describe_header(source: str, header: str) -> Column:
    """Parse another tool's header. ``range_hz`` is the conventional range of the band it names."""
    channel, band = parse_site_and_band(header)
    ranges = ((low, high) for name, low, high in STANDARD_BANDS if name in band.lower())
    description = f"the mean of {header} in the {source}"
    return Column(header, channel, band, next(ranges, None), "as supplied", description)


@dataclass(frozen=True)
class TableExtractor(BaseExtractor):
    """A ``<name>_table``: the trial's rows as ``table``, and their change from any baseline.

    With ``pooled``, both tables are averaged down to their maximum row counts.
    """

    column: str
    excluded: tuple[str, ...] = ()  # Dropped because they leak the target.
    extra_columns: tuple[str, ...] = ()  # Read although they are not measures.
    pooled: bool = True
    max_row_count: int = 256
    max_change_row_count: int = MAX_ROWS

    @property
    def reads(self) -> tuple[TableStream]:
        return (TableStream(self.column, self.extra_columns),)

    def as_unpooled(self) -> Self:
        return replace(self, pooled=False)

    def without_columns(self, excluded: Mapping[str, tuple[str, ...]]) -> Self:
        return replace(self, excluded=excluded.get(self.column, self.excluded))

    def describe_columns(self, table_name: str, extracted: Extracted) -> tuple[Column, ...]:
        headers = extracted.tables[table_name].names
        return tuple(_describe_header(self.column, header) for header in headers)

    def __call__(self, table: FeatureTable) -> Extracted:
        table = select_columns(table, tuple(n for n in table.names if n not in self.excluded))
        is_baseline = table.time < -1e-6
        rows = replace(table, time=table.time[~is_baseline], values=table.values[~is_baseline])
        tables = compact_tables({"table": rows}, self.max_row_count if self.pooled else None)
        if not tables:
            code = "table_empty_in_trial" if table.names else "table_holds_only_target"
            return Extracted(usable=0.0, missing_reason=Issue(code, column=self.column))
        if is_baseline.any():
            baseline = average_rows(table.values[is_baseline])
            # (x - b) / (|x| + |b|) has the same meaning for raw powers and for signed values.
            scale = np.maximum(np.abs(rows.values) + np.abs(baseline), np.finfo(np.float32).tiny)
            change = replace(rows, values=(rows.values - baseline) / scale)
            max_rows = self.max_change_row_count if self.pooled else None
            tables |= compact_tables({"table_change": change}, max_rows)
        return Extracted(tables, usable=table.usable)

    def describe(self) -> str:
        sentence = f"Features were supplied as tables ({self.column})"
        if names := ", ".join(self.excluded):
            return f"{sentence}, of which {names} restated the target and was excluded."
        return f"{sentence}."
