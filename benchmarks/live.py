"""Measure live recognition and recording: 800x600 at 25 frames/s, and 32 channels at 512 Hz.

    python benchmarks/live.py --minutes 20 [--video FACE.mp4]

The EEG is noise from a real LSL outlet in another process, with discovery confined to this machine.
The camera is a fake that loops frames from memory, so a webcam's own delay and the cost of
decoding its frames are not counted. The pages run in headless Chromium on the same cores.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import cv2
import mne
import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import mienwave
from mienwave.io.video.container import read_frame_times
from mienwave.io.video.frames import read_frames
from mienwave.io.video.image import to_bgr_image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import live_parts

SFREQ, FPS, SIZE = 512, 25, (800, 600)
CYCLE = 1000  # The first channel is a sample counter modulo this, which reveals lost samples.

RECORD_FRAME_TIMES = """() => {
  window.drawn = [];
  camera.addEventListener("frame", (event) => drawn.push([event.detail, performance.now() / 1000]));
}"""
BLOCK_MAIN_THREAD = (
    "setInterval(() => { for (const t = Date.now(); Date.now() < t + 900;); }, 1000)"
)


def send_eeg(channels):
    import pylsl

    info = pylsl.StreamInfo("benchmark", "EEG", len(channels), SFREQ, "float32", "benchmark")
    info.set_channel_labels(list(channels))
    outlet, start_time, rng = (
        pylsl.StreamOutlet(info),
        pylsl.local_clock(),
        np.random.default_rng(0),
    )
    for first in range(0, sys.maxsize, 16):
        chunk = rng.normal(0, 15, (16, len(channels))).astype(np.float32)
        chunk[:, 0] = np.arange(first, first + 16) % CYCLE / 10
        last = start_time + (first + 15) / SFREQ
        time.sleep(max(last - pylsl.local_clock(), 0))
        outlet.push_chunk(chunk, last)


def load_camera_frames(video):
    """Return 2 s of ``video``, forwards and then backwards, so that the loop has no cut."""
    frames = read_frames(video, stop=2.0)
    images = [cv2.resize(to_bgr_image(frame), SIZE) for _, _, frame in frames]
    return images + images[-2:0:-1]


def measure_cpu_load(seconds):
    wall, cpu = time.perf_counter(), time.process_time()
    time.sleep(seconds)
    return (time.process_time() - cpu) / (time.perf_counter() - wall)


def measure_page_offset(page):
    """Return ``perf_counter`` minus the page's clock, from the fastest round trip."""
    round_trips = []
    for _ in range(30):
        sent, page_time = time.perf_counter(), page.evaluate("performance.now() / 1000")
        round_trips.append((time.perf_counter() - sent, sent - page_time))
    # Dating the page's reading at the end of the round trip overestimates the latency.
    return sum(min(round_trips))


def measure_live(name, model, images, browser, seconds):
    camera = live_parts.FakeCamera(images, FPS)
    with mienwave.live(model, eeg="lsl:benchmark", video=camera, page=True) as session:
        time.sleep(3)
        headless_load = measure_cpu_load(seconds)
        page = browser.new_page()
        page.goto(session.link)
        page.wait_for_selector("#panels canvas")
        page.evaluate(RECORD_FRAME_TIMES)
        before = camera.count
        page_load = measure_cpu_load(seconds)
        captured_count, drawn = camera.count - before, np.array(page.evaluate("drawn"))
        delays = 1000 * (
            drawn[:, 1]
            + measure_page_offset(page)
            - session.acquisition.clock.to_timestamp(drawn[:, 0])
        )
        page.close()
    fused_fraction = (session.table()["used"][3:] == "both").mean()
    median, high = np.percentile(delays, [50, 95])
    print(
        f"live, {name} ({model.face_settings.detector}); "
        f"both signals in {fused_fraction:.0%} of predictions"
    )
    print(
        f"  recognition: {headless_load:.2f} cores (limit 0.5); with the page open {page_load:.2f}"
    )
    print(f"  frame drawn on the page after {median:.0f} ms, 95th percentile {high:.0f} (limit 50)")
    print(f"  frames drawn: {min(len(drawn) / captured_count, 1):.0%}")


def measure_recording(directory, images, browser, minutes):
    """Record trials of up to 30 s, with the experimenter's page open, then slow, then closed."""
    trials = max(round(minutes * 2), 3)
    plan = live_parts.write_plan(directory, clips=trials, seconds=0.1)
    camera, memory = live_parts.FakeCamera(images, FPS), []
    with (
        live_parts.Experiment(plan, directory / "study", eeg="lsl:benchmark", video=camera) as run,
        live_parts.connect_participant(run.link) as participant,
    ):
        experimenter_page = browser.new_page()
        experimenter_page.goto(f"{run.link}experimenter")
        wall, cpu = time.perf_counter(), time.process_time()
        for trial in range(trials):
            participant.advance_to("clip")
            if trial == trials // 3:
                experimenter_page.evaluate(BLOCK_MAIN_THREAD)
            elif trial == 2 * trials // 3:
                experimenter_page.close()
            participant.play_clip(60 * minutes / trials)
            memory.append(psutil.Process().memory_info().rss / 2**20)
        cores = (time.process_time() - cpu) / (time.perf_counter() - wall)
        participant.advance_to("done")
        row = run.result().trials.iloc[0]

    raw = mne.io.read_raw_brainvision(directory / "study" / row["eeg"], verbose="error")
    counts = (raw.get_data([0])[0] * 1e7).round()
    gaps, sequence_errors = (
        np.isnan(counts).sum(),
        (np.diff(counts[~np.isnan(counts)]) % CYCLE != 1).sum(),
    )
    times = read_frame_times(directory / "study" / row["video"])
    size = sum(file.stat().st_size for file in (directory / "study").rglob("run-*")) / 2**20
    print(f"recording, {raw.duration / 60:.1f} min: {cores:.2f} cores, {size:.0f} MB")
    print(f"  samples: {len(counts):,}; missing {gaps}, out of sequence {sequence_errors}")
    print(f"  frames: {len(times):,} of {round(times[-1] * FPS) + 1:,}")
    print(
        f"  memory after the first, middle and last trial: {memory[0]:.0f}, "
        f"{memory[trials // 2]:.0f}, {memory[-1]:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20, help="length of the recording")
    parser.add_argument("--seconds", type=float, default=30, help="length of each live measurement")
    parser.add_argument("--video", type=Path, help="a face to show; by default a simulated one")
    options = parser.parse_args()
    warnings.simplefilter("ignore", mienwave.DataWarning)
    with tempfile.TemporaryDirectory() as temporary_path, sync_playwright() as playwright:
        directory = Path(temporary_path)
        os.environ["LSLAPICFG"] = live_parts.confine_lsl(directory)
        os.environ["MIENWAVE_CACHE"] = str(directory / "cache")
        study = mienwave.simulate(
            directory / "simulated", subjects=1, trials=12, duration=4, channels=32, sfreq=SFREQ
        )
        models = {
            name: mienwave.train(study, recipe=name, jobs=1) for name in ("default", "huang2017")
        }
        images = load_camera_frames(options.video or study.trials[0].signals.video)
        channels = models["default"].about["channels"]
        sender = multiprocessing.get_context("spawn").Process(target=send_eeg, args=(channels,))
        sender.start()
        try:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=live_parts.CHROMIUM_FLAGS
            )
            live_parts.wait_until(lambda: "lsl:benchmark" in set(mienwave.devices()["source"]))
            for name, model in models.items():
                measure_live(name, model, images, browser, options.seconds)
            measure_recording(directory, images, browser, options.minutes)
        finally:
            sender.terminate()


if __name__ == "__main__":
    main()
