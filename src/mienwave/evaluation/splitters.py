"""Cross-validation schemes over the sample table, with scikit-learn's splitter interface.

A subclass of ``Splitter`` that has a ``name`` is registered, and ``--split NAME`` selects it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.random import Generator

from mienwave.errors import InputError, check_choice
from mienwave.evaluation.samples import group_by_any_key
from mienwave.issues import Issue

SPLITTERS: dict[str, type[Splitter]] = {}
PROTOCOLS = ("folds", "holdout")
N_FOLDS = 10
#: Leave-one-subject-out takes quadratic time, so more subjects than this share ``N_FOLDS`` folds.
MAX_LOSO_SUBJECTS = 32
_HOLDOUT_FOLDS = 5
_CROSSED_FOLDS = 5
_RATING_STRATUM = ""  # Continuous ratings form one stratum. No class has an empty name.


@dataclass(frozen=True)
class Fold:
    """Row indices of the sample table. ``scope`` is the subject of a within-subject model."""

    name: str
    train: np.ndarray
    test: np.ndarray
    scope: str = ""
    repeat: int = 0


@dataclass
class SplitPlan:
    """The folds of one splitter on one sample table."""

    splitter: Splitter
    samples: pd.DataFrame
    groups: np.ndarray  # Each sample's group, which no outer or inner fold divides.
    grouping: Issue | None = None  # Why groups have several trials, if any does.
    folds: list[Fold] = field(default_factory=list)
    dropped: dict[int, Issue] = field(default_factory=dict)  # Why no fold uses a row, by index.

    @cached_property
    def strata(self) -> np.ndarray:
        return get_strata(self.samples)

    def drop_rows(self, rows: np.ndarray, code: str, **values: Any) -> None:
        if len(rows):
            self.dropped |= dict.fromkeys(rows.tolist(), Issue(code, "exclusion", **values))


def get_strata(samples: pd.DataFrame) -> np.ndarray:
    if pd.api.types.is_float_dtype(samples["truth"]):
        return np.full(len(samples), _RATING_STRATUM)
    return samples["truth"].to_numpy(dtype=str)


def get_stimulus_groups(samples: pd.DataFrame) -> np.ndarray:
    return group_by_any_key(samples["stimulus"], samples["recording"])


def _count_class_groups(groups: np.ndarray, strata: np.ndarray) -> dict[str, int]:
    """Return the number of groups in which each class occurs."""
    return {str(name): len(np.unique(groups[strata == name])) for name in np.unique(strata)}


def assign_folds(
    groups: np.ndarray, strata: np.ndarray, n_folds: int, rng: Generator
) -> np.ndarray:
    """Return each row's fold index. Groups are assigned round-robin, the rarest class first."""
    fold_indices = np.full(groups.max() + 1, -1)
    offset, group_counts = int(rng.integers(n_folds)), _count_class_groups(groups, strata)
    for name in sorted(group_counts, key=lambda name: group_counts[name]):
        class_groups = np.unique(groups[strata == name])
        unassigned = rng.permutation(class_groups[fold_indices[class_groups] < 0])
        fold_indices[unassigned] = (offset + np.arange(len(unassigned))) % n_folds
        offset += len(unassigned)
    return fold_indices[groups]


def split_folds_by_stimulus(
    folds: list[Fold], samples: pd.DataFrame, n_parts: int, rng: Generator
) -> list[Fold]:
    """Divide each fold into up to ``n_parts`` whose training and test stimuli are disjoint."""
    part = assign_folds(get_stimulus_groups(samples), get_strata(samples), n_parts, rng)
    return [
        Fold(f"{f.name}.{k + 1}", f.train[part[f.train] != k], test, f.scope, f.repeat)
        for f in folds
        for k in range(n_parts)
        if len(test := f.test[part[f.test] == k])
    ]


def sort_sessions(names: list[str]) -> list[str]:
    """Sort ISO dates, or names that differ only in one number. Other names keep their order."""
    if all(re.match(r"\d{4}-\d\d-\d\d", name) for name in names):
        return sorted(names)
    parts = [re.fullmatch(r"(\D*)(\d+)(\D*)", name.casefold()) for name in names]
    if len({part and (part[1], part[3]) for part in parts}) > 1 or not all(parts):
        return names
    return sorted(names, key=lambda name: int(re.sub(r"\D", "", name)))


@dataclass(frozen=True)
class Splitter:
    """Stratified group k-fold cross-validation, or with ``protocol="holdout"`` repeated holdout.

    ``X`` of ``split`` and ``get_n_splits`` is the table of ``build_samples``, which holds the
    labels and groups, so ``y`` and ``groups`` are ignored.
    """

    protocol: str = "folds"
    seed: int = 0

    name: ClassVar[str]
    n_repeats: ClassVar[int] = 10
    #: Samples that share a value in any of these columns are in one group.
    group_columns: ClassVar[tuple[str, ...]] = ("group",)
    #: The column whose clusters count as independent in tests and confidence intervals.
    cluster_column: ClassVar[str] = "group"
    is_within_subject: ClassVar[bool] = False
    holds_out_subjects: ClassVar[bool] = False
    holds_out_stimuli: ClassVar[bool] = False
    #: Whether the grouping of a subject's repeats of one stimulus is applied and reported.
    groups_repeats: ClassVar[bool] = True
    is_crossed: ClassVar[bool] = True  # Whether folds train on each other's test samples.
    #: Whether each test set consists of entire sessions, as the option ``adapt`` requires.
    supports_adaptation: ClassVar[bool] = False

    def __init_subclass__(cls, *, register: bool = True) -> None:
        if register:
            SPLITTERS[cls.name] = cls

    def split(
        self, X: pd.DataFrame, y: object = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((fold.train, fold.test) for fold in self.make_plan(X).folds)

    def get_n_splits(self, X: pd.DataFrame, y: object = None, groups: object = None) -> int:
        return len(self.make_plan(X).folds)

    def check_protocol(self) -> None:
        check_choice("protocol", self.protocol, PROTOCOLS)

    def get_groups(self, samples: pd.DataFrame) -> np.ndarray:
        if self.holds_out_stimuli and len(unnamed := samples[samples["stimulus"] == ""]):
            trial, subject = unnamed.iloc[0][["trial", "subject"]]
            raise InputError(
                f"--split {self.name} requires a stimulus for every trial; trial {trial} of "
                f"subject {subject} has none. Fill the column 'stimulus'."
            )
        return group_by_any_key(*(samples[column] for column in self.group_columns))

    def make_plan(self, samples: pd.DataFrame) -> SplitPlan:
        """Return the folds that ``samples`` permit, which may be none."""
        plan = SplitPlan(self, samples, self.get_groups(samples), self._report_grouping(samples))
        scopes = {"": np.arange(len(samples))}
        if self.is_within_subject:
            scopes = samples.groupby("subject", sort=False).indices
        y_true = samples["truth"].to_numpy()
        for scope, rows in scopes.items():
            # Seeding by subject makes a subject's folds independent of the other subjects.
            rng = np.random.default_rng([self.seed, *scope.encode()])
            plan.folds += [
                replace(fold, scope=scope)
                for fold in self._make_folds(plan, rows, rng)
                if len(fold.test) and len(set(y_true[fold.train])) > 1
            ]
        return plan

    def _report_grouping(self, samples: pd.DataFrame) -> Issue | None:
        reasons = set(samples["joined_by"]) - ({""} if self.groups_repeats else {"", "repeat"})
        if self.holds_out_subjects or not reasons:
            return None
        sources = set(samples.loc[samples["joined_by"] == "run", "order_from"])
        return Issue("trials_grouped", "note", reasons=sorted(reasons), sources=sorted(sources))

    def _count_folds(self, groups: np.ndarray, strata: np.ndarray) -> int:
        max_folds = _HOLDOUT_FOLDS if self.protocol == "holdout" else N_FOLDS
        return min(max_folds, *_count_class_groups(groups, strata).values())

    def _get_held_out_groups(self, plan: SplitPlan) -> dict[str, np.ndarray]:
        """Return, by splitter name, each grouping in which a class needs two groups."""
        return {self.name: plan.groups}

    def _select_rows(self, plan: SplitPlan, rows: np.ndarray) -> np.ndarray:
        """Drop the rows whose label cannot be in both a training set and a test set."""
        strata, is_rating = plan.strata, plan.strata[0] == _RATING_STRATUM
        holds_out_trials = not (self.holds_out_subjects or self.holds_out_stimuli)
        if is_rating and holds_out_trials and len(np.unique(plan.groups[rows])) == 2:
            ratings = plan.samples["truth"].to_numpy()[rows]
            is_high = ratings > np.quantile(ratings, 0.5)
            if min(_count_class_groups(plan.groups[rows], is_high).values()) < 2:
                plan.drop_rows(rows, "ratings_in_two_blocks")
                return rows[:0]
        for split, groups in self._get_held_out_groups(plan).items():
            group_counts = _count_class_groups(groups[rows], strata[rows])
            classes = [name for name, count in group_counts.items() if count < 2]
            is_rare = np.isin(strata[rows], classes)
            code = "single_group" if is_rating else "rare_class"
            plan.drop_rows(rows[is_rare], code, classes=classes, split=split)
            rows = rows[~is_rare]
        if not is_rating and len(set(strata[rows])) == 1:
            label = strata[rows[0]]
            plan.drop_rows(rows, "single_class", label=label, per_subject=self.is_within_subject)
            return rows[:0]
        return rows

    def _make_folds(self, plan: SplitPlan, rows: np.ndarray, rng: Generator) -> list[Fold]:
        """Split ``rows``, and record in ``plan.dropped`` those that no fold can use."""
        if not len(rows := self._select_rows(plan, rows)):
            return []
        groups, strata = np.unique(plan.groups[rows], return_inverse=True)[1], plan.strata[rows]
        n_folds = self._count_folds(groups, strata)
        if self.protocol == "holdout":
            draws = [assign_folds(groups, strata, n_folds, rng) for _ in range(self.n_repeats)]
            return [
                Fold("1", rows[parts > 0], rows[parts == 0], repeat=repeat)
                for repeat, parts in enumerate(draws, start=1)
            ]
        parts = groups if n_folds > groups.max() else assign_folds(groups, strata, n_folds, rng)
        return [Fold(str(k + 1), rows[parts != k], rows[parts == k]) for k in range(n_folds)]


class TrialSplitter(Splitter):
    """Hold out trials within each subject."""

    name = "trial"
    is_within_subject = True


class SessionSplitter(Splitter):
    """Test each session of a subject on a model of that subject's earlier sessions."""

    name = "session"
    # A stimulus that is repeated in a later session is a new test of the earlier model.
    group_columns, cluster_column = ("block",), "block"
    is_within_subject = supports_adaptation = True
    groups_repeats = is_crossed = False

    def check_protocol(self) -> None:
        super().check_protocol()
        if self.protocol == "holdout":
            raise InputError("--split session is chronological, so --protocol must be 'folds'.")

    def _make_folds(self, plan: SplitPlan, rows: np.ndarray, rng: Generator) -> list[Fold]:
        sessions, folds = plan.samples["session"].to_numpy()[rows], []
        order = sort_sessions(list(dict.fromkeys(sessions)))
        if len(order) < 2:
            plan.drop_rows(rows, "single_session")
        for index, name in enumerate(order[1:], start=1):
            train, test = rows[np.isin(sessions, order[:index])], rows[sessions == name]
            is_shared = np.isin(plan.groups[test], plan.groups[train])
            plan.drop_rows(test[is_shared], "recording_spans_sessions")
            folds.append(Fold(name, train, test[~is_shared]))
        return folds


class PooledSplitter(Splitter):
    """Hold out trials, with one model for all subjects."""

    name = "pooled"


class SubjectSplitter(Splitter):
    """Leave one subject out, or subject-wise k-fold above ``MAX_LOSO_SUBJECTS``."""

    name = "subject"
    group_columns = ("subject", "recording")
    holds_out_subjects = supports_adaptation = True

    def _count_folds(self, groups: np.ndarray, strata: np.ndarray) -> int:
        n_groups = groups.max() + 1
        if self.protocol == "holdout":
            return min(_HOLDOUT_FOLDS, n_groups)
        return n_groups if n_groups <= MAX_LOSO_SUBJECTS else N_FOLDS


class StimulusSplitter(Splitter):
    """Hold out stimuli. Blocks cross stimuli, so tested blocks are removed from training."""

    name = "stimulus"
    group_columns = ("stimulus", "recording")
    holds_out_stimuli, groups_repeats = True, False

    def _make_folds(self, plan: SplitPlan, rows: np.ndarray, rng: Generator) -> list[Fold]:
        blocks = plan.samples["block"].to_numpy()
        return [
            replace(fold, train=fold.train[~np.isin(blocks[fold.train], blocks[fold.test])])
            for fold in super()._make_folds(plan, rows, rng)
        ]


class SubjectStimulusSplitter(Splitter):
    """Hold out subjects and stimuli together, in crossed folds."""

    name = "subject-stimulus"
    group_columns = ("subject", "recording")
    holds_out_subjects = holds_out_stimuli = True

    def _count_folds(self, groups: np.ndarray, strata: np.ndarray) -> int:
        max_folds = _HOLDOUT_FOLDS if self.protocol == "holdout" else _CROSSED_FOLDS
        return min(max_folds, groups.max() + 1)

    def _get_held_out_groups(self, plan: SplitPlan) -> dict[str, np.ndarray]:
        return {self.name: plan.groups, StimulusSplitter.name: get_stimulus_groups(plan.samples)}

    def _make_folds(self, plan: SplitPlan, rows: np.ndarray, rng: Generator) -> list[Fold]:
        if not (folds := super()._make_folds(plan, rows, rng)):
            return []
        rows = np.union1d(folds[0].train, folds[0].test)
        counts = _count_class_groups(get_stimulus_groups(plan.samples)[rows], plan.strata[rows])
        n_parts = min(_CROSSED_FOLDS, *counts.values())
        return split_folds_by_stimulus(folds, plan.samples, n_parts, rng)


class SavedModelSplitter(Splitter, register=False):
    """Test all samples in one fold without a training set."""

    name = "model"
    is_crossed = False

    def make_plan(self, samples: pd.DataFrame) -> SplitPlan:
        fold = Fold("1", np.arange(0), np.arange(len(samples)))
        return SplitPlan(self, samples, self.get_groups(samples), folds=[fold])


def make_splitter(split: str, protocol: str = "folds", seed: int = 0) -> Splitter:
    check_choice("split", split, tuple(SPLITTERS))
    splitter = SPLITTERS[split](protocol, seed)
    splitter.check_protocol()
    return splitter
