"""The verdicts of the evaluation's controls, and the reasons for skipping a control."""

from collections.abc import Callable, Sequence
from typing import Any

from mienwave.report.messages import Messages
from mienwave.report.messages.evaluation import format_order_sources

_CONTROL_PREFIXES = {
    "stimulus_only": "The stimulus alone gives",
    "person_only": "The subject's identity alone gives",
    "order_only": "A trial's position in the order of {sources} alone gives",
    "duration_only": "The trial's duration alone gives",
    "eeg_below_20hz": "Below 20 Hz, where muscle is weak, the EEG gives",
    "eeg_above_30hz": "Above 30 Hz the EEG gives",
    "emg_eog_only": "The EMG and EOG channels alone give",
}
_STIMULUS_WARNING = "may recognise the stimulus rather than what was felt."
_MUSCLE_WARNING = "its score may come from muscle, not the brain."
_UNSEEN = "{other} on unseen stimuli"


def _format_score(score: float, is_rating: bool) -> str:
    return f"a concordance of {score:.2f}" if is_rating else f"{score:.0%}"


def _make_template(name: str, conclusion: str, unverified: str = "") -> Callable[..., str]:
    """Append ``conclusion`` to a control's score, or ``unverified`` if the order is assumed."""

    def render_verdict(
        score: float,
        is_rating: bool,
        control_name: str = name,
        other_score: float = 0,
        sources: Sequence[str] = (),
        is_verified: bool = True,
    ) -> str:
        prefix = _CONTROL_PREFIXES[control_name].format(sources=format_order_sources(sources))
        suffix = conclusion if is_verified else unverified
        other = _format_score(other_score, is_rating)
        return f"{prefix} {_format_score(score, is_rating)}{suffix.format(other=other)}"

    return render_verdict


def _make_passing_template(conclusion: str) -> Callable[..., str]:
    caveat = "The files do not state their true order, so this does not rule out drift."
    return _make_template("", conclusion, f"{conclusion} {caveat}")


def _make_majority_template(conclusion: str) -> Callable[..., str]:
    def render_verdict(score: float, model_score: float, is_rating: bool) -> str:
        text = f"Always predicting the majority class is right {score:.0%} of the time"
        if is_rating:
            text = f"Always predicting the training mean has an error of {score:.2f}"
        return text + conclusion.format(format(model_score, ".2f" if is_rating else ".0%"))

    return render_verdict


def _make_window_template(relation: str) -> Callable[..., str]:
    def render_verdict(control_name: str, p_value: float, is_rating: bool, **scores: Any) -> str:
        full, control = (_format_score(scores[key], is_rating) for key in ("other_score", "score"))
        return (
            f"Marker windows {relation} {control_name.replace('_', ' ')} "
            f"({full} against {control}, paired p = {p_value:.2g})."
        )

    return render_verdict


MESSAGES: Messages = {
    "control_at_chance": _make_passing_template(", which is not significantly above chance."),
    "model_at_chance": _make_passing_template(
        ", but the model has no significant score to explain."
    ),
    "control_margin_small": _make_passing_template(
        ", less than half of the model's margin over chance."
    ),
    "majority_not_exceeded": _make_majority_template(", and the model does no better ({})."),
    "majority_exceeded": _make_majority_template(", and the model beats it ({})."),
    "majority_tied": _make_majority_template(". The model's lead ({}) is not significant."),
    "one_stimulus_per_class": "Each class has only one stimulus, so label and stimulus coincide: "
    f"the model {_STIMULUS_WARNING}",
    "stimulus_only_explains_score": _make_template(
        "stimulus_only", f", so the model {_STIMULUS_WARNING}"
    ),
    "unseen_stimuli_retained": _make_template("stimulus_only", f", but the model keeps {_UNSEEN}."),
    "unseen_stimuli_dropped": _make_template(
        "stimulus_only", f", and the model falls to {_UNSEEN}: it {_STIMULUS_WARNING}"
    ),
    "unseen_stimuli_inconclusive": _make_template(
        "stimulus_only",
        f", and the model's {_UNSEEN} is neither significantly above chance nor below its score on "
        "known ones.",
    ),
    "unseen_stimuli_at_chance": _make_template(
        "stimulus_only",
        f", and the model's {_UNSEEN} is not significantly above chance: it {_STIMULUS_WARNING}",
    ),
    "person_only_explains_score": _make_template(
        "person_only",
        ", as subjects differ in their labels: that could explain much of the score. "
        "--split subject leaves it out.",
    ),
    "order_only_explains_score": _make_template(
        "order_only",
        ": slow drift or fatigue could explain the score.",
        ". If the trials were recorded in that order, slow drift or fatigue could explain the "
        "score. If not, number them in the column 'trial'.",
    ),
    "duration_only_explains_score": _make_template(
        "duration_only",
        ": the features of short and long trials differ, which could explain the score. "
        "Give all trials one duration.",
    ),
    "emg_eog_only_explains_score": _make_template(
        "emg_eog_only", ": the EEG's score may come from muscle and eyes, not from the brain."
    ),
    "high_band_worse": _make_template(
        "eeg_above_30hz",
        ", significantly less than below 20 Hz: muscle may add, but does not lead.",
    ),
    "high_band_better": _make_template(
        "eeg_above_30hz", f", significantly more than below 20 Hz: {_MUSCLE_WARNING}"
    ),
    "high_band_suffices": _make_template(
        "eeg_above_30hz", f", within noise of {{other}} below 20 Hz: {_MUSCLE_WARNING}"
    ),
    "high_band_inconclusive": _make_template(
        "eeg_above_30hz",
        ", within noise of {other} below 20 Hz: this study cannot tell whether muscle or the "
        "brain leads.",
    ),
    "low_band_score": _make_template("eeg_below_20hz", ", against {other} with all bands."),
    "low_band_insufficient": _make_template(
        "eeg_below_20hz", ", so most of its score needs the frequencies of muscle."
    ),
    "marker_windows_better": _make_window_template("beat"),
    "marker_windows_not_better": _make_window_template("are not significantly better than"),
    "no_shared_stimuli": "No tested stimulus was shown in training, so none could be recognised.",
    "stimuli_not_named": "The study does not name its stimuli.",
    "equal_durations": "All trials have the same duration.",
    "no_emg_eog_channels": "No EMG or EOG channel was recorded.",
    "control_lacks_data": "The study's EEG does not allow it.",
    "control_requires_refit": "It requires refitting the recipe: evaluate without --model.",
    "no_baseline_folds": "No class has two independent trials, so no baseline can be trained.",
}
