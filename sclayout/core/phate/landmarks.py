"""Landmarks: clusters of cells that diffuse alike, and the operator between them."""

import numpy as np

from sclayout.core.graph.build import Graph, row_block, row_normalised
from sclayout.core.graph.coarsen import pooled
from sclayout.core.matrices import spaced_rows
from sclayout.core.neighbors.centres import nearest_centres
from sclayout.core.neighbors.kmeans import group_means, spread_seeds
from sclayout.core.neighbors.scan import squared_distance
from sclayout.core.phate.modes import slow_modes
from sclayout.core.runtime.jit import kernel as compiled
from sclayout.core.runtime.workers import Workers, progress

# For each landmark, so many cells are candidates for its seed, and at most so many set its centre.
_SEEDING_CELLS, _CENTRING_CELLS, _LLOYD_ROUNDS = 14, 32, 4
# Cells in a landmark, up to which they need no smoothing.
_SMOOTH_LANDMARK = 48


def assign_landmarks(
    kernel: Graph, component: np.ndarray, count: int, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    """Each cell's landmark. Landmarks are numbered component by component, and never span two."""
    cluster = _clusters(kernel, slow_modes(kernel, rng, workers), count, rng, workers)
    cluster = _settled(kernel, cluster, count, workers)
    return np.unique(component.astype(np.int64) * count + cluster, return_inverse=True)[1].astype(np.int32)


def landmark_operator(kernel: Graph, landmark: np.ndarray, workers: Workers) -> tuple[Graph, Graph]:
    """Return the steps from cells to landmarks, G^-1 K S, and the landmarks' weights S' K G^-1 K S."""
    count = int(landmark.max()) + 1
    each = np.arange(len(landmark) + 1)
    to_landmarks = pooled(kernel, each, each, landmark, count, workers)
    steps = row_normalised(to_landmarks, workers)

    def weights_through(rows: slice) -> Graph:
        return row_block(to_landmarks, rows).T.tocsr() @ row_block(steps, rows)

    return steps, workers.total(weights_through, len(landmark), max(8192, len(landmark) // 32))


def smoothing_steps(cells: int, landmarks: int) -> int:
    """Further steps of the walk between cells, before each is placed among the landmarks.

    In a large landmark, one step reaches only it or one other, so cells would lie in dots joined by streaks. A walk's
    reach grows as the root of its steps.
    """
    return int(np.clip(2 * np.log2(cells / landmarks / _SMOOTH_LANDMARK), 0, 12))


def _clusters(graph: Graph, features: np.ndarray, count: int, rng: np.random.Generator, workers: Workers) -> np.ndarray:
    """Lloyd's k-means, in which a cell chooses only among its neighbours' clusters. These spread from a sample."""
    sample = rng.choice(len(features), min(len(features), count * _SEEDING_CELLS), replace=False)
    cluster, moved = np.full((2, len(features)), -1, np.int32)
    centres, cluster[sample] = spread_seeds(features.take(sample, axis=0), count, rng, workers)
    few = spaced_rows(len(features), count * _CENTRING_CELLS)
    sampled, arrays = features.take(few, axis=0), (graph.indptr, graph.indices, features)

    def move(rows: slice) -> None:
        scratch = np.zeros(count + 1, np.int32), np.empty(count + 1, np.int32)
        _nearest_around(*arrays, centres, cluster, rows.start, moved[rows], *scratch)

    for number in progress(range(_LLOYD_ROUNDS), _LLOYD_ROUNDS, "Choosing landmarks"):
        if number:
            owner = cluster[few] + 1
            occupied = np.bincount(owner, None, count + 1)[1:, None] > 0
            centres = np.where(occupied, group_means(sampled, owner, count + 1)[1:], centres)
        workers.over(move, len(features), workers.share(len(features), 2048, 1 << 14))
        cluster, moved = moved, cluster
    if len(rest := np.flatnonzero(cluster < 0)):
        cluster[rest] = nearest_centres(centres, features[rest], workers).home
    return cluster


@compiled
def _nearest_around(
    starts: np.ndarray,
    columns: np.ndarray,
    features: np.ndarray,
    centres: np.ndarray,
    cluster: np.ndarray,
    first_row: int,
    nearest: np.ndarray,
    seen: np.ndarray,
    candidates: np.ndarray,
) -> None:
    """The clusters along a row's edges are listed once each, by marking them as `seen`; -1 is no cluster."""
    for at in range(len(nearest)):
        row, listed = first_row + at, 0
        seen[0] = at + 1
        for edge in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            candidates[listed] = other = cluster[np.uintp(columns[edge])]
            listed += seen[np.uintp(other + 1)] != at + 1
            seen[np.uintp(other + 1)] = at + 1
        best, least = -1, np.float32(np.inf)
        for place in range(listed):
            squared = squared_distance(features, row, centres, candidates[place])
            if squared < least:
                best, least = candidates[place], squared
        nearest[at] = best


def _settled(graph: Graph, cluster: np.ndarray, count: int, workers: Workers) -> np.ndarray:
    """Move each cell to the cluster that its kernel weighs most, which tidies the borders that k-means left."""
    arrays, moved = (graph.indptr, graph.indices, graph.data), np.empty_like(cluster)

    def move(rows: slice) -> None:
        _heaviest_clusters(*arrays, cluster, rows.start, moved[rows], np.zeros(count, np.float32))

    workers.over(move, len(cluster), 1 << 14)
    return moved


@compiled
def _heaviest_clusters(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    cluster: np.ndarray,
    first_row: int,
    heaviest: np.ndarray,
    sums: np.ndarray,
) -> None:
    for at in range(len(heaviest)):
        row = first_row + at
        best = cluster[row]
        for edge in range(starts[row], starts[row + 1]):
            other = cluster[columns[edge]]
            sums[other] += weights[edge]
            best = other if sums[other] > sums[best] else best
        heaviest[at] = best
        for edge in range(starts[row], starts[row + 1]):
            sums[cluster[columns[edge]]] = 0
