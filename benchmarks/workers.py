"""Compare WorkerPool with joblib on two cores, each in a new process as a command would be."""

import statistics
import sys

from measure import measure_process

SCRIPT = """
import sys
import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import Ridge
from mienwave.workers import WorkerPool

def fit_model(seed):
    X = np.random.default_rng(seed).normal(size=(2000, 300))
    return Ridge().fit(X, X[:, 0]).intercept_

tasks = range(int(sys.argv[2]))
if sys.argv[1] == "joblib":
    Parallel(2)(delayed(fit_model)(task) for task in tasks)
else:
    with WorkerPool(2) as pool:
        pool.map_tasks(fit_model, tasks, "")
"""

if __name__ == "__main__":
    print("| Tasks | WorkerPool, s | joblib, s | Ratio | WorkerPool, MB | joblib, MB |")
    print("|---" * 6 + "|")
    for task_count in (20, 400):
        commands = [(sys.executable, "-c", SCRIPT, name, task_count) for name in ("pool", "joblib")]
        runs = list(zip(*([measure_process(*c) for c in commands] for _ in range(3)), strict=True))
        pool_s, joblib_s = (statistics.median(cost.seconds for cost in costs) for costs in runs)
        megabytes = (f"{costs[0].megabytes:.0f}" for costs in runs)
        cells = task_count, f"{pool_s:.1f}", f"{joblib_s:.1f}", f"{joblib_s / pool_s:.1f}x"
        print("|", " | ".join(map(str, (*cells, *megabytes))), "|")
