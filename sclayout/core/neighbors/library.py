"""The search for wide sparse input and for metrics that our own index lacks."""

import threading
import warnings

import numpy as np
from scipy import sparse

from sclayout.core.matrices import Matrix, densify
from sclayout.core.neighbors.frame import FAST_METRICS, LIBRARY_METRICS, NON_NEGATIVE_METRICS, metric_name
from sclayout.core.neighbors.index import EXACT_UP_TO
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.runtime.workers import Workers

_SPARSE_EXACT_METRICS = ("euclidean", "cosine", "manhattan")
_BOOLEAN_METRICS = ("jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
# pynndescent finishes its index at the first query, and keeps scratch arrays in it.
_descent_lock = threading.Lock()


def _require_suitable(points: Matrix, metric: str) -> None:
    """On other points, these metrics would give every pair the same distance."""
    values = points if isinstance(points, np.ndarray) else points.data
    if metric in NON_NEGATIVE_METRICS and values.min(initial=0) < 0:
        raise ValueError(f"metric={metric!r} compares shares, and the points have negative values.")
    if metric in (*_BOOLEAN_METRICS, "matching", "sokalmichener") and isinstance(points, np.ndarray) and points.all():
        raise ValueError(f"metric={metric!r} compares which values are zero, and the points have no zeros.")
    if (
        metric == "hamming"
        and isinstance(points, np.ndarray)
        and len(np.unique(points[:100])) > 0.9 * points[:100].size
    ):
        raise ValueError("metric='hamming' counts equal values, and the points have hardly any.")


class LibraryIndex:
    """scikit-learn's exact distances on small data, pynndescent above that. Both are imported on first use."""

    def __init__(self, points: Matrix, metric: str, k: int, seed: int) -> None:
        self._metric, self._sparse, self._descent = metric_name(metric), sparse.issparse(points), None
        _require_suitable(points, self._metric)
        if points.shape[0] <= EXACT_UP_TO and metric in FAST_METRICS + LIBRARY_METRICS:
            self._sparse = self._sparse and metric in _SPARSE_EXACT_METRICS
            self._points = self._like_points(points)
            return
        from pynndescent import NNDescent

        self._points = self._like_points(points)
        # One thread, as pynndescent's result depends on their number.
        neighbors = min(max(2 * k, 30), points.shape[0] - 1)
        with _descent_lock, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")  # short rows end in -1
            self._descent = NNDescent(
                self._points, metric=metric, n_neighbors=neighbors, random_state=seed % 2**32, n_jobs=1
            )
        self._own = Neighbors(*self._descent.neighbor_graph)

    def query(self, queries: Matrix, k: int, workers: Workers, *, own: bool = False) -> Neighbors:
        """The `k` nearest points of each query. `own` says that the queries are the points."""
        if self._descent is None:
            result = Neighbors.empty(queries.shape[0], k)

            def search(rows: slice) -> None:
                result.indices[rows], result.distances[rows] = self._exact(queries[rows], k)

            workers.over(search, queries.shape[0], 256, "Finding neighbours")
            return result
        if own and k <= self._own.indices.shape[1]:
            indices, distances = self._own.indices[:, :k], self._own.distances[:, :k]
        else:
            with _descent_lock:
                indices, distances = self._descent.query(self._like_points(queries), k=k, epsilon=0.25)
        distances = np.where(indices < 0, np.inf, np.maximum(np.nan_to_num(distances), 0))
        return Neighbors(indices.astype(np.int32), distances.astype(np.float32))

    def to_all(self, queries: Matrix) -> Neighbors:
        """Every point for each query, unsorted."""
        from sklearn.metrics import pairwise_distances

        queries, points = self._like_points(queries), self._points
        if self._metric in _BOOLEAN_METRICS:
            queries, points = queries != 0, points != 0
        distances = np.nan_to_num(pairwise_distances(queries, points, metric=self._metric))
        return Neighbors(np.broadcast_to(np.arange(points.shape[0]), distances.shape), distances)

    def _exact(self, queries: Matrix, k: int) -> tuple[np.ndarray, np.ndarray]:
        distances = self.to_all(queries).distances
        chosen = np.argpartition(distances, k - 1, axis=1)[:, :k]
        chosen = np.take_along_axis(chosen, np.take_along_axis(distances, chosen, 1).argsort(axis=1), 1)
        return chosen, np.take_along_axis(distances, chosen, 1)

    def _like_points(self, rows: Matrix) -> Matrix:
        return sparse.csr_matrix(rows, copy=True) if self._sparse else densify(rows)
