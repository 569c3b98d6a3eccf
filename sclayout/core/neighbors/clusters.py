"""Points tiled cluster by cluster, and the exact search that treats them all as one cluster."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sclayout.core.neighbors.grid import BEYOND, ROUNDING, Grid, drawn_in, emptied
from sclayout.core.neighbors.scan import GROUP, all_distances, find_homes, remeasure, scan
from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.tiles import aligned_zeros, tile_count
from sclayout.core.runtime.workers import SERIAL, Workers

# Multiply-adds in a piece of work: some tens of milliseconds, so that Ctrl-C is prompt; and the fewest for a thread.
_PIECE, _LEAST_PIECE = 1 << 30, 1 << 24
# Points are met in runs that stay in the second-level cache while every query passes them.
_CACHED_VALUES = 1 << 16
# From this many columns and points, ranking on the grid is the faster way.
_GRID_COLUMNS, _GRID_POINTS = 6, 100
# Tolerances: by this share of its distance, the last neighbour may be farther than a point that was passed over.
EXACT, APPROXIMATE = 5e-5, 5e-3
# Below this score, about 30 steps, the grid is too coarse even for clustering.
_ROUGH_SCORE = 500
_TILING = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
    os.register_at_fork(before=_TILING.acquire, after_in_parent=_TILING.release, after_in_child=_TILING.release)


class Neighbors(NamedTuple):
    """Each row's neighbours, nearest first. A row with too few ends in index -1 at infinite distance."""

    indices: np.ndarray
    distances: np.ndarray

    @classmethod
    def empty(cls, rows: int, k: int) -> "Neighbors":
        """Room for `k` neighbours of each row."""
        return cls(np.empty((rows, k), np.int32), np.empty((rows, k), np.float32))


class Homes(NamedTuple):
    """Each row's nearest centre, and its squared distances to that and to about the sixth nearest."""

    home: np.ndarray
    to_home: np.ndarray
    to_sixth: np.ndarray


@dataclass(frozen=True)
class TiledClusters:
    """Cluster c holds tiles `tile_starts[c]` up to `tile_starts[c + 1]`; `ids` names the point in each lane."""

    points: np.ndarray
    ids: np.ndarray
    tile_starts: np.ndarray
    grid: Grid | None
    _tiles: dict[bool, np.ndarray] = field(default_factory=dict)

    @classmethod
    def build(
        cls, points: np.ndarray, order: np.ndarray, sizes: np.ndarray, grid: Grid | None, workers: Workers
    ) -> "TiledClusters":
        """Tile `points[order]`, which lists clusters of the given sizes one after the other."""
        tile_starts = starts_of(-(-sizes // LANES))
        ids = np.full(tile_starts[-1] * LANES, -1, np.int32)
        ids[np.arange(len(order)) + np.repeat(tile_starts[:-1] * LANES - starts_of(sizes)[:-1], sizes)] = order
        clusters = cls(np.ascontiguousarray(points), ids, tile_starts, grid)
        clusters._tiles[grid is not None] = clusters._tiled(grid, workers)
        return clusters

    @classmethod
    def whole(cls, points: np.ndarray, grid: Grid | None, workers: Workers) -> "TiledClusters":
        """All the points in their own order, cut into runs that fit the cache."""
        run = LANES * tile_count(max(1, _CACHED_VALUES // points.shape[1]))
        sizes = np.diff([*range(0, len(points), run), len(points)])
        return cls.build(points, np.arange(len(points)), sizes, grid, workers)

    def tiles(self, grid: Grid | None) -> np.ndarray:
        """Those on the grid, or else the points' own values, which are tiled when first needed."""
        if grid is None and False not in self._tiles:
            with _TILING:
                if False not in self._tiles:
                    self._tiles[False] = self._tiled(None, SERIAL)
        return self._tiles[grid is not None]

    def nearest(
        self, queries: np.ndarray, k: int, workers: Workers, label: str | None = None, tolerance: float = EXACT
    ) -> Neighbors:
        """The `k` nearest points of each query, with squared distances. Every point is met."""
        result = Neighbors.empty(len(queries), k)
        clusters = len(self.tile_starts) - 1

        def visit(matches: Matches, _rows: np.ndarray | slice) -> None:
            everyone = np.arange(len(matches.queries), dtype=np.int32)
            matches.visit(np.tile(everyone, clusters), np.arange(clusters + 1) * len(everyone))

        def search(rows: slice) -> None:
            result.indices[rows], result.distances[rows] = matched(self, queries[rows], k, tolerance, visit)

        workers.over(search, len(queries), self._piece(len(queries), workers), label)
        return result

    def homes(self, queries: np.ndarray, workers: Workers, label: str | None = None) -> Homes:
        """Each query's nearest point, or one that is as good for clustering. The points must be tiled `whole`."""
        home, squares = np.empty(len(queries), np.int32), np.empty((2, len(queries)), np.float32)

        def found(values: np.ndarray, grid: Grid | None) -> tuple[np.ndarray, np.ndarray]:
            rows, scores = np.arange(len(values), dtype=np.int32), np.empty((2, len(values)), np.float32)
            nearest_points, scratch = np.empty_like(rows), aligned_zeros(3, GROUP, LANES)
            find_homes(self.tiles(grid), values, rows, grid and grid.step, nearest_points, scores, scratch)
            return nearest_points, scores

        def search(part: slice) -> None:
            rows = np.arange(part.start, part.stop)
            if self.grid is not None:
                home[part], scores = found(encoded := self.grid.encoded(queries[part]), self.grid)
                squares[:, part] = scores * self.grid.unit
                rows = rows[drawn_in(encoded) | (scores[1] < _ROUGH_SCORE)]
            if len(rows):
                home[rows], squares[:, rows] = found(queries[rows], None)

        workers.over(search, len(queries), self._piece(len(queries), workers), label)
        return Homes(home, *squares)

    def to_all(self, queries: np.ndarray) -> Neighbors:
        """Every point for each query, unsorted, with squared distances."""
        squared, rows = np.empty((len(queries), len(self.ids)), np.float32), np.arange(len(queries), dtype=np.int32)
        all_distances(self.tiles(None), queries, rows, squared, aligned_zeros(GROUP, LANES))
        return Neighbors(np.broadcast_to(self.ids, squared.shape), squared)

    def _piece(self, count: int, workers: Workers) -> int:
        work = GROUP * len(self.ids) * self.points.shape[1]
        return GROUP * workers.share(-(-count // GROUP), -(-_LEAST_PIECE // work), min(max(_PIECE // work, 2), 2048))

    def _tiled(self, grid: Grid | None, workers: Workers) -> np.ndarray:
        """Empty lanes lie too far away to match."""
        width = (self.points if grid is None else grid.encoded(self.points[:0])).shape[1]
        tiles = aligned_zeros(len(self.ids) // LANES, width, LANES)

        def fill(part: slice) -> None:
            ids = self.ids[part.start * LANES : part.stop * LANES]
            rows = self.points.take(ids, axis=0)
            if grid is None:
                rows[ids < 0] = np.inf
            else:
                emptied(rows := grid.encoded(rows, -1), ids < 0)
            tiles[part] = rows.reshape(-1, LANES, width).transpose(0, 2, 1)

        workers.over(fill, len(tiles), 256)
        return tiles


def grid_for(points: np.ndarray, count: int | None = None) -> Grid | None:
    """A grid that holds the points, if it would speed a search among them, or among `count` centres of theirs."""
    worthwhile = points.shape[1] >= _GRID_COLUMNS and (count or len(points)) >= _GRID_POINTS
    return Grid.fit(points) if worthwhile else None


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
    tolerance: float,
    visit: Callable[[Matches, np.ndarray | slice], None],
) -> Neighbors:
    """Have `visit` search for some rows of the queries: on the grid, and again without it where that may have erred.

    What was passed over is at least as far as the last match was on the grid. Spare matches widen that margin.
    """
    grid, kept = clusters.grid, k
    if grid is not None and tolerance == EXACT:
        kept = min(k + 2, LANES * tile_count(k + 1))
    visit(matches := Matches(clusters, queries, kept, grid), slice(None))
    found, best = matches.result()
    if grid is None:
        return Neighbors(found, best)
    passed_over = np.maximum(np.sqrt(2 * best[:, -1]) - ROUNDING, 0) * np.float32(grid.step)
    remeasure(clusters.points, np.ascontiguousarray(queries), best, found)
    found, best = found[:, :k], best[:, :k]
    if len(rows := np.flatnonzero(np.sqrt(best[:, -1]) > (1 + tolerance) * passed_over)):
        visit(matches := Matches(clusters, queries[rows], k, None), rows)
        found[rows], best[rows] = matches.result()
    return Neighbors(found, best)


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each run of the given sizes starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def stable_order(labels: np.ndarray, count: int) -> np.ndarray:
    """Row numbers sorted by a label below `count`. NumPy sorts 16-bit keys in linear time."""
    return np.argsort(labels.astype(np.uint16) if count <= 1 << 16 else labels, kind="stable")


def nearest(
    points: np.ndarray,
    queries: np.ndarray,
    k: int,
    workers: Workers,
    tolerance: float = EXACT,
    label: str | None = None,
) -> Neighbors:
    """The `k` nearest of `points` for each query, with squared distances."""
    return TiledClusters.whole(points, grid_for(points), workers).nearest(queries, k, workers, label, tolerance)


def nearest_centres(centres: np.ndarray, points: np.ndarray, workers: Workers, label: str | None = None) -> Homes:
    """Each point's nearest centre, or one that is as good for clustering."""
    return TiledClusters.whole(centres, grid_for(points, len(centres)), workers).homes(points, workers, label)
