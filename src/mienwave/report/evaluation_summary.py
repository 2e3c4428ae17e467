"""Render a result's summary for a terminal or a notebook."""

from collections import defaultdict
from collections.abc import Iterator
from html import escape

import pandas as pd

from mienwave.evaluation.cautions import collect_cautions
from mienwave.evaluation.splitters import SavedModelSplitter
from mienwave.evaluation.summary import Summary, get_score, load_issues
from mienwave.issues import Issue, rank_issues
from mienwave.text import format_count

_MAX_LINES = 5
_COLUMNS = ["method", "score", "interval", "chance", "p", "trials"]


def _iter_recipe_sections(summary: Summary) -> Iterator[tuple[Summary, list[Issue]]]:
    """Yield each recipe's summary with its study issues, omitting those of the first recipe."""
    yield summary, (reported := load_issues(summary, "study"))
    for other in summary.get("other_recipes", {}).values():
        issues = [issue for issue in load_issues(other, "study") if issue not in reported]
        yield {**other, "problems": list(map(str, issues))}, issues


def _format_heading(summary: Summary) -> str:
    simulated = ", simulated data" if summary["simulated"] else ""
    is_saved_model = summary["split"] == SavedModelSplitter.name
    split_text = "a saved model" if is_saved_model else f"cross-validated by {summary['split']}"
    metric = "balanced accuracy" if summary["classes"] else "concordance"
    return f"Recipe {summary['recipe']}, {split_text}{simulated}: {metric} (95% CI)"


def _iter_score_rows(summary: Summary) -> Iterator[tuple[str, str, str, str, str, int]]:
    format_value = "{:.1%}".format if summary["classes"] else "{:.2f}".format
    for name, method in summary["methods"].items():
        interval = " to ".join(map(format_value, method["interval"]))
        score, chance = format_value(get_score(method)), format_value(method["chance"])
        yield name, score, interval, chance, f"{method['p_value']:.2g}", method["n_trials"]


def _iter_messages(summary: Summary, issues: list[Issue]) -> Iterator[str]:
    if summary["thresholds"] and "question" in summary:
        yield f"Target: {summary['question']}."
    for caution in collect_cautions(summary):
        yield f"{'Alarm' if caution.severity == 'alarm' else 'Caution'}: {caution.message}"
    by_code = defaultdict(list)
    for index, issue in enumerate(rank_issues(issues)):
        by_code[index if issue.code == "stored_text" else issue.code].append(issue)
    groups = list(by_code.values())
    for first, *others in groups[:_MAX_LINES]:
        yield f"Issue: {first}" + (f" ({len(others)} similar)" if others else "")
    if omitted_count := sum(map(len, groups[_MAX_LINES:])):
        yield f"The report and results.json have {format_count(omitted_count, 'more issue')}."
    yield from (f"Note: {note}" for note in load_issues(summary, "note")[:_MAX_LINES])


def format_summary_text(summary: Summary) -> str:
    lines = []
    for part, issues in _iter_recipe_sections(summary):
        width = max(6, *map(len, part["methods"]))
        lines.append(_format_heading(part))
        for method, score, interval, chance, p, n_trials in _iter_score_rows(part):
            details = f"({interval}), chance {chance}, p = {p}, {n_trials} trials tested"
            lines.append(f"  {method:<{width}} {score:>6} {details}")
        lines += [f"  {message}" for message in _iter_messages(part, issues)]
    return "\n".join(lines)


def format_summary_html(summary: Summary) -> str:
    sections = []
    for part, issues in _iter_recipe_sections(summary):
        table = pd.DataFrame(_iter_score_rows(part), columns=_COLUMNS).to_html(
            index=False, border=0
        )
        items = "".join(f"<li>{escape(text)}</li>" for text in _iter_messages(part, issues))
        sections.append(f"<p><b>{escape(_format_heading(part))}</b></p>{table}<ul>{items}</ul>")
    # Without these classes a notebook would typeset a user's dollar signs with MathJax.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(sections)}</div>'
