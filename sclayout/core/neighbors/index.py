"""The Euclidean index: k-means clusters, of which a query visits those that are nearly as close as its own.

With h and g the squared distances to a query's nearest and about its sixth nearest centres, and s the mean squared
radius of the nearest (its home), the query visits every centre up to `g + reach * (h + s)`. For the same recall, this
rule meets a fifth fewer points than a fixed number of visits.
"""

from dataclasses import dataclass, replace

import numpy as np

from sclayout.core.counting import stable_order, starts_of
from sclayout.core.neighbors.centres import Centres, Homes
from sclayout.core.neighbors.clusters import TiledClusters
from sclayout.core.neighbors.grid import grid_for
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.matching import Matches, Precision, matched, nearest_among
from sclayout.core.runtime.workers import SERIAL, Workers

EXACT_UP_TO = 8192
_LABEL = "Finding neighbours"


@dataclass(frozen=True)
class Partition:
    """What building the index learns: centres, their s, each point's centre, and the reach."""

    centres: np.ndarray
    radii: np.ndarray
    home: np.ndarray
    reach: float


class ClusterIndex:
    """Nearest neighbours among fixed points, with squared distances. With no partition, every point is met."""

    def __init__(
        self,
        points: np.ndarray,
        partition: Partition | None,
        workers: Workers,
        precision: Precision,
        centres: Centres | None = None,
    ) -> None:
        self.partition, self._precision = partition, precision
        grid = centres.tiled.grid if centres else grid_for(points)
        if partition is None:
            self.clusters = TiledClusters.whole(points, grid, workers)
        else:
            count = len(partition.centres)
            order, sizes = stable_order(partition.home), np.bincount(partition.home, None, count)
            self.clusters = TiledClusters.build(points, order, sizes, grid, workers)
            centres = centres or Centres.ordered(partition.centres, grid, workers)
            self._centres = replace(centres, usual=float(np.median(partition.radii)))

    def renumber(self, workers: Workers) -> np.ndarray:
        """Number the points as they are stored, and return their old numbers."""
        filled, unsorted = self.clusters.ids >= 0, self.clusters.points
        order, points = self.clusters.ids[filled], np.empty_like(unsorted)
        self.clusters.ids[filled] = np.arange(len(order))
        workers.over(lambda rows: np.take(unsorted, order[rows], 0, points[rows], "clip"), len(order), 1 << 13)
        self.clusters = replace(self.clusters, points=points)
        return order

    def query(
        self, queries: np.ndarray, k: int, workers: Workers, homes: Homes | None = None, own: np.ndarray | None = None
    ) -> Neighbors:
        """The `k` nearest points of each query, less its `own`. `homes` are the queries', if already known."""
        partition = self.partition
        if partition is None:
            return nearest_among(self.clusters, queries, k, workers, self._precision, _LABEL, own)
        home, to_home, to_sixth = self._centres.homes(queries, workers) if homes is None else homes
        limits = to_sixth + np.float32(partition.reach) * (to_home + partition.radii[home])
        order = None if (home[:-1] <= home[1:]).all() else stable_order(home)
        result = Neighbors.empty(len(queries), k - (own is not None))

        def search_block(part: slice) -> None:
            rows = part if order is None else order[part]
            found = self._visit(asking := queries[rows], home[rows], to_home[rows], limits[rows], k)
            if (short := found.indices[:, -1] < 0).any():  # their clusters held fewer than k points
                found.indices[short], found.distances[short] = nearest_among(self.clusters, asking[short], k, SERIAL)
            result.put(rows, found, own)

        block = int(np.clip(min(400_000 // queries.shape[1], len(queries) // (8 * workers.count - 7)), 384, 4096))
        workers.over(search_block, len(queries), block, _LABEL)
        return result

    def _visit(
        self, queries: np.ndarray, home: np.ndarray, to_home: np.ndarray, limits: np.ndarray, k: int
    ) -> Neighbors:
        """Search for a block of queries that are sorted by home cluster."""

        def offer(matches: Matches, rows: np.ndarray | slice) -> None:
            # Home goes first: its matches set a bound that nearly all later points fail at once.
            sizes = np.bincount(home[rows], None, len(self.clusters.tile_starts) - 1)
            matches.visit(np.arange(len(matches.queries), dtype=np.int32), starts_of(sizes))
            matches.visit(
                *self._centres.visitors(matches.queries, matches.grid, home[rows], to_home[rows], limits[rows])
            )

        return matched(self.clusters, queries, k, self._precision, offer)
