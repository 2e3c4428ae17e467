"""Render a contrast analysis as text: a summary, a methods paragraph and results in APA style."""

import math
import os
import shlex
from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np

from mienwave.contrasts.analysis import ContrastAnalysis
from mienwave.contrasts.design import ALL_CONDITIONS, ContrastDesign
from mienwave.extraction.tables import TableExtractor
from mienwave.report.messages.evaluation import GROUPING_REASONS
from mienwave.text import SIGNIFICANCE_LEVEL, format_count, format_list, to_sentence_case

#: The smallest n with 2 ** (n - 1) > 20 distinct sign flips, which p < 0.05 requires.
_MIN_WITHIN_SAMPLES = 6
_MAX_REPORTED_TESTS = 12
_SYMBOLS = {"partial eta squared": "ηp²", "eta squared": "η²"}


def format_number(value: float, reference: float | None = None) -> str:
    """Format with at least two decimals, and two significant digits of ``reference or value``."""
    magnitude = abs(value if reference is None else reference)
    if not math.isfinite(value):
        return ""
    if 0 < magnitude < 1e-5 or magnitude >= 1e6:
        return f"{value:.2e}".replace("-", "−")
    decimals = max(2, 1 - math.floor(math.log10(magnitude))) if 0 < magnitude < math.inf else 2
    return f"{value:z.{decimals}f}".replace("-", "−")


def _format_without_leading_zero(value: float, decimals: int) -> str:
    """APA style omits the leading zero of a statistic that cannot exceed 1."""
    return f"{value:z.{decimals}f}".replace("0.", ".", 1).replace("-", "−")


def format_p_value(p: float) -> str:
    if p < 0.001:
        return "< .001"
    if p < SIGNIFICANCE_LEVEL <= round(p, 3):
        return "< .05"
    return f"= {_format_without_leading_zero(p, 3)}"


def format_effect_size(row: Any, *, signed: bool = True) -> str:
    """Format the effect size with its symbol. Omit the sign if the text states the direction."""
    value = row.effect_size if signed else abs(row.effect_size)
    unbounded = row.effect in ("d", "dz")
    size = format_number(value, 1) if unbounded else _format_without_leading_zero(value, 2)
    return f"{_SYMBOLS.get(row.effect, row.effect)} = {size}"


def format_statistic(row: Any) -> str:
    degrees = ", ".join(f"{round(df, 2):g}" for df in (row.df_conditions, row.df) if df > 0)
    symbol = "F" if row.a == ALL_CONDITIONS else "t"
    return f"{symbol}({degrees}) = {format_number(row.statistic, 1)}"


def format_estimate(row: Any) -> tuple[str, str]:
    """Format the difference and its confidence interval, to the precision of its width."""
    if row.a == ALL_CONDITIONS:
        return "", ""
    reference = (row.high - row.low) or row.difference
    estimate, low, high = (format_number(x, reference) for x in (row.difference, row.low, row.high))
    return estimate, f"[{low}, {high}]"


def format_contrast_name(row: Any) -> str:
    if row.b:
        return f"{row.a} − {row.b}"
    return ALL_CONDITIONS if row.a == ALL_CONDITIONS else f"slope on {row.a}"


def describe_samples(design: ContrastDesign) -> str:
    if design.n_subjects > 1:
        return format_count(design.n_subjects, "person", "people")
    noun = "trial" if len(design.samples) == len(design.trials) else "block"
    return f"{format_count(len(design.samples), noun)} of one person"


def describe_direction(row: Any) -> str:
    """Return the direction of a contrast, as the predicate of a sentence about its measure."""
    if row.a == ALL_CONDITIONS:
        return "differed between the conditions"
    if not row.b:
        return f"{'rose' if row.difference > 0 else 'fell'} with {row.a}"
    high, low = (row.a, row.b) if row.difference > 0 else (row.b, row.a)
    return f"was higher for {high} than for {low}"


def format_headline(analysis: ContrastAnalysis) -> str:
    design, n_tested = analysis.design, analysis.ranked["measure"].nunique()
    if not analysis.can_reach_significance:
        sample_noun = "people" if design.n_subjects > 1 else "independent trials or blocks"
        text = (
            f"Too few {sample_noun} for any result to be possible: with "
            f"{describe_samples(design)}, no corrected p can be under {analysis.min_p_value:.3g}, "
            "however large the effect."
        )
        return f"{text} It takes {_MIN_WITHIN_SAMPLES} or more." if design.within else text
    n_significant = analysis.significant["measure"].nunique()
    verbs = ("differs", "differ") if design.conditions else ("follows", "follow")
    predictor = "between the conditions" if design.conditions else design.by
    if n_significant:
        prefix = f"{n_significant} of {n_tested} measures" if n_tested > 1 else "The measure"
        return f"{prefix} {verbs[n_significant > 1]} {predictor}, after correction for all tests."
    return (
        f"No measure clearly {verbs[0]} {predictor}, of {n_tested} tested. That does not show that "
        "there is no effect: the confidence intervals bound its size."
    )


def describe_scope(analysis: ContrastAnalysis) -> str:
    """State the unit of analysis, and thus the population to which the result generalises."""
    design, samples = analysis.design, describe_samples(analysis.design)
    if design.n_subjects > 1:
        trials = format_count(len(design.trials), "trial")
        design_kind = "within" if design.within else "between"
        return f"The person was the unit: {trials} were compared {design_kind} {samples}."
    text = f"The units were {samples}, so the result applies to that person only."
    reason_keys = analysis.labeled.samples.set_index("index")["joined_by"][design.trials.index]
    if reasons := [GROUPING_REASONS[reason] for reason in reason_keys.unique() if reason]:
        text += f" A block joins {format_list(reasons)}."
    return text


def format_answer(analysis: ContrastAnalysis) -> str:
    lines = [format_headline(analysis), describe_scope(analysis)]
    if len(analysis.top_results) and analysis.significant.empty:
        lines.append("Nearest to a result, though not established:")
    lines += [
        f"  {row.measure} {describe_direction(row)}: {format_effect_size(row, signed=False)}, "
        f"corrected p {format_p_value(row.p_corrected)}"
        for row in analysis.top_results.itertuples()
    ]
    return "\n".join(lines)


def _describe_tests(design: ContrastDesign) -> str:
    sample_noun = "person" if design.n_subjects > 1 else "unit"
    if not design.conditions:
        if design.within:
            return (
                f"Each measure was regressed on {design.by} within each person, and the "
                "slopes were tested against zero by a t test."
            )
        return f"Each {sample_noun}'s mean of a measure was regressed on their mean {design.by}."
    pairs, omnibus = "Welch's t tests", "Welch's ANOVA"
    if design.within:
        pairs = "paired t tests"
        omnibus = "a repeated-measures ANOVA with the Greenhouse-Geisser correction"
    text = (
        f"Trials were averaged for each {sample_noun} and condition, and "
        f"{format_list(design.conditions)} were compared by {pairs}"
    )
    return f"{text} and by {omnibus}." if len(design.conditions) > 2 else f"{text}."


def format_methods_paragraph(analysis: ContrastAnalysis, reference: str | None) -> str:
    design, labeled = analysis.design, analysis.labeled
    sentences = ["The data were simulated."] if labeled.study.simulated else []
    sentences.append(labeled.describe_recordings(reference))
    extractors = labeled.used_extractors.values()
    sentences += [x.describe() for x in extractors if not isinstance(x, TableExtractor)]
    if tables := [x for x in extractors if isinstance(x, TableExtractor)]:
        sentences.append(
            f"Features were supplied as tables ({', '.join(table.column for table in tables)}), "
            "and averaged over the trial without artifact rejection."
        )
    if leaking_columns := sorted({name for table in tables for name in table.excluded}):
        sentences.append(f"Excluded for restating the target: {format_list(leaking_columns)}.")
    if analysis.measures.pair:
        left, right = analysis.measures.pair
        sentences.append(
            f"Frontal alpha asymmetry was ln {right} − ln {left} of absolute power at 8-13 Hz, "
            "from the windows that were usable at both."
        )
    if labeled.target.thresholds:
        sentences.append(f"The conditions were {labeled.target.describe()}.")
    measures = format_count(analysis.ranked["measure"].nunique(), "measure")
    measures += " chosen by name" if analysis.requested_measures else ""
    scheme = "flipping the sign of each unit's effects" if design.within else "shuffling labels"
    sentences += [
        describe_scope(analysis),
        _describe_tests(design),
        f"Two-sided p-values were corrected over {format_count(len(analysis.ranked), 'test')} of "
        f"{measures} by the maximum statistic, {scheme} (up to {analysis.permutations:,} "
        "permutations). Confidence intervals are not corrected.",
    ]
    if analysis.time_courses:
        sentences.append(
            "A separate permutation test of cluster mass (threshold p < .05) was corrected over "
            f"{format_count(len(analysis.time_courses), 'time course')}."
        )
    return " ".join(sentences)


def _describe_condition_means(analysis: ContrastAnalysis, row: Any) -> str:
    """Report the mean and standard deviation of both conditions, over the tested samples."""
    design = analysis.design
    means = design.compute_means(analysis.values[[row.measure]])[..., 0]
    pair_means = means[:, [design.conditions.index(name) for name in (row.a, row.b)]]
    pair_means = pair_means[np.isfinite(pair_means).all(axis=1)] if design.within else pair_means
    parts = []
    for name, values in zip((row.a, row.b), pair_means.T, strict=True):
        mean, std = np.nanmean(values), np.nanstd(values, ddof=1)
        mean_text, std_text = (format_number(x, std or mean) for x in (mean, std))
        parts.append(f"{name} (M = {mean_text}, SD = {std_text})")
    if row.p_corrected >= SIGNIFICANCE_LEVEL:
        return f"did not differ significantly between {parts[0]} and {parts[1]}"
    return f"was {'higher' if row.difference > 0 else 'lower'} for {parts[0]} than for {parts[1]}"


def _format_result(analysis: ContrastAnalysis, row: Any) -> str:
    claim = describe_direction(row)
    if row.b:
        claim = _describe_condition_means(analysis, row)
    elif row.p_corrected >= SIGNIFICANCE_LEVEL:
        omnibus = "did not differ significantly between the conditions"
        claim = omnibus if row.a == ALL_CONDITIONS else f"was not significantly related to {row.a}"
    parts = [format_statistic(row), f"p {format_p_value(row.p_value)}"]
    parts += [f"corrected p {format_p_value(row.p_corrected)}", format_effect_size(row)]
    if row.a != ALL_CONDITIONS:
        size, interval = format_estimate(row)
        parts.append(f"{'difference' if row.b else 'b'} = {size}, 95% CI {interval}")
    description = analysis.measures.columns[row.measure].description
    return f"{to_sentence_case(description)} {claim}, {', '.join(parts)}."


def format_result_sentences(analysis: ContrastAnalysis) -> list[str]:
    """Report all tests if they are few; else the significant ones, or the top-ranked one."""
    tested, significant = analysis.table.dropna(subset="p_corrected"), analysis.significant
    if len(tested) <= _MAX_REPORTED_TESTS:
        sentences = [_format_result(analysis, row) for row in tested.itertuples()]
    else:
        reported = significant[:_MAX_REPORTED_TESTS] if len(significant) else analysis.ranked[:1]
        opening = f"Of {len(tested)} tests, {len(significant) or 'none'} survived correction."
        if len(significant) != len(reported):
            opening += f" The strongest {'follow' if len(significant) else 'follows'}."
        sentences = [opening, *(_format_result(analysis, row) for row in reported.itertuples())]
    return sentences if analysis.can_reach_significance else [format_headline(analysis), *sentences]


def format_command(function: Callable[..., object], arguments: dict[str, Any]) -> str:
    """Return the shell command for a call of ``contrast``, or Python if an argument has none."""
    parameters, study = signature(function).parameters, arguments["study"]
    ignored = ("study", "output", "jobs", "scheduler")
    defaults = {name: p.default for name, p in parameters.items() if name not in ignored}
    options = {name: arguments[name] for name in defaults if arguments[name] != defaults[name]}
    is_scalar = all(isinstance(value, str | int | float) for value in options.values())
    if not (is_scalar and isinstance(study, str | os.PathLike)):
        keywords = "".join(f", {name}={value!r}" for name, value in options.items())
        return f"mienwave.contrast(study{keywords})"
    path = os.fspath(study)
    argv = ["mienwave", "contrast", f"./{path}" if path.startswith("-") else path, "-o", "results"]
    argv += [f"--{name}" if v is True else f"--{name}={v}" for name, v in options.items()]
    return shlex.join(argv)
