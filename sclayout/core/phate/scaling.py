"""From one island's diffused probabilities to its layout."""

import numpy as np
from scipy import linalg

from sclayout.core.graph.build import Graph
from sclayout.core.graph.paths import PIVOTS, path_scores
from sclayout.core.matrices import spaced_rows
from sclayout.core.phate.diffusion import POTENTIAL_FLOOR, potential
from sclayout.core.runtime.workers import Workers

# The share of all that leaves a node which ties it to another in the MDS.
_LIKELY_STEP = 0.1
# Path lengths have a say where diffusion reaches under this share of the nodes; at most this many times its own.
_SHORT_REACH, _PATHS_SAY = 0.4, 3.0
_PATH_AXES = 8


def island_potential(
    diffused: np.ndarray, pool: np.ndarray, weights: Graph, gamma: float, workers: Workers
) -> np.ndarray:
    """The potential, made in place of `diffused`, whose columns count as often as their `pool` has nodes.

    Beyond diffusion's reach all nodes are equally far, which would wind a long thin trajectory into a ball. There,
    further columns hold the path lengths.
    """
    few, sizes = spaced_rows(len(diffused), 128), np.bincount(pool)
    reach = np.average((diffused[few] > POTENTIAL_FLOOR).mean(axis=0), weights=sizes)
    say, potentials = _PATHS_SAY * max(1 - reach / _SHORT_REACH, 0), potential(diffused, gamma, workers)
    potentials *= np.sqrt(sizes, dtype=np.float32)
    if say == 0:
        return potentials
    paths = path_scores(weights, spaced_rows(len(potentials), PIVOTS), _PATH_AXES)
    scale = say * np.linalg.norm(potentials[few]) / (np.linalg.norm(paths[few]) or 1)
    return np.hstack([potentials, paths * scale], dtype=np.float32)


def potential_axes(powers: list[np.ndarray], gamma: float, count: int, workers: Workers) -> np.ndarray:
    """The nodes on the potential's first principal axes, from each island's diffused probabilities."""
    potentials = potential(linalg.block_diag(*powers), gamma, workers)
    size, gram = len(potentials), potentials @ potentials.T
    squares, axes = linalg.eigh(gram, subset_by_index=(max(size - count, 0), size - 1), overwrite_a=True)
    scores = (axes * np.sqrt(squares.clip(0)))[:, ::-1]
    scores *= np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(scores.shape[1])])
    return np.pad(scores, [(0, 0), (0, count - scores.shape[1])])


def likely_steps(weights: Graph) -> np.ndarray:
    """The pairs of nodes between which diffusion mostly passes, one a row."""
    rows = np.repeat(np.arange(weights.shape[0], dtype=np.int32), np.diff(weights.indptr))
    leaving = weights.data * (rows != weights.indices)
    limits = _LIKELY_STEP * np.add.reduceat(leaving, weights.indptr[:-1])
    likely = np.flatnonzero(leaving > np.repeat(limits, np.diff(weights.indptr)))
    return np.column_stack([rows[likely], weights.indices[likely]]).astype(np.int32)
