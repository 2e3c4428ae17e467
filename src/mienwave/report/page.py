"""Render a report as a self-contained HTML page, with its figures also saved as SVG files.

A report's template extends ``frame.html`` and imports its macros from ``parts.html``.
"""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from mienwave import text as words
from mienwave.io.files import write_text
from mienwave.issues import Issue, rank_issues
from mienwave.report import style
from mienwave.study.reader import collect_study_files
from mienwave.study.trials import Study

#: A wider figure would be illegible if scaled to a phone's screen, so it scrolls instead.
_SCROLL_WIDTH_INCHES = 6
_FIGURE_LINK = re.compile(r'<a href="figures/([^"/\\]+\.svg)">SVG</a>')


@dataclass(frozen=True)
class RenderedFigure:
    """A figure as SVG, with its file name in ``figures/`` and its alt text."""

    file_name: str
    svg: str
    caption: str
    is_wide: bool

    @classmethod
    def from_figure(cls, fig: Figure, name: str, caption: str) -> RenderedFigure:
        """Render ``fig``. Both its creation and this call need ``style.apply_style()``."""
        is_wide = fig.get_figwidth() > _SCROLL_WIDTH_INCHES
        return cls(f"{name}.svg", style.to_svg(fig), caption, is_wide)

    @property
    def data_uri(self) -> Markup:
        return Markup(f"data:image/svg+xml;base64,{base64.b64encode(self.svg.encode()).decode()}")


def list_linked_figures(directory: Path) -> list[Path]:
    """List the figures that the report in ``directory`` links, so that stale ones are removed."""
    page = directory / "report.html"
    text = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
    return [directory / "figures" / name for name in _FIGURE_LINK.findall(text)]


def _compile_local_path_pattern(study: Study) -> re.Pattern[str]:
    """Return a pattern that matches the absolute directory prefixes of the study's files."""
    files = {file for file in collect_study_files(study) - {study.path} if isinstance(file, Path)}
    directories = set()
    if study.path:
        root = study.path if study.path.is_dir() else study.path.parent
        directories = {root.absolute(), root.resolve()}
    external = defaultdict(list)
    for directory in {file.parent for file in files}:
        if not any(map(directory.is_relative_to, directories)):
            external[directory.parts[:2]].append(directory)
    directories |= {Path(os.path.commonpath(group)) for group in external.values()}
    # Alternation takes the first match, so the longest prefix must come first.
    prefixes = sorted((f"{f}{os.sep}" for f in directories if f != f.parent), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, prefixes)))


def _group_messages(issues: Iterable[Issue]) -> list[list[str]]:
    """Render ``issues`` in groups of one code, so that a frequent code does not hide the others."""
    groups = defaultdict(list)
    for issue in rank_issues(issues):
        groups[issue.code].append(str(issue))
    return list(groups.values())


def write_page(
    template: str,
    directory: Path,
    study: Study,
    rendered_figures: Iterable[RenderedFigure],
    **content: Any,
) -> None:
    """Write ``report.html`` and ``figures/``.

    ``template`` is a file in ``report/templates``. Its variables are ``content``, ``study`` and
    ``words`` (the module ``mienwave.text``). Reports get shared, so paths in the page are made
    relative to the study.
    """
    local_paths = _compile_local_path_pattern(study)

    def finalize_value(value: Any) -> Any:
        if isinstance(value, Markup) or not isinstance(value, str):
            return value
        return re.sub(r"\bp ([<=]) (?=\d)", "p\xa0\\1\xa0", local_paths.sub("", value))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mienwave.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=finalize_value,
    )
    environment.globals.update(words=words, study=study, group_messages=_group_messages)
    for rendered in rendered_figures:
        write_text(rendered.svg, directory / "figures" / rendered.file_name)
    write_text(environment.get_template(template).render(content), directory / "report.html")
