"""The usual way from counts to a space: normalised, logged and scaled variable genes, and their principal axes."""

import numpy as np
from scipy import linalg, sparse

from sclayout.core.pca import most_variable
from sclayout.core.products import column_moments
from sclayout.core.runtime.workers import Workers
from sclayout.genes.features import Features, LinearMap, Normalised

COMPONENTS = 30
# Axes are fitted on this many cells, and applied to all.
FITTED_CELLS = 12_000
# Cells are normalised so that a typical detected gene counts this much.
TYPICAL_COUNT = 1.0
RECIPE = "normalised to {}, log base e, scaled by its own cells, clipped at 10"
_HINTED_GENES = range(100, 4001)


def own_pca(
    cells: Normalised, target: float, hinted: np.ndarray | None, workers: Workers, count: int = COMPONENTS
) -> LinearMap:
    """A PCA of the `hinted` genes, or else of the most variable ones."""
    genes = (
        hinted
        if hinted is not None and is_usable_hint(hinted)
        else most_variable(*column_moments(cells.logged(cells.genes)))
    )
    features, values, centre = standardised(cells, genes)
    count = min(count, *values.shape)
    weights = _top_eigenvectors(gram(values, centre, workers), count).astype(np.float64)
    return LinearMap(target, features, centre, weights, np.zeros(count), "own PCA", 0.0, RECIPE.format(f"{target:.6g}"))


def _top_eigenvectors(matrix: np.ndarray, count: int) -> np.ndarray:
    """Lanczos's method is several times faster for a few of many, but needs a matrix of some rank."""
    from scipy.sparse.linalg import eigsh

    size = len(matrix)
    if np.count_nonzero(matrix.diagonal()) < 20 * count or len(np.unique(matrix.diagonal())) < 4 * count:
        return linalg.eigh(matrix, subset_by_index=(size - count, size - 1))[1][:, ::-1]
    start = np.random.default_rng(0).standard_normal(size, matrix.dtype)
    return eigsh(matrix, count, which="LA", v0=start, tol=1e-5)[1][:, ::-1]


def is_usable_hint(genes: np.ndarray) -> bool:
    """Whether marked genes are about as many as a space is usually made from."""
    return len(genes) in _HINTED_GENES


def standardised(cells: Normalised, genes: np.ndarray) -> tuple[Features, sparse.csr_array, np.ndarray]:
    """Clipped z-scores fitted on these cells: the features, their values and their means."""
    logged = cells.logged(genes)
    features = Features.standardising(genes, *column_moments(logged))
    values = features.of_logged(logged)
    return features, values, column_moments(values)[0]


def gram(values: sparse.csr_array, centre: np.ndarray, workers: Workers) -> np.ndarray:
    """The centred values' products, column by column."""

    def of_block(rows: slice) -> np.ndarray:
        block = values[rows].toarray() - centre.astype(np.float32)
        return block.T @ block

    return workers.total(of_block, values.shape[0], 1500)
