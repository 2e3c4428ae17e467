"""Time every command on a small study, a DEAP-sized one and ten times that; then video and Dask.

The EEG is simulated. The video is the given clip of one face, re-encoded at DEAP's size and rate.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

import av
import pandas as pd
from faces import decode_video, encode_video, loop_video
from measure import Cost, measure_command, measure_median_seconds, use_empty_cache

import mienwave

DEAP = {"duration": 60, "baseline": 3, "channels": 32, "face": None}
SIZES = {
    "2 people, 8 channels": {"subjects": 2, "face": None},
    "32 people": {"subjects": 32} | DEAP,
    "320 people": {"subjects": 320} | DEAP,
}


def measure_commands(study: Path, eeg_path: Path, large: bool = False) -> dict[str, Cost]:
    """Run the commands in turn, from an empty cache."""
    with use_empty_cache() as output:
        jobs = {
            "`evaluate`, cold": ("evaluate", study, "-o", output),
            "`evaluate`, cached": ("evaluate", study, "-o", output, "--target", "valence"),
            "`--split subject`, cached": ("evaluate", study, "-o", output, "--split=subject"),
            "`train`, cached": ("train", study, "-o", output / "model"),
            "`inspect`": ("inspect", study),
            "`predict`": ("predict", output / "model", "--eeg", eeg_path, "-o", output / "p.csv"),
            "`bands`": ("bands", eeg_path, "-o", output / "bands.csv"),
            "`features`": ("features", study, "-o", output / "features.csv"),
        }
        if large:
            cold = {"`--split subject`, cold": jobs["`--split subject`, cached"]}
            jobs = cold | {job: jobs[job] for job in ("`inspect`", "`features`")}
        return {job: measure_command(*arguments) for job, arguments in jobs.items()}


def compare_commands(directory: Path, name: str, earlier: Path | None) -> None:
    study, start_time = directory / "study", time.perf_counter()
    eeg_path = mienwave.simulate(study, seed=88, **SIZES[name]).trials[0].signals.eeg
    print(f"| {name} | `simulate` (Python) | {time.perf_counter() - start_time:.1f} | | |")
    large = name == "320 people"
    current, previous = measure_commands(study, eeg_path, large), {}
    if earlier and not large:
        with mock.patch.dict(os.environ, PYTHONPATH=str(earlier)):
            previous = measure_commands(study, eeg_path)
    for job, cost in current.items():
        ratio = f"{previous[job].seconds / cost.seconds:.1f}x" if previous else ""
        print(f"| {name} | {job} | {cost} | {ratio} |", flush=True)
    shutil.rmtree(study)


def write_video_study(directory: Path, clip: Path, trials: int) -> Path:
    """Pair simulated EEG with one-minute clips, titled differently to avoid duplicates."""
    study = directory / "filmed"
    mienwave.simulate(study, subjects=trials // 40, seed=99, **DEAP)
    minute = loop_video(
        encode_video(clip, directory / "face.mp4", (720, 576), fps=50), directory / "m.mp4", 60
    )
    table = pd.read_csv(study / "trials.csv", dtype=str)
    table["video"] = [f"{row}.mp4" for row in range(len(table))]
    for name in table["video"]:
        with av.open(str(minute)) as reader, av.open(str(study / name), "w") as writer:
            writer.metadata["title"] = name
            stream = writer.add_stream_from_template(reader.streams.video[0])
            for packet in filter(lambda packet: packet.size, reader.demux()):
                packet.stream = stream
                writer.mux(packet)
    table.to_csv(study / "trials.csv", index=False)
    return study


def measure_video_study(study: Path) -> None:
    start_time = time.perf_counter()
    for file in study.glob("*.mp4"):
        decode_video(file)
    limit = time.perf_counter() - start_time
    with use_empty_cache() as output:
        cold = measure_command("evaluate", study, "-o", output / "first")
        warm = measure_command("evaluate", study, "-o", output / "second", "--target", "valence")
    ratio = cold.seconds / limit
    print(f"\nDecoding every frame of {len(list(study.glob('*.mp4')))} clips: {limit:.1f} s")
    print(f"Cold evaluate: {cold.seconds:.1f} s ({ratio:.2f}x), {cold.megabytes:.0f} MB")
    print(f"Another target: {warm.seconds:.1f} s ({warm.seconds / cold.seconds:.0%} of the first)")


def measure_cluster(study: Path) -> None:
    from distributed import LocalCluster

    seconds, table = {}, pd.read_csv(study / "trials.csv", dtype=str)
    table[:16].to_csv(subset := study / "some.csv", index=False)
    table[16:20].to_csv(warm_up := study / "warm-up.csv", index=False)
    for count in (1, 2):
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            use_empty_cache(),
            LocalCluster(n_workers=count, threads_per_worker=1, **loopback) as pool,
        ):
            mienwave.features(warm_up, scheduler=pool.scheduler_address)
            start_time = time.perf_counter()
            mienwave.features(subset, scheduler=pool.scheduler_address)
            seconds[count] = time.perf_counter() - start_time
    print(f"\nExtraction on Dask: one worker {seconds[1]:.1f} s, two {seconds[2]:.1f} s", end="")
    print(f" ({seconds[1] / seconds[2]:.2f}x)")


def main(clip: Path | None, sizes: list[int], trials: int, earlier: Path | None) -> None:
    help_time = measure_median_seconds({"help": lambda: measure_command("--help")}, 9)["help"]
    print(f"mienwave --help: {help_time:.2f} s")
    with tempfile.TemporaryDirectory() as name:
        with use_empty_cache():
            demo = measure_command("demo", "-o", Path(name, "demo"))
        print(f"mienwave demo: {demo.seconds:.1f} s\n")
        print(
            "| Study | Command | Seconds | Peak MB | Times the earlier speed |\n" + "|---" * 5 + "|"
        )
        for size in sizes:
            compare_commands(Path(name), list(SIZES)[size - 1], earlier)
        if clip:
            study = write_video_study(Path(name), clip, trials)
            measure_video_study(study)
            measure_cluster(study)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path, nargs="?", help="a video of one face")
    parser.add_argument("--sizes", type=int, nargs="*", choices=(1, 2, 3), default=(1, 2, 3))
    parser.add_argument("--trials", type=int, default=40, help="filmed trials, a multiple of 40")
    parser.add_argument("--earlier", type=Path, help="the src directory of an earlier version")
    main(**vars(parser.parse_args()))
