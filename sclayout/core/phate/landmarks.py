"""Landmarks: clusters of cells that diffuse alike, and the operator between them."""

import numpy as np

from sclayout.core.graph.build import Graph, by_rows, csr, multiply, row_block
from sclayout.core.graph.coarsen import contract, group_nodes
from sclayout.core.matrices import spaced_rows
from sclayout.core.neighbors.clusters import nearest
from sclayout.core.neighbors.kmeans import kmeans, membership
from sclayout.core.runtime.workers import Workers, progress

_FEATURES = 32
_COARSE_NODES, _COARSE_STEPS, _FINE_STEPS = 20_000, 12, 4


def assign_landmarks(
    kernel: Graph, component: np.ndarray, count: int, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    """Each cell's landmark. Landmarks are numbered component by component, and never span two."""
    features = _slow_modes(kernel, rng, workers)
    centres = kmeans(features, count, rng, workers, rounds=3, spread=True)
    cluster = nearest(centres, features, 1, workers, "Choosing landmarks").indices[:, 0]
    return np.unique(component.astype(np.int64) * count + cluster, return_inverse=True)[1].astype(np.int32)


def landmark_operator(kernel: Graph, landmark: np.ndarray, workers: Workers) -> tuple[Graph, Graph]:
    """Return the steps from cells to landmarks, G^-1 K S, and the landmarks' weights S' K G^-1 K S."""
    count = int(landmark.max()) + 1
    members = membership(landmark, count)
    to_landmarks = by_rows(lambda rows: row_block(kernel, rows) @ members, len(landmark), workers)
    steps = _row_normalised(to_landmarks)

    def weights_through(rows: slice) -> Graph:
        return row_block(to_landmarks, rows).T.tocsr() @ row_block(steps, rows)

    return steps, workers.total(weights_through, len(landmark), max(8192, len(landmark) // 32))


def _slow_modes(kernel: Graph, rng: np.random.Generator, workers: Workers) -> np.ndarray:
    """Random vectors, diffused and whitened: a cheap stand-in for the operator's leading eigenvectors.

    A few steps reach nowhere among a million cells, so most are taken on a coarsened graph.
    """
    coarse, mass, parent = kernel, _degrees(kernel), np.arange(kernel.shape[0])
    while len(mass) > _COARSE_NODES:
        group, count = group_nodes(coarse, mass, largest=3)
        if count > 0.9 * len(mass):
            break
        coarse = contract(coarse, group, count, workers)
        mass, parent = np.bincount(group, mass).astype(np.float32), group[parent]
    features = rng.standard_normal((len(mass), _FEATURES), np.float32) / np.sqrt(mass)[:, None]
    features = _diffuse(coarse, features, _COARSE_STEPS, workers)
    if coarse is not kernel:
        del coarse
        features = _diffuse(kernel, features[parent], _FINE_STEPS, workers)
    sample = features[spaced_rows(len(features), _COARSE_NODES)]
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    whitening = (axes / np.sqrt(variances.clip(min=1e-6 * variances[-1] + 1e-30))).astype(np.float32)
    workers.over(lambda rows: np.copyto(features[rows], features[rows] @ whitening), len(features), 1 << 14)
    return features


def _diffuse(graph: Graph, features: np.ndarray, steps: int, workers: Workers) -> np.ndarray:
    spare, degrees = np.empty_like(features), _degrees(graph)
    for _ in progress(range(steps), steps, "Choosing landmarks"):
        features, spare = multiply(graph, features, workers, spare), features
        features /= degrees[:, None]
    return features


def _degrees(graph: Graph) -> np.ndarray:
    return np.add.reduceat(graph.data, graph.indptr[:-1])  # no row is empty: each has its own weight


def _row_normalised(graph: Graph) -> Graph:
    totals = np.repeat(_degrees(graph), np.diff(graph.indptr))
    return csr(np.divide(graph.data, totals, out=totals), graph.indices, graph.indptr, graph.shape[1])
