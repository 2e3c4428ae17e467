"""Family-wise error control for the tests of ``linear_models``: maximum statistic and cluster mass.

Both retain the correlation between measures, so adjacent electrodes cost little more than one test.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import fdtri

from mienwave.stats import permutation
from mienwave.stats.linear_models import HypothesisTest
from mienwave.text import SIGNIFICANCE_LEVEL


def _iter_null_statistics(
    tests: Sequence[HypothesisTest], index: int, n_permutations: int, seed: int
) -> Iterator[np.ndarray]:
    """Yield batches of the statistic of ``tests[index]``, starting with the observed row.

    A sample has the same sign in every test. Labels are permuted within each test separately, so
    that an effect in a third group cannot narrow the null distribution of the other two.
    """
    test = tests[index]
    labels, n_measures = test.labels, test.values.shape[-1]
    is_two_group = labels is not None and len(tests) == 1 and set(labels) == {0, 1}
    if labels is None:
        batches = permutation.iter_sign_flips(len(test.values), n_permutations, seed, n_measures)
    elif is_two_group and permutation.count_permutations(labels) <= n_permutations:
        batches = permutation.iter_group_assignments(labels, n_measures)
    else:
        blocks = np.zeros(len(labels), dtype=int)
        indices = permutation.iter_permutations(blocks, n_permutations, [seed, index], n_measures)
        batches = map(labels.take, indices)
    return map(test.compute_statistic, batches)


def compute_min_p_value(test: HypothesisTest) -> float:
    """Return the smallest permutation p-value that ``test`` can reach, whatever the effect size."""
    if test.labels is None:
        present = np.isfinite(test.values).any(axis=-1).reshape(len(test.values), -1).all(axis=1)
        return min(2.0 ** (1 - int(present.sum())), 1)
    # The statistic is invariant to swapping groups of equal size and reversing symmetric ratings.
    group_size_counts = Counter(Counter(test.labels.tolist()).values())
    n_equivalent = math.prod(map(math.factorial, group_size_counts.values()))
    if test.signed:
        ordered = np.sort(test.labels)
        n_equivalent = 2 if np.allclose(ordered + ordered[::-1], ordered[0] + ordered[-1]) else 1
    return min(n_equivalent / permutation.count_permutations(test.labels), 1)


def _to_z_scores(test: HypothesisTest, statistics: np.ndarray) -> np.ndarray:
    """Map F or t² to a standard normal scale, by Paulson's (1942) approximation.

    z = ((1 - b) F^(1/3) - (1 - a)) / sqrt(a + b F^(2/3)), with a = 2 / (9 df1), b = 2 / (9 df2).
    """
    root = np.cbrt(np.square(statistics) if test.signed else statistics)
    a, b = (2 / (9 * df) for df in test.df)
    return ((1 - b) * root - (1 - a)) / np.sqrt(a + b * root**2)


def correct_p_values(tests: Sequence[HypothesisTest], n_permutations: int, seed: int) -> np.ndarray:
    """Return p-values of shape (n_tests, n_measures), corrected by the maximum statistic.

    ``tests`` share their measures, and either all have labels or none has.

    >>> from mienwave.stats.linear_models import OneSampleTTest
    >>> correct_p_values([OneSampleTTest(np.array([[1.0], [2.0], [3.0], [4.0]]))], 1000, 0)
    array([[0.125]])
    """
    families = (
        map(partial(_to_z_scores, test), _iter_null_statistics(tests, index, n_permutations, seed))
        for index, test in enumerate(tests)
    )
    return permutation.compute_max_statistic_p_values(*families).reshape(len(tests), -1)


def _compute_max_cluster_mass(statistics: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """Return for each row the largest sum over a run of ``statistics`` above ``threshold``."""
    inside = statistics > threshold
    total = np.where(inside, statistics, 0).cumsum(axis=-1)
    return (total - np.maximum.accumulate(np.where(inside, 0, total), axis=-1)).max(axis=-1)


def run_cluster_test(test: HypothesisTest, n_permutations: int, seed: int) -> pd.DataFrame:
    """Test runs of adjacent measures with p < 0.05 by cluster mass (Maris and Oostenveld 2007).

    The measures of ``test`` are time bins, and a column of NaN separates two time courses. Returns
    each cluster's ``first`` and ``last`` index, ``mass``, and ``p_corrected`` over all courses.
    """
    threshold = fdtri(*test.df, 1 - SIGNIFICANCE_LEVEL)
    threshold, signs = (np.sqrt(threshold), (1, -1)) if test.signed else (threshold, (1,))
    null_maxima = [
        np.max([_compute_max_cluster_mass(sign * batch, threshold) for sign in signs], axis=0)
        for batch in _iter_null_statistics([test], 0, n_permutations, seed)
    ]
    observed, clusters = next(_iter_null_statistics([test], 0, 1, seed))[0], []
    for sign in signs:
        edges = np.flatnonzero(np.diff(sign * observed > threshold, prepend=False, append=False))
        clusters += [(a, b - 1, observed[a:b].sum()) for a, b in edges.reshape(-1, 2)]
    table = pd.DataFrame(sorted(clusters), columns=["first", "last", "mass"])
    masses = table["mass"].abs().to_numpy(dtype=float)
    table["p_corrected"] = permutation.compute_p_values(np.concatenate(null_maxima), masses)
    return table
