"""Many small tasks, shared among processes if the user allows it. Threads would queue for Python's lock.

The workers belong to one call and end with it. joblib's `Parallel` is not used, because it keeps one executor for the
whole process, which deadlocks inside the user's own loop, hangs after a fork and outlives its work.
"""

import atexit
import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar

from ebshrink.progress import stage
from ebshrink.settings import require

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Task = TypeVar("Task")
Result = TypeVar("Result")

_TRIAL, _WORTH_SHARING, _BATCH = 0.1, 3.0, 0.04  # seconds; a process takes about one to start
_FEWEST_TASKS = 16  # fewer that take so long are large, and so are on threads already
_QUEUED = 3  # batches for each worker
_ENVIRONMENT = threading.Lock()


class _Workers(ExitStack):
    """Processes that start when they are first needed, and stop when this is closed."""

    def __init__(self, jobs: int) -> None:
        super().__init__()
        self._jobs, self._count = jobs, 0
        self._executor: Any = None

    def map(self, work: Callable[[Task], Result], tasks: Sequence[Task], seconds: float) -> Iterator[Result]:
        """The results in order, of tasks that take so many seconds each; or none, if only one process is allowed.

        This process is one of the jobs. It takes a batch whenever the workers have enough, as while they start.
        """
        if self._executor is None:
            from joblib import cpu_count

            allowed = self._jobs if self._jobs > 0 else cpu_count() + 1 + self._jobs
            self._count = min(allowed, len(tasks), 2 + int(seconds * len(tasks))) - 1  # each should repay its start
            if self._count < 1:
                return
            self._start()
        size = max(min(int(_BATCH / seconds), len(tasks) // (_QUEUED * (self._count + 1))), 1)
        queue: deque[Future[list[Result]]] = deque()
        try:
            for start in range(0, len(tasks), size):
                batch = tasks[start : start + size]
                if sum(not each.done() for each in queue) < _QUEUED * self._count:
                    queue.append(self._executor.submit(_run_in_worker, work, batch))
                else:
                    queue.append(Future())
                    queue[-1].set_result(list(map(work, batch)))
                while queue and queue[0].done():
                    yield from queue.popleft().result()
            for each in queue:
                yield from each.result()
        except KeyboardInterrupt:
            self._held.close()  # or closing would wait for the batches under way
            raise

    def _start(self) -> None:
        from multiprocessing import Pipe

        from joblib.externals.loky import ProcessPoolExecutor

        lifeline, self._held = map(self.enter_context, Pipe(duplex=False))
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        with _safe_path():
            executor = ProcessPoolExecutor(
                self._count, initializer=_follow_parent, initargs=(lifeline,), env=one_thread
            )
            self._executor = self.enter_context(executor)
            executor.submit(int)  # the first task starts every worker


_WORKERS: ContextVar[_Workers | None] = ContextVar("workers", default=None)


@contextmanager
def sharing(jobs: int | None) -> Iterator[None]:
    """Let the block's tasks go to this many processes, counted as scikit-learn's `n_jobs`. An outer block decides."""
    valid = jobs is None or (isinstance(jobs, Integral) and not isinstance(jobs, bool) and jobs != 0)
    require(valid, "jobs", jobs, "a number of processes, or -1 for one a core")
    if jobs is None or _WORKERS.get() is not None:
        yield
        return
    with _Workers(int(jobs)) as workers:
        token = _WORKERS.set(workers)
        try:
            yield
        finally:
            _WORKERS.reset(token)


def run_all(work: Callable[[Task], Result], tasks: Sequence[Task], label: str) -> list[Result]:
    """The results in order, as a stage of progress. They are the same wherever the work was done."""
    results: list[Result] = []
    start, workers = time.perf_counter(), _WORKERS.get()
    with stage(label, (lambda: len(results) / len(tasks)) if len(tasks) > 1 else None):
        while len(results) < len(tasks):
            results.append(work(tasks[len(results)]))
            spent, left = time.perf_counter() - start, len(tasks) - len(results)
            each = spent / len(results)
            if workers is not None and left >= _FEWEST_TASKS and spent >= _TRIAL and each * left >= _WORTH_SHARING:
                # Not every process may start others: a worker of multiprocessing.Pool may not. What is left is then
                # done here, where a task that is at fault raises its own error, in its turn.
                with suppress(Exception):
                    results.extend(workers.map(work, tasks[len(results) :], each))
                workers = None
    return results


def _run_in_worker(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    _freeze_imports()
    return list(map(work, tasks))


@cache
def _freeze_imports() -> None:
    """The first tasks have loaded the libraries, whose objects the executor would search for cycles every second."""
    gc.freeze()


def _follow_parent(lifeline: "Connection") -> None:
    """End this worker once the parent's end of the pipe closes, which it does however the parent dies."""

    def wait() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    gc.set_threshold(100_000)  # or a seventh of the start goes on such searches
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent deals with it
    threading.Thread(target=wait, daemon=True).start()
    atexit.register(os._exit, 0)  # the parent would otherwise wait while every library is unloaded


@contextmanager
def _safe_path() -> Iterator[None]:
    """A new Python would import from the working directory first, and so run any random.py that lay beside the data."""
    with _ENVIRONMENT:
        was_safe = os.environ.get("PYTHONSAFEPATH")
        os.environ["PYTHONSAFEPATH"] = was_safe or "1"
        try:
            yield
        finally:
            if not was_safe:
                os.environ.pop("PYTHONSAFEPATH", None)
