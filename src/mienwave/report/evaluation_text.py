"""The sentences of the report of ``evaluate``: the outcome, and the methods paragraph."""

from typing import Any

from mienwave.evaluation.cautions import is_above_chance, is_chance_in_interval
from mienwave.evaluation.evaluator import Evaluation
from mienwave.evaluation.significance import N_PERMUTATIONS
from mienwave.evaluation.summary import FusionTest, Scores, Summary, get_main_scores, get_score
from mienwave.text import (
    SIGNIFICANCE_LEVEL,
    format_count,
    format_list,
    format_method_name,
    format_p_value,
    to_sentence_case,
)

_SECONDARY_METRICS = {
    "macro_f1": "macro F1",
    "kappa": "kappa",
    "auc": "AUC",
    "mae": "mean error",
    "rmse": "RMS error",
}


def get_secondary_metrics(methods: list[Scores]) -> dict[str, str]:
    """Return the display names of the secondary metrics that all ``methods`` have."""
    return {key: name for key, name in _SECONDARY_METRICS.items() if all(key in m for m in methods)}


def format_decimal(value: float | None) -> str:
    return "none" if value is None else f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")


def format_metric(value: float, summary: Summary) -> str:
    # Without the first rounding, a score of 1/8 and an equal chance level could round differently.
    return f"{round(value, 9):.0%}" if summary["classes"] else format_decimal(value)


def get_metric_name(summary: Summary) -> str:
    return "balanced accuracy" if summary["classes"] else "concordance"


def describe_chance_test(summary: Summary) -> str:
    main, n_subjects = get_main_scores(summary), len(summary["people"])
    level, p_value = format_metric(main["chance"], summary), format_p_value(main["p_value"])
    chance = f"chance, which is {level} ({p_value})"
    if not is_above_chance(summary):
        return f"This is not significantly above {chance}."
    if n_subjects > 1 and is_chance_in_interval(summary):
        return f"For these {n_subjects} subjects, this is significantly above {chance}."
    return f"This is significantly above {chance}."


def explain_interval(summary: Summary) -> str:
    """Explain a permutation test that is uninformative or disagrees with the interval."""
    if (repeats := summary["permutations"]) and 1 / (repeats + 1) >= SIGNIFICANCE_LEVEL:
        count = format_count(repeats, "permutation")
        return f"{count} cannot give a p-value below {SIGNIFICANCE_LEVEL}."
    main = get_main_scores(summary)
    if main["interval"][1] < main["chance"]:
        return (
            "The confidence interval is below chance, which is no evidence of a signal. Held-out "
            "trials may resemble training trials of other labels, such as their neighbours in time."
        )
    if is_above_chance(summary) != is_chance_in_interval(summary):
        return ""
    if not is_above_chance(summary):
        return "The confidence interval is above chance, but the permutation test takes precedence."
    if len(summary["people"]) > 1:
        return "Only the confidence interval generalises to new subjects, and it includes chance."
    return "The confidence interval still includes chance, so the evidence is weak."


def describe_difference(pair: FusionTest, summary: Summary) -> str:
    """Describe the difference between a fusion and one signal."""
    gain, baseline = pair["difference"], f"{format_method_name(pair['b'])} alone"
    size = f"{100 * abs(gain):.1f}" if summary["classes"] else f"{abs(gain):.2f}"
    if not float(size):
        text = f"equal to {baseline}"
    elif summary["classes"]:
        text = f"{size} points {'above' if gain > 0 else 'below'} {baseline}"
    else:
        text = f"{size} {'closer to' if gain > 0 else 'further from'} the ratings than {baseline}"
    return f"{text} ({format_p_value(pair['p_holm'])})"


def describe_paired_tests(fusion: str, summary: Summary) -> str:
    """Compare a fusion with each signal. Only a significant difference is given a direction."""
    pairs = [pair for pair in summary["pairs"] if pair["a"] == fusion]
    significant = [pair for pair in pairs if pair["p_holm"] < SIGNIFICANCE_LEVEL]
    nonsignificant = [format_method_name(pair["b"]) for pair in pairs if pair not in significant]
    worse = [format_method_name(pair["b"]) for pair in significant if pair["difference"] < 0]
    if worse:
        verdict = f"was significantly worse than {format_list(worse)} alone"
    elif nonsignificant:
        verdict = f"did not differ significantly from {format_list(nonsignificant, 'or')} alone"
    else:
        verdict = "was significantly better than each signal alone"
    details = format_list(describe_difference(pair, summary) for pair in pairs)
    return f"{to_sentence_case(format_method_name(fusion))} {verdict}: it was {details}."


def describe_fusion(summary: Summary) -> str:
    if "markers" in summary:
        return "The face selects the windows and only the EEG is scored, so nothing is fused."
    p_values = [method["p_value"] for method in summary["methods"].values()]
    if summary["pairs"] and min(p_values) >= SIGNIFICANCE_LEVEL:
        return "No single signal is significantly above chance either, so fusion is not assessed."
    if any(pair["a"] == summary["main"] for pair in summary["pairs"]):
        return describe_paired_tests(summary["main"], summary)
    if len(summary["signals"]) < 2:
        return "Only one signal was scored, so nothing is fused."
    return ""


def list_method_rows(summary: Summary) -> list[tuple[str, Scores]]:
    methods = summary["methods"].items()
    return [(to_sentence_case(format_method_name(name)), scores) for name, scores in methods]


def list_incomplete_subjects(summary: Summary) -> list[str]:
    """List the subjects with a trial whose usable fraction rounds to less than 100%."""
    subjects = [item for signal in summary["quality"].values() for item in signal["people"].items()]
    return list(dict.fromkeys(name for name, row in subjects if round(row["worst"], 2) < 1))


def list_window_rows(summary: Summary) -> list[tuple[str, Scores]]:
    """Label the scores of marker windows and of the controls that cut other windows."""
    labels = {"random_windows": "As many random windows", "whole_trials": "Whole trials"}
    rows = [(labels[n], scores) for n, scores in summary["controls"].items() if n in labels]
    return [("Marker windows", get_main_scores(summary)), *rows]


def get_upper_left_label(evaluation: Evaluation) -> str:
    """Name the quadrant of low valence and high arousal, if the classes are quadrants."""
    is_quadrant = evaluation.labeled.target.kind == "quadrant"
    return evaluation.recipe.high_arousal_low_valence if is_quadrant else ""


def describe_quadrants(upper_left: str) -> str:
    """Define the class names if they denote quadrants of valence and arousal."""
    if not upper_left:
        return ""
    return (
        "These are names for quadrants: high valence is happiness with high arousal and neutral "
        f"with low; low valence is {upper_left} with high arousal and sadness with low."
    )


def _describe_sample(summary: Summary) -> str:
    analysed, n_excluded = summary["analysed"], len(summary["excluded"])
    kind = "simulated trial" if summary["simulated"] else "trial"
    text = (
        f"We analysed {format_count(analysed['trials'], kind)} of "
        f"{format_count(analysed['people'], 'subject')} with mienwave "
        f"{summary['versions']['mienwave']} (recipe {summary['recipe']}, seed {summary['seed']})"
    )
    text += f", after excluding {n_excluded} more." if n_excluded else "; none was excluded."
    return f"{text} {describe_untested_trials(summary)}".strip()


def describe_untested_trials(summary: Summary) -> str:
    """Report the analysed trials that were in no test set."""
    total, tested = summary["analysed"]["trials"], summary["analysed"]["tested"]
    if total == tested:
        return ""
    qualifier = " at least once" if summary["protocol"] == "holdout" else ""
    return (
        f"Of the {total} analysed trials, {tested} were tested{qualifier}, and {total - tested} "
        "served only for training."
    )


def format_pairing(summary: Summary) -> str:
    """Name the samples of the paired tests: subjects, trials or both."""
    nouns = ("subjects" if pair["over"] == "people" else "trials" for pair in summary["pairs"])
    return format_list(dict.fromkeys(nouns), "or")


def _describe_tests(evaluation: Evaluation, summary: Summary) -> str:
    if refit_count := summary["permutations"]:
        test = f"{format_count(refit_count, 'repeat')} of the analysis on permuted labels"
    else:
        test = f"{N_PERMUTATIONS} label permutations"
        if evaluation.config.dependence.by_stimulus:
            test += " between stimuli and as many within subjects, whichever gave the larger"
        if evaluation.config.dependence.crossed:
            test += ", with the null variance doubled to allow for cross-validation"
    interval_text = "over trials"
    if len(summary["people"]) > 1:
        interval_text = "the wider of those over trials and over subjects"
    text = f"Confidence intervals are {interval_text}. P-values against chance are from {test}."
    if summary["pairs"]:
        metric_name = "balanced accuracy" if summary["classes"] else "mean absolute error"
        text += (
            f" Fusion was compared with each signal in {metric_name} by a paired sign-flip test "
            f"over {format_pairing(summary)}, with Holm's correction for multiple comparisons."
        )
    return text


def _describe_outcome(summary: Summary) -> str:
    main = get_main_scores(summary)
    low, high = (format_metric(end, summary) for end in main["interval"])
    values: dict[str, Any] = dict(main)
    names = _SECONDARY_METRICS | {"mae": "mean absolute error"}
    secondary = [
        f"{names[k]} {format_decimal(values[k])}" for k in names if values.get(k) is not None
    ]
    method = to_sentence_case(format_method_name(summary["main"]))
    score, chance = (format_metric(value, summary) for value in (get_score(main), main["chance"]))
    text = (
        f"{method} reached a {get_metric_name(summary)} of {score} (95% CI {low} to {high}; "
        f"chance {chance}, {format_p_value(main['p_value'])}), with {format_list(secondary)}."
    )
    if alarms := [name for name, control in summary["controls"].items() if control["alarm"]]:
        controls = format_count(len(summary["controls"]), "control")
        text += f" Of {controls}, {format_list(alarms)} raised an alarm."
    return text


def format_methods_paragraph(evaluation: Evaluation, summary: Summary) -> str:
    classes = f" ({', '.join(summary['classes'])})" if summary["classes"] else ""
    sentences = [
        _describe_sample(summary),
        f"The target was {summary['question']}{classes}.",
        describe_quadrants(get_upper_left_label(evaluation)),
        evaluation.labeled.describe(evaluation.recipe),
        summary["held_out"],
        _describe_tests(evaluation, summary),
        _describe_outcome(summary),
    ]
    return " ".join(filter(None, sentences))
