"""Run independent tasks on this machine's cores or on a Dask cluster, with the same results."""

import gc
import importlib
import os
import queue
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from typing import Any, Self

from mienwave.errors import DataWarning, InputError, import_optional_module
from mienwave.progress import track_progress

#: Starting a process costs more than it saves on work shorter than this.
_MIN_PARALLEL_DURATION_S = 1.0
_POLL_INTERVAL_S = 0.1
_WORKER_TIMEOUT_S = 30
_MAX_PENDING_RESULTS = 16
_SINGLE_THREAD_ENV = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"), "1"
)

#: The message, category, file name and line number, as ``warnings.warn_explicit`` takes them.
type _WarningRecord = tuple[Any, type[Warning], str, int]


def _run_task[T, R](function: Callable[[T], R], task: T) -> R:
    """Run with one BLAS thread: more slow small fits under load, and change their rounding."""
    with _get_threadpool_controller(len(sys.modules)).limit(limits=1):
        return function(task)


def _record_warnings[T, R](function: Callable[[T], R], task: T) -> tuple[R, list[_WarningRecord]]:
    """Return ``function(task)`` and its warnings, for the parent process's filters to handle."""
    with warnings.catch_warnings(record=True, action="default") as records:
        result = function(task)
    # A DataWarning keeps its Issue. A library's warning may not be picklable.
    return result, [
        (
            w.message if w.category is DataWarning else str(w.message),
            w.category,
            w.filename,
            w.lineno,
        )
        for w in records
    ]


@lru_cache(maxsize=1)
def _get_threadpool_controller(_module_count: int) -> Any:
    """Scan the loaded libraries for thread pools. This is slow, so only an import repeats it."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _load_function(function: Callable[..., object]) -> None:
    """Do nothing: unpickling ``function`` makes the worker import its module."""


def _import_module(module: str) -> None:
    """Import ``module`` and exclude its objects from garbage collection."""
    gc.disable()
    importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _get_executor(process_count: int) -> Any:
    from loky import get_reusable_executor

    # Processes are reused between calls until a MIENWAVE_* variable changes.
    mienwave_env = {name: value for name, value in os.environ.items() if "MIENWAVE" in name}
    return get_reusable_executor(process_count, timeout=60, env=_SINGLE_THREAD_ENV | mienwave_env)


def start_worker_import(module: str, jobs: int | None, scheduler: str | None) -> None:
    """Start a worker that imports ``module`` while this process imports its libraries."""
    if scheduler is None and WorkerPool(jobs).jobs > 1:
        _get_executor(1).submit(_import_module, module)


class WorkerPool:
    """A context manager that runs tasks on ``jobs`` cores, or through a Dask ``scheduler``.

    Unlike joblib's pool, the calling process runs tasks too, and workers start only when the
    remaining work outlasts their start-up. ``benchmarks/workers.py`` compares the two.
    """

    def __init__(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        from loky import cpu_count

        if jobs is not None and jobs < 1 and jobs != -1:
            raise InputError(f"jobs must be at least 1; got {jobs}.")
        self.jobs = cpu_count() if jobs in (None, -1) else min(jobs, cpu_count())
        self.scheduler = scheduler
        self._client: Any = None
        self._started = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self.scheduler is not None:
            dask = import_optional_module(
                "distributed", extra="cluster", purpose="The option scheduler"
            )
            try:
                client = dask.Client(self.scheduler, timeout=10, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"Cannot reach a Dask scheduler at {self.scheduler}: {error}. "
                    "Start one with 'dask scheduler', or omit --scheduler."
                ) from error
            self._client = self._stack.enter_context(client)
            try:
                client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_S)
            except TimeoutError as error:
                self._stack.close()
                raise InputError(
                    f"The scheduler at {self.scheduler} has no worker. Start one: dask worker."
                ) from error
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def map_tasks[T, R](
        self, function: Callable[[T], R], tasks: Sequence[T], description: str
    ) -> list[R]:
        """Return ``function`` of each task, in order."""
        return list(self.iter_results(function, tasks, description))

    def iter_results[T, R](
        self, function: Callable[[T], R], tasks: Sequence[T], description: str
    ) -> Iterator[R]:
        """Yield ``function`` of each task, in order, buffering results that finish early."""
        run_tasks = self._run_locally if self._client is None else self._run_on_cluster
        buffered_results, next_index = {}, 0
        with closing(run_tasks(partial(_run_task, function), tasks)) as completed:
            for index, result in track_progress(completed, description, len(tasks)):
                buffered_results[index] = result
                while next_index in buffered_results:
                    yield buffered_results.pop(next_index)
                    next_index += 1

    def run_on_workers[T, R](self, function: Callable[[T], R], argument: T) -> dict[str, R]:
        """Run ``function`` once on each of the cluster's workers, and return results by address."""
        return self._client.run(function, argument)

    @property
    def worker_count(self) -> int:
        """The number of tasks that can run concurrently."""
        return self.jobs if self._client is None else max(sum(self._client.nthreads().values()), 1)

    def _run_on_cluster[T, R](self, function: Callable[[T], R], tasks: Sequence[T]) -> Any:
        from distributed import as_completed

        futures = {
            self._client.submit(partial(function, task), pure=False): index
            for index, task in enumerate(tasks)
        }
        for future in as_completed(futures, loop=self._client.loop):
            yield futures.pop(future), future.result()

    def _run_locally[T, R](self, function: Callable[[T], R], tasks: Sequence[T]) -> Any:
        """Yield each task's index and result, from this process and any workers that start."""
        pending = deque(enumerate(tasks))
        completed: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        stop_event = threading.Event()
        warning_registry: dict[Any, Any] = {}  # Lets the "default" action show a warning once.
        process_count = max(min(self.jobs, len(tasks)) - 1, 0)
        # Backpressure: bound the results that wait for a slow consumer.
        result_slots = threading.Semaphore(_MAX_PENDING_RESULTS * process_count)

        def iter_pending_tasks() -> Iterator[tuple[int, T]]:
            while not stop_event.is_set():
                try:
                    yield pending.popleft()
                except IndexError:
                    return

        def should_start_workers() -> bool:
            """Block until the estimated remaining time exceeds a worker's start-up time."""
            start_time = time.monotonic()
            while pending and not self._started:
                if stop_event.wait(min(_POLL_INTERVAL_S, _MIN_PARALLEL_DURATION_S)):
                    return False
                task_s = (time.monotonic() - start_time) / max(len(tasks) - len(pending), 1)
                self._started |= task_s * len(pending) >= _MIN_PARALLEL_DURATION_S
            return bool(pending)

        def submit_tasks() -> None:
            if not should_start_workers():
                return
            executor = _get_executor(process_count)
            if executor.submit(_load_function, function).exception():
                return  # The function cannot be pickled, so this process runs every task.
            for index, task in iter_pending_tasks():
                future = executor.submit(_record_warnings, function, task)
                future.exception()
                completed.put((index, future))
                result_slots.acquire()

        for _ in range(process_count):
            threading.Thread(target=submit_tasks, daemon=True).start()
        try:
            local_tasks = iter_pending_tasks()
            for _ in tasks:
                if completed.empty() and (next_task := next(local_tasks, None)):
                    yield next_task[0], function(next_task[1])
                else:
                    index, future = completed.get()
                    result_slots.release()
                    result, warning_records = future.result()
                    for message, category, file, line in warning_records:
                        warnings.warn_explicit(
                            message, category, file, line, registry=warning_registry
                        )
                    yield index, result
        finally:
            stop_event.set()
            result_slots.release(process_count + 1)
