from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import mienwave
from mienwave.cli.options import Jobs, Seed


def simulate(
    folder: Annotated[Path, Argument(help="A new or empty directory.")],
    subjects: int = 4,
    trials: Annotated[int, Option(help="Per subject and session.")] = 40,
    sessions: int = 1,
    duration: Annotated[float, Option(help="Seconds of each trial.")] = 8.0,
    baseline: Annotated[float, Option(help="Seconds of rest before each trial.")] = 0.0,
    channels: Annotated[str, Option(help="Number of electrodes (1 is Fz), or their names.")] = "8",
    sfreq: Annotated[int, Option(help="EEG sampling rate in Hz.")] = 128,
    fps: Annotated[int, Option(help="Video frame rate.")] = 10,
    emotions: Annotated[
        str, Option(help="Names separated by commas; anger and surprise are also known.")
    ] = "happiness,neutral,sadness,fear",
    eeg: Annotated[float, Option(help="Strength of the emotion's effect on EEG.")] = 1.0,
    face: Annotated[float, Option(help="Strength of the emotion's effect on the face.")] = 1.0,
    no_eeg: Annotated[bool, Option("--no-eeg", help="Omit the EEG.")] = False,
    no_face: Annotated[bool, Option("--no-face", help="Omit the face.")] = False,
    face_table: Annotated[
        bool, Option("--face-table", help="Write noisy scores in place of video.")
    ] = False,
    brief: Annotated[bool, Option("--brief", help="Show brief, intermittent expressions.")] = False,
    response: Annotated[float, Option(help="Brain response before each expression.")] = 0.0,
    burst: Annotated[float, Option(help="Muscle burst during each expression.")] = 0.0,
    muscle: Annotated[float, Option(help="Muscle tension that follows the emotion.")] = 0.0,
    peripheral: Annotated[bool, Option("--peripheral", help="Record EMG and EOG too.")] = False,
    fingerprint: Annotated[float, Option(help="A random spectrum for each trial.")] = 0.0,
    clips: Annotated[
        int | None, Option(help="Shared clips for each emotion.  [default: none is repeated]")
    ] = None,
    signature: Annotated[float, Option(help="A random spectrum for each clip.")] = 0.0,
    drift: Annotated[float, Option(help="A slow change over each session.")] = 0.0,
    blocks: Annotated[bool, Option("--blocks", help="Present each emotion as one block.")] = False,
    webcam: Annotated[
        bool,
        Option("--webcam", help="Write triggers, logs and unsynchronised videos, not a table."),
    ] = False,
    offset: Annotated[float, Option(help="--webcam: the largest hidden offset, in s.")] = 15.0,
    clock_drift: Annotated[float, Option(help="--webcam: the hidden drift, in ppm.")] = 100.0,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> None:
    """Write a simulated study with known ground truth. Strengths range from 0 (none) to 10."""
    options = {name: value for name, value in locals().items() if name not in ("no_eeg", "no_face")}
    options |= {"eeg": None if no_eeg else eeg, "face": None if no_face else face}
    options["channels"] = int(channels) if channels.isdecimal() else channels
    echo(f"Wrote {len(mienwave.simulate(**options))} simulated trials to {folder}.")
