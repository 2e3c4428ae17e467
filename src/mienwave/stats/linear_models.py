"""t tests, ANOVA and regression, vectorised over measures and permutations.

The first axis of ``values`` is the sample, usually a subject, and the last is the measure. NaN is
missing, and an untestable measure gives NaN. A permutation is a row of signs or labels, so a batch
of them costs one matrix product. SciPy's tests would loop over the measures that contain NaN; the
test suite compares every statistic here with SciPy's or MNE's.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

type ResultColumns = dict[str, np.ndarray]

#: A variance below this fraction of the total is rounding error. The floor keeps t and F finite.
_MIN_VARIANCE = 1e-12


@dataclass(frozen=True)
class HypothesisTest(ABC):
    """One null hypothesis, tested for every measure.

    ``labels``, of shape (n_samples,), are permuted. Without them, each sample's sign is flipped.
    """

    values: np.ndarray
    labels: np.ndarray | None = None

    name, effect_size_name = "", ""
    signed = True  # Whether the statistic is t rather than F.

    @cached_property
    def _n(self) -> np.ndarray:
        return np.isfinite(self.values).sum(axis=0)

    @cached_property
    @abstractmethod
    def df(self) -> tuple[np.ndarray, np.ndarray]:
        """Both degrees of freedom of F or t² for each measure, invariant under permutation."""

    @abstractmethod
    def compute_statistic(self, permutations: np.ndarray) -> np.ndarray:
        """Map signs or labels (n_permutations, n_samples) to (n_permutations, n_measures)."""

    @abstractmethod
    def compute_summary(self) -> ResultColumns:
        """Return the columns of ``contrasts.csv`` for the observed data."""


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with NaN where ``denominator`` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _convert_r_to_t(r: np.ndarray, df: np.ndarray) -> np.ndarray:
    return r * np.sqrt(df / np.maximum(1 - r**2, _MIN_VARIANCE))


def _summarize_t_test(
    estimate: np.ndarray, t: np.ndarray, std_error: np.ndarray, df: np.ndarray
) -> ResultColumns:
    margin = stdtrit(df, 0.975) * std_error
    interval = {"difference": estimate, "low": estimate - margin, "high": estimate + margin}
    return interval | {"statistic": t, "df": df, "p_value": 2 * stdtr(df, -np.abs(t))}


def _summarize_f_test(f: np.ndarray, df1: np.ndarray, df2: np.ndarray) -> ResultColumns:
    return {"df_conditions": df1, "df": df2, "statistic": f, "p_value": fdtrc(df1, df2, f)}


class OneSampleTTest(HypothesisTest):
    """Test for a mean of zero in differences or slopes, of shape (n_samples, n_measures).

    With signs s, t = r sqrt((n - 1) / (1 - r²)), where r = Σ s x / sqrt(n Σ x²); dz = t / sqrt(n).
    """

    name, effect_size_name = "one-sample t", "dz"

    @cached_property
    def _normalized(self) -> np.ndarray:
        filled = np.nan_to_num(self.values)
        return _divide_or_nan(filled, np.sqrt(self._n * np.square(filled).sum(axis=0)))

    @cached_property
    def df(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(len(self._n)), np.where(self._n > 1, self._n - 1, np.nan)

    def compute_statistic(self, permutations: np.ndarray) -> np.ndarray:
        return _convert_r_to_t(permutations @ self._normalized, self.df[1])

    def compute_summary(self) -> ResultColumns:
        n, df = self._n, self.df[1]
        mean = _divide_or_nan(np.nansum(self.values, axis=0), n)
        (t,) = self.compute_statistic(np.ones((1, len(self.values))))
        residual_ss = np.nansum(np.square(self.values - mean), axis=0)
        summary = _summarize_t_test(mean, t, np.sqrt(_divide_or_nan(residual_ss, n * df)), df)
        return summary | {"effect_size": _divide_or_nan(t, np.sqrt(n)), "n": n}


class RepeatedMeasuresAnova(HypothesisTest):
    """One-way within-subject ANOVA of values of shape (n_samples, n_conditions, n_measures).

    Only complete samples count. With x centred within each sample and signs s,
    F = (n - 1) η² / (1 - η²), where partial η² = Σ_c (Σ_i s_i x_ic)² / (n Σ x²). The first degrees
    of freedom are tr(S)² / tr(S²) for the scatter matrix S (Greenhouse and Geisser 1959).
    """

    name, effect_size_name = "repeated-measures ANOVA", "partial eta squared"
    signed = False

    @cached_property
    def _centered(self) -> tuple[np.ndarray, np.ndarray]:
        """The deviations from each sample's mean, and the mask of complete samples."""
        shifted = self.values - self.values[:, :1]  # Equal values must give exactly zero.
        centered = shifted - shifted.mean(axis=1, keepdims=True)
        return np.nan_to_num(centered), np.isfinite(centered[:, :1])

    @cached_property
    def _n(self) -> np.ndarray:
        return self._centered[1].sum(axis=(0, 1))

    def _compute_corrected_df(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scatter = np.einsum("uam,ubm->abm", deviations, deviations)
        df1 = _divide_or_nan(np.trace(scatter) ** 2, np.square(scatter).sum(axis=(0, 1)))
        df1 = np.nan_to_num(df1, nan=1)
        return df1, df1 * np.where(self._n > 1, self._n - 1, np.nan)

    @cached_property
    def df(self) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_corrected_df(self._centered[0])

    def compute_statistic(self, permutations: np.ndarray) -> np.ndarray:
        centered, n = self._centered[0], self._n
        effect_ss = np.square(np.tensordot(permutations, centered, axes=1)).sum(axis=1)
        explained = _divide_or_nan(effect_ss, n * np.square(centered).sum(axis=(0, 1)))
        return np.where(n > 1, n - 1, np.nan) * explained / np.maximum(1 - explained, _MIN_VARIANCE)

    def compute_summary(self) -> ResultColumns:
        (centered, is_complete), n = self._centered, self._n
        (f,) = self.compute_statistic(np.ones((1, len(centered))))
        residuals = (centered - centered.sum(axis=0) / np.maximum(n, 1)) * is_complete
        summary = _summarize_f_test(f, *self._compute_corrected_df(residuals))
        return summary | {"effect_size": f / (f + n - 1), "n": n}


@dataclass(frozen=True)
class _LabelPermutationTest(HypothesisTest):
    """A test of ``values``, of shape (n_samples, n_measures), against one label per sample."""

    labels: np.ndarray

    @cached_property
    def _standardized(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The z scores (zero where missing), the mask of finite values, and the SD."""
        shifted = self.values - np.fmax.reduce(self.values, axis=0, initial=-np.inf)
        centered = np.nan_to_num(shifted - _divide_or_nan(np.nansum(shifted, axis=0), self._n))
        scale = np.sqrt(_divide_or_nan(np.square(centered).sum(axis=0), self._n))
        return _divide_or_nan(centered, scale), np.isfinite(self.values).astype(float), scale

    @cached_property
    def df(self) -> tuple[np.ndarray, np.ndarray]:
        n, k = self._n, 2 if self.signed else len(np.unique(self.labels))
        return np.full(len(n), k - 1.0), np.where(n > k, n - k, np.nan)

    def _compute_moments(self, permutations: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return group sizes, means and variances, each (n_groups, n_permutations, n_measures)."""
        scores, present, _ = self._standardized
        members = np.equal.outer(np.unique(self.labels), permutations).astype(float)
        n = members @ present
        mean = _divide_or_nan(members @ scores, n)
        variance = _divide_or_nan(members @ scores**2 - n * mean**2, n - 1)
        return n, mean, np.maximum(variance, _MIN_VARIANCE)


class WelchTTest(_LabelPermutationTest):
    """Compare the samples labelled 0 with those labelled 1 (Welch 1947).

    t = (m0 - m1) / sqrt(v0 / n0 + v1 / n1), with Welch-Satterthwaite degrees of freedom. Cohen's d
    uses the pooled standard deviation.
    """

    name, effect_size_name = "Welch t", "d"

    def compute_statistic(self, permutations: np.ndarray) -> np.ndarray:
        n, mean, variance = self._compute_moments(permutations)
        return (mean[0] - mean[1]) / np.sqrt(_divide_or_nan(variance, n).sum(axis=0))

    def compute_summary(self) -> ResultColumns:
        n, mean, variance = (moment[:, 0] for moment in self._compute_moments(self.labels[None]))
        difference, squared_errors = mean[0] - mean[1], _divide_or_nan(variance, n)
        std_error, scale = np.sqrt(squared_errors.sum(axis=0)), self._standardized[2]
        df = std_error**4 / _divide_or_nan(squared_errors**2, n - 1).sum(axis=0)
        pooled_std = np.sqrt(((n - 1) * variance).sum(axis=0) / self.df[1])
        t = difference / std_error
        summary = _summarize_t_test(difference * scale, t, std_error * scale, df)
        return summary | {"effect_size": difference / pooled_std, "n": self._n}


class WelchAnova(_LabelPermutationTest):
    """One-way ANOVA of k groups with unequal variances (Welch 1951).

    With weights w = n / v, their weighted mean M and c = Σ (1 - w / Σw)² / (n - 1) / (k² - 1),
    F = Σ w (m - M)² / (k - 1) / (1 + 2 (k - 2) c), on k - 1 and 1 / (3 c) degrees of freedom.
    """

    name, effect_size_name = "Welch ANOVA", "eta squared"
    signed = False

    def _compute_f_and_df(self, permutations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, mean, variance = self._compute_moments(permutations)
        k, weights = len(n), n / variance
        fractions = weights / weights.sum(axis=0)
        between = (weights * np.square(mean - (fractions * mean).sum(axis=0))).sum(axis=0) / (k - 1)
        correction = _divide_or_nan(np.square(1 - fractions), n - 1).sum(axis=0) / (k**2 - 1)
        return between / (1 + 2 * (k - 2) * correction), 1 / (3 * correction)

    def compute_statistic(self, permutations: np.ndarray) -> np.ndarray:
        return self._compute_f_and_df(permutations)[0]

    def compute_summary(self) -> ResultColumns:
        (f,), (df,) = self._compute_f_and_df(self.labels[None])
        n, mean, _ = self._compute_moments(self.labels[None])
        explained = _divide_or_nan((n * mean**2).sum(axis=(0, 1)), self._n)
        return _summarize_f_test(f, self.df[0], df) | {"effect_size": explained, "n": self._n}


class RegressionTest(_LabelPermutationTest):
    """Regress the values on ``labels``, which are ratings: t = r sqrt((n - 2) / (1 - r²))."""

    name, effect_size_name = "regression", "r"

    def _compute_correlation(self, permutations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return Pearson's r, and the SD of the ratings of the samples that have a value."""
        (scores, present, _), n = self._standardized, self._n
        ratings = permutations - self.labels.mean()
        mean = _divide_or_nan(ratings @ present, n)
        variance = _divide_or_nan(ratings**2 @ present, n) - mean**2
        is_variable = variance > _MIN_VARIANCE * np.square(self.labels).mean()
        std = np.sqrt(np.where(is_variable, variance, np.nan))
        return _divide_or_nan(ratings @ scores, n * std), std

    def compute_statistic(self, permutations: np.ndarray) -> np.ndarray:
        return _convert_r_to_t(self._compute_correlation(permutations)[0], self.df[1])

    def compute_summary(self) -> ResultColumns:
        (r,), (std,) = self._compute_correlation(self.labels[None])
        scale, df = self._standardized[2] / std, self.df[1]
        std_error = scale * np.sqrt(np.maximum(1 - r**2, 0) / df)
        summary = _summarize_t_test(r * scale, _convert_r_to_t(r, df), std_error, df)
        return summary | {"effect_size": r, "n": self._n}
