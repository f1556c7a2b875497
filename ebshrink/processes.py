"""Many small tasks, shared among processes once they turn out to be long. Threads would queue for Python's lock."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ebshrink.progress import stage

Task = TypeVar("Task")
Result = TypeVar("Result")

_TRIAL, _WORTH_SHARING = 0.1, 3.0  # seconds; a process takes about one to start
_FEWEST_TASKS = 16  # fewer that take so long are large, and so are on threads already
_MOST_PROCESSES = 8


def run_all(work: Callable[[Task], Result], tasks: Sequence[Task], label: str) -> list[Result]:
    """The results in order, as a stage of progress. They are the same wherever the work was done."""
    results: list[Result] = []
    with stage(label, (lambda: len(results) / len(tasks)) if len(tasks) > 1 else None):
        for result in _results(work, tasks):
            results.append(result)
    return results


def _results(work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    start = time.perf_counter()
    for done, task in enumerate(tasks):
        spent, left = time.perf_counter() - start, len(tasks) - done
        if done > 1 and left >= _FEWEST_TASKS and spent >= _TRIAL and spent / done * left >= _WORTH_SHARING:
            yield from _shared(work, tasks[done:])
            return
        yield work(task)


def _shared(work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    from joblib import Parallel, cpu_count, delayed

    # With no `max_nbytes`, the user's data go through pipes and never into temporary files.
    pool = Parallel(min(cpu_count(), _MOST_PROCESSES), return_as="generator", max_nbytes=None)
    yield from pool(map(delayed(work), tasks))
