"""Run every benchmark: wall time, reference time, lower bound and peak memory. About an hour."""

import argparse
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="the directory of clips that faces.py describes")
    parser.add_argument("--fer", help="a Python that has fer installed")
    parser.add_argument("--mesh", help="a Python that has mediapipe==0.10.21 installed")
    parser.add_argument("--torcheeg", help="a Python that has torcheeg installed")
    parser.add_argument("--earlier", help="the src directory of an earlier version")
    options = parser.parse_args()
    clip = options.videos / "bench_800x600.mp4"
    for script, *arguments in (
        ("faces.py", options.videos, options.fer, options.mesh and f"--mesh={options.mesh}"),
        ("eeg.py", options.torcheeg),
        ("reading.py",),
        ("markers.py",),
        ("workers.py",),
        ("align.py", options.videos),
        ("contrast.py",),
        ("studies.py", clip, options.earlier and f"--earlier={options.earlier}"),
        ("live.py", "--minutes", "2", "--video", clip),
        ("accuracy.py",),
        ("models.py", options.videos.parent),
    ):
        print(f"\n## {script}\n", flush=True)
        command = [Path(__file__).with_name(script), *filter(None, arguments)]
        subprocess.run([sys.executable, *command], check=True)
