"""Fake devices, clips and a running experiment, for real-time tests and benchmarks."""

import json
import queue
import threading
import time
import uuid
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import av
import cv2
import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

import mienwave
from mienwave.acquisition.source import Frame, Headset, Source
from mienwave.errors import InputError
from mienwave.issues import Issue

TIMEOUT_S = 90  # Only a failing test waits this long.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def confine_lsl(directory):
    """Write a configuration that keeps LSL's discovery on this machine, for $LSLAPICFG."""
    file = directory / "lsl_api.cfg"
    file.write_text(
        "[ports]\nIPv6 = disable\n"
        "[multicast]\nResolveScope = machine\nListenAddress = 127.0.0.1\n"
        f"[lab]\nKnownPeers = {{127.0.0.1}}\nSessionID = mienwave-{uuid.uuid4().hex}\n"
        "[log]\nlevel = -3\n"
    )
    return str(file)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition timed out"
        time.sleep(0.02)
    return value


def get_issue_values(caught_warnings, code):
    """Return the values of the only issue with ``code`` among the recorded warnings."""
    arguments = (warning.message.args[0] for warning in caught_warnings)
    (issue,) = (item for item in arguments if isinstance(item, Issue) and item.code == code)
    return issue.values


class Disconnectable:
    connected = True

    def check_connection(self):
        if not self.connected:
            raise InputError("it is unplugged")


class FakeHeadset(Disconnectable, Headset):
    """Noise on two electrodes, buffered for a late reader."""

    name = "headset"
    microvolts = 15

    def open(self):
        self.check_connection()
        self.configure_channels(128.0, ("Fz", "Cz"))
        self.start_time, self.sent = time.perf_counter(), 0

    def pull_chunk(self):
        time.sleep(0.04)
        self.check_connection()
        due_count = int((time.perf_counter() - self.start_time) * self.sfreq)
        indices, self.sent = np.arange(self.sent, due_count), due_count
        noise = np.random.default_rng(due_count).normal(0, self.microvolts, (2, len(indices)))
        return noise, self.start_time + indices / self.sfreq


class FakeCamera(Disconnectable, Source):
    """Cycles through ``images``. Like a webcam, it drops frames for a late reader."""

    name = "camera"

    def __init__(self, images=None, fps=10):
        self.images = images or [np.full((96, 128, 3), 90, np.uint8)]
        self.fps, self.count = fps, 0

    def open(self):
        self.check_connection()

    def read(self, clock):
        time.sleep(1 / self.fps - time.perf_counter() % (1 / self.fps))
        self.check_connection()
        time_s, self.count = clock.now(), self.count + 1
        image = self.images[self.count % len(self.images)].copy()
        return [Frame(time_s, image, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))]


@contextmanager
def send_periodically(send, rate):
    """Call ``send(first, last, start_time)`` with the index range of the items that are due."""
    stop = threading.Event()

    def run():
        start_time, sent = time.perf_counter(), 0
        while not stop.wait(0.02):
            due_count = int((time.perf_counter() - start_time) * rate)
            if due_count > sent:
                send(sent, due_count, start_time)
            sent = due_count

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def open_outlet(name, source_id="one", offset=0.0, skip=range(0), noise=False):
    """Send a real LSL stream at 200 Hz, in mV. Its first channel counts samples, or is noise."""
    import pylsl

    info = pylsl.StreamInfo(name, "EEG", 3, 200, "float32", source_id)
    info.set_channel_labels(["FP1", "T3", "Right AUX"])
    info.set_channel_units("millivolts")
    outlets = [pylsl.StreamOutlet(info)]
    assert outlets[0].get_info().session_id().startswith("mienwave-"), "LSL is not confined"
    shift = max(pylsl.local_clock() - time.perf_counter() for _ in range(9)) + offset
    origin, random = {}, np.random.default_rng(0)

    def send(first, last, start_time):
        origin["timestamp"] = start_time
        for index in (index for index in range(first, last) if index % 200 not in skip):
            values = random.normal(0, 0.015, 3) if noise else [index / 1000, 0.02, 7]
            outlets[0].push_sample(values, start_time + shift + index / 200)

    with send_periodically(send, 200):
        yield origin
    outlets.clear()


def read_images(path):
    with av.open(str(path)) as video:
        return [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]


def write_clip(path, seconds=1.0, codec="libvpx", sound=None, **muxer):
    """Write drifting colours at 10 fps, with a tone in the codec ``sound``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    y, x = np.mgrid[:90, :160]
    with av.open(str(path), "w", options=muxer) as clip:
        stream = clip.add_stream(codec, 10, width=160, height=90)
        # The threads of libvpx spin, and stall beside a busy browser.
        stream.codec_context.thread_count = 1
        track = sound and clip.add_stream(sound, 48_000, layout="mono")
        for index in range(round(seconds * 10)):
            image = np.dstack([x + index % 90, 2 * y, 200 - x]).astype(np.uint8)
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
            if track:
                tone = 0.3 * np.sin(2 * np.pi * 440 * np.arange(4800, dtype=np.float32) / 48_000)
                frame = av.AudioFrame.from_ndarray(tone[None], format="fltp", layout="mono")
                frame.sample_rate, frame.pts = 48_000, 4800 * index
                clip.mux(track.encode(frame))
        clip.mux(stream.encode())
        if track:
            clip.mux(track.encode())
    return path


def write_plan(directory, clips=3, seconds=1.0, settings="", screen_s=0.1, sound=None):
    files = [write_clip(directory / f"clips/{n}.webm", seconds, sound=sound) for n in range(clips)]
    file = directory / "plan.toml"
    file.write_text(
        f"clips = {json.dumps([f'clips/{item.name}' for item in files])}\n{settings}\n"
        f"[timing]\nblank = {screen_s}\ncross = {screen_s}\nrest = {screen_s}\n"
        f"applause = {max(screen_s, 0.5)}\n",
        encoding="utf-8",
    )
    return file


def open_socket(link, name, **options):
    address = f"{link.replace('http', 'ws', 1)}socket/{name}"
    return connect(address, proxy=None, open_timeout=TIMEOUT_S, max_size=None, **options)


def send_request(link, name, **request):
    with open_socket(link, name) as socket:
        socket.send(json.dumps(request))
        reply = socket.recv(TIMEOUT_S)
    return json.loads(reply) if isinstance(reply, str) else reply


class Experiment:
    """Runs ``mienwave.experiment`` in a thread, collecting its messages in ``lines``."""

    def __init__(self, plan, study, subject="s1", **options):
        lines, self._outcome = queue.Queue(), Future()
        self.lines = lines.queue
        options |= {"output": study, "subject": subject, "browser": False, "detector": "haar"}

        def run():
            try:
                self._outcome.set_result(mienwave.experiment(plan, announce=lines.put, **options))
            except BaseException as error:
                self._outcome.set_exception(error)
                lines.put(None)

        threading.Thread(target=run, daemon=True).start()
        if lines.get(timeout=TIMEOUT_S) is None:
            self.result()
        self.link = lines.get().split()[-1]

    def result(self):
        """Wait for the end, finishing a review that signal loss on a loaded machine may cause."""

        def is_finished():
            if not self._outcome.done() and any(
                "Still recording" in item for item in [*self.lines]
            ):
                with suppress(OSError, WebSocketException):
                    self.get_overview(command="finish")
            return self._outcome.done()

        wait_until(is_finished)
        return self._outcome.result(TIMEOUT_S)

    def get_overview(self, **command):
        return send_request(self.link, "overview", **command)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if not self._outcome.done():
            with suppress(OSError, WebSocketException):  # It may be ending by itself.
                self.get_overview(command="stop")
            self._outcome.exception(TIMEOUT_S)


class Participant:
    """A client of the participant's socket, without a browser."""

    def __init__(self, link, socket):
        self.link, self.socket, self.screen = link, socket, {}

    def advance_to(self, *screens):
        """Advance to one of ``screens``, confirming prompts and selecting the first rating."""
        while True:
            self.screen = json.loads(self.socket.recv(TIMEOUT_S))
            name = self.screen["screen"]
            if name in screens:
                return name
            assert name not in ("done", "stopped"), f"{name} came before {screens}"
            if name in ("consent", "check", "ready"):
                self.send_event("response", True)
            elif name == "rating":
                self.send_event("response", self.screen["choices"][0])
            elif name == "clip":
                self.play_clip()
            elif name == "review":  # A fake device can lose frames on a loaded machine.
                send_request(self.link, "overview", command="finish")

    def send_event(self, event, value):
        self.socket.send(json.dumps({"id": self.screen["id"], "event": event, "value": value}))

    def get_server_time(self):
        self.socket.send(json.dumps({"ping": 0}))
        return json.loads(self.socket.recv(TIMEOUT_S)).get("timestamp")

    def play_clip(self, seconds=0.3):
        self.send_event("shown", self.get_server_time())
        time.sleep(seconds)
        self.send_event("ended", self.get_server_time())


@contextmanager
def connect_participant(link):
    with open_socket(link, "participant") as socket:
        yield Participant(link, socket)
