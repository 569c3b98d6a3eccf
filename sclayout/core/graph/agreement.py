"""How well some points account for a neighbour graph or a map: the evidence that it was made from them."""

from dataclasses import dataclass

import numpy as np

from sclayout.core.graph.build import Graph
from sclayout.core.neighbors.frame import Frame
from sclayout.core.neighbors.matching import nearest
from sclayout.core.runtime.workers import SERIAL

_EDGES, _WITNESSES = 300, 6000
# An edge is accounted for if its rank, from either end, is within this multiple of that end's edges and a few more.
_RANK_SLACK, _SPARE_RANKS = 1.5, 5
_MAP_PROBES, _MAP_NEIGHBORS = 500, 15


@dataclass(frozen=True)
class SampledEdges:
    """Random edges, and random cells that witness their ranks. Both are given as places in the sorted `rows`.

    `allowed[end, edge]` witnesses may lie nearer to that end than the other end does.
    """

    rows: np.ndarray
    ends: np.ndarray
    witnesses: np.ndarray
    allowed: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> "SampledEdges":
        """Loops are left out."""
        count, rng = graph.shape[0], np.random.default_rng(0)
        entries = rng.choice(graph.nnz, min(graph.nnz, 4 * _EDGES), replace=False)
        if graph[0, 0] > 0:  # shared neighbours, whose weak edges join cells that need not be near
            entries = entries[np.argsort(-graph.data[entries].astype(np.float64), kind="stable")]
        entries = entries[:_EDGES]
        ends = np.array([np.searchsorted(graph.indptr, entries, side="right") - 1, graph.indices[entries]])
        ends, witnesses = ends[:, ends[0] != ends[1]], rng.choice(count, min(count, _WITNESSES), replace=False)
        share, rows = len(witnesses) / count, np.union1d(ends, witnesses)
        expected = (_RANK_SLACK * np.diff(graph.indptr)[ends] + _SPARE_RANKS) * share
        allowed = 1 + expected + 2 * np.sqrt(expected * (1 - share))
        return cls(rows, np.searchsorted(rows, ends), np.searchsorted(rows, witnesses), allowed)

    def agreement(self, points: np.ndarray, metric: str) -> float:
        """The share of the edges that join near neighbours among the `points` of `rows`."""
        if not self.ends.size:
            return 1.0
        points = Frame.fit(points, metric).coordinates(points)
        points = points - np.median(points[::16], axis=0)
        squares, (first, second) = np.einsum("ij,ij->i", points, points), points[self.ends]
        lengths = np.square(first - second).sum(axis=1)
        nearer = [
            np.count_nonzero(
                squares[self.witnesses] - (2 * points[end]) @ points[self.witnesses].T
                < (lengths - np.float32(1 + 1e-5) * squares[end])[:, None],
                axis=1,
            )
            for end in self.ends
        ]
        return float((np.array(nearer) <= self.allowed).any(axis=0).mean())


def map_agreement(points: np.ndarray, positions: np.ndarray, metric: str) -> float:
    """The share of some cells' neighbours among the `points` that are their neighbours on the map."""
    probes, k = slice(None, None, 1 + len(points) // _MAP_PROBES), min(_MAP_NEIGHBORS + 1, len(points))
    spaces = Frame.fit(points, metric).coordinates(points), Frame.fit(positions, "euclidean").coordinates(positions)
    true, drawn = (nearest(each, each[probes].copy(), k, SERIAL).indices[:, 1:] for each in spaces)
    return float((true[:, :, None] == drawn[:, None]).any(axis=2).sum() / max(true.size, 1))
