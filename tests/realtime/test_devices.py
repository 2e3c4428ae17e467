"""The real device code, against a pseudo-terminal, LSL outlets and BrainFlow's synthetic board."""

import itertools
import json
import os
import time
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from exports import make_thinkgear_packet
from live_parts import (
    TIMEOUT_S,
    get_issue_values,
    open_outlet,
    send_periodically,
    wait_until,
    write_clip,
)

import mienwave
from mienwave.acquisition import camera, lsl, thinkgear
from mienwave.acquisition.factory import create_eeg_source, create_video_source
from mienwave.acquisition.feeds import Acquisition
from mienwave.errors import DataWarning, InputError
from mienwave.io.eeg.boards import import_board_shim
from mienwave.recordings.eeg import open_eeg


@contextmanager
def run_feed(eeg=None, video=None, **options):
    acquisition = Acquisition(create_eeg_source(eeg, **options), create_video_source(video))
    (feed,) = acquisition.feeds.values()
    items = []
    feed.listeners.append(items.append)
    acquisition.start()
    try:
        yield feed, items
    finally:
        acquisition.close()
    acquisition.raise_if_failed()


def concatenate_samples(chunks):
    return np.concatenate([chunk.data for chunk in chunks], axis=1)


def wait_for_samples(chunks, count):
    wait_until(lambda: sum(chunk.data.shape[1] for chunk in chunks) >= count)


@contextmanager
def open_serial_port(link, stream, per_second):
    """Play bytes through a pseudo-terminal, which disappears on exit like an unplugged dongle."""
    tty = pytest.importorskip("tty", reason="pseudo-terminals need Unix")
    master, slave = os.openpty()
    tty.setraw(slave)
    os.set_blocking(master, False)
    link.symlink_to(os.ttyname(slave))
    written = 0

    def send(_, last, __):
        nonlocal written
        try:
            written += os.write(master, stream[written:last])
        except BlockingIOError:
            return

    try:
        with send_periodically(send, per_second):
            yield
    finally:
        link.unlink()
        os.close(master)
        os.close(slave)


def encode_raw_packets(values):
    return b"".join(
        make_thinkgear_packet(0x80, 2, *value.to_bytes(2, "big", signed=True)) for value in values
    )


def test_thinkgear_decodes_recorded_byte_stream(data, tmp_path):
    stream = (data / "formats/thinkgear-bytes/baseline.bytes").read_bytes()[: 4132 * 120]
    payloads = stream.split(b"\xaa\xaa\x04\x80\x02")[1:]
    expected = np.array([int.from_bytes(piece[:2], "big", signed=True) for piece in payloads])

    with (
        open_serial_port(tmp_path / "port", stream, 4132),
        run_feed(f"thinkgear:{tmp_path / 'port'}") as (feed, chunks),
    ):
        wait_for_samples(chunks, 1024)

    assert (feed.source.sfreq, feed.source.channels) == (512, ("Fp1",))
    steps = (concatenate_samples(chunks)[0, :1024] / 0.2197265625).round().astype(int)
    assert steps.tobytes() in expected.tobytes()


@pytest.mark.slow
def test_thinkgear_reconnects_after_disconnect(tmp_path):
    port = tmp_path / "port"
    first = open_serial_port(port, encode_raw_packets([100] * 512 * TIMEOUT_S), 4096)
    first.__enter__()
    with run_feed(f"thinkgear:{port}", rename="Fz") as (feed, chunks):
        wait_until(lambda: chunks)
        first.__exit__(None, None, None)
        wait_until(lambda: "cannot be opened" in feed.reason)
        assert feed.state == "lost"
        before, unplugged_until = len(chunks), feed.acquisition.clock.now()
        with open_serial_port(port, encode_raw_packets([-200] * 512 * TIMEOUT_S), 4096):
            wait_until(lambda: feed.state == "live")

    assert chunks[0].channels == ("Fz",)
    assert chunks[before - 1].stop < unplugged_until < chunks[before].start
    np.testing.assert_allclose(concatenate_samples(chunks[before:]), -43.9, atol=0.1)


class FakeDongle:
    """The MindWave's USB dongle: at 115,200 baud it reports standby until it is sent 0xC2."""

    def __init__(self):
        self.written, self.sent = [], 0

    def __call__(self, address, baudrate, **_):
        self.baudrate = baudrate
        return self

    def write(self, command):
        self.written.append((self.baudrate, command))
        self.start_time = time.perf_counter()

    def read(self, _):
        time.sleep(0.04)
        if self.baudrate != 115_200:
            return b"\x86\x98\xfe"  # Garbage at the wrong baud rate.
        if (115_200, b"\xc2") not in self.written:
            return make_thinkgear_packet(0xD4, 1, 0)
        status_packet = b"" if self.sent else make_thinkgear_packet(0xD0, 2, 0x05, 0x05)
        due_count = int((time.perf_counter() - self.start_time) * 512)
        count, self.sent = due_count - self.sent, due_count
        return status_packet + encode_raw_packets([100] * count)

    def close(self):
        pass


def test_dongle_baud_rate_is_detected_and_connect_is_sent(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("serial"), "Serial", dongle := FakeDongle())
    monkeypatch.setattr(thinkgear, "CONNECT_TIMEOUT_S", TIMEOUT_S)
    monkeypatch.setattr(thinkgear, "_BAUD_PROBE_S", 0.1)

    with run_feed("thinkgear:COM3") as (_, chunks):
        wait_for_samples(chunks, 128)

    np.testing.assert_allclose(concatenate_samples(chunks), 21.97, atol=0.01)
    assert dongle.written == [(115_200, b"\xc2")]


def test_port_without_a_headset_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(thinkgear, "CONNECT_TIMEOUT_S", 0.3)
    with (
        open_serial_port(tmp_path / "gps", b"$GPGGA,123519\r\n" * 999, 4096),
        pytest.raises(InputError, match="sends no raw ThinkGear samples"),
    ):
        mienwave.live(eeg=f"thinkgear:{tmp_path / 'gps'}")


@pytest.fixture
def name():
    return f"cap-{uuid.uuid4().hex[:8]}"


def test_lsl_sample_times_survive_packet_loss(name):
    with (
        open_outlet(name, skip=range(100, 112)) as origin,
        run_feed(f"lsl:{name}") as (feed, chunks),
    ):
        wait_for_samples(chunks, 500)

    assert (feed.source.sfreq, feed.source.channels) == (200, ("Fp1", "T7"))
    np.testing.assert_allclose(concatenate_samples(chunks)[1], 20)
    numbers = concatenate_samples(chunks)[0].round()
    assert set(np.diff(numbers)) == {1, 13}
    for chunk in chunks:
        true_times = feed.acquisition.clock.from_timestamp(
            origin["timestamp"] + chunk.data[0] / 200
        )
        np.testing.assert_allclose(
            chunk.start + np.arange(len(true_times)) / 200, true_times, atol=0.01
        )


def test_emotiv_interpolated_samples_are_nan_in_selected_channels(name):
    pylsl = pytest.importorskip("pylsl")
    labels = ["Timestamp", "Counter", "Interpolate", "AF3", "T7", "Pz", "HardwareMarker", "Markers"]
    info = pylsl.StreamInfo(name, "EEG", len(labels), 128, "double64", name)
    info.set_channel_labels(labels)
    stream = pylsl.StreamOutlet(info)

    def send(first, last, _):
        for n in range(first, last):
            stream.push_sample([1.7e9, n % 128, n % 8 == 0, n % 8, 4100, 4200, 0, 0])

    with send_periodically(send, 128), run_feed(f"lsl:{name}", channels="pz,AF3") as (feed, chunks):
        wait_for_samples(chunks, 64)

    pz, af3 = concatenate_samples(chunks)
    assert feed.source.channels == ("Pz", "AF3")
    assert set(af3[np.isfinite(af3)]) == {1, 2, 3, 4, 5, 6, 7}
    assert np.isnan(pz).mean() == pytest.approx(1 / 8, abs=0.03)
    assert set(pz[np.isfinite(pz)]) == {4200}


def test_lsl_unix_timestamps_are_replaced_by_arrival_times(name):
    with (
        open_outlet(name, offset=1.7e9),
        pytest.warns(
            DataWarning,
        ) as caught,
        run_feed(f"lsl:{name}") as (feed, chunks),
    ):
        wait_for_samples(chunks, 200)

    (issue,) = (warning.message.args[0] for warning in caught)
    assert issue.code == "lsl_clock_mismatch"
    assert issue.values["offset_s"] == pytest.approx(1.7e9, rel=1e-6)
    assert 0 <= chunks[0].start < chunks[-1].stop < feed.acquisition.clock.now() + 0.1


def test_lsl_reconnects_only_to_same_stream(name, monkeypatch):
    first = open_outlet(name)
    first.__enter__()
    with run_feed(f"lsl:{name}") as (feed, chunks):
        wait_until(lambda: chunks)
        with monkeypatch.context() as patch, open_outlet(name, source_id="a neighbour"):
            patch.setattr(lsl, "CONNECT_TIMEOUT_S", 0)
            first.__exit__(None, None, None)
            wait_until(
                lambda: f"not among the streams with a regular rate (lsl:{name}" in feed.reason
            )
        before = len(chunks)
        assert feed.state == "lost"
        with open_outlet(name):
            wait_until(lambda: feed.state == "live")

    assert chunks[before].start > chunks[before - 1].stop + 1


def test_duplicate_lsl_names_are_listed_by_id_and_ambiguous(name, cli):
    with open_outlet(name, f"{name}-a"), open_outlet(name, f"{name}-b"):

        def has_both_streams():
            sources = {item["source"] for item in json.loads(cli("devices", "--json").out)}
            return {f"lsl:{name}-a", f"lsl:{name}-b", "brainflow:synthetic"} <= sources

        wait_until(has_both_streams)
        with pytest.raises(InputError, match=f"lsl:{name}-. and lsl:{name}-."):
            mienwave.live(eeg=f"lsl:{name}")


def test_synthetic_board_delivers_sine_waves():
    pytest.importorskip("brainflow")
    with run_feed("BrainFlow:Synthetic Board") as (feed, chunks):
        wait_for_samples(chunks, 500)

    assert (feed.source.sfreq, feed.source.channels[:3]) == (250, ("Fz", "C3", "Cz"))
    assert feed.source.simulated
    # Its nth channel is a sine of 5n Hz.
    spectra = np.abs(np.fft.rfft(concatenate_samples(chunks)[:3, :500]))[:, 1:]
    np.testing.assert_allclose((spectra.argmax(axis=1) + 1) / 2, [5, 10, 15], atol=0.5)


def test_board_counter_gaps_become_nan(monkeypatch):
    pytest.importorskip("brainflow")
    board = create_eeg_source("brainflow:-1")
    board.open()
    received = np.ones((32, 4))
    received[0] = [253, 254, 1, 2]
    monkeypatch.setattr(board._board, "get_board_data", lambda: received)
    monkeypatch.setattr(board._board, "get_board_data_count", lambda: 4)
    data, _ = board.pull_chunk()
    board.close()

    np.testing.assert_array_equal(data[0], [1, 1, np.nan, np.nan, 1, 1])


@pytest.fixture
def set_board_value(monkeypatch):
    """Make BrainFlow describe boards as it does, but deliver ``value`` on every row."""
    pytest.importorskip("brainflow")
    shim = import_board_shim("A test").BoardShim

    def set_value(value):
        def data(board):
            rows = np.full((shim.get_num_rows(board.board_id), 10), value)
            rows[0] = (np.arange(10) + 10 * next(reads)) % 256
            return rows

        reads = itertools.count()
        for method in ("prepare_session", "start_stream", "is_prepared"):
            monkeypatch.setattr(shim, method, lambda *_: None)
        monkeypatch.setattr(shim, "get_board_data_count", lambda _: 10)
        monkeypatch.setattr(shim, "get_board_data", data)

    return set_value


@pytest.mark.parametrize(
    ("board", "unit", "sent"), [("ant_neuro_ee_411", None, 25e-6), ("muse_2", "mV", 0.025)]
)
def test_board_values_are_scaled_to_microvolts(set_board_value, board, unit, sent):
    set_board_value(sent)
    with run_feed(f"brainflow:{board}", unit=unit) as (_, chunks):
        wait_until(lambda: chunks)

    np.testing.assert_allclose(concatenate_samples(chunks), 25, rtol=1e-5)


def test_cyton_channel_names_match_its_files(set_board_value, tmp_path):
    set_board_value(10.0)
    rows = np.random.default_rng(0).normal(0, 20, (500, 24))
    rows[:, 0], rows[:, 22], rows[:, 23] = np.arange(500) % 256, 1.7e9 + np.arange(500) / 250, 0
    np.savetxt(tmp_path / "cyton.csv", rows, "%.6f", "\t")
    board = create_eeg_source("brainflow:cyton")

    with pytest.warns(DataWarning) as caught:
        board.open()

    assert get_issue_values(caught, "board_montage_unknown") == {
        "source": "brainflow:cyton",
        "default_names": "Fp1,Fp2,C3,C4,P7,P8,O1,O2",
    }
    assert board.channels == open_eeg(tmp_path / "cyton.csv", board="cyton").channels
    assert board.channels[:2] == ("EEG 1", "EEG 2")


@pytest.mark.parametrize(
    ("backend", "blocking_call"), [(cv2.CAP_DSHOW, "retrieve"), (cv2.CAP_V4L2, "grab")]
)
def test_frame_is_timestamped_on_arrival(monkeypatch, backend, blocking_call):
    """DirectShow waits for the frame in ``retrieve``. Others wait in ``grab``, and then decode."""
    image, now, arrivals = np.zeros((8, 8, 3), np.uint8), [0.0], []

    def step(name, result):
        now[0] += 0.04 if name == blocking_call else 0.003
        if name == blocking_call:
            arrivals.append(now[0])
        return result

    capture = SimpleNamespace(set=lambda *_: None, read=lambda: (True, image))
    capture.grab = lambda: step("grab", True)
    capture.retrieve = lambda: step("retrieve", (True, image))
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture)
    monkeypatch.setattr(camera, "list_cameras", dict)
    monkeypatch.setattr(camera, "_BACKEND", backend)
    monkeypatch.setattr(camera, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    webcam = camera.Camera(0)
    webcam.open()

    frames = [webcam.read(SimpleNamespace(from_timestamp=float))[0] for _ in range(3)]

    assert [frame.time for frame in frames] == arrivals


def test_camera_does_not_reconnect_to_reassigned_index(tmp_path, monkeypatch):
    """OpenCV reads a short file in place of the camera, so that it disconnects repeatedly."""
    clip, capture = write_clip(tmp_path / "camera.webm"), cv2.VideoCapture
    cameras = {0: "Webcam", 1: "Built-in"}
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture(str(clip)))
    monkeypatch.setattr(camera, "list_cameras", cameras.copy)

    with run_feed(video="camera:0") as (feed, frames):
        wait_until(lambda: frames)
        cameras.update({0: cameras.pop(1)})
        wait_until(lambda: "connected cameras has changed" in feed.reason)
        count = len(frames)
        cameras.update({0: "Webcam", 1: "Built-in"})
        wait_until(lambda: len(frames) > count)

    assert (frames[0].colour.shape, frames[0].grey.shape) == ((90, 160, 3), (90, 160))
    assert (np.diff([frame.time for frame in frames]) > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--eeg", "muse"], "muse is neither a file nor a device"),
        (["--eeg", "thinkgear"], "thinkgear:COM4"),
        (["--eeg", "brainflow:cytom"], "Did you mean 'cyton'"),
        (["--eeg", "brainflow:synthetic,serial=1"], "Unknown setting 'serial'"),
        (["--eeg", "brainflow:synthetic,timeout=soon"], "timeout must be a number"),
        (["--eeg", "brainflow:synthetic", "--rename", "Fz"], "has 16 electrodes"),
        (["--eeg", "brainflow:synthetic", "--channels", "Fz,Fp1"], "use rename"),
        (["--eeg", "brainflow:synthetic", "--unit", "ohm"], "Unknown unit 'ohm'"),
        (["--eeg", "brainflow:synthetic", "--sfreq", "100"], "Omit --sfreq"),
        (["--video", "camera:front"], "neither a file nor a device"),
    ],
)
def test_invalid_source_is_reported(cli, options, message):
    run = cli("live", "--no-browser", *options)

    assert run.status == 2
    assert message in run.err
