"""Lists of neighbours, as every search returns them."""

from typing import NamedTuple

import numpy as np

from sclayout.core.runtime.jit import kernel

_NO_POINT = -2


class Neighbors(NamedTuple):
    """Each row's neighbours, nearest first. A row with too few ends in index -1 at infinite distance."""

    indices: np.ndarray
    distances: np.ndarray

    @classmethod
    def empty(cls, rows: int, k: int) -> "Neighbors":
        """Room for `k` neighbours of each row."""
        return cls(np.empty((rows, k), np.int32), np.empty((rows, k), np.float32))

    def put(self, rows: np.ndarray | slice, found: "Neighbors", own: np.ndarray | None) -> None:
        """Fill these rows with what was `found` for them, less each row's `own` point."""
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        left_out = np.full(len(rows), _NO_POINT) if own is None else own[rows].astype(np.int64)
        _copy_others(*map(np.ascontiguousarray, found), left_out, rows, *self)


@kernel
def _copy_others(
    indices: np.ndarray,
    distances: np.ndarray,
    own: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    to_others: np.ndarray,
) -> None:
    """By index, not by distance: a copy of the point may come before it, or push it off the list."""
    for at in range(len(rows)):
        row, passed = np.uintp(rows[at]), False
        for place in range(others.shape[1]):
            passed |= indices[at, place] == own[at]
            others[row, place], to_others[row, place] = indices[at, place + passed], distances[at, place + passed]
