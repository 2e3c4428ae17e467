"""The command line: thin commands over the functions of the same names."""

import atexit
import functools
import gc
import importlib
import io
import math
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

import mienwave
from mienwave.errors import DataWarning, InputError

# Each is a module here with a function of the same name. Heavy imports wait until it runs.
COMMANDS = (
    "demo",
    "evaluate",
    "contrast",
    "train",
    "predict",
    "faces",
    "bands",
    "markers",
    "align",
    "features",
    "inspect",
    "compare",
    "simulate",
    "devices",
    "live",
    "plan",
    "experiment",
    "withdraw",
    "cache",
)


def _show_version(requested: bool) -> None:
    if requested:
        typer.echo(f"mienwave {mienwave.__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Recognise emotion from face video and EEG together, and score it honestly."""


def _with_finite_numbers(command: Callable[..., None]) -> Callable[..., None]:
    """Reject ``nan`` and ``inf``, which ``float`` accepts, for every option."""

    @functools.wraps(command)
    def run_command(**options: Any) -> None:
        for name, value in options.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise InputError(f"--{name.replace('_', '-')} is {value}. Give a finite number.")
        command(**options)

    return run_command


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_handle_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name in COMMANDS:
        command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        app.command(name)(_with_finite_numbers(command))
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with status 2 and a message."""
    # Full garbage collections over the libraries' long-lived objects, including the one at exit,
    # would take a quarter of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output has the system's encoding, which may lack µ or a letter of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", DataWarning)
        warnings.showwarning = lambda message, *_: typer.echo(f"Note: {message}", err=True)
        try:
            build_app()(args=arguments, prog_name="mienwave")
        except (InputError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            sys.exit(2)
