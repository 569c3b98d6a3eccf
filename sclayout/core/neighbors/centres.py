"""Which centres lie near a query. Of many centres, it meets only the tiles that could hold one.

A query at distance r from a centre is nearer than L to another, at distance D from that one, only if
D^2 - 2 c r D + r^2 < L^2, where c is the cosine between the two directions. In many dimensions c is seldom large.
In few, what is needed lies in the nearest tiles, which are always met. But a query far from every centre, such as a
doublet, may lie on the line between two. So c is 1 for the part of r^2 beyond the usual.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sclayout.core.counting import stable_order
from sclayout.core.neighbors.clusters import TiledClusters
from sclayout.core.neighbors.grid import BEYOND, Grid, grid_for, reaches_out
from sclayout.core.neighbors.scan import GROUP, MEMBERS, tile_scores
from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.lanes import (
    INFINITY_BITS,
    LANES,
    and_integers,
    broadcast,
    first_lane,
    if_below,
    integer_lanes,
    lane_count,
    lanes_below,
    load,
    or_integers,
    row_starts,
    store,
    zeros,
)
from sclayout.core.runtime.tiles import aligned_zeros, tile_count
from sclayout.core.runtime.workers import Workers

# Below this score, about 30 steps, the grid is too coarse even for clustering.
_ROUGH_SCORE = 500
# The largest c that is allowed for. To miss a home costs only time, and to miss a visit costs neighbours.
_HOME_COSINE, _VISIT_COSINE = 0.6, 0.75
_NEAREST_TILES, _LEAST_TILES = 7, 24


class Homes(NamedTuple):
    """Each row's nearest centre, and its squared distances to that and to about the sixth nearest."""

    home: np.ndarray
    to_home: np.ndarray
    to_sixth: np.ndarray


class Range(NamedTuple):
    """Row r meets tile t if `gaps[around[r], t]` is below `limits[r]`."""

    gaps: np.ndarray
    around: np.ndarray
    limits: np.ndarray


@dataclass(frozen=True)
class Centres:
    """Tiled centres. `gaps` has the squared distance from each to each tile, and `coarse` one centre of each tile.

    `usual` is the squared distance at which most points lie from their homes.
    """

    tiled: TiledClusters
    gaps: np.ndarray
    coarse: "Centres | None"
    usual: float = np.inf

    @classmethod
    def plain(cls, centres: np.ndarray, grid: Grid | None, workers: Workers) -> "Centres":
        """Every query meets all of these."""
        gaps = np.full((1, LANES * tile_count(tile_count(len(centres)))), np.inf, np.float32)
        gaps[:, : tile_count(len(centres))] = -1
        return cls(TiledClusters.whole(centres, grid, workers), gaps, None)

    @classmethod
    def ordered(cls, centres: np.ndarray, grid: Grid | None, workers: Workers) -> "Centres":
        """For centres of which near ones have near numbers."""
        plain, tiles = cls.plain(centres, grid, workers), tile_count(len(centres))
        if tiles < _LEAST_TILES:
            return plain
        gaps = plain.gaps.repeat(len(centres), axis=0)

        def measure(part: slice) -> None:
            squared = plain.tiled.to_all(centres[part.start * LANES : part.stop * LANES]).distances
            for tile, rows in enumerate(np.split(squared, range(LANES, len(squared), LANES)), part.start):
                gaps[:, tile] = rows.min(axis=0)[: len(centres)]

        workers.over(measure, tiles, 8)
        gaps[gaps <= np.sort(gaps, axis=1)[:, [_NEAREST_TILES - 1]]] = -1
        return cls(plain.tiled, gaps, cls.plain(centres[::LANES], grid, workers))

    def homes(self, queries: np.ndarray, workers: Workers, label: str | None = None) -> Homes:
        """Each query's nearest centre, or one that is as good for clustering."""
        home, squares, grid = np.empty(len(queries), np.int32), np.empty((2, len(queries)), np.float32), self.tiled.grid

        def search(part: slice) -> None:
            rows = np.arange(part.start, part.stop)
            if grid is not None:
                home[part], squares[:, part] = self._nearest(encoded := grid.encoded(queries[part]), grid)
                rows = rows[reaches_out(encoded) | (squares[1, part] < _ROUGH_SCORE * grid.unit)]
            if len(rows):
                home[rows], squares[:, rows] = self._nearest(queries[rows], None)

        workers.over(search, len(queries), self.tiled.piece(len(queries), workers), label)
        return Homes(home, *squares)

    def visitors(
        self, queries: np.ndarray, grid: Grid | None, home: np.ndarray, to_home: np.ndarray, limits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have each centre within their squared limit, but not as home; and where each list starts."""
        tiles, rows, within = (
            self.tiled.tiles(grid),
            np.arange(len(queries), dtype=np.int32),
            self._range(home, to_home, limits, _VISIT_COSINE, self.usual),
        )
        if grid is not None:
            limits = np.minimum(limits, BEYOND * float(grid.unit)) / grid.unit
        marks = np.empty(len(tiles) * len(rows) + 1, np.int64)
        scratch = np.empty(GROUP, np.int64), aligned_zeros(GROUP, LANES)
        count = _mark_within(tiles, queries, rows, within, home, limits, grid and grid.step, marks, *scratch)
        visitors, starts = np.empty(count, np.int32), np.zeros(len(self.tiled.points) + 2, np.int64)
        _list_visitors(marks, np.empty((count, 2), np.int32), starts, visitors)
        return visitors, starts[:-1]

    def _range(
        self, around: np.ndarray, squares: np.ndarray, limits: np.ndarray, cosine: float, usual: float = np.inf
    ) -> Range:
        """For rows at these squared distances from the centres that they lie `around`."""
        along = squares - np.float32(1 - cosine**2) * np.minimum(squares, np.float32(usual))
        widest = np.square(np.sqrt(along) + np.sqrt(along + np.maximum(limits - squares, 0)))
        return Range(self.gaps, around * np.int32(self.coarse is not None), widest)

    def _nearest(self, queries: np.ndarray, grid: Grid | None) -> tuple[np.ndarray, np.ndarray]:
        home, squares = np.zeros(len(queries), np.int32), np.zeros((2, len(queries)), np.float32)
        rows = np.arange(len(queries), dtype=np.int32)
        if self.coarse is None:
            within = Range(self.gaps, home.copy(), squares[0].copy())
        else:
            tile, (to_tile, _) = self.coarse._nearest(queries, grid)
            rows = stable_order(tile).astype(np.int32)
            within = self._range(LANES * tile, to_tile, to_tile, _HOME_COSINE)
        tiles, scratch = self.tiled.tiles(grid), aligned_zeros(2, GROUP, LANES)
        state = np.empty(GROUP, np.int64), scratch, scratch.view(np.int32)
        _find_homes(
            tiles, queries, rows, within, grid and grid.step, (1 << len(tiles).bit_length()) - 1, home, squares, *state
        )
        return home, squares if grid is None else squares * grid.unit


def nearest_centres(centres: np.ndarray, points: np.ndarray, workers: Workers, label: str | None = None) -> Homes:
    """Each point's nearest centre, or one that is as good for clustering."""
    return Centres.plain(centres, grid_for(points, len(centres)), workers).homes(points, workers, label)


@inlined
def _in_range(within: Range, rows: np.ndarray, at: int, first: int, wanted: np.ndarray) -> int:
    """Of the 16 tiles from `first`, put those that each of a group's rows meets in `wanted`. Returns their union."""
    either = 0
    for member in range(GROUP):
        row = rows[min(at + member, len(rows) - 1)]
        gaps = load(within.gaps, within.around[row] * within.gaps.shape[1] + first)
        wanted[member] = lanes_below(gaps, within.limits[row]) * (at + member < len(rows))
        either |= wanted[member]
    return either


@kernel
def _find_homes(
    tiles: np.ndarray,
    queries: np.ndarray,
    rows: np.ndarray,
    within: Range,
    step: float | None,
    tile_bits: int,
    home: np.ndarray,
    squares: np.ndarray,
    wanted: np.ndarray,
    scratch: np.ndarray,
    scratch_bits: np.ndarray,
) -> None:
    """Each row's nearest point and its score; and in `squares[1]`, about that of the sixth nearest.

    Only the best point in each lane is kept, which needs no branch. The fifth of those is on average the sixth of all.
    A score carries its tile's number in its lowest bits.
    """
    least, spare, kept_bits = scratch[0], scratch[1], integer_lanes(~tile_bits)
    for at in range(0, len(rows), GROUP):
        starts = row_starts(rows, at, len(rows), queries.shape[1], MEMBERS)
        store(least, 0, zeros(starts) + np.inf)
        for first in range(0, len(tiles), LANES):
            left = _in_range(within, rows, at, first, wanted)
            while left:
                lane = first_lane(left)
                left &= left - 1
                for member in range(GROUP):
                    scratch_bits[1, 0, member] = first + lane | INFINITY_BITS & (wanted[member] >> lane & 1) - 1
                found = and_integers(tile_scores(tiles, first + lane, queries, starts, step), kept_bits)
                found, before = or_integers(found, broadcast(spare, 0, MEMBERS)), load(least, 0, MEMBERS)
                store(least, 0, if_below(found, before, found, before))
        for member in range(min(GROUP, len(rows) - at)):
            own, rank, row = load(least, member * LANES), zeros((0,)), rows[at + member]
            for lane in range(LANES):
                rank = rank + if_below(least[member, lane], own, 1.0, 0.0)
            lane = first_lane(lanes_below(rank, 0.5))
            home[row] = (scratch_bits[0, member, lane] & tile_bits) * LANES + lane
            store(least, member * LANES, and_integers(own, kept_bits))
            store(spare, 0, if_below(rank, 4.5, load(least, member * LANES), 0.0))
            fifth = scratch_bits[1, 0, 0]
            for other in range(1, LANES):
                fifth = max(fifth, scratch_bits[1, 0, other])
            scratch_bits[1, 0, 0] = fifth
            squares[0, row], squares[1, row] = least[member, lane], spare[0, 0]


@kernel
def _mark_within(
    tiles: np.ndarray,
    queries: np.ndarray,
    rows: np.ndarray,
    within: Range,
    home: np.ndarray,
    limits: np.ndarray,
    step: float | None,
    marks: np.ndarray,
    wanted: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """A mark is a row, a tile, and the lanes whose scores are below the row's limit. Returns the number of lanes."""
    filled, count = 0, 0
    for at in range(0, len(rows), GROUP):
        starts = row_starts(rows, at, len(rows), queries.shape[1], MEMBERS)
        for first in range(0, len(tiles), LANES):
            left = _in_range(within, rows, at, first, wanted)
            while left:
                lane = first_lane(left)
                left &= left - 1
                tile = first + lane
                store(scratch, 0, tile_scores(tiles, tile, queries, starts, step))
                for member in range(GROUP):
                    row = np.uintp(min(at + member, len(rows) - 1))
                    mask = lanes_below(load(scratch, member * LANES), limits[row]) * (wanted[member] >> lane & 1)
                    mask &= ~((home[row] >> 4 == tile) << (home[row] & 15))
                    marks[np.uintp(filled)] = np.int64(row) << 40 | tile << 16 | mask
                    filled, count = filled + (mask != 0), count + lane_count(mask)
    return count


@kernel
def _list_visitors(marks: np.ndarray, visits: np.ndarray, starts: np.ndarray, visitors: np.ndarray) -> None:
    """Sort the marked lanes by counting. `starts` begins as zeros, with two places more than there are centres."""
    at, mark = -1, 0
    for visit in range(len(visits)):
        used_up = mark & 0xFFFF == 0
        at += used_up
        mark += (marks[np.uintp(at)] - mark) * used_up
        centre = (mark >> 16 & 0xFFFFFF) * LANES + first_lane(mark)
        visits[visit, 0], visits[visit, 1] = centre, mark >> 40
        starts[np.uintp(centre + 2)] += 1
        mark &= mark - 1
    for centre in range(2, len(starts)):
        starts[centre] += starts[centre - 1]
    for visit in range(len(visits)):
        end = np.uintp(visits[visit, 0] + 1)
        visitors[np.uintp(starts[end])] = visits[visit, 1]
        starts[end] += 1
