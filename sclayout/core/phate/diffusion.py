"""Powers of the diffusion operator P = W / degrees, and potential distances between their rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from sclayout.core.graph.build import Graph, csr, row_normalised
from sclayout.core.graph.coarsen import coarsened
from sclayout.core.matrices import spaced_rows
from sclayout.core.products import PANEL, times_into
from sclayout.core.runtime.tiles import aligned_zeros
from sclayout.core.runtime.workers import Workers

POTENTIAL_FLOOR = np.float32(1e-7)
# Added to every probability. Smaller ones would become denormal, which processors handle a hundred times more slowly.
_NEGLIGIBLE = np.float32(1e-15)
_LEAST_COEFFICIENT, _LEAST_CONTRAST = 1e-9, 3e-5
# Landmarks' columns are pooled until there are at most so many, or this share of them.
_POOLS, _POOLS_SHARE = 300, 0.15


@dataclass(frozen=True)
class Diffusion:
    """One island's operator. Each node's `pool` is its column in the potential."""

    operator: Graph
    degrees: np.ndarray
    pool: np.ndarray

    @classmethod
    def of(cls, weights: Graph, pooled: bool, workers: Workers) -> "Diffusion":
        """Closely linked landmarks are reached alike, so one column can stand for several."""
        count = weights.shape[0]
        most = max(_POOLS, int(_POOLS_SHARE * count)) if pooled else count
        return cls(row_normalised(weights, workers), weights.sum(axis=1), coarsened(weights, most, 0, workers)[1])

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.degrees)

    def symmetric(self) -> Graph:
        """D^1/2 P D^-1/2, whose singular values are P's eigenvalues."""
        steps, roots = self.operator, np.sqrt(self.degrees)
        weights = steps.data * np.repeat(roots, np.diff(steps.indptr)) / roots[steps.indices]
        return csr(weights, steps.indices, steps.indptr, self.size)

    def powers(self, times: list[int], workers: Workers, column: np.ndarray | None = None) -> list[np.ndarray]:
        """For each t, P^t with the mean of each pool's columns. `column` names other pools, with -1 for none.

        x^t is the mean of the Chebyshev polynomials T_|k|(x) over the ends k of a walk of t steps. Those lie within a
        few times the root of t, so a long time takes few products, and several times share them.
        """
        column = self.pool if column is None else column
        sizes, shares = np.bincount(column[column >= 0]), [_chebyshev_shares(t) for t in times]
        results = [np.empty((self.size, len(sizes)), np.float32) for _ in times]

        def diffuse(part: slice) -> None:
            before, current, following, *sums = aligned_zeros(3 + len(times), self.size, PANEL)
            nodes = np.flatnonzero((column >= part.start) & (column < part.stop))
            current[nodes, column[nodes] - part.start] = 1 / sizes[column[nodes]]
            current += _NEGLIGIBLE
            for degree in range(max(map(len, shares))):
                if degree:
                    times_into(following, self.operator, current)
                    following *= min(degree, 2)
                    following -= before
                    before, current, following = current, following, before
                for total, share in zip(sums, shares, strict=True):
                    if degree < len(share) and share[degree]:
                        total += share[degree] * current
            for result, total in zip(results, sums, strict=True):
                np.maximum(total[:, : part.stop - part.start], 0, out=result[:, part])

        workers.over(diffuse, len(sizes), PANEL, "Diffusing")
        return results

    def rows(self, rows: np.ndarray, times: list[int], workers: Workers) -> list[np.ndarray]:
        """Those rows of each P^t. They follow from its columns, as the walk is reversible."""
        column = np.full(self.size, -1)
        column[rows] = np.arange(len(rows))
        return [
            np.multiply(each.T, self.degrees, order="C") / self.degrees[rows, None]
            for each in self.powers(times, workers, column)
        ]


def _chebyshev_shares(t: int) -> np.ndarray:
    """Entry k is the probability that t steps of +1 or -1 end k from their start. The negligible tail is cut off."""
    ups = np.arange(t + 1)
    chances = np.exp(gammaln(t + 1) - gammaln(ups + 1) - gammaln(t - ups + 1) - t * np.log(2))
    shares = np.bincount(np.abs(2 * ups - t), chances)
    return shares[: np.flatnonzero(shares > _LEAST_COEFFICIENT)[-1] + 1].astype(np.float32)


def has_mixed(diffused: np.ndarray) -> bool:
    """Whether the rows of a power of P differ by little more than float32's rounding."""
    few = diffused[spaced_rows(len(diffused), 128)]
    return len(few) > 1 and bool(np.ptp(few, axis=0).sum() < _LEAST_CONTRAST * few[0].sum())


def potential(probabilities: np.ndarray, gamma: float, workers: Workers) -> np.ndarray:
    """In place: log(P^t + 1e-7) for gamma = 1, else (P^t)^c / c with c = (1 - gamma) / 2; columns centred."""
    exponent = np.float32((1 - gamma) / 2)

    def transform(rows: slice) -> np.ndarray:
        block = probabilities[rows]
        block[:] = np.log(block + POTENTIAL_FLOOR) if gamma == 1 else block**exponent / exponent
        return block.sum(axis=0, dtype=np.float64)

    size = max((1 << 17) // probabilities.shape[1], 1)
    probabilities -= (workers.total(transform, len(probabilities), size) / len(probabilities)).astype(np.float32)
    return probabilities


def row_distances(rows: np.ndarray, workers: Workers) -> np.ndarray:
    """Euclidean distances between all rows, from their products. Only the upper blocks are computed."""
    count, halves = len(rows), np.einsum("ij,ij->i", rows, rows) / 2
    result = np.empty((count, count), np.float32)

    def measure(part: slice) -> None:
        block = rows[part] @ rows[part.start :].T
        block -= halves[part, None]
        block -= halves[part.start :]
        block *= -2
        np.fill_diagonal(np.sqrt(np.maximum(block, 0, out=block), out=block), 0)
        result[part, part.start :], result[part.stop :, part] = block, block[:, len(block) :].T

    workers.over(measure, count, int(np.clip(2e10 // rows.size, 16, 96)), "Comparing")
    return result
