"""Measure recording quality by trial, and test whether it is confounded with the class.

A classifier learns any difference between classes. If one class was recorded with more line noise
or more lost frames, it can score above chance without any emotional signal.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mienwave.evaluation.labeled_study import LabeledStudy
from mienwave.issues import Issue
from mienwave.stats.permutation import compute_max_statistic_p_values, iter_permutations
from mienwave.study.trials import Study, get_signal_name
from mienwave.text import SIGNIFICANCE_LEVEL

_N_PERMUTATIONS = 1000
# Smaller differences between class means cannot explain a score, however significant they are.
_MIN_SIGNAL_LOSS_DIFFERENCE = 0.05
_MIN_RATE_DIFFERENCE = 0.25
_MIN_LINE_NOISE_UV = 5.0


@dataclass(frozen=True)
class ConfoundCandidate:
    """A nuisance variable. Candidates that differ only in ``channel`` are reported as one issue."""

    code: str  # Of an issue whose message comes from ``make_confound_template``.
    values: pd.Series  # By trial index. The value of an absent trial is unknown.
    min_difference: float  # The smallest difference between two class means that is reported.
    details: dict[str, Any] = field(default_factory=dict)  # Further values of the issue.
    channel: str = ""


def get_usable_fractions(labeled: LabeledStudy) -> pd.DataFrame:
    """Return the usable fraction by trial and signal; NaN where the signal was not extracted."""
    rows = []
    for index in range(len(labeled.study)):
        row = dict.fromkeys(labeled.list_unreadable_signals(index), 0.0)
        for name, output in labeled.features.summaries.get(index, {}).items():
            row[get_signal_name(name)] = max(output.usable, row.get(get_signal_name(name), 0.0))
        rows.append(row)
    return pd.DataFrame(rows, dtype=float)


def get_trial_classes(labeled: LabeledStudy) -> pd.Series:
    """Return the class of each labelled trial, by index. Ratings are split at their median."""
    labels = pd.Series(labeled.target.values, dtype=object).dropna()
    if labeled.target.kind != "rating":
        return labels
    median = labels.median()
    upper, lower = ("above", "up to") if median < labels.max() else ("of", "below")
    is_upper = labels > median if median < labels.max() else labels == median
    return is_upper.map({True: f"ratings {upper} {median:g}", False: f"ratings {lower} {median:g}"})


def _iter_issue_confounds(
    labeled: LabeledStudy, indices: list[int], ignored_codes: Collection[str]
) -> Iterator[ConfoundCandidate]:
    """Yield the presence of each issue code in the trials ``indices``, by channel if it has any."""
    affected = defaultdict(set)
    for index in indices:
        if (summary := labeled.features.summaries.get(index)) is None:
            continue
        issues = [*labeled.features.validated.metadata[index].issues, *labeled.usages[index].issues]
        for issue in issues + [issue for output in summary.values() for issue in output.issues]:
            channels = issue.values.get("channels") or issue.values.get("channel", "")
            for channel in [channels] if isinstance(channels, str) else channels:
                affected[issue.code, channel].add(index)
    for (code, channel), trials in affected.items():
        if code not in ignored_codes:
            flags = pd.Series([index in trials for index in indices], indices, dtype=float)
            details = {"issue_code": code}
            yield ConfoundCandidate("issue_confound", flags, _MIN_RATE_DIFFERENCE, details, channel)


def iter_recording_confounds(
    labeled: LabeledStudy, excluded: Collection[int]
) -> Iterator[ConfoundCandidate]:
    """Yield signal loss, line noise and absence by channel, each issue code, and exclusion."""
    is_excluded = pd.Series([index in excluded for index in range(len(labeled.study))], dtype=float)
    retained = is_excluded.index[is_excluded == 0].tolist()
    for signal, fractions in get_usable_fractions(labeled).items():
        loss, details = 1 - fractions[retained], {"signal": signal}
        yield ConfoundCandidate("signal_loss_confound", loss, _MIN_SIGNAL_LOSS_DIFFERENCE, details)
    amplitudes = {
        index: dict(zip(arrays["channels"].tolist(), arrays["hum"].tolist(), strict=True))
        for index, arrays in labeled.electrode_arrays.items()
        if index not in excluded
    }
    line_noise = pd.DataFrame(list(amplitudes.values()), list(amplitudes), dtype=float)
    for name in line_noise.columns:
        values, is_absent = line_noise[name].dropna(), line_noise[name].isna().astype(float)
        yield ConfoundCandidate("line_noise_confound", values, _MIN_LINE_NOISE_UV, channel=name)
        yield ConfoundCandidate(
            "missing_channel_confound", is_absent, _MIN_RATE_DIFFERENCE, channel=name
        )
    # The measured amplitude supersedes the reader's issue.
    ignored_codes = ["line_noise"] if (line_noise > 0).any(axis=None) else []
    yield from _iter_issue_confounds(labeled, retained, ignored_codes)
    yield ConfoundCandidate("exclusion_confound", is_excluded, _MIN_RATE_DIFFERENCE)


def compute_association_p_values(
    values: np.ndarray, classes: np.ndarray, subjects: np.ndarray, seed: int
) -> np.ndarray:
    """Test each column's association with ``classes``, by permutation within ``subjects``.

    ``values``, of shape (n_trials, n_columns), is centred by subject. The statistic is eta squared,
    and its maximum over the columns controls the family-wise error rate.
    """
    indicators = np.equal.outer(np.unique(classes), classes)
    indicators = indicators / np.sqrt(indicators.sum(axis=1, keepdims=True))
    scaled = values / np.linalg.norm(values, axis=0)
    return compute_max_statistic_p_values(
        np.square(indicators @ scaled[rows]).sum(axis=-2)
        for rows in iter_permutations(subjects, _N_PERMUTATIONS + 1, seed, values.size)
    )


def find_confounds(
    candidates: list[ConfoundCandidate],
    classes: pd.Series,
    study: Study,
    seed: int,
    label_noun: str = "class",
) -> list[Issue]:
    """Return an alarm for each candidate with a large and significant difference between classes.

    An issue's ``classes`` and ``means`` are those with the highest and the lowest mean on the first
    of its ``channels``. ``label_noun`` is the message's word for a class.
    """
    if classes.nunique() < 2:
        return []
    table = pd.DataFrame(dict(enumerate(item.values for item in candidates)), classes.index)
    subjects = pd.Series([study.trials[i].subject for i in classes.index], classes.index)
    if (classes.groupby(subjects).nunique() == 1).all():  # A between-subjects design.
        table, classes = table.groupby(subjects).mean(), classes.groupby(subjects).first()
        subjects = pd.Series("", classes.index)
    table = table.loc[subjects.sort_values().index, table.nunique() > 1]
    means = (table - table.groupby(subjects).transform("mean")).groupby(classes).mean()
    ranges = means.max() - means.min()
    if not (large := [k for k in table if ranges[k] >= candidates[k].min_difference]):
        return []
    # Line noise spans orders of magnitude, so without ranks one outlier would dominate.
    ranks = table.groupby(subjects).rank(pct=True)
    centred = (ranks - ranks.groupby(subjects).transform("mean")).fillna(0)
    centred = centred.loc[:, centred.abs().max() > 1e-9]
    labels, subject_codes = (pd.factorize(column[table.index])[0] for column in (classes, subjects))
    p_values = compute_association_p_values(centred.to_numpy(), labels, subject_codes, seed)
    families = defaultdict(list)
    for k in centred.columns[p_values < SIGNIFICANCE_LEVEL].intersection(large):
        families[candidates[k].code, repr(candidates[k].details)].append(k)
    issues = []
    for (code, _), indices in families.items():
        indices.sort(key=ranges.__getitem__, reverse=True)
        extremes = [means[worst := indices[0]].idxmax(), means[worst].idxmin()]
        values = candidates[worst].details | {
            "classes": extremes,
            "means": table[worst].groupby(classes).mean()[extremes],
            "channels": [candidates[k].channel for k in indices if candidates[k].channel],
        }
        issues.append(Issue(code, "alarm", label_noun=label_noun, **values))
    return issues
