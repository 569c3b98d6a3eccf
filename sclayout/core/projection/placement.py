"""Positions on a fixed map from a point's neighbours in the reference. Each point is placed on its own."""

from dataclasses import dataclass

import numpy as np

from sclayout.core import options
from sclayout.core.alpha_decay import alpha_decay
from sclayout.core.matrices import spaced_rows
from sclayout.core.neighbors.clusters import Neighbors, nearest
from sclayout.core.neighbors.frame import Frame
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.workers import SERIAL, Workers, slices

# Neighbours found for every point; labels and novelty use the same list.
LISTED = 30
_DEFAULTS = {"mode": (15, 1.0), "knn": (5, 40.0), "nystrom": (5, 40.0)}
_NEGLIGIBLE = 1e-7
_SHIFTS = 4
# The start is chosen under a wider kernel than the steps use: agreement first, then precision.
_START_WIDENING = 1.7


@dataclass(frozen=True)
class Placement:
    """A method and its kernel."""

    method: str
    knn: int
    decay: float

    @classmethod
    def checked(cls, method: str, knn: int | None, decay: float | None) -> "Placement":
        """Check the options, and fill in the method's defaults."""
        usual_knn, usual_decay = _DEFAULTS[options.choice("method", method, _DEFAULTS)]
        knn = usual_knn if knn is None else options.integer("knn", knn, 1, 1000)
        return cls(method, knn, usual_decay if decay is None else options.positive("decay", decay))

    @property
    def listed(self) -> int:
        """How many neighbours to find."""
        return max(LISTED, self.knn + 2)


@dataclass(frozen=True)
class FixedMap:
    """The reference's positions, and the distance on the map within which they count as one place."""

    positions: np.ndarray
    width: float

    @classmethod
    def measure(cls, positions: np.ndarray, workers: Workers) -> "FixedMap":
        """The width is 1.3 times the median distance to a cell's 15th neighbour on the map, copies aside."""
        positions = np.array(positions, np.float64, order="C")
        frame = Frame.fit(positions, "euclidean")
        points = frame.coordinates(positions)
        squared = nearest(points, points[spaced_rows(len(points), 500)], min(16, len(points)), workers).distances[:, -1]
        typical = np.sqrt(np.median(squared[squared > 0])) if squared.any() else 1e-3 * points.std(axis=0).max() or 1.0
        return cls(positions, 1.3 * float(typical) * frame.unit)


def place(
    fixed: FixedMap,
    search: Search,
    points: np.ndarray,
    neighbors: Neighbors,
    placement: Placement,
    allowed: np.ndarray | None = None,
) -> np.ndarray:
    """Place `points`, given their `placement.listed` neighbours. `"mode"` uses only the `allowed` ones."""
    if placement.method == "mode":
        weights = _mode_weights(neighbors.distances, placement, allowed)
        placed = np.empty((len(points), fixed.positions.shape[1]))
        scratch = np.empty((weights.shape[1] + 2, placed.shape[1]))
        _seek_modes(fixed.positions, np.ascontiguousarray(neighbors.indices), weights, fixed.width, placed, scratch)
        return placed.astype(np.float32)

    bandwidth = neighbors.distances[:, : placement.knn][:, -1]
    weights = alpha_decay(neighbors.distances, bandwidth, placement.decay)
    if placement.method == "knn":
        # A point that ties with the last of the `knn` counts too, so that the order of rows cannot matter.
        return _weighted_mean(fixed, neighbors, weights * (neighbors.distances <= bandwidth[:, None] * (1 + 1e-5)))

    placed = _weighted_mean(fixed, neighbors, weights)
    cut_short = np.flatnonzero((weights[:, -1] > _NEGLIGIBLE) & (weights.shape[1] < search.count))
    if len(cut_short) and search.count > 8192:
        wider = search.query(points[cut_short], 8 * placement.listed, SERIAL)
        weights = alpha_decay(wider.distances, bandwidth[cut_short], placement.decay)
        placed[cut_short] = _weighted_mean(fixed, wider, weights)
        # Under a steep kernel, what lies beyond so many neighbours is only a far outlier's tail.
        cut_short = cut_short[(weights[:, -1] > _NEGLIGIBLE) & (placement.decay < 20)]
    for part in slices(len(cut_short), max(1, (1 << 19) // search.count)) if len(cut_short) else []:
        rows = cut_short[part]
        everyone = search.to_all(points[rows])
        placed[rows] = _weighted_mean(
            fixed, everyone, alpha_decay(everyone.distances, bandwidth[rows], placement.decay)
        )
    return placed


def graded_weights(distances: np.ndarray, decay: float) -> np.ndarray:
    """The kernel on distances beyond the nearest, with their range as bandwidth.

    In many dimensions all neighbours are almost equally far, and the plain distances would weigh them alike.
    """
    gaps = distances - distances[:, :1]
    return alpha_decay(gaps, np.where(np.isfinite(gaps), gaps, 0).max(axis=1), decay)


def _mode_weights(distances: np.ndarray, placement: Placement, allowed: np.ndarray | None) -> np.ndarray:
    weights = np.zeros(distances.shape)
    nearest_few = distances[:, : placement.knn]
    weights[:, : placement.knn] = graded_weights(nearest_few, placement.decay) + 1e-30
    weights[distances <= 1e-3 * nearest_few[:, -1:]] *= 1e9  # a reference cell lands on itself
    if allowed is None:
        return weights
    weights *= allowed
    return np.where(weights.any(axis=1, keepdims=True), weights, allowed)


def _weighted_mean(fixed: FixedMap, neighbors: Neighbors, weights: np.ndarray) -> np.ndarray:
    weights = weights.astype(np.float64)
    total = weights.sum(axis=1)
    means = [(weights * axis[neighbors.indices]).sum(axis=1) / total for axis in fixed.positions.T]
    return np.stack(means, axis=1).astype(np.float32)


@kernel
def _seek_modes(
    positions: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    width: float,
    placed: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Start on the neighbour with the most weight around it on the map, then take mean-shift steps.

    The kernel is Cauchy's. Steps use its square, the gradient's weight, so that far clusters do not drag.
    """
    axes, here, total = positions.shape[1], len(scratch) - 2, len(scratch) - 1
    for row in range(len(indices)):
        count = 0
        for column in range(indices.shape[1]):
            if weights[row, column] > 0:
                for axis in range(axes):
                    scratch[count, axis] = positions[indices[row, column], axis] / width
                weights[row, count] = weights[row, column]
                count += 1
        densest, start = -1.0, 0
        for candidate in range(count):
            density = 0.0
            for other in range(count):
                density += weights[row, other] * _closeness(scratch, candidate, other, _START_WIDENING**-2)
            if density > densest * (1 + 1e-6):  # so that rounding cannot break a tie
                densest, start = density, candidate
        for axis in range(axes):
            scratch[here, axis] = scratch[start, axis]
        for _ in range(_SHIFTS):
            mass = 0.0
            for axis in range(axes):
                scratch[total, axis] = 0.0
            for other in range(count):
                weight = weights[row, other] * _closeness(scratch, here, other, 1.0) ** 2
                mass += weight
                for axis in range(axes):
                    scratch[total, axis] += weight * scratch[other, axis]
            for axis in range(axes):
                scratch[here, axis] = scratch[total, axis] / mass
        for axis in range(axes):
            placed[row, axis] = scratch[here, axis] * width


@inlined
def _closeness(points: np.ndarray, first: int, second: int, sharpness: float) -> float:
    squared = 0.0
    for axis in range(points.shape[1]):
        squared += (points[first, axis] - points[second, axis]) ** 2
    return 1 / (1 + sharpness * squared)
