"""UMAP on an AnnData."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sclayout._adata import keys
from sclayout._adata.expression import column
from sclayout._adata.graph import StoredGraph
from sclayout._adata.inputs import layout_input
from sclayout._adata.multimodal import cells_of
from sclayout._adata.representation import Representation, map_checksum
from sclayout._adata.results import Results, check_target, params
from sclayout.core import options
from sclayout.core.hints import UMAP_HINTS, with_hints
from sclayout.core.pca import rein_in
from sclayout.core.umap.curve import fit_curve
from sclayout.core.umap.layout import umap_layout
from sclayout.core.umap.schedule import default_epochs
from sclayout.core.umap.start import NAMED_STARTS, RADIUS
from sclayout.reference.annotations import classes_or_values


@with_hints(UMAP_HINTS)
def umap_lite(
    adata: AnnData,
    *,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    neighbors_key: str | None = None,
    n_neighbors: int | None = None,
    metric: str | None = None,
    min_dist: float = 0.5,
    spread: float = 1.0,
    n_components: int = 2,
    n_epochs: int | None = None,
    init: Any = "auto",
    pinned: Any = None,
    repulsion: float = 1.0,
    density: float = 0.0,
    target: str | None = None,
    target_weight: float = 0.5,
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Lay out the cells with UMAP.

    Reads `use_rep` or `neighbors_key` if given. Otherwise it reads the stored neighbour graph, or, if
    `n_neighbors`, `n_pcs` or `metric` is given, the representation that graph was built from. With no
    graph it reads the PCA. With no PCA either, raw counts in `X` are normalised, logged, cut to variable
    genes, scaled and reduced to 30 components; other values are used as they are, or above 50 columns
    through their PCA. Neither PCA is stored, and `uns` records the steps.

    Writes `obsm["X_umap_lite"]` and `uns["umap_lite"]`.

    Parameters
    ----------
    adata
        The cells: an AnnData or a MuData.
    use_rep
        An `obsm` key, or `"X"`.
    n_pcs
        Use only this many of its first columns.
    neighbors_key
        The `uns` key of a stored graph, or a matrix in `obsp`.
    n_neighbors, metric
        The size of a neighbourhood, counting the cell itself, and the distance. By default the stored
        graph's, else 15 and `"euclidean"`.
    min_dist, spread
        How tightly neighbours pack, and the scale of the map.
    n_components
        The number of axes, up to 100.
    n_epochs
        Epochs on the cells themselves. By default, from 300 on small data to 50 on a million cells.
    init
        The large-scale arrangement: `"auto"` (MDS of groups of cells, or path lengths where only a
        graph holds the truth), `"pca"`, `"spectral"`, `"random"`, `"paga"`, an `obsm` key or an array. A map
        comes back at its own centre and size. A wider embedding, such as a diffusion map, only gives the start.
    pinned
        A boolean `obs` column or mask. Those cells keep their `init` positions exactly, and the others, whose
        `init` may be NaN, are laid out among them.
    repulsion
        A factor on the repulsion: lower is more continuous, and higher separates finer subtypes as clusters swell.
    density
        densMAP's weight, usually 2. Above 0, a cell's spacing on the map follows its spacing in the data.
    target, target_weight
        An `obs` column whose labels the layout should keep apart, and their say from 0 to 1. NaN is unlabelled,
        and floats are quantities. Such a map shows the labels as much as the data.
    random_state
        The seed. It gives the same map at any `n_jobs`.
    n_jobs
        The number of threads. By default, all the cores that the process may use.
    key_added
        Write `obsm[key_added]` and `uns[key_added]`. With `"X_umap"`, `sc.pl.umap` draws the result.
    copy
        Return a changed copy, and leave `adata` as it is.

    Examples
    --------
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scl.tl.umap_lite(adata)
    >>> adata.obsm["X_umap_lite"].shape
    (700, 2)
    """
    check_target(cells := cells_of(adata, [pinned, target]), key_added, copy=copy)
    (a, b), seed = fit_curve(min_dist, spread), options.seed(random_state)
    choices: dict[str, Any] = {"use_rep": use_rep, "n_pcs": n_pcs, "neighbors_key": neighbors_key, "metric": metric}
    source = layout_input(cells, **choices, n_neighbors=n_neighbors, wants="connectivities")
    init = "auto" if init is None else init
    init_name = init if isinstance(init, str) else "array"
    if init_name == "pca" and source.representation is None:
        source = replace(source, representation=Representation.choose(cells, None, None))
    settings: dict[str, Any] = {
        "n_neighbors": source.n_neighbors,
        "min_dist": min_dist,
        "spread": spread,
        "n_components": n_components,
        "n_epochs": default_epochs(cells.n_obs) if n_epochs is None else n_epochs,
        "repulsion": repulsion,
        "density": density,
        "target_weight": target_weight,
        "random_state": seed,
    }
    given = {
        "init": _start(cells, init, n_components),
        "pinned": _mask(cells, pinned),
        "target": _target(cells, target),
    }
    if density and source.representation is None and "connectivities" in source.graph:
        stored = StoredGraph.find(cells, neighbors_key)
        if stored is None or "distances" not in stored.matrices:
            raise ValueError(
                "density needs distances between the cells, and this graph has only weights. Give use_rep."
            )
        source = replace(source, graph={"distances": stored.matrices["distances"]})
    positions = umap_layout(**source.arrays(cells, n_jobs), **settings, **given, n_jobs=n_jobs)
    named = {"init": init_name, "target": target, "pinned": pinned if isinstance(pinned, str | None) else "mask"}
    record = {"params": params(**source.record, **settings, **named, a=a, b=b, map_checksum=map_checksum(positions))}
    return Results(obsm={key_added or "X_umap_lite": positions}, uns={key_added or "umap_lite": record}).write(
        adata, copy=copy
    )


def _start(adata: AnnData, init: Any, n_components: int) -> Any:
    if not isinstance(init, str) or init in NAMED_STARTS:
        return init
    if init != "paga":
        if (key := keys.spelled(adata.obsm, init)) is None:
            known = keys.listing([*NAMED_STARTS, "paga", *adata.obsm])
            raise ValueError(f"init must be an array, a named start or an obsm key ({known}), not {init!r}.")
        return adata.obsm[key]
    paga = keys.plain(adata.uns.get("paga", {}))
    if "pos" not in paga or paga.get("groups") not in adata.obs.columns:
        raise KeyError(
            "init='paga' needs uns['paga']['pos'] and its groups in obs. Run sc.tl.paga and sc.pl.paga first."
        )
    groups = column(adata.obs, paga["groups"]).astype("category").cat
    if len(groups.categories) != len(paga["pos"]) or (groups.codes < 0).any():
        raise ValueError(f"init='paga': obs[{paga['groups']!r}] no longer fits uns['paga']['pos']. Run PAGA again.")
    padded = np.pad(paga["pos"], [(0, 0), (0, options.n_components(n_components))])
    return RADIUS * rein_in(padded[groups.codes.to_numpy(), :n_components])


def _mask(adata: AnnData, pinned: Any) -> Any:
    """Joining samples turns a boolean column that only some have into one with gaps; those cells are free."""
    if isinstance(pinned, str):
        pinned = column(adata.obs, keys.find(adata.obs.columns, pinned, "pinned", "obs"))
    if isinstance(pinned, pd.Series) and pinned.index.is_unique and adata.obs_names.isin(pinned.index).all():
        pinned = pinned.reindex(adata.obs_names)
    if isinstance(pinned, pd.Series) and pinned.dropna().isin([True, False]).all():
        return pinned.isin([True]).to_numpy(bool)
    return pinned


def _target(adata: AnnData, target: str | None) -> np.ndarray | None:
    if target is None:
        return None
    labels = classes_or_values(column(adata.obs, keys.find(adata.obs.columns, target, "target", "obs")))
    return labels if isinstance(labels, np.ndarray) else labels.codes
