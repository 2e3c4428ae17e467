import os
import subprocess
import sys
import threading
import time

import pandas as pd
import pytest
from studies import simulate_study

import mienwave
from mienwave import InputError, workers
from mienwave.extraction import validation


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return simulate_study(tmp_path_factory.mktemp("study"), subjects=8, trials=16, channels=4)


@pytest.fixture(scope="module")
def local_result(study):
    return mienwave.evaluate(study, jobs=1)


def assert_same(result, local_result):
    assert result.summary == local_result.summary
    pd.testing.assert_frame_equal(result.predictions, local_result.predictions, check_exact=True)


def test_worker_processes_are_used_and_result_order_is_preserved(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "_MIN_PARALLEL_DURATION_S", 0)
    parent_pid, flag = os.getpid(), tmp_path / "joined"

    def double_task(task):
        if os.getpid() != parent_pid:
            flag.touch()
        deadline = time.monotonic() + 60
        while not flag.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return task * 2

    with workers.WorkerPool(2) as pool:
        pool.jobs = 2
        assert pool.map_tasks(double_task, range(5), "") == [0, 2, 4, 6, 8]
    assert flag.exists()


def test_two_runs_share_a_cache_and_all_cores_give_the_same_numbers(study, local_result, tmp_path):
    environment = os.environ | {"MIENWAVE_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "mienwave", "evaluate", study, "-o"]
    runs = [subprocess.Popen([*command, tmp_path / name], env=environment) for name in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    for name in "ab":
        table = pd.read_csv(tmp_path / name / "predictions.csv")
        assert table["fear"].tolist() == local_result.predictions["fear"].tolist()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed", reason="needs the extra 'cluster'")
    monkeypatch.setenv("MIENWAVE_CACHE", str(tmp_path / "cache"))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as started:
        yield started


def test_cluster_result_is_unchanged_by_worker_failure(study, local_result, cluster, tmp_path):
    import psutil

    worker_process, killed = psutil.Process(cluster.workers[0].pid), threading.Event()

    def kill_midway():
        deadline = time.monotonic() + 120
        while not any(tmp_path.glob("cache/features/trial-*")) and time.monotonic() < deadline:
            time.sleep(0.01)
        worker_process.kill()
        killed.set()

    threading.Thread(target=kill_midway, daemon=True).start()
    result = mienwave.evaluate(study, scheduler=cluster.scheduler_address)
    assert killed.is_set()
    assert_same(result, local_result)


def test_cluster_blink_alignment_equals_local(cluster, tmp_path, monkeypatch):
    lab, emotions = tmp_path / "lab", "happiness,fear"
    mienwave.simulate(
        lab, webcam=True, subjects=2, trials=10, duration=3, emotions=emotions, jobs=1
    )
    mienwave.inspect(lab, draft=lab / "trials.csv", events="11=happiness,13=fear", duration=3)
    options = {"detector": "haar", "controls": False, "check_timing": True}
    result = mienwave.evaluate(lab, scheduler=cluster.scheduler_address, **options)
    assert result["methods"]["face"]["n_trials"] == 20
    assert result["problems"] == []
    monkeypatch.setenv("MIENWAVE_CACHE", str(tmp_path / "another cache"))
    assert_same(result, mienwave.evaluate(lab, jobs=1, **options))


def test_file_inaccessible_to_worker_is_named_in_error(study, cluster, monkeypatch):
    """A worker with another file system is simulated by hiding a file during its check."""
    real, (hidden_file, *_) = validation._find_missing_files, sorted(study.rglob("*.edf"))

    def run_with_file_hidden(
        self, function, argument, run_on_workers=workers.WorkerPool.run_on_workers
    ):
        hidden = hidden_file.rename(hidden_file.with_suffix(".hidden"))
        try:
            return run_on_workers(self, real, argument)
        finally:
            hidden.rename(hidden_file)

    monkeypatch.setattr(workers.WorkerPool, "run_on_workers", run_with_file_hidden)
    with pytest.raises(InputError, match=hidden_file.name):
        mienwave.evaluate(study, scheduler=cluster.scheduler_address)
