"""Positions on a fixed map from a point's neighbours in the reference. Each point is placed on its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sclayout.core import options
from sclayout.core.alpha_decay import alpha_decay
from sclayout.core.neighbors.frame import ANGULAR_METRICS, FAST_METRICS
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.scan import squared_distance
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.lanes import LANES, load, store, zeros
from sclayout.core.runtime.tiles import aligned_zeros, tile_count
from sclayout.core.runtime.workers import SERIAL, Workers, slices

# Neighbours found for every point; labels and novelty use the same list.
LISTED = 30
_DEFAULTS = {"mode": (15, 1.0), "knn": (5, 40.0), "nystrom": (5, 40.0)}
_NEGLIGIBLE = 1e-7
# Map kernels, in units of `FixedMap.width`: agreement is judged widely, and the last step stays near its start.
_AGREEMENT_WIDTH, _STEP_WIDTH = 1.3, 0.6
# These three make placed cells fill the map as the reference's do. A neighbour near the middle of the others is near
# everything, so this share of its squared distance from that middle comes off its squared distance to the point.
_HUB_DISCOUNT = 0.5
# Powers of a neighbour's own weight, and of the room around it on the map, in its claim to be the start.
_OWN_WEIGHT_POWER, _ROOM_POWER = 0.35, 1.15
_ROOM_NEIGHBORS = 15
# The step goes this share of the way to the other neighbours, weighed to this power. Cells with one start then part.
_STEP_SHARE, _STEP_POWER = 0.35, 10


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
    """The reference's positions, the distance within which they count as one place, and each cell's claim by room."""

    positions: np.ndarray
    width: float
    room_claims: np.ndarray

    @classmethod
    def measure(cls, positions: np.ndarray, workers: Workers) -> "FixedMap":
        """Room is the distance to a cell's 15th neighbour on the map, and the width 1.3 times its median, copies aside.

        Strays and copies count as nearly usual.
        """
        positions = np.array(positions, np.float64, order="C")
        search = Search(positions, "euclidean", _ROOM_NEIGHBORS, 0, workers, for_layout=True)
        distances = search.others(_ROOM_NEIGHBORS, workers).distances
        room = np.where(np.isfinite(distances), distances, 0).max(axis=1, initial=0)
        typical = np.median(room[room > 0]) if room.any() else 1e-3 * search.points.std(axis=0).max() or 1.0
        width = 1.3 * float(typical)
        return cls(positions, width * search.frame.unit, np.clip(room / width, 0.25, 2) ** _ROOM_POWER)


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
        return at_modes(fixed, search, neighbors, placement, allowed)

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


def at_modes(
    fixed: FixedMap, search: Search | None, neighbors: Neighbors, placement: Placement, allowed: np.ndarray | None
) -> np.ndarray:
    """The method `"mode"`. Without the `search` it goes by the neighbours' distances alone."""
    weights, indices = _mode_weights(search, neighbors, placement, allowed), np.ascontiguousarray(neighbors.indices)
    placed, places = np.empty((len(indices), fixed.positions.shape[1])), LANES * tile_count(weights.shape[1])
    scratch = aligned_zeros(placed.shape[1], places), aligned_zeros(3, places)
    _seek_modes(fixed.positions, fixed.room_claims, indices, weights, fixed.width, placed, *scratch)
    return placed.astype(np.float32)


def graded_weights(distances: np.ndarray, decay: float) -> np.ndarray:
    """The kernel on distances beyond the nearest, with their range as bandwidth.

    In many dimensions all neighbours are almost equally far, and the plain distances would weigh them alike.
    """
    gaps = distances - distances.min(axis=1, keepdims=True)
    return alpha_decay(gaps, np.where(np.isfinite(gaps), gaps, 0).max(axis=1), decay)


def _mode_weights(
    search: Search | None, neighbors: Neighbors, placement: Placement, allowed: np.ndarray | None
) -> np.ndarray:
    distances, metric = neighbors.distances, None if search is None else search.frame.metric
    nearest_few = distances[:, : placement.knn]
    squared = 2 * nearest_few if metric in ANGULAR_METRICS else nearest_few**2
    if search is not None and metric in FAST_METRICS:
        off_centre, middle = np.zeros_like(squared), np.empty((1, search.points.shape[1]), np.float32)
        _squares_from_middle(search.points, np.ascontiguousarray(neighbors.indices), off_centre, middle)
        squared -= np.float32(_HUB_DISCOUNT) * off_centre
    weights = np.zeros(distances.shape, np.float32)
    weights[:, : placement.knn] = graded_weights(squared, placement.decay) + 1e-30
    weights[distances <= 1e-3 * nearest_few[:, -1:]] = 1e9  # a reference cell lands on itself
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
def _squares_from_middle(points: np.ndarray, indices: np.ndarray, squares: np.ndarray, middle: np.ndarray) -> None:
    """For each row, its first neighbours' squared distances from the mean of all its neighbours."""
    share, columns = np.float32(1 / indices.shape[1]), points.shape[1]
    for row in range(len(indices)):
        for first in range(0, columns if columns >= LANES else 0, LANES):
            at, total = min(first, columns - LANES), zeros((0,))
            for place in range(indices.shape[1]):
                total = total + load(points, max(indices[row, place], 0) * columns + at)
            store(middle, at, total * share)
        for axis in range(columns if columns < LANES else 0):
            middle[0, axis] = 0
            for place in range(indices.shape[1]):
                middle[0, axis] += share * points[indices[row, place], axis]
        for place in range(squares.shape[1]):
            squares[row, place] = squared_distance(points, max(indices[row, place], 0), middle, 0)


@kernel
def _seek_modes(
    positions: np.ndarray,
    room_claims: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    width: float,
    placed: np.ndarray,
    offsets: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Start on the neighbour with the largest claim x weight around it on the map, then step towards the others.

    The kernel is Cauchy's. The step uses its square, the gradient's weight, so that far clusters do not drag.
    Mean-shift steps would gather the cells in clumps. `offsets` are from the nearest neighbour, in widths.
    """
    claims, support, closeness, per_width = scratch[0], scratch[1], scratch[2], 1 / width
    for row in range(len(indices)):
        count, own, cells = 0, weights[row], indices[row]
        for column in range(len(cells)):
            if own[column] > 0:
                for axis in range(len(offsets)):
                    offsets[axis, count] = (positions[cells[column], axis] - positions[cells[0], axis]) * per_width
                own[count], claims[count] = (
                    own[column],
                    own[column] ** np.float32(_OWN_WEIGHT_POWER) * room_claims[cells[column]],
                )
                count += 1
        for first in range(0, count, LANES):
            total = zeros((0,))
            for other in range(count):
                total = total + _closeness(offsets, first, other, _AGREEMENT_WIDTH**-2) * own[other]
            store(support, first, total)
        best, start = -1.0, 0
        for candidate in range(count):
            claim = np.float64(support[candidate]) * claims[candidate]
            if claim > best * (1 + 1e-5):  # so that rounding cannot break a tie
                best, start = claim, candidate
        for first in range(0, count, LANES):
            store(closeness, first, _closeness(offsets, first, start, _STEP_WIDTH**-2))
        for axis in range(len(offsets)):
            step, mass = 0.0, 1e-300
            for other in range(count):
                pull = np.float64(own[other]) ** _STEP_POWER * np.float64(closeness[other]) ** 2
                pull *= other != start or pull > 1  # a reference cell stays on itself
                step, mass = step + pull * (offsets[axis, other] - offsets[axis, start]), mass + pull
            placed[row, axis] = positions[cells[0], axis] + (offsets[axis, start] + _STEP_SHARE * step / mass) * width


@inlined
def _closeness(offsets: np.ndarray, first: int, other: int, sharpness: float) -> Any:
    """That of the 16 neighbours from `first` to the `other`."""
    squared = zeros((0,))
    for axis in range(len(offsets)):
        gap = load(offsets, axis * offsets.shape[1] + first) - offsets[axis, other]
        squared = squared + gap * gap
    return 1 / (1 + squared * sharpness)
