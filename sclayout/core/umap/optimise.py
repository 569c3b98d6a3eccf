"""The epoch loop on one graph."""

from functools import partial

import numpy as np

from sclayout.core.runtime.lanes import LANES
from sclayout.core.runtime.relay import run_rounds
from sclayout.core.runtime.tiles import aligned_zeros, tile, tile_count
from sclayout.core.runtime.workers import Workers, progress, slices
from sclayout.core.umap.edges import tile_edges
from sclayout.core.umap.epoch import Course, Nodes, Scratch, run_epochs
from sclayout.core.umap.levels import Level
from sclayout.core.umap.negatives import Strata
from sclayout.core.umap.schedule import Stage

# In rows of 16 forces: what makes up for handing a piece between threads, and what each does before Ctrl-C is heard.
_ROWS_WORTH_A_THREAD, _ROWS_IN_A_RUN = 700, 5_000_000


def optimise(
    level: Level,
    order: np.ndarray,
    start: np.ndarray,
    anchors: np.ndarray,
    stage: Stage,
    rng: np.random.Generator,
    workers: Workers,
    held: np.ndarray | None = None,
) -> np.ndarray:
    """Move the nodes that are not `held` from `start`, one epoch for each of the stage's rates."""
    forces, sampling, rates, mass = stage.forces, stage.sampling, stage.rates, level.mass
    edges, placed, place = tile_edges(level.graph, mass, order, sampling.edges, workers)
    tiles, axes = tile_count(len(placed)), tuple(range(start.shape[1]))
    strata = Strata.of(mass[placed], sampling.negatives, sampling.near, rng)
    positions, tiled_anchors, velocity = aligned_zeros(3, tiles, len(axes), LANES)
    nodes = Nodes(positions, tiled_anchors, velocity, aligned_zeros(tiles, LANES), strata)
    rows = np.zeros((2, tiles * LANES, len(axes)), np.float32)

    def fill(part: slice) -> None:
        own = placed[span := slice(part.start * LANES, part.stop * LANES)]
        rows[0, span][: len(own)] = start.take(own, axis=0)
        positions[part], tiled_anchors[part] = tile(rows[0, span]), tile(anchors.take(own, axis=0))

    workers.over(fill, tiles, 1024)
    if held is not None:  # Adam divides a step by the root of this
        nodes.variance.reshape(-1)[: len(placed)][held[placed]] = np.inf

    probes, epochs = strata.draws[:: len(strata.draws) // 1024].copy(), len(rates)
    anchor_size = _size(anchors[placed[probes]])
    scales = np.full(epochs + 1, _size(rows[0, probes]) / anchor_size if anchor_size else 0.0)
    flattening = np.ones(epochs, np.float32) if stage.flattening is None else stage.flattening.astype(np.float32)
    course = Course(rates, flattening, scales, probes, anchor_size)

    work = 2 * edges.starts[0] + sampling.negatives * np.arange(tiles + 1)
    threads = int(np.clip(work[-1] // _ROWS_WORTH_A_THREAD, 1, workers.count))
    pieces = 1 if threads == 1 else threads * int(np.clip(work[-1] // (threads * _ROWS_WORTH_A_THREAD), 1, 4))
    bounds = np.searchsorted(work, np.arange(pieces + 1) * work[-1] // pieces)
    runs = slices(epochs, max(threads * _ROWS_IN_A_RUN // int(work[-1]), 1))

    def take_part(run: slice, board: np.ndarray, first_piece: int) -> bool:
        state = Scratch.of(sampling.negatives, len(axes)), rows, edges, nodes, forces, course, axes
        return run_epochs(board, first_piece, bounds, run.start, run.stop, *state)

    for run in progress(runs, len(runs), "Laying out"):
        run_rounds(partial(take_part, run), pieces, threads, workers)

    return rows[epochs % 2].take(place, axis=0)


def _size(points: np.ndarray) -> float:
    return float(np.sqrt(np.einsum("ij,ij->i", points, points)).mean())
