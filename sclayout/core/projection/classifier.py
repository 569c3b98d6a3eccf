"""Which prototype a cell is, from its genes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sclayout.core.products import times
from sclayout.core.projection.doublets import Doublets
from sclayout.core.projection.profiles import Profiles
from sclayout.core.runtime.workers import Workers

# Added to every gene's variance, in squared log units, so that no rare gene decides alone.
RIDGE = 0.15
# Genes are less independent than the model has them. Beyond this many, their evidence grows more slowly by this power.
_INDEPENDENT_GENES, _TEMPERING = 30, 0.25
# A query's mixture is not the reference's, so a prototype's prior is only this power of its size.
_PRIOR_POWER = 0.75
# This share of a prototype's sampling error is allowed for. With all of it, a noisy one takes cells by chance.
_ERROR_SHARE = 0.85
# The factors never explain all of a gene's variance.
_LEAST_OWN_SHARE = 0.2


@dataclass(frozen=True)
class Classifier:
    """A cell is a x m + noise, for a prototype's means m and any depth a. The noise has covariance C = D + F F'.

    At the best a, the log likelihood is (x' C^-1 m)^2 / (2 m' C^-1 m), less a term that all prototypes share.
    `directions` holds C^-1 m over the root of that denominator.
    """

    directions: np.ndarray
    log_priors: np.ndarray
    doublets: Doublets

    @classmethod
    def of(
        cls, profiles: Profiles, platform: np.ndarray | None = None, noise: np.ndarray | None = None
    ) -> "Classifier":
        """On the telling genes. For a query, `platform` multiplies each one's means, and `noise` replaces D."""
        genes = profiles.telling
        platform = np.ones(len(genes)) if platform is None else platform.astype(np.float64)
        noise = own_noise(profiles) if noise is None else noise
        means, factors = profiles.means[:, genes] * platform, profiles.factors[genes] * platform[:, None]
        scaled = factors / noise[:, None]
        inner = np.eye(factors.shape[1]) + factors.T @ scaled
        whitened = means / noise - (means @ scaled) @ np.linalg.solve(inner, scaled.T)  # Woodbury's identity
        tempering = min(1.0, _INDEPENDENT_GENES / len(genes)) ** _TEMPERING
        # Sampling error lengthens a small prototype's mean, which would lose it its cells to a large neighbour.
        products = whitened @ means.T
        lengths = products.diagonal()
        error = profiles.errors * (means @ (profiles.dispersion[genes] * platform / noise))
        lengths = np.maximum(lengths - np.minimum(_ERROR_SHARE * error, lengths / 2), 1e-30)
        directions = np.zeros(profiles.means.shape[::-1], np.float32)
        directions[genes] = whitened.T * np.sqrt(tempering / (2 * lengths))
        return cls(directions, np.log(priors(profiles)), Doublets.of(products, np.sqrt(lengths), profiles.kinds))

    def along(self, values: sparse.csr_array, workers: Workers) -> np.ndarray:
        """How far each cell reaches in each prototype's direction."""
        return times(values, self.directions, workers)

    def logits(self, along: np.ndarray) -> np.ndarray:
        """Each cell's log probabilities, up to a constant."""
        return along * np.abs(along) + self.log_priors


def priors(profiles: Profiles) -> np.ndarray:
    """Each prototype's probability before a cell's genes are seen."""
    weights = profiles.sizes**_PRIOR_POWER
    return weights / weights.sum()


def own_noise(profiles: Profiles) -> np.ndarray:
    """D: each telling gene's variance beside the factors."""
    variances = profiles.variances[profiles.telling]
    explained = np.square(profiles.factors[profiles.telling]).sum(axis=1)
    return np.maximum(variances - explained, _LEAST_OWN_SHARE * variances) + RIDGE
