"""Run one contrast analysis: extraction, hypothesis tests and confound checks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from mienwave.contrasts.artifacts import find_artifact_confounds
from mienwave.contrasts.confounds import find_design_confounds
from mienwave.contrasts.design import ContrastDesign
from mienwave.contrasts.measures import MeasureTable
from mienwave.contrasts.time_courses import find_clusters, iter_time_courses
from mienwave.evaluation.confounds import get_usable_fractions
from mienwave.evaluation.labeled_study import LabeledStudy, make_exclusion_error
from mienwave.issues import Issue
from mienwave.text import SIGNIFICANCE_LEVEL

_N_TOP_MEASURES = 5
_MAX_TIME_COURSES = 12


def _build_design(labeled: LabeledStudy, conditions: tuple[str, ...]) -> ContrastDesign:
    trials = labeled.samples.set_index("index")[["subject", "truth", "group"]]
    trials = trials.rename(columns={"truth": "label", "group": "block"})
    if conditions:
        trials = trials[trials["label"].isin(conditions)]
    if trials["label"].nunique() >= 2:
        design = ContrastDesign.from_trials(labeled.target.name, trials, conditions)
        if design.trials["label"].nunique() >= 2:
            return design
    message = "fewer than two conditions remain."
    if not labeled.excluded:
        message += " Most subjects have the same condition, and no other."
    raise make_exclusion_error(labeled.study, message, labeled.excluded.values())


def _collect_exclusions(labeled: LabeledStudy, design: ContrastDesign) -> dict[int, Issue]:
    """Return the reason for each trial that is in no test, by trial index."""
    untested = set(labeled.samples["index"]) - set(design.trials.index)
    reasons = dict.fromkeys(untested, Issue("condition_not_requested", "exclusion"))
    misassigned = Issue("sample_in_other_group", "exclusion", is_subject=design.n_subjects > 1)
    reasons |= dict.fromkeys(design.misassigned_trials, misassigned)
    return dict(sorted((labeled.excluded | reasons).items()))


def _select_top_results(ranked: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each of the first measures, preferring a contrast with a direction."""
    order = pd.Index(ranked["measure"].unique()[:_N_TOP_MEASURES])
    best = ranked.sort_values("difference", key=pd.isna, kind="stable").drop_duplicates("measure")
    return best.set_index("measure").loc[order].rename_axis("measure").reset_index()


@dataclass
class ContrastAnalysis:
    """The statistics of a study that was extracted with a ``TrialReducer``."""

    labeled: LabeledStudy
    conditions: tuple[str, ...]  # Empty for a rating.
    requested_measures: tuple[str, ...]  # Patterns; empty for all measures.
    permutations: int
    seed: int

    def __post_init__(self) -> None:
        self.measures = measures = MeasureTable(self.labeled.features)
        self.design = design = _build_design(self.labeled, self.conditions)
        self.exclusions = _collect_exclusions(self.labeled, design)
        self.usable_fractions = get_usable_fractions(self.labeled)

        self.values = measures.values[measures.select_names(self.requested_measures)]
        self.table = design.run_tests(self.values, self.permutations, self.seed)
        tested = self.table.dropna(subset="p_corrected")
        self.ranked = ranked = tested.sort_values(["p_corrected", "p_value"], kind="stable")
        self.significant = significant = ranked[ranked["p_corrected"] < SIGNIFICANCE_LEVEL]
        self.top_results = _select_top_results(ranked if significant.empty else significant)
        self.min_p_value = max(design.compute_min_p_value(self.values), 1 / self.permutations)
        self.can_reach_significance = self.min_p_value < SIGNIFICANCE_LEVEL

        courses = iter_time_courses(measures, design.trials.index)
        self.time_courses = list(islice(courses, _MAX_TIME_COURSES))
        self.clusters = find_clusters(self.time_courses, design, self.permutations, self.seed)

    def _iter_data_quality_issues(self) -> Iterator[Issue]:
        design = self.design
        excluded = [*self.labeled.excluded, *design.misassigned_trials]
        for reason, count in Counter(self.exclusions[i].message for i in excluded).most_common(1):
            yield Issue("trials_excluded", count=len(excluded), reason=reason, reason_count=count)
        if absent := [name for name in self.conditions if name not in design.conditions]:
            yield Issue("conditions_without_trials", conditions=absent)
        for signal, fractions in self.usable_fractions.loc[design.trials.index].items():
            if count := int((fractions < 0.5).sum()):
                yield Issue("low_signal_coverage", signal=signal, count=count)
        if design.within and (min_count := self.ranked["n_units"].min()) < len(design.samples):
            counts = {"min_count": min_count, "count": len(design.samples)}
            yield Issue("tests_with_missing_samples", is_subject=design.n_subjects > 1, **counts)
        if count := len(self.values.columns) - self.ranked["measure"].nunique():
            yield Issue("measures_not_tested", "note", count=count)
        yield from self.measures.issues
        if count := len(self.labeled.issues):
            yield Issue("contrast_study_has_issues", count=count)

    def find_issues(self) -> list[Issue]:
        """Return the confounds and limitations of the result, the most severe first."""
        reported = self.significant
        if reported.empty and not self.can_reach_significance:
            reported = self.top_results
        confounds = find_design_confounds(self.labeled, self.design, self.seed)
        confounds += find_artifact_confounds(reported, self.measures, self.design)
        confounds.sort(key=lambda issue: issue.severity != "alarm")
        simulated = [Issue("simulated_data", "note")] if self.labeled.study.simulated else []
        return [*simulated, *confounds, *self._iter_data_quality_issues()]
