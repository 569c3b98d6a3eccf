"""The check that a query and a reference lie in the same space.

In a shared space, a query cell's neighbours in the reference, found on half of the axes, predict its
other half. That holds under a batch shift and within one cell type, and fails between unrelated spaces
however alike their scales are.
"""

from dataclasses import dataclass

import numpy as np

from sclayout.core.neighbors.clusters import TiledClusters
from sclayout.core.neighbors.grid import grid_for
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.matching import APPROXIMATE, nearest_among
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.workers import SERIAL, Workers

QUERY_SAMPLE = 750
_REFERENCE_SAMPLE, _SHIFT_SAMPLE = 3000, 200
_LEAST_CELLS, _LEAST_AXES, _K = 50, 4, 5
# The correlation with which cells must predict their own axes, for there to be anything to compare.
_LEAST_STRUCTURE = 0.15
# The share of that which the reference must reach: not to be refused, to pass, and to pass against a fresh PCA.
_LEAST_AGREEMENT, _FAIR_AGREEMENT, _SURE_AGREEMENT = 0.45, 0.7, 0.85
# Distances to the other side, over those within it, from which cells do not lie in it, and lie far from it.
_APART, _REMOTE = 1.05, 1.15


@dataclass(frozen=True)
class Verdict:
    """Why the spaces differ, or why that cannot be told. With neither, they are the same."""

    objection: str | None = None
    doubt: str | None = None


def moments(points: np.ndarray) -> np.ndarray:
    """[x, 1]' [x, 1] over the first 20 axes: a sum over blocks, from which `is_fresh_pca` reads its answer."""
    padded = np.hstack([points[:, :20], np.ones((len(points), 1))], dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        return padded.T @ padded


def is_fresh_pca(summed: np.ndarray) -> bool:
    """Exactly centred and uncorrelated axes are a PCA of these very cells: a part of a joint one is only nearly so."""
    count, scales = summed[-1, -1], np.sqrt(summed.diagonal())
    if len(summed) <= _LEAST_AXES or count < 10 or not np.isfinite(summed).all():
        return False
    used = np.append(scales[:-1] > 1e-4 * scales[:-1].max(), True)
    correlations = (summed / np.maximum(np.outer(scales, scales), 1e-300))[used][:, used]
    off_diagonal = np.abs(correlations[np.triu_indices(len(correlations), 1)])
    return bool(used.sum() > _LEAST_AXES and np.median(off_diagonal) < 0.01 / np.sqrt(count))


def compare_spaces(
    sample: np.ndarray, search: Search, fresh_query: bool, fresh_reference: bool, workers: Workers
) -> Verdict:
    """Judge from up to `QUERY_SAMPLE` query cells, and whether each side `is_fresh_pca`."""
    rng = np.random.default_rng(0)
    sample = rng.permutation(sample)
    if fresh_query and fresh_reference:
        distances = search.query(sample[:100], 2, workers).distances
        if np.median(distances[:, 0]) > 0.05 * np.median(distances[:, -1]):
            return Verdict("each is a PCA of its own cells, so their axes differ")
    if min(len(sample), search.count) < _LEAST_CELLS or sample.shape[1] < _LEAST_AXES:
        return Verdict(doubt=f"that takes {_LEAST_CELLS} cells on each side and {_LEAST_AXES} columns")

    rows = rng.choice(search.count, min(search.count, _REFERENCE_SAMPLE), replace=False)
    if search.count > _REFERENCE_SAMPLE:  # a random sample may lack the query's type, so a third of the cells scout
        scouts, sample = np.split(sample, [len(sample) // 3])
        rows = np.union1d(rows, search.query(scouts, _K, workers).indices)
    query, reference = search.frame.coordinates(sample[:500]), search.points[rows]

    centred = bool((np.abs(query.mean(axis=0)) < 5 * query.std(axis=0) / np.sqrt(len(query))).all())
    # A PCA of the query alone is suspect, unless the reference lies within it, as a sample or centroids of it do.
    suspect = (
        fresh_query
        and len(reference) >= 300
        and _remoteness(_tiled(query), reference[:: 1 + len(reference) // 500], rng) > _APART
    )
    tiled, unmoved = _tiled(reference), query
    for _ in range(4):  # undo a batch shift
        few = query[:_SHIFT_SAMPLE]
        query = query + np.median(reference[_near(tiled, few, _K).indices].mean(axis=1) - few, axis=0)
    twins = _twins(tiled, _near(tiled, query, _K, workers), rng)

    found, own, usual = workers.map(
        lambda pair: _cross_prediction(*pair), [(reference, query, 0), (query, query, 1), (reference, twins, 1)]
    )
    expected = np.minimum(own, usual).clip(min=0)
    agreement = found @ expected / (expected @ expected + 1e-30)
    structured = np.sqrt(np.mean(expected**2)) > max(_LEAST_STRUCTURE, 2.5 / np.sqrt(len(query)))
    if structured and agreement < (_SURE_AGREEMENT if suspect else _LEAST_AGREEMENT):
        return Verdict(f"the reference explains only {max(agreement, 0):.0%} of the structure among the query's cells")
    shapeless = np.sqrt(np.mean(own.clip(min=0) ** 2)) < 2 / np.sqrt(len(query))
    if shapeless and centred and max(_remoteness(tiled, each, rng) for each in (query, unmoved)) > _REMOTE:
        return Verdict("the query is a shapeless cloud around the origin, unlike any part of the reference")
    if not structured:
        return Verdict(doubt="the query's cells have too little structure for the reference to explain")
    if agreement < _FAIR_AGREEMENT:
        return Verdict(doubt=f"the reference explains only {agreement:.0%} of the structure among the query's cells")
    return Verdict()


def _tiled(points: np.ndarray) -> TiledClusters:
    return TiledClusters.whole(points, grid_for(points), SERIAL)


def _near(points: TiledClusters, queries: np.ndarray, k: int, workers: Workers = SERIAL) -> Neighbors:
    return nearest_among(points, queries, k, workers, APPROXIMATE)


def _twins(reference: TiledClusters, found: Neighbors, rng: np.random.Generator) -> np.ndarray:
    """One near reference cell for each query cell."""
    return reference.points[found.indices[np.arange(len(found.indices)), rng.integers(_K, size=len(found.indices))]]


def _remoteness(reference: TiledClusters, query: np.ndarray, rng: np.random.Generator) -> float:
    """The query's distance to the reference over that of its twins."""
    found = _near(reference, query, _K)
    usual = np.median(_near(reference, _twins(reference, found, rng), _K + 1).distances[:, -1])
    return float(np.sqrt(float(np.median(found.distances[:, -1])) / max(float(usual), 1e-30)))


def _cross_prediction(known: np.ndarray, cells: np.ndarray, skip: int) -> np.ndarray:
    """Each axis's correlation between `cells` and their neighbours in `known`, found on the other half of the axes."""
    correlations = np.zeros(known.shape[1])
    for half in (0, 1):
        among, asking = (np.ascontiguousarray(points[:, half::2]) for points in (known, cells))
        found = _near(_tiled(among), asking, _K + skip).indices[:, skip:]
        predicted, actual = known[:, 1 - half :: 2][found].mean(axis=1, dtype=np.float64), cells[:, 1 - half :: 2]
        predicted, actual = predicted - predicted.mean(axis=0), actual - actual.mean(axis=0, dtype=np.float64)
        norms = np.linalg.norm(predicted, axis=0) * np.linalg.norm(actual, axis=0)
        correlations[1 - half :: 2] = (predicted * actual).sum(axis=0) / np.maximum(norms, 1e-300)
    return correlations
