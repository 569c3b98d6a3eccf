"""Laying out the levels, from the top one down to the cells."""

from dataclasses import dataclass

import numpy as np

from sclayout.core.counting import stable_order
from sclayout.core.runtime.workers import Workers
from sclayout.core.umap import density
from sclayout.core.umap.density import Charges
from sclayout.core.umap.levels import Level, spread_to_children
from sclayout.core.umap.negatives import curve_ranks
from sclayout.core.umap.optimise import optimise
from sclayout.core.umap.pins import Pins
from sclayout.core.umap.schedule import Schedule, Stage
from sclayout.core.umap.start import Start


@dataclass(frozen=True)
class Descent:
    """One layout's levels and settings."""

    levels: list[Level]
    start: Start
    schedule: Schedule
    pins: Pins | None
    charges: Charges | None
    rng: np.random.Generator
    workers: Workers

    def positions(self) -> np.ndarray:
        """Lay out the top level and flatten it, then each level from the one above."""
        levels = self.levels if self.charges is None else self.charges.charged(self.levels)
        first, count = self.start.first, self.start.anchors[-1].shape[1]
        order, anchored = np.arange(len(first)), bool(self.start.anchors[-1].any())
        top = self.schedule.top(len(first), flatten=first.shape[1] > count, anchored=anchored)
        positions = first + self.rng.standard_normal(first.shape, np.float32)
        positions = self._optimised(len(levels) - 1, levels[-1], order, positions, top)[:, :count]
        for depth in reversed(range(max(len(levels) - 1, 1))):
            level = levels[depth]
            order = stable_order(curve_ranks(positions)[level.parent])
            positions = spread_to_children(level, positions, self.rng, self.workers)
            stage = self.schedule.middle(len(order)) if depth else self.schedule.cells(len(order))
            if depth == 0 and self.charges is not None:
                return self._with_feedback(self.charges, order, positions, stage)
            positions = self._optimised(depth, level, order, positions, stage)
        return positions

    def _with_feedback(self, charges: Charges, order: np.ndarray, positions: np.ndarray, stage: Stage) -> np.ndarray:
        for number in range(density.ROUNDS):
            charges = charges.corrected(positions, self.workers) if number else charges
            part = stage._replace(rates=stage.rates[::2] * (1 - number / (density.ROUNDS + 1)))
            positions = self._optimised(0, charges.applied(self.levels[0]), order, positions, part)
        return positions

    def _optimised(self, depth: int, level: Level, order: np.ndarray, start: np.ndarray, stage: Stage) -> np.ndarray:
        anchors = self.start.anchors[depth]
        if spare := start.shape[1] - anchors.shape[1]:
            anchors = np.pad(anchors, [(0, 0), (0, spare)])
        if self.pins is None:
            return optimise(level, order, start, anchors, stage, self.rng, self.workers)
        start, held = self.pins.restored(depth, start), self.pins.held[depth]
        return optimise(level, order, start, anchors, stage, self.rng, self.workers, held)
