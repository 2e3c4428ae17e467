"""Count the samples between rows from a headset's wrapping packet counter."""

import numpy as np

#: A counter is used only if it increases by its median stride in this fraction of the rows.
_MIN_REGULAR_FRACTION = 0.8
#: A larger backward step is not a duplicate packet, but the loss of most of a cycle.
_MAX_PACKET_SAMPLES = 16


def compute_counter_steps(
    counter: np.ndarray, timestamp_steps: np.ndarray, tolerance: float, restart_gap: float
) -> np.ndarray:
    """Return the number of samples from each row to the next; timestamps resolve wraparounds.

    ``counter`` (n_rows,) may number each sample, every second one, or packets of several. Where it
    is uninformative, ``timestamp_steps`` (n_rows - 1,) are returned. ``tolerance`` is their maximum
    error, and ``restart_gap`` the pause after which a stream may have restarted, both in samples.
    """
    counter = _expand_packet_counter(counter)
    change = np.diff(counter)
    is_valid = np.isfinite(change)
    stride = np.median(change[is_valid]) if is_valid.any() else 0
    if stride not in (1, 2) or (change == stride).mean() < _MIN_REGULAR_FRACTION:
        return timestamp_steps
    steps = change / stride
    # A wraparound drops by most of the counter's range, a duplicate packet by little.
    span = np.ptp(np.nanquantile(counter, [0.01, 0.99]))
    wraps = np.flatnonzero((change < -max(8 * stride, span / 2)) & (timestamp_steps < restart_gap))
    if len(wraps):
        # At some wraparounds, the highest or the lowest values were lost.
        high = np.quantile(counter[wraps], 0.75, method="higher")
        low = np.quantile(counter[wraps + 1], 0.25, method="lower")
        low = np.nanmin(counter) if len(wraps) < 4 else low
        modulus = max((high - low) // stride + 1, 1)
        steps += modulus * np.rint((timestamp_steps - steps) / modulus)
        steps[(steps < -max(modulus / 8, _MAX_PACKET_SAMPLES)) & (timestamp_steps > 0)] += modulus
        # A Ganglion starts with a 0 that is not part of its cycle.
        is_valid &= (counter[:-1] >= low) & (counter[1:] >= low)
    else:
        low = np.nanmin(counter)
        is_valid &= timestamp_steps - steps <= max(tolerance, 128)
    # A restarted stream resets its counter.
    is_mismatch = (timestamp_steps > restart_gap) | (abs(steps - timestamp_steps) > tolerance)
    is_restart = (counter[1:] <= low) & (timestamp_steps > 1) & is_mismatch
    return np.where(is_valid & ~is_restart, np.rint(steps), timestamp_steps)


def _expand_packet_counter(counter: np.ndarray) -> np.ndarray:
    """Convert a per-packet counter, such as a Ganglion's (two samples), to a per-sample one."""
    starts = np.flatnonzero(np.diff(counter, prepend=np.nan) != 0)
    lengths = np.diff(starts, append=len(counter))
    packet_size = int(np.median(lengths))
    if packet_size < 2 or len(starts) < 4:
        return counter
    # A short packet after a jump, or after another short packet, has lost its first samples.
    jumped = np.diff(counter[starts], prepend=np.nan) != 1
    jumped[1:] |= lengths[:-1] < packet_size
    missing = np.where(jumped, np.maximum(packet_size - lengths, 0), 0)
    offsets = np.arange(len(counter)) - np.repeat(starts - missing, lengths)
    return counter * packet_size + offsets % packet_size
