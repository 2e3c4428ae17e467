"""The pages in Chromium. Set $MIENWAVE_SCREENSHOTS to a directory to save every screen."""

import json
import re
import time
from contextlib import suppress

import numpy as np
import pytest
from live_parts import (
    TIMEOUT_S,
    Experiment,
    FakeCamera,
    FakeHeadset,
    connect_participant,
    send_request,
    wait_until,
    write_clip,
    write_plan,
)
from websockets.exceptions import WebSocketException

import mienwave
from mienwave.presentation import clips
from mienwave.presentation.plan import DEFAULT_TEXTS
from mienwave.study.reader import TrialReader

EMOTIONS = ["happiness", "neutral", "sadness", "fear"]

# Count screens, and record each sound, the paint that reveals each clip, and the clip's end.
INSTRUMENT_PAGE = """
window.sounds = [];
window.uncovered = [];
window.ends = [];
window.screens = 0;
new MutationObserver(() => screens++).observe(
  document, { subtree: true, attributeFilter: ["data-screen"] }
);
addEventListener("ended", (event) => ends.push(event.timeStamp / 1000), true);
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function () {
  const samples = this.buffer.getChannelData(0);
  const loudness = Math.sqrt(samples.reduce((sum, x) => sum + x * x, 0) / samples.length);
  sounds.push({ seconds: this.buffer.duration, loudness });
  start.call(this);
};
new MutationObserver((changes) => {
  const shown = (id) => !document.getElementById(id).hidden;
  if (changes.some((change) => change.target.id === "cross") && shown("clip") && !shown("cross")) {
    uncovered.push(document.timeline.currentTime / 1000);
  }
}).observe(document, { subtree: true, attributeFilter: ["hidden"] });
"""
# Skip the one-second button delay, which has a dedicated test.
SKIP_BUTTON_DELAY = """
const originalSetTimeout = setTimeout;
window.setTimeout = (callback, ms) => originalSetTimeout(callback, ms === 1000 ? 0 : ms);
"""
COLLECT_TEXT = """
window.seen = new Set();
new MutationObserver(() => {
  seen.add(document.title).add(document.body.textContent);
  for (const node of document.querySelectorAll("[aria-label]")) seen.add(node.ariaLabel);
}).observe(document, { subtree: true, childList: true });
"""


class KeyboardParticipant:
    """Operates the participant's page by keyboard."""

    def __init__(self, page, link, screenshot):
        self.page, self.screenshot = page, screenshot
        page.add_init_script(INSTRUMENT_PAGE + SKIP_BUTTON_DELAY)
        page.goto(link)

    def wait_for_element(self, selector):
        """Wait for ``selector`` and return the screen. Playwright's default polling is slow."""
        script = "selector => document.querySelector(selector) && document.body.dataset.screen"
        return self.page.wait_for_function(script, arg=selector, polling=25).json_value()

    def advance_to(self, *screens):
        """Wait for one of ``screens``, confirming prompts that a source timeout can cause."""
        others = ["ready", "review"] if "done" in screens else ["ready"]
        selector = ", ".join(f"body[data-screen={screen}]" for screen in (*screens, *others))
        while True:
            screen = self.wait_for_element(selector)
            if screen in screens:
                return self.screenshot(self.page, screen)
            if screen == "ready":
                self.confirm_screen()
            elif screen == "review":
                with suppress(OSError, WebSocketException):
                    send_request(self.page.url, "overview", command="finish")

    def confirm_screen(self):
        self.wait_for_element(".advance:enabled:focus")
        screens = self.page.evaluate("screens")
        self.page.keyboard.press("Enter")
        self.page.wait_for_function("before => screens > before", arg=screens, polling=25)

    def begin_session(self):
        self.wait_for_element("#consent:not([hidden])")
        self.screenshot(self.page, "consent")
        self.page.keyboard.press("Enter")  # This alone must not be taken as consent.
        self.page.keyboard.press("Tab")
        assert self.page.evaluate("document.activeElement.id") == "agree"
        self.page.keyboard.press("Enter")
        self.wait_for_element("#checks .ok")
        self.advance_to("check")
        if self.page.is_visible("#sound"):
            self.page.keyboard.press("Enter")
        self.confirm_screen()
        self.page.evaluate("sounds.length = 0")

    def submit_ratings(self, **keys):
        for scale, pressed in keys.items():
            self.advance_to("rating")
            self.wait_for_element(f"body[data-scale={scale}]")
            self.page.keyboard.press("Enter")  # Nothing is chosen yet, so nothing is sent.
            for key in str(pressed).split():
                self.page.keyboard.press(key)
            self.screenshot(self.page, scale)
            self.page.keyboard.press("Enter")
            self.wait_for_element(f"body:not([data-scale={scale}])")


class ExpressiveCamera(FakeCamera):
    """A camera on a face that shows the emotion of the clip now playing."""

    def __init__(self, faces):
        super().__init__(faces["neutral"])
        self.faces = faces

    def show_clip_emotion(self, run, driver):
        driver.advance_to("blank", "cross", "clip", "rating")
        emotion = EMOTIONS[int(run.get_overview()["stimulus"][0])]
        self.images = self.faces[emotion]
        return emotion


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
def test_record_train_and_recognise_online(tmp_path, faces, new_page, screenshot):
    plan, study = write_plan(tmp_path, clips=4, seconds=2.2, screen_s=0.3), tmp_path / "study"
    camera = ExpressiveCamera(faces)
    sources = {"eeg": FakeHeadset(), "video": camera}

    with Experiment(plan, study, **sources) as run:
        driver = KeyboardParticipant(new_page(), run.link, screenshot)
        driver.begin_session()
        rated_emotions = []
        for trial in range(1, 5):
            rated_emotions.append(camera.show_clip_emotion(run, driver))
            driver.submit_ratings(
                valence=2 * trial,
                arousal="ArrowRight ArrowRight",
                emotion=EMOTIONS.index(rated_emotions[-1]) + 1,
                intensity=trial % 3 + 1,
            )
        driver.advance_to("done")
        first = run.result()
    assert driver.page.evaluate("sounds") == []
    assert first.trials["emotion"].tolist() == rated_emotions
    assert first.trials[["valence", "arousal"]].values.tolist() == [[2, 6], [4, 6], [6, 6], [8, 6]]
    driver.page.close()

    mienwave.train(study, output=tmp_path / "s1.model", recipe="huang2017", jobs=1)

    with Experiment(plan, study, model=tmp_path / "s1.model", **sources) as run:
        driver = KeyboardParticipant(new_page(), run.link, screenshot)
        driver.begin_session()
        applauded = 0
        for agrees in (True, False, False, True):
            camera.show_clip_emotion(run, driver)
            driver.submit_ratings(valence=5, arousal=5)
            predictions = run.get_overview()["predictions"]
            assert predictions["eeg"] in EMOTIONS
            assert {"face", "sum"} <= set(predictions)
            driver.submit_ratings(
                emotion=(EMOTIONS.index(predictions["sum"]) + (not agrees)) % 4 + 1
            )
            assert len(driver.page.evaluate("sounds")) == applauded  # Not before the last rating.
            driver.submit_ratings(intensity=1)
            applauded += agrees
            driver.page.wait_for_function("n => sounds.length === n", arg=applauded)
            if agrees:
                screenshot(driver.page, "applause")
        driver.advance_to("done")
        second = run.result()

    sounds = driver.page.evaluate("sounds")
    assert [sound["seconds"] for sound in sounds] == pytest.approx([0.5, 0.5], abs=0.01)
    assert all(0.02 < sound["loudness"] < 0.3 for sound in sounds)
    markers = (study / "sub-s1/ses-2/run-01.vmrk").read_text().split("Comment,trial")[1:]
    assert ["applause" in trial for trial in markers] == [True, False, False, True]
    assert (second.trials["eeg_lost"] == 0).all()
    assert (second.session, second.accuracy["sum"]) == ("2", 0.5)
    mienwave.evaluate(study, tmp_path / "out", recipe="huang2017", split="session", jobs=1)
    scored = json.loads((tmp_path / "out/results.json").read_text())
    assert scored["methods"]["sum"]["n_trials"] == 4


def test_trial_onset_is_first_displayed_frame(tmp_path, new_page, screenshot):
    plan = write_plan(tmp_path, clips=2, settings="ratings = ['emotion']")
    with Experiment(plan, tmp_path / "study", eeg=FakeHeadset()) as run:
        driver = KeyboardParticipant(new_page(), run.link, screenshot)
        driver.begin_session()
        driver.advance_to("rating")
        # The second clip is slow to load. Timed from the request, its onset would be 2 s early.
        driver.page.route("**/clips/*", lambda route: (time.sleep(2), route.continue_()), times=1)
        driver.submit_ratings(emotion=1)
        driver.submit_ratings(emotion=2)
        trials = run.result().trials

    # The table is compared with the page's own record, so a slow machine moves both alike.
    onsets, ends = np.array(driver.page.evaluate("[uncovered, ends]"))
    assert np.diff(trials["eeg_start"]) == pytest.approx(np.diff(onsets), abs=0.5)
    assert trials["duration"].tolist() == pytest.approx(ends - onsets, abs=0.5)


def test_reloading_repeats_a_clip_but_not_a_rating(tmp_path, new_page, screenshot):
    plan = write_plan(tmp_path, clips=1, seconds=0.5, settings="ratings = ['valence', 'emotion']")
    with Experiment(plan, tmp_path / "study", eeg=FakeHeadset()) as run:
        driver = KeyboardParticipant(new_page(), run.link, screenshot)
        driver.page.evaluate("video.loop = true")  # So that the reload is sure to fall inside it.
        driver.begin_session()
        wait_until(lambda: any("trial 1" in f.read_text() for f in tmp_path.rglob("*.vmrk")))
        driver.advance_to("clip")
        driver.page.reload()
        driver.advance_to("ready")
        driver.submit_ratings(valence=9)
        driver.page.reload()
        driver.advance_to("rating")
        other = KeyboardParticipant(new_page(), run.link, screenshot)
        driver.advance_to("replaced")
        other.submit_ratings(emotion=3)
        other.advance_to("done")
        trials = run.result().trials

    assert trials[["take", "valence", "emotion"]].values.tolist() == [[2, 9, "sadness"]]
    (trial,) = mienwave.load_study(tmp_path / "study").trials
    events = [event.name for event in TrialReader(trial.signals).recording.events]
    assert any(name.startswith("Comment/abandoned: the page was") for name in events)


def test_experimenter_can_monitor_pause_redo_and_stop(tmp_path, faces, new_page, screenshot):
    plan = write_plan(tmp_path, clips=2, seconds=0.5, settings="ratings = ['emotion']")
    camera = FakeCamera(faces["neutral"])
    with Experiment(plan, tmp_path / "study", eeg=FakeHeadset(), video=camera) as run:
        experimenter_page = new_page()
        experimenter_page.goto(f"{run.link}experimenter")
        experimenter_page.wait_for_selector("text=Participant’s page closed")
        driver = KeyboardParticipant(new_page(), run.link, screenshot)
        driver.begin_session()

        driver.advance_to("rating")
        experimenter_page.click("text=Redo this trial")
        driver.advance_to("ready")
        assert "will be shown again" in driver.page.inner_text("#ready")
        assert "saved" not in driver.page.inner_text("#ready")
        driver.advance_to("rating")
        experimenter_page.click("text=Pause after this trial")
        experimenter_page.wait_for_selector("text=Resume")
        driver.submit_ratings(emotion=1)
        driver.advance_to("paused")

        experimenter_page.click("[aria-label='Redo trial 1']")
        experimenter_page.wait_for_selector("text=Queued")
        camera.connected = False
        experimenter_page.wait_for_selector("text=Reconnecting to camera: it is unplugged")
        screenshot(experimenter_page, "experimenter")
        experimenter_page.click("text=Resume")
        driver.advance_to("waiting")
        camera.connected = True
        driver.submit_ratings(emotion=4)
        experimenter_page.wait_for_selector("td >> text=emotion: Fear")

        experimenter_page.on("dialog", lambda dialog: dialog.accept())
        experimenter_page.click("text=End the run")
        driver.advance_to("stopped")
        session = run.result()

    experimenter_page.wait_for_selector("text=Ended early")
    experimenter_page.wait_for_selector("text=mienwave has ended")
    assert session.ending == "stopped"
    assert session.trials[["trial", "take", "emotion"]].values.tolist() == [[1, 3, "fear"]]


def test_failed_clip_is_reported_and_can_be_skipped_or_restored(tmp_path, new_page, screenshot):
    plan = write_plan(tmp_path, 2, 0.3, settings="ratings = ['emotion']\nshuffle = false")
    with Experiment(plan, tmp_path / "study", eeg=FakeHeadset()) as run:
        experimenter_page, page, sent = new_page(), new_page(), []
        page.on("websocket", lambda socket: socket.on("framesent", lambda text: sent.append(text)))
        driver = KeyboardParticipant(page, run.link, screenshot)
        experimenter_page.goto(f"{run.link}experimenter")
        driver.page.wait_for_selector("#agree")
        (tmp_path / "clips").rename(tmp_path / "away")
        driver.begin_session()
        experimenter_page.wait_for_selector("#issues >> text=/could not play the clip .*0.webm/")
        experimenter_page.click("text=Skip this clip")
        driver.advance_to("ready")
        driver.confirm_screen()
        experimenter_page.wait_for_selector(
            "#issues >> text=/could not play the clip .*1.webm.*no longer exists/"
        )
        screenshot(experimenter_page, "unplayable")
        (tmp_path / "away").rename(tmp_path / "clips")
        experimenter_page.click("text=Resume")
        driver.submit_ratings(emotion=1)

        driver.advance_to("review")
        experimenter_page.click("[aria-label='Redo trial 2']")
        experimenter_page.click("[aria-label='Cancel redo trial 2']")
        experimenter_page.wait_for_selector("text=Review the trials")
        experimenter_page.set_viewport_size({"width": 683, "height": 800})
        screenshot(experimenter_page, "review")
        experimenter_page.click("text=Finish the session")
        driver.advance_to("done")
        session = run.result()

    events = [json.loads(text).get("event") for text in sent]
    assert [event for event in events if event in ("unplayable", "failed")] == ["unplayable"] * 2
    assert (session.ending, session.skipped) == ("done", (1,))
    assert session.trials[["trial", "take"]].values.tolist() == [[2, 1]]


def test_page_rejects_clip_with_undecodable_audio(tmp_path, new_page, monkeypatch):
    monkeypatch.setattr(clips, "_AUDIO_CODECS", ("aac", "ac3"))  # As if some browsers played it.
    write_clip(tmp_path / "film.mp4", 0.5, "libx264", "ac3")
    write_clip(tmp_path / "good.mp4", 0.5, "libx264", "aac")
    (tmp_path / "plan.toml").write_text("clips = ['film.mp4', 'good.mp4']\nshuffle = false")
    with Experiment(tmp_path / "plan.toml", tmp_path / "study", eeg=FakeHeadset()) as run:
        page = new_page()
        page.goto(run.link)
        page.wait_for_selector("text=This browser cannot play every clip")
        (message,) = wait_until(lambda: [line for line in run.lines if "could not play" in line])
        assert "film.mp4 (no decodable audio)" in message
        assert "good.mp4" not in message
        assert not page.is_visible("#agree")
        run.get_overview(command="skip", trial=1)
        page.wait_for_selector("#agree")


@pytest.mark.parametrize("sound", [None, pytest.param("libopus", marks=pytest.mark.slow)])
def test_repeated_enter_skips_no_check(tmp_path, faces, new_page, screenshot, sound):
    plan = write_plan(tmp_path, 1, 0.3, sound=sound)
    camera = FakeCamera([image // 5 for image in faces["neutral"]])
    with Experiment(plan, tmp_path / "study", eeg=FakeHeadset(), video=camera) as run:
        experimenter_page, page = new_page(), new_page()
        experimenter_page.goto(f"{run.link}experimenter")
        page.clock.install()
        page.goto(run.link)
        page.locator("#agree").wait_for()
        page.clock.pause_at(time.time() + TIMEOUT_S)  # However slow the machine, no time passes.
        page.focus("#agree")
        page.keyboard.press("Enter")
        page.wait_for_selector("#check")
        assert page.is_disabled("#begin")
        page.keyboard.down("Enter")
        page.clock.resume()
        page.wait_for_selector("#begin:focus")
        for _ in range(3):
            page.keyboard.down("Enter")  # Auto-repeat: the key was not released.

        expected = ["Good contact", "Face too dark", "sound played" if sound else "No clip has"]
        for text in expected:
            experimenter_page.wait_for_selector(f"#checklist >> text={text}")
        camera.images = faces["neutral"]
        page.wait_for_selector("text=Face in view")
        screenshot(experimenter_page, "before")
        assert run.get_overview()["screen"] == "check"
        assert not list(tmp_path.rglob("run-*"))


def test_full_screen_exit_is_recorded_and_reversed(tmp_path, new_page, screenshot):
    plan = write_plan(tmp_path, 2, 0.3, settings="ratings = ['emotion']")
    with Experiment(plan, tmp_path / "study", eeg=FakeHeadset()) as run:
        driver = KeyboardParticipant(new_page(), run.link, screenshot)
        driver.page.evaluate("video.loop = true")
        driver.begin_session()
        wait_until(lambda: any("trial 1" in f.read_text() for f in tmp_path.rglob("*.vmrk")))
        driver.page.evaluate("document.exitFullscreen()")
        wait_until(lambda: "in a window" in next(tmp_path.rglob("*.vmrk")).read_text())
        driver.page.evaluate("video.loop = false")
        driver.submit_ratings(emotion=1)
        driver.advance_to("ready")
        driver.advance_to("rating")
        assert driver.page.evaluate("document.fullscreenElement !== null")
        driver.submit_ratings(emotion=1)
        assert run.result().trials["full_screen"].tolist() == [0, 1]


def test_every_participant_text_comes_from_plan(tmp_path, new_page, screenshot):
    texts = "".join(f"text.{name} = 'ж<b>{n} {{total}}'\n" for n, name in enumerate(DEFAULT_TEXTS))
    settings = f"title = 'ж'\nconsent = 'ж'\nlanguage = 'uk'\nemotions = ['joy', 'scared']\n{texts}"
    plan = write_plan(tmp_path, 2, 0.3, settings, sound="libopus")
    sources = {"eeg": FakeHeadset(), "video": FakeCamera()}
    with Experiment(plan, tmp_path / "study", **sources) as run:
        driver = KeyboardParticipant(new_page(), run.link, lambda *_: None)
        driver.page.evaluate(COLLECT_TEXT)
        driver.begin_session()
        driver.submit_ratings(valence=1, arousal="ArrowRight ArrowRight")
        assert driver.page.locator("#choices span").all_inner_texts() == ["joy", "scared"]
        driver.submit_ratings(emotion=2, intensity=3)
        driver.advance_to("rest", "blank", "cross", "clip", "rating")
        run.get_overview(command="stop")
        driver.advance_to("stopped")
        trials = run.result().trials

    page_text = driver.page.evaluate("[...seen].join(' ')")
    assert set(re.findall("[A-Za-z]+", page_text)) == {"b", "total", "joy", "scared"}
    assert driver.page.get_attribute("html", "lang") == "uk"
    assert trials[["arousal", "emotion", "intensity"]].values.tolist() == [[6, "fear", "strong"]]


def test_killed_run_and_declined_resume_report_recording_state(
    tmp_path, start_command, new_page, screenshot
):
    process, link = start_command()
    experimenter_page = new_page()
    experimenter_page.set_viewport_size({"width": 683, "height": 800})
    experimenter_page.goto(f"{link}experimenter")
    with connect_participant(link) as page:
        page.advance_to("rest")
        experimenter_page.wait_for_selector("text=valence: 1")
        experimenter_page.wait_for_selector("#recording .error")
        experimenter_page.wait_for_selector("#subject >> text=simulated sources")
        assert experimenter_page.evaluate("document.documentElement.scrollWidth") <= 683
        process.kill()
    experimenter_page.wait_for_selector("text=Stopped unexpectedly")
    screenshot(experimenter_page, "killed")
    assert experimenter_page.inner_text("#recording") == "Not recording"

    process, link = start_command()
    page = new_page()
    page.goto(link)
    page.click("#decline")
    page.wait_for_selector("text=Your earlier recordings are still stored")
    output = process.communicate(timeout=TIMEOUT_S)[0]
    assert "Nothing was recorded" not in output
    assert f"mienwave withdraw {tmp_path / 'study'} --subject s1" in output
    assert json.loads((tmp_path / "study/sub-s1/ses-1/session.json").read_text())["declined"]
