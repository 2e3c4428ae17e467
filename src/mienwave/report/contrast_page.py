"""Write the HTML report of ``contrast``, with its figures and tables."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from mienwave.contrasts.analysis import ContrastAnalysis
from mienwave.contrasts.design import ALL_CONDITIONS
from mienwave.contrasts.measures import UNKNOWN_UNIT
from mienwave.contrasts.result import Contrasts
from mienwave.evaluation.result import get_versions
from mienwave.extraction.measures import POWER_UNITS
from mienwave.io.files import check_output, write_csv, write_directory_atomically
from mienwave.report import contrast_plots, contrast_text, style, topomaps
from mienwave.report.page import RenderedFigure, list_linked_figures, write_page
from mienwave.study.reader import collect_study_files
from mienwave.study.trials import Study

_TABLE_NAMES = ("measures", "contrasts", "people", "dictionary")
_MAX_PLOTTED_MEASURES = 9
_MAX_PLOTTED_BANDS = 10
#: APA style italicises statistical symbols.
_SYMBOL = re.compile(r"(?<=[ (])([tF](?=\(\d)|(?:M|SD|p|dz|d|r|b)(?= (?:=|&lt;) ))")


def _format_symbols(text: str) -> Markup:
    return Markup(_SYMBOL.sub(r"<i>\1</i>", str(escape(text))))


def _iter_topomaps(analysis: ContrastAnalysis) -> Iterator[Figure | None]:
    """Plot the differences in all bands, tested or not; effect sizes if the unit is not dB."""
    measures, design = analysis.measures, analysis.design
    for source in measures.artifact_power:
        columns = pd.DataFrame(
            c for n, c in measures.columns.items() if c.channel and measures.sources[n] == source
        )
        bands = columns["band"].unique()[:_MAX_PLOTTED_BANDS]
        table = design.run_tests(measures.values[columns["name"]])
        in_decibels = columns["unit"].iloc[0] in POWER_UNITS.values()
        table = table[table["a"] != ALL_CONDITIONS].join(columns.set_index("name"), on="measure")
        table["row"] = [contrast_text.format_contrast_name(row) for row in table.itertuples()]
        if table["row"].nunique() > topomaps.MAX_ROWS:  # Keep only contrasts with the reference.
            table = table[table["b"] == design.conditions[-1]]
        column = "difference" if in_decibels else "effect_size"
        site_values = table.groupby(["row", "channel", "band"], sort=False)[column].first()
        site_values = site_values.unstack(sort=False)
        unit = "dB" if design.conditions else f"dB a point of {style.wrap_label(design.by)}"
        unit = unit if in_decibels else table["effect"].iloc[0]
        names, headings = site_values.index.unique(0), [style.wrap_label(band, 8) for band in bands]
        for start in range(0, len(names), topomaps.MAX_ROWS):
            part = site_values.loc[names[start : start + topomaps.MAX_ROWS], bands]
            yield topomaps.plot_topomaps(part, unit, headings)


def _iter_figures(analysis: ContrastAnalysis) -> Iterator[tuple[str, Figure | None, str]]:
    """Yield the kind, figure and alt text of each plot."""
    design, columns = analysis.design, analysis.measures.columns
    styles = style.assign_class_styles(design.conditions)
    best = analysis.ranked.drop_duplicates("measure")
    best = best.sort_values("measure", key=lambda names: names != "faa", kind="stable")
    for row in best[:_MAX_PLOTTED_MEASURES].itertuples():
        name = str(row.measure)
        values, unit = analysis.values[[name]], columns[name].unit
        if design.conditions:
            fig = contrast_plots.plot_condition_means(design, values, unit, styles)
        else:
            fig = contrast_plots.plot_rating_slopes(design, values, unit, row.difference)
        yield "values", fig, f"{name} by {design.by}"
    for topomap in _iter_topomaps(analysis):
        yield "scalp", topomap, "Differences in band power over the scalp"
    if analysis.time_courses and styles:
        yield "key", contrast_plots.plot_legend(styles), "The conditions' colours and shapes"
    for course in analysis.time_courses:
        fig = contrast_plots.plot_time_course(design, course, analysis.clusters, styles)
        yield "course", fig, f"{course.name} through the trial"


def check_output_directory(directory: Path, study: Study) -> None:
    """Raise ``InputError`` if ``write_report`` would replace a file that it did not write."""
    inputs = collect_study_files(study)
    check_output(directory / "report.html", inputs, kind="contrast report")
    for name in _TABLE_NAMES:
        check_output(directory / f"{name}.csv", inputs, kind=name)


def write_report(analysis: ContrastAnalysis, result: Contrasts, command: str, output: Path) -> None:
    """Write ``report.html``, ``figures/`` and the tables. ``command`` reproduces the run."""
    figures: dict[str, list[RenderedFigure]] = defaultdict(list)
    with style.apply_style():
        for kind, fig, caption in _iter_figures(analysis):
            if fig is not None:
                name = f"contrast-{kind}-{len(figures[kind]) + 1}"
                figures[kind].append(RenderedFigure.from_figure(fig, name, caption))
    study = analysis.labeled.study
    exclusions = [
        {"subject": t.subject, "session": t.session, "trial": t.name, "reason": issue.message}
        | {"row": t.row if study.has_trial_table else None}
        for t, issue in ((study.trials[i], issue) for i, issue in analysis.exclusions.items())
    ]
    usable = analysis.usable_fractions.loc[analysis.design.trials.index].dropna(axis=1, how="all")
    units = {column.unit for column in analysis.measures.columns.values()}
    with write_directory_atomically(output, list_linked_figures(output)) as directory:
        write_page(
            "contrast.html",
            directory,
            study,
            chain(*figures.values()),
            analysis=analysis,
            result=result,
            formatting=contrast_text,
            figures=figures,
            rows=list(analysis.ranked.itertuples()),
            usable=usable.agg(["mean", "min"]).to_dict(),
            has_unknown_unit=UNKNOWN_UNIT in units,
            has_absolute_power=POWER_UNITS["absolute"] in units,
            exclusions=exclusions,
            results=map(_format_symbols, contrast_text.format_result_sentences(analysis)),
            command=command,
            versions=get_versions(),
        )
        for name in _TABLE_NAMES:
            write_csv(getattr(result, name), directory / f"{name}.csv")
