"""The ladder of ever coarser graphs. Laying out from its top gives the map its large-scale order."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sclayout.core.graph.build import Graph, row_sums
from sclayout.core.graph.coarsen import contract, group_nodes, thin
from sclayout.core.neighbors.kmeans import group_means
from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.workers import Workers

_TOP_NODES = 250
# In many dimensions, coarsening removes nodes but hardly any edges.
_COARSE_EDGES = 28
# A small level keeps more, since its faint edges are all that ties some clusters together.
_AFFORDABLE_EDGES = 30_000
_JITTER = 0.035


@dataclass(frozen=True)
class Level:
    """A graph, each node's mass (the summed degree of its cells), and its group in the level above."""

    graph: Graph
    mass: np.ndarray
    parent: np.ndarray


def build_levels(graph: Graph, workers: Workers) -> list[Level]:
    """Return the cells' level, then levels about seven times smaller each. The top one is its own parent."""
    mass = np.maximum(row_sums(graph, workers), np.float32(1e-6))
    levels, laid_out = [], graph
    while len(mass) > _TOP_NODES:
        coarse, coarse_mass, parent = graph, mass, np.arange(len(mass))
        for _ in range(2):
            group, count = group_nodes(coarse, coarse_mass, largest=3)
            coarse = contract(coarse, group, count, workers)
            coarse_mass, parent = np.bincount(group, coarse_mass).astype(np.float32), group[parent]
        if len(coarse_mass) > 0.7 * len(mass):  # little but islands and stars is left
            break
        levels.append(Level(laid_out, mass, parent))
        edges = max(_COARSE_EDGES, _AFFORDABLE_EDGES // len(coarse_mass))
        graph, mass, laid_out = coarse, coarse_mass, thin(coarse, edges, workers)
    return [*levels, Level(laid_out, mass, np.arange(len(mass)))]


def averaged_upwards(levels: list[Level], values: np.ndarray) -> list[np.ndarray]:
    """The cells' `values`, and their means on each level above."""
    means = [values]
    for level, above in pairwise(levels):
        means.append(group_means(means[-1], level.parent, len(above.mass), level.mass))
    return means


def handed_down(levels: list[Level], values: np.ndarray) -> list[np.ndarray]:
    """For each level from the cells up, the top level's `values` of each node's ancestor."""
    inherited = [values]
    for level in levels[-2::-1]:
        inherited.insert(0, inherited[0].take(level.parent, axis=0))
    return inherited


def spread_to_children(level: Level, above: np.ndarray, rng: np.random.Generator, workers: Workers) -> np.ndarray:
    """Start each node halfway between its parent and the mean of its neighbours' parents, a little off its siblings."""
    graph, parents = level.graph, above.take(level.parent, axis=0)
    positions, axes = rng.random(parents.shape, np.float32), tuple(range(above.shape[1]))
    arrays = graph.indptr, graph.indices, graph.data, parents, positions, axes
    workers.over(lambda rows: _spread(rows.start, rows.stop, *arrays), len(parents), 4096)
    return positions


@kernel
def _spread(
    first: int,
    last: int,
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    parents: np.ndarray,
    positions: np.ndarray,
    axes: tuple[int, ...],
) -> None:
    """`positions` begin as uniform random numbers."""
    for node in range(first, last):
        for axis in range(len(axes)):
            own, moved, total = parents[node, axis], np.float32(0), np.float32(1e-30)
            for edge in range(np.uintp(starts[node]), np.uintp(starts[node + 1])):
                moved += weights[edge] * (parents[np.uint32(columns[edge]), axis] - own)
                total += weights[edge]
            positions[node, axis] = own + moved / (2 * total) + _JITTER * (positions[node, axis] - 0.5)
