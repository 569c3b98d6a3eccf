"""The reference as a few dozen regions, which batch correction and novelty both pool over."""

from dataclasses import dataclass, replace

import numpy as np

from sclayout.core.neighbors.clusters import nearest
from sclayout.core.neighbors.kmeans import group_means, kmeans
from sclayout.core.pca import principal_axes
from sclayout.core.runtime.workers import Workers

_MOST_REGIONS, _CELLS_PER_REGION, _MOST_AXES = 48, 40, 100
_FREEDOM = 10
_DOUBT = 0.5
_KINSHIP_WIDTH = 0.15


@dataclass(frozen=True)
class Regions:
    """A mixture of Student's t clusters with one shared covariance.

    `(points - origin) @ whitening` has unit variance within regions. `centres` are in those units, and so are
    `means`, the reference's own means under the soft memberships. `cosines` are between the centres'
    directions from the origin.
    """

    origin: np.ndarray
    whitening: np.ndarray
    centres: np.ndarray
    means: np.ndarray
    log_sizes: np.ndarray
    cosines: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray, rng: np.random.Generator, workers: Workers) -> "Regions":
        """Cluster a sample of the reference by direction, which a cell's depth changes little."""
        origin = sample.mean(axis=0, dtype=np.float64)
        points = sample - origin
        basis = np.eye(points.shape[1]) if points.shape[1] <= _MOST_AXES else principal_axes(points, _MOST_AXES // 2)
        basis = basis / (np.abs(points).max() or 1.0)
        points = points @ basis
        directions = _unit(points).astype(np.float32)
        count = int(np.clip(len(points) // _CELLS_PER_REGION, 1, _MOST_REGIONS))
        seeds = kmeans(directions, count, rng, workers, rounds=10, per_centre=200)
        region = np.unique(nearest(seeds, directions, 1, workers).indices[:, 0], return_inverse=True)[1]
        centres = group_means(points, region, int(region.max()) + 1)

        within = points - centres[region]
        variances, axes = np.linalg.eigh(within.T @ within / len(points))
        whitening = axes / np.sqrt(np.maximum(variances, 1e-4 * variances[-1] + 1e-24))
        cosines = _unit(centres) @ _unit(centres).T
        draft = cls(origin, basis @ whitening, centres @ whitening, centres, np.log(np.bincount(region)), cosines)
        shares = draft.memberships(points @ whitening)[0] + 1e-12
        return replace(draft, means=shares.T @ points @ whitening / shares.sum(axis=0)[:, None])

    @property
    def count(self) -> int:
        """The number of regions."""
        return len(self.centres)

    @property
    def kinship(self) -> np.ndarray:
        """How alike two regions' batch effects are taken to be, from 0 to 1."""
        return np.exp((self.cosines - 1) / _KINSHIP_WIDTH)

    def whiten(self, points: np.ndarray) -> np.ndarray:
        """Points in the regions' units."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.nan_to_num((points - self.origin) @ self.whitening).clip(-1e15, 1e15)

    def memberships(self, white: np.ndarray, shifts: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Each point's share in each region once these have moved by `shifts`, and how typical it is of the nearest.

        Shares are softened twofold. Typicality is 1 within a region's usual radius, and falls fast beyond it.
        """
        logs, squared = self._log_densities(white, shifts)
        shares = np.exp((logs - logs.max(axis=1, keepdims=True)) / 2)
        typicality = np.minimum(1, (_FREEDOM + white.shape[1]) / (_FREEDOM + squared.min(axis=1))) ** 2
        return shares / shares.sum(axis=1, keepdims=True), typicality

    def assign(self, white: np.ndarray) -> np.ndarray:
        """Each point's likeliest region."""
        return self._log_densities(white, 0.0)[0].argmax(axis=1)

    def _log_densities(self, white: np.ndarray, shifts: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        centres = self.centres + shifts
        squared = (
            np.einsum("ij,ij->i", white, white)[:, None] + np.square(centres).sum(axis=1) - white @ (2 * centres.T)
        )
        if isinstance(shifts, np.ndarray):
            # Cell types feel one batch effect to different degrees, so distance along it counts for less.
            drift = _DOUBT * np.average(shifts, axis=0, weights=np.exp(self.log_sizes))
            squared -= np.square((white @ drift)[:, None] - centres @ drift) / (1 + drift @ drift)
        np.maximum(squared, 0, out=squared)
        return self.log_sizes - (_FREEDOM + white.shape[1]) / 2 * np.log(_FREEDOM + squared), squared


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
