"""Metric multidimensional scaling by SMACOF."""

import numpy as np

from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.lanes import LANES, broadcast, load, sqrt, store, sum_rows, zeros
from sclayout.core.runtime.tiles import aligned_zeros, tile, untile
from sclayout.core.runtime.workers import Workers, progress

_PAIRS_WORTH_A_THREAD = 500_000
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
    """Return positions whose distances fit the `targets`, and Kruskal's stress: sqrt(sum (d - D)^2 / sum D^2).

    Each step is the Guttman transform, taken from a point that momentum has carried ahead. The momentum
    is dropped when the stress rises. Steps end when the squared stress falls by less than `tolerance` of itself.

    `ties` are pairs, one a row, that must not be torn apart: plain stress gains by cutting a line where another
    crosses it. Each adds a penalty once it is stretched well beyond its target.
    """
    count, axes = len(start), tuple(range(start.shape[1]))
    total = float(np.einsum("ij,ij->i", targets, targets).sum(dtype=np.float64))
    if total == 0:
        return np.zeros_like(start, np.float32), 0.0
    tiled = tile(targets)
    moved, errors = aligned_zeros(len(tiled), len(axes), LANES), aligned_zeros(len(tiled), LANES)
    piece = -(-len(tiled) // int(np.clip(targets.size // _PAIRS_WORTH_A_THREAD, 1, workers.count)))

    def transform(positions: np.ndarray) -> tuple[np.ndarray, float]:
        arrays = tiled, positions, tile(positions), moved, errors, axes
        workers.over(lambda part: _guttman_transform(part.start, part.stop, *arrays), len(tiled), piece)
        return untile(moved, count).copy(), float(errors.ravel()[:count].sum(dtype=np.float64)) / total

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
        first, second, squared = ties[tie, 0], ties[tie, 1], 0.0
        for axis in range(positions.shape[1]):
            squared += (positions[second, axis] - positions[first, axis]) ** 2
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
    targets: np.ndarray,
    positions: np.ndarray,
    tiles: np.ndarray,
    moved: np.ndarray,
    errors: np.ndarray,
    axes: tuple[int, ...],
) -> None:
    """y_i <- mean over j of D_ij (y_i - y_j) / |y_i - y_j|, and each point's squared error before the move."""
    count, width = len(positions), len(axes)
    for at in range(first, last):
        own = load(tiles, at * width * LANES, axes)
        total, error = zeros(axes), zeros((0,))
        for other in range(count):
            gap = own - broadcast(positions, other * width, axes)
            distance = sqrt(sum_rows(gap * gap, 1e-30))
            target = load(targets, (at * count + other) * LANES)
            total = total + gap * (target / distance)
            error = error + (distance - target) * (distance - target)
        store(moved, at * width * LANES, total * (1 / count))
        store(errors, at * LANES, error)
