"""Clustering points for the index, and measuring how far its queries must reach.

`reach` is the smallest value that finds the wanted share of a sample's true neighbours. Where that is too little, as
in a minority of high dimension, the clusters' squared radii are raised.
"""

from dataclasses import replace

import numpy as np

from sclayout.core.neighbors.centres import Centres, Homes
from sclayout.core.neighbors.clusters import TiledClusters
from sclayout.core.neighbors.grid import grid_for
from sclayout.core.neighbors.index import ClusterIndex, Partition
from sclayout.core.neighbors.kmeans import ordered_kmeans
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.matching import APPROXIMATE, ROUGH, nearest_among
from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.workers import Workers
from sclayout.core.sizes import by_size

# 0.95 up to 200,000 points and 0.90 from a million, each plus two or three standard errors of the sample. The more
# cells there are, the more a near miss is as good as a true neighbour to a layout, which settles for less.
_RECALL, _LAYOUT_RECALL = {200_000: 0.965, 1_000_000: 0.918}, {10_000: 0.94, 200_000: 0.85, 1_000_000: 0.65}
# Clusters for each root of the number of points. They pay off less in few points, and at a layout's recall.
_CLUSTERS, _LAYOUT_CLUSTERS = {10_000: 1.6, 100_000: 2.5}, {100_000: 1.6, 1_000_000: 2.5}
# One point in 200 has its true neighbours found, but no fewer or more than these. A layout takes half as many.
_CALIBRATION_ROWS, _LONGEST_CALIBRATED = (300, 600), 2000
# A cluster's region is so many clusters, whose recall may fall this far under the whole's.
_REGION, _REGIONAL_SLACK = 6, 0.04
# So many points of each cluster search this much farther than the reach, and again while they need most of that.
_PROBES, _PROBED_BEYOND, _NEARLY_ALL = 3, (0.2, 0.6), 0.45
_LEAST_REACH, _MOST_REACH = 0.02, 100.0


def fit_index(
    points: np.ndarray, k: int, rng: np.random.Generator, workers: Workers, *, for_layout: bool
) -> tuple[ClusterIndex, Homes]:
    """An index that finds enough of `k` neighbours, and the homes that a search among the points needs."""
    count, grid, k = len(points), grid_for(points), int(np.clip(k, 2, _LONGEST_CALIBRATED))
    recall = by_size(count, _LAYOUT_RECALL if for_layout else _RECALL)
    clusters = int(by_size(count, _LAYOUT_CLUSTERS if for_layout else _CLUSTERS) * np.sqrt(count))
    means = ordered_kmeans(points, clusters, grid, rng, workers)
    centres = Centres.ordered(means, grid, workers)
    homes = centres.homes(points, workers, "Indexing")
    sizes = np.bincount(homes.home, None, len(means))
    radii = (np.bincount(homes.home, homes.to_home, len(means)) / sizes.clip(1)).astype(np.float32)
    partition = Partition(means, radii, homes.home, 0.0)
    index = ClusterIndex(points, partition, workers, ROUGH if for_layout else APPROXIMATE, centres)

    def needed(rows: np.ndarray, found: Neighbors) -> np.ndarray:
        """The reach at which each of the rows' neighbours is met; of many, some are taken."""

        def measure(part: slice) -> np.ndarray:
            gaps = means.take(homes.home[found.indices[part, 1 :: 1 + found.indices.shape[1] // 32]], axis=0)
            gaps -= points[rows[part], None]
            return np.einsum("ijk,ijk->ij", gaps, gaps)

        home, to_home, to_sixth = (each[rows, None] for each in homes)
        beyond = np.maximum(np.concatenate(workers.over(measure, len(rows), 512)) - to_sixth, 0)
        return beyond / np.maximum(to_home + radii[home], 1e-30, dtype=np.float64)

    sample = rng.choice(count, np.clip(count // 200, *_CALIBRATION_ROWS) // (1 + for_layout), replace=False)
    true = nearest_among(index.clusters, points[sample], k, workers, ROUGH)
    reach = float(np.clip(np.quantile(needed(sample, true), recall), _LEAST_REACH, _MOST_REACH))

    probes, k = _members(index.clusters, sizes, rng), min(k, 16)
    region = nearest_among(centres.tiled, means, min(_REGION, len(means)), workers, ROUGH).indices
    by_cluster, pending = np.zeros((len(means), _PROBES * (k - 1))), np.arange(len(means))
    for beyond in _PROBED_BEYOND:
        index.partition, rows = replace(partition, reach=reach + beyond), probes[pending].ravel()
        found = index.query(points[rows], k, workers, Homes(*(each[rows] for each in homes)))
        by_cluster[pending] = needed(rows, found).reshape(len(pending), -1)
        by_region = np.sort(by_cluster[region].reshape(len(means), -1), axis=1)
        regional = by_region[:, int((recall - _REGIONAL_SLACK) * by_region.shape[1])]
        if not len(pending := np.unique(region[regional > _NEARLY_ALL * (reach + beyond)])):
            break
    # With h about s, this makes reach * (h + s) what the region needs.
    widened = radii * (2 * np.clip(regional, reach, _MOST_REACH) / reach - 1).astype(np.float32)
    index.partition = replace(partition, radii=widened, reach=reach)
    return index, homes


def _members(clusters: TiledClusters, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some random points of each cluster."""
    places = LANES * clusters.tile_starts[:-1, None] + rng.integers(sizes[:, None].clip(1), size=(len(sizes), _PROBES))
    return clusters.ids.take(places, mode="clip")
