"""Anchors: where each node would lie by its large-scale position alone. They are the start, and a weak pull."""

import numpy as np
from scipy import sparse

from sclayout.core.graph.build import Graph
from sclayout.core.matrices import Matrix, spaced_rows
from sclayout.core.pca import principal_axes, principal_scores

_SAMPLE = 4000
_PIVOTS = 32


def from_points(points: Matrix, count: int) -> np.ndarray:
    """The cells' first principal components."""
    sample = points[spaced_rows(points.shape[0], _SAMPLE)]
    axes = principal_axes(sample if sparse.issparse(sample) else rein_in(sample), count)
    return points @ axes.astype(np.float32)


def from_graph(graph: Graph, count: int, rng: np.random.Generator) -> np.ndarray:
    """Principal components of each node's path lengths to a few others; strong edges are short."""
    from scipy.sparse.csgraph import dijkstra

    lengths = graph.astype(np.float64)
    lengths.data = 1 + np.log(lengths.data.max(initial=0) / np.maximum(lengths.data, 1e-30))
    paths = dijkstra(lengths, indices=rng.permutation(graph.shape[0])[:_PIVOTS]).T
    reachable = np.isfinite(paths)
    return principal_scores(np.where(reachable, paths, 1.5 * paths[reachable].max()), count)


def rein_in(points: np.ndarray) -> np.ndarray:
    """Centre the points and draw the farthest in, so that a few outliers set neither the axes nor the scale."""
    sample = spaced_rows(len(points), _SAMPLE)
    centred = points - np.median(points[sample[::8]], axis=0)
    radii = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    limit = 1.3 * (np.quantile(radii[sample], 0.95) or radii.max()) or 1
    centred /= np.maximum(radii, limit)[:, None]
    return centred - centred[sample].mean(axis=0)
