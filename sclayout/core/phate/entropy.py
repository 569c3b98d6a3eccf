"""The published choice of diffusion time: the knee of the operator's von Neumann entropy."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sclayout.core.graph.build import Graph
from sclayout.core.products import PANEL, times
from sclayout.core.runtime.workers import Workers

LONGEST_TIME = 100
_PROBES, _LANCZOS_STEPS = 128, 10
# Steps under this share of their row's mean are often half of all, and hardly change the spectrum.
_FAINT = 0.05


class Spectrum(NamedTuple):
    """Singular values of an operator, and how many of its own each stands for."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def exact(cls, operator: Graph) -> "Spectrum":
        """All of them, in a time that grows with the cube of their number."""
        squares = linalg.eigvalsh((operator @ operator.T).toarray().T, overwrite_a=True, driver="ev")
        return cls(np.sqrt(np.maximum(squares, 0, dtype=np.float64)), np.ones(len(squares)))

    @classmethod
    def estimated(cls, operator: Graph, workers: Workers) -> "Spectrum":
        """Lanczos quadrature: a few steps from a random vector give nodes and weights for sums over the spectrum."""
        operator, lengths = operator.copy(), np.diff(operator.indptr)
        operator.data *= operator.data > _FAINT / np.repeat(lengths, lengths)
        operator.eliminate_zeros()
        size, transposed = operator.shape[0], operator.T.tocsr()

        def nodes(probes: slice) -> tuple[np.ndarray, np.ndarray]:
            signs = np.random.default_rng(probes.start).integers(2, size=(size, PANEL)) * 2 - 1
            current, before = (signs / np.sqrt(size)).astype(np.float32), np.float32(0)
            tridiagonal = np.zeros((PANEL, _LANCZOS_STEPS + 1, _LANCZOS_STEPS))
            for step in range(_LANCZOS_STEPS):
                rest = times(transposed, times(operator, current)) - before
                tridiagonal[:, step, step] = along = np.einsum("ij,ij->j", rest, current)
                rest -= along * current
                tridiagonal[:, step + 1, step] = length = np.sqrt(np.einsum("ij,ij->j", rest, rest))
                current, before = rest / np.maximum(length, 1e-20), length * current
            squares, vectors = np.linalg.eigh(tridiagonal[:, :-1])
            return np.sqrt(squares.clip(0)).ravel(), np.square(vectors[:, 0]).ravel() * size / _PROBES

        return cls.joined(workers.over(nodes, _PROBES, PANEL))

    @classmethod
    def joined(cls, parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Spectrum":
        """The spectrum of several islands together."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def largest(self, rank: int) -> float:
        """The value of this rank from the top, or the least of all."""
        order = np.argsort(-self.values)
        return float(self.values[order.take(np.searchsorted(np.cumsum(self.counts[order]), rank - 0.5), mode="clip")])

    def entropy(self) -> np.ndarray:
        """Entry x is the entropy of the singular values raised to x + 1 and scaled to sum to one."""
        logs = np.log(np.maximum(self.values / self.values.max(), 1e-300))
        logs = np.maximum(np.arange(1, LONGEST_TIME + 1)[:, None] * logs, -100)
        weights = self.counts * np.exp(logs)
        totals = weights.sum(axis=1)
        return np.maximum(np.log(totals) - (weights * logs).sum(axis=1) / totals, 0)


def knee(curve: np.ndarray) -> int:
    """The split at which two least-squares lines leave the smallest sum of absolute residuals.

    Two details give the phate package's time. The index itself is the time, although entry x belongs to power
    x + 1. And the second line is fitted from one entry before the split, though it is scored only from the split.
    """
    x = np.arange(len(curve))
    splits = x[1:-1, None]
    error = np.zeros(len(splits))
    for fitted, scored in ((x <= splits, x <= splits), (x >= splits - 1, x >= splits)):
        dx, dy = (v - (fitted * v).sum(axis=1, keepdims=True) / fitted.sum(axis=1, keepdims=True) for v in (x, curve))
        slope = (fitted * dx * dy).sum(axis=1, keepdims=True) / (fitted * dx * dx).sum(axis=1, keepdims=True)
        error += (scored * np.abs(dy - slope * dx)).sum(axis=1)
    return int(error.argmin()) + 1
