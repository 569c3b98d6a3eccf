"""The boundary check for every matrix of cells: containers, number types and finiteness."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from sclayout.core.runtime.workers import slices

Matrix: TypeAlias = np.ndarray | sparse.csr_array

# A sparse matrix this narrow or this small is searched densely, which is faster and exact.
_DENSE_COLUMNS = 512
_DENSE_VALUES = 1 << 25


def as_matrix(values: Any, name: str, row_names: Sequence[Any] | None = None) -> Matrix:
    """Return `values` as a finite 2-D array of real numbers, or as CSR if it is sparse, wide and large."""
    matrix = numeric(values, name)
    if sparse.issparse(matrix) and (matrix.shape[1] <= _DENSE_COLUMNS or np.prod(matrix.shape) <= _DENSE_VALUES):
        matrix = densify(matrix)
    if matrix.shape[1] == 0:
        raise ValueError(f"{name} has no columns.")
    require_finite(matrix, name, row_names)
    return matrix


def as_dense(values: Any, name: str, row_names: Sequence[Any] | None = None) -> np.ndarray:
    """`as_matrix` for inputs that are always narrow, such as maps and starting positions."""
    return densify(as_matrix(values, name, row_names))


def densify(matrix: Matrix) -> np.ndarray:
    """The matrix as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def numeric(values: Any, name: str) -> Matrix:
    """Return `values` as a 2-D array or a well-formed CSR array of real numbers, without copying if it is one."""
    if hasattr(values, "compute"):  # Dask
        values = values.compute()
    if sparse.issparse(values):
        matrix = checked_csr(values, name)
    else:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        matrix = np.asarray(values)
        if matrix.dtype == object:  # a DataFrame of mixed or nullable columns
            try:
                matrix = matrix.astype(np.float64)
            except (TypeError, ValueError) as error:
                raise TypeError(f"{name} must hold only numbers: {error}") from error
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {matrix.dtype}.")
    if matrix.ndim != 2:
        raise ValueError(f"{name} must have two dimensions, one row a cell, not shape {matrix.shape}.")
    return matrix


def checked_csr(matrix: Any, name: str) -> sparse.csr_array:
    """Return a CSR view whose indices are all in range. Neither SciPy's loops nor ours check them again."""
    if matrix.format in ("csr", "csc") and matrix.ndim == 2:
        major, minor = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        starts, indices = matrix.indptr, matrix.indices
        if len(starts) != major + 1 or starts[0] != 0 or (np.diff(starts) < 0).any():
            raise ValueError(f"{name} is a damaged sparse matrix: its row pointers are out of order. Compute it again.")
        used = indices[: starts[-1]]
        if starts[-1] > min(len(indices), len(matrix.data)) or (
            len(used) and used.view(f"u{used.itemsize}").max() >= minor  # so read, a negative one is huge
        ):
            raise ValueError(f"{name} is a damaged sparse matrix: it holds indices out of range. Compute it again.")
    return sparse.csr_array(matrix)


def require_finite(matrix: Matrix, name: str, row_names: Sequence[Any] | None = None) -> None:
    """Refuse NaN and infinity, naming how many rows hold them and the first."""
    if matrix.dtype.kind != "f":
        return
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    if sum_of_squares(values) < np.inf or all(np.isfinite(values[rows]).all() for rows in slices(len(values), 1 << 16)):
        return
    if isinstance(matrix, np.ndarray):
        bad = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    else:
        bad = np.unique(np.searchsorted(matrix.indptr, np.flatnonzero(~np.isfinite(values)), side="right") - 1)
    refuse_rows(bad, matrix.shape[0], name, "NaN or infinite", row_names)


def refuse_rows(
    bad: np.ndarray,
    count: int,
    name: str,
    fault: str,
    row_names: Sequence[Any] | None,
    remedy: str = "Remove those cells, or fill in their values.",
) -> None:
    """Raise if there are `bad` rows, naming how many and the first."""
    if len(bad):
        first = f"row {bad[0]}" if row_names is None else repr(str(row_names[bad[0]]))
        raise ValueError(
            f"{name} holds {fault} values in {len(bad):,} of {count:,} cells; the first is {first}. {remedy}"
        )


def spaced_rows(count: int, most: int) -> np.ndarray:
    """Up to `most` row numbers, evenly spaced over `count` rows."""
    return np.arange(count) if count <= most else np.linspace(0, count - 1, most).round().astype(np.intp)


def lower_quantile(values: np.ndarray, shares: Any) -> np.ndarray:
    """Down the first axis. On a sample, sorting is several times as fast as `np.quantile`."""
    return np.sort(values, axis=0)[np.multiply(shares, len(values) - 1).astype(np.intp)]


def sum_of_squares(values: np.ndarray) -> float:
    """The quickest pass that shows floats to be finite and of moderate size."""
    axes = list(range(values.ndim))
    with np.errstate(all="ignore"):
        return float(np.einsum(values, axes, values, axes, []))


def mid_ranks(values: np.ndarray) -> np.ndarray:
    """Each value's rank, with ties at their middle. `scipy.stats` takes longer to import than a small layout does."""
    _, level, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - ties / 2)[level]
