"""Label transfer: a vote among neighbours, weighed with a linear classifier."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from sclayout.core.neighbors.clusters import Neighbors, stable_order, starts_of
from sclayout.core.projection.placement import LISTED, graded_weights

_TRAINING_ROWS = 12_000
_PENALTY = 10.0


@dataclass(frozen=True)
class Classes:
    """Each reference cell's class (-1 for none), and multinomial logistic weights on `[point, 1]`."""

    codes: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, codes: np.ndarray, count: int, rng: np.random.Generator) -> "Classes":
        """Fit by L-BFGS on a sample that keeps every class, each weighted back to its true share."""
        from scipy.optimize import minimize

        shuffled = rng.permutation(np.flatnonzero(codes >= 0))
        sizes = np.bincount(codes[shuffled], None, count)
        if np.count_nonzero(sizes) < 2 or count > 1000:
            return cls(codes, np.zeros((points.shape[1] + 1, count)))
        kept = np.minimum(sizes, np.maximum(sizes * _TRAINING_ROWS // sizes.sum(), 20))
        by_class = shuffled[stable_order(codes[shuffled], count)]
        rows = np.concatenate(
            [by_class[start : start + size] for start, size in zip(starts_of(sizes), kept, strict=False)]
        )
        truth, importance = codes[rows], (sizes / np.maximum(kept, 1))[codes[rows]]
        importance = (importance / importance.mean()).astype(np.float32)

        sample = points[rows].astype(np.float64)
        centre = sample.mean(axis=0)
        peak = np.abs(sample - centre).max() or 1.0
        scale = peak * (np.sqrt(np.square((sample - centre) / peak).mean()) or 1.0)
        # Unit columns make L-BFGS converge in few steps; the penalty still applies in the space's own geometry.
        spreads = np.append(np.maximum(((sample - centre) / scale).std(axis=0), 0.1), 1)[:, None]
        design = np.ascontiguousarray(
            np.vstack([(sample - centre).T / scale, np.ones(len(rows))]) / spreads, np.float32
        )
        penalty = np.append(np.full(points.shape[1], _PENALTY), 0.01)[:, None] / spreads**2
        own = truth, np.arange(len(rows))

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(len(design), count)
            logs = log_softmax(weights.T.astype(np.float32) @ design, axis=0)
            errors = np.exp(np.maximum(logs, -40))
            errors[own] -= 1
            value = (penalty * weights**2).sum() / 2 - np.sum(logs[own] * importance, dtype=np.float64)
            return value / len(rows), (design @ (errors * importance).T + penalty * weights).ravel() / len(rows)

        found = minimize(loss, np.zeros(len(design) * count), jac=True, method="L-BFGS-B", options={"maxiter": 40})
        weights = found.x.reshape(len(design), count) / spreads
        return cls(codes, np.vstack([weights[:-1] / scale, weights[-1] - centre / scale @ weights[:-1]]))

    def probabilities(self, points: np.ndarray, neighbors: Neighbors) -> np.ndarray:
        """The geometric mean of the vote and the classifier; zeros where no neighbour has a class.

        The vote is right locally and the classifier has seen every cell, so together they beat either.
        Only a class that some neighbour holds can win.
        """
        count, codes = self.weights.shape[1], self.codes[neighbors.indices[:, :LISTED]]
        cells = np.arange(len(points))[:, None] * (count + 1)
        weights = _vote_weights(neighbors)
        votes = np.bincount((cells + codes + 1).ravel(), weights.ravel(), len(points) * (count + 1))
        votes = votes.reshape(len(points), count + 1)[:, 1:]
        if count == 0:
            return votes.astype(np.float32)
        # Where no class dominates the classifier, its say is flat and leaves the vote as it is.
        linear = softmax(points @ self.weights[:-1] + self.weights[-1], axis=1) + 1e-3
        joint = np.sqrt(votes * linear)
        return (joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)).astype(np.float32)


def average(values: np.ndarray, neighbors: Neighbors) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours' weighted mean and standard deviation of a numeric label; NaN where none has a value."""
    found = values[neighbors.indices[:, :LISTED]]
    weights = _vote_weights(neighbors).astype(np.float64) * np.isfinite(found)
    found = np.where(weights > 0, found, 0)
    with np.errstate(invalid="ignore"):
        weights /= weights.sum(axis=1, keepdims=True)
    mean = (weights * found).sum(axis=1)
    return mean, np.sqrt((weights * np.square(found - mean[:, None])).sum(axis=1))


def _vote_weights(neighbors: Neighbors) -> np.ndarray:
    return graded_weights(neighbors.distances[:, :LISTED], 1.0) ** 2


def parents(fine: np.ndarray, fine_count: int, coarse: np.ndarray) -> np.ndarray | None:
    """Each fine class's one coarse class (-1 if it has none), or `None` if `fine` does not nest in `coarse`."""
    both = (fine >= 0) & (coarse >= 0)
    parent = np.full(fine_count, -1)
    parent[fine[both]] = coarse[both]
    return parent if both.any() and (parent[fine[both]] == coarse[both]).all() else None


def nesting(columns: dict[str, Classes]) -> dict[str, dict[str, np.ndarray]]:
    """For each column, from coarse to fine: the earlier columns that it nests in, with their `parents`."""
    names = sorted(columns, key=lambda name: np.count_nonzero(np.bincount(columns[name].codes + 1)[1:]))
    nested: dict[str, dict[str, np.ndarray]] = {}
    for at, name in enumerate(names):
        fine = columns[name]
        tables = {coarse: parents(fine.codes, fine.weights.shape[1], columns[coarse].codes) for coarse in names[:at]}
        nested[name] = {coarse: table for coarse, table in tables.items() if table is not None}
    return nested


def choose(probabilities: dict[str, np.ndarray], nested: dict[str, dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Each column's most probable class among those that fit the coarser columns' choices; -1 if there is none."""
    chosen: dict[str, np.ndarray] = {}
    for name, tables in nested.items():
        scores = probabilities[name]
        for coarse, parent in tables.items():
            scores = scores * ((parent == chosen[coarse][:, None]) | (parent < 0))
        chosen[name] = np.pad(scores, [(0, 0), (1, 0)]).argmax(axis=1) - 1
    return chosen
