"""The matrix that cells are compared in: an `obsm` entry, `X`, or a PCA of `X`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from anndata import AnnData

from sclayout._adata import keys
from sclayout._adata.counts import Counts, raw_counts, usable_counts
from sclayout._adata.expression import (
    Expression,
    all_expression,
    expression_block_rows,
    frame,
    has_x,
    in_memory,
    read_rows,
    row_readable,
)
from sclayout.core import options
from sclayout.core.matrices import Matrix, as_matrix, densify, numeric, refuse_rows, require_finite
from sclayout.core.runtime.memory import require_memory
from sclayout.core.runtime.workers import Workers, start_workers
from sclayout.genes import pca
from sclayout.genes.features import USUAL_TARGET, Normalised, invalid_rows, suitable_target

# As in Scanpy: up to this many columns are used as they are, and a PCA has this many components.
NARROW = 50
INTERNAL_PCA = "internal PCA of X"


@dataclass(frozen=True)
class Representation:
    """The name of a matrix, which is read only when needed: an `obsm` key, `"X"` or `INTERNAL_PCA`.

    With `of_counts`, the internal PCA starts from raw counts.
    """

    key: str
    n_pcs: int | None = None
    layer: str | None = None
    of_counts: bool = False

    @classmethod
    def choose(cls, adata: AnnData, use_rep: str | None, n_pcs: int | None) -> "Representation":
        """`use_rep` if given; else the PCA, else a PCA of raw counts, else a narrow `X`, else a PCA of `X`."""
        n_pcs = None if n_pcs is None else options.integer("n_pcs", n_pcs, 0)
        if use_rep == "X" or (use_rep is None and n_pcs == 0):
            return cls("X")
        if use_rep is not None:
            return cls(keys.find(adata.obsm, use_rep, "use_rep", "obsm"), n_pcs or None)
        if stored := keys.spelled(adata.obsm, "X_pca"):
            return cls(stored, n_pcs)
        if not has_x(adata):
            graphs = f" Or give neighbors_key; obsp has {keys.listing(adata.obsp)}." if len(adata.obsp) else ""
            raise KeyError(f"There is no PCA and no X. Give use_rep; obsm has {keys.listing(adata.obsm)}.{graphs}")
        if raw_counts(adata) is not None:
            return cls(INTERNAL_PCA, n_pcs, of_counts=True)
        return cls("X") if adata.n_vars <= NARROW else cls(INTERNAL_PCA, n_pcs)

    @property
    def record(self) -> dict[str, Any]:
        """The entries for `uns[...]["params"]`."""
        recipe = pca.RECIPE.format(f"the sum at which a typical detected gene counts {pca.TYPICAL_COUNT:g}")
        steps = f"{recipe}, on up to {self.n_pcs or pca.COMPONENTS} axes of its variable genes"
        preprocessing = steps if self.of_counts else None
        return {"use_rep": self.key, "n_pcs": self.n_pcs, "layer": self.layer, "preprocessing": preprocessing}

    @property
    def name(self) -> str:
        """How an error message names it."""
        return "X" if self.key in ("X", INTERNAL_PCA) else f"obsm[{self.key!r}]"

    def stored(self, adata: AnnData) -> Any:
        """The matrix as the object holds it, which may be on disk, with all its columns."""
        if self.key not in ("X", INTERNAL_PCA):
            values = adata.obsm[self.key]
            values = values.to_memory() if hasattr(values, "columns") and hasattr(values, "to_memory") else values
            if self.n_pcs and len(values.shape) == 2 and self.n_pcs > values.shape[1]:
                raise ValueError(f"n_pcs={self.n_pcs} is more than the {values.shape[1]} columns of {self.name}.")
            return values
        return Expression.of(adata, self.layer).matrix

    def column_names(self, adata: AnnData) -> np.ndarray | None:
        """The names of a stored matrix's columns, where it has any."""
        names = frame(adata.var).index if self.key == "X" else getattr(adata.obsm[self.key], "columns", None)
        return None if names is None else np.array([str(name) for name in names], object)

    def within(self, adata: AnnData) -> "Representation":
        """Without an `n_pcs` that another tool recorded, and that cannot apply."""
        if self.key not in adata.obsm or not self.n_pcs or self.n_pcs <= adata.obsm[self.key].shape[-1]:
            return self
        return replace(self, n_pcs=None)

    def sample(self, adata: AnnData, rows: np.ndarray) -> np.ndarray:
        """Some rows of a stored matrix, in rising order and unchecked."""
        values = densify(read_rows(row_readable(self.stored(adata), self.name), rows, self.name))
        return values[:, : self.n_pcs]

    def read(self, adata: AnnData, n_jobs: int | None = None) -> Matrix:
        """The checked matrix."""
        if self.of_counts:  # X may have been normalised since a map recorded this
            counts = raw_counts(adata) or next(iter(usable_counts(adata, all_expression(adata))), None)
            if counts is None:
                raise ValueError(
                    "The map was made from raw counts, and the object now has only scaled values. "
                    "Put the counts in a layer, or give use_rep."
                )
            with start_workers(n_jobs) as workers:
                return _components_of_counts(counts, adata, self.n_pcs or pca.COMPONENTS, workers)
        values = numeric(in_memory(self.stored(adata), self.name), self.name)
        if self.key == INTERNAL_PCA:
            require_finite(values, self.name, adata.obs_names)
            return _principal_components(values, adata, self.n_pcs or NARROW)
        return as_matrix(values[:, : self.n_pcs] if self.n_pcs else values, self.name, adata.obs_names)


def read_map(adata: AnnData, key: str) -> np.ndarray:
    """A map from `obsm`. Unlike a representation, it may have NaN rows: cells that are not on it."""
    return densify(numeric(Representation(key).stored(adata), f"obsm[{key!r}]"))


def map_checksum(positions: Matrix) -> float:
    """A number that changes when a map is redrawn, and not when its cells are reordered."""
    return float(np.abs(densify(positions)).sum(dtype=np.float64))


def _components_of_counts(counts: Counts, adata: AnnData, count: int, workers: Workers) -> np.ndarray:
    """The PCA that a reference without a space gets. `X` is read in blocks, so it may stay on disk."""
    genes, size = np.arange(counts.matrix.shape[1]), expression_block_rows(counts.matrix)

    def normalised(rows: slice | np.ndarray, target: float) -> Normalised:
        values = counts.rows(rows)
        return Normalised.to(values, values.sum(axis=1, dtype=np.float64), target, genes)

    bad = workers.over(lambda rows: invalid_rows(counts.rows(rows)) + rows.start, adata.n_obs, size)
    refuse_rows(np.concatenate(bad), adata.n_obs, counts.name, "negative, NaN or infinite", adata.obs_names)
    sample = np.sort(np.random.default_rng(0).permutation(adata.n_obs)[: pca.FITTED_CELLS])
    fitted = normalised(sample, USUAL_TARGET)
    target = suitable_target(fitted, pca.TYPICAL_COUNT)
    fitted = fitted._replace(factors=fitted.factors * np.float32(target / USUAL_TARGET))
    linear = pca.own_pca(fitted, target, counts.expression.variable_genes, workers, count)
    del fitted
    return np.concatenate(workers.over(lambda rows: linear.embed(normalised(rows, target)), adata.n_obs, size, "PCA"))


def _principal_components(values: Matrix, adata: AnnData, count: int) -> np.ndarray:
    """On the highly variable genes where they are marked, as `sc.pp.pca` does."""
    from sklearn.decomposition import PCA

    variable = Expression.of(adata, None).variable_genes
    values = values if variable is None else values[:, variable]
    if min(values.shape) <= count + 1:
        return densify(values)
    size = 3 * values.size  # of a sparse matrix, the stored values
    require_memory(4 * size + 24 * count * values.shape[0], "A PCA of X", "Store a PCA in obsm first.")
    values = values.astype(np.float32)
    if (values.max(axis=0) - values.min(axis=0)).max() == 0:
        return np.zeros((values.shape[0], 1), np.float32)  # all cells are equal, which ARPACK cannot start from
    with start_workers(1):  # one BLAS thread, so that the result is the same on any number of cores
        solver = "covariance_eigh" if values.shape[1] <= min(3000, values.shape[0]) else "arpack"
        return PCA(count, svd_solver=solver, random_state=0).fit_transform(values)
