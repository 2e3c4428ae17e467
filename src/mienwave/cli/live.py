import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import mienwave
from mienwave.cli.options import Board, Detector, Sfreq, Unit
from mienwave.errors import InputError, emit_warning
from mienwave.issues import Issue

EegSource = Annotated[
    str | None,
    Option(help="thinkgear:PORT, lsl, lsl:NAME, brainflow:BOARD, or a file.", metavar="SOURCE"),
]
VideoSource = Annotated[str | None, Option(help="camera:NUMBER, or a file.", metavar="SOURCE")]
Channels = Annotated[str | None, Option(help="Use only these channels, separated by commas.")]
Rename = Annotated[
    str | None, Option(help="New names for the electrodes, in order, separated by commas.")
]
NoBrowser = Annotated[bool, Option("--no-browser", help="Print the link without opening it.")]
Port = Annotated[int, Option(min=0, max=65535, help="The pages' port; 0 selects a free one.")]


@contextmanager
def handle_termination_signals() -> Iterator[None]:
    """Raise ``KeyboardInterrupt`` on SIGTERM and SIGHUP, so that files are finalised."""
    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    # Under nohup, SIGHUP is ignored and stays ignored.
    handled = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]

    def raise_interrupt(*_: object) -> None:
        for number in handled:  # The terminal and its shell each send one.
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    previous_handlers = {number: signal.signal(number, raise_interrupt) for number in handled}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def live(
    model: Annotated[
        Path | None, Argument(help="From train. Without one: expressions and band power.")
    ] = None,
    eeg: EegSource = None,
    video: VideoSource = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A CSV file to write.")] = None,
    no_browser: NoBrowser = False,
    port: Port = 0,
    publish: Annotated[bool, Option("--publish", help="Publish the rows as LSL streams.")] = False,
    detector: Detector = "auto",
    channels: Channels = None,
    rename: Rename = None,
    sfreq: Sfreq = None,
    unit: Unit = None,
    board: Board = None,
) -> None:
    """Show emotion now, in the browser. Ctrl+C ends it, and so does the end of replayed files."""
    options = locals()
    del options["no_browser"]
    import webbrowser

    from mienwave.realtime.display import format_prediction
    from mienwave.realtime.live import require_web_server

    try:
        require_web_server()
        options["page"] = True
    except InputError as error:
        if not no_browser:
            raise
        emit_warning(Issue("page_unavailable", reason=str(error)))
    recognition = mienwave.live(**options)
    with recognition, handle_termination_signals(), suppress(KeyboardInterrupt):
        if recognition.link:
            typer.echo(f"Live page: {recognition.link}")
            if not no_browser:
                webbrowser.open(recognition.link)
        for row in recognition:
            if label_columns := [name for name in ("emotion", "expression") if name in row]:
                used = f"  ({row['used']})" if "used" in row else ""
                label = format_prediction(row[label_columns[0]]) or "-"
                typer.echo(f"{row['time']:5.0f} s  {label}{used}")
    row_count = len(recognition.table())
    if output:
        typer.echo(f"Wrote {row_count} rows to {output}." if row_count else "No row was written.")
