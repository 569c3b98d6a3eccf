"""Points tiled cluster by cluster, and the exact search that treats them all as one cluster."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sclayout.core.neighbors.scan import GROUP, all_distances, fill_tiles, scan
from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.tiles import aligned_zeros, tile_count
from sclayout.core.runtime.workers import Workers

# Multiply-adds in one piece of work: some tens of milliseconds, so that Ctrl-C is prompt.
_PIECE = 1 << 29
# Points are met in runs that stay in the second-level cache while every query passes them.
_CACHED_VALUES = 1 << 16


class Neighbors(NamedTuple):
    """Each row's neighbours, nearest first. A row with too few ends in index -1 at infinite distance."""

    indices: np.ndarray
    distances: np.ndarray

    @classmethod
    def empty(cls, rows: int, k: int) -> "Neighbors":
        """Room for `k` neighbours of each row."""
        return cls(np.empty((rows, k), np.int32), np.empty((rows, k), np.float32))


@dataclass(frozen=True)
class TiledClusters:
    """Cluster c holds tiles `tile_starts[c]` up to `tile_starts[c + 1]`; `ids` names the point in each lane."""

    tiles: np.ndarray
    ids: np.ndarray
    tile_starts: np.ndarray

    @classmethod
    def build(cls, points: np.ndarray, order: np.ndarray, sizes: np.ndarray, workers: Workers) -> "TiledClusters":
        """Tile `points[order]`, which lists clusters of the given sizes one after the other."""
        tile_starts = starts_of(-(-sizes // LANES))
        ids = np.full(tile_starts[-1] * LANES, -1, np.int32)
        ids[np.arange(len(order)) + np.repeat(tile_starts[:-1] * LANES - starts_of(sizes)[:-1], sizes)] = order
        tiles = aligned_zeros(tile_starts[-1], points.shape[1], LANES)
        workers.over(lambda part: fill_tiles(points, ids[part.start * LANES :], tiles[part]), len(tiles), 2048)
        return cls(tiles, ids, tile_starts)

    @classmethod
    def whole(cls, points: np.ndarray, workers: Workers) -> "TiledClusters":
        """All the points in their own order, cut into runs that fit the cache."""
        run = LANES * tile_count(max(1, _CACHED_VALUES // points.shape[1]))
        sizes = np.diff([*range(0, len(points), run), len(points)])
        return cls.build(points, np.arange(len(points)), sizes, workers)

    def nearest(self, queries: np.ndarray, k: int, workers: Workers, label: str | None = None) -> Neighbors:
        """The exact `k` nearest points of each query, with squared distances."""
        result = Neighbors.empty(len(queries), k)
        clusters = len(self.tile_starts) - 1

        def search(rows: slice) -> None:
            matches = Matches(queries[rows], k)
            everyone = np.arange(rows.stop - rows.start, dtype=np.int32)
            matches.visit(self, np.tile(everyone, clusters), np.arange(clusters + 1) * len(everyone))
            result.indices[rows], result.distances[rows] = matches.result()

        workers.over(search, len(queries), GROUP * int(np.clip(_PIECE // GROUP // self.tiles.size, 2, 128)), label)
        return result

    def to_all(self, queries: np.ndarray) -> Neighbors:
        """Every point for each query, unsorted, with squared distances."""
        squared = np.empty((len(queries), len(self.ids)), np.float32)
        all_distances(
            self.tiles, queries, np.arange(len(queries), dtype=np.int32), squared, aligned_zeros(GROUP, LANES)
        )
        return Neighbors(np.broadcast_to(self.ids, squared.shape), squared)


class Matches:
    """The best `k` matches so far for a block of queries."""

    def __init__(self, queries: np.ndarray, k: int) -> None:
        self._queries, self._k = queries, k
        shape = (len(queries), 1 + LANES * tile_count(k))
        self._best = np.full(shape, np.inf, np.float32)
        self._best[:, 0] = -np.inf
        self._found = np.full(shape, -1, np.int32)
        self._scratch = aligned_zeros(GROUP, LANES)

    def visit(self, clusters: TiledClusters, visitors: np.ndarray, visitor_starts: np.ndarray) -> None:
        """Offer cluster c to the queries `visitors[visitor_starts[c]:visitor_starts[c + 1]]`."""
        points = clusters.tiles, clusters.ids.view(np.float32), clusters.tile_starts
        state = self._best, self._found.view(np.float32), self._scratch
        scan(*points, self._queries, visitors, visitor_starts, self._k, *state)

    def result(self) -> Neighbors:
        """The matches, with squared distances."""
        return Neighbors(self._found[:, 1 : self._k + 1], self._best[:, 1 : self._k + 1])


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each run of the given sizes starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def stable_order(labels: np.ndarray, count: int) -> np.ndarray:
    """Row numbers sorted by a label below `count`. NumPy sorts 16-bit keys in linear time."""
    return np.argsort(labels.astype(np.uint16) if count <= 1 << 16 else labels, kind="stable")


def nearest(points: np.ndarray, queries: np.ndarray, k: int, workers: Workers, label: str | None = None) -> Neighbors:
    """The exact `k` nearest of `points` for each query, with squared distances."""
    return TiledClusters.whole(points, workers).nearest(queries, k, workers, label)
