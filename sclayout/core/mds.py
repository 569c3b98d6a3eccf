"""Metric multidimensional scaling by SMACOF."""

from typing import Any

import numpy as np

from sclayout.core.neighbors.scan import squared_distance
from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.lanes import LANES, broadcast, if_below, load, sqrt, store, sum_lanes, sum_rows, zeros
from sclayout.core.runtime.tiles import aligned_zeros, tile, tile_count, untile
from sclayout.core.runtime.workers import Workers, progress

_PAIRS_IN_A_PIECE, _MOST_PIECES = 100_000, 16
# A tie is slack up to this multiple of its target. Beyond, it pulls this hard against all of a point's other pairs.
_SLACK, _TIE_STIFFNESS = 1.5, 1.0


def smacof(
    targets: np.ndarray,
    start: np.ndarray,
    most_steps: int,
    tolerance: float,
    workers: Workers,
    ties: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """Return positions that fit the symmetric `targets`, and Kruskal's stress: sqrt(sum (d - D)^2 / sum D^2).

    Each step is the Guttman transform, taken from a point that momentum has carried ahead. The momentum
    is dropped when the stress rises. Steps end when the squared stress falls by less than `tolerance` of itself.

    `ties` are pairs, one a row, that must not be torn apart: plain stress gains by cutting a line where another
    crosses it. Each adds a penalty once it is stretched well beyond its target.
    """
    count, axes = len(start), tuple(range(start.shape[1]))
    targets = np.ascontiguousarray(targets, np.float32)
    total = float(np.einsum("ij,ij->i", targets, targets).sum(dtype=np.float64))
    if total == 0:
        return np.zeros_like(start, np.float32), 0.0
    # A row meets the points before it, so these bounds give each piece as many pairs.
    pieces = int(np.clip(count**2 // (2 * _PAIRS_IN_A_PIECE), 1, _MOST_PIECES))
    bounds = np.rint(count * np.sqrt(np.linspace(0, 1, pieces + 1))).astype(np.int64)
    sums, errors = aligned_zeros(pieces, tile_count(count), len(axes), LANES), np.zeros(pieces)

    def transform(positions: np.ndarray) -> tuple[np.ndarray, float]:
        arrays = targets, positions, tile(positions), sums, errors, axes

        def add_pieces(part: slice) -> None:
            _guttman_transform(part.start, part.stop, bounds, aligned_zeros(len(axes), LANES), *arrays)

        workers.over(add_pieces, pieces, -(-pieces // workers.count))
        return untile(sums.sum(axis=0), count) / np.float32(count), 2 * float(errors.sum()) / total

    def step(positions: np.ndarray) -> tuple[np.ndarray, float]:
        following, stress = transform(positions)
        if ties is None:
            return following, stress
        pulls, stiffness = np.zeros_like(following), np.ones((count, 1), np.float32)
        penalty = _pull_ties(ties, lengths, positions, pulls, stiffness)
        return positions + (following - positions + pulls) / stiffness, stress + 2 * count * penalty / total

    lengths = None if ties is None else np.float32(_SLACK) * targets[ties[:, 0], ties[:, 1]]
    current = ahead = np.ascontiguousarray(start, np.float32)
    last, run = np.inf, 0
    for _ in progress(range(most_steps), most_steps, "Scaling"):
        following, stress = step(ahead)
        if stress > last and run > 1:
            ahead, run, last = current, 0, np.inf
            continue
        ahead = following + np.float32(run / (run + 3)) * (following - current)
        current, run = following, run + 1
        if run > 3 and last - stress <= tolerance * stress:
            break
        last = stress
    return current, float(np.sqrt(transform(current)[1]))


@kernel
def _pull_ties(
    ties: np.ndarray, lengths: np.ndarray, positions: np.ndarray, pulls: np.ndarray, stiffness: np.ndarray
) -> float:
    """Add each taut tie's pull, and a bound on its curvature, at both ends. Returns the sum of w (d - length)^2."""
    penalty = 0.0
    for tie in range(len(ties)):
        first, second = ties[tie, 0], ties[tie, 1]
        squared = squared_distance(positions, first, positions, second)
        if squared <= lengths[tie] ** 2:
            continue
        distance = np.sqrt(squared)
        penalty += _TIE_STIFFNESS * (distance - lengths[tie]) ** 2
        for axis in range(positions.shape[1]):
            pull = _TIE_STIFFNESS * (1 - lengths[tie] / distance) * (positions[second, axis] - positions[first, axis])
            pulls[first, axis] += pull
            pulls[second, axis] -= pull
        stiffness[first, 0] += 2 * _TIE_STIFFNESS
        stiffness[second, 0] += 2 * _TIE_STIFFNESS
    return penalty


@kernel
def _guttman_transform(
    first: int,
    last: int,
    bounds: np.ndarray,
    scratch: np.ndarray,
    targets: np.ndarray,
    positions: np.ndarray,
    tiles: np.ndarray,
    sums: np.ndarray,
    errors: np.ndarray,
    axes: tuple[int, ...],
) -> None:
    """By piece: each point's sum of D_ij (y_i - y_j) / |y_i - y_j|, and the squared error. A pair counts once."""
    count, width = len(positions), len(axes)
    for piece in range(first, last):
        own_sums, errors[piece] = sums[piece], 0
        for at in range(len(own_sums)):
            store(own_sums, at * width * LANES, zeros(axes))
        for row in range(bounds[piece], bounds[piece + 1]):
            own, whole = broadcast(positions, row * width, axes), row // LANES
            total, error = zeros(axes), zeros((0,))
            for at in range(whole):
                gap = own - load(tiles, at * width * LANES, axes)
                push, miss = _pair(gap, load(targets, row * count + at * LANES))
                store(own_sums, at * width * LANES, load(own_sums, at * width * LANES, axes) - push)
                total, error = total + push, error + miss * miss
            for lane in range(LANES):  # in the row's own tile, the points from it on count as lying on it
                scratch[0, lane] = targets[row, whole * LANES + lane] if whole * LANES + lane < row else -1
            target = load(scratch, 0)
            gap = if_below(target, 0, 0, own - load(tiles, whole * width * LANES, axes))
            push, miss = _pair(gap, if_below(target, 0, 0, target))
            store(own_sums, whole * width * LANES, load(own_sums, whole * width * LANES, axes) - push)
            store(scratch, 0, total + push)
            for axis in range(width):
                own_sums[whole, axis, row % LANES] += sum_lanes(load(scratch, axis * LANES))
            errors[piece] += sum_lanes(error + miss * miss)


@inlined
def _pair(gap: Any, target: Any) -> tuple[Any, Any]:
    distance = sqrt(sum_rows(gap * gap, 1e-30))
    return gap * (target / distance), distance - target
