"""Maps from expression into a space, for atlases whose own way there is lost or is not linear."""

import numpy as np
from scipy import linalg, sparse

from sclayout.core.runtime.workers import Workers, slices
from sclayout.reference.features import Cells, Features, LinearMap, column_moments

_GENES, _MOST_HINTED = 2500, 4000
_PENALTIES = (0.002, 0.05, 0.5)
_COMPONENTS = 30
_RECIPE = "normalised to {:.6g}, log base e, scaled by its own cells, clipped at 10"


def learn(cells: Cells, target: float, hinted: np.ndarray | None, stored: np.ndarray, workers: Workers) -> LinearMap:
    """Ridge regression from expression to `stored`; every fifth cell is held out to set the penalty and the error.

    The genes are the `hinted` ones, that the space was probably made from, or else those that follow it best.
    """
    origin = stored.mean(axis=0, dtype=np.float64)
    unit = np.abs(stored - origin).max() or 1.0
    goal, held_out = ((stored - origin) / unit).astype(np.float32), np.arange(len(stored)) % 5 == 0
    if hinted is None or not 100 <= len(hinted) <= _MOST_HINTED:
        hinted = _best_explained(cells.rows(~held_out), goal[~held_out], workers)
    features, values, centre = _standardised(cells, hinted)

    train, test = values[~held_out], values[held_out]
    gram, products = _gram(train, centre, workers), _products(train, centre, goal[~held_out])

    def held_out_error(penalty: float) -> float:
        weights = _ridge(gram, products, penalty * train.shape[0])
        misses = test @ weights - centre @ weights - goal[held_out]
        return float(np.square(misses).sum() / (np.square(goal[held_out]).sum() + 1e-30))

    error, penalty = min(zip(map(held_out_error, _PENALTIES), _PENALTIES, strict=True))
    gram += _gram(test, centre, workers)
    weights = _ridge(gram, products + _products(test, centre, goal[held_out]), penalty * len(stored))
    return LinearMap(target, features, centre, weights * unit, origin, "regression", error, _RECIPE.format(target))


def own_pca(cells: Cells, target: float, hinted: np.ndarray | None, workers: Workers) -> LinearMap:
    """A PCA of the most variable genes, for an atlas that has no space at all."""
    if hinted is None or not 100 <= len(hinted) <= _MOST_HINTED:
        hinted = _most_variable(cells)
    features, values, centre = _standardised(cells, hinted)
    count = min(_COMPONENTS, *values.shape)
    axes = linalg.eigh(_gram(values, centre, workers), subset_by_index=(len(hinted) - count, len(hinted) - 1))[1]
    weights = axes[:, ::-1].astype(np.float64)
    return LinearMap(target, features, centre, weights, np.zeros(count), "own PCA", 0.0, _RECIPE.format(target))


def _standardised(cells: Cells, genes: np.ndarray) -> tuple[Features, sparse.csr_array, np.ndarray]:
    logged = cells.logged(genes)
    features = Features.standardising(genes, *column_moments(logged))
    values = features.of_logged(logged)
    return features, values, column_moments(values)[0]


def _best_explained(cells: Cells, goal: np.ndarray, workers: Workers) -> np.ndarray:
    """The genes with the largest share of their variance in the span of the space."""
    values = _standardised(cells, cells.genes)[1]
    axes = np.linalg.qr(goal - goal.mean(axis=0))[0]
    along = workers.total(lambda rows: values[rows].T @ axes[rows], len(goal), 2048)
    shares = np.square(along).sum(axis=1) / (column_moments(values)[1] ** 2 + 1e-3)
    return np.sort(np.argsort(-shares, kind="stable")[:_GENES])


def _most_variable(cells: Cells) -> np.ndarray:
    """The 2,000 genes whose variance is highest among genes of like mean."""
    mean, std = column_moments(cells.logged(cells.genes))
    by_mean = np.argsort(mean, kind="stable")[np.count_nonzero(mean == 0) :]
    dispersion = np.log(std[by_mean] ** 2 / mean[by_mean] + 1e-12)
    for group in slices(len(by_mean), max(len(by_mean) // 20, 50)):
        dispersion[group] = (dispersion[group] - np.median(dispersion[group])) / (dispersion[group].std() + 1e-12)
    return np.sort(by_mean[np.argsort(-dispersion, kind="stable")[:2000]])


def _gram(values: sparse.csr_array, centre: np.ndarray, workers: Workers) -> np.ndarray:
    def of_block(rows: slice) -> np.ndarray:
        block = values[rows].toarray() - centre.astype(np.float32)
        return block.T @ block

    return workers.total(of_block, values.shape[0], 1500)


def _products(values: sparse.csr_array, centre: np.ndarray, goal: np.ndarray) -> np.ndarray:
    return (values.T @ goal - np.outer(centre, goal.sum(axis=0))).astype(np.float32)


def _ridge(gram: np.ndarray, products: np.ndarray, penalty: float) -> np.ndarray:
    damped = gram.copy()
    damped[np.diag_indices_from(damped)] += penalty
    factor = linalg.cho_factor(damped.T, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, products, check_finite=False).astype(np.float64)
