"""Projection on plain arrays."""

from typing import Any

import numpy as np

from sclayout.core import options
from sclayout.core.graph.build import nearest_entries, to_lists
from sclayout.core.matrices import Matrix, as_dense, as_matrix, densify, numeric, refuse_rows
from sclayout.core.neighbors.frame import metric_name
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.search import Search
from sclayout.core.projection.placement import FixedMap, Placement, at_modes, place
from sclayout.core.runtime.workers import SERIAL, start_workers


def project(
    query: Any,
    reference: Any,
    reference_map: Any,
    *,
    method: str = "mode",
    knn: int | None = None,
    decay: float | None = None,
    metric: str = "euclidean",
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Place new points on a fixed map. Each position depends on that point alone.

    Parameters
    ----------
    query, reference
        Points in one space, one a row. Unlike `tl.project_onto`, this function trusts that they share it.
    reference_map
        The reference's positions. Rows with NaN are left out.
    method
        `"mode"`: the densest part of where the point's neighbours lie. `"knn"`: the alpha-decay mean of the
        `knn` nearest. `"nystrom"`: the alpha-decay mean over all reference points.
    knn, decay
        The kernel. By default 15 and 1 for `"mode"`, and 5 and 40 for the other two.
    metric
        The distance between points.
    random_state
        The seed of the search index.
    n_jobs
        The number of threads. By default, all the cores that the process may use.

    Returns
    -------
    The positions, as a float32 array.

    Examples
    --------
    >>> landmarks, on_map = [[0, 0, 0], [2, 2, 2]], [[0, 0], [10, 4]]
    >>> project([[1, 1, 1]], landmarks, on_map, method="nystrom", knn=2)
    array([[5., 2.]], dtype=float32)
    """
    placement, metric, seed = Placement.checked(method, knn, decay), metric_name(metric), options.seed(random_state)
    query, reference = as_matrix(query, "query"), as_dense(reference, "reference")
    positions = densify(numeric(reference_map, "reference_map"))
    if query.shape[1] != reference.shape[1]:
        raise ValueError(f"query has {query.shape[1]} columns and reference has {reference.shape[1]}.")
    if len(positions) != len(reference):
        raise ValueError(f"reference_map has {len(positions)} rows and reference has {len(reference)}.")
    mapped = mapped_rows(positions, "reference_map")
    with start_workers(n_jobs) as workers:
        search = Search(reference[mapped], metric, placement.listed, seed, workers)
        fixed = FixedMap.measure(positions[mapped], workers)

        def place_rows(rows: slice) -> np.ndarray:
            points = densify(query[rows])
            return place(fixed, search, points, search.query(points, placement.listed, SERIAL), placement)

        return np.concatenate(workers.over(place_rows, query.shape[0], block_rows(query.shape), "Projecting"))


def project_by_distances(distances: Matrix, positions: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Place points by their checked distances to those at `positions`. A sparse row lists only the nearest."""
    placement = Placement.checked("mode", None, None)
    listed = nearest_entries(distances, placement.listed)
    refuse_rows(np.flatnonzero(np.diff(listed.indptr) == 0), listed.shape[0], "X", "no", None, "List some neighbours.")
    with start_workers(n_jobs) as workers:
        near = to_lists(listed / (listed.data.max() or 1), placement.listed, workers)
        found = near.indices >= 0  # a short list is padded with its last neighbour, which then has no say
        farthest = np.where(found, near.distances, 0).max(axis=1, keepdims=True)
        near = Neighbors(near.indices.clip(0), np.where(found, near.distances, farthest))
        return at_modes(FixedMap.measure(positions, workers), None, near, placement, found)


def mapped_rows(positions: np.ndarray, name: str) -> np.ndarray | slice:
    """The rows that have a place on the map."""
    finite = np.isfinite(positions).all(axis=1)
    if not finite.any():
        raise ValueError(f"{name} has no cell with a finite position, so there is nothing to project onto.")
    return slice(None) if finite.all() else np.flatnonzero(finite)


def block_rows(shape: tuple[int, ...]) -> int:
    """Rows in one block of a query: enough blocks for the threads, each large enough to search efficiently."""
    return int(min(np.clip(shape[0] // 16, 768, 8192), max(800_000 // max(shape[1], 1), 256)))
