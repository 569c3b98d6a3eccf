"""Threads and progress for one call.

Work is cut into pieces whose bounds never depend on the number of threads, and BLAS is held to one
thread meanwhile, so results are the same bit for bit at any `n_jobs`. Plain threads over kernels that
release the GIL avoid Numba's threading layers, which are unsafe after a fork or from several threads.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, reduce
from numbers import Integral
from operator import add
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller below finds it)
from threadpoolctl import ThreadpoolController
from tqdm import tqdm  # not tqdm.auto, which warns in notebooks that lack ipywidgets

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_BEFORE_BAR = 2.0


class Workers:
    """Runs the pieces of one call on a fixed number of threads."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "sclayout") if count > 1 else None

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `task(item)` in order. Few results wait at a time, so blocks from disk can stream."""
        if self._pool is None:
            yield from map(task, items)
            return
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(self._pool.submit(task, item))
            if len(waiting) > 2 * self.count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def over(self, task: Callable[[slice], Result], count: int, size: int, label: str | None = None) -> list[Result]:
        """Call `task` on each slice of `size` out of `count` rows. A `label` gives slow work a progress bar."""
        pieces = slices(count, size)
        results = map(task, pieces) if len(pieces) == 1 else self.map(task, pieces)
        return list(progress(results, len(pieces), label) if label else results)

    def total(self, task: Callable[[slice], Any], count: int, size: int, label: str | None = None) -> Any:
        """The sum of `task` over the slices, added in order as they come."""
        pieces = slices(count, size)
        results = self.map(task, pieces)
        return reduce(add, progress(results, len(pieces), label) if label else results)

    def close(self) -> None:
        """Drop the pieces that have not started, and wait for the others."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


SERIAL = Workers()


def slices(count: int, size: int) -> list[slice]:
    """Cut `count` rows into slices of `size`. No rows give one empty slice, so results keep their shape."""
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def progress(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Show a bar in a terminal or a notebook, once the loop has proved slow."""
    if not ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())):
        return items
    return tqdm(items, desc=label, total=total, leave=False, delay=_SECONDS_BEFORE_BAR)


@contextmanager
def start_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Provide `n_jobs` threads. `None` and -1 mean all the cores that the process may use, -2 all but one."""
    if n_jobs is None:
        n_jobs = -1
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = Workers(int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs)))
    with _single_threaded_blas:
        try:
            yield workers
        finally:
            workers.close()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas:
    """The BLAS limit is process-wide: the first of overlapping calls sets it, and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._calls == 0:
                self._limit = _blas().limit(limits=1)
            self._calls += 1

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._calls -= 1
            if self._calls == 0:
                self._limit.restore_original_limits()

    def forget_parent(self) -> None:
        """A forked child has none of its parent's threads, so their calls will never end in it."""
        if self._calls:
            self._limit.restore_original_limits()
        self._lock, self._calls = threading.Lock(), 0


_single_threaded_blas = _SingleThreadedBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_single_threaded_blas.forget_parent)
