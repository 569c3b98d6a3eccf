"""Distance kernels: a group of queries against a tile of 16 points, in registers.

Points are ranked by a *score*. That is their squared distance. On a grid it is |x|^2 / 2 + |q|^2 / 2 - x.q for their
integers, which takes a quarter of the arithmetic, and `remeasure` then gives the matches their true distances. Kernels
take the grid's `step`, or None, only so that each way is compiled by itself.

A query's best matches so far are one sorted row of `best` and `found`. `found` and `ids` hold int32 point numbers
viewed as float32, so that they can move through the same lanes.
"""

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features

from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.lanes import (
    LANES,
    add_integers,
    bits_as_number,
    broadcast,
    first_lane,
    if_below,
    lanes_below,
    last_lane,
    load,
    pair_products,
    row_starts,
    rows_below,
    shifted,
    store,
    sum_lanes,
    zeros,
)

# As many rows of sums as the registers hold, with what the loop needs beside them.
GROUP = 10 if "+avx512f" in (numba.config.CPU_FEATURES or get_host_cpu_features().flatten()) else 5
MEMBERS = tuple(range(GROUP))
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


@inlined
def tile_scores(
    tiles: np.ndarray, tile: int, queries: np.ndarray, starts: tuple[int, ...], step: float | None
) -> object:
    """On the grid, a tile holds -x."""
    columns, total = queries.shape[1], zeros(starts)
    first = tile * columns * LANES
    if step is not None:
        total = add_integers(load(tiles, first + (columns - 1) * LANES), broadcast(queries, columns - 1, starts))
        for column in range(columns - 1):
            products = pair_products(load(tiles, first + column * LANES), broadcast(queries, column, starts))
            total = add_integers(total, products)
        return bits_as_number(total)
    for column in range(columns):
        difference = load(tiles, first + column * LANES) - broadcast(queries, column, starts)
        total = total + difference * difference
    return total


@inlined
def _insert(best: np.ndarray, found: np.ndarray, row: int, mask: int, offers: np.ndarray, member: int) -> None:
    """Sort the offers that `mask` marks into a row, 16 places at a time. What falls off one part goes to the next."""
    for at in range(row * best.shape[1], (row + 1) * best.shape[1], LANES):
        scores, points = load(best, at), load(found, at)
        left = mask & lanes_below(load(offers, member * LANES), last_lane(scores)) if best.shape[1] > LANES else mask
        while left:
            lane = first_lane(left)
            left &= left - 1
            score, point = offers[member, lane], offers[GROUP, lane]
            if best.shape[1] > LANES:
                offers[member, lane] = last_lane(if_below(score, scores, scores, score))
                offers[GROUP, lane] = last_lane(if_below(score, scores, points, point))
            before = shifted(scores, -np.inf)
            points = if_below(score, scores, if_below(score, before, shifted(points, point), point), points)
            scores = if_below(score, scores, if_below(score, before, before, score), scores)
        store(best, at, scores)
        store(found, at, points)


@kernel
def scan(
    tiles: np.ndarray,
    ids: np.ndarray,
    tile_starts: np.ndarray,
    queries: np.ndarray,
    visitors: np.ndarray,
    visitor_starts: np.ndarray,
    last: int,
    step: float | None,
    best: np.ndarray,
    found: np.ndarray,
    offers: np.ndarray,
) -> None:
    """Offer each cluster's points to the queries that visit it. They must beat the match in column `last`."""
    for cluster in range(len(tile_starts) - 1):
        stop = visitor_starts[cluster + 1]
        for at in range(visitor_starts[cluster], stop, GROUP):
            starts = row_starts(visitors, at, stop, queries.shape[1], MEMBERS)
            bounds = row_starts(visitors, at, stop, best.shape[1], MEMBERS)
            for tile in range(tile_starts[cluster], tile_starts[cluster + 1]):
                store(offers, 0, tile_scores(tiles, tile, queries, starts, step))
                members = rows_below(load(offers, 0, MEMBERS), broadcast(best, last, bounds))
                members &= (1 << min(GROUP, stop - at)) - 1
                while members:
                    member = first_lane(members)
                    members &= members - 1
                    row = visitors[at + member]
                    store(offers, GROUP * LANES, load(ids, tile * LANES))
                    _insert(
                        best, found, row, lanes_below(load(offers, member * LANES), best[row, last]), offers, member
                    )


@inlined
def squared_distance(first: np.ndarray, row: int, second: np.ndarray, other: int) -> float:
    """Between a row of each array, summed from differences."""
    columns, sums = first.shape[1], zeros((0,))
    whole = columns - columns % LANES
    for column in range(0, whole, LANES):
        difference = load(first, row * columns + column) - load(second, other * columns + column)
        sums = sums + difference * difference
    if 0 < whole < columns:  # the last 16 columns, less those that are already counted
        difference = load(first, (row + 1) * columns - LANES) - load(second, (other + 1) * columns - LANES)
        sums = sums + if_below(load(_LANE_NUMBERS, 0), whole + LANES - columns, 0.0, difference * difference)
    squared = sum_lanes(sums)
    for column in range(0 if whole else columns):
        squared += (first[row, column] - second[other, column]) ** 2
    return squared


@kernel
def remeasure(points: np.ndarray, queries: np.ndarray, rows: np.ndarray, best: np.ndarray, found: np.ndarray) -> None:
    """In these rows, replace the scores by squared distances and sort by them."""
    for row in rows:
        for place in range(best.shape[1]):
            point = np.intp(found[row, place])
            if point < 0:
                best[row, place] = np.inf
                continue
            squared = squared_distance(points, point, queries, row)
            at = place
            while at and best[row, at - 1] > squared:
                best[row, at], found[row, at] = best[row, at - 1], found[row, at - 1]
                at -= 1
            best[row, at], found[row, at] = squared, point


@kernel
def all_distances(
    tiles: np.ndarray, queries: np.ndarray, rows: np.ndarray, out: np.ndarray, scratch: np.ndarray
) -> None:
    """Fill `out[row, point]` with every squared distance."""
    for at in range(0, len(rows), GROUP):
        starts = row_starts(rows, at, len(rows), queries.shape[1], MEMBERS)
        for tile in range(len(tiles)):
            store(scratch, 0, tile_scores(tiles, tile, queries, starts, None))
            for member in range(min(GROUP, len(rows) - at)):
                store(out, (at + member) * out.shape[1] + tile * LANES, load(scratch, member * LANES))
