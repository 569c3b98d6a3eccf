"""densMAP's aim, a map on which cells are spaced as they are in the data, reached by feedback on the usual forces.

A cell repels and is repelled in proportion to its mass, so a *charge* on that gets it more room. Its *grip* multiplies
the edges to its nearest neighbours, which draws those in.
"""

from dataclasses import dataclass, replace

import numpy as np

from sclayout.core.graph.build import Graph, csr, distance_graph
from sclayout.core.graph.paths import edge_lengths
from sclayout.core.matrices import mid_ranks
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.search import Search
from sclayout.core.runtime.workers import Workers
from sclayout.core.umap.levels import Level

ROUNDS = 8
# At `density=2`, densMAP's usual weight: the deviation of log charges at the start, and of log radii on the map.
_FIRST_CHARGE, _MAP_SPREAD = 2.0, 1.1
# The log charge that is added for each unit by which a cell's log radius on the map falls short, and its limit.
_CHARGE_FEEDBACK, _MOST_CHARGE = 0.6, 8.0
# The same for the log grip, which is taken away; and the share of all attraction that goes by grips.
_GRIP_FEEDBACK, _MOST_GRIP, _GRIPPING_SHARE = 0.5, 1.5, 0.5
# For a charge, the radius on the map is by this share to whichever cells are drawn nearest.
_DRAWN_SHARE, _DRAWN_NEIGHBORS = 0.35, 15


@dataclass(frozen=True)
class Charges:
    """Each cell's edges to those `near` it in the data, and the log radius that they should have, up to a constant."""

    near: Graph
    wanted: np.ndarray
    log_charges: np.ndarray
    log_grips: np.ndarray
    say: float

    @classmethod
    def of(cls, neighbors: Neighbors, density: float) -> "Charges":
        """From the ranks of the radii in the data, so that outliers do not take the scale. The weight levels off."""
        near = distance_graph(neighbors)
        ranks = mid_ranks(_log_radii(near))
        scores, say = (ranks - ranks.mean()) / (ranks.std() or 1), 1.5 * density / (density + 1)
        near.data[:] = 1
        return cls(near, _MAP_SPREAD * max(say, 1) * scores, _FIRST_CHARGE * say * scores, 0 * scores, min(say, 1))

    def corrected(self, positions: np.ndarray, workers: Workers) -> "Charges":
        """Cells that lie too close to their neighbours get more charge and less grip."""
        search = Search(positions, "euclidean", _DRAWN_NEIGHBORS, 0, workers, for_layout=True)
        drawn = self._shortfall(distance_graph(search.others(_DRAWN_NEIGHBORS, workers)))
        true = self._shortfall(edge_lengths(self.near, positions, workers))
        charges = self.log_charges + _CHARGE_FEEDBACK * (true + _DRAWN_SHARE * (drawn - true))
        grips = (self.log_grips - _GRIP_FEEDBACK * true).clip(-_MOST_GRIP, _MOST_GRIP)
        return replace(self, log_charges=charges.clip(-_MOST_CHARGE, _MOST_CHARGE), log_grips=grips)

    def charged(self, levels: list[Level]) -> list[Level]:
        """The levels from the cells up, with the same total mass."""
        mass, charged = levels[0].mass * np.exp(self.log_charges), []
        mass *= levels[0].mass.sum() / mass.sum()
        for level in levels:
            charged.append(replace(level, mass=mass.astype(np.float32)))
            mass = np.bincount(level.parent, mass)
        return charged

    def applied(self, cells: Level) -> Level:
        """The cells with their charges and grips, and the same total attraction."""
        graph, share = cells.graph, _GRIPPING_SHARE * self.say
        gripping = graph.multiply(self.near)
        gripping.data *= np.repeat(np.exp(self.log_grips), np.diff(gripping.indptr))
        gripping *= share * graph.data.sum() / (2 * gripping.data.sum() or 1)
        graph = (1 - share) * graph + gripping + gripping.T
        return replace(self.charged([cells])[0], graph=csr(graph.data, graph.indices, graph.indptr, graph.shape[1]))

    def _shortfall(self, lengths: Graph) -> np.ndarray:
        shortfall = self.wanted - _log_radii(lengths)
        return self.say**2 * (shortfall - shortfall.mean())


def _log_radii(lengths: Graph) -> np.ndarray:
    """The log of each row's root mean square. A cell among nothing but copies counts as the densest of the others."""
    squares = lengths.astype(np.float64).power(2).sum(axis=1) / np.diff(lengths.indptr).clip(1)
    return np.log(np.maximum(squares, squares[squares > 0].min() if squares.any() else 1)) / 2
