"""A graph laid out for the lanes: 16 nodes side by side, one edge of each at a time."""

from typing import NamedTuple

import numpy as np

from sclayout.core.counting import starts_of
from sclayout.core.graph.build import Graph
from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.tiles import aligned_zeros, tile_count
from sclayout.core.runtime.workers import Workers

# Nodes are sorted by degree within windows of this many, so that a tile needs little padding.
_WINDOW = 128
# Momentum remembers about as many epochs.
_MOST_TURNS = 5


class TiledEdges(NamedTuple):
    """A node's edges are dealt into turns, one for each epoch in rotation. Momentum averages them again.

    In turn u, tile t owns rows `starts[u, t]` up to `starts[u, t + 1]`. Weights are over the node's mass in one turn.
    Padding has none.
    """

    starts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def tile_edges(
    graph: Graph, mass: np.ndarray, order: np.ndarray, in_a_turn: float, workers: Workers
) -> tuple[TiledEdges, np.ndarray, np.ndarray]:
    """The tiled edges, the node in each place, and each node's place. `order` keeps linked nodes together."""
    degrees = np.diff(graph.indptr)
    windows = np.full(-(-len(order) // _WINDOW) * _WINDOW, np.iinfo(np.int64).max)
    windows[: len(order)] = degrees[order].astype(np.int64) << 32 | order
    nodes = np.sort(windows.reshape(-1, _WINDOW), axis=1).ravel()[: len(order)].astype(np.int32)
    place = np.empty_like(nodes)
    place[nodes] = np.arange(len(nodes))

    turns = int(np.clip(np.rint(degrees.mean() / in_a_turn), 1, _MOST_TURNS))
    longest = np.append(np.maximum.reduceat(degrees[nodes], np.arange(0, len(nodes), LANES)), 0)
    starts = starts_of((longest + np.arange(turns)[::-1, None]).ravel() // turns)
    shape = starts[-1], LANES
    edges = TiledEdges(starts[:-1].reshape(turns, -1), np.zeros(shape, np.int32), aligned_zeros(*shape))
    arrays = graph.indptr, graph.indices, graph.data, mass, nodes, place
    workers.over(lambda tiles: _fill(*arrays, tiles.start, tiles.stop, edges), tile_count(len(nodes)), 256)
    return edges, nodes, place


@kernel
def _fill(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    mass: np.ndarray,
    nodes: np.ndarray,
    place: np.ndarray,
    first_tile: int,
    last_tile: int,
    edges: TiledEdges,
) -> None:
    turns = len(edges.starts)
    for at in range(first_tile * LANES, min(last_tile * LANES, len(nodes))):
        node, lane = nodes[at], at % LANES
        factor = np.float32(turns) / mass[node]
        for turn in range(turns):
            row, edge = np.uintp(edges.starts[turn, at // LANES]), np.uintp(starts[node] + turn)
            while edge < np.uintp(starts[node + 1]):
                edges.targets[row, lane] = place[np.uintp(columns[edge])]
                edges.weights[row, lane] = weights[edge] * factor
                row, edge = row + np.uintp(1), edge + np.uintp(turns)
