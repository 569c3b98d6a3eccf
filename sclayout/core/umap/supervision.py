"""Weakening the edges between cells whose labels differ."""

from typing import Any

import numpy as np

from sclayout.core.graph.build import Graph, csr
from sclayout.core.graph.symmetry import Join, symmetrise
from sclayout.core.neighbors.kmeans import membership
from sclayout.core.runtime.workers import Workers

# At `weight=0.5`, an edge between two labels is weakened by exp(-5), as in UMAP's published form. One between two
# guesses is weakened by up to exp(-3).
_FAR, _GUESSED_FAR = 5.0, 3.0
_GUESSING_ROUNDS = 3


def checked_target(target: Any, count: int) -> np.ndarray | None:
    """One class or quantity for each cell."""
    if target is None:
        return None
    values = np.asarray(target)
    if values.shape != (count,) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"target must hold a number for each of {count:,} cells, not {values.shape} of {values.dtype}."
        )
    return np.where(np.isfinite(values), values, np.nan) if values.dtype.kind == "f" else values.astype(np.int64)


def supervised(graph: Graph, target: np.ndarray, weight: float, workers: Workers) -> Graph:
    """`target` holds classes, with -1 for none, or else quantities, with NaN for none.

    Each cell's strongest edge is then brought back to 1, so that none is cut off.
    """
    rows, columns = np.repeat(np.arange(len(target), dtype=np.int32), np.diff(graph.indptr)), graph.indices
    if target.dtype.kind == "f":
        spread = np.nanstd(target) if np.isfinite(target).any() else 0
        far = _FAR * np.nan_to_num(np.minimum(np.abs(target[rows] - target[columns]) / (spread or 1), 1))
    else:
        guess, support = _guessed(graph, target)
        far = np.where((target[rows] >= 0) & (target[columns] >= 0), _FAR, _GUESSED_FAR).astype(np.float32)
        far *= (guess[rows] != guess[columns]) * support[rows] * support[columns]
    far *= weight / max(1 - weight, 0.1)
    weights = graph.data / graph.data.max(initial=0) * np.exp(-far, dtype=np.float32)
    strongest = np.maximum.reduceat(np.append(weights, 0), graph.indptr[:-1]).clip(1e-30)
    weights /= np.repeat(strongest, np.diff(graph.indptr))
    directed = csr(weights, graph.indices, graph.indptr, graph.shape[1])
    return symmetrise(directed, Join.UNION, workers)


def _guessed(graph: Graph, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's class, given or spread from its neighbours; and the share of its edges that speak for that."""
    classes, guess = np.unique(target.clip(-1), return_inverse=True)
    support, hidden = (target >= 0).astype(np.float32), np.flatnonzero(target < 0)
    edges = graph[hidden]
    for _ in range(_GUESSING_ROUNDS if len(hidden) else 0):
        votes = edges @ membership(guess, len(classes), support)
        most = np.maximum.reduceat(np.append(votes.data, 0), votes.indptr[:-1]) * (np.diff(votes.indptr) > 0)
        voter = np.repeat(np.arange(len(hidden)), np.diff(votes.indptr))
        wins = votes.data == most[voter]
        guess[hidden[voter[wins]]], support[hidden] = votes.indices[wins], most / edges.sum(axis=1).clip(1e-30)
    return guess, support
