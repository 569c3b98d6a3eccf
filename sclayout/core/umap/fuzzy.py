"""UMAP's fuzzy neighbour graph."""

import math
from typing import Any

import numpy as np

from sclayout.core.graph.build import Graph, by_rows, sorted_rows
from sclayout.core.graph.symmetry import Join, symmetrise
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.lanes import (
    LANES,
    bits_as_number,
    if_below,
    lanes_below,
    load,
    number_as_bits,
    store,
    zeros,
)
from sclayout.core.runtime.tiles import tile, untile
from sclayout.core.runtime.workers import Workers

_LOG2_E = math.log2(math.e)


def fuzzy_graph(neighbors: Neighbors, workers: Workers) -> Graph:
    """The fuzzy union w + w' - w w' of each cell's memberships. `neighbors` leave out the cell itself."""
    count = len(neighbors.indices)

    def directed_rows(rows: slice) -> Graph:
        return sorted_rows(neighbors.indices[rows], memberships(neighbors.distances[rows]), count, 0)

    return symmetrise(by_rows(directed_rows, count, workers), Join.UNION, workers)


def memberships(distances: np.ndarray) -> np.ndarray:
    """exp(-(d - rho) / sigma), with rho the least non-zero distance and sigma such that a row sums to log2(k).

    k counts the cell itself, and sigma is at least a thousandth of the row's mean distance.
    """
    tiles = tile(distances, np.inf)
    targets = np.log2(np.arange(distances.shape[1], dtype=np.float32) + 2)
    _to_memberships(tiles, targets, np.empty(tiles.shape[1:], np.float32))
    return untile(tiles, len(distances))


@kernel
def _to_memberships(tiles: np.ndarray, targets: np.ndarray, gaps: np.ndarray) -> None:
    """In place, for 16 rows at a time. `targets` are the sums for 1, 2, ... neighbours."""
    width = tiles.shape[1]
    for number in range(len(tiles)):
        own, count, total, rho = tiles[number], zeros((0,)), zeros((0,)), zeros((0,)) + 1e30
        for column in range(width):
            distance = load(own, column * LANES)
            count, total = count + if_below(distance, np.inf, 1, 0), total + if_below(distance, np.inf, distance, 0)
            rho = if_below(0, distance, if_below(distance, rho, distance, rho), rho)
        scale, target = (count + 1) / if_below(total, 1e-30, 1e-30, total), zeros((0,))
        for column in range(width):
            target = if_below(column, count, targets[column], target)
            gap = load(own, column * LANES) - rho
            store(gaps, column * LANES, if_below(gap, 0, 0, gap) * scale)

        # The log of the sum is convex and falling in 1 / sigma, so Newton's steps from zero never overshoot.
        rate = zeros((0,))
        for _ in range(40):
            mass, moment = zeros((0,)), zeros((0,))
            for column in range(width):
                gap = load(gaps, column * LANES)
                weight = if_below(gap, np.inf, _falling(gap * rate), 0)
                store(own, column * LANES, weight)
                mass, moment = mass + weight, moment + if_below(gap, np.inf, weight * gap, 0)
            excess = if_below(rate, 1000, 2 * (mass - target) / (mass + target), 0)  # just under log(mass / target)
            if not lanes_below(1e-5, excess):
                break
            rate = rate + if_below(1e-5, excess, excess * mass / (moment + 1e-20), 0)
            rate = if_below(rate, 1000, rate, 1000)


@inlined
def _falling(values: Any) -> Any:
    """exp(-x) for x >= 0, to seven digits, and no less than exp(-60): a power of two, times a short Taylor series."""
    values = if_below(values, 60, values, 60)
    halvings = bits_as_number(number_as_bits(values * _LOG2_E + 0.5))
    rest = halvings * (1 / _LOG2_E) - values
    series = 1 + rest * (1 + rest * (1 / 2 + rest * (1 / 6 + rest * (1 / 24 + rest * (1 / 120 + rest * (1 / 720))))))
    return series * number_as_bits((127 - halvings) * 2.0**23)
