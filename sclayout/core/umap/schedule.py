"""The forces and step sizes on each level."""

from typing import NamedTuple

import numpy as np

from sclayout.core.sizes import by_size
from sclayout.core.umap.curve import fit_curve
from sclayout.core.umap.epoch import Forces

# Coarse levels have one curve: `min_dist` sets how cells pack, and must not change which of them lie together.
_COARSE_MIN_DIST = 0.5
_SMALL_LEVEL = 1000
_TOP_EPOCHS, _UNTANGLING_EPOCHS = 250, {250: 5000.0, 10_000: 250.0}
# With fewer epochs on the cells, steps are smaller too, or they would shake up more than can settle.
_SETTLING_EPOCHS = 50
# Each force is weighed against an attraction of 1. Tables go from a level's number of nodes to a value.
_TOP_REPULSION, _TOP_ANCHORING, _TOP_SPRING = 4.0, 4e-4, 0.02
_MIDDLE_REPULSION, _MIDDLE_ANCHORING, _MIDDLE_SPRING = {1000: 4.5, 15_000: 10.0, 150_000: 20.0}, 5e-4, 0.003
_CELL_REPULSION, _CELL_SPRING = {500: 4.5, 2000: 9.2, 100_000: 9.2, 1_000_000: 7.0}, 0.0095
_CELL_ANCHORING = {4000: 4e-4, 20_000: 1.5e-3}
_CELL_EDGES, _CELL_NEGATIVES, _NEAR_CELLS = {1000: 20.0, 2500: 5.0}, {1000: 64.0, 2500: 32.0}, 0.03
_CELL_EPOCHS = {1000: 300.0, 3000: 125.0, 10_000: 60.0, 200_000: 70.0, 1_000_000: 50.0}


class Sampling(NamedTuple):
    """About how many edges and negatives a node meets in an epoch, and what share of the nodes counts as near it."""

    edges: float
    negatives: int
    near: float


# The top level's nodes are in no order. On the others, favouring near nodes as the cells do would part more clusters.
_TOP_SAMPLING, _MIDDLE_SAMPLING = Sampling(np.inf, 64, 10.0), Sampling(12, 48, 0.1)


class Stage(NamedTuple):
    """The forces, how they are sampled, and for each epoch a learning rate and what is left of the last axis."""

    forces: Forces
    sampling: Sampling
    rates: np.ndarray
    flattening: np.ndarray | None = None


def default_epochs(count: int) -> int:
    """Small data can afford more epochs on its cells, and has fewer coarse levels to do the work."""
    return int(by_size(count, _CELL_EPOCHS))


class Schedule(NamedTuple):
    """What the user chose: `min_dist` at unit spread, the epochs on the cells, and a factor on the repulsion."""

    min_dist: float
    epochs: int
    repulsion: float

    def top(self, count: int, *, flatten: bool, anchored: bool) -> Stage:
        """Strong springs and weak repulsion, so that what the graph joins comes together from any start.

        With `flatten` there is a spare axis, in which groups pass over each other. It is free for the first 30% of
        the epochs, and is then squeezed ever harder until nothing is left of it at 80%. A start that is not `anchored`
        is noise, in which long groups lie across each other and take much longer to part.
        """
        epochs, anchoring = (
            (_TOP_EPOCHS, _TOP_ANCHORING) if anchored else (int(by_size(count, _UNTANGLING_EPOCHS)), 0.0)
        )
        elapsed = np.linspace(0, 1, epochs, dtype=np.float32)
        squeeze = np.where(elapsed < 0.3, 0, 0.01 ** np.maximum((0.8 - elapsed) / 0.5, 0))
        forces = Forces(*fit_curve(_COARSE_MIN_DIST, 1.0), _TOP_REPULSION, anchoring, _TOP_SPRING)
        return Stage(forces, _TOP_SAMPLING, _rates(epochs, 1.5), 1 - squeeze if flatten else None)

    def middle(self, count: int) -> Stage:
        """The anchors fade on larger levels, where they would fold neighbouring sheets of cells onto each other.

        Repulsion grows there instead, since the cells' few epochs could not open the gaps of a large map.
        """
        smallness = min(1.0, _SMALL_LEVEL / count)
        repulsion = by_size(count, _MIDDLE_REPULSION) * _repulsion_share(self.min_dist) * self.repulsion
        forces = Forces(*fit_curve(_COARSE_MIN_DIST, 1.0), repulsion, _MIDDLE_ANCHORING * smallness, _MIDDLE_SPRING)
        return Stage(
            forces,
            _MIDDLE_SAMPLING,
            _rates(int(np.clip(360 * np.sqrt(smallness), 50, 200)), 1.2 if count < 30_000 else 0.9),
        )

    def cells(self, count: int) -> Stage:
        """The cells keep only enough anchoring to stop islands from drifting off."""
        share, sampling = (
            _repulsion_share(self.min_dist),
            Sampling(by_size(count, _CELL_EDGES), round(by_size(count, _CELL_NEGATIVES)), _NEAR_CELLS),
        )
        repulsion = by_size(count, _CELL_REPULSION) * share * self.repulsion
        anchoring = by_size(count, _CELL_ANCHORING)
        forces = Forces(*fit_curve(self.min_dist, 1.0), repulsion, anchoring, _CELL_SPRING / share**2)
        return Stage(forces, sampling, _rates(self.epochs, 0.6 * min(self.epochs / _SETTLING_EPOCHS, 1) ** 2, 1.5))


def _repulsion_share(min_dist: float) -> float:
    """Under a small `min_dist` the nearest neighbours pull hardest, and full repulsion would bead a continuum."""
    return float(np.interp(min_dist, [0, _COARSE_MIN_DIST], [0.3, 1]))


def _rates(epochs: int, peak: float, power: float = 1.0) -> np.ndarray:
    """Three epochs of warm-up, then a fall to zero. A higher `power` leaves more of them to settle."""
    return peak * np.linspace(1, 0, epochs, endpoint=False) ** power * np.minimum(1, np.arange(1, epochs + 1) / 3)
