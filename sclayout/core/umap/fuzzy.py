"""UMAP's fuzzy neighbour graph."""

import numpy as np

from sclayout.core.graph.build import Graph, by_rows, from_lists, symmetrise
from sclayout.core.neighbors.clusters import Neighbors
from sclayout.core.runtime.workers import Workers


def fuzzy_graph(neighbors: Neighbors, workers: Workers) -> Graph:
    """The fuzzy union w + w' - w w' of each cell's memberships. `neighbors` leave out the cell itself."""
    count = len(neighbors.indices)

    def directed_rows(rows: slice) -> Graph:
        weights = memberships(neighbors.distances[rows])
        return from_lists(neighbors.indices[rows], weights, count, weights > 0)

    return symmetrise(by_rows(directed_rows, count, workers), lambda a, b, _: a + b - a.multiply(b), workers)


def memberships(distances: np.ndarray) -> np.ndarray:
    """exp(-(d - rho) / sigma), with rho the least non-zero distance and sigma such that a row sums to log2(k).

    k counts the cell itself, and sigma is at least a thousandth of the row's mean distance.
    """
    if distances.size == 0:
        return distances
    columns = np.ascontiguousarray(distances.T)  # sums over neighbours then run along whole vectors
    present = np.isfinite(columns).astype(np.float32)
    columns = np.where(present, columns, 0)
    k = present.sum(axis=0) + 1
    rho = np.where(columns > 0, columns, columns.max(axis=0)).min(axis=0)
    gaps = np.maximum(columns - rho, 0) / np.maximum(columns.sum(axis=0) / k, 1e-30)
    log_target = np.log(np.log2(np.maximum(k, 2)))

    # The log of the sum is convex and falling in 1 / sigma, so Newton's steps from zero never overshoot.
    rate, weights = np.zeros(len(k), np.float32), present
    for _ in range(30):
        total = np.maximum(weights.sum(axis=0), 1)
        excess = np.where(rate < 1000, np.log(total) - log_target, 0)
        if excess.max() < 1e-5:
            break
        slope = np.maximum(np.einsum("ij,ij->j", weights, gaps) / total, 1e-20)
        rate = np.minimum(rate + np.maximum(excess, 0) / slope, 1000)
        weights = present * np.exp(np.maximum(gaps * -rate, -60))
    return weights.T
