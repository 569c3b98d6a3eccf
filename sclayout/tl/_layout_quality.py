"""Scores of any map in an AnnData."""

from anndata import AnnData

from sclayout._adata import keys
from sclayout._adata.inputs import space_behind
from sclayout._adata.representation import Representation
from sclayout._adata.results import Results, check_target, params
from sclayout.core import options
from sclayout.core.quality import layout_scores


def layout_quality(
    adata: AnnData,
    *,
    basis: str | None = None,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    n_neighbors: int = 15,
    metric: str | None = None,
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Score a map, ours or another tool's, overall and cell by cell. Higher is better, and 1 is perfect.

    Reads `obsm[basis]`, and the representation that the map was made from: the one recorded with it, else
    the stored graph's, else the PCA.

    Writes, for `basis="X_umap"`, `obs["umap_quality"]` and `uns["umap_quality"]`. The column is each cell's
    trustworthiness; about 0.5 or less means that its neighbours on the map are strangers. `uns` holds:

    - `"recall"`: the share of true neighbours that are neighbours on the map. It is low for any 2D map of
      many cells, so compare it only between maps of the same cells.
    - `"trustworthiness"`: Venna and Kaski's score. It is exact up to 10,000 cells, and estimated above.
    - `"shape"`: the Spearman correlation of random pairs' distances in the data and on the map.

    Parameters
    ----------
    adata
        The cells.
    basis
        The map. By default the first one: ours, then UMAPs, then others.
    use_rep, n_pcs
        The representation to compare with, and how many of its first columns.
    n_neighbors
        The size of a neighbourhood, not counting the cell itself.
    metric
        `"euclidean"`, `"cosine"` or `"correlation"`. By default the one recorded with the representation.
    random_state
        The seed of the samples.
    n_jobs
        The number of threads. By default, all the cores that the process may use.
    key_added
        Write `obs[key_added]` and `uns[key_added]`.
    copy
        Return a changed copy, and leave `adata` as it is.

    Examples
    --------
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scl.tl.layout_quality(adata, basis="umap")
    >>> adata.uns["umap_quality"]["trustworthiness"] > 0.9
    True
    """
    check_target(adata, key_added, copy=copy)
    basis, seed = keys.find_map(adata, basis), options.seed(random_state)
    representation, usual_metric = space_behind(adata, basis, use_rep, n_pcs)
    metric = usual_metric if metric is None else metric
    points, positions = representation.read(adata), Representation(basis).read(adata)
    scores = layout_scores(points, positions, n_neighbors=n_neighbors, metric=metric, random_state=seed, n_jobs=n_jobs)
    record = {
        "params": params(
            basis=basis, **representation.record, n_neighbors=n_neighbors, metric=metric, random_state=seed
        ),
        "recall": scores.recall,
        "trustworthiness": scores.trustworthiness,
        "shape": scores.shape,
    }
    key = key_added or f"{basis.removeprefix('X_')}_quality"
    return Results(obs={key: scores.per_cell}, uns={key: record}).write(adata, copy=copy)
