"""From counts to standardised log expression, kept sparse."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sclayout.core.matrices import spaced_rows
from sclayout.core.products import times
from sclayout.core.runtime.jit import kernel

USUAL_TARGET, USUAL_CLIP = 1e4, 10.0


class Normalised(NamedTuple):
    """Counts, what each cell's are multiplied by before the logarithm, and the reference gene in each column."""

    counts: sparse.csr_array
    factors: np.ndarray
    genes: np.ndarray

    @classmethod
    def to(cls, counts: sparse.csr_array, totals: np.ndarray, target: float, genes: np.ndarray) -> "Normalised":
        """Scale each cell from its total to `target`."""
        return cls(
            counts, np.divide(target, totals, out=np.zeros(len(totals)), where=totals > 0).astype(np.float32), genes
        )

    def rows(self, rows: slice | np.ndarray) -> "Normalised":
        """Some of the cells."""
        return Normalised(self.counts[rows], self.factors[rows], self.genes)

    def logged(self, genes: np.ndarray) -> sparse.csr_array:
        """ln(1 + normalised counts), a column for each of `genes`. Absent genes are empty; split ones are joined."""
        place = np.full(max(self.genes.max(), genes.max(initial=0)) + 2, -1, np.int32)  # the last serves gene -1
        place[genes] = np.arange(len(genes))
        places, (count, stored) = place[self.genes], (self.counts.shape[0], self.counts.nnz)
        values, columns = np.empty(stored + 1, np.float32), np.empty(stored + 1, np.int32)
        starts = np.zeros(count + 1, np.int32)
        _select(
            self.counts.indptr, self.counts.indices, self.counts.data, places, self.factors, starts, columns, values
        )
        part = sparse.csr_array((values[: starts[-1]], columns[: starts[-1]], starts), (count, len(genes)))
        if np.bincount(places + 1)[1:].max(initial=0) > 1 or not self.counts.has_canonical_format:
            part.sum_duplicates()
        np.log(np.add(part.data, 1, out=part.data), out=part.data)  # log1p is vectorised only for AVX-512
        return part


def suitable_target(at_usual: Normalised, typical_count: float) -> float:
    """The sum at which a typical detected gene counts so much, or the usual one if that is less.

    A sum far above the cells' depth would make the step from no count to one outweigh all others.
    """
    few = at_usual.rows(spaced_rows(len(at_usual.factors), 200))
    values = few.counts.data * np.repeat(few.factors, np.diff(few.counts.indptr))
    typical = np.median(values[values > 0]) if values.any() else 1.0
    return float(USUAL_TARGET * min(1, typical_count / typical))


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

    def of(self, cells: Normalised) -> sparse.csr_array:
        """The cells' features."""
        return self.of_logged(cells.logged(self.genes))

    def of_logged(self, logged: sparse.csr_array) -> sparse.csr_array:
        """Turn `Normalised.logged(self.genes)` into the features, in place."""
        _standardise(logged.indices, logged.data, self.floor, self.ceiling, self.scale)
        return logged


def invalid_rows(counts: sparse.csr_array) -> np.ndarray:
    """The rows that hold a negative, NaN or infinite value."""
    bad = np.flatnonzero(~(np.isfinite(counts.data) & (counts.data >= 0)))
    return np.unique(np.searchsorted(counts.indptr, bad, side="right") - 1)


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

    def embed(self, cells: Normalised, weights: np.ndarray | None = None) -> np.ndarray:
        """Apply the map, perhaps with other `weights` in place of its own."""
        weights = self.weights if weights is None else weights
        return (times(self.features.of(cells), weights) + (self.origin - self.centre @ weights)).astype(np.float32)


@kernel
def _select(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
    factors: np.ndarray,
    new_starts: np.ndarray,
    new_columns: np.ndarray,
    new_values: np.ndarray,
) -> None:
    """Every entry is written and only wanted ones are kept, as a branch here would be mispredicted half the time."""
    kept = np.uintp(0)
    for row in range(len(factors)):
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            place = places[np.uintp(columns[entry])]
            new_columns[kept], new_values[kept] = place, values[entry] * factors[row]
            kept += np.uintp(place >= 0)
        new_starts[row + 1] = kept


@kernel
def _standardise(
    columns: np.ndarray, values: np.ndarray, floor: np.ndarray, ceiling: np.ndarray, scale: np.ndarray
) -> None:
    for entry in range(len(values)):
        column = np.uintp(columns[entry])
        values[entry] = max(min(values[entry], ceiling[column]) - floor[column], np.float32(0)) * scale[column]
