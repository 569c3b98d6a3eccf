"""Identical rows. A layout places each distinct row once, so copies neither drift apart nor crowd out neighbours."""

import numpy as np

from sclayout.core.matrices import Matrix
from sclayout.core.runtime.workers import Workers

Rows = np.ndarray | slice
# In an embedding, the first few columns already tell all rows apart.
_TELLING_COLUMNS = 3


def distinct_rows(values: Matrix, workers: Workers) -> tuple[Rows, Rows]:
    """Return `(first, source)`: `values[first]` has no copies, and `values[first][source]` is `values`."""
    if not isinstance(values, np.ndarray):
        return slice(None), slice(None)
    everyone = suspects = np.arange(len(values))
    for columns in sorted({min(_TELLING_COLUMNS, values.shape[1]), values.shape[1]}):
        prints = _fingerprints(values[:, :columns], suspects, workers)
        if not len(repeats := _repeats(prints, workers)):
            return slice(None), slice(None)
        suspects, prints = suspects[repeats], prints[repeats]
    _, first, source = np.unique(prints, return_index=True, return_inverse=True)
    # Different rows may share a fingerprint by chance, so the rows themselves decide.
    earliest, original = suspects[first[source]], everyone.copy()
    original[suspects] = np.where((values[suspects] == values[earliest]).all(axis=1), earliest, suspects)
    is_first = original == everyone
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[original]


def _fingerprints(values: np.ndarray, rows: np.ndarray, workers: Workers) -> np.ndarray:
    multipliers = np.random.default_rng(0).integers(1 << 63, size=(int(values.shape[1]),), dtype=np.uint64) * 2 + 1

    def of(part: slice) -> np.ndarray:
        block = values[part if len(rows) == len(values) else rows[part]]
        bits = np.add(block, 0.0, dtype=np.float64, order="C").view(np.uint64)  # -0.0 + 0 is 0.0
        return (bits ^ (bits >> 32)) @ multipliers

    return np.concatenate(workers.over(of, len(rows), max(1, (1 << 16) // values.shape[1])))


def _repeats(prints: np.ndarray, workers: Workers) -> np.ndarray:
    """Where the values lie that occur more than once."""
    ordered = np.sort(prints)
    if not len(repeated := np.unique(ordered[1:][ordered[1:] == ordered[:-1]])):
        return np.empty(0, np.intp)

    def among(part: slice) -> np.ndarray:
        return repeated.take(repeated.searchsorted(prints[part]), mode="clip") == prints[part]

    return np.flatnonzero(np.concatenate(workers.over(among, len(prints), 1 << 14)))
