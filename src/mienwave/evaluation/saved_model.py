"""Apply a saved model to another study: read the study's labels like the model's, and score it."""

from dataclasses import replace

from mienwave.errors import InputError
from mienwave.evaluation.cross_validation import (
    CrossValidationRun,
    FoldPredictions,
    SampleLoader,
    predict_fold,
)
from mienwave.evaluation.evaluator import Evaluation, EvaluationConfig, Evaluator
from mienwave.evaluation.labeled_study import (
    LabeledStudy,
    TargetSpec,
    build_labeled_study,
    make_exclusion_error,
)
from mienwave.evaluation.splitters import PooledSplitter, SplitPlan
from mienwave.extraction.base import list_input_columns
from mienwave.issues import Issue
from mienwave.models.deployment import drop_face_baseline
from mienwave.models.inference import Model
from mienwave.models.recipe import Variant
from mienwave.study.targets import RATING_COLUMNS, Target, list_target_columns
from mienwave.study.trials import Study
from mienwave.text import format_list
from mienwave.workers import WorkerPool


def read_model_target(
    model: Model, study: Study, requested: TargetSpec, *, same_scale: bool = False
) -> Target:
    """Read the labels of ``study`` with the model's target options, overridden by ``requested``.

    With ``same_scale``, ratings have the model's scale unless the user or the study declares one.
    """
    about, scale, threshold = model.about, requested.scale, requested.threshold
    model_scale, thresholds = about.get("scale"), set(about.get("thresholds", {}).values())
    is_rating = bool(thresholds) or not model.classes
    name = requested.target or about["target"]
    if name == "quadrant" and not {"valence", "arousal"} <= set(list_target_columns(study)):
        name, is_rating, thresholds = "emotion", False, set()
    # Without a scale, a column that is not a rating by its name would be read as classes.
    inherits_scale = is_rating and (same_scale or name not in (*RATING_COLUMNS, "quadrant"))
    if inherits_scale and model_scale and not (scale or study.rating_scale):
        scale = tuple(model_scale)
    is_midpoint = model_scale and thresholds == {sum(model_scale) / 2}
    if len(thresholds) == 1 and not is_midpoint and threshold is None:
        threshold = thresholds.pop()
    spec = TargetSpec(name, threshold, not model.classes, scale)
    target = spec.resolve_target(study, model.recipe)
    study_scale = target.scale and [target.scale.low, target.scale.high]
    depends_on_scale = not model.classes or threshold != requested.threshold
    if depends_on_scale and model_scale and study_scale and study_scale != model_scale:
        remedy = "Give this study's --threshold." if model.classes else "Convert the ratings."
        raise InputError(
            f"The model's {about['target']} is on a scale of {model_scale[0]:g} to "
            f"{model_scale[1]:g}, but the study's on one of {target.scale}. {remedy}"
        )
    return target


def build_study_for_model(
    model: Model,
    study: Study,
    target: Target,
    workers: WorkerPool,
    *,
    ranges: bool = True,
    check_timing: bool = False,
) -> LabeledStudy:
    """Extract ``study`` with the model's extractors, and drop the classes that the model lacks."""
    study = drop_face_baseline(study)
    name, recorded = study.path or study.name, set(study.recording_columns)
    candidates = model.build_validating_inputs(check_ranges=ranges).items()
    inputs = {key: item for key, item in candidates if recorded & {*list_input_columns(item)}}
    if not inputs:
        columns = [column for item in model.inputs.values() for column in list_input_columns(item)]
        expected = format_list(dict.fromkeys(columns), "or")
        raise InputError(f"The model reads {expected}; {name} has no such column.")
    labels = sorted(set(target.values) - {None})
    if model.classes and labels and len(set(labels) & set(model.classes)) < 2:
        raise InputError(
            f"The model predicts {format_list(model.classes, 'or')}, but the {target.name} of "
            f"{name} is {format_list(labels, 'or')}. Rename the classes, or set another --target."
        )
    labeled = build_labeled_study(
        study, model.recipe, target, workers, check_timing=check_timing, inputs=inputs
    )
    if not model.classes:
        return labeled
    is_known = labeled.samples["truth"].isin(model.classes)
    samples = labeled.samples[is_known].reset_index(drop=True)
    retained = set(samples["index"])  # A trial stays if any of its markers does.
    reasons = {
        index: Issue("class_not_in_model", "exclusion", label=label)
        for index, label in labeled.samples.loc[~is_known, ["index", "truth"]].itertuples(False)
        if index not in retained
    }
    return replace(labeled, samples=samples, excluded=labeled.excluded | reasons)


def _exclude_training_trials(
    model: Model, labeled: LabeledStudy
) -> tuple[LabeledStudy, list[Issue]]:
    """Exclude the model's training trials, and report what the others share with them."""
    trials, study, issues = labeled.get_labeled_spans(), labeled.study, []
    training_subjects = set(model.about.get("subjects", ()))
    if model.provenance is None:
        code = "subject_in_training"
        indices = [index for index in trials if study.trials[index].subject in training_subjects]
        issues.append(Issue("no_training_provenance", "note"))
    else:
        code, overlaps = "trial_in_training", model.provenance.compare_trials(list(trials.values()))
        indices = [index for index, (trained, _) in zip(trials, overlaps, strict=True) if trained]
        if count := sum(shared and not trained for trained, shared in overlaps):
            issues.append(Issue("recording_in_training", "note", count=count))
    labeled = labeled.exclude_trials(dict.fromkeys(indices, Issue(code, "exclusion")))
    if labeled.samples["truth"].nunique() < 2:
        message = "fewer than two labels remain to test. Use other recordings, or omit --model."
        raise make_exclusion_error(study, message, labeled.excluded.values())
    if subjects := sorted(training_subjects.intersection(labeled.samples["subject"])):
        issues.append(Issue("subjects_shared_with_training", "note", subjects=subjects))
    if classes := [name for name in model.classes if name not in labeled.classes]:
        issues.append(Issue("classes_not_tested", "note", classes=classes))
    if model.about.get("simulated") and not study.simulated:
        issues.append(Issue("model_trained_on_simulation", "note"))
    return labeled, issues


class SavedModelEvaluator(Evaluator):
    """Score a fitted model. Only the baseline controls are cross-validated, with pooled folds."""

    def __init__(
        self, labeled: LabeledStudy, model: Model, config: EvaluationConfig, workers: WorkerPool
    ) -> None:
        labeled, self.issues = _exclude_training_trials(model, labeled)
        super().__init__(labeled, model.recipe, config, workers)
        self.model = replace(model, inputs=dict(labeled.features.extractors))
        pooled = PooledSplitter(seed=config.splitter.seed)
        self.baseline_folds = pooled.make_plan(labeled.samples).folds

    def _build_plan(self) -> SplitPlan:
        return self.config.splitter.make_plan(self.labeled.samples)

    def _get_variants(self) -> dict[str, Variant]:
        names = super()._get_variants() if "eeg" in self.model.inputs else ()
        return dict.fromkeys(names, Variant(skip_reason=Issue("control_requires_refit", "note")))

    def _execute_runs(self, runs: list[CrossValidationRun]) -> list[FoldPredictions]:
        labeled, result, (run,) = self.labeled, FoldPredictions(issues=self.issues), runs
        for _, subject_rows in labeled.samples.groupby("subject", sort=False):
            loader = SampleLoader.from_samples(labeled.features, subject_rows)
            examples = loader.load_examples(self.recipe, self.model.inputs)
            classes, fold = labeled.classes, run.folds[0]
            result.extend(predict_fold(self.model, loader, examples, fold, classes, run.timelines))
        result.loss_curves.clear()
        return [result]

    def _score_unseen_stimuli(self, result: Evaluation, run: CrossValidationRun) -> None:
        return None
