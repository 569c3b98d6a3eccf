"""Labels from a cell's place in the reference's space: a vote among neighbours, weighed with a linear classifier."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from sclayout.core.graph.build import Graph, by_rows, from_lists
from sclayout.core.neighbors.lists import Neighbors
from sclayout.core.neighbors.search import Search
from sclayout.core.projection.logistic import fit_logistic
from sclayout.core.projection.placement import LISTED, graded_weights
from sclayout.core.projection.project import block_rows
from sclayout.core.runtime.workers import SERIAL, Workers

_RIDGE = 10.0
# The vote and the classifier are partly independent, so each counts by more than a half.
_EVIDENCE_POWER = 0.6
# Labels are as sure as ever where this much of the reference's usual share of neighbours has one.
_ENOUGH_LABELLED = 0.8


@dataclass(frozen=True)
class Classes:
    """Each reference cell's class (-1 for none), and multinomial logistic weights on `[point, 1]`."""

    codes: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, codes: np.ndarray, count: int, rng: np.random.Generator) -> "Classes":
        """Fit the weights for `count` classes."""
        return cls(codes, fit_logistic(points, codes, count, _RIDGE, rng))

    @property
    def count(self) -> int:
        """The number of classes."""
        return self.weights.shape[1]

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of cells in each class."""
        return np.bincount(self.codes + 1, None, self.count + 1)[1:]

    def probabilities(self, points: np.ndarray, neighbors: Neighbors) -> np.ndarray:
        """The tempered product of the vote and the classifier; zeros where no neighbour has a class.

        The vote is right locally and the classifier has seen every cell, so together they beat either.
        Only a class that some neighbour holds can win. One too small to fill a neighbourhood counts as if it could.
        """
        slots = np.arange(len(points))[:, None] * (self.count + 1) + self.codes[neighbors.indices[:, :LISTED]] + 1
        votes = np.bincount(slots.ravel(), _vote_weights(neighbors).ravel(), len(points) * (self.count + 1))
        votes = votes.reshape(len(points), self.count + 1)[:, 1:] * (LISTED / self.sizes.clip(LISTED // 4, LISTED)) ** 2
        # Where no class dominates the classifier, its say is flat and leaves the vote as it is.
        linear = softmax(points @ self.weights[:-1] + self.weights[-1], axis=1) + 1e-3 if len(points) else 1
        return normalised((votes * linear) ** _EVIDENCE_POWER)

    def coverage(self, neighbors: Neighbors) -> np.ndarray:
        """From 0 to 1, how well each cell's part of the reference is labelled. Gaps at random cost nothing."""
        weights = _vote_weights(neighbors)
        share = (weights * (self.codes[neighbors.indices[:, :LISTED]] >= 0)).sum(axis=1) / weights.sum(axis=1)
        return np.minimum(share / (_ENOUGH_LABELLED * self.sizes.sum() / len(self.codes)), 1)


def normalised(scores: np.ndarray) -> np.ndarray:
    """Rows scaled to add up to 1, unless they are all zeros."""
    return (scores / np.maximum(scores.sum(axis=1, keepdims=True, dtype=np.float64), 1e-300)).astype(np.float32)


def average(values: np.ndarray, neighbors: Neighbors) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours' weighted mean and standard deviation of a numeric label; NaN where none has a value."""
    found = values[neighbors.indices[:, :LISTED]]
    weights = _vote_weights(neighbors).astype(np.float64) * np.isfinite(found)
    found = np.where(weights > 0, found, 0)
    with np.errstate(invalid="ignore"):
        weights /= weights.sum(axis=1, keepdims=True)
    mean = (weights * found).sum(axis=1)
    return mean, np.sqrt((weights * np.square(found - mean[:, None])).sum(axis=1))


def neighbor_weights(search: Search, points: np.ndarray, workers: Workers) -> Graph:
    """Points x reference cells, with rows that sum to 1. The weights fall gently, as a mean needs many cells."""

    def of_rows(rows: slice) -> Graph:
        found = search.query(points[rows], LISTED, SERIAL)
        weights = graded_weights(found.distances, 1.0) * (found.indices >= 0)
        return from_lists(found.indices, normalised(weights), search.count, found.indices >= 0)

    weights = by_rows(of_rows, len(points), workers, block_rows(points.shape), 256)
    weights.sort_indices()
    return weights


def _vote_weights(neighbors: Neighbors) -> np.ndarray:
    return graded_weights(neighbors.distances[:, :LISTED], 1.0) ** 2
