"""Distance kernels: a group of queries against a tile of 16 points, in registers.

Distances are sums of squared differences, not `|x|^2 - 2 x.y + |y|^2`. So they lose nothing to
cancellation, copies are at exactly zero, and a pair's distance never depends on the rows around it.

A query's best matches so far are one row of `best` and `found`, sorted, from column 1. Column 0 holds
minus infinity, which lets an insertion shift the whole row without a branch. `found` and `ids` hold
int32 point numbers viewed as float32, so that they can move through the same lanes.
"""

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features

from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.lanes import (
    LANES,
    broadcast,
    first_lane,
    if_below,
    lanes_below,
    load,
    row_starts,
    store,
    zeros,
)

# As many rows of sums as the registers hold, with what the loop needs beside them.
GROUP = 10 if "+avx512f" in (numba.config.CPU_FEATURES or get_host_cpu_features().flatten()) else 6
_MEMBERS = tuple(range(GROUP))


@inlined
def _squared_distances(tiles: np.ndarray, tile: int, queries: np.ndarray, starts: tuple[int, ...]) -> object:
    columns = queries.shape[1]
    total = zeros(starts)
    for column in range(columns):
        difference = load(tiles, (tile * columns + column) * LANES) - broadcast(queries, column, starts)
        total = total + difference * difference
    return total


@inlined
def _insert(best: np.ndarray, found: np.ndarray, row: int, distance: float, point: float) -> None:
    """Shift the entries above `distance` one place up, and put the point in the gap."""
    first = row * best.shape[1]
    at = first + best.shape[1] - LANES
    while at > first:
        before, current = load(best, at - 1), load(best, at)
        moved = if_below(distance, before, load(found, at - 1), point)
        store(found, at, if_below(distance, current, moved, load(found, at)))
        store(best, at, if_below(distance, current, if_below(distance, before, before, distance), current))
        at -= LANES


@kernel
def scan(
    tiles: np.ndarray,
    ids: np.ndarray,
    tile_starts: np.ndarray,
    queries: np.ndarray,
    visitors: np.ndarray,
    visitor_starts: np.ndarray,
    k: int,
    best: np.ndarray,
    found: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Offer each cluster's points to the queries that visit it."""
    for cluster in range(len(tile_starts) - 1):
        stop = visitor_starts[cluster + 1]
        for at in range(visitor_starts[cluster], stop, GROUP):
            starts = row_starts(visitors, at, stop, queries.shape[1], _MEMBERS)
            bounds = row_starts(visitors, at, stop, best.shape[1], _MEMBERS)
            for tile in range(tile_starts[cluster], tile_starts[cluster + 1]):
                distances = _squared_distances(tiles, tile, queries, starts)
                if lanes_below(distances, broadcast(best, k, bounds)) == 0:
                    continue
                store(scratch, 0, distances)
                for member in range(min(GROUP, stop - at)):
                    row = visitors[at + member]
                    mask = lanes_below(load(scratch, member * LANES), best[row, k])
                    while mask:
                        lane = first_lane(mask)
                        _insert(best, found, row, scratch[member, lane], ids[tile * LANES + lane])
                        mask &= mask - 1


@kernel
def mark_within(
    tiles: np.ndarray, queries: np.ndarray, rows: np.ndarray, limits: np.ndarray, masks: np.ndarray, scratch: np.ndarray
) -> None:
    """Set bit l of `masks[tile, row]` where that point's squared distance is below the row's limit."""
    for at in range(0, len(rows), GROUP):
        starts = row_starts(rows, at, len(rows), queries.shape[1], _MEMBERS)
        for tile in range(len(tiles)):
            store(scratch, 0, _squared_distances(tiles, tile, queries, starts))
            for member in range(min(GROUP, len(rows) - at)):
                masks[tile, at + member] = lanes_below(load(scratch, member * LANES), limits[at + member])


@kernel
def all_distances(
    tiles: np.ndarray, queries: np.ndarray, rows: np.ndarray, out: np.ndarray, scratch: np.ndarray
) -> None:
    """Fill `out[row, point]` with every squared distance."""
    for at in range(0, len(rows), GROUP):
        starts = row_starts(rows, at, len(rows), queries.shape[1], _MEMBERS)
        for tile in range(len(tiles)):
            store(scratch, 0, _squared_distances(tiles, tile, queries, starts))
            for member in range(min(GROUP, len(rows) - at)):
                store(out, (at + member) * out.shape[1] + tile * LANES, load(scratch, member * LANES))


@kernel
def list_visitors(masks: np.ndarray, home: np.ndarray, ends: np.ndarray, visitors: np.ndarray, fill: bool) -> None:
    """Count each cluster's marked rows, home rows aside, into `ends`; with `fill`, also list them."""
    for tile in range(len(masks)):
        for row in range(masks.shape[1]):
            mask = np.int64(masks[tile, row])
            while mask:
                cluster = tile * LANES + first_lane(mask)
                mask &= mask - 1
                if cluster != home[row]:
                    if fill:
                        visitors[ends[cluster]] = row
                    ends[cluster] += 1


@kernel
def fill_tiles(points: np.ndarray, ids: np.ndarray, tiles: np.ndarray) -> None:
    """Copy the points named by `ids` into tiles. Empty lanes (-1) lie at infinity, so they never match."""
    for tile in range(len(tiles)):
        for lane in range(LANES):
            point = ids[tile * LANES + lane]
            for column in range(points.shape[1]):
                tiles[tile, column, lane] = points[point, column] if point >= 0 else np.inf
