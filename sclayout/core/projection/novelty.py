"""The novelty score and its flag, calibrated on reference cells that were held out of the fit."""

from dataclasses import dataclass

import numpy as np

from sclayout.core.neighbors.clusters import Neighbors

FLAGGED_RATE = 0.03
# The score of a cell with no counts.
EMPTY_SCORE = 1000.0
_NEIGHBORS = 15
_DISTANCE_WEIGHT = 2.0


@dataclass(frozen=True)
class Spacing:
    """The log distance at which reference cells have their neighbours, by region, and its spread."""

    usual: np.ndarray
    spread: float
    floor: float

    @classmethod
    def fit(cls, neighbors: Neighbors, region: np.ndarray, count: int) -> "Spacing":
        """Halfway between each region's spacing and the overall one: new types tend to land in sparse regions."""
        distances = _mean_distances(neighbors)
        floor = 1e-2 * float(np.median(distances[distances > 0])) if distances.any() else 1e-6
        logs = np.log(distances + floor)
        overall = np.median(logs)
        usual = overall + np.bincount(region, logs - overall, count) / (np.bincount(region, None, count) + 5) / 2
        low, high = np.quantile(logs - usual[region], [0.16, 0.84])
        return cls(usual, max(float(high - low) / 2, 0.02), floor)

    def scores(self, neighbors: Neighbors, region: np.ndarray) -> np.ndarray:
        """How far each cell is from the reference, on the scale that the residual score is added to."""
        return _DISTANCE_WEIGHT * (np.log(_mean_distances(neighbors) + self.floor) - self.usual[region]) / self.spread


@dataclass(frozen=True)
class Calibration:
    """The median of held-out reference cells' scores, the width of their bulk, and the flagging threshold."""

    middle: float
    bulk: float
    threshold: float

    @classmethod
    def fit(cls, scores: np.ndarray) -> "Calibration":
        """Read the quantiles off the scores of cells that are known not to be novel."""
        middle, bulk = _middle_and_bulk(scores)
        # Few or identical cells say nothing about the tail, so it is never taken to be shorter than a normal one.
        return cls(middle, bulk, max(float(np.quantile(scores, 1 - FLAGGED_RATE)), middle + 2 * _DISTANCE_WEIGHT))

    def realign(self, scores: np.ndarray) -> np.ndarray:
        """A batch effect raises and spreads every cell's score. Bring the bulk back onto the reference's."""
        middle, bulk = _middle_and_bulk(scores)
        return min(middle, self.middle) + (scores - middle) * min(1.0, self.bulk / bulk)


def _middle_and_bulk(scores: np.ndarray) -> tuple[float, float]:
    """The bulk ends at the 60th percentile, so that a third of the cells can be novel without widening it."""
    low, middle, high = np.quantile(scores, [0.25, 0.5, 0.6])
    return float(middle), float(high - low) + 1e-3


def _mean_distances(neighbors: Neighbors) -> np.ndarray:
    distances = neighbors.distances[:, :_NEIGHBORS]
    found = np.isfinite(distances)
    return np.where(found, distances, 0).sum(axis=1, dtype=np.float64) / np.maximum(found.sum(axis=1), 1)
