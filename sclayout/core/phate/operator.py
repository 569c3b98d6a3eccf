"""PHATE's random walk: the kernel between cells, and the nodes between which diffusion runs."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sclayout.core.counting import stable_order, starts_of
from sclayout.core.graph.build import Graph, multiply, row_normalised, to_lists
from sclayout.core.graph.paths import components
from sclayout.core.graph.source import Cells, Source, symmetric_weights
from sclayout.core.neighbors.kmeans import membership
from sclayout.core.phate.kernel import directed_kernel, searched_kernel, symmetric_kernel
from sclayout.core.phate.landmarks import assign_landmarks, landmark_operator, smoothing_steps
from sclayout.core.runtime.workers import Workers

_LONGEST_STORED_LIST = 256


def cell_kernel(source: Source, cells: Cells, knn: int, decay: float, workers: Workers) -> Graph:
    """The symmetric affinities between cells, each with weight 1 for itself."""
    if source.weights is not None:
        return symmetric_kernel(symmetric_weights(source.weights, workers), workers)
    if source.distances is not None:
        lists = to_lists(source.distances, _LONGEST_STORED_LIST, workers)
        return symmetric_kernel(directed_kernel(lists, source.count, knn, decay, workers), workers)
    return symmetric_kernel(searched_kernel(cells.take_search(), knn, decay, workers), workers)


@dataclass(frozen=True)
class Nodes:
    """Landmarks, or the cells themselves, numbered island by island; and the weights `within` each island.

    Each cell has a `node` and an `island`, and steps `to_nodes`. Before that it takes the steps of `smoothing`.
    """

    node: np.ndarray
    island: np.ndarray
    islands: list[slice]
    within: list[Graph]
    to_nodes: Graph
    smoothing: list[Graph]

    @classmethod
    def of(cls, kernel: Graph, most: int, rng: np.random.Generator, workers: Workers) -> "Nodes":
        """At `most` so many nodes, or one for each island."""
        island = components(kernel)
        if kernel.shape[0] > most:
            node = assign_landmarks(kernel, island, most, rng, workers)
            to_nodes, weights = landmark_operator(kernel, node, workers)
        else:
            order = stable_order(island)
            node = np.argsort(order)
            to_nodes, weights = membership(node, len(node)), kernel[order][:, order]
        of_node, steps = np.zeros(weights.shape[0], np.intp), smoothing_steps(len(node), weights.shape[0])
        of_node[node] = island
        islands = [slice(*bounds) for bounds in pairwise(starts_of(np.bincount(of_node)))]
        within = [weights[each, each] for each in islands] if len(islands) > 1 else [weights]
        smoothing = [row_normalised(kernel, workers)] * steps if steps else []
        return cls(node, island, islands, within, to_nodes, smoothing)

    @property
    def are_cells(self) -> bool:
        """Whether each cell is its own node."""
        return len(self.node) == self.islands[-1].stop

    def at_cells(self, values: np.ndarray, workers: Workers) -> np.ndarray:
        """Each cell's mean of the values at the nodes that it steps to."""
        for step in (self.to_nodes, *self.smoothing):
            values = multiply(step, values, workers)
        return values
