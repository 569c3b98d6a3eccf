"""Principal axes, quick and approximate, for starting positions and groups of cells."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from sclayout.core.matrices import Matrix, lower_quantile, spaced_rows
from sclayout.core.runtime.workers import slices

_EXACT_COLUMNS = 256
_SAMPLE = 4000
_SPARE_AXES = 7
_VARIABLE_COLUMNS = 2000

Product = Callable[[np.ndarray], np.ndarray]


def principal_axes(points: Matrix, count: int) -> np.ndarray:
    """The first `count` principal axes as columns, with zeros for those that the points lack."""

    def covariance_times(basis: np.ndarray) -> np.ndarray:
        scores = points @ basis
        return ((scores - scores.mean(axis=0)).T @ points).T

    wide = sparse.issparse(points) or points.shape[1] > _EXACT_COLUMNS
    basis = _leading_subspace(covariance_times, points.shape[1], count + 10) if wide else np.eye(points.shape[1])
    scores = np.asarray(points @ basis, np.float64)
    scores -= scores.mean(axis=0)
    axes = basis @ np.linalg.eigh(scores.T @ scores)[1][:, ::-1][:, :count]
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return np.pad(axes, [(0, 0), (0, count - axes.shape[1])])


def principal_scores(points: np.ndarray, count: int) -> np.ndarray:
    """The points on their first `count` principal axes, which is classical MDS of their distances."""
    scores = points @ principal_axes(points, count).astype(points.dtype)
    return scores - scores.mean(axis=0)


def narrowed(points: Matrix) -> np.ndarray:
    """Dense points as they are, and wide sparse ones on their leading components."""
    if isinstance(points, np.ndarray):
        return points
    return points @ principal_axes(points[spaced_rows(points.shape[0], _SAMPLE)], 30).astype(np.float32)


def robust_scores(points: Matrix, count: int) -> np.ndarray:
    """All the points on the principal axes of a sample whose outliers are drawn in."""
    points = narrowed(points)
    return points @ principal_axes(rein_in(points[spaced_rows(len(points), _SAMPLE)]), count).astype(np.float32)


def rein_in(points: np.ndarray) -> np.ndarray:
    """Centre the points and draw the farthest in, so that a few outliers set neither the axes nor the scale."""
    sample = spaced_rows(len(points), _SAMPLE)
    centred = points - lower_quantile(points[sample[::8]], 0.5)
    radii = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    limit = 1.3 * (lower_quantile(radii[sample], 0.95) or radii.max()) or 1
    centred /= np.maximum(radii, limit)[:, None]
    return centred - centred[sample].mean(axis=0)


def leading_axes(forward: Product, backward: Product, width: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` right singular vectors and values, of a matrix that is only applied: as A x, and as A' y."""
    basis = _leading_subspace(lambda basis: backward(forward(basis)), width, count + _SPARE_AXES)
    scores = forward(basis).astype(np.float64)
    squares, turn = np.linalg.eigh(scores.T @ scores)
    return basis @ turn[:, ::-1][:, :count], np.sqrt(np.maximum(squares[::-1][:count], 0))


def most_variable(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The 2,000 columns whose variance is highest among columns of like mean."""
    by_mean = np.argsort(mean, kind="stable")[np.count_nonzero(mean == 0) :]
    dispersion = np.log(std[by_mean] ** 2 / mean[by_mean] + 1e-12)
    for group in slices(len(by_mean), max(len(by_mean) // 20, 50)) if len(by_mean) else []:
        dispersion[group] = (dispersion[group] - np.median(dispersion[group])) / (dispersion[group].std() + 1e-12)
    return np.sort(by_mean[np.argsort(-dispersion, kind="stable")[:_VARIABLE_COLUMNS]])


def _leading_subspace(covariance_times: Product, width: int, count: int) -> np.ndarray:
    """Subspace iteration on the covariance, which is applied without being formed."""
    basis = np.random.default_rng(0).standard_normal((width, count), dtype=np.float32)
    for _ in range(3):
        basis = np.linalg.qr(covariance_times(basis))[0]
    return basis
