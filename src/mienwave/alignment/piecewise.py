"""Fit the offsets of matched blinks with one drift, and a step at each camera stall."""

from dataclasses import dataclass

import numpy as np

from mienwave.alignment.likelihood import JITTER_S, estimate_drift

#: The reduction of the squared error, in residual variances, that makes a step significant.
_MIN_STEP_GAIN = 20.0
#: Weaker steps are added provisionally, since drift can absorb most of two steps until both exist.
_MIN_CANDIDATE_GAIN = 6.0
#: About one frame. The delay between eyelid and EEG may vary by less than this.
_MIN_STEP_S = 0.03
_MIN_PAIRS = 3
#: The pseudo-count of ``JITTER_S`` in the residual variance, which few pairs would underestimate.
_PRIOR_PAIRS = 4


@dataclass(frozen=True)
class PiecewiseFit:
    """Parallel lines through the offsets of consecutive groups of pairs."""

    edges: np.ndarray  # (n_groups + 1,): each group's first pair index, then the pair count.
    centres: np.ndarray  # (n_groups,): each group's mean video time.
    offsets: np.ndarray  # (n_groups,): the offset at each centre.
    drift: float
    drift_std: float
    residual_std: float
    residuals: np.ndarray  # (n_pairs,)
    centred_times: np.ndarray  # (n_pairs,): relative to the group's centre.

    def predict_offset(self, group: int, times: np.ndarray | float) -> np.ndarray | float:
        return self.offsets[group] + self.drift * (times - self.centres[group])

    def compute_offset_std(self, group: int, time: float) -> float:
        standard_error = self.residual_std / np.sqrt(np.diff(self.edges)[group])
        return float(np.hypot(standard_error, self.drift_std * (time - self.centres[group])))

    def compute_valid_radius(self, group: int, max_std: float) -> float:
        """Return the distance from a group's centre at which its offset's std is ``max_std``."""
        remaining_variance = max_std**2 - self.compute_offset_std(group, self.centres[group]) ** 2
        return float(np.sqrt(max(remaining_variance, 0)) / self.drift_std)

    def compute_jump(self, group: int) -> float:
        """Return the offset's increase from the previous group to ``group``."""
        return float(self.offsets[group] - self.predict_offset(group - 1, self.centres[group]))


def fit_piecewise(times: np.ndarray, offsets: np.ndarray, breakpoints: list[int]) -> PiecewiseFit:
    """Add steps to the initial ``breakpoints`` (pair indices), then prune insignificant ones."""
    fit = _fit_segments(times, offsets, breakpoints)
    while (step_index := _find_best_step(fit)) is not None:
        stepped = _fit_segments(times, offsets, [*fit.edges[:-1], step_index])
        if _compute_step_gain(fit, stepped, step_index) < _MIN_CANDIDATE_GAIN:
            break
        fit = stepped
    while len(fit.centres) > 1:
        steps = fit.edges[1:-1].tolist()
        merged_fits, gains = [], []
        for index, step in enumerate(steps):
            merged_fits.append(_fit_segments(times, offsets, steps[:index] + steps[index + 1 :]))
            gains.append(_compute_step_gain(merged_fits[-1], fit, step))
        if min(gains) >= _MIN_STEP_GAIN:
            break
        fit = merged_fits[int(np.argmin(gains))]
    return fit


def _compute_step_gain(merged_fit: PiecewiseFit, stepped: PiecewiseFit, step_index: int) -> float:
    """Return a step's reduction of the squared error in variances; 0 below ``_MIN_STEP_S``."""
    jump = stepped.compute_jump(int(np.searchsorted(stepped.edges, step_index)))
    reduction = merged_fit.residuals @ merged_fit.residuals - stepped.residuals @ stepped.residuals
    return reduction / stepped.residual_std**2 if abs(jump) > _MIN_STEP_S else 0.0


def _fit_segments(times: np.ndarray, offsets: np.ndarray, breakpoints: list[int]) -> PiecewiseFit:
    edges = np.unique([0, *breakpoints, len(times)])
    sizes = np.diff(edges)
    centres = np.add.reduceat(times, edges[:-1]) / sizes
    means = np.add.reduceat(offsets, edges[:-1]) / sizes
    x, y = times - centres.repeat(sizes), offsets - means.repeat(sizes)
    sxy, sxx = x @ y, x @ x
    squared_error = max(y @ y - sxy**2 / sxx, 0) + _PRIOR_PAIRS * JITTER_S**2
    residual_std = float(np.sqrt(squared_error / (len(times) - len(edges) + _PRIOR_PAIRS)))
    drift, drift_std, _ = estimate_drift(sxy, sxx, residual_std)
    return PiecewiseFit(edges, centres, means, drift, drift_std, residual_std, y - drift * x, x)


def _find_best_step(fit: PiecewiseFit) -> int | None:
    """Return the pair index at which a new step, with the drift refitted, gains the most."""
    sizes = np.diff(fit.edges)
    before = np.arange(len(fit.centred_times)) + 1 - fit.edges[:-1].repeat(sizes)
    after = sizes.repeat(sizes) - before
    allowed = np.flatnonzero(np.minimum(before, after) >= _MIN_PAIRS)
    if not len(allowed):
        return None
    # Both sums return to zero at each group's end.
    time_sums, residual_sums = np.cumsum(fit.centred_times), np.cumsum(fit.residuals)
    sxx = fit.centred_times @ fit.centred_times
    variance_factors = before * after / (before + after) - time_sums**2 / sxx
    gains = residual_sums[allowed] ** 2 / variance_factors[allowed].clip(1e-9)
    return int(allowed[gains.argmax()]) + 1
