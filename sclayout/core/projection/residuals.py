"""Novelty in gene space.

A cell type that the reference lacks lies mostly outside the reference's space, so it shows in what that
space cannot explain: the residual. One cell's residual is nearly all noise. Averaged over the query cells
of one batch and region (a pool), the noise cancels, and each cell is scored by how far it goes along its
pool's average. Pools are plain sums, so blocks of any size give the same answer.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sclayout.core.neighbors.kmeans import membership
from sclayout.core.projection.regions import Regions
from sclayout.core.runtime.jit import kernel
from sclayout.core.runtime.lanes import LANES, load, store, zeros
from sclayout.core.runtime.tiles import aligned_zeros, tile, tile_count
from sclayout.core.runtime.workers import Workers

_PRIOR_CELLS = 20
_BEYOND_NOISE = 2.0


@dataclass(frozen=True)
class Expected:
    """A reference cell's features are about `baselines[region] + white @ pattern`, with this variance per gene.

    `errors` is each baseline's own sampling variance per gene, which would pass for a shared residual.
    """

    pattern: np.ndarray
    baselines: np.ndarray
    variances: np.ndarray
    errors: np.ndarray

    @classmethod
    def fit(cls, features: sparse.csr_array, white: np.ndarray, regions: Regions, workers: Workers) -> "Expected":
        """Regress the features on the space, then take each region's mean residual, shrunk if the region is small."""
        region, centre = regions.assign(white), white.mean(axis=0)
        centred = (white - centre).astype(np.float32)
        products = workers.total(lambda rows: features[rows].T @ centred[rows], len(white), 2048).T
        pattern = np.linalg.pinv((white - centre).T @ (white - centre), 1e-8) @ products
        sums = workers.total(
            lambda rows: pool_sums(features[rows], white[rows], region[rows], regions.count), len(white), 2048
        )
        intercept = sums.features.sum(axis=0) / len(white) - centre @ pattern
        counts = np.maximum(sums.counts, 1)[:, None]
        residuals = (sums.features.toarray() - sums.white @ pattern) / counts - intercept
        trust = sums.counts / (sums.counts + _PRIOR_CELLS)
        baselines = intercept + trust[:, None] * residuals
        pattern, baselines = pattern.astype(np.float32), baselines.astype(np.float32)
        few = slice(0, None, 1 + len(white) // 2000)
        unused = np.zeros((regions.count, 2, features.shape[1]), np.float32)
        squares = _products(features[few], white[few], region[few], tile(pattern.T), baselines, unused)[2]
        squares = squares / features.shape[1] + 1e-12
        seen = np.bincount(region[few], None, regions.count)
        variances = (np.bincount(region[few], squares, regions.count) + 3 * np.median(squares)) / (seen + 3)
        return cls(pattern, baselines, variances, trust**2 * variances / counts[:, 0])


@dataclass(frozen=True)
class PoolSums:
    """Each pool's summed features, summed positions and number of cells."""

    features: sparse.csr_array
    white: np.ndarray
    counts: np.ndarray

    def __add__(self, other: "PoolSums") -> "PoolSums":
        """Join two blocks' sums."""
        return PoolSums(self.features + other.features, self.white + other.white, self.counts + other.counts)


def pool_sums(features: sparse.csr_array, white: np.ndarray, pool: np.ndarray, count: int) -> PoolSums:
    """Sum a block's cells by pool. Pool -1 holds the cells that take no part."""
    members = membership(np.maximum(pool, 0), count, (pool >= 0).astype(np.float64)).T.tocsr()
    return PoolSums(members @ features, members @ white, members.sum(axis=1))


@dataclass(frozen=True)
class Pools:
    """What a cell in each pool should look like at `white` = 0, and two directions away from that.

    The first is the pool's own mean departure. The second is how the pool's kin differ from the rest of a shifted
    batch: a novel type that spreads evenly over kindred regions would otherwise come off as batch effect.
    """

    pattern_tiles: np.ndarray
    baselines: np.ndarray
    directions: np.ndarray
    counts: np.ndarray
    variances: np.ndarray
    errors: np.ndarray
    genes: int

    @classmethod
    def build(
        cls, sums: PoolSums, expected: Expected, present: np.ndarray, regions: Regions, shifted: np.ndarray
    ) -> "Pools":
        """In a `shifted` batch, the residual that a region shares with its kin is batch effect, and comes off."""
        pattern = expected.pattern * present
        baselines = np.tile(expected.baselines * present, (len(shifted), 1))
        directions = np.zeros((len(baselines), 2, baselines.shape[1]), np.float32)
        for batch, is_shifted in enumerate(shifted):
            pools = slice(batch * regions.count, (batch + 1) * regions.count)
            counts = sums.counts[pools]
            totals = sums.features[pools].toarray() - sums.white[pools] @ pattern - counts[:, None] * baselines[pools]
            shared = 0.0
            if is_shifted:
                kin = regions.kinship * (1 - np.eye(regions.count)) + 1e-3
                shared = kin @ totals / np.maximum(kin @ counts, 1e-9)[:, None]
                directions[pools, 1] = shared - totals.sum(axis=0) / max(counts.sum(), 1)
            baselines[pools] += shared
            directions[pools, 0] = totals / np.maximum(counts, 1)[:, None] - shared
        variances, errors = (np.tile(values, len(shifted)) for values in (expected.variances, expected.errors))
        return cls(tile(pattern.T), baselines, directions, sums.counts, variances, errors, int(present.sum()))

    def scores(self, features: sparse.csr_array, white: np.ndarray, pool: np.ndarray) -> np.ndarray:
        """Each cell's residual along the mean of the other cells in its pool, in standard deviations."""
        pool = np.maximum(pool, 0)
        used, local = np.unique(pool, return_inverse=True)
        directions = self.directions[used]
        along, along_kin, squares = _products(
            features, white, local, self.pattern_tiles, self.baselines[used], directions
        )
        count, (lengths, kin_lengths) = self.counts[pool], np.square(directions).sum(axis=2, dtype=np.float64)[local].T
        others = np.maximum(count - 1, 1)
        along_others = (count * along - squares) / others - self.genes * self.errors[pool]
        length_others = np.sqrt(np.maximum(count**2 * lengths - 2 * count * along + squares, 1e-12)) / others
        shared = np.where(count > 1, along_others / length_others, 0)
        shared = np.where(kin_lengths > 0, np.maximum(shared, along_kin / np.sqrt(kin_lengths + 1e-30)), shared)
        # A lone cell has no pool to speak for it, so a residual far beyond any noise counts as well.
        excess = squares / (_BEYOND_NOISE * self.genes * self.variances[pool] + 1e-30)
        return shared / np.sqrt(self.variances[pool]) + 10 * np.log(np.maximum(excess, 1))


def _products(
    features: sparse.csr_array,
    white: np.ndarray,
    pool: np.ndarray,
    pattern_tiles: np.ndarray,
    baselines: np.ndarray,
    directions: np.ndarray,
) -> np.ndarray:
    """For each cell's residual e, its products with its pool's two directions, and with itself."""
    padding = [(0, 0), (0, -features.shape[1] % LANES)]
    rows = features.indptr.astype(np.int64), features.indices.astype(np.int32, copy=False), features.data
    pools = pool.astype(np.int64), np.pad(baselines, padding), np.pad(directions, [(0, 0), *padding])
    products, scratch = (
        np.empty((len(white), 3, LANES), np.float32),
        aligned_zeros(tile_count(features.shape[1]) * LANES),
    )
    _residual_products(*rows, np.ascontiguousarray(white, np.float32), pattern_tiles, *pools, products, scratch)
    return products.sum(axis=2, dtype=np.float64).T


@kernel
def _residual_products(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    white: np.ndarray,
    pattern_tiles: np.ndarray,
    pool: np.ndarray,
    baselines: np.ndarray,
    directions: np.ndarray,
    products: np.ndarray,
    dense: np.ndarray,
) -> None:
    axes = white.shape[1]
    for row in range(len(white)):
        for entry in range(starts[row], starts[row + 1]):
            dense[columns[entry]] = values[entry]
        first, second, square = zeros((0,)), zeros((0,)), zeros((0,))
        for at in range(len(pattern_tiles)):
            residual = load(dense, at * LANES) - load(baselines, pool[row] * len(dense) + at * LANES)
            store(dense, at * LANES, zeros((0,)))
            for axis in range(axes):
                residual = residual - load(pattern_tiles, (at * axes + axis) * LANES) * white[row, axis]
            first = first + residual * load(directions, 2 * pool[row] * len(dense) + at * LANES)
            second = second + residual * load(directions, (2 * pool[row] + 1) * len(dense) + at * LANES)
            square = square + residual * residual
        store(products, 3 * row * LANES, first)
        store(products, (3 * row + 1) * LANES, second)
        store(products, (3 * row + 2) * LANES, square)
