"""Compare band power with SciPy's, and simulated DEAP-sized analyses with TorchEEG's."""

import argparse
import pickle
import tempfile
from itertools import groupby
from pathlib import Path

import mne
import numpy as np
from measure import measure_command, measure_median_seconds, measure_process, use_empty_cache
from scipy.signal import spectrogram

import mienwave
from mienwave.eeg.spectrum import BANDS
from mienwave.study.reader import TrialReader

TORCHEEG_SCRIPT = """
import os, sys, tempfile, time
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torcheeg import transforms
from torcheeg.datasets import DEAPDataset
from torcheeg.model_selection import KFoldCrossTrial

def to_arrays(part):
    X, y = zip(*(part[i] for i in range(len(part))))
    return np.log(np.reshape(X, (len(X), -1))), np.array(y)

def evaluate_subject(file):
    label = transforms.Compose([transforms.Select("valence"), transforms.Binary(5)])
    with tempfile.TemporaryDirectory() as root:
        os.mkdir(f"{root}/in")
        os.symlink(file, f"{root}/in/s01.dat")
        data = DEAPDataset(
            root_path=f"{root}/in", io_path=f"{root}/io", io_mode="memory", verbose=False,
            offline_transform=transforms.BandPowerSpectralDensity(band_dict=eval(sys.argv[1])),
            label_transform=label,
        )
        for train, test in KFoldCrossTrial(10, split_path=f"{root}/split").split(data):
            model = make_pipeline(StandardScaler(), LogisticRegression())
            model.fit(*to_arrays(train)).score(*to_arrays(test))

seconds = []
for file in sys.argv[2:]:
    started = time.perf_counter()
    evaluate_subject(file)
    seconds.append(time.perf_counter() - started)
print("seconds", *seconds)
"""


def compute_scipy_bands(raw: mne.io.BaseRaw) -> np.ndarray:
    rate = int(raw.info["sfreq"])
    samples = raw.get_data().astype(np.float32)
    frequencies, _, power = spectrogram(samples, rate, "hann", rate, 0)
    sums = [
        power[:, (frequencies >= low) & (frequencies <= high)].sum(axis=1)
        for low, high in BANDS.values()
    ]
    return np.transpose(sums, (2, 1, 0)) * 1e12


def compare_band_power(repeats: int) -> None:
    print("| Band power of a Raw | Ours, ms | SciPy, ms | Ratio | Limit: one copy, ms |")
    print("|---|---|---|---|---|")
    for channels, sfreq, seconds in ((32, 128, 2520), (32, 512, 3600), (4, 256, 600)):
        samples = np.random.default_rng(0).normal(0, 1e-5, (channels, sfreq * seconds))
        raw = mne.io.RawArray(samples, mne.create_info(channels, sfreq, "eeg"), verbose=False)
        actual = mienwave.bands(raw)[list(BANDS)]
        np.testing.assert_allclose(
            actual, compute_scipy_bands(raw).reshape(-1, len(BANDS)), rtol=1e-3
        )
        jobs = {
            "mienwave": lambda raw=raw: mienwave.bands(raw),
            "scipy": lambda raw=raw: compute_scipy_bands(raw),
            "limit": lambda samples=samples: samples.astype(np.float32),
        }
        builtin, scipy, limit = (
            1000 * median for median in measure_median_seconds(jobs, 3 * repeats).values()
        )
        name = f"{channels} channels, {sfreq} Hz, {seconds // 60} min"
        print(f"| {name} | {builtin:.1f} | {scipy:.1f} | {scipy / builtin:.1f}x | {limit:.1f} |")


def write_deap(directory: Path, subject_count: int) -> list[Path]:
    """Save a simulated study as DEAP's preprocessed Python files."""
    study = mienwave.simulate(
        directory / "source",
        subjects=subject_count,
        duration=60,
        baseline=3,
        channels=32,
        face=None,
        seed=77,
    )
    (directory / "deap").mkdir()
    for subject, group in groupby(study.trials, key=lambda trial: trial.subject):
        trials = list(group)
        electrodes = np.array([TrialReader(t.signals).read_eeg().data for t in trials], dtype=float)
        others = np.random.default_rng(0).normal(0, 10, (len(trials), 8, electrodes.shape[-1]))
        labels = [[float(t.columns["valence"]), float(t.columns["arousal"]), 5, 5] for t in trials]
        arrays = {"data": np.concatenate([electrodes, others], axis=1), "labels": np.array(labels)}
        (directory / "deap" / f"{subject}.dat").write_bytes(pickle.dumps(arrays, protocol=4))
    return sorted((directory / "deap").iterdir())


def measure_torcheeg(python: Path, files: list[Path]) -> tuple[list[float], float]:
    cost = measure_process(
        python, "-c", TORCHEEG_SCRIPT, {name: list(edges) for name, edges in BANDS.items()}, *files
    )
    return [float(word) for word in cost.output.rsplit("seconds", 1)[1].split()], cost.megabytes


def compare_evaluation(peer: Path | None, repeats: int, subject_count: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        files = write_deap(Path(name), subject_count)
        (subject_directory := Path(name, "one")).mkdir()
        (subject_directory / files[0].name).hardlink_to(files[0])

        def evaluate_subject() -> None:
            files[0].touch()  # Invalidates everything memoised for this file.
            with use_empty_cache():
                mienwave.evaluate(
                    subject_directory, target="valence", controls=False, covariance=False
                )

        medians = measure_median_seconds(
            {"mienwave": evaluate_subject, "limit": files[0].read_bytes}, repeats
        )
        print(f"\nOne person (load, band power, ten folds): {medians['mienwave']:.2f} s", end="")
        print(f"; reading the file alone {medians['limit']:.2f} s")
        if peer:
            peer_s = np.median(measure_torcheeg(peer, files[:1] * (repeats + 1))[0][1:])
            print(
                f"TorchEEG in memory: {peer_s:.2f} s ({peer_s / medians['mienwave']:.1f}x as long)"
            )
        with use_empty_cache() as cache:
            cost = measure_command(
                "evaluate", files[0].parent, "-o", cache / "out", "--target", "valence"
            )
        print(f"\n{subject_count} subjects: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
        if peer:
            seconds, megabytes = measure_torcheeg(peer, files)
            print(f"TorchEEG's bare folds: {sum(seconds):.1f} s, {megabytes:.0f} MB", end="")
            print(f"; we take {cost.seconds / sum(seconds):.0%} of that time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torcheeg", type=Path, nargs="?", help="a Python with torcheeg installed")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--people", type=int, default=32)
    options = parser.parse_args()
    compare_band_power(options.repeats)
    compare_evaluation(options.torcheeg, options.repeats, options.people)
