"""Landmarks: clusters of cells that diffuse alike, and the operator between them."""

import numpy as np

from sclayout.core.graph.build import Graph, csr, row_block
from sclayout.core.graph.coarsen import coarsened, pooled
from sclayout.core.matrices import spaced_rows
from sclayout.core.neighbors.clusters import nearest_centres
from sclayout.core.neighbors.kmeans import kmeans
from sclayout.core.runtime.jit import kernel as compiled
from sclayout.core.runtime.lanes import LANES, load, store, zeros
from sclayout.core.runtime.tiles import aligned_zeros
from sclayout.core.runtime.workers import Workers, progress, slices

# Each pair holds up to the first of these numbers of cells, and from the second. There a landmark has hundreds of
# cells, and the finer settings cost time and only trace the doublets between clusters.
_CELLS = (200_000, 600_000)
# Features, in blocks of 16. Few are used up by the large clusters and the outliers, and leave none for the detail.
_FEATURE_BLOCKS = (4, 2)
# A graph is coarsened only while it has more than both of these, since coarsening blurs the landmarks' borders.
_COARSE_NODES, _COARSE_EDGES = 20_000, (2_000_000, 0)
_COARSE_STEPS, _FINE_STEPS = (20, 12), 4
# Cells in a landmark, up to which they need no smoothing.
_SMOOTH_LANDMARK = 48


def assign_landmarks(
    kernel: Graph, component: np.ndarray, count: int, rng: np.random.Generator, workers: Workers
) -> np.ndarray:
    """Each cell's landmark. Landmarks are numbered component by component, and never span two."""
    features = _slow_modes(kernel, rng, workers)
    centres = kmeans(features, count, rng, workers, rounds=3, per_centre=14, spread=True)
    cluster = nearest_centres(centres, features, workers, "Choosing landmarks").home
    cluster = _settled(kernel, cluster, count, workers)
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
    blocks, edges, steps = (
        round(np.interp(kernel.shape[0], _CELLS, pair)) for pair in (_FEATURE_BLOCKS, _COARSE_EDGES, _COARSE_STEPS)
    )
    coarse, parent = coarsened(kernel, _COARSE_NODES, edges, workers)
    mass = _degrees(coarse)
    features = np.empty((kernel.shape[0], blocks * LANES), np.float32)
    for columns in progress(slices(blocks * LANES, LANES), blocks, "Choosing landmarks"):
        noise = rng.random((len(mass), LANES), np.float32) - np.float32(0.5)
        walked = diffused(coarse, noise / np.sqrt(mass)[:, None], steps, workers)
        features[:, columns] = walked if coarse is kernel else diffused(kernel, walked[parent], _FINE_STEPS, workers)
    sample = features[spaced_rows(len(features), _COARSE_NODES)]
    middle = sample.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    whitening = (axes / np.sqrt(variances.clip(min=1e-6 * variances[-1] + 1e-30))).astype(np.float32)
    workers.over(lambda rows: np.copyto(features[rows], (features[rows] - middle) @ whitening), len(features), 1 << 14)
    return features


def diffused(graph: Graph, start: np.ndarray, steps: int, workers: Workers) -> np.ndarray:
    """P^steps times 16 columns."""
    values, spare = aligned_zeros(*start.shape), aligned_zeros(*start.shape)
    values[:] = start

    def average(rows: slice) -> None:
        _average(graph.indptr, graph.indices, graph.data, values, spare, rows.start, rows.stop)

    for _ in range(steps):
        workers.over(average, len(values), 1 << 13)
        values, spare = spare, values
    return values


@compiled
def _average(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    means: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Each row's weighted mean of its neighbours' 16 values. SciPy's product is several times slower."""
    for row in range(first, last):
        total, degree = zeros((0,)), np.float32(0)
        for edge in range(starts[row], starts[row + 1]):
            total = total + load(values, np.intp(columns[edge]) * LANES) * weights[edge]
            degree += weights[edge]
        store(means, row * LANES, total / degree)


def _degrees(graph: Graph) -> np.ndarray:
    return np.add.reduceat(graph.data, graph.indptr[:-1])  # no row is empty: each has its own weight


def row_normalised(graph: Graph) -> Graph:
    """The steps of a random walk on the graph."""
    totals = np.repeat(_degrees(graph), np.diff(graph.indptr))
    return csr(np.divide(graph.data, totals, out=totals), graph.indices, graph.indptr, graph.shape[1])
