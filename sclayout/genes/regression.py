"""Maps from expression into a space, for atlases whose own way there is lost or is not linear."""

import numpy as np
from scipy import linalg, sparse

from sclayout.core.products import column_moments
from sclayout.core.runtime.workers import Workers
from sclayout.genes.features import LinearMap, Normalised
from sclayout.genes.pca import RECIPE, gram, is_usable_hint, standardised

_GENES = 2500
_PENALTIES = (0.002, 0.05, 0.5)


def learn(
    cells: Normalised, target: float, hinted: np.ndarray | None, stored: np.ndarray, workers: Workers
) -> LinearMap:
    """Ridge regression from expression to `stored`; every fifth cell is held out to set the penalty and the error.

    The genes are the `hinted` ones, that the space was probably made from, or else those that follow it best.
    """
    origin = stored.mean(axis=0, dtype=np.float64)
    unit = np.abs(stored - origin).max() or 1.0
    goal, held_out = ((stored - origin) / unit).astype(np.float32), np.arange(len(stored)) % 5 == 0
    if held_out.all():  # one cell
        held_out = ~held_out
    if hinted is None or not is_usable_hint(hinted):
        hinted = _best_explained(cells.rows(~held_out), goal[~held_out], workers)
    features, values, centre = standardised(cells, hinted)

    train, test = values[~held_out], values[held_out]
    squares, products = gram(train, centre, workers), _products(train, centre, goal[~held_out])

    def held_out_error(penalty: float) -> float:
        weights = _ridge(squares, products, penalty * train.shape[0])
        misses = test @ weights - centre @ weights - goal[held_out]
        return float(np.square(misses).sum() / (np.square(goal[held_out]).sum() + 1e-30))

    error, penalty = min(zip(map(held_out_error, _PENALTIES), _PENALTIES, strict=True))
    squares += gram(test, centre, workers)
    weights = _ridge(squares, products + _products(test, centre, goal[held_out]), penalty * len(stored))
    return LinearMap(
        target, features, centre, weights * unit, origin, "regression", error, RECIPE.format(f"{target:.6g}")
    )


def _best_explained(cells: Normalised, goal: np.ndarray, workers: Workers) -> np.ndarray:
    """The genes with the largest share of their variance in the span of the space."""
    values = standardised(cells, cells.genes)[1]
    axes = np.linalg.qr(goal - goal.mean(axis=0))[0]
    along = workers.total(lambda rows: values[rows].T @ axes[rows], len(goal), 2048)
    shares = np.square(along).sum(axis=1) / (column_moments(values)[1] ** 2 + 1e-3)
    return np.sort(np.argsort(-shares, kind="stable")[:_GENES])


def _products(values: sparse.csr_array, centre: np.ndarray, goal: np.ndarray) -> np.ndarray:
    return (values.T @ goal - np.outer(centre, goal.sum(axis=0))).astype(np.float32)


def _ridge(squares: np.ndarray, products: np.ndarray, penalty: float) -> np.ndarray:
    damped = squares.copy()
    damped[np.diag_indices_from(damped)] += penalty
    factor = linalg.cho_factor(damped.T, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, products, check_finite=False).astype(np.float64)
