"""``mienwave faces``"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

import mienwave
from mienwave.cli.options import Detector, Jobs, OutputCsv


def faces(
    source: Annotated[Path, Argument(help="A video, an image, or a directory of them.")],
    output: OutputCsv,
    detector: Detector = "auto",
    fps: Annotated[float | None, Option(help="Frames to read per second.  [default: all]")] = None,
    person: Annotated[
        str, Option(help="The face to track: largest, left, right, centre, or a pixel as X,Y.")
    ] = "largest",
    baseline: Annotated[
        str | None, Option(metavar="START:END", help="Seconds in which the face is at rest.")
    ] = None,
    annotate: Annotated[
        Path | None, Option(help="Write the video with the results overlaid (.mp4, .mov, .mkv).")
    ] = None,
    plot: Annotated[Path | None, Option(help="Write a timeline (.png, .svg, .pdf).")] = None,
    classifier: Annotated[Path | None, Option(help="A custom ONNX network.")] = None,
    classes: Annotated[
        str | None, Option(help="That network's classes, in order, separated by commas.")
    ] = None,
    pixels: Annotated[
        str | None, Option(help="That network's input range: 0:255, 0:1, -1:1 or imagenet.")
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Measure one person's expression, movements and blinks in every frame."""
    options: dict[str, Any] = locals() | {"classes": classes.split(",") if classes else None}
    mienwave.faces(**options, return_table=False)
    echo(f"Wrote {', '.join(str(path) for path in (output, annotate, plot) if path)}")
