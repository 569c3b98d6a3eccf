"""Sparse cell graphs from neighbour lists, and back."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from sclayout.core.counting import starts_of
from sclayout.core.matrices import Matrix, numeric, require_finite
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.lanes import INFINITY_BITS, LANES, lane_count, lanes_below, load
from sclayout.core.runtime.tiles import tile_count
from sclayout.core.runtime.workers import Workers, rows_holding, slices

Graph: TypeAlias = sparse.csr_array
_ROWS, _ENTRIES_WORTH_A_THREAD = 1 << 14, 200_000
# As the bits of a float32.
_LEAST_FLOAT = 0x0080_0000


def csr(weights: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int) -> Graph:
    """A float32 CSR array with int32 indices, the one layout that kernels are compiled for."""
    if starts[-1] >= 2**31:
        raise ValueError(f"The graph has {starts[-1]:,} edges, and at most 2^31 are supported. Use fewer neighbours.")
    arrays = np.asarray(weights, np.float32), np.asarray(columns, np.int32), np.asarray(starts, np.int32)
    return sparse.csr_array(arrays, shape=(len(starts) - 1, width))


def from_lists(indices: np.ndarray, weights: np.ndarray, width: int, keep: np.ndarray) -> Graph:
    """Row i gives `weights[i, j]` to `indices[i, j]`, wherever `keep[i, j]`."""
    return csr(weights[keep], indices[keep], starts_of(keep.sum(axis=1)), width)


def distance_graph(neighbors: Neighbors) -> Graph:
    """Each cell's distances to the neighbours that it has."""
    return from_lists(*neighbors, len(neighbors.indices), neighbors.indices >= 0)


def sorted_rows(indices: np.ndarray, weights: np.ndarray, width: int, least: float) -> Graph:
    """Row i gives `weights[i, j]` to `indices[i, j]`, in their order, where that is above `least`."""
    starts, keys = (
        np.zeros(len(indices) + 1, np.int64),
        np.full(LANES * tile_count(indices.shape[1]), np.inf, np.float32),
    )
    columns, values = np.empty(indices.size, np.int32), np.empty(indices.size, np.float32)
    _place_by_rank(
        np.ascontiguousarray(indices), weights, np.float32(least), keys, keys.view(np.int32), starts, columns, values
    )
    return csr(values[: starts[-1]], columns[: starts[-1]], starts, width)


def row_block(graph: Graph, rows: slice) -> Graph:
    """Some rows, sharing the graph's memory."""
    starts = graph.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    block = sparse.csr_array((len(starts) - 1, graph.shape[1]), dtype=graph.dtype)
    # Set afterwards, because the constructor would copy these views.
    block.data, block.indices, block.indptr = graph.data[entries], graph.indices[entries], starts - starts[0]
    return block


def by_rows(
    make: Callable[[slice], Graph], count: int, workers: Workers, most: int = _ROWS, least: int = 2048
) -> Graph:
    """Stack `make(rows)` over blocks of rows. SciPy's sparse loops release the GIL, so blocks run side by side."""
    return stacked(workers.over(make, count, workers.share(count, least, most)), workers)


def stacked(blocks: list[Any], workers: Workers) -> Graph:
    """The blocks' rows one after the other. Each leaves the list, and is freed, as soon as it is copied."""
    if len(blocks) == 1:
        return csr(blocks[0].data, blocks[0].indices, blocks[0].indptr, blocks[0].shape[1])
    firsts, bounds = (starts_of(np.array(sizes)) for sizes in zip(*((b.shape[0], b.nnz) for b in blocks), strict=True))
    weights, columns = np.empty(bounds[-1], np.float32), np.empty(bounds[-1], np.int32)
    starts, width = np.zeros(firsts[-1] + 1, np.int64), blocks[0].shape[1]

    def move(part: slice) -> None:
        for number in range(part.start, part.stop):
            block, blocks[number], entries = blocks[number], None, slice(*bounds[number : number + 2])
            weights[entries], columns[entries] = block.data, block.indices
            starts[firsts[number] + 1 : firsts[number + 1] + 1] = block.indptr[1:] + bounds[number]

    workers.over(move, len(blocks), rows_holding(_ENTRIES_WORTH_A_THREAD, len(blocks), len(weights)))
    return csr(weights, columns, starts, width)


def row_normalised(graph: Graph, workers: Workers) -> Graph:
    """The steps of a random walk on a graph with no empty row."""
    steps = np.empty_like(graph.data)

    def divide(rows: slice) -> None:
        block = row_block(graph, rows)
        totals = np.repeat(np.add.reduceat(block.data, block.indptr[:-1]), np.diff(block.indptr))
        np.divide(block.data, totals, out=steps[graph.indptr[rows.start] : graph.indptr[rows.stop]])

    workers.over(divide, graph.shape[0], _ROWS)
    return csr(steps, graph.indices, graph.indptr, graph.shape[1])


def with_columns(matrix: Graph, columns: np.ndarray, workers: Workers) -> Graph:
    """`matrix[:, columns]`."""
    return by_rows(lambda rows: row_block(matrix, rows)[:, columns], matrix.shape[0], workers)


def multiply(graph: Graph, values: np.ndarray, workers: Workers) -> np.ndarray:
    """`graph @ values`, for a float32 matrix of a few columns."""
    result = np.empty((graph.shape[0], values.shape[1]), np.float32)
    workers.over(lambda rows: np.copyto(result[rows], row_block(graph, rows) @ values), graph.shape[0], _ROWS // 4)
    return result


def row_sums(graph: Graph, workers: Workers) -> np.ndarray:
    """Each row's total weight."""
    ones = np.ones(graph.shape[1], np.float32)
    size = rows_holding(2 * _ENTRIES_WORTH_A_THREAD, graph.shape[0], graph.nnz)
    return np.concatenate(workers.over(lambda rows: row_block(graph, rows) @ ones, graph.shape[0], size))


def as_graph(values: Any, name: str, count: int | None = None) -> Graph:
    """Check a cells x cells matrix of weights or distances, and return it without its diagonal.

    Stored zeros stay, because a zero distance is an edge between copies.
    """
    matrix = sparse.csr_array(numeric(values, name))
    count = matrix.shape[0] if count is None else count
    if matrix.shape != (count, count):
        raise ValueError(f"{name} must have one row and one column for each of {count:,} cells, not {matrix.shape}.")
    require_finite(matrix, name)
    data, columns = matrix.data[: matrix.nnz], matrix.indices[: matrix.nnz]
    if data.min(initial=0) < -1e-5 * data.max(initial=0):  # rounding can leave 1 - cos just under zero
        raise ValueError(f"{name} holds negative values, so it is neither distances nor edge weights.")
    rows = np.repeat(np.arange(count, dtype=columns.dtype), np.diff(matrix.indptr))
    keep = rows != columns
    # No layout depends on the units, and float32 may not hold them.
    scaled = np.maximum(data[keep], 0) / (data.max(initial=0) or 1)
    return csr(scaled, columns[keep], matrix.indptr - starts_of(np.bincount(rows[~keep], None, count)), count)


def nearest_entries(distances: Matrix, most: int) -> sparse.csr_array:
    """A dense matrix cut to each row's `most` smallest entries, zeros included; a sparse one as it is."""
    if not isinstance(distances, np.ndarray):
        return sparse.csr_array(distances)
    most, parts = min(most, distances.shape[1]), slices(len(distances), max((1 << 22) // distances.shape[1], 1))
    columns = np.vstack([np.argpartition(distances[rows], most - 1, axis=1)[:, :most].copy() for rows in parts])
    arrays = np.take_along_axis(distances, columns, 1).ravel(), columns.ravel(), np.arange(len(columns) + 1) * most
    return sparse.csr_array(arrays, distances.shape)


def to_lists(distances: Graph, most: int, workers: Workers) -> Neighbors:
    """Each row's nearest `most` entries, in order."""
    lengths = np.diff(distances.indptr)
    result = Neighbors.empty(distances.shape[0], min(most, int(lengths.max(initial=0))))
    k = result.indices.shape[1]

    def sort_rows(rows: slice) -> None:
        block = row_block(distances, rows)
        filled = np.arange(max(k, lengths[rows].max(initial=0))) < lengths[rows, None]
        padded = Neighbors(np.full(filled.shape, -1, np.int32), np.full(filled.shape, np.inf, np.float32))
        padded.indices[filled], padded.distances[filled] = block.indices, block.data
        order = np.lexsort(padded, axis=1)[:, :k]  # by distance, then by index
        for source, target in zip(padded, result, strict=True):
            target[rows] = np.take_along_axis(source, order, axis=1)

    workers.over(sort_rows, distances.shape[0], max(1, (1 << 19) // int(lengths.max(initial=1) or 1)))
    return result


@kernel
def _place_by_rank(
    indices: np.ndarray,
    weights: np.ndarray,
    least: np.float32,
    keys: np.ndarray,
    key_bits: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """Counting an entry's lesser ones takes no branch. Positive floats are in the order of their bits."""
    for row in range(len(indices)):
        kept = 0
        for place in range(indices.shape[1]):
            key_bits[place] = indices[row, place] + _LEAST_FLOAT if weights[row, place] > least else INFINITY_BITS
            kept += weights[row, place] > least
        for place in range(indices.shape[1]):
            at = starts[row]
            for first in range(0, len(keys), LANES):
                others, earlier = load(keys, first), (1 << min(max(place - first, 0), LANES)) - 1
                at += lane_count(lanes_below(others, keys[place]) | earlier & ~lanes_below(keys[place], others))
            columns[at], values[at] = indices[row, place], weights[row, place]  # the next row overwrites a dropped one
        starts[row + 1] = starts[row] + kept
