"""Reject a split whose score the study's design would confound, and suggest valid splits."""

from itertools import groupby

import numpy as np
import pandas as pd

from mienwave.errors import InputError
from mienwave.evaluation.blocks import is_label_subject_confounded
from mienwave.evaluation.splitters import SplitPlan, Splitter, make_splitter
from mienwave.evaluation.trial_order import UNVERIFIED_ORDER_SOURCES
from mienwave.issues import Issue

_MAX_REPORTED_CAUSES = 3
#: The second tier is suggested only if no split of the first is valid.
_SUGGESTED_SPLITS = (("subject", "session", "trial"), ("pooled",))


def _find_plan_issues(plan: SplitPlan, strict: bool) -> list[Issue]:
    """Return the issues that invalidate ``plan``, or an empty list."""
    splitter, samples, strata = plan.splitter, plan.samples, plan.strata
    if not splitter.holds_out_subjects and is_label_subject_confounded(samples):
        if (samples.groupby("subject")["truth"].nunique() == 1).all():
            return [Issue("one_label_per_subject", "error", split=splitter.name)]
        if not splitter.is_within_subject:
            return [Issue("label_follows_subject", "error", split=splitter.name)]
    trained, tested = np.zeros((2, len(samples)), dtype=bool)
    for fold in plan.folds:
        trained[fold.train] = tested[fold.test] = True
    unused = ~np.isin(strata, strata[trained | tested])
    if plan.folds and not (strict and unused.any()):
        if samples["truth"][tested].nunique() > 1:
            return []
        return [Issue("single_test_label", "error", split=splitter.name)]
    causes = list(dict.fromkeys(issue for row, issue in plan.dropped.items() if unused[row]))
    issues = causes[:_MAX_REPORTED_CAUSES] or [Issue("single_training_label", "error")]
    if not plan.folds:
        issues.insert(0, Issue("no_folds", "error"))
    return [*issues, plan.grouping] if plan.grouping else issues


def _has_fixed_class_order(samples: pd.DataFrame) -> bool:
    """Return True if there are several sessions, all with the same verified class order."""
    sessions = samples.sort_values("position").groupby(["subject", "session"])["truth"]
    orders = {tuple(label for label, _ in groupby(labels)) for _, labels in sessions}
    is_verified = not samples["order_from"].isin(UNVERIFIED_ORDER_SOURCES).any()
    return is_verified and len(sessions) > 1 and len(orders) == 1 and len(orders.pop()) > 1


def _suggest_splits(samples: pd.DataFrame, rejected: Splitter, strict: bool) -> Issue:
    def is_valid(split: str) -> bool:
        plan = make_splitter(split, seed=rejected.seed).make_plan(samples)
        return not _find_plan_issues(plan, strict)

    for candidates in _SUGGESTED_SPLITS:
        if splits := [split for split in candidates if split != rejected.name and is_valid(split)]:
            fixed_order = _has_fixed_class_order(samples)
            return Issue("valid_splits", "note", splits=splits, fixed_order=fixed_order)
    return Issue("no_valid_split", "note")


def build_split_plan(
    samples: pd.DataFrame, splitter: Splitter, *, strict: bool = True
) -> SplitPlan:
    """Return a valid plan or raise ``InputError``. With ``strict``, no class may be dropped."""
    plan = splitter.make_plan(samples)
    if issues := _find_plan_issues(plan, strict):
        issues.append(_suggest_splits(samples, splitter, strict))
        raise InputError(" ".join(issue.message for issue in issues), issues)
    return plan


def find_block_confound(samples: pd.DataFrame) -> Issue | None:
    """Report the classes whose trials, if several, are all in one block."""
    sizes = samples.groupby("truth")[["block", "index"]].nunique()
    classes = sizes.index[(sizes["block"] == 1) & (sizes["index"] > 1)]
    if pd.api.types.is_float_dtype(samples["truth"]) or classes.empty:
        return None
    return Issue("class_in_one_block", classes=classes)
