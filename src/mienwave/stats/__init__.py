"""Test statistics and permutation inference."""
