"""From counts to standardised log expression, kept sparse."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

USUAL_TARGET, USUAL_CLIP = 1e4, 10.0


class Cells(NamedTuple):
    """Counts, what each cell's are multiplied by before the logarithm, and the reference gene in each column."""

    counts: sparse.csr_array
    factors: np.ndarray
    genes: np.ndarray

    @classmethod
    def normalised(cls, counts: sparse.csr_array, totals: np.ndarray, target: float, genes: np.ndarray) -> "Cells":
        """Scale each cell from its total to `target`."""
        return cls(
            counts, np.divide(target, totals, out=np.zeros(len(totals)), where=totals > 0).astype(np.float32), genes
        )

    def rows(self, rows: slice | np.ndarray) -> "Cells":
        """Some of the cells."""
        return Cells(self.counts[rows], self.factors[rows], self.genes)

    def logged(self, genes: np.ndarray) -> sparse.csr_array:
        """ln(1 + normalised counts), a column for each of `genes`. Absent genes are empty; split ones are joined."""
        place = np.full(max(self.genes.max(), genes.max(initial=0)) + 2, -1, np.int32)  # the last serves gene -1
        place[genes] = np.arange(len(genes))
        columns = np.flatnonzero(place[self.genes] >= 0)
        places, part = place[self.genes[columns]], self.counts[:, columns]
        part = sparse.csr_array((part.data, places[part.indices], part.indptr), (part.shape[0], len(genes)))
        if len(np.unique(places)) < len(places) or not self.counts.has_canonical_format:
            part.sum_duplicates()
        part.data = np.log1p(part.data * np.repeat(self.factors, np.diff(part.indptr)))
        return part


@dataclass(frozen=True)
class Features:
    """`(clip(log expression, floor, ceiling) - floor) * scale` for some reference genes.

    That is the clipped z-score less its value at zero counts, so zeros stay zeros.
    """

    genes: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    scale: np.ndarray

    @classmethod
    def standardising(
        cls, genes: np.ndarray, mean: np.ndarray, std: np.ndarray, clip: float = USUAL_CLIP
    ) -> "Features":
        """Z-scores clipped at `clip` on both sides."""
        std = np.where(std > 0, std, 1)
        bounds = np.maximum(mean - clip * std, 0), np.minimum(mean + clip * std, 1e30)
        return cls(genes, *(values.astype(np.float32) for values in (*bounds, 1 / std)))

    def of(self, cells: Cells) -> sparse.csr_array:
        """The cells' features."""
        return self.of_logged(cells.logged(self.genes))

    def of_logged(self, logged: sparse.csr_array) -> sparse.csr_array:
        """The features, from `Cells.logged(self.genes)`."""
        columns = logged.indices.astype(np.intp)
        values = np.minimum(logged.data, self.ceiling[columns])
        if self.floor.any():
            values = np.maximum(values - self.floor[columns], 0)
        return sparse.csr_array((values * self.scale[columns], logged.indices, logged.indptr), logged.shape)


def column_moments(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation."""
    count, width = matrix.shape
    columns, values = matrix.indices.astype(np.intp), matrix.data.astype(np.float64)
    mean, squares = (np.bincount(columns, weights, width) / count for weights in (values, values * values))
    return mean, np.sqrt(np.maximum(squares - mean**2, 0) * count / max(count - 1, 1))


@dataclass(frozen=True)
class LinearMap:
    """`(features - centre) @ weights + origin` is a cell's place in the reference's space.

    `method` is `"loadings"`, `"regression"` or `"own PCA"`. `error` is the share of the space's variance that the
    map misses: on stored rows for loadings, on held-out cells for a regression. `recipe` describes the steps.
    """

    target: float
    features: Features
    centre: np.ndarray
    weights: np.ndarray
    origin: np.ndarray
    method: str
    error: float
    recipe: str
