"""UMAP from start to finish."""

from itertools import pairwise
from typing import Any

import numpy as np

from sclayout.core import options
from sclayout.core.graph.build import to_lists
from sclayout.core.graph.source import Source, symmetric_weights
from sclayout.core.matrices import as_dense
from sclayout.core.neighbors.clusters import stable_order
from sclayout.core.neighbors.frame import Frame, metric_name
from sclayout.core.neighbors.kmeans import group_means
from sclayout.core.runtime.memory import require_memory
from sclayout.core.runtime.workers import Workers, start_workers
from sclayout.core.umap import start
from sclayout.core.umap.curve import fit_curve
from sclayout.core.umap.fuzzy import fuzzy_graph
from sclayout.core.umap.levels import Level, build_levels, spread_to_children
from sclayout.core.umap.optimise import optimise
from sclayout.core.umap.schedule import cell_stage, coarse_stage, default_epochs


def umap_layout(
    points: Any = None,
    *,
    connectivities: Any = None,
    distances: Any = None,
    n_neighbors: int = 15,
    metric: str = "euclidean",
    min_dist: float = 0.5,
    spread: float = 1.0,
    n_components: int = 2,
    n_epochs: int | None = None,
    init: Any = "pca",
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Lay out points, or a graph, with UMAP.

    Parameters
    ----------
    points
        One row a cell, dense or sparse. Beside a graph, they only give the start.
    connectivities
        Edge weights, cells x cells, to lay out in place of a new neighbour graph.
    distances
        Distances to each cell's neighbours, cells x cells, to build the weights from.
    n_neighbors
        The size of a neighbourhood, counting the cell itself.
    metric
        The distance between points.
    min_dist, spread
        How tightly neighbours pack, and the scale of the map.
    n_components
        The number of columns in the result, up to 100.
    n_epochs
        Epochs on the cells themselves. By default, from 400 on small data to 60 on a million cells.
    init
        `"pca"` (of the points; without them, of path lengths in the graph), `"random"`, or an array.
    random_state
        The seed. It gives the same map at any `n_jobs`.
    n_jobs
        The number of threads. By default, all the cores that the process may use.

    Returns
    -------
    The positions, as a float32 array.

    Examples
    --------
    >>> points = np.random.default_rng(0).normal(size=(300, 10))
    >>> umap_layout(points).shape
    (300, 2)
    """
    n_neighbors, metric = options.integer("n_neighbors", n_neighbors, 2), metric_name(metric)
    n_components = options.n_components(n_components)
    fit_curve(min_dist, spread)
    rng = np.random.default_rng(seed := options.seed(random_state))
    source = Source.checked(points, connectivities, distances)
    epochs = default_epochs(source.count) if n_epochs is None else options.integer("n_epochs", n_epochs)
    init = _checked_init(init, (source.count, n_components))
    needed = 60 * (source.edge_count(n_neighbors) + source.count * n_components)
    require_memory(needed, "UMAP", "Use fewer neighbours, or lay out a sample and project the rest.")

    with start_workers(n_jobs) as workers:
        cells = source.cells(metric, n_neighbors, seed, workers)
        if source.weights is not None:
            graph = symmetric_weights(source.weights, workers)
        elif source.distances is not None:
            graph = fuzzy_graph(to_lists(source.distances, n_neighbors - 1, workers), workers)
        else:
            graph = fuzzy_graph(cells.take_search().others(n_neighbors - 1, workers), workers)
        if graph.shape[0] < 2:
            return np.zeros((source.count, n_components), np.float32)
        levels = build_levels(graph, workers)
        if isinstance(init, str) and init == "pca" and source.points is not None:
            init = start.from_points(source.coordinates(metric), n_components)
        anchors = _anchors(levels, init if isinstance(init, str) else init[cells.rows], n_components, rng)
        # The layout runs at unit spread, where its step sizes hold, and is scaled afterwards.
        positions = _descend(levels, anchors, fit_curve(min_dist / spread, 1.0), epochs, rng, workers)
    return positions[cells.stand_ins] * np.float32(spread)


def _checked_init(init: Any, shape: tuple[int, int]) -> str | np.ndarray:
    if isinstance(init, str):
        return options.choice("init", init, ("pca", "random"))
    positions = as_dense(init, "init")
    if positions.shape != shape:
        raise ValueError(f"init must have shape {shape} (cells, n_components), not {positions.shape}.")
    return Frame.fit(positions, "euclidean").coordinates(positions)


def _anchors(levels: list[Level], init: str | np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each level's anchors: the cells' own, averaged upwards, or else the top level's, handed down."""
    if isinstance(init, np.ndarray):
        anchors = [start.rein_in(init)]
    else:
        top = levels[-1].graph
        placed = start.from_graph(top, count, rng) if init == "pca" else rng.standard_normal((top.shape[0], count))
        anchors = [start.rein_in(placed.astype(np.float32))]
        for level in levels[-2::-1]:
            anchors.insert(0, anchors[0][level.parent])
        # A random start must not hold the map to its noise.
        return anchors if init == "pca" else [np.zeros_like(anchor) for anchor in anchors]
    for level, above in pairwise(levels):
        anchors.append(group_means(anchors[-1], level.parent, len(above.mass), level.mass))
    return anchors


def _descend(
    levels: list[Level],
    anchors: list[np.ndarray],
    curve: tuple[float, float],
    epochs: int,
    rng: np.random.Generator,
    workers: Workers,
) -> np.ndarray:
    """Lay out the top level from its anchors, then each level from the one above."""
    top, order = levels[-1], np.arange(len(levels[-1].mass))
    positions = 20 * anchors[-1] + rng.standard_normal(anchors[-1].shape, np.float32)
    positions = optimise(top, order, positions, anchors[-1], coarse_stage(len(order), curve), rng, workers)
    for depth in reversed(range(max(len(levels) - 1, 1))):
        level = levels[depth]
        positions = spread_to_children(level, positions, workers)
        positions += 0.01 * rng.standard_normal(positions.shape, np.float32)
        order = stable_order(np.argsort(order)[level.parent], len(order))  # siblings side by side
        stage = coarse_stage(len(order), curve) if depth else cell_stage(len(order), curve, epochs)
        positions = optimise(level, order, positions, anchors[depth], stage, rng, workers)
    return positions
