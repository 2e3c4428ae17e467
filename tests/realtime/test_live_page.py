"""The live page in Chromium, for every kind of model and termination."""

import itertools
import re
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from clips import draw_scene, write_clip
from live_parts import (
    TIMEOUT_S,
    FakeCamera,
    FakeHeadset,
    get_issue_values,
    open_outlet,
    wait_until,
)

import mienwave
from mienwave.acquisition.replay import VideoReplay
from mienwave.errors import InputError
from mienwave.study.simulator.face import compute_eye_closure

pytestmark = pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"

# Count a chart's pixels that have a colour, which its grid and labels do not.
COUNT_COLOURED_PIXELS = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let at = 0; at < data.length; at += 4) {
    const [red, green, blue, alpha] = data.subarray(at, at + 4);
    count += alpha > 200 && Math.max(red, green, blue) - Math.min(red, green, blue) > 60;
  }
  return count;
}"""


class GatedReplay(VideoReplay):
    """A replay that blocks until ``released``, so that it cannot end before the page is open."""

    def __init__(self, path):
        super().__init__(path)
        self.released = threading.Event()

    def read(self, clock):
        self.released.wait(TIMEOUT_S)
        return super().read(clock)


def open_page(page, recognition):
    page.goto(recognition.link)
    return page


def list_chart_titles(page):
    return page.locator("#panels h2").all_text_contents()


def wait_for_drawing(page, selector="#panels canvas"):
    return wait_until(lambda: page.locator(selector).first.evaluate(COUNT_COLOURED_PIXELS))


@pytest.fixture(scope="module")
def eeg_study(simulated):
    table = pd.read_csv(simulated / "trials.csv")
    return table.drop(columns="video").assign(eeg=[str(simulated / item) for item in table["eeg"]])


@pytest.mark.parametrize(
    ("recipe", "titles"),
    [("default", ["Face", "EEG", "Fusion"]), (None, ["Expression", "Band power"])],
)
def test_page_displays_both_signals(models, faces, new_page, screenshot, recipe, titles):
    sources = {"eeg": FakeHeadset(), "video": FakeCamera(faces["happiness"])}
    with mienwave.live(models.get(recipe), **sources, page=True) as recognition:
        page = open_page(new_page(), recognition)
        for text in ("Face in view", "Good contact"):
            page.wait_for_selector(f"text={text}")
        # The headset sends noise, which may sway a model either way.
        displayed = "/happiness|neutral|sadness|fear/" if recipe else "happiness"
        page.wait_for_selector(f"#emotion >> text={displayed}")
        page.wait_for_function("() => camera.width === 128")
        assert list_chart_titles(page) == titles
        wait_for_drawing(page, "#movements")
        screenshot(page, f"live-{recipe}")
    page.wait_for_selector("text=mienwave has ended")
    page.wait_for_selector("#prediction.outdated >> text=Last prediction, at")


def test_page_displays_eeg_regression_with_unused_camera(eeg_study, faces, new_page, screenshot):
    model = mienwave.train(eeg_study, target="valence", continuous=True, scale="1:9", jobs=1)
    sources = {"eeg": FakeHeadset(), "video": FakeCamera(faces["happiness"])}
    with mienwave.live(model, **sources, page=True, detector="haar") as recognition:
        page = open_page(new_page(), recognition)
        page.wait_for_selector("text=Face in view")
        page.wait_for_selector("#signal-statuses >> text=EEG: used")

        assert re.fullmatch(r"valence: -?\d+(\.\d{1,3})?", page.text_content("#emotion"))
        assert "on a scale of 1 to 9" in page.inner_text("#detail")
        assert list_chart_titles(page) == ["EEG"]
        assert "camera · not used by the model" in page.inner_text(".card.unused")
        wait_for_drawing(page)
        screenshot(page, "live-ratings")


def test_page_reports_table_signal_without_source(tmp_path, eeg_study, new_page, screenshot):
    levels = pd.factorize(eeg_study["emotion"])[0]
    for row, level in enumerate(levels):
        skin = pd.DataFrame({"time": np.arange(0, 5, 0.5), "level": level + np.arange(10) / 50})
        skin.to_csv(tmp_path / f"{row}.csv", index=False)
    tables = {"skin_table": [str(tmp_path / f"{row}.csv") for row in range(len(levels))]}
    model = mienwave.train(eeg_study.assign(**tables, skin_start=0), jobs=1)

    with pytest.warns(mienwave.DataWarning) as caught:
        recognition = mienwave.live(model, eeg=FakeHeadset(), page=True)
    assert get_issue_values(caught, "signal_without_live_source") == {"signals": ["skin"]}
    with recognition:
        page = open_page(new_page(), recognition)
        page.wait_for_selector("#signal-statuses >> text=EEG: used")

        assert "Skin: no source" in page.inner_text("#signal-statuses")
        assert list_chart_titles(page) == ["EEG"]


def test_marker_model_waits_for_onsets_and_draws_isolated_points(faces, new_page, screenshot):
    headset, camera = FakeHeadset(), FakeCamera(faces["neutral"])
    model = mienwave.load_model(FORMAT_1 / "markers.model")
    headset.rename, headset.microvolts = model.requirements.electrodes, 80
    with mienwave.live(model, eeg=headset, video=camera, page=True) as recognition:
        page = open_page(new_page(), recognition)
        page.wait_for_selector("text=this model predicts only at expression onsets")
        page.wait_for_selector("text=Face: waiting for an expression")
        for row in itertools.islice(recognition, TIMEOUT_S):  # Alternate until it predicts.
            if row["emotion"]:
                break
            smiling = recognition.acquisition.clock.now() % 6 > 4
            camera.images = faces["happiness" if smiling else "neutral"]
        page.wait_for_selector("#detail >> text=/last: \\w+, \\d+ s ago/")

        assert "usable" not in page.inner_text("#prediction")
        assert "reads no movements" in page.inner_text("#signals")
        screenshot(page, "live-markers")
        dots = page.evaluate(
            """async () => {
              const canvas = document.querySelector("#panels canvas");
              const { drawLine, resetCanvas } = await import("./dashboard.js");
              const { context } = resetCanvas(canvas);
              context.strokeStyle = "red";
              drawLine(context, [null, 1, null], (index) => 20 * index, (value) => 20 * value);
              return (COUNT)(canvas);
            }""".replace("COUNT", COUNT_COLOURED_PIXELS)
        )
    assert dots > 0


def test_blinks_are_counted(tmp_path, new_page, screenshot):
    times = np.arange(0, 4.01, 0.05)
    closures = compute_eye_closure(times, [0.8, 2.1])
    images = [draw_scene((64, 48, 60), size=(128, 96), closed=closed) for closed in closures]
    video = GatedReplay(write_clip(tmp_path / "blinks.mp4", images, fps=20))
    with mienwave.live(video=video, page=True, detector="haar") as recognition:
        page = open_page(new_page(), recognition)
        page.wait_for_selector("body[data-run=current]")
        video.released.set()
        recognition.table()

    page.wait_for_selector("text=Blinks: 2 in 3 s observed")
    screenshot(page, "live-blinks")


def test_page_reports_lsl_disconnect_and_reconnect(new_page, screenshot):
    name = f"cap-{uuid.uuid4().hex[:8]}"
    with ExitStack() as first:
        first.enter_context(open_outlet(name, noise=True))
        with mienwave.live(eeg=f"lsl:{name}", page=True) as recognition:
            page = open_page(new_page(), recognition)
            page.wait_for_selector("#panels >> text=2 of 2 electrodes")
            first.close()
            for selector in (
                f"text=Reconnecting to lsl:{name}",
                "canvas.stale",
                "#panels >> text=no EEG",
            ):
                page.wait_for_selector(selector)
            screenshot(page, "live-lost")
            with open_outlet(name, noise=True):
                page.wait_for_selector("#panels >> text=2 of 2 electrodes")
                page.wait_for_selector("#notice", state="hidden")

    assert re.search(
        "1+0+1+", "".join(recognition.table()["theta"].notna().astype(int).astype(str))
    )


def test_page_reports_ended_source_and_model_error(models, faces, new_page, monkeypatch):
    noise = np.random.default_rng(0).normal(0, 15e-6, (2, 128))
    raw = mne.io.RawArray(noise, mne.create_info(["Fz", "Cz"], 128, "eeg"), verbose="error")
    camera = FakeCamera(faces["happiness"])
    recognition = mienwave.live(models["default"], eeg=raw, video=camera, page=True)
    page = open_page(new_page(), recognition)
    for selector in (
        "text=Headset ended",
        "#signal-statuses >> text=EEG: ended",
        "#detail >> text=from face",
    ):
        page.wait_for_selector(selector)

    def raise_error(*_, **__):
        raise InputError("prediction failed")

    monkeypatch.setattr(mienwave.Model, "predict_window", raise_error)

    page.wait_for_selector("text=mienwave stopped with an error: prediction failed")
    page.wait_for_selector("#prediction.outdated")
    with pytest.raises(InputError, match="prediction failed"):
        recognition.close()


@pytest.mark.parametrize("replays", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_page_ends_on_last_prediction(tmp_path, simulated, models, new_page, replays):
    trials, page = mienwave.load_study(simulated).trials, new_page()
    for number in range(replays):
        video = GatedReplay(trials[number % len(trials)].signals.video)
        options = {"video": video, "output": tmp_path / "live.csv", "page": True}
        with mienwave.live(models["default"], **options) as recognition:
            open_page(page, recognition).wait_for_selector("body[data-run=current]")
            video.released.set()
            recognition.table()
        page.wait_for_selector("body[data-run=ended]")

        last = pd.read_csv(tmp_path / "live.csv").iloc[-1]
        displayed = (
            page.text_content("#emotion"),
            float(page.get_attribute("#prediction", "data-time")),
        )
        assert displayed == (last["emotion"], last["time"])
        assert last["time"] == int(video.duration + 1e-3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals")
def test_page_reports_suspended_and_killed_process(tmp_path, new_page, screenshot):
    arguments = ["live", "--eeg", "brainflow:synthetic", "--no-browser", "-o", tmp_path / "a.csv"]
    command, page = [sys.executable, "-m", "mienwave", *arguments], new_page()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(process.stdout.readline().split()[-1])
            page.wait_for_selector("#prediction[data-time]:not(.outdated)")
            process.send_signal(signal.SIGSTOP)
            page.wait_for_selector("text=mienwave is not responding")
            page.wait_for_selector("#prediction.outdated >> text=Last prediction, at")
            screenshot(page, "live-suspended")
            process.send_signal(signal.SIGCONT)
            page.wait_for_selector("#prediction:not(.outdated)")
        finally:
            process.kill()

    page.wait_for_selector("text=it crashed or was killed")
    page.wait_for_selector("#prediction.outdated")
    displayed = float(page.get_attribute("#prediction", "data-time"))
    assert pd.read_csv(tmp_path / "a.csv")["time"].iloc[-1] >= displayed
