"""UMAP from start to finish."""

from typing import Any

import numpy as np

from sclayout.core import options
from sclayout.core.graph.build import Graph, to_lists
from sclayout.core.graph.paths import edge_lengths
from sclayout.core.graph.source import Cells, Source, symmetric_weights
from sclayout.core.neighbors.frame import metric_name
from sclayout.core.pca import narrowed
from sclayout.core.runtime.memory import require_memory
from sclayout.core.runtime.workers import Workers, start_workers
from sclayout.core.umap.curve import fit_curve
from sclayout.core.umap.density import Charges
from sclayout.core.umap.descent import Descent
from sclayout.core.umap.fuzzy import fuzzy_graph
from sclayout.core.umap.given import Given
from sclayout.core.umap.levels import build_levels
from sclayout.core.umap.pins import Pins
from sclayout.core.umap.schedule import Schedule, default_epochs
from sclayout.core.umap.start import RADIUS, free_start, pinned_start
from sclayout.core.umap.supervision import checked_target, supervised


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
    init: Any = "auto",
    pinned: Any = None,
    repulsion: float = 1.0,
    density: float = 0.0,
    target: Any = None,
    target_weight: float = 0.5,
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
        Epochs on the cells themselves. By default, from 300 on small data to 50 on a million cells.
    init
        The large-scale arrangement: `"auto"` (MDS of groups of the points), `"pca"`, `"spectral"`, `"random"`, or
        an array. Without points, the first two use path lengths in the graph. An array of `n_components` columns
        also sets the result's centre and size; a wider one takes the place of the points in `"auto"`.
    pinned
        A boolean mask of the cells that keep their `init` positions exactly. The others' may be NaN.
    repulsion
        A factor on the repulsion: lower is more continuous, and higher separates finer subtypes as clusters swell.
    density
        densMAP's weight, usually 2. Above 0, a cell's spacing on the map follows its spacing in the data.
    target, target_weight
        Labels that the layout should keep apart, and their say from 0 to 1. Integers are classes, with -1 for
        none. Floats are quantities, with NaN for none.
    random_state
        The seed. It gives the same map at any `n_jobs`.
    n_jobs
        The number of threads. By default, all the cores that the process may use.

    Returns
    -------
    The positions, as a float32 array; as float64 if pinned positions need that.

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
    schedule = Schedule(min_dist / spread, epochs, options.number("repulsion", repulsion, 0.01, 100))
    given, target = Given.checked(init, pinned, source.count, n_components), checked_target(target, source.count)
    density, target_weight = options.number("density", density, 0), options.number("target_weight", target_weight, 0, 1)
    if density and source.points is None and source.distances is None:
        raise ValueError("density needs distances between the cells, and this graph has only weights. Give points.")
    needed = 60 * (source.edge_count(n_neighbors) + source.count * n_components)
    require_memory(needed, "UMAP", "Use fewer neighbours, or lay out a sample and project the rest.")

    with start_workers(n_jobs) as workers:
        cells = source.cells(metric, n_neighbors, seed, workers)
        if len(cells.rows) < 2:
            return given.finished(np.zeros((source.count, n_components), np.float32), spread)
        graph, charges = _graph(source, cells, n_neighbors - 1, metric, density, workers)
        if target is not None and target_weight > 0:
            graph = supervised(graph, target[cells.rows], target_weight, workers)
        levels, pins = build_levels(graph, workers), None
        points = given.wide if given.wide is not None or not given.reads_points else source.coordinates(metric)
        if given.pinned is None:
            start = free_start(levels, given.start, points, cells, n_components, rng)
        else:
            pins = Pins.of(levels, *given.of_stand_ins(cells), schedule.cells(graph.shape[0]).forces, RADIUS / 2.5)
            start = pinned_start(levels, pins, points, cells)
        positions = Descent(levels, start, schedule, pins, charges, rng, workers).positions()
    positions = positions if pins is None else pins.origin + pins.unit * positions.astype(np.float64)
    return given.finished(positions.take(cells.stand_ins, axis=0), spread)


def _graph(
    source: Source, cells: Cells, k: int, metric: str, density: float, workers: Workers
) -> tuple[Graph, Charges | None]:
    if source.weights is None:
        stored = source.distances
        neighbors = cells.take_search().others(k, workers) if stored is None else to_lists(stored, k, workers)
        return fuzzy_graph(neighbors, workers), Charges.of(neighbors, density) if density else None
    graph = symmetric_weights(source.weights, workers)
    if not density:
        return graph, None
    lengths = edge_lengths(graph, narrowed(source.coordinates(metric)), workers)
    return graph, Charges.of(to_lists(lengths, k, workers), density)
