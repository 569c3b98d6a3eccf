"""Values averaged over PHATE's random walk."""

from collections.abc import Callable

import numpy as np

from sclayout.core import options
from sclayout.core.graph.build import row_normalised
from sclayout.core.graph.source import Source
from sclayout.core.neighbors.frame import metric_name
from sclayout.core.neighbors.kmeans import group_means
from sclayout.core.phate.kernel import first_search_size
from sclayout.core.phate.modes import diffused
from sclayout.core.phate.operator import cell_kernel
from sclayout.core.products import PANEL
from sclayout.core.runtime.memory import require_memory
from sclayout.core.runtime.workers import Workers, progress, slices


def smoother(
    source: Source, knn: int, decay: float, metric: str, t: int, seed: int, workers: Workers
) -> Callable[[np.ndarray], np.ndarray]:
    """The function x -> P^t x. It takes t sparse steps between the cells themselves, so it is exact at any size."""
    knn, decay, t = options.integer("knn", knn), options.positive("decay", decay), options.integer("t", t, 0, 10_000)
    require_memory(
        40 * source.edge_count(first_search_size(knn)), f"Diffusing among {source.count:,} cells", "Lower knn."
    )
    cells = source.cells(metric_name(metric), max(15, knn), seed, workers)
    walk = row_normalised(cell_kernel(source, cells, knn, decay, workers), workers) if len(cells.rows) > 1 else None

    def smooth(values: np.ndarray) -> np.ndarray:
        result = values.copy()
        if t == 0 or not len(values):
            return result
        parts = slices(values.shape[1], PANEL)
        for columns in progress(parts, len(parts), "Diffusing"):
            means = group_means(values[:, columns], cells.stand_ins, len(cells.rows))  # copies are one cell
            result[:, columns] = (means if walk is None else diffused(walk, means, t, workers))[cells.stand_ins]
        return result

    return smooth
