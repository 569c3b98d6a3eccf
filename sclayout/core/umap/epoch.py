"""One epoch of UMAP's forces. Each node reads frozen positions and writes only its own, so threads cannot race."""

import math
from typing import Any, NamedTuple

import numpy as np

from sclayout.core.runtime.jit import inlined, kernel
from sclayout.core.runtime.lanes import (
    LANES,
    bits_as_number,
    broadcast,
    gather,
    interleaved,
    load,
    number_as_bits,
    sqrt,
    store,
    sum_rows,
    zeros,
)
from sclayout.core.runtime.relay import FINISHED, hand_in, take_piece
from sclayout.core.umap.edges import TiledEdges

RUN = 32
# Read as a logarithm, the bits fall short by this much on average.
_MANTISSA, _BITS_BIAS = 2.0**23, 0.0573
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
    negatives: int
    anchoring: float
    spring: float


class Nodes(NamedTuple):
    """Per-node state in tiles. `draws` are nodes sampled by mass; a tile takes a run of them as its negatives."""

    positions: np.ndarray
    anchors: np.ndarray
    velocity: np.ndarray
    variance: np.ndarray
    draws: np.ndarray


@inlined
def scaled_power(base: Any, exponent: float, log2_factor: float) -> Any:
    """Factor * base^exponent, as if for a base within 8%: a float's bits are nearly its base-2 logarithm."""
    offset = (log2_factor + (127 - _BITS_BIAS) * (1 - exponent)) * _MANTISSA
    return number_as_bits(bits_as_number(base) * exponent + offset)


class Course(NamedTuple):
    """By epoch: the learning rate, what is left of the last axis, a random number, and the anchors' scale.

    That scale is the map's size over `anchor_size`, as the `probes` show it. So anchors give a shape and no size.
    """

    rates: np.ndarray
    flattening: np.ndarray
    salts: np.ndarray
    scales: np.ndarray
    probes: np.ndarray
    anchor_size: float


@kernel
def run_epochs(
    board: np.ndarray,
    first_piece: int,
    bounds: np.ndarray,
    first_epoch: int,
    last_epoch: int,
    scratch: np.ndarray,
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
    scratch: np.ndarray,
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
    log2_a, b, width = math.log2(forces.a), forces.b, len(axes)
    anchor_scale, rate, salt = course.scales[epoch], course.rates[epoch], course.salts[epoch]
    runs = len(nodes.draws) // forces.negatives
    for tile in range(first, last):
        at = tile * width * LANES
        own = load(nodes.positions, at, axes)

        pull = zeros(axes)  # 2ab q^(b-1) / (1 + a q^b) along each edge
        for run in range(edges.starts[tile], edges.starts[tile + 1], RUN):
            length = min(RUN, edges.starts[tile + 1] - run)
            for row in range(length):  # a loop of nothing but loads keeps many cache misses in flight at once
                store(scratch, row * width * LANES, gather(frozen, edges.targets, (run + row) * LANES, axes) - own)
            for row in range(length):
                gap = load(scratch, row * width * LANES, axes)
                squared = sum_rows(gap * gap, 1e-8)
                curve = scaled_power(squared, b, log2_a)
                stiffness = curve / (squared * curve + squared) + forces.spring
                pull = pull + gap * (load(edges.weights, (run + row) * LANES) * stiffness)

        push = zeros(axes)  # 2b / (q (1 + a q^b)) from each negative
        run = (((tile * 0x9E3779B1 + salt) & 0x7FFFFFFF) * runs) >> 31
        for draw in range(run * forces.negatives, (run + 1) * forces.negatives):
            gap = own - broadcast(frozen, nodes.draws[np.uintp(draw)] * width, axes)
            squared = sum_rows(gap * gap, SOFTENING)
            push = push + gap * (1.0 / (squared * scaled_power(squared, b, log2_a) + squared))

        to_anchor = load(nodes.anchors, at, axes) * anchor_scale - own
        force = pull + push * (forces.repulsion / forces.negatives) + to_anchor * forces.anchoring
        velocity = load(nodes.velocity, at, axes) * _MOMENTUM + force * (1 - _MOMENTUM)
        size = sum_rows(force * force, 1e-20)
        variance = load(nodes.variance, tile * LANES) * _VARIANCE_MEMORY + size * (1 - _VARIANCE_MEMORY)
        store(nodes.velocity, at, velocity)
        store(nodes.variance, tile * LANES, variance)
        store(nodes.positions, at, own + velocity * (rate / sqrt(variance)))
        last_axis = at + (width - 1) * LANES
        store(nodes.positions, last_axis, load(nodes.positions, last_axis) * course.flattening[epoch])
        store(moved, at, interleaved(load(nodes.positions, at, axes)))
