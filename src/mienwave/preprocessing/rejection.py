"""Detect EEG windows with gaps, flat lines or clipping, and reject or down-weight artifacts."""

import numpy as np

#: Hashable (name, (low, high)) pairs, with edges in Hz.
type BandEdges = tuple[tuple[str, tuple[float, float]], ...]

#: The maximum RMS at 1-50 Hz, in µV: about 140 µV peak to peak for a sine, and 250 for noise.
REJECT_UV = 50.0
#: Frequency ranges in Hz, and the maximum ratio to a channel's median power in each. Background EEG
#: exceeds 6 in under 0.1% of windows. The full range has a higher limit because alpha fluctuates.
MAX_MEDIAN_RATIOS = (((1, 7), 6), ((21, 50), 6), ((1, 50), 10))
_MIN_ARTIFACT_UV2 = 50.0  # Less (7 µV RMS) is no artifact, even on a low-amplitude channel.
_BLOCK_COUNT = 8  # A window is flat if one of this many equal blocks is constant.
_MIN_BLOCK_SIZE = 12  # Shorter constant runs can result from coarse quantization.
_FLAT_UV2 = 1e-6  # Less power is rounding error.


def is_flat(windows: np.ndarray) -> np.ndarray:
    """Return a mask of the windows (last axis) with a constant block: a flat line or clipping."""
    length = windows.shape[-1]
    size = min(max(length // _BLOCK_COUNT, _MIN_BLOCK_SIZE), 64, length)
    blocks = windows[..., : length - length % size].reshape(*windows.shape[:-1], -1, size)
    constant = blocks[..., 0] == blocks[..., -1]
    if not constant.any():
        return np.zeros(windows.shape[:-1], dtype=bool)
    candidates = blocks[constant]
    constant[constant] = (candidates == candidates[:, :1]).all(axis=1)
    return constant.any(axis=-1)


def has_power(power: np.ndarray) -> np.ndarray:
    """Return a mask of the powers (µV²) that are finite and above rounding error."""
    return (power > _FLAT_UV2) & (power < np.inf)


def is_usable(windows: np.ndarray) -> np.ndarray:
    """Return a mask of the windows (µV, last axis) with no gap, flat line or clipping."""
    with np.errstate(invalid="ignore", over="ignore"):
        return has_power(windows.var(axis=-1)) & ~is_flat(windows)


def compute_artifact_threshold(
    power: np.ndarray, max_ratio: float, *, lower_median: bool = True
) -> np.ndarray:
    """Return ``max_ratio`` times each channel's median power: the basis of every artifact rule.

    ``power`` has shape (n_windows, n_channels), with NaN where unusable. With ``lower_median``, the
    lower of two windows sets the level, so an artifact in the other is still detected.
    """
    ordered, channels = np.sort(power, axis=0), np.arange(power.shape[1])  # NaN sorts last.
    counts = np.isfinite(power).sum(axis=0)
    median = ordered[np.maximum(counts - 1, 0) // 2, channels]
    return max_ratio * (median if lower_median else (median + ordered[counts // 2, channels]) / 2)


def compute_artifact_weights(power: np.ndarray, max_ratio: float) -> np.ndarray:
    """Return ``min(threshold / power, 1)²``, shaped like ``power``, and 0 where that is NaN."""
    return np.nan_to_num(np.minimum(compute_artifact_threshold(power, max_ratio) / power, 1) ** 2)


def detect_artifacts(power: np.ndarray, bands: BandEdges, reject: float = REJECT_UV) -> np.ndarray:
    """Return a mask, shape (n_windows, n_channels), of blinks, movements and muscle bursts.

    ``power`` is one trial's, in µV², shape (n_windows, n_channels, len(bands)). Use a narrow taper,
    or artifacts near a window's edges are attenuated. ``reject`` is the maximum RMS in µV. The mask
    is False where ``power`` is NaN.
    """

    def sum_bands(low: float, high: float) -> np.ndarray:
        selected = [low <= start and stop <= high for _, (start, stop) in bands]
        return np.where(np.isnan(power[..., 0]), np.nan, np.nansum(power[..., selected], axis=-1))

    is_artifact = sum_bands(1, 50) > reject**2
    for edges, max_ratio in MAX_MEDIAN_RATIOS if len(power) else ():
        range_power = sum_bands(*edges)
        threshold = compute_artifact_threshold(range_power, max_ratio)
        is_artifact |= range_power > np.maximum(threshold, _MIN_ARTIFACT_UV2)
    return is_artifact


def describe_artifact_rejection(reject: float) -> str:
    limits = (f"{ratio} times at {low}-{high} Hz" for (low, high), ratio in MAX_MEDIAN_RATIOS)
    return (
        "A channel's window was rejected for a gap, a flat line or clipping, for a root mean "
        f"square above {reject:g} µV, or for power above its median in that trial "
        f"({', '.join(limits)})."
    )
