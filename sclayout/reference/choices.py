"""Which of an atlas's entries a reference is made of."""

from typing import Any

import numpy as np
from anndata import AnnData

from sclayout._adata import keys
from sclayout._adata.counts import Counts, usable_counts
from sclayout._adata.expression import all_expression, has_x
from sclayout._adata.provenance import map_origin
from sclayout._adata.representation import INTERNAL_PCA, NARROW, Representation, read_map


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
    origin = map_origin(atlas, next(iter(maps), None))
    if use_rep is not None:
        key = "X" if use_rep == "X" else keys.find(atlas.obsm, use_rep, "use_rep", "the reference's obsm")
        return Representation(key), (origin and origin[0].key == key and origin.metric) or "euclidean", "given"
    if origin and origin.representation.key not in ("X", INTERNAL_PCA):
        return origin.representation, origin.metric or "euclidean", origin.reason
    candidates = [key for key in keys.space_keys(atlas) if key not in maps]
    # A map that was made from expression has nothing to do with any stored space but a PCA.
    if candidates and (origin is None or keys.spelled(atlas.obsm, "X_pca") or not _readable(atlas)):
        return Representation(candidates[0]), "euclidean", "the first candidate"
    if _holds_markers(atlas):
        return Representation("X"), (origin and origin.metric) or "euclidean", "its X holds markers, and no counts"
    reason = "the map was made from no stored space" if candidates else "the atlas has no space"
    return None, "euclidean", f"{reason}, so it is a new PCA of its expression"


def _readable(atlas: AnnData) -> list[Counts]:
    """Ask only where it decides something: expression on disk may first have to be copied by rows."""
    return usable_counts(atlas, all_expression(atlas), unscale=True)


def _holds_markers(atlas: AnnData) -> bool:
    """Whether a narrow `X` would be read as counts, though nothing shows that it comes from any."""
    if not has_x(atlas) or atlas.n_vars > NARROW or "log1p" in atlas.uns:
        return False
    readable = _readable(atlas)
    return bool(readable) and not any(each.scale.proven for each in readable)
