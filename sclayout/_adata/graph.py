"""Stored neighbour graphs, as Scanpy, BBKNN, RAPIDS and converted Seurat objects leave them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from sclayout._adata import keys
from sclayout._adata.expression import has_x
from sclayout._adata.representation import NARROW, Representation
from sclayout.core.graph.build import Graph
from sclayout.core.matrices import numeric
from sclayout.core.neighbors.frame import metric_name


@dataclass(frozen=True)
class StoredGraph:
    """A graph's record in `uns`. Its matrices are read on first use."""

    adata: AnnData
    key: str
    params: dict[str, Any]

    @classmethod
    def find(cls, adata: AnnData, neighbors_key: str | None) -> "StoredGraph | None":
        """The named graph, or the default one if there is any."""
        if neighbors_key is None:
            exists = isinstance(adata.uns.get("neighbors"), Mapping) or "connectivities" in adata.obsp
            return cls(adata, "neighbors", keys.params_of(adata, "neighbors")) if exists else None
        graphs = [key for key, entry in adata.uns.items() if _is_graph_record(key, entry)]
        key = keys.find(graphs, neighbors_key, "neighbors_key", "uns (counting only graphs)")
        return cls(adata, key, keys.params_of(adata, key))

    @property
    def is_integrated(self) -> bool:
        """Whether batch integration lives only in the graph, as after BBKNN."""
        return any(name in self.params for name in ("bbknn", "neighbors_within_batch"))

    @property
    def n_neighbors(self) -> int | None:
        """The recorded size of a neighbourhood."""
        size = self.params.get("n_neighbors")
        return int(size) if isinstance(size, int | float) and size >= 2 else None

    @property
    def metric(self) -> str | None:
        """The recorded metric, or `None` if we could not search by it."""
        try:
            return None if self.params.get("metric_kwds") else metric_name(self.params.get("metric", "euclidean"))
        except ValueError:
            return None

    def representation(self, n_pcs: int | None = None, *, as_scanpy: bool = False) -> Representation | None:
        """What the graph was built from, or `None` if that is gone.

        Where none is recorded it is our default one, or with `as_scanpy`, Scanpy's, which prefers a narrow `X`.
        """
        adata, use_rep, layer = self.adata, self.params.get("use_rep"), self.params.get("layer")
        if isinstance(layer, str):
            return Representation("X", layer=layer) if layer in adata.layers else None
        if not isinstance(use_rep, str):
            use_rep = "X" if as_scanpy and adata.n_vars <= NARROW and has_x(adata) else None
        try:
            found = Representation.choose(adata, use_rep, self.params.get("n_pcs") if n_pcs is None else n_pcs)
        except KeyError:
            return None
        return found if found.key != "X" or has_x(adata) else None

    @cached_property
    def matrices(self) -> dict[str, Graph]:
        """`"connectivities"` and `"distances"`, as far as they exist and fit the cells."""
        record, found = self.adata.uns.get(self.key, {}), {}
        for kind in ("connectivities", "distances"):
            slot = keys.plain(record.get(f"{kind}_key", kind if self.key == "neighbors" else f"{self.key}_{kind}"))
            matrix = self.adata.obsp[slot] if slot in self.adata.obsp else record.get(kind)  # or the old place
            if matrix is not None and matrix.shape == (self.adata.n_obs,) * 2:
                found[kind] = sparse.csr_array(numeric(matrix, f"obsp[{slot!r}]"))
        # Seurat's converters file its shared-neighbour weights as distances. No distance to oneself is positive.
        if "distances" in found and "connectivities" not in found:
            distances = found["distances"]
            if self.params.get("method") == "snn" or (distances.diagonal() > 0.5 * distances.data.max(initial=0)).all():
                found["connectivities"] = found.pop("distances")
        return found

    @cached_property
    def damage(self) -> float:
        """0 for a whole graph, 1 or more where subsetting has left too little of it to lay out."""
        if not self.matrices:
            return np.inf
        if self.adata.n_obs < 2:
            return 0.0
        lengths = np.max([np.diff(m.indptr) - (m.diagonal() != 0) for m in self.matrices.values()], axis=0)
        expected = min((self.n_neighbors or 4) - 1, self.adata.n_obs - 1)
        lost = 1 - np.minimum(lengths, expected).mean() / expected
        return float(max(lost / 0.3, (lengths == 0).mean() / 0.01))

    @property
    def is_crowded_by_copies(self) -> bool:
        """Whether some cell has no neighbour at a positive distance, so that the graph has cut it off from the rest."""
        distances = self.matrices.get("distances")
        return distances is not None and distances.shape[0] > 2 and not distances.sum(axis=1).all()


def _is_graph_record(key: str, entry: Any) -> bool:
    return isinstance(entry, Mapping) and (
        key == "neighbors" or "connectivities_key" in entry or "distances_key" in entry
    )
