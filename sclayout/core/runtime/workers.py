"""Threads and progress for one call.

Work is cut into pieces whose bounds never depend on the number of threads, and BLAS is held to one
thread meanwhile, so results are the same bit for bit at any `n_jobs`. Plain threads over kernels that
release the GIL avoid Numba's threading layers, which are unsafe after a fork or from several threads.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import islice
from numbers import Integral
from operator import add
from typing import Any, TypeVar

from tqdm import tqdm  # not tqdm.auto, which warns in notebooks that lack ipywidgets

from sclayout.core.runtime import cgroups
from sclayout.core.runtime.blas import limit_this_thread, single_threaded_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_BEFORE_BAR = 2.0


class Workers:
    """Runs the pieces of one call on a fixed number of threads."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "sclayout", limit_this_thread) if count > 1 else None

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
        results: dict[int, Result] = {}
        errors: dict[int, Exception] = {}
        waiting = deque(enumerate(pieces))
        bar = iter(progress(pieces, len(pieces), label) if label and len(pieces) > 1 else ())

        def take_pieces(thread: int) -> None:
            shown = 0
            with suppress(IndexError):  # none is waiting
                while True:
                    number, rows = waiting.popleft()
                    try:
                        results[number] = task(rows)
                    except Exception as error:
                        errors[number] = error
                        waiting.clear()
                    if thread == 0:
                        shown += len(list(islice(bar, len(results) - shown)))

        try:
            self.together(take_pieces, min(self.count, len(pieces)))
        finally:
            waiting.clear()
        list(bar)
        if errors:  # the one that a single thread would have met
            raise errors[min(errors)]
        return [results[number] for number in range(len(pieces))]

    def share(self, count: int, least: int, most: int) -> int:
        """A size of piece that gives each thread a few. Only for work whose result does not depend on the pieces."""
        return int(min(max(-(-count // (3 * self.count - 2)), least), most))

    def total(self, task: Callable[[slice], Any], count: int, size: int, label: str | None = None) -> Any:
        """The sum of `task` over the slices, added in order as they come."""
        pieces = slices(count, size)
        results = self.map(task, pieces)
        return reduce(add, progress(results, len(pieces), label) if label else results)

    def together(self, task: Callable[[int], None], count: int) -> None:
        """Call `task(0)` here, and `task(1)`, ... on other threads if they get to it before that has ended."""
        helping = [self._pool.submit(task, number) for number in range(1, count)] if self._pool else []
        task(0)
        for future in helping:
            if not future.cancel():
                future.result()

    def close(self) -> None:
        """Drop the pieces that have not started, and wait for the others."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


SERIAL = Workers()


def slices(count: int, size: int) -> list[slice]:
    """Cut `count` rows into slices of `size`. No rows give one empty slice, so results keep their shape."""
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def rows_holding(amount: int, rows: int, total: int) -> int:
    """How many of so many `rows` hold this `amount` of the `total` that all hold."""
    return 1 + amount * rows // (total + 1)


def progress(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Show a bar in a terminal or a notebook, once the loop has proved slow."""
    if not ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())):
        return items
    return tqdm(items, desc=label, total=total, leave=False, delay=_SECONDS_BEFORE_BAR)


def _usable_cores() -> int:
    """Joblib knows the affinity and a container's quota, but not those of nested groups."""
    from joblib import cpu_count

    return int(min(cpu_count(), cgroups.cores()))


@contextmanager
def start_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Provide `n_jobs` threads. `None` and -1 mean all the cores that the process may use, -2 all but one."""
    if n_jobs is None:
        n_jobs = -1
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    count = int(n_jobs) if n_jobs > 0 else max(1, _usable_cores() + 1 + int(n_jobs))
    # Threads beyond the processors that this process may run on could only wait for each other.
    workers = Workers(min(count, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else count)
    with single_threaded_blas():
        try:
            yield workers
        finally:
            workers.close()
