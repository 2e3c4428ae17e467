"""The report of ``evaluate``: a section for each recipe, with any number of signals."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mienwave.eeg.spectrum import BANDS
from mienwave.evaluation.cautions import collect_cautions
from mienwave.evaluation.confounds import get_trial_classes
from mienwave.evaluation.evaluator import Evaluation
from mienwave.evaluation.labeled_study import LabeledStudy
from mienwave.evaluation.summary import Summary, get_main_scores, get_score, load_issues
from mienwave.models.registry import RECIPES
from mienwave.report import evaluation_text, marker_plots, score_plots, style
from mienwave.report.evaluation_command import make_command_portable
from mienwave.report.page import RenderedFigure, list_linked_figures, write_page
from mienwave.report.topomaps import plot_topomaps
from mienwave.text import format_method_name, to_sentence_case

_SUBJECTS_PER_FIGURE = 16
_MAX_PLOTTED_SUBJECTS = 64
_TRIALS_PER_RASTER = 60
_MAX_RASTERS = 8
_FIGURE_KINDS = "people|confusion|calibration|scalp|timeline|markers|curves"
_FIGURE_NAME = re.compile(rf"({'|'.join(RECIPES)})(-\d+)?-({_FIGURE_KINDS})-\d+\.svg")


class _PageStyles(NamedTuple):
    """The colour and shape of each class and each method, throughout the page."""

    classes: dict[str, style.PlotStyle]
    methods: dict[str, style.PlotStyle]

    @classmethod
    def from_evaluations(
        cls, evaluations: Sequence[Evaluation], summaries: Sequence[Summary]
    ) -> _PageStyles:
        trials = [trial for evaluation in evaluations for trial in evaluation.labeled.usages]
        expressions = sorted({name for trial in trials for _, name in trial.markers})
        classes = [name for summary in summaries for name in summary["classes"]]
        signals = [name for summary in summaries for name in summary["signals"]]
        fusions = [n for summary in summaries for n in summary["methods"] if n not in signals]
        return cls(
            style.assign_class_styles(classes + expressions),
            style.assign_method_styles(signals, fusions),
        )


def _split_evenly(items: list[Any], max_size: int) -> list[list[Any]]:
    parts = np.array_split(np.arange(len(items)), -(-len(items) // max_size))
    return [[items[index] for index in part] for part in parts]


def _average_power_by_class(labeled: LabeledStudy) -> pd.DataFrame | None:
    """Average each trial's log power, centred on its subject's mean, by class and channel."""
    by_subject = defaultdict(list)
    for index, label in get_trial_classes(labeled).to_dict().items():
        arrays = labeled.electrode_arrays.get(index, {})
        if "spectrum" in arrays and index not in labeled.excluded:
            key = labeled.study.trials[index].subject, tuple(arrays["channels"].tolist())
            by_subject[key].append((label, arrays["spectrum"]))
    parts = []
    for (_, channels), trials in by_subject.items():
        rows = pd.DataFrame(np.array([power.ravel() for _, power in trials]))
        means = rows.groupby([label for label, _ in trials]).mean()
        if len(means) > 1:
            values = (means - means.mean()).to_numpy().reshape(-1, len(BANDS))
            keys = pd.MultiIndex.from_product([means.index, channels])
            parts.append(pd.DataFrame(values, keys, list(BANDS)))
    return pd.concat(parts).groupby(level=[0, 1]).mean() if parts else None


def _plot_timelines(evaluation: Evaluation, summary: Summary, styles: _PageStyles) -> Figure | None:
    labeled, trials = evaluation.labeled, []
    for sample, predictions in sorted(evaluation.fold_predictions.timelines.items()):
        if sum(prediction.emotion is not None for prediction in predictions) > 1:
            y_true, index = labeled.samples.loc[sample, ["truth", "index"]]
            name = to_sentence_case(str(labeled.study.trials[int(index)]))
            trials.append(score_plots.Timeline(name, y_true, predictions))
    if not trials:
        return None
    if summary["classes"]:
        return score_plots.plot_class_timelines(trials, list(summary["methods"]), styles.classes)
    methods = {method: styles.methods[method] for method in summary["methods"]}
    low, high = labeled.y_true.min(), labeled.y_true.max()
    return score_plots.plot_rating_timelines(trials, methods, low, high)


def _iter_figures(
    evaluation: Evaluation, summary: Summary, styles: _PageStyles
) -> Iterator[tuple[str, Figure | None, str]]:
    """Yield each figure with its kind and its alternative text."""
    labeled, classes = evaluation.labeled, summary["classes"]
    subjects = list(summary["people"])[:_MAX_PLOTTED_SUBJECTS]
    for names in _split_evenly(subjects, _SUBJECTS_PER_FIGURE):
        fig = score_plots.plot_subject_scores(names, summary, styles.methods)
        yield "people", fig, "Scores by subject"
    predictions = {method: evaluation.get_predictions(method) for method in summary["methods"]}
    for method, rows in predictions.items():
        if classes:
            fig = score_plots.plot_confusion_matrix(rows, classes, method)
        else:
            fig = score_plots.plot_rating_scatter(rows, method, styles.methods[method])
        yield "confusion", fig, f"{style.format_title(method)}: predicted against true"
    if classes and evaluation.recipe.predicts_probabilities:
        scored = {name: (rows, evaluation.scores[rows.index]) for name, rows in predictions.items()}
        fig = score_plots.plot_calibration(scored, styles.methods)
        yield "calibration", fig, "Accuracy against confidence"
    if (power := _average_power_by_class(labeled)) is not None:
        topomap = plot_topomaps(power, "dB from the subject's mean")
        yield "scalp", topomap, "Band power over the scalp, by class"
    if "markers" in summary:  # Such a model predicts only at markers, so it has no timeline.
        study, metadata = labeled.study, labeled.features.validated.metadata
        trials = [
            marker_plots.MarkerRow(trial.subject, item.recorded_duration, usage.markers)
            for trial, item, usage in zip(study.trials, metadata, labeled.usages, strict=True)
        ]
        for part in _split_evenly(trials, max(_TRIALS_PER_RASTER, -(-len(trials) // _MAX_RASTERS))):
            fig = marker_plots.plot_marker_raster(part, styles.classes)
            yield "markers", fig, "Markers over time, by trial"
    else:
        yield "timeline", _plot_timelines(evaluation, summary, styles), "Predictions over time"
    if curves := evaluation.fold_predictions.loss_curves:
        yield "curves", marker_plots.plot_loss_curves(curves), "Loss by epoch"


def _build_section(
    name: str, evaluation: Evaluation, summary: Summary, styles: _PageStyles
) -> dict[str, Any]:
    figures_by_kind: dict[str, list[RenderedFigure]] = defaultdict(list)
    with style.apply_style():
        for kind, fig, caption in _iter_figures(evaluation, summary, styles):
            if fig is not None:
                file = f"{name}-{kind}-{len(figures_by_kind[kind]) + 1}"
                figures_by_kind[kind].append(RenderedFigure.from_figure(fig, file, caption))
    return {
        "name": name,
        "summary": summary,
        "upper_left": evaluation_text.get_upper_left_label(evaluation),
        "cautions": collect_cautions(summary),
        "study_issues": load_issues(summary, "study"),
        "notes": load_issues(summary, "note"),
        "paragraph": evaluation_text.format_methods_paragraph(evaluation, summary),
        "figures": figures_by_kind,
    }


def list_previous_figures(directory: Path) -> list[Path]:
    """List the figures of earlier reports in ``directory``, also of one whose page was deleted."""
    files = [file for file in directory.glob("figures/*.svg") if _FIGURE_NAME.fullmatch(file.name)]
    return files + list_linked_figures(directory)


def write_report(evaluations: dict[str, Evaluation], summary: Summary, directory: Path) -> None:
    """Write ``report.html`` and ``figures/``, with the recipes in the order of ``evaluations``."""
    summaries = {next(iter(evaluations)): summary, **summary.get("other_recipes", {})}
    styles = _PageStyles.from_evaluations(list(evaluations.values()), list(summaries.values()))
    sections = [_build_section(n, evaluations[n], summaries[n], styles) for n in evaluations]
    study = next(iter(evaluations.values())).labeled.study
    write_page(
        "evaluation.html",
        directory,
        study,
        [rendered for item in sections for kind in item["figures"].values() for rendered in kind],
        sections=sections,
        leading=[
            (f"{n}: {format_method_name(s['main'])}", get_main_scores(s))
            for n, s in summaries.items()
        ],
        command=make_command_portable(summary["command"]),
        text=evaluation_text,
        get_score=get_score,
        title=style.format_title,
        max_subjects=_MAX_PLOTTED_SUBJECTS,
    )
