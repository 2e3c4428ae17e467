"""Collect the issues that qualify a result, the most severe first."""

from collections import Counter
from collections.abc import Iterator

from mienwave.evaluation.significance import MIN_SUBJECTS
from mienwave.evaluation.splitters import SessionSplitter
from mienwave.evaluation.summary import Summary, get_main_scores, load_issues
from mienwave.issues import Issue, Severity
from mienwave.text import SIGNIFICANCE_LEVEL

# With fewer trials, the confidence interval of a binary score is over 30 percentage points wide.
_SMALL_STUDY_TRIALS = 40


def is_above_chance(summary: Summary) -> bool:
    return get_main_scores(summary)["p_value"] < SIGNIFICANCE_LEVEL


def is_chance_in_interval(summary: Summary) -> bool:
    main = get_main_scores(summary)
    return main["interval"][0] <= main["chance"]


def iter_limitations(summary: Summary) -> Iterator[Issue]:
    """Yield the limits of the score's scope, then the losses of data."""
    conditions = {
        "controls_disabled": not summary["controls"],
        "adaptation_used": summary["settings"].get("adapt"),
        "labels_from_face": summary["unit"] == "marker",
        "sessions_share_stimuli": summary["split"] == SessionSplitter.name
        and "stimulus_only" in summary["controls"],
    }
    yield from (Issue(code, "note") for code, applies in conditions.items() if applies)
    n_subjects, n_trials = len(summary["people"]), get_main_scores(summary)["n_trials"]
    if n_subjects > 1 and is_above_chance(summary) and is_chance_in_interval(summary):
        yield Issue("generalization_not_shown", "note", n_subjects=n_subjects, n_trials=n_trials)
    elif n_subjects < MIN_SUBJECTS or n_trials < _SMALL_STUDY_TRIALS:
        yield Issue("small_study", "note", n_subjects=n_subjects, n_trials=n_trials)
    incomplete = {"trials_excluded": summary["excluded"], "trials_partial": summary["partial"]}
    for code, trials in incomplete.items():
        for reason, reason_count in Counter(trial["reason"] for trial in trials).most_common(1):
            yield Issue(code, count=len(trials), reason=reason, reason_count=reason_count)
    if trials := summary.get("barely_usable", []):
        yield Issue("low_quality_trials", count=len(trials), worst=trials[0])
    if problems := summary.get("problems"):
        yield Issue("study_has_issues", count=len(problems))


def collect_cautions(summary: Summary) -> list[Issue]:
    """Return alternative explanations of the score, then limitations, for any release's summary."""
    cautions = [Issue("simulated_data", "note")] if summary["simulated"] else []
    cautions += [item.with_trials((), severity="alarm") for item in load_issues(summary, "control")]
    cautions += grade_confounds(load_issues(summary, "confound"), summary)
    return [*cautions, *iter_limitations(summary)]


def grade_confounds(confounds: list[Issue], summary: Summary) -> list[Issue]:
    """Make ``confounds`` alarms if there is a significant score to explain, else warnings."""
    severity: Severity = "alarm" if is_above_chance(summary) else "warning"
    return [issue.with_trials((), severity=severity) for issue in confounds]
