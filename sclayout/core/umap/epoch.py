"""One epoch of UMAP's forces. Each node reads frozen positions and writes only its own, so threads cannot race."""

import math
from typing import Any, NamedTuple

import numpy as np

from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.lanes import (
    LANES,
    add_integers,
    broadcast,
    gather,
    integer_lanes,
    interleaved,
    load,
    pair_products,
    shift_integers,
    sqrt,
    store,
    subtract_integers,
    sum_rows,
    zeros,
)
from sclayout.core.runtime.relay import FINISHED, hand_in, take_piece
from sclayout.core.runtime.tiles import aligned_zeros
from sclayout.core.umap.edges import TiledEdges
from sclayout.core.umap.negatives import Strata, draw

_RUN = 32
# Read as a logarithm, the bits fall short by this much on average.
_MANTISSA, _BITS_BIAS = 2.0**23, 0.0573
# A slope multiplies a float's upper 16 bits, and has this many binary places.
_SLOPE_BITS = 12
_RECIPROCAL = round(2 * (127 - _BITS_BIAS) * _MANTISSA)
_MOMENTUM, _VARIANCE_MEMORY = 0.8, 0.95
# Added to the squared distance in the repulsion; it bounds the push as UMAP's clipping does.
SOFTENING = 0.02


class Forces(NamedTuple):
    """The curve 1 / (1 + a q^b) in the squared distance q, and the weight of each force against attraction.

    UMAP's attraction fades as 1 / distance, so a torn edge never heals. `spring` adds a pull that grows with it.
    """

    a: float
    b: float
    repulsion: float
    anchoring: float
    spring: float


class Nodes(NamedTuple):
    """Per-node state in tiles."""

    positions: np.ndarray
    anchors: np.ndarray
    velocity: np.ndarray
    variance: np.ndarray
    strata: Strata


@inlined
def power_law(exponent: float, log2_factor: float) -> tuple[Any, Any]:
    """Factor * q^exponent as a line through a float's bits, which are nearly its base-2 logarithm."""
    slope = round(exponent * 2**_SLOPE_BITS)
    offset = (log2_factor + (127 - _BITS_BIAS) * (1 - slope / 2**_SLOPE_BITS)) * _MANTISSA
    return integer_lanes(slope << 16), integer_lanes(round(offset))


@inlined
def falloff(squared: Any, law: tuple[Any, Any]) -> Any:
    """1 / (q + factor * q^exponent), within about a tenth. Integer steps have a quarter of a division's delay."""
    power = add_integers(shift_integers(pair_products(squared, law[0]), integer_lanes(16 - _SLOPE_BITS)), law[1])
    return subtract_integers(integer_lanes(_RECIPROCAL), squared + power)


class Course(NamedTuple):
    """By epoch: the learning rate, what is left of the last axis, and the anchors' scale.

    That scale is the map's size over `anchor_size`, as the `probes` show it. So anchors give a shape and no size.
    """

    rates: np.ndarray
    flattening: np.ndarray
    scales: np.ndarray
    probes: np.ndarray
    anchor_size: float


class Scratch(NamedTuple):
    """One thread's room for a tile's edges and negatives."""

    gaps: np.ndarray
    drawn: np.ndarray
    negatives: np.ndarray

    @classmethod
    def of(cls, negatives: int, axes: int) -> "Scratch":
        """Zeros."""
        return cls(aligned_zeros(_RUN, axes, LANES), np.zeros(negatives, np.uint32), aligned_zeros(negatives, axes))


@kernel
def run_epochs(
    board: np.ndarray,
    first_piece: int,
    bounds: np.ndarray,
    first_epoch: int,
    last_epoch: int,
    scratch: Scratch,
    rows: np.ndarray,
    edges: TiledEdges,
    nodes: Nodes,
    forces: Forces,
    course: Course,
    axes: tuple[int, ...],
) -> bool:
    """One thread's part in some epochs. They read and write the positions in `rows[0]` and `rows[1]` by turns."""
    while True:
        ticket = take_piece(board, first_piece, last_epoch - first_epoch)
        if ticket < 0:
            return ticket == FINISHED
        epoch, piece = first_epoch + ticket // (len(bounds) - 1), ticket % (len(bounds) - 1)
        frozen, moved = rows[epoch % 2], rows[1 - epoch % 2]
        if piece == 0:
            _measure(frozen, course, epoch)
        _move_tiles(bounds[piece], bounds[piece + 1], scratch, frozen, moved, edges, nodes, forces, course, epoch, axes)
        hand_in(board)


@inlined
def _measure(frozen: np.ndarray, course: Course, epoch: int) -> None:
    """Set the next epoch's scale."""
    course.scales[epoch + 1] = course.scales[epoch]
    if epoch % 8 == 0 and course.anchor_size > 0:
        total = 0.0
        for probe in range(len(course.probes)):
            squared = 0.0
            for axis in range(frozen.shape[1]):
                squared += frozen[course.probes[probe], axis] ** 2
            total += math.sqrt(squared)
        course.scales[epoch + 1] = total / len(course.probes) / course.anchor_size


@inlined
def _move_tiles(
    first: int,
    last: int,
    scratch: Scratch,
    frozen: np.ndarray,
    moved: np.ndarray,
    edges: TiledEdges,
    nodes: Nodes,
    forces: Forces,
    course: Course,
    epoch: int,
    axes: tuple[int, ...],
) -> None:
    """Take one Adam step for the tiles from `first` up to `last`."""
    log2_a, width = math.log2(forces.a), len(axes)
    attraction, repulsion = power_law(1 - forces.b, -log2_a), power_law(1 + forces.b, log2_a)
    strata, (gaps, drawn, negatives) = nodes.strata, scratch
    starts = edges.starts[epoch % len(edges.starts)]
    anchor_scale, rate = course.scales[epoch], course.rates[epoch]
    for tile in range(first, last):
        at = tile * width * LANES
        own = load(nodes.positions, at, axes)

        pull = zeros(axes)  # 2ab q^(b-1) / (1 + a q^b) along each edge
        for run in range(starts[tile], starts[tile + 1], _RUN):
            length = min(_RUN, starts[tile + 1] - run)
            for row in range(length):  # a loop of nothing but loads keeps many cache misses in flight at once
                store(gaps, row * width * LANES, gather(frozen, edges.targets, (run + row) * LANES, axes) - own)
            for row in range(length):
                gap = load(gaps, row * width * LANES, axes)
                stiffness = falloff(sum_rows(gap * gap, 1e-8), attraction) + forces.spring
                pull = pull + gap * (load(edges.weights, (run + row) * LANES) * stiffness)

        push = zeros(axes)  # 2b / (q (1 + a q^b)) from each negative
        if tile == first or tile % (1 << strata.sharing) == 0:
            draw(strata, tile, epoch, frozen, drawn, negatives, axes)
        for stratum in range(len(strata.shares)):
            gap = own - broadcast(negatives, stratum * width, axes)
            push = push + gap * (falloff(sum_rows(gap * gap, SOFTENING), repulsion) * strata.shares[stratum])

        to_anchor = load(nodes.anchors, at, axes) * anchor_scale - own
        force = pull + push * forces.repulsion + to_anchor * forces.anchoring
        velocity = load(nodes.velocity, at, axes) * _MOMENTUM + force * (1 - _MOMENTUM)
        size = sum_rows(force * force, 1e-20)
        variance = load(nodes.variance, tile * LANES) * _VARIANCE_MEMORY + size * (1 - _VARIANCE_MEMORY)
        store(nodes.velocity, at, velocity)
        store(nodes.variance, tile * LANES, variance)
        store(nodes.positions, at, own + velocity * (rate / sqrt(variance)))
        last_axis = at + (width - 1) * LANES
        store(nodes.positions, last_axis, load(nodes.positions, last_axis) * course.flattening[epoch])
        store(moved, at, interleaved(load(nodes.positions, at, axes)))
