"""Identical rows. A layout places each distinct row once, so copies neither drift apart nor crowd out neighbours."""

import numpy as np

from sclayout.core.matrices import Matrix
from sclayout.core.runtime.workers import Workers

Rows = np.ndarray | slice


def distinct_rows(values: Matrix, workers: Workers) -> tuple[Rows, Rows]:
    """Return `(first, source)`: `values[first]` has no copies, and `values[first][source]` is `values`."""
    if not isinstance(values, np.ndarray):
        return slice(None), slice(None)
    multipliers = np.random.default_rng(0).integers(1 << 63, size=values.shape[1], dtype=np.uint64) * 2 + 1

    def fingerprint(rows: slice) -> np.ndarray:
        bits = np.add(values[rows], 0.0, dtype=np.float64, order="C").view(np.uint64)  # + 0 makes -0.0 into 0.0
        return (bits ^ (bits >> 32)) @ multipliers

    prints = np.concatenate(workers.over(fingerprint, len(values), max(1, (1 << 16) // values.shape[1])))
    if np.diff(np.sort(prints)).all():
        return slice(None), slice(None)
    _, first, source = np.unique(prints, return_index=True, return_inverse=True)
    # Different rows may share a fingerprint by chance, so the rows themselves decide.
    original, everyone = first[source], np.arange(len(values))
    suspects = np.flatnonzero(original != everyone)
    differing = suspects[(values[suspects] != values[original[suspects]]).any(axis=1)]
    original[differing] = differing
    is_first = original == everyone
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[original]
