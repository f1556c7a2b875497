"""Many small tasks, shared among processes once they turn out to be long. Threads would queue for Python's lock."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from ebshrink.progress import stage

Task = TypeVar("Task")
Result = TypeVar("Result")

_TRIAL, _WORTH_SHARING = 0.2, 3.0  # seconds; a process takes about one to start
_FEWEST_TASKS = 16  # fewer that take so long are large, and so are on threads already
_MOST_PROCESSES = 8


def run_all(work: Callable[[Task], Result], tasks: Sequence[Task], label: str) -> list[Result]:
    """The results in order, as a stage of progress. They are the same wherever the work was done."""
    results: list[Result] = []
    start = time.perf_counter()
    with stage(label, (lambda: len(results) / len(tasks)) if len(tasks) > 1 else None):
        for task in tasks:
            results.append(work(task))
            spent, left = time.perf_counter() - start, len(tasks) - len(results)
            if left >= _FEWEST_TASKS and spent >= _TRIAL and spent / len(results) * left >= _WORTH_SHARING:
                # Not every Python may start processes. What is left is then done here, where a task that is at fault
                # raises its own error, in its turn.
                with suppress(Exception):
                    _share(work, tasks[len(results) :], results.append)
                break
        for task in tasks[len(results) :]:
            results.append(work(task))
    return results


def _share(work: Callable[[Task], Result], tasks: Sequence[Task], receive: Callable[[Result], None]) -> None:
    from joblib import Parallel, cpu_count, delayed

    # With no `max_nbytes`, the user's data go through pipes and never into temporary files.
    pool = Parallel(min(cpu_count(), _MOST_PROCESSES), return_as="generator", max_nbytes=None)
    with _safe_path():
        for result in pool(map(delayed(work), tasks)):
            receive(result)


@contextmanager
def _safe_path() -> Iterator[None]:
    """A new Python would import from the working directory first, and so run any random.py that lay beside the data."""
    was_safe = os.environ.get("PYTHONSAFEPATH")
    os.environ["PYTHONSAFEPATH"] = was_safe or "1"
    try:
        yield
    finally:
        if not was_safe:
            os.environ.pop("PYTHONSAFEPATH", None)
