"""Three browsers behind ``open``, ``press`` and ``run``, each with autoplay blocked.

Playwright's scripts count as user gestures, and it drives only its own builds of Firefox and
WebKit, so each browser is controlled through its native protocol.
"""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from live_parts import CHROMIUM_FLAGS, TIMEOUT_S, wait_until
from websockets.sync.client import connect

_WEBDRIVER_KEYS = {"Tab": "\ue004", "Enter": "\ue006"}
_FIREFOX_SETTINGS = {
    "media.autoplay.default": 5,  # "Block Audio and Video", until a user gesture.
    "network.dns.disabled": True,  # Nothing but 127.0.0.1 can be reached.
    "network.proxy.type": 0,
}


def find_executable(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"no {names[0]}")


def _build_key_actions(key):
    value = _WEBDRIVER_KEYS.get(key, key)
    steps = [{"type": step, "value": value} for step in ("keyDown", "keyUp")]
    return [{"type": "key", "id": "keyboard", "actions": steps}]


@contextmanager
def _run_process(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def _start_null_audio_sink():
    """Yield an environment with a null audio output. Only Chromium has a built-in one."""
    server = find_executable("pulseaudio")
    with tempfile.TemporaryDirectory() as directory:  # A socket's path must be short.
        address = Path(directory, "socket")
        modules = ["null-sink", f"native-protocol-unix auth-anonymous=1 socket={address}"]
        command = [server, "-n", "--exit-idle-time=-1", "--use-pid-file=no"]
        command += [f"--load=module-{module}" for module in modules]
        with _run_process(*command, env={"HOME": directory}, stderr=subprocess.DEVNULL):
            wait_until(address.exists)
            yield os.environ | {"PULSE_SERVER": f"unix:{address}"}


@contextmanager
def launch_chromium(_):
    executable = find_executable("chromium", "chromium-browser")
    # Under this policy, as in Safari, each element requires its own user gesture.
    flags = [*CHROMIUM_FLAGS, "--autoplay-policy=user-gesture-required"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable, args=flags).new_page()
        devtools = page.context.new_cdp_session(page)

        def run(script):
            parameters = {"expression": script, "returnByValue": True, "awaitPromise": True}
            return devtools.send("Runtime.evaluate", parameters)["result"].get("value")

        yield SimpleNamespace(open=page.goto, press=page.keyboard.press, run=run)


@contextmanager
def launch_firefox(directory):
    executable, log = find_executable("firefox", "firefox-esr"), directory / "firefox.log"
    lines = (f'user_pref("{k}", {json.dumps(v)});\n' for k, v in _FIREFOX_SETTINGS.items())
    (directory / "user.js").write_text("".join(lines))
    command = [executable, "--headless", "--profile", directory, "--remote-debugging-port", "0"]
    with ExitStack() as stack:
        environment, errors = map(stack.enter_context, (_start_null_audio_sink(), log.open("w")))
        stack.enter_context(_run_process(*command, env=environment, stderr=errors))
        address = wait_until(lambda: re.search(r"ws://127\.0\.0\.1:\d+", log.read_text()))[0]
        bidi = stack.enter_context(
            connect(f"{address}/session", proxy=None, open_timeout=TIMEOUT_S)
        )
        request_ids = itertools.count(1)

        def send_command(method, **parameters):
            bidi.send(json.dumps({"id": next(request_ids), "method": method, "params": parameters}))
            reply = json.loads(bidi.recv(TIMEOUT_S))
            assert reply["type"] == "success", reply
            return reply["result"]

        def run(script):
            parameters = {"expression": f"Promise.resolve({script}).then(JSON.stringify)"}
            result = send_command("script.evaluate", target=tab, awaitPromise=True, **parameters)[
                "result"
            ]
            return json.loads(result.get("value", "null"))

        send_command("session.new", capabilities={})
        tab = {"context": send_command("browsingContext.create", type="tab")["context"]}
        yield SimpleNamespace(
            open=lambda url: send_command(
                "browsingContext.navigate", url=url, screen_s="complete", **tab
            ),
            press=lambda key: send_command(
                "input.performActions", actions=_build_key_actions(key), **tab
            ),
            run=run,
        )


@contextmanager
def launch_webkit(_):
    """WebKitGTK, which shares its engine and autoplay rules with Safari, but not its decoders."""
    driver, xvfb = find_executable("WebKitWebDriver"), find_executable("Xvfb")
    binary = next(Path("/usr/lib").glob("*/webkit2gtk-*/MiniBrowser"), None) or find_executable(
        "MiniBrowser"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with ExitStack() as stack:
        display = _run_process(xvfb, "-displayfd", "1", "-nolisten", "tcp", stdout=subprocess.PIPE)
        number = stack.enter_context(display).stdout.readline().strip()
        environment = stack.enter_context(_start_null_audio_sink()) | {"DISPLAY": f":{number}"}
        stack.enter_context(_run_process(driver, f"--port={port}", env=environment))
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=TIMEOUT_S, trust_env=False
        )
        stack.enter_context(client)

        def get_status():
            with suppress(httpx.ConnectError):
                return client.get("/status")

        def send_command(path, **body):
            reply = client.post(path, json=body)
            assert reply.is_success, reply.text
            return reply.json()["value"]

        wait_until(get_status)
        options = {"binary": str(binary), "args": ["--automation", "--autoplay-policy=deny"]}
        capabilities = {"alwaysMatch": {"webkitgtk:browserOptions": options}}
        session = f"/session/{send_command('/session', capabilities=capabilities)['sessionId']}"
        stack.callback(client.delete, session)
        yield SimpleNamespace(
            open=lambda url: send_command(f"{session}/url", url=url),
            press=lambda key: send_command(f"{session}/actions", actions=_build_key_actions(key)),
            run=lambda script: send_command(
                f"{session}/execute/sync", script=f"return {script}", args=[]
            ),
        )
