"""Lloyd's k-means, for the search's clusters, PHATE's landmarks and groups of cells."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from sclayout.core.counting import stable_order
from sclayout.core.neighbors.centres import Centres, nearest_centres
from sclayout.core.neighbors.frame import Frame
from sclayout.core.neighbors.grid import Grid, grid_for
from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.tiles import tile_count
from sclayout.core.runtime.workers import Workers


def kmeans(points: np.ndarray, count: int, rng: np.random.Generator, workers: Workers) -> np.ndarray:
    """At most `count` centres, fitted on a sample. They start spread out, so that rare regions get their own."""
    sample = _sampled(points, count * 100, rng)
    centres = spread_seeds(sample, count, rng, workers)[0]
    grid = grid_for(sample, len(centres))
    for _ in range(6):
        centres = _moved(Centres.plain(centres, grid, workers), sample, workers)
    return centres


def ordered_kmeans(
    points: np.ndarray, count: int, grid: Grid | None, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    """Rough centres that start on random points, so that they follow density. Near ones have near numbers."""
    sample = _sampled(points, count * 24, rng)
    centres = _moved(Centres.plain(sample[:count], grid, workers), sample, workers)
    return _moved(Centres.ordered(centres[_halving_order(centres)], grid, workers), sample, workers)


def _sampled(points: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return points.take(rng.choice(len(points), min(len(points), most), replace=False), axis=0)


def _moved(centres: Centres, sample: np.ndarray, workers: Workers) -> np.ndarray:
    owner, count = centres.homes(sample, workers).home, len(centres.tiled.points)
    return group_means(sample, owner, count)[np.bincount(owner, minlength=count) > 0]


def _halving_order(points: np.ndarray) -> np.ndarray:
    """Rows cut again and again across their widest direction, until each part is one tile."""
    if len(points) <= LANES:
        return np.arange(len(points))
    centred = points - points.mean(axis=0, dtype=np.float64)
    along = centred @ centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    along = centred @ (along @ centred)
    order = along.argsort()
    tiles = tile_count(len(points))  # the cut is at the mean, but never far to one side
    cut = LANES * min(max(round(np.count_nonzero(along < 0) / LANES), 1 + tiles // 8), tiles - 1 - tiles // 8)
    return np.concatenate([part[_halving_order(points[part])] for part in (order[:cut], order[cut:])])


def cluster_labels(points: np.ndarray, count: int, rng: np.random.Generator, workers: Workers) -> np.ndarray:
    """Each point's cluster, of at most `count`, numbered without gaps."""
    if count == 1 or len(points) == 1:
        return np.zeros(len(points), np.intp)
    points = Frame.fit(points, "euclidean").coordinates(points)
    centres = kmeans(points, count, rng, workers)
    return np.unique(nearest_centres(centres, points, workers).home, return_inverse=True)[1]


def group_rows(group: np.ndarray) -> list[np.ndarray]:
    """Each group's rows, in order."""
    return np.split(stable_order(group), np.cumsum(np.bincount(group))[:-1])


def pooled_columns(values: np.ndarray, group: np.ndarray, count: int | None = None) -> np.ndarray:
    """The sums of each group's columns; those in group -1 are left out. A row's bits depend on that row alone."""
    count = int(group.max()) + 1 if count is None else count
    return np.ascontiguousarray(values @ membership(group.clip(0), count, (group >= 0).astype(values.dtype)))


def membership(group: np.ndarray, count: int, weights: np.ndarray | None = None) -> sparse.csr_array:
    """The rows x groups matrix with one entry a row: its weight, or 1, in its group's column."""
    weights = np.ones(len(group), np.float32) if weights is None else weights
    starts = np.arange(len(group) + 1, dtype=np.int32)
    return sparse.csr_array((weights, group.astype(np.int32, copy=False), starts), shape=(len(group), count))


def group_means(points: np.ndarray, group: np.ndarray, count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """The weighted mean of each group's points; zero for an empty group."""
    shares = (1.0 if weights is None else weights) / np.bincount(group, weights, count)[group]
    return membership(group, count, shares.astype(points.dtype)).T @ points


def spread_seeds(
    points: np.ndarray, count: int, rng: np.random.Generator, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """k-means++ in eight batches, each drawn by squared distance to the seeds so far; and each point's nearest seed."""
    bounds = np.unique(np.linspace(0, min(count, len(points)), 9).astype(int))
    seeds, owner, squared = points[: bounds[-1]].copy(), np.zeros(len(points), np.int32), np.full(len(points), np.inf)
    grid = grid_for(points, bounds[1])
    for first, last in pairwise(bounds):
        if first:
            waits = rng.exponential(size=len(points)) / (squared + 1e-30)  # the shortest waits are a weighted draw
            seeds[first:last] = points[np.argpartition(waits, last - first)[: last - first]]
        home, to_home, _ = Centres.plain(seeds[first:last], grid, workers).homes(points, workers)
        owner, squared = np.where(to_home < squared, home + np.int32(first), owner), np.minimum(squared, to_home)
    return seeds, owner
