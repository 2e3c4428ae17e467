from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import mienwave
from mienwave.cli.options import Board, Detector, OutputCsv, Picks, Rename, Sfreq, Sync, Unit


def markers(
    video: Annotated[Path, Argument(help="A video, or the CSV that 'faces' made of one.")],
    output: OutputCsv,
    eeg: Annotated[Path | None, Option(help="The EEG recorded with the video.")] = None,
    offset: Annotated[
        float | None, Option(help="Seconds from the EEG's start, or from --event, to the video's.")
    ] = None,
    event: Annotated[str | None, Option(help="The trigger that --offset counts from.")] = None,
    sync: Sync = None,
    epochs: Annotated[Path | None, Option(help="MNE epochs to write: NAME-epo.fif.")] = None,
    annotations: Annotated[
        Path | None, Option(help="MNE annotations to write: NAME-annot.fif or NAME.txt.")
    ] = None,
    events: Annotated[Path | None, Option(help="BIDS events to write: NAME_events.tsv.")] = None,
    on: Annotated[
        str,
        Option(help="What to mark: expression, blink, or a movement: mouth_open, pitch_down, ..."),
    ] = "expression",
    threshold: Annotated[float, Option(help="The score to exceed.")] = 0.5,
    hold: Annotated[float, Option(help="Seconds for which it must stay above that.")] = 0.3,
    rest: Annotated[float, Option(help="Minimum seconds between two onsets.")] = 2.0,
    window: Annotated[float, Option(help="Seconds of EEG in an epoch.")] = 2.0,
    gap: Annotated[float, Option(help="Seconds from an epoch's end to the onset.")] = 0.25,
    after: Annotated[float, Option(help="Seconds by which epochs extend past the onset.")] = 0.0,
    head: Annotated[str, Option(help="What scores expressions: softmax or sparse.")] = "softmax",
    detector: Detector = "auto",
    person: Annotated[
        str, Option(help="The face to track: largest, left, right, centre, or a pixel as X,Y.")
    ] = "largest",
    true_fps: Annotated[
        float | None, Option(help="The frame rate, for a table with frame numbers and no times.")
    ] = None,
    sfreq: Sfreq = None,
    unit: Unit = None,
    board: Board = None,
    rename: Rename = None,
    channels: Picks = None,
) -> None:
    """Find the onsets of expressions, blinks or a movement, and cut the EEG at each."""
    marker_set = mienwave.markers(**locals())
    typer.echo(f"Markers in {output}: {len(marker_set.table)}.")
    if epochs and marker_set.epochs:
        typer.echo(f"Epochs in {epochs}: {len(marker_set.epochs)}.")
