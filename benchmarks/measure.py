"""Time functions in interleaved runs, and measure a command's wall time and peak memory."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil


def measure_median_seconds(jobs: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Run ``jobs`` interleaved ``repeats`` times, after one warm-up round."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats + 1):
        for name, job in jobs.items():
            start_time = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(runs[1:]) for name, runs in seconds.items()}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} | {self.megabytes:,.0f}"


def measure_process(*command: object) -> Cost:
    """Run ``command``. Its memory is the summed RSS of its process tree."""
    os.sync()  # Otherwise new input files would be flushed to disk during the run.
    with tempfile.TemporaryFile("w+") as output:
        start_time, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in processes))
            time.sleep(min((time.perf_counter() - start_time) / 100 + 0.005, 0.1))
        seconds = time.perf_counter() - start_time
        output.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{output.read()}")
        return Cost(seconds, peak / 1e6, output.read())


def measure_command(*arguments: object) -> Cost:
    return measure_process(sys.executable, "-m", "mienwave", *arguments)


@contextlib.contextmanager
def use_empty_cache() -> Iterator[Path]:
    """Set ``MIENWAVE_CACHE`` to an empty directory, for this process and its children."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["MIENWAVE_CACHE"] = directory
        yield Path(directory)
