"""The forces and step sizes on each level."""

from typing import NamedTuple

import numpy as np

from sclayout.core.umap.epoch import Forces

_SMALL_LEVEL = 1000


class Stage(NamedTuple):
    """The forces, and one learning rate for each epoch."""

    forces: Forces
    rates: np.ndarray


def default_epochs(count: int) -> int:
    """Small data can afford more epochs on its cells, and has fewer coarse levels to do the work."""
    return int(np.interp(np.log(max(count, 1)), np.log([1e3, 3e3, 1e4, 2e5, 1e6]), [400, 180, 100, 100, 60]))


def coarse_stage(count: int, curve: tuple[float, float]) -> Stage:
    """Groups repel hard, so that they can pass each other, and follow their anchors.

    The anchors fade on larger levels, where they would fold neighbouring sheets of cells onto each other.
    """
    smallness = min(1.0, _SMALL_LEVEL / count)
    forces = Forces(*curve, repulsion=50.0, negatives=96, anchoring=0.007 * smallness)
    return Stage(forces, _rates(int(np.clip(600 * np.sqrt(smallness), 60, 300)), 1.0 if count < 30_000 else 0.8))


def cell_stage(count: int, curve: tuple[float, float], epochs: int) -> Stage:
    """The cells keep only enough anchoring to stop islands from drifting off."""
    return Stage(
        Forces(*curve, repulsion=6.0, negatives=96 if count < 2000 else 56, anchoring=1e-4), _rates(epochs, 0.4)
    )


def _rates(epochs: int, peak: float) -> np.ndarray:
    """Five epochs of warm-up while Adam's averages fill, then a straight fall to zero."""
    return peak * np.linspace(1, 0, epochs, endpoint=False) * np.minimum(1, np.arange(1, epochs + 1) / 5)
