"""What a reference holds. The field names, nested, are the names in its file."""

from dataclasses import dataclass

import numpy as np

from sclayout.core.neighbors.index import Partition
from sclayout.core.projection.novelty import Calibration, Spacing
from sclayout.core.projection.placement import FixedMap
from sclayout.core.projection.regions import Regions
from sclayout.core.projection.residuals import Expected
from sclayout.reference.annotations import Annotation
from sclayout.reference.gene_map import GeneMap


@dataclass(frozen=True)
class Space:
    """The reference's cells in the space that queries are compared in, with the search's partition of them.

    `width` is that of the `obsm` entry, of which `points` may be the first columns. `columns` names them,
    for `X` or a DataFrame. `chosen_by` says why this space is used.
    """

    key: str
    chosen_by: str
    width: int
    columns: np.ndarray | None
    metric: str
    seed: int
    points: np.ndarray
    is_fresh_pca: bool
    partition: Partition | None


@dataclass(frozen=True)
class Map:
    """One `obsm` map. `fixed` holds the cells in `rows`, or all of them."""

    key: str
    fixed: FixedMap
    rows: np.ndarray | None


@dataclass(frozen=True)
class GeneRoute:
    """The way in from genes, what expression to expect, and the novelty calibration with both."""

    gene_map: GeneMap
    expected: Expected
    calibration: Calibration


@dataclass(frozen=True)
class Contents:
    """Everything that mapping needs. Without a gene route, `no_gene_route` says why."""

    space: Space
    maps: list[Map]
    annotations: list[Annotation]
    regions: Regions
    spacing: Spacing
    calibration: Calibration
    gene_route: GeneRoute | None
    no_gene_route: str
