"""Version 1 of the file, read into today's contents.

It has version 2's space, annotations and gene map. In place of prototypes it has a linear model of some genes: a cell's
features are its region's `baselines`, plus its whitened point times a `pattern`. Prototypes are measured on that.
"""

from dataclasses import replace

import numpy as np

from sclayout.core.neighbors.kmeans import group_means
from sclayout.core.neighbors.matching import nearest
from sclayout.core.projection.hierarchy import find_types
from sclayout.core.projection.prototypes import FACTORS, Prototypes, outline, split_types
from sclayout.core.runtime.workers import Workers, start_workers
from sclayout.reference.annotations import class_codes
from sclayout.reference.contents import Contents, Genes, TypeModel
from sclayout.reference.format import version2
from sclayout.reference.format.schema import Tree, check, feature_rules, listed, numbered
from sclayout.reference.type_model import with_rare_types

_REGIONS = (
    "regions/origin f axes",
    "regions/whitening f axes white",
    "regions/centres f regions white",
    "regions/means f regions white",
    "regions/log_sizes f regions",
    "regions/cosines f regions regions",
    "spacing/usual f regions",
)
_EXPECTED = (
    *feature_rules("gene_map/watched", "watched"),
    "expected/pattern F white watched",
    "expected/baselines F regions watched",
    "expected/variances f regions",
    "expected/errors f regions",
)
_SAMPLE = 12_000
# The file has only each gene's whole variance. At least this share of it is taken to lie within prototypes.
_LEAST_WITHIN = 0.2


def from_tree(tree: Tree) -> Contents:
    """Check and migrate a version 1 tree."""
    maps = numbered({**each, "positions": each["fixed"]["positions"]} for each in listed(tree["maps"]))
    contents = version2.from_tree({name: part for name, part in tree.items() if name != "gene_route"} | {"maps": maps})
    sizes = check(tree, _REGIONS, {"axes": contents.space.points.shape[1]})
    if "gene_route" not in tree:
        return contents
    gene_map = version2.read_gene_map(tree["gene_route"]["gene_map"], sizes)
    check(tree["gene_route"], _EXPECTED, {**sizes, "genes": gene_map.names.count})
    with start_workers(None) as workers:
        return replace(contents, genes=Genes(gene_map, _type_model(tree, contents, gene_map.linear.target, workers)))


def _type_model(tree: Tree, contents: Contents, target: float, workers: Workers) -> TypeModel:
    regions, expected = tree["regions"], tree["gene_route"]["expected"]
    watched, rng = tree["gene_route"]["gene_map"]["watched"], np.random.default_rng(contents.space.seed)
    cell_types, types = find_types(contents.space.points, class_codes(contents.annotations), rng, workers)
    rows = with_rare_types(rng.permutation(len(types))[:_SAMPLE], types, rng)
    points, types = contents.space.points[rows], types[rows]
    prototype = split_types(points, types, cell_types.labelled, rng, workers)
    own_types, sizes, centres = outline(points, types, prototype)

    white = ((points - regions["origin"]) @ regions["whitening"]).astype(np.float32)
    region = nearest(regions["centres"].astype(np.float32), white, 1, workers).indices[:, 0]
    terms = np.hstack([white, np.eye(len(regions["centres"]), dtype=np.float32)[region]])
    weights = np.vstack([expected["pattern"], expected["baselines"]]) / watched["scale"]
    mean_terms = group_means(terms, prototype, len(sizes))
    means = np.maximum(mean_terms @ weights + watched["floor"], 0)

    whole, shares = watched["scale"] ** -2, sizes / sizes.sum()
    variances = np.maximum(whole - shares @ (means - shares @ means) ** 2, _LEAST_WITHIN * whole)
    variances[~means.any(axis=0)] = 0
    within = np.linalg.qr(terms - mean_terms[prototype], mode="r") @ weights / np.float32(np.sqrt(len(terms)))
    _, lengths, axes = np.linalg.svd(within * watched["scale"], full_matrices=False)
    factors = axes[:FACTORS].T * lengths[:FACTORS] / watched["scale"][:, None]
    errors = np.zeros_like(sizes)  # the linear model has smoothed the noise away
    prototypes = Prototypes(own_types, sizes, centres, means, errors, variances, factors)
    return TypeModel(target, watched["genes"], cell_types, prototypes, None)
