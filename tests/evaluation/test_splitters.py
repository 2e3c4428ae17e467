from collections import Counter

import numpy as np
import pandas as pd
import pytest
from designs import Design, write_study
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import cross_val_score

import mienwave
from mienwave import InputError
from mienwave.evaluation import splitters
from mienwave.evaluation.samples import build_samples
from mienwave.evaluation.split_validation import build_split_plan
from mienwave.evaluation.splitters import SPLITTERS, make_splitter, sort_sessions
from mienwave.evaluation.trial_order import TrialExtent
from mienwave.evaluation.trial_usage import TrialUsage
from mienwave.study.targets import Target
from mienwave.study.trials import Study, Trial, TrialStreams


def make_samples(rows):
    """Rows are (subject, session, stimulus, label, recording, start), each lasting 10 s."""
    trials = [Trial(s, n, str(i), c, i, TrialStreams()) for i, (s, n, c, *_) in enumerate(rows)]
    usages = [TrialUsage({"eeg": ()})] * len(rows)
    extents = [TrialExtent([(str(name), start, start + 10)]) for *_, name, start in rows]
    target = Target("emotion", "classes", [row[3] for row in rows], {})
    return build_samples(Study("synthetic", tuple(trials)), usages, extents, target)[0]


ROWS = st.lists(
    st.tuples(
        st.sampled_from("abc"),
        st.sampled_from("12"),
        st.integers(0, 11).map(str),
        st.sampled_from("xy"),
        st.integers(0, 200),
        st.sampled_from([0, 5, 10, 30]),
    ),
    min_size=20,
    max_size=60,
)


@pytest.mark.parametrize("split", SPLITTERS)
@settings(max_examples=15, phases=[Phase.generate])  # Shrinking a failure takes minutes.
@given(rows=ROWS, seed=st.integers(0, 9), holdout=st.booleans())
def test_training_and_test_groups_are_disjoint(split, rows, seed, holdout):
    protocol = "holdout" if holdout and split != "session" else "folds"
    try:
        plan = build_split_plan(
            make_samples(rows), make_splitter(split, protocol, seed), strict=False
        )
    except InputError:
        return
    for fold in plan.folds:
        for a in (rows[i] for i in fold.train):
            for b in (rows[i] for i in fold.test):
                distance_s = abs(a[5] - b[5]) if a[4] == b[4] else np.inf
                assert distance_s >= 10
                assert (a[0] == b[0]) if split in ("trial", "session") else True
                assert a[0] != b[0] or "subject" not in split
                assert a[2] != b[2] or "stimulus" not in split
                assert a[1] < b[1] if split == "session" else (a[0], a[2]) != (b[0], b[2])
    tested = Counter((fold.repeat, row) for fold in plan.folds for row in fold.test)
    assert set(tested.values()) == {1}


def make_grid(subjects=3, sessions=2, trials=6):
    return [
        (str(s), str(n), "", "xy"[t % 2], f"{s} {n} {t}", 0)
        for s in range(subjects)
        for n in range(sessions)
        for t in range(trials)
    ]


def test_repeated_trial_names_in_two_sessions_are_distinct_trials():
    samples = make_samples(make_grid())
    tested = np.concatenate(
        [fold.test for fold in build_split_plan(samples, make_splitter("trial")).folds]
    )
    assert sorted(tested) == list(range(36))
    assert len(build_split_plan(samples, make_splitter("subject")).folds) == 3


@pytest.mark.parametrize(("trials", "folds"), [(40, 10), (8, 4)])
def test_folds_are_stratified_and_as_many_as_the_rarest_class_allows(trials, folds):
    samples = make_samples(make_grid(1, 1, trials))
    plan = build_split_plan(samples, make_splitter("trial"))
    counts = [samples["truth"][fold.test].value_counts().tolist() for fold in plan.folds]
    assert counts == [[trials // folds // 2] * 2] * folds


def test_holdout_tests_a_fifth_ten_times():
    plan = build_split_plan(make_samples(make_grid(1, 1, 40)), make_splitter("trial", "holdout"))
    assert [(len(fold.train), len(fold.test)) for fold in plan.folds] == [(32, 8)] * 10
    assert len({tuple(fold.test) for fold in plan.folds}) == 10


def test_splitter_works_in_scikit_learn():
    samples, splitter = make_samples(make_grid()), make_splitter("subject")
    scores = cross_val_score(DummyClassifier(), samples, samples["truth"], cv=splitter)
    assert scores.tolist() == [0.5] * splitter.get_n_splits(samples) == [0.5] * 3


def test_new_splitter_class_is_usable_by_name(monkeypatch, tmp_path):
    monkeypatch.setattr(splitters, "SPLITTERS", dict(SPLITTERS))

    class DaySplitter(splitters.Splitter):
        name = "day"
        group_columns = ("session", "recording")

    table = write_study(tmp_path, Design(sessions=3, clips=6))
    result = mienwave.evaluate(table, split="day", controls=False, jobs=1)
    assert (result["split"], "by day, in 3 folds" in result["held_out"]) == ("day", True)
    assert result.predictions.groupby("fold")["session"].nunique().tolist() == [1, 1, 1]


def test_subjects_above_loso_limit_share_ten_folds():
    assert (
        len(build_split_plan(make_samples(make_grid(33, 1, 2)), make_splitter("subject")).folds)
        == 10
    )


def test_one_recording_per_class_yields_no_folds():
    rows = [("a", "", "", label, label, 10 * k) for label in "xy" for k in range(10)]
    with pytest.raises(InputError, match="'x'") as caught:
        build_split_plan(make_samples(rows), make_splitter("trial"))
    codes = [issue.code for issue in caught.value.issues]
    assert codes == ["no_folds", "rare_class", "trials_grouped", "no_valid_split"]


def test_rare_class_is_rejected_globally_and_dropped_per_subject():
    rows = [*make_grid(2, 1, 6), ("0", "0", "", "awe", "other", 0)]
    with pytest.raises(InputError, match="'awe'") as caught:
        build_split_plan(make_samples(rows), make_splitter("trial"))
    assert caught.value.issues[0].values == {"classes": ["awe"], "split": "trial"}
    rows += [("1", "0", "", "awe", name, 0) for name in ("more", "most")]
    assert list(build_split_plan(make_samples(rows), make_splitter("trial")).dropped) == [12]


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["10", "2", "1"], ["1", "2", "10"]),
        (["day10", "Day9"], ["Day9", "day10"]),
        (["pre", "post"], ["pre", "post"]),
        (["2026-03-01", "2026-02-11"], ["2026-02-11", "2026-03-01"]),
    ],
)
def test_sessions_are_sorted_chronologically(names, order):
    assert sort_sessions(names) == order


def test_subject_folds_are_independent_of_other_subjects():
    alone = build_split_plan(make_samples(make_grid(1, 1, 20)), make_splitter("trial")).folds
    together = build_split_plan(make_samples(make_grid(3, 1, 20)), make_splitter("trial")).folds
    pd.testing.assert_series_equal(
        *(pd.Series([list(f.test) for f in p[:10]]) for p in (alone, together))
    )
