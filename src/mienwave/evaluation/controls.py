"""Decide whether a control, scored on the model's folds, can explain the model's score.

Each verdict is an ``Issue`` of severity ``alarm`` or ``note``. It states that one score exceeds
another only if a paired test is significant. A margin is a score minus its chance level.
"""

from typing import Any

from mienwave.evaluation.summary import PairedTest, Scores, get_score
from mienwave.evaluation.trial_order import UNVERIFIED_ORDER_SOURCES
from mienwave.issues import Issue
from mienwave.text import SIGNIFICANCE_LEVEL

#: Stricter than ``SIGNIFICANCE_LEVEL``, because every study runs several controls.
ALARM_ALPHA = 0.01
#: A very small study cannot reach ``ALARM_ALPHA``, so a large margin has a laxer threshold.
_LARGE_MARGIN = 0.4
_LARGE_MARGIN_ALPHA = 0.1
#: Neural activity extends above 30 Hz, so a tie is an alarm only from this ratio of the margins.
_MIN_HIGH_BAND_RATIO = 0.9
CONTROL_NAMES = (
    "majority",
    "stimulus_only",
    "person_only",
    "order_only",
    "duration_only",
    "eeg_below_20hz",
    "eeg_above_30hz",
    "emg_eog_only",
    "random_windows",
    "whole_trials",
)


def _compute_margin(scores: Scores) -> float:
    return get_score(scores) - scores["chance"]


def is_significant(scores: Scores, alpha: float = SIGNIFICANCE_LEVEL) -> bool:
    is_large = _compute_margin(scores) >= _LARGE_MARGIN
    return scores["p_value"] < (_LARGE_MARGIN_ALPHA if is_large else alpha)


def _is_better(test: PairedTest | None, sign: int = 1) -> bool:
    """Return True if the first method, or with ``sign=-1`` the second, is significantly better."""
    return bool(test and sign * test["difference"] > 0 and test["p_value"] < SIGNIFICANCE_LEVEL)


def can_explain(control: Scores, model: Scores) -> bool:
    """Return True if ``control`` is significant and has at least half of ``model``'s margin."""
    has_half_margin = _compute_margin(control) >= _compute_margin(model) / 2 > 1e-9
    return has_half_margin and is_significant(control, ALARM_ALPHA)


def _make_verdict(code: str, control: Scores, is_alarm: bool = False, **values: Any) -> Issue:
    values |= {"score": get_score(control), "is_rating": "accuracy" not in control}
    return Issue(code, "alarm" if is_alarm else "note", **values)


def _make_passing_verdict(name: str, control: Scores, model: Scores, **values: Any) -> Issue:
    if not is_significant(control, ALARM_ALPHA):
        code = "control_at_chance"
    else:
        code = "control_margin_small" if is_significant(model) else "model_at_chance"
    return _make_verdict(code, control, control_name=name, **values)


def check_baseline(name: str, control: Scores, model: Scores, **values: Any) -> Issue:
    """Return the alarm ``<name>_explains_score`` or a passing verdict."""
    if can_explain(control, model):
        return _make_verdict(f"{name}_explains_score", control, True, **values)
    return _make_passing_verdict(name, control, model, **values)


def check_majority_baseline(control: Scores, model: Scores, test: PairedTest | None) -> Issue:
    """Compare the accuracy or the mean absolute error. ``test`` pairs model and control."""
    if is_rating := "mae" in model:
        score, model_score = control["mae"], model["mae"]
    else:
        score, model_score = control["accuracy"], model["accuracy"]
    values: dict[str, Any] = {"score": score, "model_score": model_score, "is_rating": is_rating}
    if not (model_score < score if is_rating else model_score > score):
        return Issue("majority_not_exceeded", "alarm", **values)
    return Issue("majority_exceeded" if _is_better(test) else "majority_tied", "note", **values)


def check_stimulus_baseline(
    control: Scores, model: Scores, unseen: Scores | None, is_confounded: bool
) -> Issue:
    """``unseen`` holds the model's scores with the test stimuli removed from training."""
    if not is_significant(model) or not (is_confounded or can_explain(control, model)):
        return _make_passing_verdict("stimulus_only", control, model)
    if is_confounded:
        return Issue("one_stimulus_per_class", "alarm")
    if unseen is None:
        return _make_verdict("stimulus_only_explains_score", control, True)
    retains_half = _compute_margin(unseen) >= _compute_margin(model) / 2
    has_dropped = _is_better(unseen["paired"])
    if is_significant(unseen) and (retains_half or not has_dropped):
        code, is_alarm = "unseen_stimuli_retained", False
    elif has_dropped:
        code, is_alarm = "unseen_stimuli_dropped", True
    elif retains_half:
        code, is_alarm = "unseen_stimuli_inconclusive", False
    else:
        code, is_alarm = "unseen_stimuli_at_chance", True
    return _make_verdict(code, control, is_alarm, other_score=get_score(unseen))


def check_subject_baseline(control: Scores, model: Scores) -> Issue:
    """Measure both margins from the control's chance level, that of permutation across subjects."""
    return check_baseline("person_only", control, model | {"chance": control["chance"]})


def check_order_baseline(control: Scores, model: Scores, sources: set[str]) -> Issue:
    """``sources`` are the values of the samples' column ``order_from``."""
    is_verified = sources.isdisjoint(UNVERIFIED_ORDER_SOURCES)
    values = {"sources": sorted(sources), "is_verified": is_verified}
    return check_baseline("order_only", control, model, **values)


def check_band_controls(
    low: Scores, high: Scores, full: Scores, test: PairedTest | None
) -> dict[str, Issue]:
    """Judge both frequency ranges against ``full``. ``test`` pairs ``low`` with ``high``."""
    if not is_significant(full) or not can_explain(high, full):
        high_verdict = _make_passing_verdict("eeg_above_30hz", high, full)
    elif _is_better(test):
        high_verdict = _make_verdict("high_band_worse", high)
    elif _is_better(test, -1):
        high_verdict = _make_verdict("high_band_better", high, True)
    else:
        suffices = _compute_margin(high) >= _MIN_HIGH_BAND_RATIO * _compute_margin(low)
        code = "high_band_suffices" if suffices else "high_band_inconclusive"
        high_verdict = _make_verdict(code, high, suffices, other_score=get_score(low))
    loses_half = _compute_margin(low) < _compute_margin(full) / 2
    is_alarm = high_verdict.code == "high_band_better" and loses_half
    code = "low_band_insufficient" if is_alarm else "low_band_score"
    low_verdict = _make_verdict(code, low, is_alarm, other_score=get_score(full))
    return {"eeg_below_20hz": low_verdict, "eeg_above_30hz": high_verdict}


def check_emg_eog_control(control: Scores, full: Scores) -> Issue:
    check = check_baseline if is_significant(full) else _make_passing_verdict
    return check("emg_eog_only", control, full)


def check_window_control(name: str, control: Scores, full: Scores, test: PairedTest) -> Issue:
    is_alarm = not _is_better(test)
    code = "marker_windows_not_better" if is_alarm else "marker_windows_better"
    values = {"control_name": name, "other_score": get_score(full), "p_value": test["p_value"]}
    return _make_verdict(code, control, is_alarm, **values)
