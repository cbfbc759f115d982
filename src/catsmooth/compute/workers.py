"""Ordered execution of pure tasks: inline, on threads, or on a user's executor."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any, cast

lazy from distributed import Client
lazy from threadpoolctl import ThreadpoolController

from catsmooth.compute.progress import Progress, ProgressOption
from catsmooth.compute.remote import BatchRunner, DaskCluster, SerializedPayload, batch_tasks
from catsmooth.errors import Option, OptionError, is_integer

type ExecutorOption = Executor | Client | None

# Below about this many floating-point operations, starting threads costs more than it saves.
MIN_THREADED_OPERATIONS = 1e8
_TASKS_IN_FLIGHT = 1024


class Workers:
    """The threads or executor that run the tasks of one fit or query, and its progress report."""

    def __init__(
        self,
        n_jobs: int | None = None,
        executor: ExecutorOption = None,
        progress: ProgressOption = False,
    ) -> None:
        if n_jobs is not None and (not is_integer(n_jobs) or n_jobs == 0):
            raise OptionError(
                Option("n_jobs", n_jobs), " is not a number of threads. Use 1, 2, ..."
            )
        is_client = hasattr(executor, "get_executor")
        if not (executor is None or is_client or isinstance(executor, Executor)):
            raise OptionError(
                Option("executor", executor),
                " is neither a concurrent.futures.Executor nor a Dask client.",
            )
        self.n_jobs, self.executor = n_jobs, executor
        self.progress = Progress(progress)
        self._cluster = DaskCluster(cast("Client", executor)) if is_client else None

    @property
    def thread_count(self) -> int:
        """The number of local threads. `n_jobs=-1` or None means all cores, -2 all but one."""
        if self.n_jobs is not None and self.n_jobs > 0:
            return self.n_jobs
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max(1, (cores or 1) + 1 + (self.n_jobs or -1))

    @contextmanager
    def manage_job(self) -> Iterator[None]:
        """Limit BLAS to one thread inside the context, and clear the progress bar on exit."""
        try:
            with limit_blas_threads():
                yield
        finally:
            self.progress.close()

    def copy_without_executor(self) -> Workers:
        """Return these workers without the executor, for tasks that need shared memory."""
        workers = Workers(self.n_jobs)
        workers.progress = self.progress
        return workers

    def map[Shared, Task, Result](
        self,
        function: Callable[[Shared, Task], Result],
        shared_data: Shared,
        tasks: Sequence[Task],
        operation_count: float,
    ) -> Iterator[Result]:
        """Yield `function(shared_data, task)` for each task.

        Results come in task order, so sums of them do not depend on the number of workers.
        `operation_count` estimates the cost of all tasks together; small jobs run inline.
        """
        if operation_count < MIN_THREADED_OPERATIONS:
            return (function(shared_data, task) for task in tasks)
        return self._map_in_parallel(function, shared_data, tasks, operation_count)

    def _map_in_parallel[Shared, Task, Result](
        self,
        function: Callable[[Shared, Task], Result],
        shared_data: Shared,
        tasks: Sequence[Task],
        operation_count: float,
    ) -> Iterator[Result]:
        """Yield the results in order, and report progress after each."""
        with (
            limit_blas_threads(),
            closing(
                self._iterate_results(function, shared_data, tasks, operation_count)
            ) as results,
        ):
            for completed_count, result in enumerate(results, 1):
                yield result
                self.progress.report_progress(completed_count, len(tasks))

    def _iterate_results[Shared, Task, Result](
        self,
        function: Callable[[Shared, Task], Result],
        shared_data: Shared,
        tasks: Sequence[Task],
        operation_count: float,
    ) -> Generator[Result]:
        """Yield the results from a thread pool, or in batches from other processes."""
        if self.executor is None:
            with ThreadPoolExecutor(self.thread_count) as pool:
                yield from _yield_in_order(
                    pool, function, shared_data, tasks, 4 * self.thread_count
                )
        elif isinstance(self.executor, ThreadPoolExecutor):
            yield from _yield_in_order(
                self.executor, function, shared_data, tasks, _TASKS_IN_FLIGHT
            )
        else:
            run_batch = partial(_run_batch, function)
            for results in self._map_batches(run_batch, shared_data, tasks, operation_count):
                yield from results

    def _map_batches[Task, Result](
        self,
        run_batch: BatchRunner[Task, Result],
        shared_data: object,
        tasks: Sequence[Task],
        operation_count: float,
    ) -> Iterator[list[Result]]:
        """Yield the results of each batch of tasks from a Dask cluster or another executor."""
        if self._cluster is not None:
            return self._cluster.map(
                run_batch,
                shared_data,
                batch_tasks(tasks, operation_count, self._cluster.thread_count),
            )
        batches = batch_tasks(tasks, operation_count, os.cpu_count() or 1)
        executor = cast(Executor, self.executor)
        return _yield_in_order(
            executor,
            run_batch,
            SerializedPayload.from_object(shared_data),
            batches,
            _TASKS_IN_FLIGHT,
        )


def _yield_in_order[Shared, Task, Result](
    executor: Executor,
    function: Callable[[Shared, Task], Result],
    shared_data: Shared,
    tasks: Sequence[Task],
    max_pending: int,
) -> Iterator[Result]:
    """Yield the results in task order, with at most `max_pending` tasks submitted at a time."""
    pending: deque[Future[Result]] = deque()
    try:
        for completed_count in range(len(tasks)):
            for task in tasks[completed_count + len(pending) : completed_count + max_pending]:
                pending.append(executor.submit(function, shared_data, task))
            yield pending.popleft().result()
    finally:
        for future in pending:  # Ctrl-C waits only for the tasks already running.
            future.cancel()


def _run_batch[Shared, Task, Result](
    function: Callable[[Shared, Task], Result], payload: SerializedPayload, tasks: Sequence[Task]
) -> list[Result]:
    """Return the results of a batch of tasks. This runs in a worker process."""
    shared_data = payload.contents
    with limit_blas_threads():
        return [function(shared_data, task) for task in tasks]


class _BlasLimit:
    """A reference count for the process-wide limit on BLAS threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.caller_count = 0
        self.limiter: Any = None  # threadpoolctl's limiter class is private.


_blas = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _BlasLimit.__init__(_blas))


@cache
def _get_blas_controller(is_scipy_loaded: bool) -> ThreadpoolController:
    """Return the BLAS controller. The slow library search repeats once SciPy loads its BLAS."""
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread inside the context.

    BLAS threads would compete with the task threads, and stall small products on a busy machine.
    """
    state = _blas
    with state.lock:
        if state.caller_count == 0:
            controller = _get_blas_controller("scipy.linalg" in sys.modules)
            state.limiter = controller.limit(limits=1, user_api="blas")
        state.caller_count += 1
    try:
        yield
    finally:
        with state.lock:
            state.caller_count -= 1
            if state.caller_count == 0:
                state.limiter.restore_original_limits()
