"""Points tiled cluster by cluster."""

import os
import threading
from dataclasses import dataclass, field

import numpy as np

from sclayout.core.counting import starts_of
from sclayout.core.neighbors.grid import Grid, emptied
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.scan import GROUP, all_distances
from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.tiles import aligned_zeros, tile_count
from sclayout.core.runtime.workers import SERIAL, Workers

# Multiply-adds in a piece of work: some tens of milliseconds, so that Ctrl-C is prompt; and the fewest for a thread.
_PIECE, _LEAST_PIECE = 1 << 30, 1 << 24
# Points are met in runs that stay in the second-level cache while every query passes them.
_CACHED_VALUES = 1 << 16
_TILING = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
    os.register_at_fork(before=_TILING.acquire, after_in_parent=_TILING.release, after_in_child=_TILING.release)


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

    def to_all(self, queries: np.ndarray) -> Neighbors:
        """Every point for each query, unsorted, with squared distances."""
        squared, rows = np.empty((len(queries), len(self.ids)), np.float32), np.arange(len(queries), dtype=np.int32)
        all_distances(self.tiles(None), queries, rows, squared, aligned_zeros(GROUP, LANES))
        return Neighbors(np.broadcast_to(self.ids, squared.shape), squared)

    def piece(self, count: int, workers: Workers) -> int:
        """How many of `count` queries that each meet every point make one piece of work."""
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
