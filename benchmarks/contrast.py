"""Time `contrast` with its report on a simulated DEAP-sized study, cold and cached."""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import measure_command, measure_process, use_empty_cache

import mienwave

DEAP = {"duration": 60, "baseline": 3, "channels": 32, "face": None}


def main(subjects: int) -> None:
    with tempfile.TemporaryDirectory() as name, use_empty_cache():
        study, output = Path(name, "study"), Path(name, "out")
        mienwave.simulate(study, subjects=subjects, seed=88, **DEAP)
        jobs = {
            "`contrast`, cold": (),
            "`contrast`, cached": (),
            "`contrast --by valence`, cached": ("--by", "valence"),
            "`contrast --measures faa`, cached": ("--measures", "faa"),
        }
        print(f"| {subjects} people | Seconds | Peak MB |\n|---|---|---|")
        for job, options in jobs.items():
            print(
                f"| {job} | {measure_command('contrast', study, '-o', output, *options)} |",
                flush=True,
            )
        imports = "import mienwave.api.contrast, mienwave.report.contrast_page"
        print(f"| Its imports alone | {measure_process(sys.executable, '-c', imports)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=32)
    main(**vars(parser.parse_args()))
