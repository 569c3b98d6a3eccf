"""One weight for each pair of cells, from the two that they give each other."""

from enum import IntEnum
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from sclayout.core.counting import starts_of
from sclayout.core.graph.build import Graph, by_rows, csr, row_block
from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.workers import Workers

# In transposing, each part holds a count for every column.
_MOST_PARTS, _LEAST_ROWS = 8, 8192


class Join(IntEnum):
    """For weights a and b: a + b - a b, their mean, or the larger."""

    UNION, MEAN, LARGER = range(3)


def symmetrise(directed: Graph, join: Join, workers: Workers, *, loops: bool = False) -> Graph:
    """The joined graph, with sorted rows and no stored zeros. With `loops`, 1 is added along the diagonal."""
    transposed = _transposed(directed, workers)

    def join_rows(rows: slice) -> Graph:
        forward, backward = row_block(directed, rows), row_block(transposed, rows)
        if not (forward.has_canonical_format and backward.has_canonical_format):
            forward, backward = forward.copy(), backward.copy()
            forward.sum_duplicates()
            backward.sum_duplicates()
        most, starts = forward.nnz + backward.nnz, np.zeros_like(forward.indptr)
        columns, weights = np.empty(most, np.int32), np.empty(most, np.float32)
        sides = (
            (each.indptr, each.indices, each.data.astype(np.float32, copy=False).view(np.int32))
            for each in (forward, backward)
        )
        _merge_rows(*sides, int(join), starts, columns, weights)
        joined = csr(weights[: starts[-1]], columns[: starts[-1]], starts, directed.shape[1])
        return (
            joined + sparse.eye_array(*joined.shape, k=rows.start, dtype=np.float32, format="csr") if loops else joined
        )

    return by_rows(join_rows, directed.shape[0], workers)


def _transposed(graph: Graph, workers: Workers) -> Graph:
    """Each part of the rows counts its entries by column, and then writes them behind those of the parts before it."""
    count, weights = graph.shape[0], graph.data.astype(np.float32, copy=False)
    size = max(-(-count // min(workers.count, _MOST_PARTS)), _LEAST_ROWS)
    places = np.zeros((count // size + 2, count), np.int32)
    workers.over(lambda rows: _tally(row_block(graph, rows).indices, places[rows.start // size + 1]), count, size)
    for before, own in pairwise(places):
        own += before
    result = csr(np.empty(graph.nnz, np.float32), np.empty(graph.nnz, np.int32), starts_of(places[-1]), count)
    sides = (graph.indptr, graph.indices, weights), (result.indptr, result.indices, result.data)
    workers.over(lambda rows: _turn_rows(*sides, rows.start, rows.stop, places[rows.start // size]), count, size)
    return result


Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def _tally(columns: np.ndarray, counts: np.ndarray) -> None:
    for entry in range(len(columns)):
        counts[np.uint32(columns[entry])] += 1


@kernel
def _turn_rows(source: Rows, target: Rows, first: int, last: int, places: np.ndarray) -> None:
    for row in range(first, last):
        for entry in range(np.uintp(source[0][row]), np.uintp(source[0][row + 1])):
            column = np.uint32(source[1][entry])
            at = np.uint32(target[0][column] + places[column])
            target[1][at], target[2][at] = row, source[2][entry]
            places[column] += 1


@inlined
def _entry(rows: Rows, at: int, end: int) -> tuple[Any, Any]:
    """A column and its weight's bits. From the row's `end`, the column is beyond all others."""
    column, bits = (rows[1][at], rows[2][at]) if at < np.uintp(len(rows[1])) else (np.int32(0), np.int32(0))
    return column + (np.int64(at >= end) << 32), bits


@kernel
def _merge_rows(
    first: Rows, second: Rows, join: int, starts: np.ndarray, columns: np.ndarray, weights: np.ndarray
) -> None:
    """Which side comes next cannot be predicted, so the loop counts and multiplies where it might branch."""
    filled = np.uintp(0)
    for row in range(len(starts) - 1):
        i, i_end = np.uintp(first[0][row]), np.uintp(first[0][row + 1])
        j, j_end = np.uintp(second[0][row]), np.uintp(second[0][row + 1])
        while i < i_end or j < j_end:
            (left, left_bits), (right, right_bits) = _entry(first, i, i_end), _entry(second, j, j_end)
            a = np.int32(left_bits * (left <= right)).view(np.float32)
            b = np.int32(right_bits * (right <= left)).view(np.float32)
            weight = (
                a + b - a * b if join == Join.UNION else (a + b) * np.float32(0.5) if join == Join.MEAN else max(a, b)
            )
            columns[filled], weights[filled] = min(left, right), weight
            i, j, filled = i + np.uintp(left <= right), j + np.uintp(right <= left), filled + np.uintp(weight > 0)
        starts[row + 1] = filled
