"""Paired tests between the columns of a table of subjects by methods."""

import warnings
from itertools import combinations
from typing import TypedDict

import numpy as np
from scipy import stats

from mienwave.errors import InputError
from mienwave.evaluation.score_table import ScoreTable
from mienwave.evaluation.significance import correct_holm


class MethodStatistics(TypedDict):
    mean: float
    sd: float
    n: int


class PairComparison(TypedDict):
    """Two-sided tests of ``a`` minus ``b``. ``p_holm`` is the corrected ``p_paired_t``."""

    a: str
    b: str
    n: int
    difference: float
    p_paired_t: float
    p_wilcoxon: float
    p_holm: float


class Comparison(TypedDict):
    methods: dict[str, MethodStatistics]
    pairs: list[PairComparison]
    ignored: dict[str, list[str]]


def _compare_pair(table: ScoreTable, a: str, b: str) -> PairComparison:
    # Rounding removes floating-point error, which would break ties between the ranks.
    differences = (table.scores[a] - table.scores[b]).dropna().to_numpy().round(12)
    if len(differences) < 2:
        message = f"{table.source}: fewer than two subjects have both {a!r} and {b!r}. Add more."
        raise InputError(message)
    p_t = p_wilcoxon = 1.0
    if differences.any():
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Zero variance.
            p_t = float(stats.ttest_1samp(differences, 0).pvalue)
            p_wilcoxon = float(stats.wilcoxon(differences).pvalue)
    n, mean = len(differences), float(np.mean(differences))
    return PairComparison(
        a=a, b=b, n=n, difference=mean, p_paired_t=p_t, p_wilcoxon=p_wilcoxon, p_holm=p_t
    )


def compare_methods(table: ScoreTable) -> Comparison:
    pairs = [_compare_pair(table, a, b) for a, b in combinations(table.scores.columns, 2)]
    for pair, corrected in zip(pairs, correct_holm([p["p_paired_t"] for p in pairs]), strict=True):
        pair["p_holm"] = corrected
    methods = {
        str(name): MethodStatistics(mean=float(x.mean()), sd=float(x.std()), n=int(x.count()))
        for name, x in table.scores.items()
    }
    return Comparison(methods=methods, pairs=pairs, ignored=table.ignored)
