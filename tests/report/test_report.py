import csv
import shutil
from xml.etree import ElementTree

import pytest
from studies import read_trial_table, simulate_study

import mienwave
from mienwave.issues import Issue
from mienwave.report.evaluation_page import list_previous_figures

SCRIPT = "<script>alert(1)</script>"
FORMULA = "=1+1"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    table = read_trial_table(
        simulate_study(directory / "study", subjects=32, trials=8, channels=16, duration=4)
    )
    table["subject"] = table["subject"].replace({"s01": SCRIPT, "s02": FORMULA, "s03": r"$\bad$"})
    table["emotion"] = table["emotion"].replace(
        {"fear": "<b>@awe", "sadness": "@truth", "neutral": "concentrating"}
    )
    table.loc[20, "emotion"] = ""
    (directory / "figures").mkdir()
    for name in ("default-curves-1.svg", "custom.svg"):
        (directory / "figures" / name).write_text("<svg/>")
    mienwave.evaluate(table, directory, jobs=1)
    return directory


def test_csv_escapes_spreadsheet_formulas(report):
    with (report / "predictions.csv").open(encoding="utf-8") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {SCRIPT, f"'{FORMULA}", "'@truth"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_figures_are_exported_and_only_stale_ones_removed(report):
    files = list((report / "figures").iterdir())
    categories = {file.stem.split("-")[1] for file in files if file.stem != "custom"}
    assert categories == {"people", "confusion", "calibration", "scalp", "timeline"}
    assert (report / "figures" / "custom.svg").exists()
    assert all(ElementTree.parse(file).getroot().tag.endswith("svg") for file in files)


def test_report_of_32_subjects_renders_offline_at_mobile_width(report):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no Chromium on the PATH")
    file = report / "report.html"
    assert file.stat().st_size < 5e6
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.set_viewport_size({"width": 375, "height": 700})
        browser_events = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, browser_events.append)
        page.on("request", lambda r: r.url.startswith("data:") or browser_events.append(r.url))
        page.goto(file.as_uri())
        assert browser_events == [file.as_uri()]
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        text = page.text_content("body")
    result = mienwave.load_result(report)
    reason = Issue("target_missing", target="emotion").message
    for expected in (SCRIPT, FORMULA, "Simulated data", result["held_out"], reason):
        assert expected in text


def test_labels_are_not_truncated_and_electrodes_are_named(report):
    text = {
        kind: " ".join(
            ElementTree.parse(report / "figures" / f"default-{kind}-1.svg").getroot().itertext()
        )
        for kind in ("confusion", "scalp", "timeline")
    }
    assert all("concentrating" in item and "…" not in item for item in text.values())
    assert {"Fz", "O1", "O2"} <= set(text["scalp"].split())


def test_figures_linked_by_previous_report_are_stale(tmp_path):
    (tmp_path / "report.html").write_text(
        '<a href="figures/custom-people-1.svg">SVG</a><a href="figures/../custom.svg">SVG</a>'
    )
    assert list_previous_figures(tmp_path) == [tmp_path / "figures" / "custom-people-1.svg"]
