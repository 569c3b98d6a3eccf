"""UMAP's similarity on the map, 1 / (1 + a r^2b)."""

from functools import lru_cache

import numpy as np

from sclayout.core import options


def fit_curve(min_dist: float, spread: float) -> tuple[float, float]:
    """Return the `a` and `b` that best fit 1 below `min_dist` and exp(-(r - min_dist) / spread) above it."""
    spread, min_dist = options.number("spread", spread, 1e-6, 1e6), options.number("min_dist", min_dist, 0)
    if min_dist > spread:
        raise ValueError(f"min_dist ({min_dist:g}) must not be greater than spread ({spread:g}).")
    a, b = _fit_at_unit_spread(min_dist / spread)
    return a / spread ** (2 * b), b


@lru_cache
def _fit_at_unit_spread(min_dist: float) -> tuple[float, float]:
    from scipy.optimize import curve_fit

    radii = np.linspace(0, 3, 300)
    (a, b), _ = curve_fit(lambda r, a, b: 1 / (1 + a * r ** (2 * b)), radii, np.exp(-np.maximum(radii - min_dist, 0)))
    return float(a), float(b)
