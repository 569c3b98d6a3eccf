"""PHATE on an AnnData."""

from collections.abc import Sequence
from typing import Any

from anndata import AnnData

from sclayout._adata.inputs import layout_input
from sclayout._adata.multimodal import cells_of
from sclayout._adata.representation import map_checksum
from sclayout._adata.results import Results, check_target, params, storable
from sclayout.core import options
from sclayout.core.hints import PHATE_HINTS, with_hints
from sclayout.core.phate.layout import PhateLayout, phate_layout


@with_hints(PHATE_HINTS)
def phate(
    adata: AnnData,
    *,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    neighbors_key: str | None = None,
    knn: int = 5,
    decay: float = 40,
    t: int | str | Sequence[int] = "auto",
    gamma: float = 1,
    n_landmarks: int | None = 2000,
    metric: str | None = None,
    n_components: int = 2,
    n_potential: int = 0,
    mds_iter: int = 300,
    mds_tol: float = 1e-5,
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Lay out the cells with PHATE, which shows trajectories and branches.

    Reads `use_rep` or `neighbors_key` if given. Otherwise it reads the representation that the stored
    graph was built from, or the graph itself after BBKNN or where that representation is gone. With no
    graph it reads the PCA. With no PCA either, raw counts in `X` are normalised, logged, cut to variable
    genes, scaled and reduced to 30 components; other values are used as they are, or above 50 columns
    through their PCA. Neither PCA is stored, and `uns` records the steps.

    Writes `obsm["X_phate"]` and `uns["phate"]`: `["params"]["t"]`, `["entropy"]`, `["stress"]`,
    `["n_islands"]` and, with `t="geodesic"`, `["geodesic_fit"]`. With `t=[8, 16]` the keys are `X_phate_t8` and
    `phate_t8`, and so on. With `n_potential`, each map's key also appears with `_potential` after it.

    Parameters
    ----------
    adata
        The cells: an AnnData or a MuData.
    use_rep
        An `obsm` key, or `"X"`.
    n_pcs
        Use only this many of its first columns.
    neighbors_key
        The `uns` key of a stored graph, or a matrix in `obsp`, to build the kernel from.
    knn, decay
        A cell's kernel is exp(-(d / s)^decay), where s is the distance to its `knn`-th neighbour.
    t
        The diffusion time: a number, `"auto"` for the entropy knee, or `"geodesic"` for the time at which
        the map best follows paths through the data. That suits noisy trajectories. Several numbers give several
        maps from one operator, all facing the same way.
    gamma
        The potential: 1 is the logarithm, 0 the square root, -1 the diffused probabilities themselves.
    n_landmarks
        Above this many cells, diffusion runs between this many clusters. With `None` it runs between the cells.
    metric
        The distance. By default the stored graph's, else `"euclidean"`.
    n_components
        The number of axes, up to 100.
    n_potential
        Also store this many principal axes of the potential, to cluster on.
    mds_iter, mds_tol
        The most SMACOF steps, and the relative fall in squared stress at which they end.
    random_state
        The seed. It gives the same map at any `n_jobs`.
    n_jobs
        The number of threads. By default, all the cores that the process may use.
    key_added
        Write `obsm[key_added]` and `uns[key_added]`.
    copy
        Return a changed copy, and leave `adata` as it is.

    Examples
    --------
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scl.tl.phate(adata, t=12)
    >>> adata.obsm["X_phate"].shape, adata.uns["phate"]["params"]["t"]
    ((700, 2), 12)
    """
    check_target(cells := cells_of(adata), key_added, copy=copy)
    source = layout_input(
        cells, use_rep=use_rep, n_pcs=n_pcs, neighbors_key=neighbors_key, metric=metric, wants="distances"
    )
    settings: dict[str, Any] = {
        "knn": knn,
        "decay": decay,
        "gamma": gamma,
        "n_landmarks": n_landmarks,
        "n_components": n_components,
        "n_potential": n_potential,
        "mds_iter": mds_iter,
        "mds_tol": mds_tol,
        "random_state": options.seed(random_state),
    }
    found = phate_layout(**source.arrays(cells, n_jobs), **settings, t=t, n_jobs=n_jobs)
    settings |= {**source.record, "t_rule": t if isinstance(t, str) else "given"}
    results, map_key, record_key = Results(), key_added or "X_phate", key_added or "phate"
    for suffix, layout in [(f"_t{each.t}", each) for each in found] if isinstance(found, list) else [("", found)]:
        results.obsm |= {f"{map_key}{suffix}": layout.positions, f"{map_key}{suffix}_potential": layout.potential}
        results.uns[f"{record_key}{suffix}"] = _record(layout, settings)
    if isinstance(found, list) and map_key not in cells.obsm:  # else the record is that earlier map's
        times = [each.t for each in found]
        results.uns[record_key] = {"params": params(**settings, t=times), "entropy": found[0].entropy}
    return results.write(adata, copy=copy)


def _record(layout: PhateLayout, settings: dict[str, Any]) -> dict[str, Any]:
    record = {
        "params": params(**settings, t=layout.t, map_checksum=map_checksum(layout.positions)),
        "entropy": layout.entropy,
        "stress": layout.stress,
        "n_islands": layout.n_islands,
        "geodesic_fit": layout.geodesic_fit,
    }
    return storable(record)
