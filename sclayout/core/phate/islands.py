"""One map from the separate layouts of a disconnected graph's components.

Diffusion never crosses between components, so their potential distances are all alike and dwarf those
inside. Each is laid out alone instead, given an area by its share of the cells, and placed by its
distance to the others in the data.
"""

import numpy as np
from scipy.spatial.distance import cdist

from sclayout.core.counting import stable_order, starts_of
from sclayout.core.mds import smacof
from sclayout.core.pca import principal_scores
from sclayout.core.runtime.workers import Workers

_MARGIN = 1.25
# No two islands lie farther apart than this many radii of the whole, so an outlier cannot squash the rest.
_WIDEST = 5.0
# Outside so large a share of the cells, the room is this share of the whole's radius, and so many of an island's own.
_NEARLY_ALL, _LEAST_ROOM, _OWN_ROOM = 0.95, 0.1, 2.0
_FITTED = 200


def arrange(positions: np.ndarray, component: np.ndarray, centroids: np.ndarray | None, workers: Workers) -> np.ndarray:
    """Move and scale each component's cells. Without `centroids`, all components count as equally far apart."""
    sizes = np.bincount(component)
    grouped, starts = positions[stable_order(component)], starts_of(sizes)[:-1]
    # Most cells may lie at one end of an island, so a circle around their mean would be half empty.
    centred = positions - (np.minimum.reduceat(grouped, starts) + np.maximum.reduceat(grouped, starts))[component] / 2
    extents = np.zeros(len(sizes), np.float32)
    np.maximum.at(extents, component, np.linalg.norm(centred, axis=1))
    radii = np.sqrt(sizes / sizes.sum())
    if centroids is None:
        centroids = np.random.default_rng(0).standard_normal((len(sizes), 64))
    centres = _without_overlap(_drawn_in(_wanted_centres(centroids, radii, positions.shape[1], workers), radii), radii)
    unit = extents[sizes.argmax()] / radii.max() or 1.0  # the largest keeps its potential distances
    scales = radii / np.where(extents > 0, extents, 1)
    return (unit * (centred * scales[component, None] + centres[component])).astype(np.float32)


def _wanted_centres(centroids: np.ndarray, radii: np.ndarray, width: int, workers: Workers) -> np.ndarray:
    """MDS of the largest islands' distances; any others start at the nearest of those."""
    largest = np.argsort(-radii, kind="stable")[:_FITTED]
    to_largest = cdist(centroids, centroids[largest])
    distances, touching = to_largest[largest], _MARGIN * (radii[largest, None] + radii[largest])
    # The scale at which the islands of four in five cells are clear of their nearest others.
    tightness = (touching / np.maximum(distances + np.diag(np.full(len(largest), np.inf)), 1e-30)).max(axis=1)
    scaled = distances * np.quantile(tightness, 0.8, weights=radii[largest] ** 2, method="inverted_cdf")
    targets = np.maximum(scaled / np.hypot(1, scaled / _WIDEST), touching)
    np.fill_diagonal(targets, 0)
    targets = targets.astype(np.float32)
    start = principal_scores(targets, width) + 1e-3 * np.random.default_rng(0).standard_normal((len(largest), width))
    fitted = smacof(targets, start, 300, 1e-6, workers)[0]
    centres = fitted[to_largest.argmin(axis=1)].astype(np.float64)
    centres[largest] = fitted
    return centres


def _drawn_in(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Beyond the circle that holds nearly all the cells, an island gets room by its own size."""
    offsets = centres - radii**2 @ centres
    lengths = np.linalg.norm(offsets, axis=1)
    reach = np.quantile(lengths + radii, _NEARLY_ALL, weights=radii**2, method="inverted_cdf")
    beyond = np.maximum(lengths - reach, 0)
    kept = beyond / np.hypot(1, beyond / (_LEAST_ROOM + _OWN_ROOM * radii))
    return centres - offsets * ((beyond - kept) / np.maximum(lengths, reach))[:, None]


def _without_overlap(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """From the largest down, slide each island outwards to the first place where it is clear of those before it."""
    order = np.argsort(-radii, kind="stable")
    placed, sizes = centres[order], radii[order]
    headings = np.random.default_rng(0).standard_normal(placed.shape)
    for at in range(1, len(placed)):
        gaps, clearance = placed[:at] - placed[at], 1.05 * (sizes[:at] + sizes[at])
        squared = np.square(gaps).sum(axis=1)
        if (squared >= clearance**2).all():
            continue
        heading = 1e-3 * sizes[at] * headings[at] - gaps[np.argmax(clearance**2 - squared)]
        heading /= np.linalg.norm(heading)
        along = gaps @ heading
        half_chords = clearance**2 - (squared - along**2)
        crossed = half_chords > 0
        half = np.sqrt(half_chords[crossed])
        travel = 0.0
        for enter, leave in sorted(zip(along[crossed] - half, along[crossed] + half, strict=True)):
            if enter <= travel:
                travel = max(travel, leave)
        placed[at] += travel * heading
    centres[order] = placed
    return centres
