"""From an atlas to the contents of a reference."""

from typing import Any

import numpy as np
from anndata import AnnData

from sclayout._adata import keys
from sclayout.core.matrices import densify
from sclayout.core.neighbors.frame import metric_name
from sclayout.core.neighbors.search import Search
from sclayout.core.projection.placement import LISTED
from sclayout.core.projection.project import mapped_rows
from sclayout.core.projection.same_space import is_fresh_pca, moments
from sclayout.core.runtime.memory import require_memory
from sclayout.core.runtime.workers import Workers
from sclayout.genes.gene_map import GeneMap
from sclayout.genes.pca import FITTED_CELLS
from sclayout.reference.annotations import Annotation, class_codes
from sclayout.reference.atlas_counts import NoGeneRouteError, find_route
from sclayout.reference.choices import choose_maps, choose_space
from sclayout.reference.contents import Contents, Genes, Map, Space
from sclayout.reference.frozen import Frozen
from sclayout.reference.type_model import fit_type_model

_OWN_PCA_KEY = "X_pca"


def freeze(
    atlas: AnnData,
    *,
    basis: Any,
    use_rep: str | None,
    labels: Any,
    metric: str | None,
    seed: int,
    with_genes: bool,
    workers: Workers,
) -> Frozen:
    """Freeze the atlas; nothing returned shares memory with it."""
    if atlas.n_obs == 0:
        raise ValueError("The reference has no cells.")
    names = [] if labels is None else keys.as_list(labels)
    for name in names:
        if name not in list(atlas.obs.columns):
            raise KeyError(
                f"labels={name!r} is not in the reference's obs, which has {keys.listing(atlas.obs.columns)}."
            )
    positions = choose_maps(atlas, basis)
    representation, usual_metric, chosen_by = choose_space(atlas, use_rep, positions)
    metric, rng = usual_metric if metric is None else metric_name(metric), np.random.default_rng(seed)
    sample = np.sort(rng.permutation(atlas.n_obs)[:FITTED_CELLS])

    key, points, width, columns = _OWN_PCA_KEY, None, None, None
    if representation is not None:
        key, width = representation.key, representation.stored(atlas).shape[1]
        needed = 12 * atlas.n_obs * (representation.n_pcs or width)
        require_memory(
            needed, f"A reference in the {width:,} columns of {representation.name}", "Use a PCA or a latent."
        )
        values, columns = densify(representation.read(atlas)), representation.column_names(atlas)
        points = np.array(values, np.result_type(values, np.float32), order="C")

    route = None
    no_gene_route = (
        "the reference's X is taken as markers" if key == "X" else "the reference was built for a shared space"
    )
    if with_genes and key != "X":
        try:
            route = find_route(atlas, key, None if points is None else points[sample], sample, workers)
        except NoGeneRouteError as error:
            no_gene_route = str(error)
    if points is None:
        if route is None:
            raise ValueError(
                f"There is nothing to map into: obsm has no space ({keys.listing(atlas.obsm)}), and {no_gene_route}. "
                "If both objects hold the same markers, give use_rep='X'."
            )
        counts, linear = route
        blocks = workers.over(lambda rows: linear.embed(counts.cells(linear.target, rows)), atlas.n_obs, 2048, "PCA")
        points = np.concatenate(blocks)

    search = Search(points, metric, LISTED, seed, workers)
    fresh = is_fresh_pca(workers.total(lambda rows: moments(points[rows]), len(points), 1 << 15))
    space = Space(key, chosen_by, width or points.shape[1], columns, metric, seed, points, fresh, search.partition)
    maps = [_freeze_map(name, values) for name, values in positions.items()]
    # Each column has its own random stream, so its classifier does not depend on which others are transferred.
    annotations = list(
        workers.map(lambda name: Annotation.read(atlas, name, points, np.random.default_rng(seed)), names)
    )
    if route is None:
        return Frozen(Contents(space, maps, annotations, None, no_gene_route), search)
    counts, linear = route
    gene_map = GeneMap.fit(counts.names, counts.source.name, counts.source.scale, counts.cells(linear.target), linear)
    model = fit_type_model(counts, points, class_codes(annotations), rng, workers)
    return Frozen(Contents(space, maps, annotations, Genes(gene_map, model), ""), search)


def _freeze_map(key: str, positions: np.ndarray) -> Map:
    rows = mapped_rows(positions, f"The reference's obsm[{key!r}]")
    return Map(key, np.array(positions[rows], np.float64, order="C"), None if isinstance(rows, slice) else rows)
