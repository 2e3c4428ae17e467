"""Read each source in its own thread on a common clock, and reconnect lost devices."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from mienwave.acquisition.clock import AcquisitionClock
from mienwave.acquisition.source import EegSource, Frame, Source
from mienwave.errors import InputError
from mienwave.io.samples import Eeg

#: The time without data after which a device is reported as lost, and is reopened.
LOST_TIMEOUT_S, REOPEN_TIMEOUT_S = 2.0, 6.0
_RETRY_INTERVAL_S = 0.5


class Feed[Item: (Eeg, Frame)]:
    """The reader thread of one source. Listeners run in that thread and must not block."""

    def __init__(self, acquisition: Acquisition, source: Source[Item]) -> None:
        self.acquisition = acquisition
        self.source: Source[Item] = source
        self.listeners: list[Callable[[Item], None]] = []
        self.latest: Item | None = None
        self.latest_time = 0.0  # The end of the data delivered so far.
        self.thread = threading.Thread(target=self._run_loop, daemon=True)
        self._ended = False
        self._error_message = ""
        self._last_arrival_time = 0.0

    @property
    def state(self) -> str:
        """One of "starting", "live", "lost" and "ended"."""
        if self._ended:
            return "ended"
        timeout_s = REOPEN_TIMEOUT_S if self.latest is None else LOST_TIMEOUT_S
        timed_out = self.acquisition.clock.now() - self._last_arrival_time > timeout_s
        if self._error_message or (timed_out and not self.source.is_replay):
            return "lost"
        return "starting" if self.latest is None else "live"

    @property
    def reason(self) -> str:
        return self._error_message or "no data was received"

    def _run_loop(self) -> None:
        try:
            while self._read_until_disconnect():
                self._reconnect()
        except Exception as error:
            self.acquisition.stop_with_error(error)
        finally:
            self._ended = True
            self._close_source()
            self.acquisition.notify_waiters()

    def _read_until_disconnect(self) -> bool:
        """Dispatch items until the connection ends. Return True if it should be reopened."""
        start_time = self.acquisition.clock.now()
        while not self.acquisition.stopped.is_set():
            try:
                items = self.source.read(self.acquisition.clock)
                idle_s = self.acquisition.clock.now() - max(start_time, self._last_arrival_time)
                if not items and not self.source.is_replay and idle_s > REOPEN_TIMEOUT_S:
                    raise ConnectionError("no data was received")
            except EOFError:
                break
            except Exception as error:  # Each device library has its own exception types.
                if self.source.is_replay:
                    raise
                self._dispatch_items(self.source.flush_pending())
                self._handle_disconnect(error)
                return True
            self._dispatch_items(items)
        self._dispatch_items(self.source.flush_pending())
        return False

    def _reconnect(self) -> None:
        while not self.acquisition.stopped.wait(_RETRY_INTERVAL_S):
            try:
                return self.source.open()
            except Exception as error:
                self._handle_disconnect(error)
        return None

    def _handle_disconnect(self, error: Exception) -> None:
        self._error_message = str(error) or type(error).__name__
        self._close_source()

    def _close_source(self) -> None:
        with suppress(Exception):  # Closing a disconnected device may fail too.
            self.source.close()

    def _dispatch_items(self, items: list[Item]) -> None:
        for item in items:
            for listener in self.listeners:
                listener(item)
            self.latest_time = item.time if isinstance(item, Frame) else item.stop
            self._last_arrival_time = self.acquisition.clock.now()
            self.latest, self._error_message = item, ""
            self.acquisition.notify_waiters()


class Acquisition:
    """The feeds of a headset, a camera, or both.

    The sources are opened in the caller's thread, so that an invalid source fails immediately, and
    because macOS requests camera permission only from the main thread.
    """

    def __init__(self, eeg: EegSource | None, video: Source[Frame] | None) -> None:
        self.clock = AcquisitionClock()
        self.stopped = threading.Event()
        self.error: Exception | None = None
        self.headset = eeg
        #: The feeds that are displayed and recorded, but are not inputs of the model.
        self.unused_kinds: set[str] = set()
        self.eeg: Feed[Eeg] | None = Feed(self, eeg) if eeg else None
        self.video: Feed[Frame] | None = Feed(self, video) if video else None
        feeds: dict[str, Feed | None] = {"eeg": self.eeg, "video": self.video}
        self.feeds = {kind: feed for kind, feed in feeds.items() if feed}
        if not self.feeds:
            raise InputError("No source was specified. Set --eeg, --video or both.")
        self.simulated = any(feed.source.simulated for feed in self.feeds.values())
        self.duration = max(feed.source.duration for feed in self.feeds.values())
        self._changed = threading.Condition()
        with ExitStack() as stack:
            for feed in self.feeds.values():
                stack.callback(feed.source.close)
                feed.source.open()
            stack.pop_all()

    def start(self) -> None:
        """Reset the clock to zero and start the reader threads."""
        self.clock = AcquisitionClock()
        for feed in self.feeds.values():
            feed.thread.start()

    def close(self) -> None:
        self.stopped.set()
        self.notify_waiters()
        for feed in self.feeds.values():
            if feed.thread.ident is None:
                feed.source.close()
            else:
                feed.thread.join(timeout=10)  # A driver can hang on a disconnected device.

    def stop_with_error(self, error: Exception) -> None:
        """Stop all feeds, from any thread. ``raise_if_failed`` raises the first ``error``."""
        self.error = self.error or error
        self.stopped.set()
        self.notify_waiters()

    def raise_if_failed(self) -> None:
        if self.error:
            raise self.error

    def notify_waiters(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def wait_until(self, condition: Callable[[], bool], timeout: float) -> bool:
        """Wait for ``condition``, which is evaluated whenever a source delivers data."""
        with self._changed:
            return self._changed.wait_for(condition, timeout)

    def wait_for_time(self, time: float) -> None:
        """Wait until every feed has delivered data up to ``time``, has ended or is lost."""

        def is_caught_up(feed: Feed) -> bool:
            # After the process was suspended, a device appears lost until its thread has run.
            lost = feed.state == "lost" and self.clock.now() >= time and wait_count >= 3
            return feed.latest_time >= time or feed.state == "ended" or lost

        wait_count = 0
        while not self.stopped.is_set():
            if self.wait_until(lambda: all(map(is_caught_up, self.feeds.values())), 0.1):
                return
            wait_count += 1
