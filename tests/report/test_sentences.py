"""Each sentence of a report must be true of the run that it describes."""

import copy
import html
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from studies import read_trial_table, simulate_study

import mienwave
from mienwave.evaluation import controls
from mienwave.evaluation.cautions import collect_cautions
from mienwave.evaluation.summary import load_issues
from mienwave.issues import Issue
from mienwave.report import evaluation_page, evaluation_text, style
from mienwave.report.evaluation_summary import format_summary_text

FORMAT_1_RESULT = Path(__file__).parents[1] / "fixtures" / "format1" / "result"


def read_report_text(output_directory):
    page = (output_directory / "report.html").read_text(encoding="utf-8").split("</style>")[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def assert_cautions_rendered(result, output_directory):
    """Assert that the report and the repr have every caution in order; return them by code."""
    cautions = collect_cautions(result.summary)
    for text in (read_report_text(output_directory), repr(result)):
        positions = [text.index(issue.message) for issue in cautions]
        assert positions == sorted(positions)
    return {issue.code: issue.values for issue in cautions}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("a lab's disk") / "study"
    return simulate_study(output_directory, subjects=3, trials=24, channels=2, brief=True, face=2)


@pytest.fixture(scope="module")
def quadrants(study, tmp_path_factory):
    output_directory, recipes = tmp_path_factory.mktemp("quadrants"), ["default", "markers"]
    options = {"target": "quadrant", "controls": False, "jobs": 1}
    return mienwave.evaluate(study, output_directory, recipe=recipes, **options), output_directory


@pytest.fixture
def summary():
    return mienwave.load_result(FORMAT_1_RESULT).summary


def test_macro_f1_kappa_and_auc_equal_scikit_learns(quadrants):
    result, output_directory = quadrants
    for method, scores in result["methods"].items():
        rows = result.predictions.query(f"recipe == 'default' and method == '{method}'")
        labels, classes = (rows["truth"], rows["predicted"]), result["classes"]
        areas = [metrics.roc_auc_score(rows["truth"] == name, rows[name]) for name in classes]
        assert scores["macro_f1"] == pytest.approx(metrics.f1_score(*labels, average="macro"))
        assert scores["kappa"] == pytest.approx(metrics.cohen_kappa_score(*labels))
        assert scores["auc"] == pytest.approx(np.mean(areas))
        assert (
            f"{scores['macro_f1']:.2f} {evaluation_text.format_decimal(scores['kappa'])}"
            in read_report_text(output_directory)
        )


def test_trial_without_marker_keeps_quality_and_has_no_timeline(quadrants):
    result, output_directory = quadrants
    markers = result["other_recipes"]["markers"]
    assert markers["markers"]["trials_without"]
    assert [row["worst"] for row in markers["quality"]["eeg"]["people"].values()] == [1, 1, 1]
    assert not list(output_directory.glob("figures/markers-timeline*"))


def test_two_names_for_one_quadrant_are_explained(quadrants):
    assert "called anger by this recipe and fear by recipe default" in read_report_text(
        quadrants[1]
    )


def test_a_class_has_one_colour_in_all_figures(quadrants):
    def read_colours(figure):
        page = (quadrants[1] / "figures" / figure).read_text(encoding="utf-8")
        legend = page.split('id="legend_1"')[1]
        return {n: c for c, n in re.findall(r"fill: (#\w+);.*?>(\w+)</text>", legend, re.DOTALL)}

    classes, markers = read_colours("default-timeline-1.svg"), read_colours("markers-markers-1.svg")
    assert len(set(classes.values())) == 4
    assert len(markers) > 1
    assert markers.items() <= classes.items()


def test_fully_excluded_class_is_reported_as_confound(quadrants):
    (issue,) = load_issues(quadrants[0]["other_recipes"]["markers"], "confound")
    assert issue.code == "exclusion_confound"
    assert (issue.values["classes"][0], issue.values["means"][0]) == ("neutral", 1)
    assert quadrants[0]["faults"] == []


def test_repr_includes_threshold(quadrants):
    assert "valence above 5" in repr(quadrants[0])
    assert quadrants[0]["scale"] == [1, 9]


def test_score_below_chance_raises_no_stimulus_alarm():
    clips = {"accuracy": 1, "balanced_accuracy": 1, "chance": 0.5, "p_value": 0.0005}
    model = clips | {"accuracy": 0.3, "balanced_accuracy": 0.3, "p_value": 0.98}
    for is_confounded in (True, False):
        verdict = controls.check_stimulus_baseline(clips, model, None, is_confounded)
        assert (verdict.severity, verdict.code) == ("note", "model_at_chance")


def test_usable_fraction_of_table_counts_present_values(study, tmp_path):
    table = read_trial_table(study).drop(columns=["eeg", "eeg_start"], errors="ignore")
    table = table.rename(columns={"face_table": "eeg_table"}).drop(
        columns="baseline", errors="ignore"
    )
    mienwave.evaluate(table, tmp_path, controls=False, jobs=1)
    assert "For EEG, this counts values that are present in its table." in read_report_text(
        tmp_path
    )
    assert "flat line" not in read_report_text(tmp_path)


def test_holdout_accounts_for_every_trial(study, tmp_path):
    result = mienwave.evaluate(study, tmp_path, protocol="holdout", controls=False, jobs=1)
    tested = len(result.predictions.drop_duplicates(["subject", "trial"]))
    assert tested < 72
    assert (
        f"Of the 72 analysed trials, {tested} were tested at least once, and {72 - tested} served "
        "only for training."
    ) in read_report_text(tmp_path)


def test_timelines_of_ratings_stay_on_the_scale(study, tmp_path):
    options = {"target": "valence", "continuous": True, "controls": False, "jobs": 1}
    y_true = mienwave.evaluate(study, tmp_path, **options).predictions["truth"]
    groups = ElementTree.parse(tmp_path / "figures" / "default-timeline-1.svg").iter()
    ticks = {float("".join(g.itertext())) for g in groups if g.get("id", "").startswith("ytick")}
    assert sorted(ticks) == pytest.approx([y_true.min(), y_true.max()], abs=0.01)
    assert all(
        item in read_report_text(tmp_path)
        for item in ("Concordance", "Mean error", "Predicted against rated")
    )


def test_signal_loss_confound_precedes_other_cautions(study, tmp_path):
    table = read_trial_table(study).query("emotion in ('happiness', 'sadness')")
    for row in table.query("emotion == 'sadness'").index:
        scores = pd.read_csv(table.at[row, "face_table"])
        scores.iloc[len(scores) // 4 :, 1:] = np.nan
        table.at[row, "face_table"] = str(tmp_path / f"{row}.csv")
        scores.to_csv(tmp_path / f"{row}.csv", index=False)
    result = mienwave.evaluate(table, tmp_path, controls=False, jobs=1)
    cautions = assert_cautions_rendered(result, tmp_path)
    confound = cautions["signal_loss_confound"]
    assert (confound["signal"], confound["classes"]) == ("face", ["sadness", "happiness"])
    assert confound["means"] == pytest.approx([0.75, 0], abs=0.005)
    assert cautions["low_quality_trials"]["count"] == 18
    assert list(cautions).index("signal_loss_confound") < list(cautions).index("low_quality_trials")


def test_real_line_noise_and_low_quality_trial_are_reported_without_local_paths(data, tmp_path):
    result = mienwave.evaluate(data / "muse", tmp_path, split="subject", controls=False, jobs=1)
    cautions = assert_cautions_rendered(result, tmp_path)
    (confound,) = load_issues(result.summary, "confound")  # The reader's issue is not repeated.
    assert (confound.code, confound.values["channels"]) == ("line_noise_confound", ["AF8"])
    worst = cautions["low_quality_trials"]["worst"]
    reason = Issue("low_usable_fraction", fraction=0.03, signal="eeg")
    assert (worst["trial"], worst["reason"]) == ("relaxed", reason.message)
    assert cautions["study_has_issues"] == {"count": len(result["problems"])}
    assert len(result["problems"]) > 20
    assert "subjectb-relaxed-2.csv: " in read_report_text(tmp_path).split("Against chance")[0]
    assert str(data) not in read_report_text(tmp_path)
    assert "Issue: " in repr(result)


def test_report_omits_absolute_study_path(quadrants):
    assert "lab's disk" not in read_report_text(quadrants[1])
    assert "mienwave evaluate ./study -o results" in read_report_text(quadrants[1])


def test_interval_containing_chance_qualifies_significant_test(summary):
    summary["people"] = dict.fromkeys("abc")
    summary["methods"]["fused"] |= {"p_value": 0.0005, "interval": [0.3, 0.99], "chance": 0.5}
    assert evaluation_text.describe_chance_test(summary).startswith("For these 3 subjects,")
    assert "new subjects" in evaluation_text.explain_interval(summary)
    assert "generalization_not_shown" in [issue.code for issue in collect_cautions(summary)]
    summary["methods"]["fused"]["interval"] = [0.6, 0.99]
    assert evaluation_text.describe_chance_test(summary).startswith("This is significantly")
    assert evaluation_text.explain_interval(summary) == ""


@pytest.mark.parametrize(
    ("gains", "p_values", "verdict"),
    [
        ((0.1, 0.1, 0.1), (0.01, 0.01, 0.01), "was significantly better than each signal"),
        ((0.1, 0.1, -0.1), (0.01, 0.3, 0.3), "did not differ significantly from EEG or gsr"),
        ((0.1, -0.1, -0.1), (0.01, 0.3, 0.01), "was significantly worse than gsr"),
    ],
)
def test_fusion_verdict_requires_significant_difference(gains, p_values, verdict, summary):
    summary["methods"]["face"]["p_value"] = 0.01
    summary["pairs"] = [
        {"a": "fused", "b": signal, "difference": gain, "p_holm": p}
        for signal, gain, p in zip(("face", "eeg", "gsr"), gains, p_values, strict=True)
    ]
    assert evaluation_text.describe_fusion(summary).startswith(
        f"Fusion {verdict} alone: it was 10.0 points above face alone"
    )


def test_scores_below_chance_give_no_fusion_verdict(summary):
    for method in summary["methods"].values():
        method |= {"p_value": 1, "interval": [0.18, 0.3], "chance": 0.34}
    summary["pairs"][0] |= {"difference": -0.04, "p_holm": 0.03}
    assert "below chance" in evaluation_text.explain_interval(summary)
    assert evaluation_text.describe_fusion(summary).endswith("fusion is not assessed.")


def test_smaller_error_is_described_as_improvement():
    pair = {"b": "eeg", "difference": 0.35, "p_holm": 0.04999}
    text = evaluation_text.describe_difference(pair, {"classes": []})
    assert text == "0.35 closer to the ratings than EEG alone (p < 0.05)"


def test_a_report_shows_any_number_of_signals(study, tmp_path, monkeypatch):
    write_report, names = evaluation_page.write_report, ["face", "eeg", "gsr", "openface"]

    def write_with_extra_signals(evaluations, original, directory):
        evaluation, summary = evaluations["default"], copy.deepcopy(original)
        is_eeg = (evaluation.rows["method"] == "eeg").to_numpy()
        for name in names[2:]:
            rows = pd.concat(
                [evaluation.rows, evaluations["default"].rows[is_eeg].assign(method=name)]
            )
            scores = np.vstack([evaluation.scores, evaluations["default"].scores[is_eeg]])
            evaluation = replace(evaluation, rows=rows.reset_index(drop=True), scores=scores)
            for item in (summary["methods"], summary["quality"], *summary["people"].values()):
                item[name] = item["eeg"]
            summary["pairs"].append(summary["pairs"][1] | {"b": name})
        write_report({"default": evaluation}, summary | {"signals": names}, directory)

    monkeypatch.setattr(evaluation_page, "write_report", write_with_extra_signals)
    mienwave.evaluate(study, tmp_path, controls=False, jobs=1)
    assert "For openface, this counts windows" in read_report_text(tmp_path)
    assert "openface alone" in read_report_text(tmp_path)
    assert len(list(tmp_path.glob("figures/*confusion*"))) == 5
    styles = style.assign_method_styles(names, ["fused", "sum"]).values()
    assert (
        len({plot_style["color"] for plot_style in styles})
        == len({plot_style["marker"] for plot_style in styles})
        == 6
    )


def test_terminal_groups_study_issues_by_code_with_exclusions_first(summary):
    issues = [Issue("unreadable_file", trial_indices=[k], reason=f"Reason {k}.") for k in range(3)]
    issues.append(Issue("target_missing", "exclusion", target="emotion"))
    summary["issues"] = [issue.to_dict() | {"source": "study"} for issue in issues]
    assert format_summary_text(summary).splitlines()[-2:] == [
        f"  Issue: {issues[3]}",
        "  Issue: Reason 0. (2 similar)",
    ]


def test_result_without_issue_records_prints_its_sentences(summary):
    assert "issues" not in summary
    summary["problems"], summary["notes"] = ["First.", "Second."], ["First.", "A note."]
    summary["controls"]["majority"] |= {"alarm": True, "verdict": "A verdict."}
    lines = {line.strip() for line in format_summary_text(summary).splitlines()}
    assert {"Alarm: A verdict.", "Issue: First.", "Issue: Second.", "Note: A note."} <= lines
    assert "Note: First." not in lines
