"""The channel to the participant's page: sends screens and receives responses."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

Screen = dict[str, Any]

# A page disconnect during one of these screens interrupts the trial.
_TRIAL_SCREENS = ("blank", "cross", "clip")


class RunStoppedError(Exception):
    """The experimenter ended the run."""


class TrialInterruptedError(Exception):
    """The trial is invalid and must be repeated. The message is the cause."""


class UnplayableClipError(TrialInterruptedError):
    """The browser cannot play a clip. ``causes`` maps each clip's URL to the browser's error."""

    def __init__(self, causes: dict[str, str]) -> None:
        super().__init__("the browser could not play the clip")
        self.causes = causes


class Presenter:
    """Shows screens and waits in the procedure's thread; the server's thread does the I/O.

    ``on_poll`` is called in the procedure's thread, at least ten times per second during a wait.
    ``texts`` is sent with every screen.
    """

    def __init__(self, on_poll: Callable[[], None], texts: Mapping[str, str]) -> None:
        self._on_poll, self._texts = on_poll, texts
        self._changed = threading.Condition()
        self._send_to_page: Callable[[Screen], object] | None = None
        self._responses: dict[str, Any] = {}
        self._interruption: TrialInterruptedError | None = None
        self._stopped = False
        self.screen: Screen = {"id": 0, "screen": "waiting"}
        #: True after a confirmation on the current page. Browsers allow sound and full screen only
        #: after such a user gesture.
        self.participant_ready = False
        self.windowed = False
        self.left_full_screen = False  # Since the participant's last confirmation.
        self.sound_played: bool | None = None  # None until the test sound was attempted.

    @property
    def has_page(self) -> bool:
        return self._send_to_page is not None

    def show_screen(self, screen: str, **content: Any) -> None:
        with self._changed:
            self.screen = {"id": self.screen["id"] + 1, "screen": screen, **content}
            self._responses = {}
            if self._send_to_page:
                self._send_to_page(self.screen)
            self._interrupt_if(not self.participant_ready, "the page was closed or reloaded")

    def wait_for_response(self, event: str = "response") -> Any:
        """Wait for the page to report ``event`` on the current screen, and return its value."""
        self._wait_until(lambda: event in self._responses)
        return self._responses[event]

    def wait_seconds(self, seconds: float) -> None:
        self._wait_until(lambda: False, time.perf_counter() + seconds)

    def _wait_until(self, condition: Callable[[], bool], deadline: float = float("inf")) -> None:
        while True:
            self._on_poll()
            with self._changed:
                if self._stopped:
                    raise RunStoppedError
                if interruption := self._interruption:
                    self._interruption, self.participant_ready = None, False
                    raise interruption
                remaining_s = deadline - time.perf_counter()
                if condition() or remaining_s <= 0:
                    return
                self._changed.wait(min(remaining_s, 0.1))

    def interrupt_trial(self, reason: TrialInterruptedError) -> None:
        with self._changed:
            self._interruption = reason
            self._changed.notify_all()

    def stop(self) -> None:
        self._stopped = True

    def _interrupt_if(self, condition: bool, reason: str) -> None:
        if condition and self.screen["screen"] in _TRIAL_SCREENS and "ended" not in self._responses:
            self.interrupt_trial(TrialInterruptedError(reason))

    def _replace_page(self, send_to_page: Callable[[Screen], object] | None) -> None:
        self._send_to_page, self.participant_ready = send_to_page, False
        self._interrupt_if(True, "the page was closed or reloaded")

    def _handle_event(self, event: str, value: Any) -> None:
        screen = self.screen["screen"]
        if event == "unplayable":
            self.interrupt_trial(UnplayableClipError(value))
        elif event == "sound":
            self.sound_played = bool(value)
        elif event == "failed":
            self._interrupt_if(True, str(value))
        elif screen != "rating" or value in self.screen["choices"]:
            self._responses.setdefault(event, value)
            if screen in ("check", "ready"):
                self.participant_ready, self.left_full_screen = True, False
            self._changed.notify_all()

    async def serve_page(self, socket: Any) -> None:
        """Serve the WebSocket of a participant's page. A new connection replaces the previous."""
        loop = asyncio.get_running_loop()
        outbox: asyncio.Queue[Screen] = asyncio.Queue()

        def send_to_page(message: Screen) -> None:
            loop.call_soon_threadsafe(outbox.put_nowait, message | {"texts": self._texts})

        async def forward_messages() -> None:
            while True:
                await socket.send_json(await outbox.get())

        with self._changed:
            if self._send_to_page:
                self._send_to_page({"screen": "replaced"})
            self._replace_page(send_to_page)
            if self.screen["screen"] not in _TRIAL_SCREENS:
                send_to_page(self.screen)
        sender = asyncio.create_task(forward_messages())
        try:
            while True:
                message = await socket.receive_json()
                if "ping" in message:
                    outbox.put_nowait({"ping": message["ping"], "timestamp": time.perf_counter()})
                    continue
                with self._changed:
                    if self._send_to_page is not send_to_page:
                        continue
                    if "windowed" in message:
                        self.left_full_screen |= bool(message["windowed"]) and not self.windowed
                        self.windowed = bool(message["windowed"])
                    elif message.get("id") == self.screen["id"]:
                        self._handle_event(message["event"], message["value"])
        finally:
            with self._changed:
                if self._send_to_page is send_to_page:
                    self._replace_page(None)
            sender.cancel()
            await asyncio.gather(sender, return_exceptions=True)
