import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mienwave.errors import DataWarning, InputError
from mienwave.face import yunet_file
from mienwave.face.detection import resolve_detector
from mienwave.face.yunet_file import FILE_NAME, WeightsUnavailableError, load_yunet_weights

WEIGHTS = b"fake weights"


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requested_paths.append(self.path)
        self.send_response(hub.status)
        self.end_headers()
        hub.may_respond.wait()
        self.wfile.write(hub.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requested_paths, server.status, server.content = [], 200, WEIGHTS
        server.may_respond = threading.Event()
        server.may_respond.set()
        monkeypatch.setattr(yunet_file, "SHA256", hashlib.sha256(WEIGHTS).hexdigest())
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("MIENWAVE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_respond.set()
        server.shutdown()


def test_weights_are_downloaded_once(hub):
    assert [resolve_detector("auto"), resolve_detector("yunet")] == ["yunet", "yunet"]
    assert hub.requested_paths == [f"/opencv/face_detection_yunet/resolve/main/{FILE_NAME}"]


def test_corrupt_cache_is_replaced(hub, tmp_path):
    load_yunet_weights()
    (tmp_path / "cache" / "models" / FILE_NAME).write_bytes(WEIGHTS[:5])
    assert (load_yunet_weights(), len(hub.requested_paths)) == (WEIGHTS, 2)


def test_offline_mode_skips_download_and_falls_back_to_haar(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.warns(DataWarning, match="HF_HUB_OFFLINE") as caught:
        assert resolve_detector("auto") == "haar"
    assert caught[0].message.args[0].code == "yunet_unavailable"
    with pytest.raises(InputError, match="MIENWAVE_MODELS"):
        resolve_detector("yunet")
    assert not hub.requested_paths


@pytest.mark.parametrize(
    ("status", "content", "cause"),
    [(404, b"", "HTTP Error 404"), (200, b"<html>Log in</html>", "another file")],
)
def test_failed_download_reports_cause_and_retries_after_a_day(
    hub, tmp_path, status, content, cause
):
    hub.status, hub.content = status, content
    for _ in range(2):
        with pytest.warns(DataWarning, match=cause):
            assert resolve_detector("auto") == "haar"
    assert len(hub.requested_paths) == 1
    with pytest.raises(InputError, match=cause):
        resolve_detector("yunet")
    assert len(hub.requested_paths) == 2
    (failure_marker,) = (tmp_path / "cache" / "models").iterdir()
    os.utime(failure_marker, (0, 0))
    hub.status, hub.content = 200, WEIGHTS
    assert load_yunet_weights() == WEIGHTS


def test_stalled_download_times_out(hub, monkeypatch):
    hub.may_respond.clear()
    monkeypatch.setattr(yunet_file, "TIMEOUT_S", 0.1)
    with pytest.raises(WeightsUnavailableError, match="no file within"):
        load_yunet_weights()


def test_models_directory_takes_precedence_and_is_verified(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("MIENWAVE_MODELS", str(tmp_path))
    (tmp_path / FILE_NAME).write_bytes(WEIGHTS)
    assert (load_yunet_weights(), hub.requested_paths) == (WEIGHTS, [])
    (tmp_path / FILE_NAME).write_bytes(b"version https://git-lfs")
    with pytest.raises(InputError, match="checksum"):
        load_yunet_weights()


def test_unwritable_cache_error_names_variable(hub, tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    with pytest.raises(InputError, match="MIENWAVE_CACHE"):
        load_yunet_weights()


def test_unknown_detector_is_rejected():
    with pytest.raises(InputError, match="Did you mean 'haar'"):
        resolve_detector("har")
