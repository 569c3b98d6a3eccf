"""How the calls scale with threads, and how much of each runs outside the pieces that threads share."""

import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

import sclayout as scl
from benchmarks.data import as_anndata, load, mapping_task, resampled
from benchmarks.harness import Lane, peer, print_table, timed
from sclayout.core.runtime.workers import SERIAL, Workers, slices

_MAPPED_CELLS = (10_000, 100_000)


def race(options: Namespace) -> None:
    """Print the best of two times at 1, 2, 4, ... threads, and at four times the cores."""
    cores = len(os.sched_getaffinity(0))
    counts = [count for count in (1, 2, 4, 8, 16, 32) if count < cores] + [cores]
    rows, has_peer = [], peer("umap", "umap-learn")
    for name in options.sets:
        points = load(name, options.data)[0]
        for tool in (scl.tl.umap_lite, scl.tl.phate):
            rows.append({"call": tool.__name__, "set": name} | _scaling(partial(tool, as_anndata(points)), counts))
        if has_peer:
            with Lane() as lane:
                rows.append({"call": "umap-learn", "set": name} | lane.run(_peer, points, counts)[0])
    if options.data is not None:
        atlas, query = mapping_task("kang_stim", options.data)
        scl.tl.umap_lite(atlas)
        reference = scl.Reference.from_anndata(atlas, labels="label")
        for cells in _MAPPED_CELLS:
            call = partial(scl.tl.project_onto, resampled(query, cells), reference)
            rows.append({"call": "project_onto", "set": f"kang_stim:{cells}"} | _scaling(call, counts))
    print_table("seconds by threads", rows)


def _scaling(call: Callable[..., Any], counts: list[int]) -> dict[str, float]:
    call()
    tried = [*counts, 4 * counts[-1]]
    seconds = np.min([[timed(call, n_jobs=count)[0] for count in tried] for _ in range(2)], axis=0)
    found = {str(count): each for count, each in zip(tried, seconds, strict=True)}
    return found | {"ratio": seconds[0] / seconds[-2], "serial": _serial_share(call)}


def _serial_share(call: Callable[..., Any]) -> float:
    """On one thread: the share of the time outside the work that is cut in several pieces for 16 threads."""
    shared, depth = 0.0, 0

    def counted(workers: Workers, task: Callable[..., Any], item: Any) -> Any:
        nonlocal shared, depth
        if workers is SERIAL:
            return task(item)
        depth, start = depth + 1, time.perf_counter()
        result = task(item)
        depth -= 1
        shared += (time.perf_counter() - start) * (depth == 0)
        return result

    def mapping(workers: Workers, task: Callable[..., Any], items: Iterable[Any]) -> Iterator[Any]:
        return map(partial(counted, workers, task), items)

    def over(workers: Workers, task: Callable[..., Any], count: int, size: int, _label: str | None = None) -> list:
        return list(mapping(workers if count > size else SERIAL, task, slices(count, size)))

    def as_if_sixteen(workers: Workers, count: int = 1) -> None:
        workers.count, workers._pool = 16, None

    def together(workers: Workers, task: Callable[..., Any], count: int) -> None:
        counted(workers if count > 1 else SERIAL, task, 0)

    with patch.multiple(Workers, __init__=as_if_sixteen, map=mapping, over=over, together=together):
        seconds = timed(call)[0]
    return 1 - shared / seconds


def _peer(points: np.ndarray, counts: list[int]) -> dict[str, float]:
    from umap import UMAP

    def seconds(count: int) -> float:
        return timed(UMAP(min_dist=0.5, compatibility_layout=False, n_jobs=count).fit, points)[0]

    seconds(counts[-1])  # compiles
    found = {str(count): seconds(count) for count in counts}
    return found | {"ratio": found["1"] / found[str(counts[-1])]}
