"""The work on one block of a query, once it is identified. It is pure, and the same on threads and on Dask workers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from sclayout._adata import keys
from sclayout.core.matrices import Matrix
from sclayout.core.neighbors.kmeans import pooled_columns
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.search import Search
from sclayout.core.projection.hierarchy import Hierarchy
from sclayout.core.projection.labels import Classes, average, normalised
from sclayout.core.projection.novelty.by_distance import Spacing
from sclayout.core.projection.placement import FixedMap, Placement, place
from sclayout.core.runtime.workers import SERIAL, Workers
from sclayout.mapping.routes import Identified, Identifier
from sclayout.reference.annotations import Annotation
from sclayout.reference.frozen import Frozen

# Beyond these log odds, float32 could not keep probabilities apart, and distance alone could outweigh the genes.
_SUREST = 15.0


class Target(NamedTuple):
    """A map to place cells on, with the search over the reference cells in its `rows`, or over all."""

    key: str
    fixed: FixedMap
    rows: np.ndarray | None
    search: Search


@dataclass(frozen=True)
class Job:
    """The parts of a reference that one call needs. `type_codes` has each cell type's class, by column of types."""

    search: Search
    targets: list[Target]
    annotations: list[Annotation]
    type_codes: dict[str, np.ndarray]
    hierarchy: Hierarchy
    placement: Placement

    @classmethod
    def of(cls, frozen: Frozen, basis: Any, labels: Any, placement: Placement, workers: Workers) -> "Job":
        """Pick the maps and labels; by default, all."""
        contents = frozen.contents
        maps = _pick({each.key: each for each in contents.maps}, basis, "basis")
        annotations = _pick({each.name: each for each in contents.annotations}, labels, "labels")
        targets = [
            Target(each.key, frozen.fixed(each, workers), each.rows, frozen.search(workers, each)) for each in maps
        ]
        type_codes = {}
        if contents.genes is not None:
            types = contents.genes.model.types
            type_codes = {
                contents.annotations[at].name: codes for at, codes in zip(types.columns, types.codes.T, strict=True)
            }
        hierarchy = Hierarchy.of(
            {each.name: each.classes.codes for each in annotations if each.classes}, list(type_codes)
        )
        return cls(frozen.search(workers), targets, annotations, type_codes, hierarchy, placement)

    @property
    def levels(self) -> list[Annotation]:
        """The columns that say what type a cell is, finest first: the main one, and those nested with it."""
        main = next((name for name in (*self.type_codes, *self.classes) if name in self.classes), None)
        by_name = {each.name: each for each in self.annotations}
        related = [name for name in self.hierarchy.pairs if self.hierarchy.related(name, str(main))]
        telling = [name for name in related if name == main or np.count_nonzero(self.classes[name].sizes) > 1]
        return [by_name[name] for name in reversed(telling)]

    @property
    def classes(self) -> dict[str, Classes]:
        """The columns that are classes, in the order asked for."""
        return {each.name: each.classes for each in self.annotations if each.classes is not None}


@dataclass(frozen=True)
class CellResults:
    """One row a cell. `labels` are class codes or values, and their `confidences` do not yet allow for novelty."""

    empty: np.ndarray
    novelty: np.ndarray
    points: np.ndarray | None
    prototypes: np.ndarray | None
    positions: dict[str, np.ndarray] = field(default_factory=dict)
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    confidences: dict[str, np.ndarray] = field(default_factory=dict)
    probabilities: dict[str, np.ndarray] = field(default_factory=dict)


def finish(job: Job, identifier: Identifier, block: Matrix, batch: np.ndarray) -> CellResults:
    """Every per-cell result."""
    cells = identifier.identify(block, batch)
    neighbors = job.search.query(cells.points, job.placement.listed, SERIAL)
    novelty = _novelty(cells, identifier.spacing, job.search, neighbors)
    results = CellResults(cells.empty, novelty, cells.points if identifier.moves_points else None, cells.prototypes)
    for name, classes in job.classes.items():
        if cells.types is not None and name in job.type_codes:
            probabilities = normalised(pooled_columns(cells.types.clip(1e-30), job.type_codes[name], classes.count))
        else:
            probabilities = classes.probabilities(cells.points, neighbors)
        results.probabilities[name] = probabilities * ~cells.empty[:, None]
    chosen = job.hierarchy.choose(results.probabilities)
    confidences = {
        name: np.where(codes < 0, 0, results.probabilities[name][np.arange(len(codes)), codes])
        * job.classes[name].coverage(neighbors)
        * (1 - _foreign_share(job, cells, name, codes))
        for name, codes in chosen.items()
    }
    results.labels.update({name: codes.astype(np.int32) for name, codes in chosen.items()})
    results.confidences.update(
        {name: each.astype(np.float32) for name, each in job.hierarchy.reconciled(confidences).items()}
    )
    for annotation in job.annotations:
        if annotation.values is not None:
            mean, deviation = (np.where(cells.empty, np.nan, part) for part in average(annotation.values, neighbors))
            # The share of the column's variance that is gone once the cell's neighbourhood is known.
            gone = np.nan_to_num(1 - deviation**2 / annotation.variance).clip(0, 1)
            results.labels[annotation.name], results.confidences[annotation.name] = mean, gone.astype(np.float32)
    for target in job.targets:
        results.positions[target.key] = _place(job, target, cells, neighbors, chosen)
    return results


def _foreign_share(job: Job, cells: Identified, name: str, codes: np.ndarray) -> np.ndarray | float:
    """How much of each cell is expected to be a doublet's part that its label does not cover."""
    if cells.doublets is None:
        return 0.0
    if name not in job.type_codes:
        return cells.doublets.sum(axis=1) / 2
    return (cells.doublets * (job.type_codes[name] != codes[:, None])).sum(axis=1)


def _novelty(cells: Identified, spacing: Spacing | None, search: Search, neighbors: Neighbors) -> np.ndarray:
    log_odds = np.clip(cells.log_odds, -4 * _SUREST, _SUREST)
    if spacing is not None:
        by_distance = spacing.log_odds(search, cells.points, neighbors).clip(-_SUREST, _SUREST)
        log_odds = log_odds + cells.distance_say * by_distance
    return np.where(cells.empty, 1, expit(log_odds)).astype(np.float32)


def _place(
    job: Job, target: Target, cells: Identified, neighbors: Neighbors, chosen: dict[str, np.ndarray]
) -> np.ndarray:
    """A cell with no neighbour of its own label is drawn towards its prototype until it has one."""
    listed = job.placement.listed
    near = neighbors if target.rows is None else target.search.query(cells.points, listed, SERIAL)
    allowed, astray = _agreeing(job, target, near, chosen)
    if cells.homes is not None and job.placement.method == "mode":
        near = Neighbors(near.indices.copy(), near.distances.copy())
        for share in (0.5, 1.0):
            if len(rows := np.flatnonzero(astray)):
                points = cells.points[rows] + share * (cells.homes[rows] - cells.points[rows])
                near.indices[rows], near.distances[rows] = target.search.query(points, listed, SERIAL)
                allowed, astray = _agreeing(job, target, near, chosen)
    return place(target.fixed, target.search, cells.points, near, job.placement, allowed)


def _agreeing(
    job: Job, target: Target, neighbors: Neighbors, chosen: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours that share a cell's first categorical label and those nested with it; and the cells with none."""
    cells = neighbors.indices if target.rows is None else target.rows[neighbors.indices]
    allowed, astray = neighbors.indices >= 0, np.zeros(len(cells), bool)
    for name, classes in job.classes.items():
        if job.hierarchy.related(name, next(iter(job.classes))):
            codes = classes.codes[cells]
            narrower = allowed & (codes == chosen[name][:, None])
            found = narrower.any(axis=1)
            allowed = np.where(found[:, None], narrower, allowed)
            # Among unlabelled cells, a cell is where it belongs, whatever label it is given.
            astray |= ~found & (chosen[name] >= 0) & (codes[:, 0] >= 0) & (name in job.type_codes)
    return allowed, astray


def _pick(parts: dict[str, Any], names: Any, option: str) -> list[Any]:
    return [
        parts[keys.find(parts, name, option, "the Reference")]
        for name in (parts if names is None else keys.as_list(names))
    ]
