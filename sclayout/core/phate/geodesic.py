"""The diffusion time at which potential distances best follow paths through the data."""

import numpy as np

from sclayout.core.graph.build import Graph, from_lists, to_lists
from sclayout.core.phate.diffusion import Diffusion, potential, row_distances
from sclayout.core.quality import rank_correlation
from sclayout.core.runtime.workers import Workers

_LONGEST_TIME = 512
_SAMPLE = 96
_EDGES = 10


def geodesic_time(
    diffusion: Diffusion,
    weights: Graph,
    points: np.ndarray | None,
    gamma: float,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[int, np.ndarray]:
    """Return the best power of two, and rows of (t, rank correlation with the geodesics) for all that were tried.

    The search stops once the correlation has fallen twice.
    """
    degrees = weights.sum(axis=1).astype(np.float64)
    sample = rng.choice(diffusion.size, min(_SAMPLE, diffusion.size), replace=False, p=degrees / degrees.sum())
    pairs = np.triu_indices(len(sample), 1)
    paths = _path_lengths(weights, points, sample, workers)[pairs]
    linked = np.isfinite(paths)
    tried: list[tuple[int, float]] = []
    for t, rows in diffusion.rows_at_doubling_times(sample, _LONGEST_TIME, workers):
        distances = row_distances(potential(rows, gamma, workers), workers)[pairs]
        tried.append((t, rank_correlation(paths[linked], distances[linked])))
        best = max(tried, key=lambda trial: trial[1])[0]
        if t >= 32 and t >= 4 * best:
            break
    return best, np.array(tried)


def _path_lengths(weights: Graph, points: np.ndarray | None, sample: np.ndarray, workers: Workers) -> np.ndarray:
    """Shortest paths along each node's strongest edges, measured between points that diffusion has denoised."""
    from scipy.sparse.csgraph import dijkstra

    weakness = weights.copy()
    weakness.data = 1 / np.maximum(weakness.data, 1e-30)
    linked = to_lists(weakness, _EDGES + 1, workers).indices
    lengths = np.ones(linked.shape)
    if points is not None:
        for _ in range(2):
            points = weights @ points / weights.sum(axis=1)[:, None]
        lengths = np.stack([np.linalg.norm(points - points[column], axis=1) for column in linked.T], axis=1)
    return dijkstra(from_lists(linked, lengths, len(linked), linked >= 0), directed=False, indices=sample)[:, sample]
