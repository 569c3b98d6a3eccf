"""Measuring what an atlas's cell types express."""

import numpy as np
from scipy import sparse

from sclayout.core.neighbors.kmeans import group_rows
from sclayout.core.products import column_moments
from sclayout.core.projection.hierarchy import find_types
from sclayout.core.projection.logistic import fit_logistic
from sclayout.core.projection.prototypes import Prototypes, split_types
from sclayout.core.runtime.workers import Workers
from sclayout.genes.features import USUAL_TARGET, suitable_target
from sclayout.reference.atlas_counts import AtlasCounts
from sclayout.reference.contents import TypeModel

# A type with fewer cells than this in the random sample has more of its cells read.
_CELLS_PER_TYPE = 50
# Cells are normalised so that a typical detected gene counts this much.
_TYPICAL_COUNT = 2.0
# Up to this many genes, there are enough cells to learn each gene's weight directly.
_PANEL_GENES = 1000
# The ridge on those weights grows by this much a gene. The floor is added to a gene's variance before scaling.
_RIDGE_PER_GENE, _VARIANCE_FLOOR = 0.04, 0.1


def fit_type_model(
    counts: AtlasCounts, points: np.ndarray, columns: dict[int, np.ndarray], rng: np.random.Generator, workers: Workers
) -> TypeModel:
    """From the atlas's sample, and the class codes of the annotations with these numbers."""
    cell_types, types = find_types(points, columns, rng, workers)
    rows = with_rare_types(counts.sample, types, rng)
    target = suitable_target(counts.cells(USUAL_TARGET), _TYPICAL_COUNT)
    cells = counts.cells(target, None if len(rows) == len(counts.sample) else rows)
    logged, points, types = cells.logged(cells.genes), points[rows], types[rows]
    prototype = split_types(points, types, cell_types.labelled, rng, workers)
    prototypes = Prototypes.fit(logged, points, types, prototype, workers)
    is_panel = len(cells.genes) <= _PANEL_GENES and len(cell_types.codes) > 1
    weights = _panel_weights(logged, types, len(cell_types.codes), rng) if is_panel else None
    detected = np.bincount(logged.indices, logged.data > 0, logged.shape[1]) / logged.shape[0]
    return TypeModel(target, cells.genes, cell_types, prototypes, weights, detected.astype(np.float32))


def with_rare_types(sample: np.ndarray, types: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The sorted `sample`, with more cells of the types that it has few of."""
    sampled = np.bincount(types[sample], None, types.max() + 1)
    rare = (rows for rows, count in zip(group_rows(types), sampled, strict=True) if count < _CELLS_PER_TYPE)
    return np.unique(np.concatenate([sample, *(rng.permutation(rows)[:_CELLS_PER_TYPE] for rows in rare)]))


def _panel_weights(logged: sparse.csr_array, types: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    scale = 1 / np.sqrt(column_moments(logged)[1] ** 2 + _VARIANCE_FLOOR)
    weights = fit_logistic(logged.toarray() * scale.astype(np.float32), types, count, _RIDGE_PER_GENE * len(scale), rng)
    return weights * np.append(scale, 1)[:, None]
