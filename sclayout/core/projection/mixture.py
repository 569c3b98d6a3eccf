"""A batch's own shares of the prototypes, which are seldom the reference's."""

import numpy as np

from sclayout.core.neighbors.kmeans import group_rows

_ROUNDS = 10


def enrichment(probabilities: np.ndarray, priors: np.ndarray, batch: np.ndarray, batches: int) -> np.ndarray:
    """By batch and prototype: its share over its prior, up to a factor, by expectation maximisation.

    Each batch counts one more cell, which is spread as the `priors` are.
    """
    ratios = np.ones((batches, len(priors)), np.float32)
    for own, rows in zip(ratios, group_rows(batch), strict=False):
        cells = probabilities[rows]
        for _ in range(_ROUNDS):
            own[:] = (1 / (cells @ own)) @ cells * own / priors + 1
    return ratios


def tilted(probabilities: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Bayes' rule, for priors that are multiplied by `ratios`."""
    weighted = probabilities * ratios
    return weighted / weighted.sum(axis=1, keepdims=True)
