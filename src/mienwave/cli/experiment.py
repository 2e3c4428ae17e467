from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import mienwave
from mienwave.cli import live
from mienwave.cli.options import Board, Detector, Sfreq, Unit


def experiment(
    plan: Annotated[Path, Argument(help="A TOML plan, as drafted by the command plan.")],
    output: Annotated[Path, Option("--output", "-o", help="The study's directory.")],
    subject: Annotated[str, Option(help="The subject ID.")],
    session: Annotated[
        str | None, Option(help="[default: the unfinished one, or else the next number]")
    ] = None,
    model: Annotated[
        Path | None, Option(help="Predict each clip's emotion, and applaud correct predictions.")
    ] = None,
    eeg: live.EegSource = None,
    video: live.VideoSource = None,
    redo: Annotated[
        list[int] | None,
        Option(metavar="N", help="Record trial N again, also in a complete session. Repeatable."),
    ] = None,
    accept_changes: Annotated[
        bool,
        Option("--accept-changes", help="Resume with another plan, model, source or channels."),
    ] = False,
    no_browser: live.NoBrowser = False,
    port: live.Port = 0,
    detector: Detector = "auto",
    channels: live.Channels = None,
    rename: live.Rename = None,
    sfreq: Sfreq = None,
    unit: Unit = None,
    board: Board = None,
) -> None:
    """Show clips, collect ratings, and record face and EEG as a study. Run it again to resume."""
    options = locals()
    options.update(redo=redo or (), browser=not options.pop("no_browser"), announce=typer.echo)
    from mienwave.presentation.clips import quote_path

    with live.handle_termination_signals():
        result = mienwave.experiment(**options)
    if result.ending == "declined" and result.has_earlier_data:
        return typer.echo(
            "The participant did not consent. Nothing more was recorded, but their earlier "
            f"recordings are still in {output}. To delete them, run: "
            f"mienwave withdraw {quote_path(output)} --subject {result.subject}"
        )
    if result.ending == "declined":
        return typer.echo("The participant did not consent. Nothing was recorded.")
    count, scored_count = len(result.trials), result.scored_trial_count
    sentences = [f"Session {result.session} has {count} of {result.total} trials in {output}."]
    if result.skipped:
        sentences.append(f"Skipped: trial {', '.join(map(str, result.skipped))}.")
    if result.ending == "stopped":
        sentences.append("Run the same command to resume.")
    typer.echo(" ".join(sentences))
    suffix = " (simulated signals)" if "simulated" in result.trials else ""
    if scored_count < count:
        suffix += ", since the model was changed"
    for method, accuracy in result.accuracy.items():
        ratio = f"{round(accuracy * scored_count)} of {scored_count}"
        typer.echo(f"Online accuracy, {method}: {accuracy:.1%}, {ratio}{suffix}")
    return None
