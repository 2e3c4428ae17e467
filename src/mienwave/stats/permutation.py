"""The permutation engine: resampling under the null hypothesis, and the resulting p-values.

Each resampler yields batches of rows, of shape (batch_size, n_samples). The first row of the first
batch is the identity, and it counts towards ``n_permutations``. A vectorised statistic of all rows
is therefore a null distribution that starts with the observed value, and no p-value is below
1 / ``n_permutations`` (Phipson and Smyth 2010).
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

_BATCH_VALUES = 1 << 17  # Small enough for the CPU cache.
#: Equal statistics differ by rounding error when their terms are summed in another order.
_TIE_RELATIVE_TOLERANCE = 1e-9


def _split_batches(rows: np.ndarray, row_size: int) -> Iterator[np.ndarray]:
    batch_size = max(_BATCH_VALUES // max(row_size, 1), 1)
    return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))


def iter_permutations(
    blocks: np.ndarray, n_permutations: int, seed: int | Sequence[int], row_size: int = 0
) -> Iterator[np.ndarray]:
    """Yield random permutations of the sample indices within exchangeability blocks.

    ``blocks`` holds each sample's block as an integer, in any order. ``row_size`` is the number of
    values that the caller computes from one row; it limits the batch size.

    >>> blocks = np.array([0, 1, 0, 1])
    >>> rows = np.vstack(list(iter_permutations(blocks, 50, seed=0)))
    >>> rows[0].tolist(), bool((blocks[rows] == blocks).all())
    ([0, 1, 2, 3], True)
    """
    rng, order = np.random.default_rng(seed), np.argsort(blocks, kind="stable")
    sorted_blocks, inverse_order = blocks[order], order.argsort()
    yield np.arange(len(blocks))[None]
    for batch in _split_batches(np.arange(1, n_permutations), max(row_size, len(blocks))):
        keys = sorted_blocks + rng.random((len(batch), len(blocks)))
        yield order[keys.argsort(axis=1)][:, inverse_order]


def iter_sign_flips(
    n_samples: int, n_permutations: int, seed: int, row_size: int = 0
) -> Iterator[np.ndarray]:
    """Yield rows of +1 and -1, for a two-sided test. Parameters are as for ``iter_permutations``.

    Negating a whole row leaves a two-sided statistic unchanged, so 2 ** (n_samples - 1) rows are
    distinct. If that is at most ``n_permutations``, all are enumerated and the test is exact.
    """
    if (distinct_count := 2 ** max(n_samples - 1, 0)) <= n_permutations:
        signs = 1.0 - 2 * (np.arange(distinct_count)[:, None] >> np.arange(n_samples) & 1)
    else:
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], (n_permutations, n_samples))
        signs[0] = 1
    return _split_batches(signs, max(row_size, n_samples))


def iter_group_assignments(labels: np.ndarray, row_size: int = 0) -> Iterator[np.ndarray]:
    """Yield every distinct permutation of ``labels``, which are 0 or 1, for an exact test."""
    subsets = np.array(list(combinations(np.argsort(-labels, kind="stable"), int(labels.sum()))))
    assignments = np.zeros((len(subsets), len(labels)), dtype=int)
    np.put_along_axis(assignments, subsets, 1, axis=1)
    return _split_batches(assignments, max(row_size, len(labels)))


def count_permutations(labels: np.ndarray) -> int:
    """Return the number of distinct permutations of ``labels``: the multinomial coefficient."""
    repeat_count = math.prod(map(math.factorial, Counter(labels.tolist()).values()))
    return math.factorial(len(labels)) // repeat_count


def compute_p_values(null_statistics: np.ndarray, statistics: np.ndarray | float) -> np.ndarray:
    """Return the fraction of ``null_statistics`` at or above each of ``statistics``.

    ``null_statistics``, of shape (n_permutations,), must include the identity permutation. A NaN
    in it counts as exceeding, which is conservative. A NaN in ``statistics`` gives NaN.

    >>> null = np.array([3.0, 1.0, 2.0, 3.0])
    >>> float(compute_p_values(null, null[0]))
    0.5
    """
    tolerance = _TIE_RELATIVE_TOLERANCE * (1 + np.abs(statistics))
    smaller_count = np.searchsorted(np.sort(null_statistics), statistics - tolerance)
    p_values = (len(null_statistics) - smaller_count) / len(null_statistics)
    return np.where(np.isnan(statistics), np.nan, p_values)


def compute_max_statistic_p_values(*families: Iterable[np.ndarray]) -> np.ndarray:
    """Return p-values with family-wise error control (Westfall and Young 1993).

    Each family yields a resampler's statistics on a common scale, of shape (batch_size, n_tests)
    and NaN if undefined. The maximum is taken over all families, which must have equal row counts.

    >>> differences = np.array([[1.0, 1.0], [2.0, -1.0], [3.0, 1.0], [4.0, -1.0]])
    >>> batches = (np.abs(signs @ differences) for signs in iter_sign_flips(4, 1000, seed=0))
    >>> compute_max_statistic_p_values(batches).tolist()
    [0.125, 1.0]
    """
    observed, null_maxima = [], []
    for batches in families:
        maxima: list[np.ndarray] = []
        for batch in batches:
            if not maxima:
                observed.append(batch[0])
            maxima.append(np.fmax.reduce(batch, axis=1, initial=-np.inf))
        null_maxima.append(np.concatenate(maxima))
    return compute_p_values(np.max(null_maxima, axis=0), np.concatenate(observed))
