"""Multinomial logistic regression.

scikit-learn's cannot rescale the columns without changing the penalty, and takes twice as long to the same accuracy.
"""

import numpy as np
from scipy.special import log_softmax

from sclayout.core.counting import stable_order, starts_of

_TRAINING_ROWS = 12_000
_MOST_CLASSES = 1000


def fit_logistic(
    points: np.ndarray, codes: np.ndarray, count: int, ridge: float, rng: np.random.Generator
) -> np.ndarray:
    """Weights on `[point, 1]`, by L-BFGS on a sample that keeps every class, each weighted back to its true share.

    Code -1 is no class. `ridge` weighs the squared weights, for points at unit variance.
    """
    from scipy.optimize import minimize

    shuffled = rng.permutation(np.flatnonzero(codes >= 0))
    sizes = np.bincount(codes[shuffled], None, count)
    if np.count_nonzero(sizes) < 2 or count > _MOST_CLASSES:
        return np.zeros((points.shape[1] + 1, count))
    kept = np.minimum(sizes, np.maximum(sizes * _TRAINING_ROWS // sizes.sum(), 20))
    by_class = shuffled[stable_order(codes[shuffled])]
    rows = np.concatenate([by_class[start : start + size] for start, size in zip(starts_of(sizes), kept, strict=False)])
    truth, importance = codes[rows], (sizes / np.maximum(kept, 1))[codes[rows]]
    importance = (importance / importance.mean()).astype(np.float32)

    sample = points[rows].astype(np.float64)
    centre = sample.mean(axis=0)
    peak = np.abs(sample - centre).max() or 1.0
    scale = peak * (np.sqrt(np.square((sample - centre) / peak).mean()) or 1.0)
    # Unit columns make L-BFGS converge in few steps; the penalty still applies in the space's own geometry.
    spreads = np.append(np.maximum(((sample - centre) / scale).std(axis=0), 0.1), 1)[:, None]
    design = np.ascontiguousarray(np.vstack([(sample - centre).T / scale, np.ones(len(rows))]) / spreads, np.float32)
    penalty = np.append(np.full(points.shape[1], ridge), 0.01)[:, None] / spreads**2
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
    return np.vstack([weights[:-1] / scale, weights[-1] - centre / scale @ weights[:-1]])
