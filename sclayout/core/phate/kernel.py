"""PHATE's affinities: an alpha-decay kernel whose bandwidth is each cell's distance to its `knn`-th neighbour."""

import numpy as np
from scipy import sparse

from sclayout.core.alpha_decay import alpha_decay
from sclayout.core.graph.build import Graph, by_rows, row_block, sorted_rows
from sclayout.core.graph.symmetry import Join, symmetrise
from sclayout.core.neighbors.index import EXACT_UP_TO
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.workers import Workers
from sclayout.core.sizes import by_size

# Each pair holds up to the first of these numbers of cells, and from the second, where landmarks average over many.
_CELLS, _SMALLEST_WEIGHT = (50_000, 1_000_000), (1e-4, 0.02)
# A far outlier is about equally far from every cell, so its ball would hold them all.
_WIDER = 16
# Where the search is approximate, a ball is searched again only if a weight this large was cut off.
_WORTH_A_SECOND_SEARCH = (0.05, 0.3)


def first_search_size(knn: int) -> int:
    """How many neighbours hold most cells' whole ball."""
    return max(31, 3 * knn)


def searched_kernel(search: Search, knn: int, decay: float, workers: Workers) -> Graph:
    """The directed kernel. Cells whose ball runs past their neighbour list are searched again, more widely."""
    k = first_search_size(knn)
    neighbors = search.others(k, workers)
    directed = directed_kernel(neighbors, search.count, knn, decay, workers)
    exact = search.count <= EXACT_UP_TO
    least = _least_weight(search.count, _SMALLEST_WEIGHT if exact else _WORTH_A_SECOND_SEARCH)
    cut_short = _cut_short(neighbors, knn, decay, least, workers)
    del neighbors
    if len(cut_short) and k < search.count - 1:
        wide = search.others((k + 1) * (_WIDER if exact else 3) - 1, workers, cut_short)
        directed = _replace_rows(directed, cut_short, directed_kernel(wide, search.count, knn, decay, workers), workers)
    return directed


def symmetric_kernel(directed: Graph, workers: Workers) -> Graph:
    """(A + A') / 2, where each cell also has weight 1 for itself."""
    return symmetrise(directed, Join.MEAN, workers, loops=True)


def _least_weight(count: int, pair: tuple[float, float]) -> float:
    return float(np.exp(by_size(count, dict(zip(_CELLS, np.log(pair), strict=True)))))


def _cut_short(neighbors: Neighbors, knn: int, decay: float, least: float, workers: Workers) -> np.ndarray:
    """The rows whose last neighbour still has the `least` weight."""

    def last_weights(rows: slice) -> np.ndarray:
        distances = neighbors.distances[rows]
        return alpha_decay(distances[:, -1:], _bandwidth(distances, knn), decay)

    return np.flatnonzero(np.concatenate(workers.over(last_weights, len(neighbors.indices), 1 << 14)) >= least)


def _bandwidth(distances: np.ndarray, knn: int) -> np.ndarray:
    """The distance to the `knn`-th neighbour that is no copy, or to the last one where there are fewer."""
    if distances.shape[1] == 0:
        return np.zeros(len(distances), np.float32)
    if distances.shape[1] >= knn and distances[:, 0].all() and np.isfinite(distances[:, knn - 1]).all():
        return distances[:, knn - 1]
    known = np.where(np.isfinite(distances), distances, 0)
    column = np.minimum((distances == 0).sum(axis=1) + knn, np.isfinite(distances).sum(axis=1)) - 1
    return np.take_along_axis(known, column[:, None], axis=1)[:, 0]


def directed_kernel(neighbors: Neighbors, count: int, knn: int, decay: float, workers: Workers) -> Graph:
    """Each row's weights among `count` cells, as far as its neighbours reach."""

    def weigh(rows: slice) -> Graph:
        distances = neighbors.distances[rows]
        weights = alpha_decay(distances, _bandwidth(distances, knn), decay)
        return sorted_rows(neighbors.indices[rows], weights, count, _least_weight(count, _SMALLEST_WEIGHT))

    return by_rows(weigh, len(neighbors.indices), workers, 4096)


def _replace_rows(graph: Graph, replaced: np.ndarray, replacement: Graph, workers: Workers) -> Graph:
    def of_rows(rows: slice) -> Graph:
        new, order = slice(*np.searchsorted(replaced, [rows.start, rows.stop])), np.arange(rows.stop - rows.start)
        order[replaced[new] - rows.start] = len(order) + np.arange(new.stop - new.start)
        return sparse.vstack([row_block(graph, rows), row_block(replacement, new)], format="csr")[order]

    return by_rows(of_rows, graph.shape[0], workers)
