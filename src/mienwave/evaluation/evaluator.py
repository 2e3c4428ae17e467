"""Evaluate one recipe on one study: cross-validation, scores and controls."""

from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
import pandas as pd

from mienwave.errors import InputError
from mienwave.evaluation import controls, significance
from mienwave.evaluation.baselines import has_varying_durations, predict_baseline
from mienwave.evaluation.blocks import has_subject_effect
from mienwave.evaluation.cross_validation import CrossValidationRun, FoldPredictions, cross_validate
from mienwave.evaluation.labeled_study import LabeledStudy, drop_leaking_columns
from mienwave.evaluation.significance import DependenceStructure, run_paired_test
from mienwave.evaluation.split_validation import build_split_plan
from mienwave.evaluation.splitters import (
    SplitPlan,
    Splitter,
    get_stimulus_groups,
    split_folds_by_stimulus,
)
from mienwave.evaluation.summary import FusionTest, Scores, get_score
from mienwave.issues import Issue
from mienwave.models.recipe import Recipe, Variant
from mienwave.stats.permutation import compute_p_values
from mienwave.workers import WorkerPool

_MAX_TIMELINES = 3
_STIMULUS_FOLDS = 3


@dataclass(frozen=True)
class EvaluationConfig:
    """``timelines`` requests predictions over time for a few trials, which the report plots."""

    splitter: Splitter
    controls: bool = True
    permutations: int = 0
    check_timing: bool = False
    timelines: bool = False

    @property
    def dependence(self) -> DependenceStructure:
        splitter = self.splitter
        return DependenceStructure(splitter.is_crossed, splitter.holds_out_stimuli, splitter.seed)


@dataclass
class Evaluation:
    """One recipe's held-out predictions, scores and controls."""

    recipe: Recipe
    labeled: LabeledStudy
    config: EvaluationConfig
    plan: SplitPlan
    fold_predictions: FoldPredictions
    rows: pd.DataFrame  # A row for each tested sample and method, joined with the sample table.
    scores: np.ndarray  # Of shape (n_rows, n_classes).
    main_method: str  # Declared by the recipe; never selected by score.
    methods: dict[str, Scores] = field(default_factory=dict)
    pairs: list[FusionTest] = field(default_factory=list)
    controls: dict[str, tuple[Scores, Issue]] = field(default_factory=dict)  # With the verdict.
    skipped: dict[str, Issue] = field(default_factory=dict)  # Why each other control did not run.

    def get_predictions(self, method: str | None = None) -> pd.DataFrame:
        """Return the rows with a prediction of ``method``, by default the main one."""
        is_selected = self.rows["method"] == (method or self.main_method)
        return self.rows[is_selected & self.rows["predicted"].notna()]


class Evaluator:
    """Cross-validate a recipe and its controls on the same folds."""

    def __init__(
        self, labeled: LabeledStudy, recipe: Recipe, config: EvaluationConfig, workers: WorkerPool
    ) -> None:
        self.labeled, self.recipe, self.config, self.workers = labeled, recipe, config, workers
        self.plan, self.dependence = self._build_plan(), config.dependence
        self.baseline_folds = self.plan.folds
        clusters = labeled.samples[config.splitter.cluster_column]
        stimulus_groups = get_stimulus_groups(labeled.samples)
        self.samples = labeled.samples.assign(group=clusters, clip=stimulus_groups)

    def _build_plan(self) -> SplitPlan:
        labeled, study = self.labeled, self.labeled.study
        strict = labeled.target.kind in ("classes", "high_low")
        try:
            return build_split_plan(labeled.samples, self.config.splitter, strict=strict)
        except InputError as error:
            message = f"{study.path or study.name}: {error}"
            if reasons := list(labeled.excluded.values()):
                first = reasons[0].message
                message += f" {len(reasons)} trials were unusable, the first because: {first}"
            raise InputError(message, error.issues) from None

    def _get_variants(self) -> dict[str, Variant]:
        return self.recipe.build_variants(self.labeled.study.recording_columns)

    def _execute_runs(self, runs: list[CrossValidationRun]) -> list[FoldPredictions]:
        return cross_validate(runs, self.labeled, self.workers)

    def _select_predictions(self, table: pd.DataFrame, method: str | None = None) -> pd.DataFrame:
        selected = table["predicted"].notna() & (method is None or table["method"] == method)
        return table[selected].sort_values(["repeat", "unit"]).join(self.samples, on="unit")

    def _score_rows(self, rows: pd.DataFrame) -> Scores:
        return significance.summarize_predictions(rows, self.dependence)

    def _select_timeline_samples(self) -> frozenset[int]:
        """Return the first tested sample of a few classes, independently of the predictions."""
        first_repeat = self.plan.folds[0].repeat
        tested = np.concatenate([f.test for f in self.plan.folds if f.repeat == first_repeat])
        first_rows = self.samples.loc[np.sort(tested)].drop_duplicates("truth")
        return frozenset(first_rows.index[:_MAX_TIMELINES].tolist())

    def run(self) -> Evaluation:
        labeled, plan = self.labeled, self.plan
        run = CrossValidationRun(
            self.recipe, labeled.features.extractors, plan.folds, labeled.y_true, plan.groups
        )
        variants = self._get_variants() if self.config.controls else {}
        available, variant_runs = {name for usage in labeled.usages for name in usage.variants}, {}
        for name, variant in variants.items():
            if variant.recipe and name in available:
                selected = variant.recipe.select_inputs(labeled.study.recording_columns)
                inputs = drop_leaking_columns(selected, labeled.leaking_columns)
                variant_runs[name] = run._replace(recipe=variant.recipe, inputs=inputs)
        timelines = self._select_timeline_samples() if self.config.timelines else frozenset()
        main_run = run._replace(timelines=timelines, required=True)
        predictions, *others = self._execute_runs([main_run, *variant_runs.values()])
        result = self._score_predictions(predictions)
        if self.config.controls:
            self._run_baseline_controls(result, run)
            self._run_signal_controls(result, dict(zip(variant_runs, others, strict=True)))
            for name, variant in variants.items():
                if name not in result.controls:
                    code = "no_emg_eog_channels" if name == "emg_eog_only" else "control_lacks_data"
                    result.skipped[name] = variant.skip_reason or Issue(code, "note")
        if self.config.permutations:
            self._run_permutation_test(result, run)
        return result

    def _score_predictions(self, predictions: FoldPredictions) -> Evaluation:
        table, used_signals = predictions.to_frame(), self.labeled.signals
        names = list(table.dropna(subset="predicted")["method"].unique())
        signals = [name for name in table["method"].unique() if name in used_signals & {*names}]
        if not signals:
            raise InputError(
                "No held-out trial could be predicted: the training trials of each fold lack the "
                "signals or channels of its test trials. Run 'mienwave inspect' on the study."
            )
        # A fusion of one signal equals that signal.
        fusions = [name for name in names if name not in used_signals] if len(signals) > 1 else []
        methods = signals + fusions
        table["rank"] = table["method"].map({name: rank for rank, name in enumerate(methods)})
        table = table.dropna(subset="rank").sort_values(["repeat", "unit", "rank"])
        scores = np.concatenate(predictions.scores)[table.index]
        table = table.reset_index(drop=True).join(self.samples, on="unit")
        main = self.recipe.main_method if self.recipe.main_method in methods else methods[0]
        result = Evaluation(
            self.recipe, self.labeled, self.config, self.plan, predictions, table, scores, main
        )
        rows = {name: result.get_predictions(name) for name in methods}
        result.methods = {name: self._score_rows(rows[name]) for name in rows}
        for fusion, signal in product(fusions, signals):
            if test := run_paired_test(rows[fusion], rows[signal], self.dependence):
                result.pairs.append({"a": fusion, "b": signal, **test, "p_holm": test["p_value"]})
        corrected = significance.correct_holm([pair["p_value"] for pair in result.pairs])
        for pair, p_holm in zip(result.pairs, corrected, strict=True):
            pair["p_holm"] = p_holm
        return result

    def _run_baseline_controls(self, result: Evaluation, run: CrossValidationRun) -> None:
        """Run the controls that predict from the study's design, without any signal."""
        if not self.baseline_folds:
            names = ("majority", "stimulus_only", "order_only")
            result.skipped |= dict.fromkeys(names, Issue("no_baseline_folds", "note"))
            return
        model, tested = result.methods[result.main_method], result.get_predictions()

        def run_baseline(name: str) -> pd.DataFrame:
            table = predict_baseline(name, self.samples, self.baseline_folds)
            return self._select_predictions(table.merge(tested[["unit", "repeat"]]))

        scores = self._score_rows(rows := run_baseline("majority"))
        test = run_paired_test(_to_zero_one_loss(tested), _to_zero_one_loss(rows), self.dependence)
        result.controls["majority"] = scores, controls.check_majority_baseline(scores, model, test)

        if len(rows := run_baseline("stimulus_only")):
            result.controls["stimulus_only"] = self._run_stimulus_control(result, rows, run)
        else:
            code = "no_shared_stimuli" if (tested["stimulus"] != "").any() else "stimuli_not_named"
            result.skipped["stimulus_only"] = Issue(code, "note")

        if has_subject_effect(self.samples) and len(rows := run_baseline("person_only")):
            dependence = replace(self.dependence, by_stimulus=False, across_subjects=True)
            scores = significance.summarize_predictions(rows, dependence)
            result.controls["person_only"] = scores, controls.check_subject_baseline(scores, model)

        scores = self._score_rows(run_baseline("order_only"))
        verdict = controls.check_order_baseline(scores, model, set(tested["order_from"]))
        result.controls["order_only"] = scores, verdict

        if has_varying_durations(self.samples):
            scores = self._score_rows(run_baseline("duration_only"))
            verdict = controls.check_baseline("duration_only", scores, model)
            result.controls["duration_only"] = scores, verdict
        else:
            result.skipped["duration_only"] = Issue("equal_durations", "note")

    def _run_stimulus_control(
        self, result: Evaluation, rows: pd.DataFrame, run: CrossValidationRun
    ) -> tuple[Scores, Issue]:
        model, tested = result.methods[result.main_method], result.get_predictions()
        counts = tested.groupby("truth")["stimulus"].nunique()
        is_confounded = bool((counts == 1).all() and tested["stimulus"].nunique() == len(counts))
        scores, unseen = self._score_rows(rows), None
        is_explained = controls.is_significant(model) and controls.can_explain(scores, model)
        if is_explained and not is_confounded:
            unseen = self._score_unseen_stimuli(result, run)
        scores["on_unseen_stimuli"] = unseen
        return scores, controls.check_stimulus_baseline(scores, model, unseen, is_confounded)

    def _score_unseen_stimuli(self, result: Evaluation, run: CrossValidationRun) -> Scores | None:
        rng = np.random.default_rng(self.dependence.seed)
        folds = split_folds_by_stimulus(run.folds, self.samples, _STIMULUS_FOLDS, rng)
        (predictions,) = self._execute_runs([run._replace(folds=folds)])
        if (rows := self._select_predictions(predictions.to_frame(), result.main_method)).empty:
            return None
        test = run_paired_test(result.get_predictions(), rows, self.dependence)
        return self._score_rows(rows) | {"paired": test}

    def _run_signal_controls(
        self, result: Evaluation, variants: dict[str, FoldPredictions]
    ) -> None:
        """Compare each variant of the recipe with the full recipe's score on the same signal."""
        rows, signals = {}, self.labeled.signals & result.methods.keys()
        for name, predictions in variants.items():
            table = self._select_predictions(predictions.to_frame())
            if len(signal_rows := table[table["method"].isin(signals)]):
                rows[name] = signal_rows
        scores = {name: self._score_rows(rows[name]) for name in rows}
        verdicts: dict[str, Issue] = {}
        for name, control in scores.items():
            full = result.methods[signal := rows[name]["method"].iloc[0]]
            if name == "eeg_above_30hz" and "eeg_below_20hz" in rows:
                test = run_paired_test(rows["eeg_below_20hz"], rows[name], self.dependence)
                low = scores["eeg_below_20hz"]
                verdicts |= controls.check_band_controls(low, control, full, test)
            elif name == "emg_eog_only":
                verdicts[name] = controls.check_emg_eog_control(control, full)
            elif name in ("random_windows", "whole_trials") and (
                test := run_paired_test(result.get_predictions(signal), rows[name], self.dependence)
            ):
                control["paired"] = test
                verdicts[name] = controls.check_window_control(name, control, full, test)
        result.controls |= {name: (scores[name], verdict) for name, verdict in verdicts.items()}

    def _run_permutation_test(self, result: Evaluation, run: CrossValidationRun) -> None:
        """Replace the p-values by those from splitting and refitting on permuted labels."""
        permuter, runs = significance.LabelPermuter(self.samples, self.dependence), []
        for indices in np.vstack(list(permuter.iter_permutations(self.config.permutations))):
            y_true = run.y_true[indices]
            plan = self.config.splitter.make_plan(self.labeled.samples.assign(truth=y_true))
            runs.append(run._replace(folds=plan.folds, y_true=y_true, groups=plan.groups))
        tables = [predictions.to_frame() for predictions in self._execute_runs(runs)]
        for method, scores in result.methods.items():
            null = [get_score(scores)]
            for permuted, table in zip(runs, tables, strict=True):
                rows = self._select_predictions(table, method)
                rows = rows.assign(truth=permuted.y_true[rows["unit"]])
                null.append(np.nan if rows.empty else significance.compute_main_score(rows))
            p_value = float(compute_p_values(np.array(null), null[0]))
            if self.dependence.by_stimulus:  # Permuting stimuli ignores that subjects differ.
                within = replace(self.dependence, by_stimulus=False)
                rows = result.get_predictions(method)
                p_value = max(p_value, significance.run_chance_test(rows, within)[1])
            scores["p_value"] = p_value


def _to_zero_one_loss(rows: pd.DataFrame) -> pd.DataFrame:
    """Recode classes as errors of 0 or 1, so that a paired test compares unweighted accuracy."""
    if significance.has_continuous_target(rows):
        return rows
    return rows.assign(predicted=(rows["predicted"] != rows["truth"]).astype(float), truth=0.0)
