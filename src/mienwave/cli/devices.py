import typer

import mienwave
from mienwave.cli.options import Json


def devices(json: Json = False) -> None:
    """List the cameras, serial ports and LSL streams that live and experiment can use."""
    table = mienwave.devices()
    if json:
        return typer.echo(table.to_json(orient="records", indent=2))
    options = [
        f'--{kind} "{source}"' if " " in source else f"--{kind} {source}"
        for kind, source in zip(table["kind"], table["source"], strict=True)
    ]
    width = max(map(len, options), default=0)
    for option, description in zip(options, table["description"], strict=True):
        typer.echo(f"{option:{width}}  {description}")
    if "video" not in set(table["kind"]):
        typer.echo("No camera was found.")
    return typer.echo("BrainFlow boards cannot be listed: give --eeg brainflow:BOARD.")
