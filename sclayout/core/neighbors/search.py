"""The one neighbour search: build it on some points, then ask about those points or about new ones."""

import numpy as np
from scipy import sparse

from sclayout.core.matrices import Matrix
from sclayout.core.neighbors.centres import Homes
from sclayout.core.neighbors.clusters import Neighbors
from sclayout.core.neighbors.copies import Rows
from sclayout.core.neighbors.fitting import fit_index
from sclayout.core.neighbors.frame import FAST_METRICS, Frame
from sclayout.core.neighbors.index import EXACT_UP_TO, ClusterIndex, Partition
from sclayout.core.neighbors.library import LibraryIndex
from sclayout.core.neighbors.matching import APPROXIMATE, EXACT
from sclayout.core.runtime.jit import kernel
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
            self._index = ClusterIndex(self.points, partition, workers, APPROXIMATE if for_layout else EXACT)

    def renumber(self, workers: Workers) -> Rows:
        """Number the points cluster by cluster from now on, and return their old numbers in the new order.

        Neighbours then lie near each other in memory, which makes every later pass over their graph cheaper.
        """
        if not isinstance(self._index, ClusterIndex) or self._homes is None:
            return slice(None)
        order = self._index.renumber(workers)
        self.points = self._index.clusters.points
        self._homes = Homes(*(values[order] for values in self._homes))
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
        found = self._nearest(self.points if rows is None else self.points[rows], k + 1, workers, own=rows is None)
        own = np.arange(self.count) if rows is None else rows
        result = Neighbors.empty(len(own), max(found.indices.shape[1] - 1, 0))

        def drop_self(part: slice) -> None:
            _drop_own(
                own[part].astype(np.int32),
                *(np.ascontiguousarray(each[part]) for each in found),
                *(each[part] for each in result),
            )

        workers.over(drop_self, len(own), 4096)
        return result

    def _nearest(self, queries: Matrix, k: int, workers: Workers, *, own: bool = False) -> Neighbors:
        k = min(k, self.count)
        if k == 0 or queries.shape[0] == 0:
            return Neighbors.empty(queries.shape[0], k)
        if isinstance(self._index, LibraryIndex):
            return self._index.query(queries, k, workers, own=own)
        indices, squared = self._index.query(queries, k, workers, self._homes if own else None)
        return Neighbors(indices, self.frame.distances(squared))


@kernel
def _drop_own(
    own: np.ndarray, indices: np.ndarray, distances: np.ndarray, others: np.ndarray, to_others: np.ndarray
) -> None:
    """By index, not by distance: a copy of the point may come before it, or push it off the list."""
    for row in range(len(own)):
        passed = False
        for place in range(others.shape[1]):
            passed |= indices[row, place] == own[row]
            others[row, place], to_others[row, place] = indices[row, place + passed], distances[row, place + passed]
