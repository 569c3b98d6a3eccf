"""The one neighbour search: build it on some points, then ask about those points or about new ones."""

import numpy as np
from scipy import sparse

from sclayout.core.matrices import Matrix
from sclayout.core.neighbors.centres import Homes
from sclayout.core.neighbors.copies import Rows
from sclayout.core.neighbors.fitting import fit_index
from sclayout.core.neighbors.frame import FAST_METRICS, Frame
from sclayout.core.neighbors.index import EXACT_UP_TO, ClusterIndex, Partition
from sclayout.core.neighbors.library import LibraryIndex
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.matching import APPROXIMATE, EXACT
from sclayout.core.runtime.workers import Workers


class Search:
    """Nearest neighbours among fixed points. Distances are in units of `frame.unit`.

    `k` is the number of neighbours for which the recall is set. A stored `partition` spares the clustering.
    """

    def __init__(
        self,
        values: Matrix,
        metric: str,
        k: int,
        seed: int,
        workers: Workers,
        partition: Partition | None = None,
        *,
        for_layout: bool = False,
    ) -> None:
        self.frame = Frame.fit(values, metric)
        self.count = values.shape[0]
        self.partition, self._homes = partition, None
        self._index: ClusterIndex | LibraryIndex
        if metric not in FAST_METRICS or sparse.issparse(values):
            self.points = self.frame.coordinates(values)
            self._index = LibraryIndex(self.points, metric, k, seed)
            return
        self.points = self.frame.coordinates(values, dense=True)
        if partition is None and self.count > EXACT_UP_TO:
            rng = np.random.default_rng(seed)
            self._index, self._homes = fit_index(self.points, k, rng, workers, for_layout=for_layout)
            self.partition = self._index.partition
        else:
            precision = EXACT if partition is None and not for_layout else APPROXIMATE
            self._index = ClusterIndex(self.points, partition, workers, precision)

    def renumber(self, workers: Workers) -> Rows:
        """Number the points cluster by cluster from now on, and return their old numbers in the new order.

        Neighbours then lie near each other in memory, which makes every later pass over their graph cheaper.
        """
        if not isinstance(self._index, ClusterIndex) or self._homes is None:
            return slice(None)
        order = self._index.renumber(workers)
        self.points = self._index.clusters.points
        self._homes = Homes(*workers.map(lambda values: values.take(order), self._homes))
        return order

    def query(self, values: Matrix, k: int, workers: Workers) -> Neighbors:
        """The `k` nearest points of each row of `values`, or all the points if there are fewer."""
        return self._nearest(self.frame.coordinates(values, dense=not sparse.issparse(self.points)), k, workers)

    def to_all(self, values: np.ndarray) -> Neighbors:
        """Every point for each row of `values`, unsorted."""
        queries = self.frame.coordinates(values)
        if isinstance(self._index, LibraryIndex):
            return self._index.to_all(queries)
        indices, squared = self._index.clusters.to_all(queries)
        return Neighbors(indices, self.frame.distances(squared))

    def others(self, k: int, workers: Workers, rows: np.ndarray | None = None) -> Neighbors:
        """The `k` nearest other points of each point, or of those in `rows`."""
        if rows is None:
            return self._nearest(self.points, k + 1, workers, np.arange(self.count), everyone=True)
        return self._nearest(self.points[rows], k + 1, workers, rows)

    def _nearest(
        self, queries: Matrix, k: int, workers: Workers, own: np.ndarray | None = None, *, everyone: bool = False
    ) -> Neighbors:
        """The `k` nearest, less each query's `own` point. `everyone` says that the queries are all the points."""
        k = min(k, self.count)
        if isinstance(self._index, ClusterIndex) and k and queries.shape[0]:
            found = self._index.query(queries, k, workers, self._homes if everyone else None, own)
            workers.over(lambda rows: self.frame.distances(found.distances[rows]), queries.shape[0], 1 << 15)
            return found
        result = Neighbors.empty(queries.shape[0], max(k - (own is not None), 0))
        if isinstance(self._index, LibraryIndex) and result.indices.size:
            result.put(slice(0, queries.shape[0]), self._index.query(queries, k, workers, own=everyone), own)
        return result
