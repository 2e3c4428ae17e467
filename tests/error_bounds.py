"""Bounds on the number of errors in repeated simulated studies."""

from scipy.stats import binom


def compute_max_error_count(study_count):
    """Return the count that a procedure with a 5% error rate exceeds with probability <= 1%."""
    return int(binom.ppf(0.99, study_count, 0.05))
