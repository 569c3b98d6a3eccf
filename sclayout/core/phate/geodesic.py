"""The diffusion time at which the map best follows paths through the data."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from sclayout.core.graph.build import Graph, from_lists, to_lists
from sclayout.core.mds import smacof
from sclayout.core.pca import principal_scores
from sclayout.core.phate.diffusion import Diffusion, potential, row_distances
from sclayout.core.quality import rank_correlation
from sclayout.core.runtime.workers import SERIAL, Workers

# The paths are noisy too, which flatters the shortest times; those are never tried.
_TIMES = [16, 32, 64, 128, 256]
_SAMPLE = 96
_EDGES = 10
# Longer diffusion blurs detail, so it has to earn at least this much correlation.
_WORTH_DOUBLING = 0.001


class GeodesicChoice(NamedTuple):
    """The time, rows of (t, rank correlation) for all that were tried, and a start for the MDS."""

    t: int
    fit: np.ndarray
    start: np.ndarray


def geodesic_time(
    diffusion: Diffusion,
    weights: Graph,
    points: np.ndarray | None,
    gamma: float,
    width: int,
    rng: np.random.Generator,
    workers: Workers,
) -> GeodesicChoice:
    """At each power of two, lay out a sample by its potential distances, and compare that map with the geodesics.

    Long diffusion folds branches over each other in classical MDS, so the layouts start from the geodesics' own.
    """
    degrees = diffusion.degrees.astype(np.float64)
    sample = rng.choice(diffusion.size, min(_SAMPLE, diffusion.size), replace=False, p=degrees / degrees.sum())
    paths = _path_lengths(weights, points, sample, workers)
    start = _place_by_paths(paths, sample, width)
    geodesics = paths[:, sample][np.triu_indices(len(sample), 1)]
    tried, best = [], (0, -np.inf)
    for t, rows in zip(_TIMES, diffusion.rows(sample, _TIMES, workers), strict=True):
        layout = smacof(row_distances(potential(rows, gamma, SERIAL), SERIAL), start[sample], 30, 1e-4, SERIAL)[0]
        tried.append((t, rank_correlation(geodesics, pdist(layout))))
        if tried[-1][1] > best[1] + _WORTH_DOUBLING:
            best = tried[-1]
        if t >= 64 and t >= 4 * best[0]:
            break
    return GeodesicChoice(best[0], np.array(tried), start)


def _path_lengths(weights: Graph, points: np.ndarray | None, sample: np.ndarray, workers: Workers) -> np.ndarray:
    """Shortest paths from the sample along each node's strongest edges, between points that diffusion has denoised."""
    from scipy.sparse.csgraph import dijkstra

    weakness = weights.copy()
    weakness.data = 1 / np.maximum(weakness.data, 1e-30)
    linked = to_lists(weakness, _EDGES + 1, workers).indices
    lengths = np.ones(linked.shape)
    if points is not None:
        for _ in range(2):
            points = weights @ points / weights.sum(axis=1)[:, None]
        lengths = np.stack([np.linalg.norm(points - points[column], axis=1) for column in linked.T], axis=1)
    paths = dijkstra(from_lists(linked, lengths, len(linked), linked >= 0), directed=False, indices=sample)
    longest = paths[np.isfinite(paths)].max() or 1.0
    return np.minimum(paths / longest, 1.5)  # strong edges alone may not reach everywhere


def _place_by_paths(paths: np.ndarray, sample: np.ndarray, width: int) -> np.ndarray:
    """Metric MDS of the sample, with every other node among the sampled ones that are nearest along the paths."""
    among = paths[:, sample].astype(np.float32)
    placed = smacof(among, principal_scores(among, width), 100, 1e-5, SERIAL)[0]
    closeness = 1 / (paths.T + 0.02) ** 4
    return closeness @ placed / closeness.sum(axis=1, keepdims=True)
