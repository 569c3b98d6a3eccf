"""Two small types differ by chance, and a classifier is sure of cells on those grounds. This takes that out."""

import numpy as np

from sclayout.core.neighbors.kmeans import group_means
from sclayout.core.projection.classifier import RIDGE
from sclayout.core.projection.labels import normalised
from sclayout.core.projection.profiles import Profiles, squared_gaps

_LEAST_RELIABILITY = 0.05


def reliabilities(profiles: Profiles) -> np.ndarray:
    """For each pair of types, the share of their means' squared distance that is not sampling error."""
    genes, sizes = profiles.telling, np.bincount(profiles.types, profiles.sizes)
    means = group_means(profiles.means[:, genes], profiles.types, len(sizes), profiles.sizes)
    precisions = 1 / (profiles.variances[genes] + RIDGE)
    errors = np.bincount(profiles.types, profiles.errors * profiles.sizes**2) / sizes.clip(1e-9) ** 2
    noise, scaled = means @ (profiles.dispersion[genes] * precisions) * errors, means * np.sqrt(precisions)
    # The classifier allows for the part of the error that one type has beyond the other.
    gaps = squared_gaps(scaled)
    shares = (gaps - noise[:, None] - noise) / (gaps - np.abs(noise[:, None] - noise)).clip(1e-30)
    shares[sizes == 0], shares[:, sizes == 0] = 1, 1
    return shares.clip(_LEAST_RELIABILITY, 1).astype(np.float32)


def moderated(probabilities: np.ndarray, reliability: np.ndarray) -> np.ndarray:
    """Each type's log odds against the likeliest count by that pair's reliability. The likeliest stays so."""
    odds = probabilities / probabilities.max(axis=1, keepdims=True, initial=1e-30)
    return normalised(odds ** reliability[probabilities.argmax(axis=1)])
