import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mienwave import InputError
from mienwave.face.markers import MarkerRule, find_table_markers, get_table_scores
from mienwave.io.samples import FeatureTable
from mienwave.labels import EXPRESSIONS


def make_scores(*spans, fps=30, duration_s=12):
    """Return neutral scores, except in (start, stop, expression, score). None is no face."""
    time = np.arange(duration_s * fps) / fps
    scores = np.zeros((len(time), 8))
    for start, stop, name, score in spans:
        rows = (time >= start - 1e-9) & (time < stop - 1e-9)
        scores[rows] = np.nan if name is None else score * np.eye(8)[EXPRESSIONS.index(name)]
    scores[:, 0] = 1 - scores[:, 1:].sum(axis=1)
    return time, scores


def find_onsets(*spans, rule=MarkerRule(), **options):  # noqa: B008
    return [round(marker.onset, 1) for marker in rule.find(*make_scores(*spans, **options))]


def test_marker_has_onset_duration_expression_and_confidence():
    first, second = MarkerRule().find(*make_scores((2, 3, "happiness", 0.9), (6, 6.5, "fear", 0.7)))

    assert (first.expression, second.expression) == ("happiness", "fear")
    assert (first.onset, first.duration, first.confidence) == pytest.approx((2 - 1 / 60, 1, 0.9))
    assert (second.onset, second.duration, second.confidence) == pytest.approx(
        (6 - 1 / 60, 0.5, 0.7)
    )


@pytest.mark.parametrize("fps", [5, 10, 30, 60])
def test_onset_of_slow_rise_is_its_start(fps):
    time, scores = make_scores(fps=fps)
    scores[:, 1] = np.interp(time, [4, 5, 7, 7.5], [0.05, 0.95, 0.95, 0.05])
    scores[:, 1] += np.random.default_rng(0).normal(0, 0.005, len(time))

    (marker,) = MarkerRule().find(time, scores)

    assert marker.onset == pytest.approx(4, abs=0.11)


@pytest.mark.parametrize(
    "spans",
    [
        pytest.param([(3, 3.3, "sadness", 0.9)], id="blink"),
        pytest.param(
            [(3, 3.03, "fear", 1), (3.2, 3.23, "fear", 1), (3.4, 3.43, "fear", 1)], id="outliers"
        ),
        pytest.param([(3, 6, "anger", 0.45)], id="below threshold"),
        pytest.param([(0, 5, "happiness", 0.9)], id="present from the start"),
        pytest.param([(3, 4, None, 0), (4, 6, "happiness", 0.9)], id="reappears smiling"),
        pytest.param([(3, 4, None, 0), (4.1, 6, "happiness", 0.9)], id="first crops are poor"),
        pytest.param(
            [(0, 12, "sadness", 0.47), (5, 7, "sadness", 0.53)], id="fluctuates around threshold"
        ),
        pytest.param([(0, 12, None, 0)], id="no face"),
    ],
)
def test_non_events_yield_no_marker(spans):
    assert find_onsets(*spans) == []


@pytest.mark.parametrize(
    "interruption", [(5, 5.3, "sadness", 0.9), (5, 5.03, None, 0), (5, 6, None, 0)]
)
def test_interrupted_expression_is_marked_once(interruption):
    assert find_onsets((2, 9, "happiness", 0.9), interruption) == [2]


def test_outlier_frame_yields_no_marker_at_low_frame_rate():
    assert find_onsets((3, 3.5, "fear", 1), fps=2, rule=MarkerRule(hold=0)) == []


def test_smile_is_marked_despite_sad_resting_face():
    assert find_onsets((0, 12, "sadness", 0.7), (5, 12, "happiness", 0.9)) == [5]


@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(0, 8), st.floats(0.3, 1)), max_size=30),
    st.sampled_from([0, 0.3]),
)
def test_markers_are_sorted_separated_and_within_track(runs, hold):
    rows = [np.eye(9)[column] * score for count, column, score in runs for _ in range(count)]
    table = np.reshape(rows, (-1, 9))
    scores = np.where(table[:, 8:] > 0, np.nan, table[:, :8])
    time = np.random.default_rng(0).choice([0, 0.03, 0.1], len(scores)).cumsum()

    markers = MarkerRule(hold=hold).find(time, scores)

    assert (np.diff([marker.onset for marker in markers]) > 1.99).all()
    for marker in markers:
        assert time[0] < marker.onset <= marker.onset + marker.duration <= time[-1] + 1e-9
        assert marker.expression != "neutral"
        assert marker.confidence > 0.5


def test_options_change_markers():
    spans = (1, 1.5, "anger", 0.6), (2.5, 4, "fear", 0.9), (6, 7, "anger", 0.4)

    assert find_onsets(*spans) == [1]
    assert find_onsets(*spans, rule=MarkerRule(rest=1)) == [1, 2.5]
    assert find_onsets(*spans, rule=MarkerRule(hold=1)) == [2.5]
    assert find_onsets(*spans, rule=MarkerRule(threshold=0.3)) == [1, 6]


@pytest.mark.parametrize("options", [{"threshold": 50}, {"hold": -1}, {"rest": np.nan}])
def test_invalid_option_error_names_parameter(options):
    with pytest.raises(InputError, match=next(iter(options))):
        MarkerRule(**options)


def test_table_scores_accept_expression_synonyms():
    def make_table(names, values):
        return FeatureTable(np.zeros(1), np.array([values]), names)

    assert get_table_scores(make_table(("AU12", "Happy"), [3, 0.75])).tolist() == [
        [0, 0.75, 0, 0, 0, 0, 0, 0]
    ]
    with pytest.raises(InputError, match="no expression scores"):
        get_table_scores(make_table(("AU12",), [3]))
    with pytest.raises(InputError, match="from 0 to 1"):
        get_table_scores(make_table(("happy",), [75]))


def test_movement_baseline_resets_after_cut():
    time = np.arange(300) / 30
    width = np.where(time < 5, 0.45, 0.62) + 0.15 * ((time >= 8) & (time < 9))
    table = FeatureTable(time, np.c_[width, time == 5], ("mouth_width", "cut"))

    (marker,) = find_table_markers(table, MarkerRule(), "mouth_width")
    assert marker.onset == pytest.approx(8, abs=0.04)
