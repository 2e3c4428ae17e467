"""The complete experiment in each browser, by keyboard, with autoplay blocked."""

import browsers
import pytest
from live_parts import Experiment, FakeCamera, FakeHeadset, wait_until, write_clip

EMOTIONS = ["happiness", "neutral", "sadness", "fear"]

# Record each clip's peak audio level, and count the synthesised sounds that ended.
MONITOR_AUDIO = """(() => {
  Object.assign(window, { levels: {}, sounds: 0 });
  const { start } = AudioBufferSourceNode.prototype;
  AudioBufferSourceNode.prototype.start = function () {
    this.addEventListener("ended", () => sounds++);
    start.call(this);
    if (window.meter) return;
    window.meter = new AnalyserNode(this.context);
    this.context.createMediaElementSource(video).connect(meter).connect(this.context.destination);
    const samples = new Float32Array(meter.fftSize);
    setInterval(() => {
      meter.getFloatTimeDomainData(samples);
      if (!video.paused) levels[video.src] = Math.max(levels[video.src] ?? 0, ...samples);
    }, 20);
  };
})()"""
# The delay lets the user gesture expire that WebKit's driver attaches to a script.
PLAY_WITHOUT_GESTURE = """new Promise((resolve) => setTimeout(resolve, 1500))
  .then(() => Object.assign(document.createElement("video"), { src: "clips/0?unasked" }).play())
  .then(() => "played", (error) => error.name)"""


@pytest.mark.filterwarnings("ignore::mienwave.DataWarning")
@pytest.mark.parametrize(
    "name", ["chromium", "firefox", pytest.param("webkit", marks=pytest.mark.slow)]
)
def test_experiment_with_sound_runs_by_keyboard(tmp_path, tmp_path_factory, models, faces, name):
    write_clip(tmp_path / "a.mp4", 1.5, "libx264", "aac")
    write_clip(tmp_path / "b.webm", 1.5, "libvpx", "libopus")
    plan = tmp_path / "plan.toml"
    plan.write_text(
        "clips = ['a.mp4', 'b.webm']\nratings = ['valence', 'emotion']\n"
        "timing = {blank = 0.1, cross = 0.1, applause = 0.3, rest = 0.1}"
    )
    sources = {"eeg": FakeHeadset(), "video": FakeCamera(faces["happiness"], fps=5)}

    with (
        getattr(browsers, f"launch_{name}")(tmp_path_factory.mktemp("profile")) as browser,
        Experiment(plan, tmp_path / "study", model=models["default"], **sources) as run,
    ):

        def advance_to(selector):
            """Confirm the ready screens that a source timeout on a loaded machine can cause."""
            while True:
                query = f"document.querySelector('{selector}, #continue:focus')"
                if wait_until(lambda: browser.run(f"{query}?.localName")) != "button":  # noqa: B023
                    return
                browser.press("Enter")

        def press_button(button):
            wait_until(lambda: browser.run("document.activeElement.id") == button)
            browser.press("Enter")

        browser.open(run.link)
        advance_to("#consent:not([hidden])")
        assert browser.run(PLAY_WITHOUT_GESTURE) == "NotAllowedError"
        browser.run(MONITOR_AUDIO)
        browser.press("Tab")
        for button in ("agree", "sound", "begin"):
            press_button(button)
        for offset in (0, 1):
            wait_until(lambda: run.get_overview()["screen"] in ("rating", "ready", "paused"))
            assert run.get_overview()["issues"] == []
            advance_to("[data-scale=valence]")
            browser.press("7")
            browser.press("Enter")
            advance_to("[data-scale=emotion]")
            prediction = run.get_overview()["predictions"]["fused"]
            browser.press(str((EMOTIONS.index(prediction) + offset) % 4 + 1))
            browser.press("Enter")
            advance_to('[data-scale=""]')
        advance_to("[data-screen=done], [data-screen=review]")
        peak_levels = browser.run("Object.values(levels)")
        wait_until(lambda: browser.run("sounds") == 2)  # The test sound, and one applause.

    session = run.result()
    assert (session.ending, session.accuracy["fused"]) == ("done", 0.5)
    markers = (tmp_path / "study/sub-s1/ses-1/run-01.vmrk").read_text().split("clip end")[1:]
    assert ["applause" in trial for trial in markers] == [True, False]
    assert session.trials["valence"].tolist() == [7, 7]
    assert peak_levels == pytest.approx([0.3, 0.3], abs=0.15)
