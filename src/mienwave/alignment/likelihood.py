"""The log likelihood ratio of a clock offset, given the blink times of a video and an EEG.

At the true offset, a fraction ``p`` of the video's blinks lie near an EEG blink, at distances with
density ``k``. At a wrong offset, the EEG's blinks are a Poisson process of rate ``r``. A blink at
distance ``d`` therefore contributes ``log(1 - p + p k(d) / r)``, and the contributions add.
"""

import numpy as np
from scipy.special import logsumexp

from mienwave.face.blinks import BlinkTimes

#: The standard deviation between eyelid closure and EEG peak, for clear and for noisy blinks.
JITTER_S, WIDE_JITTER_S = 0.025, 0.06
#: The maximum distance between the two detections of one blink.
MATCH_TOLERANCE_S = 0.12
#: The expected fraction of one signal's blinks that the other contains.
MATCH_PROBABILITY = 0.75
#: The drift's Gaussian mixture prior, as (standard deviation, weight), for: two crystal clocks;
#: 29.97 fps stored as 30; a webcam that a script stored at its nominal rate.
DRIFT_PRIOR = ((100e-6, 0.85), (1000e-6, 0.12), (0.02, 0.03))

_WIDE_JITTER_FRACTION = 0.3  # The mixture weight of noisy blinks.
_RATE_RADIUS_S = 15.0  # Blinks occur in bursts, so their rate is also estimated within this radius.


class BlinkLikelihood:
    """Scores the predicted EEG times of video blinks. ``eeg`` must have at least one blink."""

    def __init__(self, video: BlinkTimes, eeg: BlinkTimes) -> None:
        self.video, self.eeg = video, eeg
        video_rate, eeg_rate = (
            max(len(blinks.time), 1) / max(blinks.valid_duration_s, 1.0) for blinks in (video, eeg)
        )
        self._match_probability = MATCH_PROBABILITY * np.clip(eeg_rate / video_rate, 0.4, 1)
        self._midpoints = (eeg.time[1:] + eeg.time[:-1]) / 2
        bounds = np.searchsorted(eeg.time, eeg.time[:, None] + (-_RATE_RADIUS_S, _RATE_RADIUS_S))
        self._rates = np.maximum((np.diff(bounds)[:, 0] - 1) / (2 * _RATE_RADIUS_S), eeg_rate)
        #: Subtracted per matched blink, because regular blinks also coincide by chance.
        self.regularity_penalty = min(map(_compute_regularity, (video.time, eeg.time)))

    def find_nearest(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the EEG blink nearest to each of ``times``."""
        return np.searchsorted(self._midpoints, times)

    def __call__(self, times: np.ndarray) -> np.ndarray:
        """Return each time's log likelihood ratio, which is zero where the EEG has no signal."""
        rows = self.find_nearest(times)
        distance = times - self.eeg.time[rows]
        density = (1 - _WIDE_JITTER_FRACTION) * _compute_normal_pdf(distance, JITTER_S)
        density += _WIDE_JITTER_FRACTION * _compute_normal_pdf(distance, WIDE_JITTER_S)
        ratio = 1 - self._match_probability + self._match_probability * density / self._rates[rows]
        return np.where(self.eeg.is_valid(times), np.log(ratio), 0.0)


def _compute_normal_pdf(values: np.ndarray, std: float) -> np.ndarray:
    return np.exp(-0.5 * np.minimum((values / std) ** 2, 100)) / (std * np.sqrt(2 * np.pi))


def _compute_regularity(times: np.ndarray) -> float:
    """Return the entropy deficit of the intervals relative to a Poisson process, in nats.

    For log-normal intervals with scale s, it is ``1 + s²/2 - log(s sqrt(2 pi e))``.
    """
    if len(times) < 3:
        return 0.0
    log_intervals = np.log(np.diff(times).clip(1e-3))
    std = np.clip(1.4826 * np.median(np.abs(log_intervals - np.median(log_intervals))), 0.005, 1)
    return float(1 + std**2 / 2 - np.log(std * np.sqrt(2 * np.pi * np.exp(1))))


def estimate_drift(sxy: float, sxx: float, residual_std: float) -> tuple[float, float, float]:
    """Estimate the slope of offset over time under ``DRIFT_PRIOR``.

    ``sxy`` and ``sxx`` sum the centred times multiplied by the offsets and by themselves. Return
    the posterior mean, the posterior standard deviation, and the log Occam factor to subtract from
    a log likelihood ratio.
    """
    prior_stds, priors = np.array(DRIFT_PRIOR).T
    slope_score, precision = sxy / residual_std**2, sxx / residual_std**2
    variances = 1 / (precision + prior_stds**-2)
    means = slope_score * variances
    log_weights = np.log(priors * np.sqrt(variances) / prior_stds) + means**2 / variances / 2
    log_marginal = logsumexp(log_weights)
    weights = np.exp(log_weights - log_marginal)
    drift = weights @ means
    drift_std = np.sqrt(weights @ (variances + (means - drift) ** 2))
    cost = slope_score * drift - precision * drift**2 / 2 - log_marginal
    return float(drift), float(drift_std), max(float(cost), 0.0)
