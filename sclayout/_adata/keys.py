"""Finding entries under Scanpy's old and new spellings, and telling maps from other `obsm` entries."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from anndata import AnnData

_OWN_MAPS = ("X_umap_lite", "X_phate")
_MAP_NAME = re.compile("umap|tsne|phate|draw_graph|pacmap", re.IGNORECASE)
# R's reductions arrive as DataFrames, but so do proteins and scores, so these count by name.
_REDUCTION_NAME = re.compile(
    "^X_|pca|umap|tsne|phate|harmony|scvi|scanvi|mnn|corrected|integrated|latent|lsi|^ica|nmf|mds", re.IGNORECASE
)
# Places on a slide, and arrows on a map.
_NO_EMBEDDING_NAME = re.compile("spatial|^velocity_|^delta_", re.IGNORECASE)


def require_anndata(value: Any, name: str) -> None:
    """Refuse anything but an AnnData."""
    if not isinstance(value, AnnData):
        remedy = (
            "Give one modality, as in mdata['rna']" if hasattr(value, "mod") else "For plain arrays, use sclayout.core"
        )
        raise TypeError(f"{name} must be an AnnData, not {type(value).__name__}. {remedy}.")


def spelled(keys: Iterable[str], key: str) -> str | None:
    """The spelling of `key` that exists: itself, else with or without `X_`, else in R's capitals."""
    present, bare = set(keys), key.removeprefix("X_")
    return next((name for name in (key, f"X_{key}", bare, bare.upper()) if name in present), None)


def find(keys: Iterable[str], key: Any, option: str, slot: str) -> str:
    """Like `spelled`, but a missing key is an error that lists the keys that exist."""
    if not isinstance(key, str):
        raise TypeError(f"{option} must be the name of an entry in {slot}, not {type(key).__name__}.")
    present = [name for name in keys if name is not None]
    if (found := spelled(present, key)) is None:
        raise KeyError(f"{option}={key!r} is not in {slot}, which has {listing(present)}.")
    return found


def listing(keys: Iterable[Any]) -> str:
    """Keys for an error message."""
    return ", ".join(repr(str(key)) for key in keys) or "no entries"


def as_list(value: Any) -> list[Any]:
    """One name or several as a list without repeats."""
    return list(dict.fromkeys([value] if isinstance(value, str) or not isinstance(value, Iterable) else value))


def plain(value: Any) -> Any:
    """A value from `uns` as Python has it, whether a file gave a lazy array, a one-element array or bytes."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "compute"):
        value = value.compute()
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value.decode() if isinstance(value, bytes) else value


def params_of(adata: AnnData, key: str) -> dict[str, Any]:
    """`uns[key]["params"]`, or nothing."""
    entry = adata.uns.get(key)
    params = entry.get("params") if isinstance(entry, Mapping) else None
    return plain(params) if isinstance(params, Mapping) else {}


def embeddings(adata: AnnData) -> dict[str, int]:
    """The widths of the numeric `obsm` entries, less spatial coordinates, velocities and our own projection outputs."""
    written = {
        str(key) for entry in adata.uns for key in np.atleast_1d(params_of(adata, entry).get("obsm_written", []))
    }
    return {
        key: value.shape[1]
        for key, value in adata.obsm.items()
        if getattr(value, "ndim", 0) == 2
        and _holds_coordinates(key, value)
        and not _NO_EMBEDDING_NAME.search(key)
        and key not in written
        and not key.endswith(
            ("_projected", "_projected_probabilities", "_extended", "_transferred", "_diffused", "_potential")
        )
    }


def _holds_coordinates(key: str, value: Any) -> bool:
    if not hasattr(value, "columns"):
        return getattr(getattr(value, "dtype", None), "kind", "O") in "fiu"
    return bool(_REDUCTION_NAME.search(key)) and all(value[name].dtype.kind in "fiu" for name in value.columns)


def space_keys(adata: AnnData) -> list[str]:
    """The entries that a graph or a map can have been made from, with PCAs first. A diffusion map is made from one."""
    spaces = [
        key
        for key, width in embeddings(adata).items()
        if is_pca(key) or (width > 3 and not _MAP_NAME.search(key) and "diffmap" not in key.lower())
    ]
    return sorted(spaces, key=lambda key: not is_pca(key))


def is_pca(key: str) -> bool:
    """Whether the name marks a PCA, such as `pca_harmony`, and not a map made from one, like `X_umap_pca`."""
    return "pca" in key.lower() and not _MAP_NAME.search(key)


def map_keys(adata: AnnData) -> list[str]:
    """The entries that are 2D or 3D maps: ours first, then the publisher's choice, then UMAPs, then the others."""
    keys = [key for key, width in embeddings(adata).items() if width in (2, 3) and not is_pca(key)]
    default = spelled(keys, str(plain(adata.uns.get("default_embedding"))))
    return sorted(
        keys, key=lambda key: (key not in _OWN_MAPS, key != default, "umap" not in key.lower(), len(key), key)
    )


def find_map(adata: AnnData, basis: str | None) -> str:
    """The `obsm` key of `basis`, or of the first map."""
    if basis is not None:
        return find(adata.obsm, basis, "basis", "obsm")
    if not (keys := map_keys(adata)):
        raise KeyError(
            f"There is no 2D or 3D map in obsm, which has {listing(adata.obsm)}. Run tl.umap_lite first, or give basis."
        )
    return keys[0]
