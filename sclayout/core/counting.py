"""Runs of rows that share a label, found by counting."""

import numpy as np

from sclayout.core.runtime.jit import kernel


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each run of the given sizes starts, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    starts[1:] = sizes
    return starts.cumsum(out=starts)


def stable_order(labels: np.ndarray) -> np.ndarray:
    """Row numbers sorted by a small non-negative label."""
    labels, order = np.ascontiguousarray(labels, np.intp), np.empty(len(labels), np.intp)
    _deal(labels, starts_of(np.bincount(labels)), order)
    return order


@kernel
def _deal(labels: np.ndarray, places: np.ndarray, order: np.ndarray) -> None:
    for row in range(len(labels)):
        label = np.uintp(labels[row])
        order[np.uintp(places[label])] = row
        places[label] += 1
