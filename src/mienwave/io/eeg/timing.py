"""Assign samples to a uniform time grid, from timestamps and packet counters.

Exact timestamps determine each sample's grid index. Arrival timestamps have jitter or come in
bursts, so for those the file's order is preserved, and only a persistent delay counts as a loss.
"""

from dataclasses import dataclass

import numpy as np

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.eeg.counters import compute_counter_steps
from mienwave.issues import Issue

#: A relative deviation from the nominal sampling rate up to this is attributed to clock drift.
RATE_TOLERANCE = 0.01
#: The upper bound on the latency and on the reordering of arrival timestamps.
MAX_DELAY_S = 2.0
_JITTER_S = 0.03  # Typical of arrival timestamps, from the radio link and the OS scheduler.
_GRID_TOLERANCE = 0.3  # The error allowed in an exact timestamp, as a fraction of the period.
_MAX_TIMESTAMP_S = 1e13  # Larger timestamps are corrupt.


@dataclass(frozen=True)
class ClockMapping:
    """A piecewise linear mapping between two clocks, given by simultaneous readings of both."""

    source: np.ndarray
    target: np.ndarray

    def __call__(self, times: np.ndarray | float) -> np.ndarray:
        """Convert source times to target times, with a constant offset beyond the readings."""
        return times + np.interp(times, self.source, self.target - self.source)

    def invert_mapping(self) -> ClockMapping:
        return ClockMapping(self.target, self.source)


def is_in_intervals(times: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return a mask of the ``times`` that lie in any of the sorted, disjoint intervals."""
    return np.searchsorted(starts, times, "right") > np.searchsorted(stops, times, "left")


@dataclass(frozen=True)
class SampleGrid:
    """The retained ``rows`` in time order, and their ``positions`` (indices) on a uniform grid."""

    rows: np.ndarray
    positions: np.ndarray
    sfreq: float
    clock: ClockMapping | None
    issues: list[Issue]


def align_samples(
    name: str,
    data: np.ndarray,
    timestamps: np.ndarray | None,
    nominal_sfreq: float | None,
    counter: np.ndarray | None = None,
) -> SampleGrid:
    """Sort the samples of ``data`` (n_channels, n_rows), and detect losses and duplicates.

    ``timestamps``, in seconds, and ``counter`` have shape (n_rows,). ``name`` is for messages.
    """
    if timestamps is not None:
        if counter is None and (regular_grid := _align_regular_samples(timestamps, nominal_sfreq)):
            return regular_grid
        timestamps = np.where(np.abs(timestamps) < _MAX_TIMESTAMP_S, timestamps, np.nan)
    rows = np.arange(data.shape[1])
    issues: list[Issue] = []
    if timestamps is not None and not _has_usable_resolution(timestamps):
        if len(rows) > (nominal_sfreq or 0):
            issues.append(Issue("coarse_timestamps"))
        timestamps = None
    if timestamps is None and nominal_sfreq is None:
        raise InputError(f"{name} does not declare its sampling rate. Give it as sfreq.")

    period = 1 / nominal_sfreq if nominal_sfreq else 0.0
    steps, tolerance, duplicate_count = np.ones(len(rows) - 1), np.inf, 0
    if timestamps is not None:
        rows = _select_valid_rows(timestamps, issues)
        counts = None if counter is None else counter[rows]
        is_duplicate, is_similar = _find_duplicate_rows(data[:, rows], timestamps[rows], counts)
        unique_times = timestamps[rows[~is_duplicate]]
        exact = _compute_exact_steps(unique_times, nominal_sfreq)
        # An excess of samples is attributed to duplicates first, and only then to the rate.
        if exact is None and period * (1 - RATE_TOLERANCE) > _compute_mean_period(unique_times):
            is_duplicate |= is_similar & (is_similar.mean() > RATE_TOLERANCE / 2)
        rows, duplicate_count = rows[~is_duplicate], int(is_duplicate.sum())
        if exact is not None:
            (steps, period), tolerance = exact, 2
        else:
            if len(resets := np.flatnonzero(np.diff(timestamps[rows]) < -MAX_DELAY_S)):
                count = resets[0] + 1
                issues.append(Issue("clock_reset", count=count, dropped_count=len(rows) - count))
                rows = rows[:count]
            period = period or _compute_mean_period(timestamps[rows])
            steps = _compute_arrival_steps(timestamps[rows], period)
            burst_size = len(rows) / _mask_burst_ends(timestamps[rows], period).sum()
            tolerance = burst_size + _JITTER_S / period
    if counter is not None:
        restart_gap = MAX_DELAY_S / period
        steps = compute_counter_steps(counter[rows].astype(float), steps, tolerance, restart_gap)
    grid = np.concatenate([[0], np.cumsum(steps)])
    remedy = "Check its sampling rate and timestamps."
    limits.check_limit(name, np.ptp(grid) * period, limits.MAX_DURATION_S, "seconds", remedy)
    positions, order = np.unique((grid - grid.min()).astype(np.int64), return_index=True)
    if duplicate_count := duplicate_count + len(rows) - len(order):
        issues.append(Issue("duplicate_samples", count=duplicate_count))
    if reordered_count := int((np.diff(order) < 0).sum()):
        issues.append(Issue("reordered_samples", count=reordered_count))
    rows = rows[order]

    sfreq, clock = nominal_sfreq or 1 / period, None
    if timestamps is not None:
        if measurement := _measure_sfreq(timestamps[rows], positions, period):
            sfreq = _resolve_sfreq(*measurement, nominal_sfreq, issues)
        # A long gap was measured in seconds, so its samples are counted at the final rate.
        steps = np.diff(positions)
        steps = np.where(steps * period > MAX_DELAY_S, np.ceil(steps * period * sfreq - 0.5), steps)
        positions = np.concatenate([[0], np.cumsum(steps.clip(1))]).astype(np.int64)
        clock = _fit_clock_mapping(timestamps[rows], positions, sfreq)
    return SampleGrid(rows, positions, sfreq, clock, issues + describe_gaps(positions, sfreq))


def _align_regular_samples(
    timestamps: np.ndarray, nominal_sfreq: float | None
) -> SampleGrid | None:
    """The fast path for exact, sorted timestamps with at most a few short gaps; else None."""
    limit = _MAX_TIMESTAMP_S
    if len(timestamps) < 2 or not -limit < timestamps.min() <= timestamps.max() < limit:
        return None
    steps = np.diff(timestamps)
    span = timestamps[-1] - timestamps[0]
    gaps = np.flatnonzero(steps > 1.5 * span / len(steps))
    lengths = steps[gaps]
    if span <= 0 or len(gaps) > 0.01 * len(steps) or (lengths > MAX_DELAY_S).any():
        return None
    steps[gaps] = period = (span - lengths.sum()) / (len(steps) - len(gaps))
    if not 1e-7 < period < 1:
        return None
    counts = np.rint(lengths / period)
    residuals = [steps.max() - period, steps.min() - period, *(lengths - counts * period)]
    jitter = np.abs(residuals).max()
    if jitter > _GRID_TOLERANCE * period or counts.sum() > len(steps):
        return None
    rows = positions = np.arange(len(timestamps))
    if len(gaps):
        lost = np.cumsum(np.r_[0, counts - 1]).astype(int)
        positions = rows + np.repeat(lost, np.diff(gaps, prepend=-1, append=len(steps)))
    issues: list[Issue] = []
    sfreq = _resolve_sfreq(positions[-1] / span, jitter / span, nominal_sfreq, issues)
    issues += describe_gaps(positions, sfreq) if len(gaps) else []
    clock = _fit_clock_mapping(timestamps, positions, sfreq)
    return SampleGrid(rows, positions, sfreq, clock, issues)


def describe_gaps(positions: np.ndarray, sfreq: float) -> list[Issue]:
    """Report the grid indices that are missing from the ascending ``positions``, if any."""
    lost = np.diff(positions) - 1
    if not lost.any():
        return []
    index = lost.argmax()
    longest = {"longest_s": lost[index] / sfreq, "onset_s": (positions[index] + 1) / sfreq}
    return [Issue("lost_samples", count=lost.sum(), gap_count=np.count_nonzero(lost), **longest)]


def _has_usable_resolution(timestamps: np.ndarray) -> bool:
    unique_times = np.unique(timestamps[np.isfinite(timestamps)])
    step = np.median(np.diff(unique_times)) if len(unique_times) > 1 else 0
    is_coarse = step >= 1 and 4 * len(unique_times) < len(timestamps)
    return bool(1e-7 < step < 1e9 and not is_coarse)


def _select_valid_rows(timestamps: np.ndarray, issues: list[Issue]) -> np.ndarray:
    """Return the rows whose timestamp is neither missing nor an isolated outlier."""
    rows = np.flatnonzero(np.isfinite(timestamps))
    if len(rows) > 4:
        order = rows[np.argsort(timestamps[rows], kind="stable")]
        steps = np.diff(timestamps[order])
        is_gap = np.r_[True, steps > max(MAX_DELAY_S, 100 * np.median(steps)), True]
        retained = np.sort(order[~(is_gap[:-1] & is_gap[1:])])
        rows = retained if len(np.unique(timestamps[retained])) > 1 else rows
    if dropped := len(timestamps) - len(rows):
        issues.append(Issue("invalid_timestamps", count=dropped))
    return rows


def _compute_exact_steps(
    timestamps: np.ndarray, nominal_sfreq: float | None
) -> tuple[np.ndarray, float] | None:
    """Return the periods between rows and the period, or None without a uniform grid."""
    order = np.argsort(timestamps, kind="stable")
    steps = np.diff(timestamps[order])
    positive_steps = steps[steps > 0]
    median_step = np.sort(positive_steps)[(len(positive_steps) - 1) // 2]
    period = positive_steps[np.abs(positive_steps - median_step) < 0.4 * median_step].mean()
    counts = np.rint(steps / period)
    is_off_grid = (np.abs(steps / period - counts) > _GRID_TOLERANCE) | (counts == 0)
    uneven = (steps > 0) & (counts < 8) & is_off_grid
    # Many equal timestamps indicate bursts or a coarse clock; duplicated rows are a minority.
    bursts = (np.diff(timestamps) == 0).mean() > 0.02 or len(positive_steps) < 0.7 * len(steps)
    # So do uniform timestamps that repeatedly advance far too slowly and then jump.
    if nominal_sfreq:
        bursts |= period * nominal_sfreq < 0.2
    else:
        bursts |= counts.mean() > 5 and (counts > 8).sum() > max(2, 0.002 * len(counts))
    if uneven.sum() > min(4, 0.01 * len(steps)) or bursts:
        return None
    grid = np.empty(len(timestamps))
    grid[order] = np.concatenate([[0], np.cumsum(counts)])
    return np.diff(grid), float(period)


def _find_duplicate_rows(
    data: np.ndarray, timestamps: np.ndarray, counter: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows that certainly, and that possibly, duplicate an earlier row."""
    # A projection with irrational weights, which differs wherever any channel differs.
    row_hashes = np.sqrt(np.arange(2, len(data) + 2)) @ np.nan_to_num(data, posinf=0, neginf=0)
    order = np.lexsort((timestamps, row_hashes))
    equal = np.diff(row_hashes[order]) == 0
    earlier, later = order[:-1][equal], order[1:][equal]
    same_time = timestamps[earlier] == timestamps[later]
    # A flat or saturated signal has many equal rows, and one or two channels have some by chance.
    group = np.cumsum(np.r_[0, ~equal])
    rare = np.bincount(group)[group[1:][equal]] <= 4
    rare &= timestamps[later] - timestamps[earlier] < MAX_DELAY_S
    varied = (len(data) > 2) & (np.ptp(data[:, later], axis=0) > 0)
    shared_times = len(np.unique(timestamps)) < 0.8 * (len(timestamps) - same_time.sum())
    is_duplicate = same_time & (varied | ~np.bool_(shared_times))
    if counter is not None:
        is_duplicate = (is_duplicate | (rare & varied)) & (counter[earlier] == counter[later])
    masks = np.zeros((2, len(timestamps)), dtype=bool)
    masks[0, later[is_duplicate]] = masks[1, later[same_time | rare]] = True
    if len(data) <= 2:  # A whole packet does not repeat by chance.
        run_counts = np.convolve(masks[1], np.ones(4, dtype=int))
        masks[1] &= np.convolve(run_counts == 4, np.ones(4, dtype=int), "valid") > 0
    return masks[0], masks[1]


def _compute_mean_period(timestamps: np.ndarray) -> float:
    steps = np.diff(timestamps)
    regular_steps = steps[steps < MAX_DELAY_S]
    return max(float(regular_steps.mean()), 1e-7) if len(regular_steps) else 1.0


def _mask_burst_ends(timestamps: np.ndarray, period: float) -> np.ndarray:
    """Return a mask of the last sample of each burst; all True if there are no bursts."""
    steps = np.diff(timestamps, append=np.inf)
    half_period = min(period, _compute_mean_period(timestamps)) / 2
    return (steps > half_period) | (np.median(steps) > half_period)


def _compute_arrival_steps(timestamps: np.ndarray, period: float) -> np.ndarray:
    """Return the periods between rows, counting a pause as a loss if its delay persists."""
    steps = np.ones(len(timestamps) - 1)
    lag = timestamps - timestamps[0] - period * np.arange(len(timestamps))
    window = int(min(max(MAX_DELAY_S / period, 4), len(timestamps)))
    min_lags = np.minimum.reduceat(lag, np.arange(0, len(lag), max(window // 2, 1)))
    noise = np.quantile(np.abs(np.diff(min_lags)), 0.25) if len(min_lags) > 4 else 0
    # Minimum lags that change by over 20 ms nearly every second indicate steady loss, not noise.
    tolerance = max(_JITTER_S, 1.5 * period, 10 * noise if noise < 0.02 else 0)
    pauses = np.flatnonzero(np.diff(lag) > tolerance)
    if len(pauses) > len(min_lags) / 2:  # Longer bursts have more jitter.
        tolerance = max(tolerance, np.median(np.diff(lag)[pauses]) / 3)
    if len(pauses):
        bounds = np.column_stack([pauses + 1, np.minimum(pauses + 1 + window, len(lag))]).ravel()
        delay = np.minimum.reduceat(np.append(lag, 0), bounds)[::2] - lag[pauses]
        # Near the end, a delay cannot be shown to persist, so only a long pause counts.
        threshold = np.where(len(lag) - pauses < window / 2, MAX_DELAY_S / 2, tolerance)
        lost = np.rint(delay / period)
        # Packets are lost whole, which corrects a sample or two of jitter.
        burst_ends = np.flatnonzero(_mask_burst_ends(timestamps, period))
        packet_size = int(np.median(np.diff(burst_ends, prepend=-1)))
        rounded = np.rint(lost / packet_size) * packet_size
        lost = np.where(abs(lost - rounded) <= 2, rounded, lost)
        steps[pauses] += np.where(delay > threshold, lost, 0)
    return steps


def _measure_sfreq(
    timestamps: np.ndarray, positions: np.ndarray, period: float
) -> tuple[float, float] | None:
    """Return the sampling rate of the runs between pauses and its relative uncertainty, if any."""
    # The samples of a burst have nearly one timestamp, which is correct for the last.
    ends = _mask_burst_ends(timestamps, period)
    pauses = np.r_[0, np.cumsum(np.diff(positions) * period >= MAX_DELAY_S + period)]
    steps, sample_steps = np.diff(timestamps[ends]), np.diff(positions[ends])
    is_continuous = np.diff(pauses[ends]) == 0
    span = steps[is_continuous].sum()
    if span < 1e-7:
        return None
    measured = float(sample_steps[is_continuous].sum() / span)
    # Each run between pauses can be off by the jitter at its ends.
    jitter = np.abs(steps - sample_steps / measured)[is_continuous].max()
    return measured, float(jitter * (pauses[-1] + 1) / span)


def _resolve_sfreq(
    measured: float, uncertainty: float, nominal_sfreq: float | None, issues: list[Issue]
) -> float:
    """Return the nominal rate, or else the nearest integer, unless ``measured`` rules it out."""
    expected = nominal_sfreq or round(measured)
    tolerance = uncertainty + (RATE_TOLERANCE if nominal_sfreq else 0.001)
    if abs(measured - expected) <= expected * tolerance:
        return float(expected)
    if nominal_sfreq:
        issues.append(Issue("sfreq_mismatch", measured_hz=measured, nominal_hz=nominal_sfreq))
    return float(measured)


def _fit_clock_mapping(timestamps: np.ndarray, positions: np.ndarray, sfreq: float) -> ClockMapping:
    """Map timestamps to grid time, tracking their drift in bins of 1 s (5 s for bursts)."""
    seconds = positions / sfreq
    lag = timestamps - timestamps[0]
    lag -= seconds
    bursts = len(timestamps) > 1 and np.median(np.diff(timestamps[:20_000])) < 0.5 / sfreq
    bin_edges = np.arange(0, seconds[-1] + 1e-9, 5 if bursts else 1)
    bin_starts = np.unique(np.searchsorted(seconds, bin_edges))
    bin_starts = bin_starts[bin_starts < len(seconds)]
    counts = np.diff(bin_starts, append=len(lag))
    bin_centres = np.add.reduceat(seconds, bin_starts) / counts
    # In a burst, the sample with the lowest latency has the most accurate timestamp.
    reduce = np.minimum if bursts else np.add
    lags = reduce.reduceat(lag, bin_starts) / (1 if bursts else counts)
    full = counts >= min(float(counts.max()), sfreq * (1 if bursts else 0.25))
    source = timestamps[0] + np.maximum.accumulate((bin_centres + lags)[full])
    return ClockMapping(source, bin_centres[full])
