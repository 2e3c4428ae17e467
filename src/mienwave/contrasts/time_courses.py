"""Bin measures over trial time, and find the intervals in which the conditions differ."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from mienwave.contrasts.design import ContrastDesign
from mienwave.contrasts.measures import MeasureTable
from mienwave.extraction.tables import align_columns, average_rows
from mienwave.io.samples import FeatureTable
from mienwave.stats.multiple_comparisons import run_cluster_test

_MIN_BINS, _MAX_BINS = 4, 40
_EDGE_TOLERANCE_S = 1e-3  # Makes the bin of a row on an edge independent of rounding.


class TimeCourse(NamedTuple):
    """One measure in time bins."""

    name: str
    unit: str
    edges: np.ndarray  # Seconds from the trial's start, of shape (n_bins + 1,).
    values: pd.DataFrame  # Of shape (n_trials, n_bins), indexed like the design's trials.


def _compute_bin_edges(tables: list[FeatureTable]) -> np.ndarray:
    """Divide the median trial span into bins no shorter than the median sampling interval."""
    steps = [np.median(np.diff(table.time)) for table in tables if len(table.time) > 1]
    if not steps or not (step := float(np.median(steps))) > 0:
        return np.zeros(1)
    start, last = (np.median([table.time[end] for table in tables]) for end in (0, -1))
    n_rows = round((last - start) / step) + 1
    rows_per_bin = -(-n_rows // _MAX_BINS)
    return start + step * (rows_per_bin * np.arange(n_rows // rows_per_bin + 1) - 0.5)


def _bin_table(table: FeatureTable, names: tuple[str, ...], edges: np.ndarray) -> np.ndarray:
    binned = np.full((len(edges) - 1, len(names)), np.nan)
    rows = np.searchsorted(table.time, edges - _EDGE_TOLERANCE_S)
    if (filled := np.diff(rows) > 0).any():
        binned[filled] = average_rows(align_columns(table, names)[: rows[-1]], rows[:-1][filled])
    return binned


def iter_time_courses(measures: MeasureTable, trials: pd.Index) -> Iterator[TimeCourse]:
    """Resample each source to a common time grid. Sources with too few rows are skipped."""
    band_units = {measures.sources[c.name]: c.unit for c in measures.columns.values() if c.band}
    for source, tables in measures.courses.items():
        selected = {index: tables[index] for index in trials if index in tables}
        names = tuple(dict.fromkeys(name for table in selected.values() for name in table.names))
        if not names or len(edges := _compute_bin_edges(list(selected.values()))) <= _MIN_BINS:
            continue
        binned = np.array([_bin_table(table, names, edges) for table in selected.values()])
        for name, values in zip(names, np.moveaxis(binned, -1, 0), strict=True):
            if np.nansum(np.abs(np.diff(values))) > 0:  # Some tables are constant within trials.
                column = measures.columns.get(name)
                unit = column.unit if column else band_units.get(source, "")
                table = pd.DataFrame(values, list(selected)).reindex(trials)
                yield TimeCourse(name, unit, edges.clip(0), table)


def find_clusters(
    courses: list[TimeCourse], design: ContrastDesign, permutations: int, seed: int
) -> pd.DataFrame:
    """Run one cluster test over all ``courses``, with the design's omnibus test.

    Returns ``measure``, ``start`` and ``stop`` in seconds, ``mass`` and ``p_corrected``.
    """
    if not courses:
        return pd.DataFrame(columns=["measure", "start", "stop", "mass", "p_corrected"])
    # A trailing NaN bin keeps a cluster from extending into the next time course.
    parts = [course.values.reindex(columns=range(len(course.edges))) for course in courses]
    values = pd.concat(parts, axis=1, ignore_index=True)
    cluster_table = run_cluster_test(design.build_contrasts(values)[0].test, permutations, seed)
    names = np.array([course.name for course in courses for _ in course.edges])
    edges = np.concatenate([course.edges for course in courses])
    first, last = (cluster_table[end].to_numpy(dtype=int) for end in ("first", "last"))
    intervals = {"measure": names[first], "start": edges[first], "stop": edges[last + 1]}
    return pd.DataFrame(intervals).join(cluster_table[["mass", "p_corrected"]])
