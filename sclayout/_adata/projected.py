"""A query's stored projection, as the tools and plots that follow `project_onto` read it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sclayout._adata import keys
from sclayout._adata.expression import column
from sclayout._adata.representation import Representation, map_checksum, read_map
from sclayout.core.matrices import as_dense


@dataclass(frozen=True)
class Projected:
    """The entries of `query` that have the `word` in their keys, and the recorded parameters, if they survive."""

    query: AnnData
    word: str
    params: dict[str, Any]

    @classmethod
    def find(cls, query: AnnData, key: str | None) -> "Projected":
        """`anndata.concat` drops `uns`, so the columns tell too."""
        keys.require_anndata(query, "query")
        columns = [str(name) for name in query.obs.columns]
        found = [name for name in query.uns if "reference_rep" in keys.params_of(query, name)]
        flags = [name for name in columns if name.endswith("_novel") and f"{name}ty" in columns]
        found = keys.as_list(found + [name.removesuffix("_novel") for name in flags])
        if not found:
            raise KeyError("The query holds no projection. Run tl.project_onto first.")
        if key is None and len(found) > 1 and "projected" not in found:
            raise ValueError(f"The query holds several projections ({keys.listing(found)}). Name one with key.")
        default = "projected" if "projected" in found else found[0]
        word = default if key is None else keys.find(found, key, "key", "the query's projections")
        return cls(query, word, keys.params_of(query, word))

    @property
    def label_columns(self) -> list[str]:
        """The transferred labels: as recorded, else as found."""
        columns, suffix = [str(name) for name in self.query.obs.columns], f"_{self.word}"
        labels = [f"{name}{suffix}".replace("/", "_") for name in keys.as_list(self.params.get("labels", []))]
        return labels or [name for name in columns if name.endswith(suffix) and f"{name}_confidence" in columns]

    @property
    def novel(self) -> np.ndarray:
        """The flag."""
        if (name := f"{self.word}_novel") not in self.query.obs.columns:
            return np.zeros(self.query.n_obs, bool)
        return column(self.query.obs, name).isin([True]).to_numpy(bool)

    @property
    def calls(self) -> pd.Series:
        """Each cell's call."""
        if (name := f"{self.word}_call") not in self.query.obs.columns:
            raise KeyError(f"The query has no obs[{name!r}]. Run tl.project_onto again.")
        return column(self.query.obs, name)

    @property
    def extensions(self) -> dict[str, str]:
        """The `obsm` keys that `extend_map` wrote, and the reference's map behind each."""
        pairs = self.query.uns[self.word].get("extended", []) if "reference_rep" in self.params else []
        return {str(key): str(basis) for key, basis in np.asarray(pairs, object).reshape(-1, 2)}

    def entry(self, name: str) -> Any:
        """One part of the record in `uns`."""
        if name not in (record := self.query.uns.get(self.word, {})):
            raise KeyError(
                f"The query has no uns[{self.word!r}][{name!r}]; joining objects drops it. Run tl.project_onto again."
            )
        return record[name]

    def basis(self, basis: str | None, maps: list[str]) -> str:
        """The one of the reference's `maps` that `basis` names; by default the first that cells were placed on."""
        placed = keys.as_list(self.params.get("basis", [])) or [name for name in maps if self.key_on(name)]
        if not placed:
            raise KeyError(f"The projection {self.word!r} placed no cells on a map of this reference.")
        if basis is None:
            return placed[0]
        name = self.extensions.get(basis, basis).removesuffix("_extended").removesuffix(f"_{self.word}")
        return keys.spelled(placed, name) or keys.find(
            [*placed, *self.extensions], basis, "basis", "the maps projected"
        )

    def key_on(self, basis: str) -> str | None:
        """Where the cells' positions on a map are."""
        return keys.spelled(self.query.obsm, f"{basis}_{self.word}")

    def positions(self, basis: str) -> np.ndarray:
        """The cells on one of the reference's maps."""
        return read_map(self.query, keys.find(self.query.obsm, f"{basis}_{self.word}", "basis", "the query's obsm"))

    def require_placed_on(self, basis: str, positions: np.ndarray) -> None:
        """Refuse a map that is not the one on which the cells were placed."""
        recorded = dict(
            zip(*(keys.as_list(self.params.get(name, [])) for name in ("basis", "map_checksums")), strict=False)
        )
        if basis in recorded and not np.isclose(recorded[basis], map_checksum(positions), rtol=1e-5, atol=0):
            raise ValueError(
                f"The query was projected onto another {basis}: this reference is another, or its cells or map have "
                "changed since. Run tl.project_onto with it first."
            )

    def require_made_on(self, checksum: float) -> None:
        """Refuse a reference whose space has another `map_checksum`, as the cells' points mean nothing there."""
        recorded = self.params.get("reference_checksum")
        if recorded is not None and not np.isclose(recorded, checksum, rtol=1e-6, atol=0):
            raise ValueError(
                f"The query was projected onto another reference, or this one's cells or "
                f"{self.entry('params')['reference_rep']} have changed since. Run tl.project_onto with it first."
            )

    def points(self, space_key: str, axes: int, columns: np.ndarray | None) -> np.ndarray:
        """The cells in the reference's space, after any correction. `columns` names its axes, if they have names."""
        self.entry("params")
        if (key := f"{space_key}_{self.word}") in keys.as_list(self.params.get("obsm_written", [])):
            return Representation(keys.find(self.query.obsm, key, "key", "the query's obsm")).read(self.query)
        shared = Representation(self.params["use_rep"], layer=self.params.get("layer"))
        if shared.key != "X":
            keys.find(self.query.obsm, shared.key, "use_rep", "the query's obsm")
        values, own = as_dense(shared.read(self.query), shared.name), shared.column_names(self.query)
        if own is None or columns is None or np.array_equal(own, columns):
            return values[:, :axes]
        return values[:, pd.Index(own).get_indexer(columns[:axes])]
