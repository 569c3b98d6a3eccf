"""Sums over sparse float32 matrices of cells. The products are several times faster than SciPy's."""

import numpy as np
from scipy import sparse

from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.lanes import LANES, load, store, zeros
from sclayout.core.runtime.tiles import aligned_zeros
from sclayout.core.runtime.workers import SERIAL, Workers, rows_holding

PANEL = 2 * LANES
_ROWS, _ENTRIES = 1024, 1 << 20
# The fewest multiply-adds for a thread.
_LEAST_WORK = 1 << 21


def times(matrix: sparse.csr_array, weights: np.ndarray, workers: Workers = SERIAL) -> np.ndarray:
    """`matrix @ weights`. Each row's bits depend on that row alone."""
    padded = _padded(weights)
    result = aligned_zeros(matrix.shape[0], padded.shape[1])
    times_into(result, matrix, padded, workers)
    return result[:, : weights.shape[1]]


def times_into(result: np.ndarray, matrix: sparse.csr_array, weights: np.ndarray, workers: Workers = SERIAL) -> None:
    """The same between C-ordered float32 arrays whose width is a multiple of `PANEL`."""
    arrays, count = _arrays(matrix), matrix.shape[0]
    size = workers.share(count, rows_holding(_LEAST_WORK, count, matrix.nnz * weights.shape[1]), 1 << 14)
    workers.over(lambda rows: _gather_rows(*arrays, rows.start, rows.stop, weights, result), count, size)


def transposed_times(matrix: sparse.csr_array, weights: np.ndarray, workers: Workers) -> np.ndarray:
    """`matrix.T @ weights`."""
    arrays, padded = _arrays(matrix), _padded(weights)

    def of_rows(rows: slice) -> np.ndarray:
        sums = aligned_zeros(matrix.shape[1], padded.shape[1])
        _scatter_rows(*arrays, rows.start, rows.stop, padded, sums)
        return sums

    return workers.total(of_rows, matrix.shape[0], _ROWS)[:, : weights.shape[1]]


def column_moments(matrix: sparse.csr_array, workers: Workers = SERIAL) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation."""
    count, width = matrix.shape

    def of_entries(entries: slice) -> np.ndarray:
        _add_powers(matrix.indices[entries], matrix.data[entries], sums := np.zeros((width, 2)))
        return sums

    mean, squares = workers.total(of_entries, matrix.nnz, _ENTRIES).T / count
    return mean, np.sqrt(np.maximum(squares - mean**2, 0) * count / max(count - 1, 1))


def group_sums(
    matrix: sparse.csr_array,
    group: np.ndarray,
    count: int,
    weights: np.ndarray | None = None,
    workers: Workers = SERIAL,
    *,
    of_squares: bool = False,
) -> np.ndarray:
    """The weighted sum of each group's rows, or of their squares, as a dense array."""
    (starts, *entries), group = _arrays(matrix), group.astype(np.intp)
    weights = np.ones(len(group), np.float32) if weights is None else weights.astype(np.float32)

    def of_rows(rows: slice) -> np.ndarray:
        sums = np.zeros((count, matrix.shape[1]), np.float32)
        _add_rows(starts[rows.start :], *entries, group[rows], weights[rows], of_squares, sums)
        return sums

    return workers.total(of_rows, len(group), max(_ROWS, 32 * count))


def _arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int32), matrix.data


def _padded(weights: np.ndarray) -> np.ndarray:
    padded = aligned_zeros(len(weights), -(-weights.shape[1] // PANEL) * PANEL)
    padded[:, : weights.shape[1]] = weights
    return padded


@kernel
def _gather_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    first: int,
    last: int,
    weights: np.ndarray,
    result: np.ndarray,
) -> None:
    width = weights.shape[1]
    for row in range(first, last):
        for panel in range(0, width, PANEL):
            total = zeros((0, 1))
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                total = total + load(weights, columns[entry] * width + panel, (0, 1)) * values[entry]
            store(result, row * width + panel, total)


@kernel
def _scatter_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    first: int,
    last: int,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    width = weights.shape[1]
    for row in range(first, last):
        for panel in range(0, width, PANEL):
            own = load(weights, row * width + panel, (0, 1))
            for entry in range(starts[row], starts[row + 1]):
                at = columns[entry] * width + panel
                store(sums, at, load(sums, at, (0, 1)) + own * values[entry])


@kernel
def _add_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    group: np.ndarray,
    weights: np.ndarray,
    of_squares: bool,
    sums: np.ndarray,
) -> None:
    for row in range(len(group)):
        own, weight = sums[group[row]], weights[row]
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1] if weight else 0)):
            value = values[entry]
            own[np.uintp(columns[entry])] += weight * (value * value if of_squares else value)


@kernel
def _add_powers(columns: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for entry in range(len(values)):
        sums[columns[entry], 0] += values[entry]
        sums[columns[entry], 1] += np.float64(values[entry]) ** 2
