"""The background loop that outputs a row each second while the signals arrive."""

import atexit
import itertools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from mienwave.acquisition.feeds import Acquisition
from mienwave.acquisition.lsl import LslPublisher
from mienwave.errors import InputError, import_optional_module
from mienwave.face.track import FaceSettings
from mienwave.io.files import format_csv_header, format_csv_rows
from mienwave.models.inference import Model
from mienwave.realtime import display, monitor
from mienwave.realtime.buffer import SignalBuffer
from mienwave.realtime.display import DisplayState, Row

if TYPE_CHECKING:
    from mienwave.realtime.server import Server


def require_web_server() -> None:
    for module in ("fastapi", "uvicorn", "websockets"):
        import_optional_module(module, extra="live", purpose="The page in the browser")


class _CsvRowWriter:
    """An unbuffered CSV writer. An existing file is replaced only at the first row."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None

    def write(self, row: Row) -> None:
        text = format_csv_rows([np.array([value]) for value in row.values()])
        try:
            if self._file is None:
                self._file, text = self._path.open("wb", buffering=0), format_csv_header(row) + text
            self._file.write(text.encode())
        except OSError as error:
            raise InputError(
                f"Cannot write {self._path}: {error.strerror}. The rows before time "
                f"{row['time']:g} s are saved. Free some space, or choose another file."
            ) from error

    def close(self) -> None:
        if self._file:
            self._file.close()


class LiveRecognition:
    """Recognition that runs in the background. ``mienwave.live`` starts one.

    Iterate over it for one row per second. It ends at the end of replayed files, or on ``close``,
    which is also called on leaving a ``with`` block.

    Attributes
    ----------
    link : str or None
        The URL of its page, if it serves one.
    """

    def __init__(
        self,
        acquisition: Acquisition,
        model: Model | None,
        settings: FaceSettings | None,
        output: Path | None,
        port: int | None,
        publish: bool,
    ) -> None:
        self.acquisition, self.link = acquisition, None
        self._rows: list[Row] = []
        self._display_states: list[DisplayState] = []
        self._changed = threading.Condition()
        self._predictions_done = self._finished = False
        with ExitStack() as stack:
            stack.callback(acquisition.close)
            if (duration_s := acquisition.duration) < 1 - 1e-3:
                raise InputError(f"The sources last {duration_s:.2f} s; a row requires 1 s.")
            self._publisher = stack.enter_context(closing(LslPublisher())) if publish else None
            self._file = stack.enter_context(closing(_CsvRowWriter(output))) if output else None
            self._buffer = stack.enter_context(closing(SignalBuffer(acquisition, settings)))
            if port is not None:
                self.link = stack.enter_context(closing(self._start_server(port))).link
            self._exit_stack = stack.pop_all()
        self._process_second = display.LivePredictor(model) if model else display.measure_signals
        self._buffer.retain_from = 0.0
        self._thread = threading.Thread(target=self._run_worker, daemon=True)
        acquisition.start()
        self._thread.start()
        atexit.register(self.close)

    def __iter__(self) -> Iterator[Row]:
        for index in itertools.count():
            with self._changed:
                while index == len(self._rows) and not self._finished:
                    self._changed.wait(0.2)  # Windows ignores Ctrl+C during a wait without timeout.
            if index == len(self._rows):
                return self.acquisition.raise_if_failed()
            yield self._rows[index]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def table(self) -> pd.DataFrame:
        """Wait for the end, and return every row."""
        return pd.DataFrame(list(self))

    def close(self) -> None:
        """Stop, and release the devices and the output file."""
        self.acquisition.stopped.set()
        self._thread.join()
        self.acquisition.raise_if_failed()

    def _start_server(self, port: int) -> Server:
        from mienwave.realtime.server import RequestHandler, Server

        def handle_signals_request(request: dict[str, Any]) -> dict[str, Any]:
            # Read the flag first, so that a message with "ended" includes the last prediction.
            status = monitor.get_signal_status(self._buffer, ended=self._predictions_done)
            after = request.get("after", 0)
            status["states"] = [vars(state) for state in self._display_states if state.time > after]
            return status | {"movements": monitor.get_movement_traces(self._buffer)}

        sockets = {
            "signals": RequestHandler(handle_signals_request, send_on_close=True),
            "camera": RequestHandler(partial(monitor.encode_next_frame, self._buffer)),
        }
        return Server({"": "live.html"}, sockets, port=port)

    def _run_worker(self) -> None:
        try:
            with self._exit_stack:
                try:
                    self._run_prediction_loop()
                except Exception as error:  # Stored before the server closes, for the page.
                    self.acquisition.stop_with_error(error)
                self._predictions_done = True
        except Exception as error:
            self.acquisition.stop_with_error(error)
        finally:
            atexit.unregister(self.close)
            with self._changed:
                self._finished = True
                self._changed.notify_all()

    def _run_prediction_loop(self) -> None:
        blink_counter = display.BlinkCounter()
        for time in itertools.count(1.0):
            self._buffer.wait_for_time(time)
            if self.acquisition.stopped.is_set() or time > self.acquisition.duration + 1e-3:
                return
            row, state = self._process_second(self._buffer, time)
            state.blinks = blink_counter.update_count(self._buffer, time)
            self._buffer.retain_from = time
            if self._file:
                self._file.write(row)
            self._display_states = [*self._display_states[-display.CHART_SECONDS :], state]
            if self._publisher:
                self._publisher.publish_row(row, self.acquisition.clock.to_timestamp(time))
            with self._changed:
                self._rows.append(row)
                self._changed.notify_all()
