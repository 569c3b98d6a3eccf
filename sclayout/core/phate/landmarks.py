"""Landmarks: clusters of cells that diffuse alike, and the operator between them."""

import numpy as np

from sclayout.core.graph.build import Graph, row_block, row_normalised, row_sums
from sclayout.core.graph.coarsen import coarsened, pooled
from sclayout.core.matrices import spaced_rows
from sclayout.core.neighbors.clusters import nearest_centres
from sclayout.core.neighbors.kmeans import group_means, spread_seeds
from sclayout.core.neighbors.scan import squared_distance
from sclayout.core.products import PANEL, times_into
from sclayout.core.runtime.jit import kernel as compiled
from sclayout.core.runtime.tiles import aligned_zeros
from sclayout.core.runtime.workers import Workers, progress, slices

# Each pair holds up to the first of these numbers of cells, and from the second. There a landmark has hundreds of
# cells, and the finer settings cost time and only trace the doublets between clusters.
_CELLS = (200_000, 600_000)
# Features, in panels of 32. Few are used up by the large clusters and the outliers, and leave none for the detail.
_FEATURE_PANELS = (2, 1)
# A graph is coarsened only while it has more than both of these, since coarsening blurs the landmarks' borders.
_COARSE_NODES, _COARSE_EDGES = 20_000, (2_000_000, 0)
_COARSE_STEPS, _FINE_STEPS = (20, 12), 4
# For each landmark, so many cells are candidates for its seed, and at most so many set its centre.
_SEEDING_CELLS, _CENTRING_CELLS, _LLOYD_ROUNDS = 14, 32, 4
# Cells in a landmark, up to which they need no smoothing.
_SMOOTH_LANDMARK = 48


def assign_landmarks(
    kernel: Graph, component: np.ndarray, count: int, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    """Each cell's landmark. Landmarks are numbered component by component, and never span two."""
    cluster = _settled(
        kernel, _clusters(kernel, _slow_modes(kernel, rng, workers), count, rng, workers), count, workers
    )
    return np.unique(component.astype(np.int64) * count + cluster, return_inverse=True)[1].astype(np.int32)


def landmark_operator(kernel: Graph, landmark: np.ndarray, workers: Workers) -> tuple[Graph, Graph]:
    """Return the steps from cells to landmarks, G^-1 K S, and the landmarks' weights S' K G^-1 K S."""
    count = int(landmark.max()) + 1
    each = np.arange(len(landmark) + 1)
    to_landmarks = pooled(kernel, each, each, landmark, count, workers)
    steps = row_normalised(to_landmarks)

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


def _slow_modes(kernel: Graph, rng: np.random.Generator, workers: Workers) -> np.ndarray:
    """Random vectors, diffused and whitened: a cheap stand-in for the operator's leading eigenvectors.

    A few steps reach nowhere among a million cells, so most are taken on a coarsened graph.
    """
    count, edges, steps = (
        round(np.interp(kernel.shape[0], _CELLS, pair)) for pair in (_FEATURE_PANELS, _COARSE_EDGES, _COARSE_STEPS)
    )
    coarse, parent = coarsened(kernel, _COARSE_NODES, edges, workers)
    root_mass, walk = np.sqrt(row_sums(coarse, workers))[:, None], row_normalised(coarse)
    noise = (rng.random((len(root_mass), count * PANEL), np.float32) - np.float32(0.5)) / root_mass
    panels = [diffused(walk, noise[:, part], steps, workers) for part in slices(count * PANEL, PANEL)]
    if coarse is not kernel:
        walk = row_normalised(kernel)
        panels = [diffused(walk, panel, _FINE_STEPS, workers, parent) for panel in panels]
    del walk
    features = np.hstack(panels) if len(panels) > 1 else panels[0]
    del panels
    sample = features[spaced_rows(len(features), _COARSE_NODES)]
    middle = sample.mean(axis=0)

    def scatter(rows: slice) -> np.ndarray:
        centred = np.subtract(sample[rows], middle, dtype=np.float64)
        return centred.T @ centred

    variances, axes = np.linalg.eigh(workers.total(scatter, len(sample), 2048) / len(sample))
    whitening = (axes / np.sqrt(variances.clip(min=1e-6 * variances[-1] + 1e-30))).astype(np.float32)
    workers.over(lambda rows: np.copyto(features[rows], (features[rows] - middle) @ whitening), len(features), 1 << 14)
    return features


def diffused(
    walk: Graph, start: np.ndarray, steps: int, workers: Workers, rows: np.ndarray | None = None
) -> np.ndarray:
    """`walk` to the power `steps`, times `start` or `start[rows]`, which has up to `PANEL` columns."""
    values, spare = aligned_zeros(walk.shape[0], PANEL), aligned_zeros(walk.shape[0], PANEL)

    def fill(part: slice) -> None:
        values[part, : start.shape[1]] = start[part if rows is None else rows[part]]

    workers.over(fill, len(values), 1 << 14)
    for _ in range(steps):
        times_into(spare, walk, values, workers)
        values, spare = spare, values
    return values[:, : start.shape[1]]
