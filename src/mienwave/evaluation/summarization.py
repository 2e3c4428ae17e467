"""Convert an ``Evaluation`` to the contents of ``results.json`` and ``predictions.csv``."""

import numpy as np
import pandas as pd

from mienwave.evaluation import confounds
from mienwave.evaluation.cautions import grade_confounds, iter_limitations
from mienwave.evaluation.controls import CONTROL_NAMES
from mienwave.evaluation.evaluator import Evaluation
from mienwave.evaluation.labeled_study import LabeledStudy
from mienwave.evaluation.metrics import compute_classification_metrics
from mienwave.evaluation.result import PREDICTION_COLUMNS, RESULT_FORMAT, get_versions
from mienwave.evaluation.significance import compute_scores
from mienwave.evaluation.summary import MarkerSummary, Scores, SignalQuality, Summary, TrialRecord
from mienwave.extraction.base import get_face_settings
from mienwave.issues import Issue
from mienwave.models.inference import get_score_column
from mienwave.report.messages.evaluation import describe_plan, describe_usable_fraction
from mienwave.study.targets import read_reported_emotions
from mienwave.study.trials import Study

_LOW_USABLE_FRACTION = 0.5
_DECIMALS = 6


def _make_trial_records(study: Study, reasons: dict[int, Issue]) -> list[TrialRecord]:
    return [
        TrialRecord(subject=t.subject, session=t.session, trial=t.name, row=t.row, reason=text)
        for t, text in ((study.trials[index], issue.message) for index, issue in reasons.items())
    ]


def _collect_exclusions(evaluation: Evaluation) -> dict[int, Issue]:
    labeled, plan = evaluation.labeled, evaluation.plan
    indices = labeled.samples["index"].to_numpy()
    used = set(evaluation.rows.dropna(subset="predicted")["index"])
    tested = {sample for fold in plan.folds for sample in fold.test.tolist()}
    trained = {sample for fold in plan.folds for sample in fold.train.tolist()}
    used.update(indices[sorted(trained - tested - plan.dropped.keys())])
    dropped = {
        int(index): plan.dropped.get(sample) or Issue("no_trainable_fold", "exclusion")
        for sample, index in enumerate(indices)
        if index not in used
    }
    return dict(sorted((labeled.excluded | dropped).items()))


def _summarize_markers(evaluation: Evaluation) -> MarkerSummary:
    """Count the markers, and measure how often their expression equals the reported emotion."""
    labeled, quadrant = evaluation.labeled, evaluation.recipe.high_arousal_low_valence
    reported = read_reported_emotions(labeled.study, quadrant, labeled.target.scale)
    matches = [
        expression == label
        for usage, label in zip(labeled.usages, reported, strict=True)
        for _, expression in usage.markers
        if label
    ]
    reasons = {i: item.missing_reason for i, item in enumerate(labeled.usages) if not item.markers}
    return {
        "count": sum(len(usage.markers) for usage in labeled.usages),
        "labels_from": "face" if labeled.target.kind == "expression" else "self-report",
        "agreement": float(np.mean(matches)) if matches else None,
        "trials_without": _make_trial_records(labeled.study, reasons),
    }


def _summarize_quality(labeled: LabeledStudy, usable: pd.DataFrame) -> dict[str, SignalQuality]:
    quality = {}
    for signal in usable.columns:
        fractions = usable[signal].dropna()
        from_table = [f"{signal}_table" in labeled.usages[i].inputs for i in fractions.index]
        subjects = [labeled.study.trials[index].subject for index in fractions.index]
        by_subject = fractions.groupby(subjects, sort=False).agg(mean="mean", worst="min")
        definition = describe_usable_fraction(signal, from_table)
        quality[signal] = SignalQuality(share_of=definition, people=by_subject.to_dict("index"))
    return quality


def _find_low_quality_trials(labeled: LabeledStudy, usable: pd.DataFrame) -> dict[int, Issue]:
    """Return the trials with a low usable fraction of a used signal, the lowest first."""
    fractions = sorted(
        (fraction, index, signal)
        for index, row in usable.to_dict("index").items()
        for signal, fraction in row.items()
        if fraction < _LOW_USABLE_FRACTION and signal in labeled.usages[index].signals
    )
    reasons: dict[int, Issue] = {}
    for fraction, index, signal in fractions:
        reasons.setdefault(index, Issue("low_usable_fraction", fraction=fraction, signal=signal))
    return reasons


def _compute_method_scores(evaluation: Evaluation, method: str) -> Scores:
    if not (classes := evaluation.labeled.classes):
        return evaluation.methods[method]
    rows = evaluation.get_predictions(method)
    y_true, y_pred = (rows[name].to_numpy(dtype=str) for name in ("truth", "predicted"))
    scores = evaluation.scores[rows.index].round(_DECIMALS)
    secondary = compute_classification_metrics(y_true, y_pred, scores, classes)
    return evaluation.methods[method] | secondary


def summarize_evaluation(evaluation: Evaluation) -> Summary:
    labeled, recipe, config = evaluation.labeled, evaluation.recipe, evaluation.config
    study, target, excluded = labeled.study, labeled.target, _collect_exclusions(evaluation)
    subject_scores: dict[str, dict[str, Scores]] = {}
    predicted = evaluation.rows.dropna(subset="predicted")
    for (subject, _, method), rows in predicted.groupby(["subject", "rank", "method"], sort=False):
        subject_scores.setdefault(subject, {})[method] = compute_scores(rows, config.dependence)
    video = get_face_settings(labeled.used_extractors)
    analysed = {i: usage for i, usage in enumerate(labeled.usages) if i not in excluded}
    partial = {index: usage.missing_reason for index, usage in analysed.items() if usage.missing}
    usable = confounds.get_usable_fractions(labeled)
    low_quality = _find_low_quality_trials(labeled, usable.loc[list(analysed)])
    candidates = list(confounds.iter_recording_confounds(labeled, excluded))
    classes = confounds.get_trial_classes(labeled)
    confound_issues = confounds.find_confounds(candidates, classes, study, config.splitter.seed)
    controls = {n: evaluation.controls[n] for n in CONTROL_NAMES if n in evaluation.controls}
    notes = sorted({*study.issues, *evaluation.fold_predictions.issues}, key=str)
    json_types = str | int | float | tuple | list | dict | None
    parameters = recipe.get_params(deep=False).items()
    summary: Summary = {
        "format": RESULT_FORMAT,
        "study": study.name,
        "simulated": study.simulated,
        "recipe": recipe.name,
        "settings": {k: v if isinstance(v, json_types) else repr(v) for k, v in parameters},
        "detector": video.detector if video and "video" in study.recording_columns else None,
        "split": config.splitter.name,
        "protocol": config.splitter.protocol,
        "held_out": describe_plan(evaluation.plan, len(subject_scores)),
        "unit": "marker" if target.kind == "expression" else "trial",
        "target": target.name,
        "question": target.describe(),
        "target_kind": target.kind,
        "thresholds": target.thresholds,
        "scale": [target.scale.low, target.scale.high] if target.scale else None,
        "classes": list(labeled.classes),
        "seed": config.splitter.seed,
        "permutations": config.permutations,
        "main": evaluation.main_method,
        "signals": [name for name in evaluation.methods if name in labeled.signals],
        "methods": {name: _compute_method_scores(evaluation, name) for name in evaluation.methods},
        "pairs": evaluation.pairs,
        "controls": {
            name: scores | {"alarm": verdict.severity == "alarm", "verdict": verdict.message}
            for name, (scores, verdict) in controls.items()
        },
        "skipped": {name: reason.message for name, reason in evaluation.skipped.items()},
        "faults": [issue.message for issue in confound_issues],
        "problems": [str(issue) for issue in labeled.issues],
        "analysed": {
            "trials": len(analysed),
            "tested": predicted["index"].nunique(),
            "people": len({study.trials[index].subject for index in analysed}),
        },
        "people": subject_scores,
        "quality": _summarize_quality(labeled, usable),
        "excluded": _make_trial_records(study, excluded),
        "partial": _make_trial_records(study, partial),
        "barely_usable": _make_trial_records(study, low_quality),
        "notes": [str(issue) for issue in notes],
        "issues": [],
        "versions": get_versions(),
    }
    issues = {
        "control": [verdict for _, verdict in controls.values() if verdict.severity == "alarm"],
        "confound": grade_confounds(confound_issues, summary),
        "limitation": list(iter_limitations(summary)),
        "study": list(labeled.issues),
        "note": [issue for issue in notes if issue not in labeled.issues],
    }
    summary["issues"] = [item.to_dict() | {"source": key} for key in issues for item in issues[key]]
    if recipe.uses_markers:
        summary["markers"] = _summarize_markers(evaluation)
    return summary


def build_prediction_table(evaluation: Evaluation) -> pd.DataFrame:
    columns = list(PREDICTION_COLUMNS)
    optional = ["repeat"] if evaluation.config.splitter.protocol == "holdout" else []
    if evaluation.labeled.target.kind == "expression":
        optional.append("onset")
    reserved = [*columns, "repeat", "onset", "recipe"]
    names = [get_score_column(name, reserved) for name in evaluation.labeled.classes]
    scores = pd.DataFrame(evaluation.scores.round(_DECIMALS), columns=names)
    return pd.concat([evaluation.rows[columns], scores, evaluation.rows[optional]], axis=1)
