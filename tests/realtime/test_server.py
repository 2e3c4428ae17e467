"""The access checks, on a server that the tests start."""

import http.client
from urllib.parse import urlsplit

import pytest
from live_parts import TIMEOUT_S, open_socket, send_request
from websockets.exceptions import InvalidStatus

from mienwave.errors import InputError
from mienwave.realtime.server import RequestHandler, Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    (directory / "clip.webm").write_bytes(b"0123456789")
    (directory / "private.txt").write_text("private")
    instance = Server({"": "live.html"}, {"echo": RequestHandler(dict)}, [directory / "clip.webm"])
    yield instance
    instance.close()


def send_get(server, path, **headers):
    """Send the path as it is written, with TOKEN filled in."""
    link = urlsplit(server.link)
    connection = http.client.HTTPConnection(link.netloc, timeout=TIMEOUT_S)
    connection.request("GET", path.replace("TOKEN", link.path.strip("/")), headers=headers)
    with connection.getresponse() as response:
        response.body = response.read()
    connection.close()
    return response


def test_link_serves_page_scripts_and_clips(server):
    assert server.link.startswith("http://127.0.0.1:")
    page = send_get(server, "/TOKEN/")
    assert b"mienwave live" in page.body
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    assert send_get(server, "/TOKEN/live.js").headers["Content-Type"].startswith("text/javascript")
    assert send_get(server, "/TOKEN/clips/0", Range="bytes=2-4").body == b"234"
    assert send_request(server.link, "echo", word="hello") == {"word": "hello"}


@pytest.mark.parametrize("path", ["/", "/live.js", "/clips/0", "/wrong/", "/TOKENx/", "/%C3%A9/"])
def test_request_without_token_is_forbidden(server, path):
    assert send_get(server, path).status == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test"},
        {"Host": "127.0.0.1:1"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_foreign_host_or_origin_is_rejected(server, headers):
    assert send_get(server, "/TOKEN/", **headers).status == 403
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "AAAAAAAAAAAAAAAAAAAAAA=="
    assert send_get(server, "/TOKEN/socket/echo", **upgrade).status == 101
    assert send_get(server, "/TOKEN/socket/echo", **upgrade, **headers).status == 403


def test_socket_requires_token(server):
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(f"http://{urlsplit(server.link).netloc}/", "echo").close()


@pytest.mark.parametrize(
    "path",
    [
        "clips/1",
        "clips/-1",
        "clips/private.txt",
        "clips/0/../private.txt",
        "clips/..%2Fprivate.txt",
        "../server.py",
        "%2e%2e/server.py",
        "participant.html",
        "docs",
        "openapi.json",
    ],
)
def test_nothing_but_the_pages_and_clips_is_served(server, path):
    assert send_get(server, f"/TOKEN/{path}").status == 404


def test_port_in_use_is_reported(server):
    with pytest.raises(InputError, match="Cannot listen on port"):
        Server({}, {}, port=urlsplit(server.link).port)
