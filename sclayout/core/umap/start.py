"""Where each group of cells would lie by its large-scale position alone. That is the start, and a weak pull."""

from typing import NamedTuple

import numpy as np

from sclayout.core.graph.paths import PIVOTS, path_scores
from sclayout.core.graph.source import Cells
from sclayout.core.matrices import Matrix, spaced_rows
from sclayout.core.mds import smacof
from sclayout.core.neighbors.kmeans import group_means
from sclayout.core.pca import narrowed, principal_scores, rein_in, robust_scores
from sclayout.core.runtime.workers import SERIAL
from sclayout.core.umap.levels import Level, averaged_upwards, handed_down
from sclayout.core.umap.pins import Pins

NAMED_STARTS = ("auto", "pca", "spectral", "random")
# About the radius at which the cells settle. The optimiser is slow to change a whole map's size.
RADIUS = 20
_SAMPLE = 8000
# Only a graph in thousands of pieces has more groups than this at its top. Their PCA then has to do.
_MOST_SCALED = 1000
_SCALING_STEPS = 30
# Enough for a walk to cross the longest cluster, at a few hundred groups.
_WALK_STEPS = 10_000
# In the spectral start, this share of each group's mass is tied to all others, so that islands keep their shape.
_LOOSE_TIES = 0.01


class Start(NamedTuple):
    """The top level's positions, perhaps with a spare axis, and each level's anchors."""

    first: np.ndarray
    anchors: list[np.ndarray]


def free_start(
    levels: list[Level],
    init: str | np.ndarray,
    points: Matrix | None,
    cells: Cells,
    count: int,
    rng: np.random.Generator,
) -> Start:
    """A named start, or a map with `count` axes."""
    top, spare = levels[-1].graph, _spare_axes(count)
    if isinstance(init, np.ndarray):
        anchors = averaged_upwards(levels, rein_in(init[cells.rows]))
        return Start(RADIUS * np.pad(anchors[-1], [(0, 0), (0, spare)]), anchors)
    if init == "random":  # it must not hold the map to its noise
        first = rein_in(rng.standard_normal((top.shape[0], count + spare), np.float32))
        return Start(RADIUS * first, handed_down(levels, np.zeros((len(first), count), np.float32)))
    nodes = np.arange(top.shape[0])
    if init == "spectral" and len(nodes) <= _MOST_SCALED:
        first = _eigenmap(levels[-1], count + spare)
    elif points is None:
        paths = path_scores(top, rng.permutation(nodes)[:PIVOTS], PIVOTS)
        first = rein_in(from_groups(paths, nodes, levels[-1], count, spare))
    elif init == "pca":
        first = averaged_upwards(levels, rein_in(robust_scores(points, count + spare)[cells.rows]))[-1]
    else:
        first = rein_in(from_groups(points, _top_groups(levels, cells), levels[-1], count, spare))
    return Start(RADIUS * first, handed_down(levels, first[:, :count]))


def pinned_start(levels: list[Level], pins: Pins, points: Matrix | None, cells: Cells) -> Start:
    """Free groups start among the pinned ones that they are linked to, or else like."""
    means = None
    if points is not None:
        sample, group = _sampled(points, _top_groups(levels, cells))
        means = group_means(sample, group, len(levels[-1].mass))
    first = pins.top_start(levels[-1], means)
    anchors = [
        np.where(known[:, None], given, inherited)
        for known, given, inherited in zip(pins.known, pins.positions, handed_down(levels, first), strict=True)
    ]
    return Start(np.pad(first, [(0, 0), (0, _spare_axes(first.shape[1]))]), anchors)


def from_groups(points: Matrix, group: np.ndarray, top: Level, count: int, spare: int) -> np.ndarray:
    """Metric MDS of the top level's groups on `count` axes, followed by `spare` further principal components.

    The target for two groups is their cells' mean squared distance, |m - m'|^2 + v + v'. Unlike a PCA, this parts
    groups that differ only on later axes. Squares suit a map, as distances in many dimensions are all much alike.
    Groups that the graph hardly joins get the mean target on top, or two long clusters could start across each other.
    """
    groups = len(top.mass)
    sample, group = _sampled(points, group)
    means = group_means(sample, group, groups)
    if groups > _MOST_SCALED:
        return principal_scores(means, count + spare)
    squares = group_means(np.einsum("ij,ij->i", sample, sample), group, groups)
    half_mean_target = max(squares.mean() - np.square(means.mean(axis=0)).sum(), 0)
    joined = np.hstack([means, _reach(top) * np.sqrt(half_mean_target)], dtype=np.float32)
    targets = np.maximum(squares[:, None] + squares + 2 * half_mean_target - 2 * joined @ joined.T, 0)
    np.fill_diagonal(targets, 0)
    scores = principal_scores(joined, count + spare)
    scores[:, :count] = smacof(targets, scores[:, :count], _SCALING_STEPS, 1e-4, SERIAL)[0]
    return scores


def _spare_axes(count: int) -> int:
    return int(count < 3)  # in three dimensions, nothing is in another's way


def _top_groups(levels: list[Level], cells: Cells) -> np.ndarray:
    return handed_down(levels, np.arange(len(levels[-1].mass)))[0][cells.stand_ins]


def _sampled(points: Matrix, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the points, of every group, and their groups."""
    one_of_each = np.empty(group.max() + 1, np.intp)
    one_of_each[group] = np.arange(len(group))
    taken = np.zeros(len(group), bool)
    taken[one_of_each] = taken[spaced_rows(len(group), _SAMPLE)] = True
    rows = np.flatnonzero(taken)
    return rein_in(narrowed(points[rows])), group[rows]


def _eigenmap(top: Level, count: int) -> np.ndarray:
    """The slowest solutions of L x = lambda M x, less the constant one."""
    weights, mass = top.graph.toarray().astype(np.float64), top.mass.astype(np.float64)
    weights = (weights + weights.T) / 2 + _LOOSE_TIES * np.outer(mass, mass) / mass.sum()
    laplacian = (np.diag(weights.sum(axis=1)) - weights) / np.sqrt(np.outer(mass, mass))
    modes = (np.linalg.eigh(laplacian)[1] / np.sqrt(mass)[:, None])[:, 1 : count + 1]
    return rein_in(np.pad(modes, [(0, 0), (0, count - modes.shape[1])]).astype(np.float32))


def _reach(top: Level) -> np.ndarray:
    """Where long walks from each group end: rows of (M + steps L)^-1 M^1/2, at unit length.

    M holds the masses, and L is the Laplacian. Two rows are equal within a cluster, and at right
    angles where no path joins them.
    """
    weights = top.graph.toarray().astype(np.float64)
    weights = (weights + weights.T) * (_WALK_STEPS / 2)
    ends = np.linalg.inv(np.diag(top.mass + weights.sum(axis=1)) - weights) * np.sqrt(top.mass)
    return ends / np.linalg.norm(ends, axis=1, keepdims=True)
