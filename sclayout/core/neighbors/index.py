"""The Euclidean index: k-means clusters, of which a query visits those that are nearly as close as its own.

With h and g the squared distances to a query's nearest and about its sixth nearest centres, and s the mean squared
radius of the nearest (its home), the query visits every centre up to `g + reach * (h + s)`. `reach` is
the smallest value that finds the wanted share of a sample's true neighbours. For the same recall, this
rule meets a fifth fewer points than a fixed number of visits. Where that is too little, as in a minority of
high dimension, s is raised.
"""

from dataclasses import dataclass, replace

import numpy as np

from sclayout.core.neighbors.clusters import (
    APPROXIMATE,
    EXACT,
    Homes,
    Matches,
    Neighbors,
    TiledClusters,
    grid_for,
    matched,
    nearest,
    nearest_centres,
    stable_order,
    starts_of,
)
from sclayout.core.neighbors.grid import BEYOND
from sclayout.core.neighbors.kmeans import kmeans
from sclayout.core.neighbors.scan import GROUP, list_visitors, mark_within
from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.tiles import aligned_zeros
from sclayout.core.runtime.workers import SERIAL, Workers
from sclayout.core.sizes import by_size

EXACT_UP_TO = 8192
_ALWAYS_VISITED = 6
_CALIBRATION_ROWS, _LONGEST_CALIBRATED = (300, 600), 2000
# So many points of each cluster search this share of all clusters, or this many, to see what their region needs.
_PROBES, _PROBED_SHARE, _LEAST_PROBED = 3, 0.1, 32
# A region's recall may fall this far under the whole's.
_REGIONAL_SLACK = 0.04
_RECALL, _LAYOUT_RECALL = {200_000: 0.965, 1_000_000: 0.918}, {10_000: 0.94, 200_000: 0.85, 1_000_000: 0.65}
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
        self, points: np.ndarray, partition: Partition | None, workers: Workers, tolerance: float = EXACT
    ) -> None:
        self.partition, self._tolerance, grid = partition, tolerance, grid_for(points)
        if partition is None:
            self.clusters = TiledClusters.whole(points, grid, workers)
        else:
            count = len(partition.centres)
            order, sizes = stable_order(partition.home, count), np.bincount(partition.home, None, count)
            self.clusters = TiledClusters.build(points, order, sizes, grid, workers)
            self._centres = TiledClusters.whole(partition.centres, grid, workers)

    def renumber(self, workers: Workers) -> np.ndarray:
        """Number the points as they are stored, and return their old numbers."""
        filled, unsorted = self.clusters.ids >= 0, self.clusters.points
        order, points = self.clusters.ids[filled], np.empty_like(unsorted)
        self.clusters.ids[filled] = np.arange(len(order))
        workers.over(lambda rows: np.take(unsorted, order[rows], 0, points[rows], "clip"), len(order), 1 << 13)
        self.clusters = replace(self.clusters, points=points)
        return order

    def query(self, queries: np.ndarray, k: int, workers: Workers, homes: Homes | None = None) -> Neighbors:
        """The `k` nearest points of each query. `homes` are the queries' own, if already known."""
        partition = self.partition
        if partition is None:
            return self.clusters.nearest(queries, k, workers, _LABEL, self._tolerance)
        home, to_home, to_sixth = self._centres.homes(queries, workers) if homes is None else homes
        limits = to_sixth + np.float32(partition.reach) * (to_home + partition.radii[home])
        order = stable_order(home, len(partition.centres))
        result = Neighbors.empty(len(queries), k)

        def search_block(part: slice) -> None:
            rows = order[part]
            found = self._visit(queries.take(rows, axis=0), home[rows], limits[rows], k)
            result.indices[rows], result.distances[rows] = found
            if len(short := rows[found.indices[:, -1] < 0]):  # their clusters held fewer than k points
                result.indices[short], result.distances[short] = self.clusters.nearest(queries[short], k, SERIAL)

        block = int(np.clip(min(400_000 // queries.shape[1], len(queries) // (8 * workers.count - 7)), 384, 4096))
        workers.over(search_block, len(queries), block, _LABEL)
        return result

    def _visit(self, queries: np.ndarray, home: np.ndarray, limits: np.ndarray, k: int) -> Neighbors:
        """Search for a block of queries that are sorted by home cluster."""
        return matched(
            self.clusters, queries, k, APPROXIMATE, lambda matches, rows: self._offer(matches, home[rows], limits[rows])
        )

    def _offer(self, matches: Matches, home: np.ndarray, limits: np.ndarray) -> None:
        queries, count = matches.queries, len(self.clusters.tile_starts) - 1
        rows = np.arange(len(queries), dtype=np.int32)
        # Home goes first: its matches set a bound that nearly all later points fail at once.
        matches.visit(rows, starts_of(np.bincount(home, None, count)))

        grid, tiles = matches.grid, self._centres.tiles(matches.grid)
        if grid is not None:
            limits = np.minimum(limits, BEYOND * float(grid.unit)) / grid.unit
        masks = np.empty((len(tiles), len(queries)), np.uint16)
        mark_within(tiles, queries, rows, limits, grid and grid.step, masks, aligned_zeros(GROUP, LANES))
        counts = np.zeros(count, np.int64)
        list_visitors(masks, home, counts, rows, False)
        starts = starts_of(counts)
        visitors = np.empty(starts[-1], np.int32)
        list_visitors(masks, home, starts.copy(), visitors, True)
        matches.visit(visitors, starts)


def fit_index(
    points: np.ndarray, k: int, recall: float, rng: np.random.Generator, workers: Workers
) -> tuple[ClusterIndex, Homes]:
    """Cluster the points and measure the reach that `k` neighbours need.

    Also returns the points' homes, which spares a search among the points themselves that step.
    """
    centres = kmeans(points, int(2.5 * np.sqrt(len(points))), rng, workers, rounds=3, per_centre=24)
    # Neighbouring clusters get neighbouring numbers, so the queries of one block visit the same places.
    districts = kmeans(centres, int(np.sqrt(len(centres))), rng, workers)
    centres = centres[stable_order(nearest_centres(districts, centres, workers).home, len(districts))]

    home, to_home, to_sixth = homes = nearest_centres(centres, points, workers, "Indexing")
    sizes = np.bincount(home, None, len(centres))
    radii = (np.bincount(home, to_home, len(centres)) / sizes.clip(1)).astype(np.float32)
    index, k = (
        ClusterIndex(points, Partition(centres, radii, home, 0.0), workers),
        int(np.clip(k, 2, _LONGEST_CALIBRATED)),
    )

    def needed(rows: np.ndarray, found: Neighbors) -> np.ndarray:
        """The reach at which each of the rows' neighbours is met; of many, some are taken."""
        gaps = centres.take(home[found.indices[:, 1 :: 1 + found.indices.shape[1] // 32]], axis=0)
        gaps -= points[rows, None]
        beyond = np.maximum(np.einsum("ijk,ijk->ij", gaps, gaps) - to_sixth[rows, None], 0)
        return beyond / np.maximum(to_home[rows] + radii[home[rows]], 1e-30, dtype=np.float64)[:, None]

    sample = rng.choice(len(points), np.clip(len(points) // 100, *_CALIBRATION_ROWS), replace=False)
    true = index.clusters.nearest(points[sample], k, workers, None, APPROXIMATE)
    reach = np.clip(np.quantile(needed(sample, true), recall), 0.02, 100)

    places = LANES * index.clusters.tile_starts[:-1, None] + rng.integers(
        sizes[:, None].clip(1), size=(len(sizes), _PROBES)
    )
    probes = index.clusters.ids.take(places.ravel(), mode="clip")
    # The sixth nearest of every n-th centre is about the 6 n-th nearest of all.
    few = centres[:: round(max(_PROBED_SHARE * len(centres), _LEAST_PROBED) / _ALWAYS_VISITED)]
    wide = Homes(home[probes], to_home[probes], nearest_centres(few, points[probes], workers).to_sixth)
    by_cluster = needed(probes, index.query(points[probes], min(k, 16), workers, wide)).reshape(len(centres), -1)
    region = nearest(centres, centres, min(_ALWAYS_VISITED, len(centres)), workers, APPROXIMATE).indices
    by_region = np.sort(by_cluster[region].reshape(len(centres), -1), axis=1)
    regional = by_region[:, int((recall - _REGIONAL_SLACK) * by_region.shape[1])]
    # With h about s, this makes reach * (h + s) what the region needs.
    radii = radii * (2 * np.clip(regional, reach, 100) / reach - 1).astype(np.float32)
    index.partition = Partition(centres, radii, home, float(reach))
    return index, homes


def wanted_recall(count: int, for_layout: bool) -> float:
    """0.95 up to 200,000 points and 0.90 from a million, each plus two or three standard errors of the sample.

    The more cells there are, the more a near miss is as good as a true neighbour to a layout, which settles for less.
    """
    return by_size(count, _LAYOUT_RECALL if for_layout else _RECALL)
