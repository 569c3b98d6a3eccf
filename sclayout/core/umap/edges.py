"""A graph laid out for the lanes: 16 nodes side by side, one edge of each at a time."""

from typing import NamedTuple

import numpy as np

from sclayout.core.graph.build import Graph
from sclayout.core.neighbors.clusters import starts_of
from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.tiles import aligned_zeros, tile_count
from sclayout.core.runtime.workers import Workers

# Nodes are sorted by degree within windows of this many, so that a tile needs little padding.
_WINDOW = 1024


class TiledEdges(NamedTuple):
    """Tile t owns rows `starts[t]` up to `starts[t + 1]`. Weights are over the node's mass; padding has none."""

    starts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def tile_edges(graph: Graph, mass: np.ndarray, order: np.ndarray, workers: Workers) -> tuple[TiledEdges, np.ndarray]:
    """Return the tiled edges and the node in each place. `order` keeps linked nodes near each other in memory."""
    degrees = np.diff(graph.indptr)
    windows = np.full(-(-len(order) // _WINDOW) * _WINDOW, np.iinfo(np.int64).max)
    windows[: len(order)] = degrees[order].astype(np.int64) << 32 | order
    nodes = np.sort(windows.reshape(-1, _WINDOW), axis=1).ravel()[: len(order)].astype(np.int32)
    place = np.empty_like(nodes)
    place[nodes] = np.arange(len(nodes))

    starts = starts_of(np.maximum.reduceat(degrees[nodes], np.arange(0, len(nodes), LANES)))
    edges = TiledEdges(starts, np.zeros((starts[-1], LANES), np.int32), aligned_zeros(starts[-1], LANES))
    arrays = graph.indptr, graph.indices, graph.data, mass, nodes, place
    workers.over(lambda tiles: _fill(*arrays, tiles.start, tiles.stop, edges), tile_count(len(nodes)), 1024)
    return edges, nodes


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
    for at in range(first_tile * LANES, min(last_tile * LANES, len(nodes))):
        node, row, lane = nodes[at], edges.starts[at // LANES], at % LANES
        for edge in range(starts[node], starts[node + 1]):
            edges.targets[row, lane] = place[columns[edge]]
            edges.weights[row, lane] = weights[edge] / mass[node]
            row += 1
