"""Compare reading EEG with MNE, edfio and pandas, on the same synthetic files, in CPU time.

Run: python benchmarks/reading.py
"""

import pickle
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import edfio
import mne
import numpy as np
import pandas as pd

from mienwave.io.eeg.trial_arrays import DEAP_CHANNELS
from mienwave.recordings.eeg import open_eeg

TRIALS, SECONDS, SFREQ = 40, 63, 128


def measure_min_cpu_s(read: Callable[[], object]) -> float:
    seconds = []
    for _ in range(5):
        start_time = time.process_time()
        read()
        seconds.append(time.process_time() - start_time)
    return min(seconds)


def read_with_mienwave(source: Path | mne.io.BaseRaw) -> None:
    recording = open_eeg(source)
    for start in np.arange(0, recording.duration, SECONDS):
        recording.read(start, min(start + SECONDS, recording.duration))


def read_with_mne(source: Path | mne.io.BaseRaw) -> None:
    raw = mne.io.read_raw(source) if isinstance(source, Path) else source
    length = SECONDS * SFREQ
    for trial in range(TRIALS):
        (raw.get_data(start=trial * length, stop=(trial + 1) * length) * 1e6).astype(np.float32)


def read_with_edfio(path: Path) -> None:
    """Convert each signal once and split it, which is faster than reading each trial."""
    file = edfio.read_bdf(path) if path.suffix == ".bdf" else edfio.read_edf(path)
    data = np.array([signal.data for signal in file.signals], dtype=np.float32)
    np.split(data, TRIALS, axis=1)


def read_with_pickle(path: Path) -> None:
    with path.open("rb") as file:
        for trial in pickle.load(file)["data"]:
            trial[:32].astype(np.float32)


def main() -> None:
    mne.set_log_level("error")
    data = np.random.default_rng(0).normal(0, 20, (TRIALS, 40, SECONDS * SFREQ))
    info = mne.create_info(DEAP_CHANNELS[:32], SFREQ, "eeg")
    raw = mne.io.RawArray(np.hstack(data[:, :32]) * 1e-6, info)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        raw.save(directory / "a_raw.fif")
        for suffix in ("edf", "bdf", "vhdr"):
            raw.export(directory / f"a.{suffix}")
        (directory / "s01.dat").write_bytes(pickle.dumps({"data": data}, 4))
        table = pd.DataFrame(np.hstack(data[:, :4]).T, columns=["TP9", "AF7", "AF8", "TP10"])
        table.insert(0, "timestamps", 1.7e9 + np.arange(len(table)) / 256)
        table["Right AUX"] = data[:, 4].ravel()
        table.drop(range(1000, 1024)).to_csv(
            directory / "gap.csv", index=False, float_format="%.3f"
        )
        table.to_csv(directory / "digits.csv", index=False)
        table[: 60 * 256].to_csv(directory / "minute.csv", index=False, float_format="%.3f")
        table.to_csv(directory / "a.csv", index=False, float_format="%.3f")
        cases = [
            ("Raw in memory", raw, "MNE", read_with_mne),
            ("EDF", directory / "a.edf", "MNE", read_with_mne),
            ("BDF", directory / "a.bdf", "MNE", read_with_mne),
            ("EDF", directory / "a.edf", "edfio", read_with_edfio),
            ("BDF", directory / "a.bdf", "edfio", read_with_edfio),
            ("BrainVision", directory / "a.vhdr", "MNE", read_with_mne),
            ("FIF", directory / "a_raw.fif", "MNE", read_with_mne),
            ("DEAP pickle", directory / "s01.dat", "pickle.load", read_with_pickle),
            ("muselsl", directory / "a.csv", "read_csv, which checks nothing", pd.read_csv),
            ("with a gap", directory / "gap.csv", "read_csv", pd.read_csv),
            ("one minute", directory / "minute.csv", "read_csv", pd.read_csv),
            ("all digits", directory / "digits.csv", "read_csv", pd.read_csv),
        ]
        for label, source, peer, read in cases:
            builtin_s, peer_s = (
                measure_min_cpu_s(partial(read_with_mienwave, source)),
                measure_min_cpu_s(partial(read, source)),
            )
            print(f"{label:14} {builtin_s:6.3f} s, {peer_s / builtin_s:4.1f}x the speed of {peer}")


if __name__ == "__main__":
    main()
