"""What a layout is given: points, a stored graph, or both."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sclayout.core.graph.build import Graph, as_graph, symmetrise
from sclayout.core.matrices import Matrix, as_matrix
from sclayout.core.neighbors.copies import Rows, distinct_rows
from sclayout.core.neighbors.frame import Frame
from sclayout.core.runtime.workers import Workers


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

    def searchable(self, metric: str, workers: Workers) -> tuple[Any, Rows, Rows]:
        """Return `(points, first, original)`: the rows `first` are laid out, and `original` maps all cells to them.

        With no graph, these are the distinct points, to be searched. Beside a graph, the points only guide
        the large-scale arrangement, and come as float32 coordinates.
        """
        everyone = slice(None)
        if self.points is None:
            return None, everyone, everyone
        if self.graph is not None:
            return Frame.fit(self.points, metric).coordinates(self.points), everyone, everyone
        first, original = distinct_rows(self.points, workers)
        return self.points if isinstance(first, slice) else self.points[first], first, original

    def edge_count(self, neighbors: int) -> int:
        """About how many directed edges the layout will hold."""
        return self.count * min(neighbors, self.count) if self.graph is None else self.graph.nnz


def symmetric_weights(weights: Graph, workers: Workers) -> Graph:
    """The graph itself where it is symmetric, as W x = W' x shows for a random x; else the larger of each pair."""
    probe = np.random.default_rng(0).random(weights.shape[0], np.float32)
    if np.allclose(weights @ probe, probe @ weights, rtol=1e-4, atol=0) and weights.data.all():
        return weights
    return symmetrise(weights, lambda a, b: a.maximum(b), workers)
