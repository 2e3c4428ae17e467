"""The permutation engine: exchangeability blocks, exact enumeration and p-values."""

import numpy as np
import pytest
from scipy import stats

from mienwave.stats import permutation


def stack_batches(batches):
    return np.vstack(list(batches))


def test_permutations_are_uniform_within_unsorted_blocks():
    blocks = np.array([2, 0, 2, 0, 2, 5])
    rows = stack_batches(permutation.iter_permutations(blocks, 6000, seed=0))
    assert rows.shape == (6000, 6)
    assert rows[0].tolist() == list(range(6))
    assert (blocks[rows] == blocks).all()
    assert (np.sort(rows, axis=1) == np.arange(6)).all()
    _, counts = np.unique(rows, axis=0, return_counts=True)
    assert len(counts) == 6 * 2
    assert stats.chisquare(counts).pvalue > 0.001


def test_batch_size_does_not_change_the_permutations():
    blocks = np.repeat([0, 1], 5)
    small_batches = list(permutation.iter_permutations(blocks, 100, 0, row_size=10**9))
    assert len(small_batches) == 100
    expected = stack_batches(permutation.iter_permutations(blocks, 100, 0))
    np.testing.assert_array_equal(stack_batches(small_batches), expected)


@pytest.mark.parametrize(("n_samples", "row_count"), [(0, 1), (1, 1), (7, 64), (80, 64)])
def test_sign_flips_start_with_the_identity_and_are_exhaustive_if_few(n_samples, row_count):
    signs = stack_batches(permutation.iter_sign_flips(n_samples, 64, seed=0))
    assert signs.shape == (row_count, n_samples)
    assert (signs[0] == 1).all()
    assert len({tuple(row * row[:1]) for row in signs}) == row_count


def test_group_assignments_are_exhaustive_and_start_with_the_labels():
    labels = np.array([0, 1, 1, 0, 1, 0, 0])
    rows = stack_batches(permutation.iter_group_assignments(labels))
    assert rows[0].tolist() == labels.tolist()
    assert len(np.unique(rows, axis=0)) == len(rows) == permutation.count_permutations(labels) == 35


def test_p_value_counts_the_identity_and_ties_within_rounding_error():
    null = np.array([0.1 + 0.2, 0.3, 0.2, 0.0])
    p_values = permutation.compute_p_values(null, np.array([null[0], 0.0, np.nan]))
    np.testing.assert_array_equal(p_values, [0.5, 1, np.nan])


def test_maximum_is_taken_over_all_families_and_ignores_nan():
    first = [np.array([[3.0, np.nan]]), np.array([[1.0, np.nan], [0.0, 1.0], [0.0, 0.0]])]
    second = [np.array([[1.0], [0.0], [4.0], [0.0]])]
    p_values = permutation.compute_max_statistic_p_values(first, second)
    np.testing.assert_array_equal(p_values, [0.5, np.nan, 0.75])
