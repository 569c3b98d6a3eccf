"""Each query's best matches among tiled points, and the exact search that meets them all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sclayout.core.neighbors.clusters import TiledClusters
from sclayout.core.neighbors.grid import BEYOND, ROUNDING, Grid, grid_for, reaches_out
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.scan import GROUP, remeasure, scan
from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.tiles import aligned_zeros, tile_count
from sclayout.core.runtime.workers import Workers


class Precision(NamedTuple):
    """By the share `tolerance` of its distance, the last neighbour may be farther than a point that was passed over.

    So many `spare` matches widen the margin. Unless they are `remeasured`, the distances may err by as much.
    """

    tolerance: float
    spare: int = 0
    remeasured: bool = True


EXACT, APPROXIMATE, ROUGH = Precision(5e-5, spare=2), Precision(5e-3), Precision(6e-3, remeasured=False)


class Matches:
    """The best `kept` matches so far for a block of queries, scored on the `grid` if there is one."""

    def __init__(self, clusters: TiledClusters, queries: np.ndarray, kept: int, grid: Grid | None) -> None:
        self.queries, self.grid, self._clusters = (
            np.ascontiguousarray(queries) if grid is None else grid.encoded(queries),
            grid,
            clusters,
        )
        self._kept, shape = kept, (len(queries), LANES * tile_count(kept))
        self._best, self._found = aligned_zeros(*shape), aligned_zeros(*shape).view(np.int32)
        self._best[:], self._found[:] = np.inf if grid is None else BEYOND, -1
        self._offers = aligned_zeros(GROUP + 1, LANES)

    def visit(self, visitors: np.ndarray, visitor_starts: np.ndarray) -> None:
        """Offer cluster c to the queries `visitors[visitor_starts[c]:visitor_starts[c + 1]]`."""
        points = self._clusters.tiles(self.grid), self._clusters.ids.view(np.float32), self._clusters.tile_starts
        state = self._best, self._found.view(np.float32), self._offers
        scan(*points, self.queries, visitors, visitor_starts, self._kept - 1, self.grid and self.grid.step, *state)

    def result(self) -> Neighbors:
        """The matches, with their scores."""
        return Neighbors(*(np.ascontiguousarray(each[:, : self._kept]) for each in (self._found, self._best)))


def matched(
    clusters: TiledClusters,
    queries: np.ndarray,
    k: int,
    precision: Precision,
    visit: Callable[[Matches, np.ndarray | slice], None],
) -> Neighbors:
    """Have `visit` search for some rows of the queries: on the grid, and again without it where that may have erred.

    What was passed over is at least as far as the last match was on the grid.
    """
    grid = clusters.grid
    kept = k if grid is None else min(k + precision.spare, LANES * tile_count(k + 1))
    visit(matches := Matches(clusters, queries, kept, grid), slice(None))
    found, best = matches.result()
    if grid is None:
        return Neighbors(found, best)
    steps = np.sqrt(2 * best[:, -1])
    passed_over = np.maximum(steps - ROUNDING, 0) * np.float32(grid.step)
    rows = np.arange(len(found)) if precision.remeasured else np.flatnonzero(reaches_out(matches.queries, steps))
    best *= grid.unit
    remeasure(clusters.points, np.ascontiguousarray(queries), rows, best, found)
    found, best = found[:, :k], best[:, :k]
    doubtful = np.sqrt(best[:, -1]) > (1 + precision.tolerance) * passed_over
    if len(rows := np.flatnonzero(doubtful if precision.remeasured else doubtful | (steps <= ROUNDING))):
        visit(matches := Matches(clusters, queries[rows], k, None), rows)
        found[rows], best[rows] = matches.result()
    return Neighbors(found, best)


def nearest_among(
    clusters: TiledClusters,
    queries: np.ndarray,
    k: int,
    workers: Workers,
    precision: Precision = EXACT,
    label: str | None = None,
    own: np.ndarray | None = None,
) -> Neighbors:
    """The `k` nearest points of each query, less its `own`, with squared distances. Every point is met."""
    result, count = Neighbors.empty(len(queries), k - (own is not None)), len(clusters.tile_starts) - 1

    def visit(matches: Matches, _rows: np.ndarray | slice) -> None:
        everyone = np.arange(len(matches.queries), dtype=np.int32)
        matches.visit(np.tile(everyone, count), np.arange(count + 1) * len(everyone))

    def search(rows: slice) -> None:
        result.put(rows, matched(clusters, queries[rows], k, precision, visit), own)

    workers.over(search, len(queries), clusters.piece(len(queries), workers), label)
    return result


def nearest(
    points: np.ndarray,
    queries: np.ndarray,
    k: int,
    workers: Workers,
    precision: Precision = EXACT,
    label: str | None = None,
) -> Neighbors:
    """The `k` nearest of `points` for each query, with squared distances."""
    return nearest_among(TiledClusters.whole(points, grid_for(points), workers), queries, k, workers, precision, label)
