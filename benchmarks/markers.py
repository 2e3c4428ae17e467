"""Time both marker recipes at the size of Aguiñaga 2021, on a simulated study.

That is 270 windows of 15 channels, in ten folds, with the features cached.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import mienwave
from mienwave.papers.aguinaga2021.ica import PAPER_ELECTRODES

LIMITS_S = {"markers": 3, "aguinaga2021": 60}


def main(jobs: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["MIENWAVE_CACHE"] = str(Path(directory, "cache"))
        study = mienwave.simulate(
            Path(directory, "study"),
            subjects=6,
            trials=45,
            duration=8,  # Room for exactly one expression.
            channels=PAPER_ELECTRODES,
            emotions=("happiness", "anger", "sadness"),
            brief=True,
            face=2,
            eeg=0,
            response=1,
            burst=1,
        )
        print("recipe         trials  accuracy  seconds  CPU seconds here  limit / seconds")
        for recipe, limit in LIMITS_S.items():
            options = {"recipe": recipe, "detector": "haar", "jobs": jobs}
            mienwave.train(study, **options)  # Fills the cache, and imports what is needed.
            start_time, cpu_s = time.perf_counter(), time.process_time()
            result = mienwave.evaluate(study, split="pooled", controls=False, **options)
            seconds, cpu_s = time.perf_counter() - start_time, time.process_time() - cpu_s
            score = result.summary["methods"]["eeg"]
            print(
                f"{recipe:<13} {score['n_trials']:>7} {score['accuracy']:>9.3f} {seconds:>8.2f} "
                f"{cpu_s:>17.2f} {limit / seconds:>15.1f}x"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    main(parser.parse_args().jobs)
