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
    multipliers = np.random.default_rng(0).integers(1 << 63, size=(int(values.shape[1]),), dtype=np.uint64) * 2 + 1

    def fingerprints(columns: int) -> np.ndarray:
        def of(rows: slice) -> np.ndarray:
            bits = np.add(values[rows, :columns], 0.0, dtype=np.float64, order="C").view(np.uint64)  # -0.0 + 0 is 0.0
            return (bits ^ (bits >> 32)) @ multipliers[:columns]

        return np.concatenate(workers.over(of, len(values), max(1, (1 << 16) // columns)))

    for columns in sorted({min(_TELLING_COLUMNS, values.shape[1]), values.shape[1]}):
        if np.diff(np.sort(prints := fingerprints(columns))).all():
            return slice(None), slice(None)
    _, first, source = np.unique(prints, return_index=True, return_inverse=True)
    # Different rows may share a fingerprint by chance, so the rows themselves decide.
    original, everyone = first[source], np.arange(len(values))
    suspects = np.flatnonzero(original != everyone)
    differing = suspects[(values[suspects] != values[original[suspects]]).any(axis=1)]
    original[differing] = differing
    is_first = original == everyone
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[original]
