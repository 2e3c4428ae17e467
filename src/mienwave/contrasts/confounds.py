"""Detect confounds of a contrast's design: stimulus, trial order, duration and signal quality."""

from collections.abc import Iterator

import pandas as pd

from mienwave.contrasts.design import ContrastDesign
from mienwave.evaluation import confounds
from mienwave.evaluation.confounds import ConfoundCandidate
from mienwave.evaluation.labeled_study import LabeledStudy
from mienwave.evaluation.trial_order import UNVERIFIED_ORDER_SOURCES
from mienwave.issues import Issue
from mienwave.study.paths import get_natural_sort_key

# Smaller differences between conditions are negligible, even if they are significant.
_MIN_ORDER_DIFFERENCE = 0.1
_MIN_RELATIVE_DURATION_DIFFERENCE = 0.1
#: The fraction of a rating's variance that the stimulus must explain to be reported.
_MIN_STIMULUS_R2 = 0.5


def _iter_stimulus_issues(design: ContrastDesign, stimuli: pd.Series) -> Iterator[Issue]:
    labels, n_stimuli = design.trials["label"][stimuli.index], stimuli.nunique()
    if n_stimuli < 2 or n_stimuli == len(stimuli) > len(design.conditions):
        return
    if not design.conditions:
        ratings = labels.astype(float)
        residual_ss = (ratings - ratings.groupby(stimuli).transform("mean")).pow(2).sum()
        adjusted_r2 = 1 - residual_ss / (len(ratings) - n_stimuli) / ratings.var()
        if adjusted_r2 >= _MIN_STIMULUS_R2:
            yield Issue("rating_depends_on_stimulus", "note", adjusted_r2=adjusted_r2)
    elif (labels.groupby(stimuli).nunique() == 1).all():
        counts = stimuli.groupby(labels).nunique()
        if single := counts.index[counts == 1].tolist():
            is_all = len(single) == len(counts)
            yield Issue("single_stimulus_condition", "alarm", conditions=single, is_all=is_all)
        else:
            yield Issue("nested_stimuli", "note", min_count=counts.min(), count=n_stimuli)


def _make_order_candidate(trials: pd.DataFrame) -> ConfoundCandidate:
    """Rank each subject's trials from 0 to 1, with sessions in natural sort order."""
    sessions = sorted(trials["session"].unique(), key=get_natural_sort_key)
    offsets = pd.Index(sessions).get_indexer(trials["session"]) * (trials["position"].max() + 1)
    by_subject = (trials["position"] + offsets).groupby(trials["subject"])
    fraction = (by_subject.rank() - 1) / (by_subject.transform("size") - 1).clip(lower=1)
    source = trials["order_from"].mode()[0]
    details = {"unverified_source": source if source in UNVERIFIED_ORDER_SOURCES else None}
    return ConfoundCandidate("contrast_order_confound", fraction, _MIN_ORDER_DIFFERENCE, details)


def find_design_confounds(labeled: LabeledStudy, design: ContrastDesign, seed: int) -> list[Issue]:
    """Return what covaries with the conditions or the rating. An alarm could explain any effect."""
    trials = labeled.samples.set_index("index")
    min_difference_s = _MIN_RELATIVE_DURATION_DIFFERENCE * trials["longest"].median()
    candidates = [
        _make_order_candidate(trials),
        ConfoundCandidate("contrast_duration_confound", trials["longest"], min_difference_s),
        *confounds.iter_recording_confounds(labeled, labeled.excluded),
    ]
    classes, label_noun = confounds.get_trial_classes(labeled), "rating"
    if design.conditions:
        classes, label_noun = classes[classes.isin(design.conditions)], "condition"
    alarms = confounds.find_confounds(candidates, classes, labeled.study, seed, label_noun)
    stimuli = trials["stimulus"][design.trials.index]
    return [*_iter_stimulus_issues(design, stimuli[stimuli != ""]), *alarms]
