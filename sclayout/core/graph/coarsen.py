"""Smaller graphs whose nodes are groups of strongly linked nodes."""

import numpy as np

from sclayout.core.counting import stable_order, starts_of
from sclayout.core.graph.build import Graph, by_rows, csr, row_sums
from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.workers import Workers

_LAST_NODE, _ONE_EDGE = 2**31 - 1, 2**30


def group_nodes(graph: Graph, mass: np.ndarray, largest: int) -> tuple[np.ndarray, int]:
    """Return each node's group, of at most `largest` nodes, and the number of groups."""
    group, earlier = np.full((2, graph.shape[0]), -1, np.int32)
    state = group, earlier, np.zeros((graph.shape[0], 2), np.int32), np.divide(1, mass.clip(1e-30), dtype=np.float32)
    return group, _join_heavy_edges(graph.indptr, graph.indices, graph.data, largest, *state)


def contract(graph: Graph, group: np.ndarray, count: int, workers: Workers) -> Graph:
    """Sum the weights between groups: S' W S, for the membership matrix S."""
    return pooled(graph, stable_order(group), starts_of(np.bincount(group, None, count)), group, count, workers)


def pooled(
    graph: Graph, members: np.ndarray, starts: np.ndarray, group: np.ndarray, count: int, workers: Workers
) -> Graph:
    """Row r sums the rows `members[starts[r]:starts[r + 1]]`, and its columns by their `group`, of `count`."""
    degrees, arrays = np.diff(graph.indptr), (graph.indptr, graph.indices, graph.data)

    def pool_rows(rows: slice) -> Graph:
        bounds = starts[rows.start : rows.stop + 1]
        most, ends = degrees[members[bounds[0] : bounds[-1]]].sum() + 1, np.zeros(len(bounds), np.int64)
        columns, weights = np.empty(most, np.int32), np.empty(most, np.float32)
        _pool_rows(*arrays, members, bounds, group, np.zeros(count, np.float32), ends, columns, weights)
        return csr(weights[: ends[-1]], columns[: ends[-1]], ends, count)

    return by_rows(pool_rows, len(starts) - 1, workers, max(2048, len(starts) // 32), 256)


def coarsened(graph: Graph, most_nodes: int, most_edges: int, workers: Workers) -> tuple[Graph, np.ndarray]:
    """Contract until either limit is met or little changes. Returns the graph, and each first node's group in it."""
    parent = np.arange(graph.shape[0])
    while graph.shape[0] > most_nodes and graph.nnz > most_edges:
        group, count = group_nodes(graph, row_sums(graph, workers), largest=3)
        if count > 0.9 * len(group):
            break
        graph, parent = contract(graph, group, count, workers), group[parent]
    return graph, parent


def thin(graph: Graph, edges: int, workers: Workers) -> Graph:
    """Keep about `edges` edges a row, and no loops. Each row keeps about its total weight to others.

    Light edges are passed over until their weights add up to a heavy one's, and the last of them stands for all.
    """

    def thin_rows(rows: slice) -> Graph:
        starts = graph.indptr[rows.start : rows.stop + 1]
        ends, most = np.zeros(len(starts), np.int64), starts[-1] - starts[0]
        columns, weights = np.empty(most, np.int32), np.empty(most, np.float32)
        _pool_light_edges(starts, graph.indices, graph.data, rows.start, edges, ends, columns, weights)
        return csr(weights[: ends[-1]], columns[: ends[-1]], ends, graph.shape[1])

    return by_rows(thin_rows, graph.shape[0], workers, 2048, 512)


@kernel
def _pool_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
    group: np.ndarray,
    sums: np.ndarray,
    ends: np.ndarray,
    pooled_columns: np.ndarray,
    pooled_weights: np.ndarray,
) -> None:
    """Every column is written down, and kept if its sum has just left zero. That needs no branch."""
    filled = np.uintp(0)
    for row in range(len(bounds) - 1):
        for at in range(bounds[row], bounds[row + 1]):
            for edge in range(np.uintp(starts[members[at]]), np.uintp(starts[members[at] + 1])):
                column = np.uintp(group[np.uintp(columns[edge])])
                before = sums[column]
                pooled_columns[filled], sums[column] = column, before + weights[edge]
                filled += np.uintp((before == 0) & (weights[edge] > 0))
        ends[row + 1] = filled
        for entry in range(np.uintp(ends[row]), filled):
            column = np.uintp(pooled_columns[entry])
            pooled_weights[entry], sums[column] = sums[column], 0


@kernel
def _pool_light_edges(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    first_row: int,
    edges: int,
    ends: np.ndarray,
    kept_columns: np.ndarray,
    kept_weights: np.ndarray,
) -> None:
    """Weights are counted in heavy edges. A light one is kept where their running sum passes a half."""
    filled = np.uintp(0)
    for row in range(len(starts) - 1):
        first, last, total = np.uintp(starts[row]), np.uintp(starts[row + 1]), 1e-300
        for edge in range(first, last):
            total += weights[edge] * (columns[edge] != first_row + row)
        heavy, scale, pooled = np.float32(total / edges), _ONE_EDGE * edges / total, _ONE_EDGE // 2
        for edge in range(first, last):
            share = np.int64(min(weights[edge] * scale, _ONE_EDGE)) * (columns[edge] != first_row + row)
            pooled += share
            kept_columns[filled], kept_weights[filled] = columns[edge], max(weights[edge], heavy)
            filled, pooled = filled + np.uintp(pooled >= _ONE_EDGE), pooled & _ONE_EDGE - 1
        ends[row + 1] = filled


@kernel
def _join_heavy_edges(
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    largest: int,
    group: np.ndarray,
    earlier: np.ndarray,
    groups: np.ndarray,
    appeal: np.ndarray,
) -> int:
    """Each free node joins the neighbour with the most weight for its mass, so that hubs do not swallow all.

    `appeal` is 1 / mass, or 0 in a full group. `groups` has sizes and last members; `earlier` chains the rest.
    """
    count = 0
    for node in range(len(group)):
        if group[node] >= 0:
            continue
        own, appeal[node], best = appeal[node], 0, 0
        for edge in range(np.uintp(starts[node]), np.uintp(starts[node + 1])):
            strength = np.float32(weights[edge] * appeal[np.uint32(columns[edge])])
            best = max(best, np.int64(strength.view(np.int32)) << 32 | _LAST_NODE - columns[edge])  # needs no branch
        partner, appeal[node] = _LAST_NODE - (best & _LAST_NODE) if best >> 32 else node, own
        if group[partner] < 0:
            group[partner], groups[count, 0], groups[count, 1] = count, 1, partner
            count += 1
        if partner != node:
            group[node] = joined = group[partner]
            earlier[node], groups[joined, 0], groups[joined, 1] = groups[joined, 1], groups[joined, 0] + 1, node
            member = node if groups[joined, 0] >= largest else -1
            while member >= 0:
                appeal[member], member = 0, earlier[member]
    return count
