"""What the pipeline asks of a route from a query's matrix into the reference.

A route reads blocks. It is fitted once, on a sample of the query that does not depend on the blocks, and the fitted
route then identifies the cells of any block. So a new correction or novelty method changes no other code.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from sclayout.core.matrices import Matrix
from sclayout.core.projection.novelty.by_distance import Spacing
from sclayout.core.runtime.workers import Workers
from sclayout.mapping.query_genes import QueryGenes

Correct = Literal["auto", True, False]


class Survey(NamedTuple):
    """From one block: its rows with bad values, what the route keeps of the sampled rows, and any sums.

    Where NaN can stand for a gene that was not measured, `gaps` counts those in each row.
    """

    invalid: np.ndarray
    sampled: Any
    sums: Any = 0
    gaps: np.ndarray | None = None


class Identified(NamedTuple):
    """A block's points in the reference's space, and which of its cells are empty.

    By genes, there are also each cell's probabilities of the reference's cell types, its likeliest prototype and
    that one's centre, `Doublets.halves` by type, and the log odds that it is novel. Those from its distance are
    added with the weight `distance_say`.
    """

    points: np.ndarray
    empty: np.ndarray
    types: np.ndarray | None = None
    prototypes: np.ndarray | None = None
    homes: np.ndarray | None = None
    log_odds: np.ndarray | float = 0.0
    distance_say: np.ndarray | float = 1.0
    doublets: np.ndarray | None = None


@dataclass(frozen=True)
class Findings:
    """What fitting a route found.

    By batch: whether it was corrected and, if known, its shift's size and genes, the share that is novel in groups,
    how many of the reference's genes it has, and its depth over the reference's. `query_genes` reads those that all
    batches have.
    """

    record: dict[str, Any]
    corrected: np.ndarray
    shifts: np.ndarray
    genes_up: list[str]
    genes_down: list[str]
    novel_shares: np.ndarray
    genes: np.ndarray
    depths: np.ndarray
    warnings: list[str] = field(default_factory=list)
    query_genes: QueryGenes | None = None

    @classmethod
    def none(cls, record: dict[str, Any], batches: int) -> "Findings":
        """Nothing is known of the batches."""
        no_genes, zeros, unknown = [""] * batches, np.zeros(batches, int), np.full(batches, np.nan)
        return cls(record, zeros > 0, unknown, no_genes, no_genes, 0.0 * zeros, zeros, unknown)

    @classmethod
    def merged(cls, parts: list["Findings"], part_of: list[int] | np.ndarray) -> "Findings":
        """Each batch's findings from its own part, with the first part's record."""
        columns: dict[str, Any] = {
            name: [getattr(parts[part], name)[batch] for batch, part in enumerate(part_of)]
            for name in ("corrected", "shifts", "genes_up", "genes_down", "novel_shares", "genes", "depths")
        }
        columns |= {name: np.array(columns[name]) for name in columns if not name.startswith("genes_")}
        return cls(parts[0].record, **columns, warnings=[warning for part in parts for warning in part.warnings])


class Identifier(Protocol):
    """A fitted route."""

    @property
    def spacing(self) -> Spacing | None:
        """What distance from the reference is usual, where that has a say in novelty."""

    @property
    def moves_points(self) -> bool:
        """Whether its points are new, and not just the query's own."""

    def identify(self, block: Matrix, batch: np.ndarray) -> Identified:
        """A cell's result depends on no other cell of the block."""


class Route(Protocol):
    """One query's way in."""

    @property
    def fault(self) -> str:
        """The values that it refuses."""

    @property
    def surveyor(self) -> Callable[[Matrix, np.ndarray], Survey]:
        """Checks a block, and keeps some of its rows. It goes to the workers, so it holds no more than it needs."""

    def fit(
        self, surveys: list[Survey], batch: np.ndarray, batches: int, correct: Correct, workers: Workers
    ) -> tuple[Identifier, Findings]:
        """Fit on the sampled cells, each of which is from one of the batches."""
