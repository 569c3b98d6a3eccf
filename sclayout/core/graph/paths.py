"""Lengths on a graph: of its edges, and of its paths, which give its large-scale shape where no points do."""

import numpy as np

from sclayout.core.graph.build import Graph, csr
from sclayout.core.neighbors.scan import squared_distance
from sclayout.core.pca import principal_scores
from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.workers import Workers

PIVOTS = 32


def path_scores(graph: Graph, pivots: np.ndarray, count: int) -> np.ndarray:
    """Principal components of each node's path lengths to the `pivots`; strong edges are short."""
    from scipy.sparse.csgraph import dijkstra

    lengths = graph.astype(np.float64)
    lengths.data = 1 + np.log(lengths.data.max(initial=0) / np.maximum(lengths.data, 1e-30))
    paths = dijkstra(lengths, indices=pivots).T
    reachable = np.isfinite(paths)
    return principal_scores(np.where(reachable, paths, 1.5 * paths[reachable].max()), count).astype(np.float32)


def edge_lengths(graph: Graph, points: np.ndarray, workers: Workers) -> Graph:
    """The graph with each edge's Euclidean length in place of its weight."""
    lengths, points = np.empty_like(graph.data), np.ascontiguousarray(points, np.float32)
    arrays = graph.indptr, graph.indices, points, lengths
    workers.over(lambda rows: _measure_edges(*arrays, rows.start, rows.stop), len(points), 1 << 13)
    return csr(lengths, graph.indices, graph.indptr, graph.shape[1])


@kernel
def _measure_edges(
    starts: np.ndarray, columns: np.ndarray, points: np.ndarray, lengths: np.ndarray, first: int, last: int
) -> None:
    for row in range(first, last):
        for edge in range(starts[row], starts[row + 1]):
            lengths[edge] = np.sqrt(squared_distance(points, row, points, columns[edge]))


def components(graph: Graph) -> np.ndarray:
    """Each node's component in a symmetric graph, numbered by first node. SciPy's takes four times as long."""
    roots = np.arange(graph.shape[0], dtype=np.int32)
    _join_roots(graph.indptr, graph.indices, roots)
    return (np.cumsum(roots == np.arange(len(roots)), dtype=np.int32) - 1)[roots]


@kernel
def _join_roots(starts: np.ndarray, columns: np.ndarray, roots: np.ndarray) -> None:
    """Union-find, in which every node points to an earlier one."""
    for node in range(len(roots)):
        own = node
        for edge in range(np.uintp(starts[node]), np.uintp(starts[node + 1])):
            other = roots[np.uint32(min(columns[edge], node))]
            while other != roots[other]:
                roots[other] = roots[roots[other]]
                other = roots[other]
            if other != own:
                roots[max(own, other)], own = min(own, other), min(own, other)
    for node in range(len(roots)):
        roots[node] = roots[roots[node]]
