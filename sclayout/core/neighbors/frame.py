"""From the user's numbers to the float32 coordinates that are searched."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sclayout.core.matrices import Matrix, densify, lower_quantile, spaced_rows, sum_of_squares
from sclayout.core.runtime.workers import slices

ANGULAR_METRICS = ("cosine", "correlation")
FAST_METRICS = ("euclidean", *ANGULAR_METRICS)
# Metrics that scikit-learn and pynndescent both have, and that need no parameters.
LIBRARY_METRICS = (
    *("manhattan", "chebyshev", "sqeuclidean", "canberra", "braycurtis", "hamming"),
    *("jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"),
)
# Those that only pynndescent has. Its others need parameters or special input, or are no distances.
NON_NEGATIVE_METRICS = ("hellinger", "jensen_shannon", "symmetric_kl")
_METRICS = (*FAST_METRICS, *LIBRARY_METRICS, *NON_NEGATIVE_METRICS, "spearmanr", "matching", "sokalmichener")
_ALIASES = {
    **dict.fromkeys(("l2", "minkowski"), "euclidean"),
    **dict.fromkeys(("l1", "cityblock", "taxicab"), "manhattan"),
    **dict.fromkeys(("linf", "linfty", "linfinity"), "chebyshev"),
}
# Squares of values up to this, summed over any number of columns, stay finite in float32.
_LARGEST = 2.0**50


def metric_name(metric: Any) -> str:
    """Return the metric's usual name, or refuse it."""
    name = _ALIASES.get(metric, metric.replace("-", "_")) if isinstance(metric, str) else None
    if name not in _METRICS:
        raise ValueError(f"metric must be one of {', '.join(_METRICS)}, not {metric!r}.")
    return str(name)


@dataclass(frozen=True)
class Frame:
    """Coordinates are `(values - origin) / unit`; for the angular metrics, rows of unit length."""

    metric: str
    origin: np.ndarray
    unit: float

    @classmethod
    def fit(cls, values: Matrix, metric: str) -> "Frame":
        """Move and rescale only what float32 could not hold, so that clean input is used as it is."""
        origin = np.zeros(values.shape[1])
        if metric != "euclidean" or values.shape[0] == 0:
            return cls(metric, origin, 1.0)
        sample = values[spaced_rows(values.shape[0], 255)].astype(np.float64)
        if isinstance(values, np.ndarray):
            low, middle, high = lower_quantile(sample, [0.1, 0.5, 0.9])
            origin = np.where(np.abs(middle) / 64 > (high - low).max(), middle, 0.0)
            sample -= origin
        # A usual row sets the unit. Under that of a fill value, all other distances would round to zero.
        largest = float(lower_quantile(densify(abs(sample).max(axis=1)).ravel(), 0.75))
        if largest == 0:
            largest = np.abs([densify(values.max(axis=0)) - origin, densify(values.min(axis=0)) - origin]).max()
        fits = largest == 0 or 2.0**-12 < largest < 2.0**24
        return cls(metric, origin, 1.0 if fits else 2.0 ** max(np.floor(np.log2(largest)) - 12, -1022))

    def coordinates(self, values: Matrix, *, dense: bool = False) -> Matrix:
        """Return C-ordered float32 coordinates. Each row's depend on that row alone."""
        if sparse.issparse(values) and not dense:
            scaled = sparse.csr_array(values.astype(np.float64) / self.unit)
            scaled.data = scaled.data.clip(-_LARGEST, _LARGEST)
            return sparse.csr_array(scaled, dtype=np.float32)
        angular = self.metric in ANGULAR_METRICS
        untouched = not angular and self.unit == 1 and not self.origin.any()
        if untouched and isinstance(values, np.ndarray) and values.dtype == np.float32 and _within_range(values):
            return np.require(values, requirements=["C", "W", "E"])
        result = np.empty((values.shape[0], values.shape[1] + angular), np.float32)
        for rows in slices(values.shape[0], max(1, (1 << 17) // values.shape[1])):
            block = np.ascontiguousarray(densify(values[rows]), np.float64)
            if angular:
                result[rows] = _unit_rows(block, centred=self.metric == "correlation")
            else:
                with np.errstate(over="ignore"):
                    result[rows] = np.clip((block - self.origin) / self.unit, -_LARGEST, _LARGEST)
        return result

    def distances(self, squared: np.ndarray) -> np.ndarray:
        """Turn squared distances between coordinates into the metric, in place: 1 - cos = |x - y|^2 / 2."""
        if self.metric in ANGULAR_METRICS:
            return np.multiply(squared, 0.5, out=squared)
        return np.sqrt(squared, out=squared)


def _within_range(values: np.ndarray) -> bool:
    return sum_of_squares(values) <= _LARGEST**2 or max(values.max(), -values.min()) <= _LARGEST


def _unit_rows(block: np.ndarray, *, centred: bool) -> np.ndarray:
    """Rows with no direction go on an extra axis: at distance 1 from all others, and 0 from each other."""
    peak = np.abs(block).max(axis=1, keepdims=True)
    block = block / np.where(peak > 0, peak, 1)
    if centred:
        block -= block.mean(axis=1, keepdims=True)
    length = np.linalg.norm(block, axis=1, keepdims=True)
    return np.hstack([block / np.where(length > 0, length, 1), length == 0])
