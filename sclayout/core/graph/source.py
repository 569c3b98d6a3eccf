"""What a layout is given: points, a stored graph, or both."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sclayout.core.graph.build import Graph, as_graph
from sclayout.core.graph.symmetry import Join, symmetrise
from sclayout.core.matrices import Matrix, as_matrix
from sclayout.core.neighbors.copies import distinct_rows
from sclayout.core.neighbors.frame import Frame
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.workers import Workers


@dataclass
class Cells:
    """The rows that are laid out: their numbers in the input, and each input row's stand-in."""

    rows: np.ndarray
    stand_ins: np.ndarray
    _search: Search | None

    def take_search(self) -> Search:
        """Hand the search over, so that its index, as large as the points, is freed when its user is done."""
        search, self._search = self._search, None
        assert search is not None
        return search


@dataclass(frozen=True)
class Source:
    """Checked input for `count` cells. `weights` and `distances` are never both present."""

    count: int
    points: Matrix | None
    weights: Graph | None
    distances: Graph | None

    @classmethod
    def checked(cls, points: Any, connectivities: Any, distances: Any) -> "Source":
        """Check the three inputs of the public layout functions."""
        if connectivities is not None and distances is not None:
            raise ValueError("Give connectivities or distances, not both.")
        points = None if points is None else as_matrix(points, "points")
        count = None if points is None else points.shape[0]
        weights = None if connectivities is None else as_graph(connectivities, "connectivities", count)
        distances = None if distances is None else as_graph(distances, "distances", count)
        given = [matrix for matrix in (points, weights, distances) if matrix is not None]
        if not given:
            raise ValueError("Give points, connectivities or distances.")
        return cls(given[0].shape[0], points, weights, distances)

    @property
    def graph(self) -> Graph | None:
        """The stored graph of either kind."""
        return self.distances if self.weights is None else self.weights

    def cells(self, metric: str, k: int, seed: int, workers: Workers) -> "Cells":
        """Prepare the cells for a layout. With no graph, copies are set aside and the rest are indexed."""
        everyone = np.arange(self.count)
        if self.graph is not None or self.points is None:
            return Cells(everyone, everyone, None)
        first, original = distinct_rows(self.points, workers)
        distinct = self.points if isinstance(first, slice) else self.points[first]
        search = Search(distinct, metric, k, seed, workers, for_layout=True)
        order, rank = search.renumber(workers), np.empty(search.count, np.intp)
        rank[order] = np.arange(search.count)
        return Cells(everyone[first][order], rank[original], search)

    def coordinates(self, metric: str) -> Matrix | None:
        """All the input's points in float32; clean input is not copied."""
        return None if self.points is None else Frame.fit(self.points, metric).coordinates(self.points)

    def edge_count(self, neighbors: int) -> int:
        """About how many directed edges the layout will hold."""
        return self.count * min(neighbors, self.count) if self.graph is None else self.graph.nnz


def symmetric_weights(weights: Graph, workers: Workers) -> Graph:
    """The graph itself where it is symmetric, as W x = W' x shows for a random x; else the larger of each pair."""
    probe = np.random.default_rng(0).random(weights.shape[0], np.float32)
    if np.allclose(weights @ probe, probe @ weights, rtol=1e-4, atol=0) and weights.data.all():
        return weights
    return symmetrise(weights, Join.LARGER, workers)
