"""Check every ``Issue(...)`` call against the message catalog, which is only read on rendering."""

import ast
import inspect
import re
from functools import cache, partial
from pathlib import Path
from string import Formatter

import pytest

import mienwave
from mienwave.report.messages import load_messages

PACKAGE = Path(mienwave.__file__).parent
#: The keywords of ``Issue`` that are not among its values.
RECORD_KEYWORDS = {"trial_indices", "location"}


@cache
def list_source_nodes():
    """Return (file, node) for all source files but the catalogs."""
    files = set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("report/messages/*.py"))
    trees = {file.relative_to(PACKAGE): ast.parse(file.read_bytes()) for file in sorted(files)}
    return [(file, node) for file, tree in trees.items() for node in ast.walk(tree)]


def describe_mismatch(template, keywords):
    """Return why ``template`` cannot be rendered from values named ``keywords``, or None."""
    if isinstance(template, str):
        fields = {re.split(r"[.\[]", f)[0] for _, f, _, _ in Formatter().parse(template) if f}
        return f"missing {sorted(fields - keywords)}" if fields - keywords else None
    try:
        inspect.signature(template).bind(**dict.fromkeys(keywords))
    except TypeError as error:
        return str(error)
    if isinstance(template, partial):  # The readers' catalog wraps templates, to prefix ``file``.
        return describe_mismatch(template.args[0], keywords - {"file"})
    return None


@pytest.mark.parametrize(
    ("template", "keywords", "is_valid"),
    [
        ("{pair[0]} in {count:d}", {"pair", "count", "unused"}, True),
        ("{pair[0]} in {count:d}", {"count"}, False),
        (lambda count, noun="": "", {"count"}, True),
        (lambda count, noun="": "", {"noun"}, False),
        (lambda count, noun="": "", {"count", "unused"}, False),
        (partial(lambda text, **values: "", "{count}"), set(), False),
    ],
)
def test_mismatch_is_detected(template, keywords, is_valid):
    assert (describe_mismatch(template, keywords) is None) == is_valid


def test_issue_values_fit_their_templates():
    messages, mismatches, checked_count, skipped_count = load_messages(), [], 0, 0
    for file, node in list_source_nodes():
        if not (isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Issue"):
            continue
        code, keywords = node.args[0], {keyword.arg for keyword in node.keywords}
        if not isinstance(code, ast.Constant) or None in keywords:
            skipped_count += 1
            continue
        checked_count += 1
        if mismatch := describe_mismatch(messages[code.value], keywords - RECORD_KEYWORDS):
            mismatches.append(f"{file}:{node.lineno}: {code.value}: {mismatch}")
    print(f"Checked {checked_count} calls; skipped {skipped_count} with ** or a computed code.")

    assert mismatches == []
    assert checked_count > skipped_count


def test_every_catalog_code_is_used():
    literals = {node.value for _, node in list_source_nodes() if isinstance(node, ast.Constant)}
    # evaluation/controls.py appends this suffix to the name of a control.
    unused = [c for c in load_messages() if not {c, c.removesuffix("_explains_score")} & literals]
    assert unused == []
