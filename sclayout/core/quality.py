"""How faithful a map is to the points that it shows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sclayout.core import options
from sclayout.core.matrices import as_dense, mid_ranks
from sclayout.core.neighbors.clusters import TiledClusters
from sclayout.core.neighbors.frame import FAST_METRICS
from sclayout.core.neighbors.matching import nearest
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.workers import Workers, start_workers

_EXACT_UP_TO = 10_000
_WITNESSES = 512
_RECALL_CELLS = 3000
_PAIRS = 100_000
# Emptiness is judged as in a plot of this many cells, so that it means the same for any number of them.
_PLOTTED_CELLS = 3000
_STOPS = np.linspace(0.1, 0.9, 5, dtype=np.float32)


@dataclass(frozen=True)
class Quality:
    """Scores of a map. But for `torn`, higher is better and 1 is perfect.

    Attributes
    ----------
    recall
        The share of a cell's true neighbours that are its neighbours on the map.
    trustworthiness
        Venna and Kaski's score: it falls as map neighbours rank farther away in the data.
    shape
        The Spearman correlation of random pairs' distances in the data and on the map.
    per_cell
        Each cell's own trustworthiness. A cell dropped among strangers scores about 0.5 or less.
    continuity
        The mirror of trustworthiness: it falls as true neighbours rank farther away on the map.
    per_cell_continuity
        Each cell's own continuity. It is lowest along a cut, and where one cluster is laid across another.
    torn
        The share of true neighbour pairs that have empty map between them. Lower is better.
    torn_pairs
        Those pairs, as rows of two cell numbers. Above 10,000 cells, both come from 10,000 cells' neighbours.
    """

    recall: float
    trustworthiness: float
    shape: float
    per_cell: np.ndarray
    continuity: float
    per_cell_continuity: np.ndarray
    torn: float
    torn_pairs: np.ndarray


def layout_scores(
    points: Any,
    positions: Any,
    *,
    n_neighbors: int = 15,
    metric: str = "euclidean",
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
) -> Quality:
    """Score a map.

    Ranks are exact up to 10,000 cells. Above that, each is estimated from the cell's distances to 512
    random cells, recall from 3,000 cells, and tears from 10,000.

    Parameters
    ----------
    points, positions
        The cells in the data's space and on the map.
    n_neighbors
        The size of a neighbourhood, not counting the cell itself. It is lowered to under half the cells.
    metric
        The distance between points: `"euclidean"`, `"cosine"` or `"correlation"`.
    random_state
        The seed of the samples.
    n_jobs
        The number of threads. By default, all the cores that the process may use.

    Examples
    --------
    >>> points = np.random.default_rng(0).normal(size=(300, 2))
    >>> layout_scores(points, 5 * points).recall
    1.0
    """
    k, metric = options.integer("n_neighbors", n_neighbors, 1, 1000), options.choice("metric", metric, FAST_METRICS)
    rng = np.random.default_rng(seed := options.seed(random_state))
    points, positions = as_dense(points, "points"), as_dense(positions, "positions")
    count = len(points)
    if len(positions) != count:
        raise ValueError(f"positions has {len(positions)} rows and points has {count}.")
    if count < 3:
        ones = np.ones(count, np.float32)
        return Quality(1.0, 1.0, 1.0, ones, 1.0, ones.copy(), 0.0, np.empty((0, 2), np.intp))
    k = min(k, (count - 1) // 2)
    with start_workers(n_jobs) as workers:
        in_data = Search(points, metric, k, seed, workers)
        on_map = Search(positions, "euclidean", k, seed, workers)
        points, positions = in_data.points, on_map.points
        true, drawn = in_data.others(k, workers).indices, on_map.others(k, workers).indices
        trust = 1 - 2 * _excess_ranks(points, drawn, rng, workers) / (2 * count - 3 * k - 1)
        continuity = 1 - 2 * _excess_ranks(positions, true, rng, workers) / (2 * count - 3 * k - 1)
        cells = rng.permutation(count)[:_EXACT_UP_TO]
        torn_pairs = _torn_pairs(positions, np.c_[np.repeat(cells, k), true[cells].ravel()], rng, workers)
        probed = cells if count <= _EXACT_UP_TO else cells[:_RECALL_CELLS]
        exact = nearest(points, points[probed], k + 1, workers, label="Scoring").indices
    rows = (np.arange(len(probed)) * count)[:, None]
    pairs = np.array_split(rng.integers(count, size=(2, _PAIRS)), 50, axis=1)
    lengths = (np.concatenate([np.linalg.norm(x[i] - x[j], axis=1) for i, j in pairs]) for x in (points, positions))
    return Quality(
        recall=float(np.isin(drawn[probed] + rows, exact + rows).mean()),
        trustworthiness=float(trust.mean()),
        shape=rank_correlation(*lengths),
        per_cell=trust.clip(0, 1).astype(np.float32),
        continuity=float(continuity.mean()),
        per_cell_continuity=continuity.clip(0, 1).astype(np.float32),
        torn=len(torn_pairs) / (len(cells) * k),
        torn_pairs=torn_pairs,
    )


def _torn_pairs(positions: np.ndarray, pairs: np.ndarray, rng: np.random.Generator, workers: Workers) -> np.ndarray:
    """The pairs whose line has a stop with no cell near it.

    Near is 1.5 times the distance within which nine in ten plotted cells have three others.
    """
    plotted = np.unique(positions[rng.permutation(len(positions))[:_PLOTTED_CELLS]], axis=0)
    near_squared = 1.5**2 * np.quantile(nearest(plotted, plotted, min(4, len(plotted)), workers).distances[:, -1], 0.9)
    lines = positions[pairs[:, 1]] - positions[pairs[:, 0]]
    long = np.einsum("ij,ij->i", lines, lines) > 4 * near_squared  # on a shorter line, every stop is near an end
    pairs, lines = pairs[long], lines[long]
    stops = (positions[pairs[:, :1]] + lines[:, None] * _STOPS[:, None]).reshape(-1, positions.shape[1])
    empty = nearest(plotted, stops, 1, workers).distances > near_squared
    return pairs[empty.reshape(-1, len(_STOPS)).any(axis=1)]


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's correlation; 0 where either side is constant."""
    ranks = np.array([mid_ranks(first), mid_ranks(second)])
    return float(np.corrcoef(ranks)[0, 1]) if ranks.size and np.ptp(ranks, axis=1).all() else 0.0


def _excess_ranks(points: np.ndarray, neighbors: np.ndarray, rng: np.random.Generator, workers: Workers) -> np.ndarray:
    """Each cell's mean of max(rank - k, 0) over its `neighbors`, with ranks in `points` counted among witness cells."""
    count, k = neighbors.shape
    exact = count <= _EXACT_UP_TO
    # Several panels of witnesses take turns, so that no one panel's luck biases the overall score.
    panels = [np.arange(count)] if exact else [rng.choice(count, _WITNESSES, replace=False) for _ in range(64)]
    tiled = [TiledClusters.whole(points[panel], None, workers) for panel in panels]
    excess, size = np.empty(count), 128 if exact else 512

    def score(rows: slice) -> None:
        turn = rows.start // size % len(panels)
        to_witnesses = tiled[turn].to_all(points[rows]).distances
        if exact:
            to_neighbors = np.take_along_axis(to_witnesses, neighbors[rows], axis=1)
        else:
            gaps = points[neighbors[rows]] - points[rows, None]
            to_neighbors = np.einsum("ijk,ijk->ij", gaps, gaps)
        nearer = np.empty(to_neighbors.shape, np.int32)
        _count_nearer(to_witnesses, to_neighbors, nearer)  # the cell itself counts, so the nearest has rank 1
        excess[rows] = np.maximum(nearer * (count / len(panels[turn])) - k, 0).mean(axis=1)

    workers.over(score, count, size, "Scoring")
    return excess


@kernel
def _count_nearer(to_witnesses: np.ndarray, to_neighbors: np.ndarray, nearer: np.ndarray) -> None:
    for row in range(len(nearer)):
        for column in range(nearer.shape[1]):
            limit, total = to_neighbors[row, column], np.int32(0)
            for witness in range(to_witnesses.shape[1]):
                total = np.int32(total + (to_witnesses[row, witness] < limit))
            nearer[row, column] = total
