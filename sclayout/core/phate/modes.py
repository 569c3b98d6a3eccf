"""Columns carried along the random walk between cells: any values, and noise that is left with its slow modes."""

import numpy as np

from sclayout.core.graph.build import Graph, row_normalised, row_sums
from sclayout.core.graph.coarsen import coarsened
from sclayout.core.matrices import spaced_rows
from sclayout.core.products import PANEL, times_into
from sclayout.core.runtime.tiles import aligned_zeros
from sclayout.core.runtime.workers import Workers, slices

# Each pair holds up to the first of these numbers of cells, and from the second. There a landmark has hundreds of
# cells, and the finer settings cost time and only trace the doublets between clusters.
_CELLS = (200_000, 600_000)
# Features, in panels of 32. Few are used up by the large clusters and the outliers, and leave none for the detail.
_FEATURE_PANELS = (2, 1)
# A graph is coarsened only while it has more than both of these, since coarsening blurs the landmarks' borders.
_COARSE_NODES, _COARSE_EDGES = 20_000, (2_000_000, 0)
_COARSE_STEPS, _FINE_STEPS = (20, 12), 4


def slow_modes(kernel: Graph, rng: np.random.Generator, workers: Workers) -> np.ndarray:
    """Random vectors, diffused and whitened: a cheap stand-in for the operator's leading eigenvectors.

    A few steps reach nowhere among a million cells, so most are taken on a coarsened graph.
    """
    count, edges, steps = (
        round(np.interp(kernel.shape[0], _CELLS, pair)) for pair in (_FEATURE_PANELS, _COARSE_EDGES, _COARSE_STEPS)
    )
    coarse, parent = coarsened(kernel, _COARSE_NODES, edges, workers)
    root_mass, walk = np.sqrt(row_sums(coarse, workers))[:, None], row_normalised(coarse, workers)
    noise = rng.random((len(root_mass), count * PANEL), np.float32)
    workers.over(
        lambda rows: np.divide(noise[rows] - np.float32(0.5), root_mass[rows], out=noise[rows]), len(noise), 4096
    )
    panels = [diffused(walk, noise[:, part], steps, workers) for part in slices(count * PANEL, PANEL)]
    if coarse is not kernel:
        walk = row_normalised(kernel, workers)
        panels = [diffused(walk, panel, _FINE_STEPS, workers, parent) for panel in panels]
    del walk
    features = np.empty((len(parent), count * PANEL), np.float32) if count > 1 else panels[0]
    sample = np.hstack([panel[spaced_rows(len(features), _COARSE_NODES)] for panel in panels])
    middle = sample.mean(axis=0)

    def scatter(rows: slice) -> np.ndarray:
        centred = np.subtract(sample[rows], middle, dtype=np.float64)
        return centred.T @ centred

    variances, axes = np.linalg.eigh(workers.total(scatter, len(sample), 2048) / len(sample))
    whitening = (axes / np.sqrt(variances.clip(min=1e-6 * variances[-1] + 1e-30))).astype(np.float32)

    def whiten(rows: slice) -> None:
        features[rows] = (np.hstack([panel[rows] for panel in panels]) - middle) @ whitening

    workers.over(whiten, len(features), 4096)
    return features


def diffused(
    walk: Graph, start: np.ndarray, steps: int, workers: Workers, rows: np.ndarray | None = None
) -> np.ndarray:
    """`walk` to the power `steps`, times `start` or `start[rows]`, which has up to `PANEL` columns."""
    values, spare = aligned_zeros(walk.shape[0], PANEL), aligned_zeros(walk.shape[0], PANEL)

    def fill(part: slice) -> None:
        values[part, : start.shape[1]] = start[part if rows is None else rows[part]]

    workers.over(fill, len(values), 1 << 14)
    for _ in range(steps):
        times_into(spare, walk, values, workers)
        values, spare = spare, values
    return values[:, : start.shape[1]]
