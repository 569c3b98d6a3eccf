"""The neighbour graph in Scanpy's format."""

import numpy as np
from anndata import AnnData
from scipy import sparse

from sclayout._adata.multimodal import cells_of
from sclayout._adata.representation import INTERNAL_PCA, Representation
from sclayout._adata.results import Results, check_target, params
from sclayout.core import options
from sclayout.core.graph.build import distance_graph
from sclayout.core.neighbors.frame import metric_name
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.memory import require_memory
from sclayout.core.runtime.workers import start_workers
from sclayout.core.umap.fuzzy import fuzzy_graph


def neighbors(
    adata: AnnData,
    *,
    n_neighbors: int = 15,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    metric: str = "euclidean",
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Compute the neighbour graph that Leiden, PAGA, DPT and UMAP run on, in place of `sc.pp.neighbors`.

    The search is exact up to 8,192 cells. Above that it is set, from a measured sample, to find at least
    95% of the true neighbours up to 200,000 cells, and 90% from a million.

    Reads `obsm[use_rep]`; by default the PCA, else `X` as the layouts do: raw counts through the usual
    preprocessing, and other values as they are or, above 50 columns, through their PCA.

    Writes `obsp["distances"]`, `obsp["connectivities"]` and `uns["neighbors"]`, replacing any that exist.

    Parameters
    ----------
    adata
        The cells.
    n_neighbors
        The size of a neighbourhood, counting the cell itself.
    use_rep
        An `obsm` key, or `"X"`.
    n_pcs
        Use only this many of its first columns.
    metric
        `"euclidean"`, `"cosine"` and `"correlation"` are fast. Others, such as `"manhattan"`, go through pynndescent.
    random_state
        The seed. It gives the same graph at any `n_jobs`.
    n_jobs
        The number of threads. By default, all the cores that the process may use.
    key_added
        Write `uns[key_added]`, `obsp[key_added + "_distances"]` and `obsp[key_added + "_connectivities"]`.
    copy
        Return a changed copy, and leave `adata` as it is.

    Examples
    --------
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scl.pp.neighbors(adata, n_neighbors=20)
    >>> adata.obsp["distances"][[0]].nnz
    19
    """
    check_target(cells := cells_of(adata), key_added, copy=copy)
    size = min(options.integer("n_neighbors", n_neighbors, 2), max(cells.n_obs, 2))
    metric, seed = metric_name(metric), options.seed(random_state)
    representation = Representation.choose(cells, use_rep, n_pcs)
    require_memory(50 * cells.n_obs * size, f"A graph of {size:,} neighbours for each cell", "Lower n_neighbors.")
    with start_workers(n_jobs) as workers:
        search = Search(representation.read(cells, n_jobs), metric, size, seed, workers)
        found, unit = search.others(size - 1, workers), search.frame.unit
        del search
        connectivities = fuzzy_graph(found, workers)
    distances = distance_graph(found)
    if unit != 1:
        distances.data = distances.data.astype(np.float64) * unit

    prefix = "" if key_added is None else f"{key_added}_"
    source = representation.record
    if representation.key == INTERNAL_PCA:  # Scanpy would look for a recorded name in obsm
        source = {**source, "use_rep": None}
    record = {
        "connectivities_key": f"{prefix}connectivities",
        "distances_key": f"{prefix}distances",
        "params": params(n_neighbors=size, method="umap", metric=metric, random_state=seed, **source),
    }
    # Matrices, not arrays: Scanpy 1.11 needs their methods.
    obsp = {
        f"{prefix}distances": sparse.csr_matrix(distances),
        f"{prefix}connectivities": sparse.csr_matrix(connectivities),
    }
    return Results(obsp=obsp, uns={key_added or "neighbors": record}).write(adata, copy=copy)
