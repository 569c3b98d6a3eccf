"""Novelty from the distance to the reference, where there are no genes to judge by."""

from dataclasses import dataclass, replace

import numpy as np

from sclayout.core.matrices import spaced_rows
from sclayout.core.neighbors.centres import nearest_centres
from sclayout.core.neighbors.kmeans import cluster_labels, group_means
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.workers import SERIAL, Workers

_NEIGHBORS = 15
_SAMPLE, _CELLS_PER_REGION, _MOST_REGIONS = 3000, 40, 48
# The odds are even where this share of the reference's own cells lie farther out, and rise this fast in each spread.
_FLAGGED_SHARE, _SLOPE = 0.03, 4.0
# A query may be this many times noisier than a reference of centroids.
_MOST_NOISE = 3.0


@dataclass(frozen=True)
class Spacing:
    """The log distance at which the reference's cells have their neighbours, in regions around `centres`.

    `spread` is its deviation, and `limit` the excess at which a cell is as likely novel as not.
    """

    centres: np.ndarray
    usual: np.ndarray
    overall: float
    spread: float
    limit: float
    floor: float

    @classmethod
    def fit(cls, search: Search, rng: np.random.Generator, workers: Workers) -> "Spacing":
        """Halfway between each region's spacing and the overall one: new types tend to land in sparse regions."""
        rows = np.sort(rng.permutation(search.count)[:_SAMPLE])
        count = int(np.clip(len(rows) // _CELLS_PER_REGION, 1, _MOST_REGIONS))
        region = cluster_labels(search.points[rows], count, rng, workers)
        distances = _mean_distances(search.others(_NEIGHBORS, workers, rows))
        floor = 1e-2 * float(np.median(distances[distances > 0])) if distances.any() else 1e-6
        logs = np.log(distances + floor)
        overall = float(np.median(logs))
        usual = overall + np.bincount(region, logs - overall) / (np.bincount(region) + 5) / 2
        low, middle, high, far = np.quantile(logs - usual[region], [0.16, 0.5, 0.84, 1 - _FLAGGED_SHARE])
        spread = max(float(high - low) / 2, 0.02)
        # Few or identical cells say nothing about the tail, so it is never taken to be shorter than a normal one.
        limit = float(max(far, middle + 2 * spread))
        return cls(group_means(search.points[rows], region, len(usual)), usual, overall, spread, limit, floor)

    def allowing_for_noise(self, sample: np.ndarray, search: Search, workers: Workers) -> "Spacing":
        """Cells lie farther from centroids than centroids do from each other, and as far from each other.

        So a reference far smaller than the `sample` is given the spacing that as many query cells have among
        themselves, if that is wider. Where the query lies has no part in this.
        """
        weight = float(np.interp(len(sample) / search.count, (2, 4), (0, 1)))
        if weight == 0 or search.count < 2:
            return self
        own = Search(sample[spaced_rows(len(sample), search.count)], search.frame.metric, _NEIGHBORS, 0, workers)
        distance = np.median(_mean_distances(own.others(_NEIGHBORS, workers))) * (own.frame.unit / search.frame.unit)
        excess = np.clip(np.log(distance + self.floor) - self.overall, 0, np.log(_MOST_NOISE))
        return replace(self, limit=self.limit + weight * float(excess))

    def region_of(self, search: Search, points: np.ndarray) -> np.ndarray:
        """Each point's nearest region."""
        return nearest_centres(self.centres, search.frame.coordinates(points), SERIAL).home

    def log_odds(self, search: Search, points: np.ndarray, neighbors: Neighbors) -> np.ndarray:
        """For points and their neighbours in the reference."""
        excess = np.log(_mean_distances(neighbors) + self.floor) - self.usual[self.region_of(search, points)]
        return _SLOPE * (excess - self.limit) / self.spread


def _mean_distances(neighbors: Neighbors) -> np.ndarray:
    distances = neighbors.distances[:, :_NEIGHBORS]
    found = np.isfinite(distances)
    return np.where(found, distances, 0).sum(axis=1, dtype=np.float64) / np.maximum(found.sum(axis=1), 1)
