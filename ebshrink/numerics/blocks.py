"""Work on cache-sized blocks, on threads, so that a groups × components array is never held whole."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Lock, current_thread
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from ebshrink.numerics.types import Array

_CELLS = 1 << 17
LONG_BLOCKS = 16  # a width for work that makes a matrix of sums from each block, so that those are few
_MOST_THREADS = 8
_POOLS = ThreadpoolController()
_THREAD_NAME = "ebshrink"

T = TypeVar("T")
R = TypeVar("R")


class _SerialBlas:
    """The limit belongs to the process, so the first fit to start sets it and the last to end lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(_POOLS.limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.close()


# The matrices here are small, and BLAS's own threads would fight the blocks' threads for the cores.
serial_blas = _SerialBlas()


def on_threads(work: Callable[[T], R], items: Sequence[T], width: int = _CELLS) -> list[R]:
    """The work's result for each item of about `width` cells. Little work, or work on a thread, starts no threads."""
    if len(items) < 2 or 2 * width < _CELLS or current_thread().name.startswith(_THREAD_NAME):
        return list(map(work, items))
    np.empty(30 * _CELLS)  # once it has freed a block this big, malloc stops handing smaller ones back to the system
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS), _THREAD_NAME) as pool:
        return list(pool.map(work, items))


def in_blocks(work: Callable[[slice], Sequence[Array]], length: int, width: int) -> list[Array]:
    """Run `work` on slices of `length` items of `width` cells each, and join its arrays along their first axis."""
    step = max(1, _CELLS // max(width, 1))
    if length <= step:
        return list(work(slice(None)))
    results = on_threads(work, [slice(start, start + step) for start in range(0, length, step)])
    return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]
