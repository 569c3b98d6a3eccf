"""An atlas's expression, and the search for its way into the space."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from anndata import AnnData
from scipy import sparse

from sclayout._adata import keys
from sclayout._adata.counts import Counts, usable_counts
from sclayout._adata.expression import Expression, all_expression, frame, read_rows
from sclayout.core.matrices import densify, numeric
from sclayout.core.runtime.workers import Workers
from sclayout.genes import pca, regression
from sclayout.genes.features import USUAL_TARGET, LinearMap, Normalised, suitable_target
from sclayout.genes.mixed import mixture_in
from sclayout.genes.names import GeneNames, match_genes
from sclayout.genes.recipe import replay
from sclayout.genes.scale import LARGEST_LOG, as_csr


class NoGeneRouteError(ValueError):
    """The atlas has no expression that a query's could be compared with."""


@dataclass(frozen=True)
class AtlasCounts:
    """One of the atlas's expression matrices, of which only the `sample` rows are read for fitting."""

    atlas: AnnData
    source: Counts
    sample: np.ndarray

    @cached_property
    def names(self) -> GeneNames:
        """Its genes."""
        return GeneNames.of(self.source.expression.var, self.source.expression.genes)

    @cached_property
    def _sampled(self) -> tuple[sparse.csr_array, np.ndarray]:
        return self._read(slice(None) if len(self.sample) == self.atlas.n_obs else self.sample)

    def cells(self, target: float, rows: slice | np.ndarray | None = None) -> Normalised:
        """The sample, or other rows, normalised to `target`."""
        return Normalised.to(
            *(self._sampled if rows is None else self._read(rows)), target, np.arange(self.names.count)
        )

    def through_loadings(self, key: str, stored: np.ndarray) -> LinearMap | None:
        """The map by whichever `varm` entry reproduces the sample's `stored` rows."""
        scale = self.source.scale
        usual = [USUAL_TARGET, float(np.median(self._sampled[1])), 1e6, 1e5, 1e3]
        targets = usual if scale.target is None else [scale.target]
        bases = [scale.log_base] if scale.kind == "log" else [np.e, 2.0, 10.0]
        for loadings in self._loadings(key):
            used = np.flatnonzero(loadings.any(axis=1))
            if loadings.shape[1] >= stored.shape[1] and len(used) and (genes := self._own_genes[used]).min() >= 0:
                var, weights = frame(self.atlas.var).iloc[used], loadings[used, : stored.shape[1]]
                if scale.mean is not None:  # values that are already clipped would fit a looser recipe too
                    var = var.assign(mean=scale.mean[genes])
                if found := replay(self.cells, targets, bases, scale.clip, genes, var, weights, stored):
                    return found
        return None

    def hinted_genes(self, key: str) -> np.ndarray | None:
        """The genes that have loadings, else those marked as variable."""
        marked = Expression("X", None, frame(self.atlas.var)).variable_genes
        marked = next((np.flatnonzero(loadings.any(axis=1)) for loadings in self._loadings(key)), marked)
        return None if marked is None else np.setdiff1d(self._own_genes[marked], [-1])

    @cached_property
    def _own_genes(self) -> np.ndarray:
        """Where the genes of `atlas.var` are in this matrix, which may be `raw`."""
        if self.source.name != "raw.X":
            return np.arange(self.atlas.n_vars)
        return match_genes(GeneNames.of(frame(self.atlas.var)), self.names).genes

    def _loadings(self, key: str) -> list[np.ndarray]:
        names = [name for name in self.atlas.varm if "pc" in name.lower() or name == keys.spelled(self.atlas.varm, key)]
        matrices = (densify(numeric(self.atlas.varm[name], f"varm[{name!r}]")) for name in names)
        return [np.nan_to_num(matrix.astype(np.float32)) for matrix in matrices]

    def _read(self, rows: slice | np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        stored, target = read_rows(self.source.matrix, rows, self.source.name), self.source.scale.target
        if self.source.scale.std is None:
            stored = as_csr(stored)
            if mixture := mixture_in([stored], self.source.expression.genes):
                raise NoGeneRouteError(f"the reference's {self.source.name} {mixture}")
            if self.source.scale.kind == "log" and stored.data.max(initial=0) > LARGEST_LOG:
                raise NoGeneRouteError(
                    f"the reference's {self.source.name} holds logarithms, and values too high for any"
                )
        counts = self.source.of_stored(stored)
        if not (counts.data.min(initial=0) >= 0 and np.isfinite(counts.data.max(initial=0))):
            raise NoGeneRouteError(f"the reference's {self.source.name} holds negative, NaN or infinite values")
        return counts, counts @ np.ones(counts.shape[1]) if target is None else np.full(counts.shape[0], target)


def find_route(
    atlas: AnnData, key: str, stored: np.ndarray | None, sample: np.ndarray, workers: Workers
) -> tuple[AtlasCounts, LinearMap]:
    """Loadings where they are proven, else a regression onto the `stored` sample rows; with no space, our own PCA."""
    candidates = all_expression(atlas)
    sources = [AtlasCounts(atlas, counts, sample) for counts in usable_counts(atlas, candidates, unscale=True)]
    if not sources:
        held = f"only scaled expression ({keys.listing(c.name for c in candidates)})" if candidates else "no expression"
        raise NoGeneRouteError(f"the reference has {held}, and no counts or log-normalised values")
    if stored is not None:
        for source in sources:
            with suppress(NoGeneRouteError):  # the first one's fault is raised below
                if found := source.through_loadings(key, stored):
                    return source, found

    source = sources[0]
    target = source.source.scale.target or USUAL_TARGET
    if stored is None:
        target = suitable_target(source.cells(USUAL_TARGET), pca.TYPICAL_COUNT)
    cells, hinted = source.cells(target), source.hinted_genes(key)
    if not cells.counts.data.any():
        raise NoGeneRouteError(f"the reference's {source.source.name} is all zeros")
    if stored is None:
        return source, pca.own_pca(cells, target, hinted, workers)
    return source, regression.learn(cells, target, hinted, stored, workers)
