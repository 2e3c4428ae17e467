"""Define the samples and hypothesis tests of a contrast analysis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from mienwave.stats import linear_models as models
from mienwave.stats.multiple_comparisons import compute_min_p_value, correct_p_values

#: The value of the column ``a`` for the omnibus test.
ALL_CONDITIONS = "all conditions"
CONTRAST_COLUMNS = (
    *("measure", "a", "b", "difference", "low", "high", "effect_size", "p_value", "p_corrected"),
    *("n_people", "n_units", "test", "statistic", "df_conditions", "df", "effect"),
)


class Contrast(NamedTuple):
    """Condition ``a`` minus ``b``. If ``b`` is empty, ``a`` is a rating or ``ALL_CONDITIONS``."""

    a: str
    b: str
    name: str
    test: models.HypothesisTest


@dataclass(frozen=True)
class ContrastDesign:
    """The assignment of trials to samples and conditions.

    A sample is a subject, or in a single-subject study a block of trials.
    """

    by: str  # The name of the label column.
    trials: pd.DataFrame  # The columns subject, sample and label, by trial index.
    conditions: tuple[str, ...]  # In the order of the contrasts; empty for a rating.
    within: bool  # Whether the label varies within samples, rather than between them.
    misassigned_trials: tuple[int, ...]  # Excluded: their label is not their sample's group.

    @classmethod
    def from_trials(cls, by: str, trials: pd.DataFrame, conditions: tuple[str, ...]) -> Self:
        """Infer the design: within samples if at least half of them have two or more labels.

        ``trials`` has the columns ``subject``, ``label`` and, with a single subject, ``block``.

        >>> trials = pd.DataFrame({"subject": list("aabb"), "label": ["sad", "calm"] * 2})
        >>> ContrastDesign.from_trials("emotion", trials, ("sad", "calm")).within
        True
        """
        is_single_subject = trials["subject"].nunique() == 1
        trials = trials.assign(sample=trials["block" if is_single_subject else "subject"])
        labels = trials.groupby("sample")["label"]
        within = bool((labels.nunique() > 1).mean() >= 0.5)
        # Blocks are split where a rating changes, so it has little variance within them.
        within &= bool(conditions) or not is_single_subject
        misassigned = pd.Series(False, trials.index)
        if conditions and not within:
            misassigned = trials["label"] != labels.transform(lambda group: group.mode()[0])
        retained = trials.loc[~misassigned, ["subject", "sample", "label"]]
        present = tuple(name for name in conditions if (retained["label"] == name).any())
        return cls(by, retained, present, within, tuple(trials.index[misassigned]))

    @cached_property
    def samples(self) -> pd.Index:
        return pd.Index(self.trials["sample"].unique())

    @cached_property
    def n_subjects(self) -> int:
        return self.trials["subject"].nunique()

    @cached_property
    def sample_labels(self) -> np.ndarray:
        """Each sample's mean rating, or the index in ``conditions`` of its first label."""
        labels = self.trials.groupby("sample", sort=False)["label"]
        if self.conditions:
            return pd.Index(self.conditions).get_indexer(labels.first())
        return labels.mean().to_numpy(dtype=float)

    @cached_property
    def _cell_indicators(self) -> csr_array:
        """The membership matrix, of shape (n_samples * n_conditions, n_trials)."""
        n_conditions, n_trials = len(self.conditions) or 1, len(self.trials)
        cells = self.samples.get_indexer(pd.Index(self.trials["sample"])) * n_conditions
        if self.conditions:
            cells += pd.Index(self.conditions).get_indexer(pd.Index(self.trials["label"]))
        shape = (len(self.samples) * n_conditions, n_trials)
        return csr_array((np.ones(n_trials), (cells, np.arange(n_trials))), shape)

    def compute_means(self, values: pd.DataFrame) -> np.ndarray:
        """Average trials into (n_samples, n_conditions, n_measures). A rating is one condition."""
        rows, indicators = values.loc[self.trials.index].to_numpy(float), self._cell_indicators
        present = np.isfinite(rows)
        with np.errstate(invalid="ignore"):
            means = (indicators @ np.where(present, rows, 0)) / (indicators @ present)
        # Measures are float32. Rounding to that precision gives equal values equal means.
        means = means.astype(np.float32).astype(float)
        return means.reshape(len(self.samples), len(self.conditions) or 1, values.shape[1])

    def compute_slopes(self, values: pd.DataFrame) -> np.ndarray:
        """Return each sample's least-squares slope on the rating, as (n_samples, n_measures)."""
        rows, sample = values.loc[self.trials.index].astype(float), self.trials["sample"]
        ratings = rows.notna().mul(self.trials["label"].astype(float), axis=0).where(rows.notna())

        def center_by_sample(table: pd.DataFrame) -> pd.DataFrame:
            # The shift makes a constant column exactly zero.
            shifted = table - table.groupby(sample).transform("first")
            return shifted - shifted.groupby(sample).transform("mean")

        x, y = center_by_sample(ratings), center_by_sample(rows)
        products, squares = ((x * factor).groupby(sample, sort=False).sum() for factor in (y, x))
        return (products / squares.where(squares > 0)).to_numpy()

    def build_contrasts(self, values: pd.DataFrame) -> list[Contrast]:
        """Return all tests of ``values``. The first one covers all conditions."""
        if self.conditions:
            return list(self._iter_condition_contrasts(self.compute_means(values)))
        if self.within:
            slopes = self.compute_slopes(values)
            return [Contrast(self.by, "", "t of slopes", models.OneSampleTTest(slopes))]
        test = models.RegressionTest(self.compute_means(values)[:, 0], self.sample_labels)
        return [Contrast(self.by, "", test.name, test)]

    def _iter_condition_contrasts(self, means: np.ndarray) -> Iterator[Contrast]:
        groups = self.sample_labels
        sample_means = means[np.arange(len(means)), groups]
        if len(self.conditions) > 2:
            omnibus: models.HypothesisTest = models.WelchAnova(sample_means, groups)
            if self.within:
                omnibus = models.RepeatedMeasuresAnova(means)
            yield Contrast(ALL_CONDITIONS, "", omnibus.name, omnibus)
        for (i, a), (j, b) in combinations(enumerate(self.conditions), 2):
            if self.within:
                yield Contrast(a, b, "paired t", models.OneSampleTTest(means[:, i] - means[:, j]))
            else:
                in_pair = np.isin(groups, (i, j))
                test = models.WelchTTest(sample_means[in_pair], (groups[in_pair] == j).astype(int))
                yield Contrast(a, b, test.name, test)

    def compute_min_p_value(self, values: pd.DataFrame) -> float:
        """Return the smallest corrected p-value that this number of samples allows."""
        return min(compute_min_p_value(contrast.test) for contrast in self.build_contrasts(values))

    def run_tests(self, values: pd.DataFrame, permutations: int = 0, seed: int = 0) -> pd.DataFrame:
        """Test each column of ``values`` (trials by measures); return the ``contrasts.csv`` table.

        ``p_corrected`` covers all measures and contrasts. It is NaN if ``permutations`` is 0.
        """
        contrasts = self.build_contrasts(values)
        table = pd.concat(
            pd.DataFrame(test.compute_summary()).assign(
                measure=values.columns, a=a, b=b, test=name, effect=test.effect_size_name
            )
            for a, b, name, test in contrasts
        ).rename(columns={"n": "n_units"})
        if permutations:
            corrected = correct_p_values([c.test for c in contrasts], permutations, seed)
            table["p_corrected"] = np.maximum(corrected.ravel(), table["p_value"].to_numpy())
        table["n_people"] = table["n_units"].clip(upper=self.n_subjects)
        return table.sort_index(kind="stable", ignore_index=True).reindex(columns=CONTRAST_COLUMNS)
