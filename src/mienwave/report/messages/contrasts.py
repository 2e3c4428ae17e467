"""Messages on the measures, confounds and excluded trials of a contrast analysis."""

from collections.abc import Callable
from typing import Any

from mienwave.report.messages import Messages
from mienwave.report.messages.evaluation import ORDER_SOURCES, make_confound_template
from mienwave.text import format_count, format_list, format_method_name

_MAX_LISTED_MEASURES = 4
_MUSCLE_EXAMPLE = "as when the jaw, brow or neck tightens"


def _make_artifact_template(explanation: str) -> Callable[..., str]:
    def render_artifact(measures: list[str]) -> str:
        if (omitted_count := len(measures) - _MAX_LISTED_MEASURES) > 0:
            measures = [*measures[:_MAX_LISTED_MEASURES], f"{omitted_count} more"]
        return f"The effect in {format_list(measures)} looks like {explanation}."

    return render_artifact


def _format_order_confound(unverified_source: str | None, **values: Any) -> str:
    text = "Practice, fatigue or drying electrodes could make the same difference."
    if unverified_source:
        text += f" The order was taken from {ORDER_SOURCES[unverified_source]}, and is unverified."
    return make_confound_template("Order", "{:.0%} of the way through", text)(**values)


MESSAGES: Messages = {
    "eeg_too_short_for_measures": "The EEG is shorter than {min_duration_s} s.",
    "too_few_clean_eeg_windows": "Too few EEG windows passed artifact rejection. If the signal is "
    "truly above {reject:g} µV RMS, raise --reject; otherwise check its unit.",
    "no_usable_power_baseline": "It has no usable baseline, so no band power.",
    "too_few_face_frames": "Too few frames show a face.",
    "asymmetry_pair_missing": "faa is empty in the {count} trials without {pair[0]}/{pair[1]}.",
    "rating_depends_on_stimulus": "The stimulus explains {adjusted_r2:.0%} of the rating's "
    "variance. Any other property of the stimuli, such as brightness, could produce a slope.",
    "single_stimulus_condition": lambda conditions, is_all: (
        f"{'Each condition' if is_all else f'The condition {conditions[0]}'} is one stimulus, so "
        "condition and stimulus are confounded. Any other property of that stimulus could produce "
        "a difference."
    ),
    "nested_stimuli": "Each condition has its own stimuli, as few as {min_count}. The tests apply "
    "to these {count} stimuli, and do not generalise to others.",
    "contrast_order_confound": _format_order_confound,
    "contrast_duration_confound": make_confound_template(
        "Trial length", "{:.3g} s", "A measure that changes during a trial would differ too."
    ),
    "muscle_topography_confound": _make_artifact_template(
        f"muscle: the highest band differs there, and most at peripheral sites, {_MUSCLE_EXAMPLE}"
    ),
    "muscle_asymmetry_confound": _make_artifact_template(
        f"muscle: the asymmetry of the highest band differs the same way, {_MUSCLE_EXAMPLE}"
    ),
    "blink_rate_confound": _make_artifact_template(
        "blinks: the lowest band differs there, and the blink rate the same way"
    ),
    "blink_topography_confound": _make_artifact_template(
        "blinks: the lowest band differs there, and most at prefrontal sites"
    ),
    "blink_muse_confound": _make_artifact_template(
        "blinks: the lowest band differs there, and every electrode of a Muse records the eyes"
    ),
    "sample_in_other_group": lambda is_subject: (
        f"Its {'person' if is_subject else 'block'} belongs to another group."
    ),
    "condition_not_requested": "Its condition was not requested.",
    "conditions_without_trials": lambda conditions: (
        f"No trial of {format_list(conditions)} could be used."
    ),
    "low_signal_coverage": lambda signal, count: (
        f"Under half of the {format_method_name(signal)} signal was usable in "
        f"{format_count(count, 'trial')}."
    ),
    "tests_with_missing_samples": lambda min_count, count, is_subject: (
        f"Some tests use as few as {min_count} of the {count} "
        f"{'people' if is_subject else 'blocks'}. The others have no value for that measure."
    ),
    "contrast_study_has_issues": lambda count: (
        f"The study and its recordings have {format_count(count, 'problem')}, listed in the report "
        "and by the command inspect."
    ),
    "measures_not_tested": lambda count: (
        f"Not tested, as constant or mostly missing: {format_count(count, 'measure')}."
    ),
}
