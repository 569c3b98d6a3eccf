"""Query batch correction against the frozen reference.

Each batch moves each region by a shift, found by expectation maximisation and shared between kindred
regions. A round needs only sums over cells, so the query can come in blocks, from disk or from a cluster.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from sclayout.core.neighbors.clusters import stable_order, starts_of
from sclayout.core.projection.regions import Regions

_ROUNDS = 8
_PRIOR_CELLS = 20
# A shift seen in one place only cannot be told from biology. Evidence is: enough cells, enough pairs of
# them in regions far apart, and shifts there that agree, both against their size and against the regions' own.
_LEAST_CELLS, _LEAST_FAR_PAIRS, _LEAST_AGREEMENT, _LEAST_SHARED = 50, 0.12, 0.25, 2.0


@dataclass(frozen=True)
class Correction:
    """`shifts[batch, region]` in the regions' units, and which batches are corrected."""

    shifts: np.ndarray
    applied: np.ndarray

    def apply(self, regions: Regions, points: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Move a block of cells back by their regions' shifts."""
        if not self.applied.any():
            return points
        corrected, to_space = points.astype(np.float64), np.linalg.pinv(regions.whitening)
        for number, rows in _batches(batch):
            if self.applied[number]:
                shifts = self.shifts[number]
                corrected[rows] -= regions.memberships(regions.whiten(points[rows]), shifts)[0] @ (shifts @ to_space)
        return corrected.astype(np.result_type(points, np.float32))


def region_sums(points: np.ndarray, batch: np.ndarray, regions: Regions, shifts: np.ndarray) -> np.ndarray:
    """For a block, by batch and region: summed offsets from the reference's mean, soft count, hard count."""
    sums = np.zeros((*shifts.shape[:2], shifts.shape[2] + 2))
    for number, rows in _batches(batch):
        white = regions.whiten(points[rows])
        shares, typicality = regions.memberships(white, shifts[number])
        if shifts[number].any():  # a cell that no shifted region fits is likely novel, and must not drag one to itself
            shares *= typicality[:, None]
        counts = shares.sum(axis=0)
        sums[number, :, :-2] = shares.T @ white - counts[:, None] * regions.means
        sums[number, :, -2], sums[number, :, -1] = counts, np.bincount(shares.argmax(axis=1), None, regions.count)
    return sums


def fit_correction(
    total_sums: Callable[[np.ndarray], np.ndarray], regions: Regions, batches: int, correct: bool | str
) -> Correction:
    """Fit the shifts. `total_sums(shifts)` adds `region_sums` over the whole query."""
    shifts = np.zeros((batches, *regions.centres.shape))
    if not correct:
        return Correction(shifts, np.zeros(batches, bool))
    far = cdist(regions.centres, regions.centres) > np.where(regions.cosines < 0.2, 5, 14)
    sums = total_sums(shifts)
    applied = np.array([correct is True or (_spans(batch, far) and _agrees(batch, far)) for batch in sums], bool)
    for round_ in range(_ROUNDS if applied.any() else 0):
        offsets, counts = sums[..., :-2], sums[..., -2:-1]
        overall = offsets.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        # The first round moves all regions alike, which lets the later ones match cells to the right region.
        kinship = regions.kinship * (round_ > 0)
        shifts = (kinship @ offsets + _PRIOR_CELLS * overall) / (kinship @ counts + _PRIOR_CELLS)
        sums = total_sums(shifts)
    applied &= [correct is True or _spans(batch, far) for batch in sums]  # a shift can scatter one type at first
    return Correction(shifts.astype(np.float32).astype(np.float64), applied)


def _spans(sums: np.ndarray, far: np.ndarray) -> bool:
    counts = sums[:, -1]
    return bool(counts.sum() >= _LEAST_CELLS and counts @ far @ counts >= _LEAST_FAR_PAIRS * counts.sum() ** 2)


def _agrees(sums: np.ndarray, far: np.ndarray) -> bool:
    """Compare the mean product of far regions' shifts, in which noise cancels, with the shifts' mean square."""
    offsets, counts = sums[:, :-2], sums[:, -2]
    shared = (far * (offsets @ offsets.T)).sum() / (counts @ far @ counts)
    whole = (np.square(offsets).sum(axis=1) / np.maximum(counts, 1e-12)).sum() / counts.sum()
    return bool(shared >= max(_LEAST_SHARED, _LEAST_AGREEMENT * whole))


def _batches(batch: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each batch in a block, with its rows. Batch -1 holds the cells that take no part."""
    sizes = np.bincount(batch + 1)
    order, starts = stable_order(batch + 1, len(sizes)), starts_of(sizes)
    for number in np.flatnonzero(sizes[1:]).tolist():
        yield number, order[starts[number + 1] : starts[number + 2]]
