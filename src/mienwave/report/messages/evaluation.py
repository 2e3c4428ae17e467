"""Messages on splits, excluded trials, confounds, saved models and the limitations of a result."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from mienwave.report.messages import Messages
from mienwave.text import format_count, format_list, format_method_name

if TYPE_CHECKING:
    from mienwave.evaluation.splitters import SplitPlan

#: The values of the sample table's column ``order_from``.
ORDER_SOURCES = {
    "recording": "the recordings",
    "data set": "the data set",
    "numbers": "the trial numbers",
    "names": "the numbers in the file names",
    "rows": "the table's rows",
}
#: The values of the sample table's column ``joined_by``.
GROUPING_REASONS = {
    "overlap": "trials that share part of a recording",
    "file": "trials of one file, which is confounded with the label",
    "session": "trials of one session, which is confounded with the label",
    "block": "trials with one value in the column 'block', which is confounded with the label",
    "stretch": "contiguous segments of one recording with one label",
    "run": "successive trials with one label, as the design is blocked",
    "repeat": "a subject's repeats of one stimulus",
}
_SUBJECT_GROUP = "subject (subjects who share a recording count as one)"
_GROUP_NAMES = {
    "trial": "independent trial or block of the subject",
    "pooled": "independent trial or block",
    "stimulus": "stimulus",
    "subject": _SUBJECT_GROUP,
    "subject-stimulus": _SUBJECT_GROUP,
}
_USABLE_DEFINITIONS = {
    "face": "frames with a face",
    "eeg": "windows without a gap, flat line or clipping",
}
_SPLIT_DESCRIPTIONS = {
    "trial": "Trials were held out {scheme}, so the score is for new trials of a known subject.",
    "session": "Each session after the first was tested on a model of the earlier sessions.",
    "pooled": "Trials were held out {scheme}, so the score is for known subjects, not new ones.",
    "subject": "Subjects were held out {scheme}, so the score is for new subjects.",
    "stimulus": "Stimuli were held out {scheme}, so the score is for new stimuli shown to known "
    "subjects.",
    "subject-stimulus": "Subjects and stimuli were held out {scheme}, so both are new in the test.",
}
_MAX_LISTED_CHANNELS = 4
_RATE_FORMAT = "{:.0%} of trials"


def describe_plan(plan: SplitPlan, n_subjects: int) -> str:
    """Describe the cross-validation scheme. A split without its own text gets a generic one."""
    splitter, n_folds = plan.splitter, len({fold.name for fold in plan.folds})
    if not any(len(fold.train) for fold in plan.folds):
        return "A saved model was tested without refitting, on trials that it was not trained on."
    scheme = f"in up to {n_folds} folds" if splitter.is_within_subject else f"in {n_folds} folds"
    if splitter.protocol == "holdout":
        scheme = f"{splitter.n_repeats} times at random, about a fifth each time"
    elif splitter.holds_out_subjects and not splitter.holds_out_stimuli and n_folds == n_subjects:
        scheme = "one at a time (leave-one-subject-out)"
    template = _SPLIT_DESCRIPTIONS.get(splitter.name, "Trials were held out by {name}, {scheme}.")
    scope = "for each subject (within-subject)" if splitter.is_within_subject else "across subjects"
    sentences = [
        f"Cross-validation fitted one model {scope}.",
        template.format(name=splitter.name, scheme=scheme),
        plan.grouping.message if plan.grouping else "",
        "All fitting and model selection used only training trials.",
    ]
    return " ".join(filter(None, sentences))


def describe_usable_fraction(signal: str, from_table: Iterable[bool]) -> str:
    """Define the usable fraction. ``from_table`` marks the trials read from a table."""
    recorded = _USABLE_DEFINITIONS.get(signal, "usable time")
    texts = ("values that are present in its table" if item else recorded for item in from_table)
    return format_list(dict.fromkeys(texts), "or")


def format_order_sources(sources: Collection[str]) -> str:
    return " and ".join(text for name, text in ORDER_SOURCES.items() if name in sources)


def _format_grouping(reasons: list[str], sources: list[str]) -> str:
    groups = "; ".join(text for name, text in GROUPING_REASONS.items() if name in reasons)
    text = f"To prevent leakage, these are held out as a group, and count once: {groups}."
    if sources:
        text += f" The order was taken from {format_order_sources(sources)}."
    if {"numbers", "names", "rows"}.intersection(sources):
        text += " If that is wrong, number the trials in the column 'trial'."
    return text


def _format_rare_class(classes: list[str], split: str) -> str:
    names = ", ".join(map(repr, classes))
    prefix = f"classes {names} are" if classes[1:] else f"class {names} is"
    pronoun = "each" if classes[1:] else "it"
    group = _GROUP_NAMES.get(split, "group")
    return f"The {prefix} too rare for --split {split}: {pronoun} occurs in only one {group}."


def _format_valid_splits(splits: list[str], fixed_order: bool) -> str:
    text = f"Use {' or '.join(f'--split {split}' for split in splits)}."
    if fixed_order:
        text += (
            " However, the classes have the same order in every session, so with any split "
            "they are confounded with fatigue or drift that all sessions share."
        )
    return text


def make_confound_template(name: str, mean_format: str, explanation: str) -> Callable[..., str]:
    """Return the template of an issue of ``evaluation.confounds.find_confounds``.

    ``name`` and ``explanation`` are formatted with the candidate's ``details``.
    """

    def render_confound(
        label_noun: str, classes: list[str], means: list[float], channels: list[str], **details: Any
    ) -> str:
        highest, lowest = (f"{mean_format.format(means[k])} for {classes[k]}" for k in (0, 1))
        location = f" on {channels[0]}" if channels else ""
        variable = name.format(**details) + location
        text = f"{variable} is confounded with the {label_noun}: {highest}, against {lowest}."
        if len(others := channels[1:]) > _MAX_LISTED_CHANNELS:
            text += f" The same holds on {len(others)} more electrodes."
        elif others:
            text += f" The same holds on {format_list(others)}."
        return f"{text} {explanation.format(**details)}"

    return render_confound


def _make_recording_template(
    name: str, mean_format: str, explanation: str = "A model can learn this in place of the class."
) -> Callable[..., str]:
    def render_confound(signal: str = "", issue_code: str = "", **values: Any) -> str:
        is_class = values["label_noun"] == "class"
        consequence = explanation if is_class else "That alone could make the measures differ."
        template = make_confound_template(name, mean_format, consequence)
        issue_name = issue_code.replace("_", " ")
        return template(signal=format_method_name(signal), issue_name=issue_name, **values)

    return render_confound


def _format_sample_size(n_trials: int, n_subjects: int) -> str:
    return f"{format_count(n_trials, 'tested trial')} of {format_count(n_subjects, 'subject')}"


def _format_trial_count(status: str, count: int, reason: str, reason_count: int) -> str:
    prefix = "The reason" if reason_count == count else f"The reason for {reason_count}"
    return f"{count} of the trials {'was' if count == 1 else 'were'} {status}. {prefix}: {reason}"


def _format_low_quality(count: int, worst: Mapping[str, Any]) -> str:
    session = f", session {worst['session']}" if worst["session"] else ""
    return (
        f"Under half of a signal was usable in {format_count(count, 'analysed trial')}. "
        f"{'The worst is' if count > 1 else 'It is'} subject {worst['subject']}{session}, "
        f"trial {worst['trial']}. {worst['reason']}"
    )


MESSAGES: Messages = {
    "stored_text": "{text}",
    "trials_grouped": _format_grouping,
    "rare_class": _format_rare_class,
    "single_group": lambda classes, split: (
        f"There is only one {_GROUP_NAMES.get(split, 'group')}; --split {split} requires two."
    ),
    "single_class": lambda label, per_subject: (
        f"The {'subject' if per_subject else 'study'} has only the class {label!r} to train on."
    ),
    "ratings_in_two_blocks": "The high ratings, or the low ones, are in one of only two blocks.",
    "single_session": "The subject has only one session; --split session requires two.",
    "recording_spans_sessions": "It shares a recording with a trial of an earlier session.",
    "one_label_per_subject": "Each subject has one label, so --split {split} would score subject "
    "identification.",
    "label_follows_subject": "The label is confounded with the subject, so --split {split} would "
    "score subject identification.",
    "single_test_label": "Every trial that --split {split} can test has the same label.",
    "single_training_label": "No training set has two classes.",
    "no_folds": "No cross-validation fold remains.",
    "valid_splits": _format_valid_splits,
    "no_valid_split": "No split can test this design. Remove or merge rare classes, or record each "
    "class in several blocks or files, in random order, or in more subjects.",
    "class_in_one_block": lambda classes: (
        f"All trials of {' and of '.join(map(repr, classes))} are in one file or block, so the "
        "model may recognise that rather than the class. Record the classes in random order."
    ),
    "target_leakage": lambda column, target, features: (
        f"Dropped from the {column} as leakage of the target {target!r}: {', '.join(features)}."
    ),
    "input_unusable": "The {name} has no usable data.",
    "signals_unusable": lambda reasons: " ".join(reasons) or "It has no signal that is used.",
    "target_missing": "It has no {target}.",
    "no_trainable_fold": "No model could be fitted to the training trials of its fold.",
    "low_usable_fraction": lambda fraction, signal: (
        f"{fraction:.0%} of its {format_method_name(signal)} signal was usable."
    ),
    "signal_loss_confound": _make_recording_template(
        "The lost fraction of the {signal} signal", "{:.0%}"
    ),
    "line_noise_confound": _make_recording_template(
        "Line noise", "{:.0f} µV", "It indicates loose contact, which can change other bands too."
    ),
    "missing_channel_confound": _make_recording_template("Signal absence", _RATE_FORMAT),
    "issue_confound": _make_recording_template("The issue “{issue_name}”", _RATE_FORMAT),
    "exclusion_confound": _make_recording_template(
        "Exclusion", _RATE_FORMAT, "The score describes the remaining trials."
    ),
    "simulated_data": "The data are simulated, so the results do not apply to real subjects.",
    "controls_disabled": "The controls were disabled, so no alternative explanation was tested.",
    "adaptation_used": "The option 'adapt' used each held-out subject's unlabelled data, so the "
    "score does not apply to a single trial of a new subject.",
    "labels_from_face": "The labels came from the face. The score is for predicting the subsequent "
    "expression, not the felt emotion.",
    "sessions_share_stimuli": "Training and test sessions showed some of the same stimuli.",
    "generalization_not_shown": lambda **size: (
        f"With {_format_sample_size(**size)}, the study does not show that the score "
        "generalises to other subjects."
    ),
    "small_study": lambda **size: f"The study is small: {_format_sample_size(**size)}.",
    "trials_excluded": lambda **values: _format_trial_count("excluded", **values),
    "trials_partial": lambda **values: _format_trial_count("lacking a signal", **values),
    "low_quality_trials": _format_low_quality,
    "study_has_issues": lambda count: (
        f"The study and its recordings have {format_count(count, 'issue')}, listed below."
    ),
    "class_not_in_model": "The model has no class {label!r}.",
    "trial_in_training": "The model was trained on this recording.",
    "subject_in_training": "The model was trained on a subject of this name, and does not identify "
    "its recordings. If this is another subject, rename it.",
    "no_training_provenance": "A model of format 1 identifies its training data only by subject.",
    "recording_in_training": lambda count: (
        f"{format_count(count, 'tested trial')} came from recordings in which the model also had "
        "training trials, so their score does not generalise to another session."
    ),
    "subjects_shared_with_training": lambda subjects: (
        f"The model's training data also had {format_list(subjects[:5])}. If those are the same "
        "subjects, the score does not generalise to new ones."
    ),
    "classes_not_tested": lambda classes: (
        f"No tested trial is of {format_list(classes, 'or')}, so that was never predicted."
    ),
    "model_trained_on_simulation": "The model was trained on simulated data.",
}
