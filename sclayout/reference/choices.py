"""Which of an atlas's entries a reference is made of."""

from typing import Any

import numpy as np
from anndata import AnnData

from sclayout._adata import keys
from sclayout._adata.expression import frame
from sclayout._adata.inputs import recorded_space
from sclayout._adata.representation import INTERNAL_PCA, Representation, read_map
from sclayout.core.matrices import densify, numeric, spaced_rows
from sclayout.core.quality import layout_scores

_AGREEMENT_SAMPLE = 2000


def choose_maps(atlas: AnnData, basis: Any) -> dict[str, np.ndarray]:
    """The named maps, or all that the atlas has."""
    names = (
        keys.map_keys(atlas)
        if basis is None
        else [keys.find(atlas.obsm, b, "basis", "the reference's obsm") for b in keys.as_list(basis)]
    )
    maps = {name: read_map(atlas, name) for name in names}
    return {name: values for name, values in maps.items() if basis is not None or np.isfinite(values).all(axis=1).any()}


def choose_space(
    atlas: AnnData, use_rep: str | None, maps: dict[str, np.ndarray]
) -> tuple[Representation | None, str, str]:
    """Return the space (`None` if the atlas has none), its metric, and why it was chosen."""
    recorded, metric = recorded_space(atlas, next(iter(maps), None)) or (None, "euclidean")
    if use_rep is not None:
        key = "X" if use_rep == "X" else keys.find(atlas.obsm, use_rep, "use_rep", "the reference's obsm")
        return Representation(key), metric if recorded and recorded.key == key else "euclidean", "given"
    if recorded and recorded.key not in ("X", INTERNAL_PCA):
        return recorded, metric, "its graph or map was built from it"
    candidates = [
        key for key, width in keys.embeddings(atlas).items() if key not in maps and (width > 3 or keys.is_pca(key))
    ]
    candidates.sort(key=lambda key: not keys.is_pca(key))
    if len(candidates) > 1 and maps:
        best = max(candidates, key=lambda key: _agreement(atlas, key, next(iter(maps.values()))))
        return Representation(best), "euclidean", "its neighbours agree best with the map"
    if candidates:
        return Representation(candidates[0]), "euclidean", "the only candidate" if len(candidates) == 1 else "the PCA"
    return None, "euclidean", "the atlas has no space, so it is a new PCA of its expression"


def column_names(adata: AnnData, key: str) -> np.ndarray | None:
    """The names of a space's columns, where it has any."""
    names = frame(adata.var).index if key == "X" else getattr(adata.obsm[key], "columns", None)
    return None if names is None else np.array([str(name) for name in names], object)


def _agreement(atlas: AnnData, key: str, positions: np.ndarray) -> float:
    rows = np.flatnonzero(np.isfinite(positions).all(axis=1))
    rows = rows[spaced_rows(len(rows), _AGREEMENT_SAMPLE)]
    points = densify(numeric(atlas.obsm[key][rows], key))
    return layout_scores(points, positions[rows]).recall if np.isfinite(points).all() else -1.0
