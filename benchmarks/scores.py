"""Scores that need the truth: labels, noise-free positions, or an exact search."""

import numpy as np
from scipy import stats
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from sclayout.core import layout_scores

K = 15


def map_scores(points: np.ndarray, positions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """What `tl.layout_quality` reports, and the accuracy of a vote among neighbours on the map."""
    quality, cells = layout_scores(points, positions), np.random.default_rng(0).permutation(len(points))[:20_000]
    label = np.mean(_vote(labels[nearest(positions, positions[cells], K + 1)[:, 1:]]) == labels[cells])
    return {"recall": quality.recall, "trust": quality.trustworthiness, "shape": quality.shape, "label": label}


def placement_scores(reference: tuple, query: tuple) -> dict[str, float]:
    """Each side is (points, positions, labels). Adrift cells lie in emptier space than 99% of the reference."""
    index = NearestNeighbors(n_neighbors=K).fit(reference[1])
    gaps, on_map = index.kneighbors(query[1])
    return {
        "recall": overlap(nearest(reference[0], query[0], K), on_map),
        "label": np.mean(_vote(reference[2][on_map]) == query[2]),
        "adrift": np.mean(gaps[:, -1] > np.quantile(index.kneighbors()[0][:, -1], 0.99)),
    }


def search_recall(points: np.ndarray, found: np.ndarray) -> float:
    """The share of 2,000 cells' true neighbours that are in `found`, which lists other cells only."""
    cells = np.random.default_rng(0).permutation(len(points))[:2000]
    return overlap(nearest(points, points[cells], found.shape[1] + 1)[:, 1:], found[cells])


def demap(truth: np.ndarray, positions: np.ndarray) -> float:
    """DEMaP: the Spearman correlation of map distances with geodesics among the noise-free cells."""
    sources = np.random.default_rng(0).permutation(len(truth))[:300]
    paths = dijkstra(kneighbors_graph(truth, 30, mode="distance"), directed=False, indices=sources)
    return stats.spearmanr(paths[np.isfinite(paths)], cdist(positions[sources], positions)[np.isfinite(paths)])[0]


def calibration_error(correct: np.ndarray, confidence: np.ndarray) -> float:
    """The expected calibration error, over ten bins of confidence."""
    bins = np.minimum((10 * np.asarray(confidence)).astype(int), 9)
    return np.abs(np.bincount(bins, np.asarray(correct, float) - confidence)).sum() / len(bins)


def nearest(points: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    """The exact neighbours, by scikit-learn."""
    return NearestNeighbors(n_neighbors=k).fit(points).kneighbors(queries, return_distance=False)


def overlap(true: np.ndarray, found: np.ndarray) -> float:
    """The share of `true` that is in the same row of `found`."""
    return (true[:, :, None] == found[:, None, :]).any(axis=2).mean()


def _vote(labels: np.ndarray) -> np.ndarray:
    return stats.mode(labels, axis=1).mode
