"""Batch correction in gene space: the factor by which a query's protocol shows each gene.

A factor is observed over expected, where expected follows from the types that the cells seem to be. So the query's
mixture is never taken for a batch effect, and as all types share the factor, it cannot move one onto another.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from sclayout.core.graph.build import row_sums
from sclayout.core.neighbors.kmeans import membership, pooled_columns
from sclayout.core.products import group_sums, transposed_times
from sclayout.core.projection.classifier import RIDGE, Classifier, own_noise, priors
from sclayout.core.projection.mixture import enrichment, tilted
from sclayout.core.projection.profiles import FAINT, PRIOR_CELLS, Profiles, rooted_noise
from sclayout.core.runtime.workers import SERIAL, Workers

# Summed log expression that is added to observed and expected, so that a rare gene's factor stays near 1.
_PRIOR_EXPRESSION = 3.0
# Correction sets in between these sizes of shift, in units of the distance between two types.
_SHIFT_RAMP = (0.05, 0.2)
# The share of a gene's noise that is measured on the query. The rest is the reference's, scaled by the factor.
_QUERY_NOISE_SHARE = 0.3
# Up to this many cells, a batch is partly corrected as its whole study is.
_SMALL_BATCH = 50

# A classifier's say in each cell, the classifier, and how far the cells reach along its prototypes.
_Reading = tuple[np.ndarray, Classifier, np.ndarray]


class Sample(NamedTuple):
    """Some of a query's cells: log expression on the profiles' genes, and which of `batches` each is from."""

    values: sparse.csr_array
    batch: np.ndarray
    batches: int

    def batch_means(self, values: np.ndarray) -> np.ndarray:
        """Each batch's mean of one value a cell; 0 for a batch with no cells."""
        return np.bincount(self.batch, values, self.batches) / np.bincount(self.batch, None, self.batches).clip(1)


class Totals(NamedTuple):
    """By batch: summed observed and expected expression, the number of cells, and the reference's sampling error.

    The error is 1 / n for the number of reference cells behind the expectation.
    """

    observed: np.ndarray
    expected: np.ndarray
    cells: np.ndarray
    error: np.ndarray

    @classmethod
    def of(
        cls, profiles: Profiles, sample: Sample, probabilities: np.ndarray, known: np.ndarray, workers: Workers = SERIAL
    ) -> "Totals":
        """Cells count by how surely `known` they are, and kinds by the root of their number, so that none rules."""
        # Under the reference's mixture, part of a sorted batch passes for its neighbours, and the gap for a shift.
        ratios = enrichment(probabilities, priors(profiles), sample.batch, sample.batches)
        probabilities = tilted(probabilities, ratios[sample.batch])
        kinds = pooled_columns(probabilities, profiles.kinds)
        weights = known * (kinds @ (known @ kinds + PRIOR_CELLS) ** -0.5)
        first, second = (np.bincount(sample.batch, weights**power, sample.batches) for power in (1, 2))
        weights = weights * (first / np.maximum(second, 1e-30))[sample.batch]  # now they add up to the effective n
        by_batch = (
            membership(sample.batch, sample.batches, weights * row_sums(sample.values, workers)).T @ probabilities
        )
        expected = (by_batch / np.maximum(profiles.means.sum(axis=1), 1e-9)).astype(np.float32) @ profiles.means
        shares = by_batch / np.maximum(by_batch.sum(axis=1, keepdims=True), 1e-30)
        observed = group_sums(sample.values, sample.batch, sample.batches, weights, workers)
        return cls(
            observed, expected, np.bincount(sample.batch, weights, sample.batches), shares**2 @ (1 / profiles.sizes)
        )

    def pooled(self, weights: np.ndarray) -> "Totals":
        """The batches as one."""
        error = (weights * self.cells) @ self.error / max(weights @ self.cells, 1e-30)
        return Totals(
            (weights @ self.observed)[None], (weights @ self.expected)[None], weights @ self.cells[:, None], error
        )

    def gaps(self) -> np.ndarray:
        """Each gene's shift, between square roots of mean expression."""
        cells = np.maximum(self.cells, 1e-9)[:, None]
        return np.sqrt(self.observed / cells + FAINT) - np.sqrt(self.expected / cells + FAINT)

    def sizes(self, profiles: Profiles) -> np.ndarray:
        """Each batch's shift, well beyond sampling noise, where 1 is the usual distance between two types."""
        cells, genes = np.maximum(self.cells, 1e-9), profiles.telling
        means = self.expected[:, genes] / cells[:, None]
        noise = rooted_noise(means, profiles.dispersion[genes] * means).sum(axis=1) * (1 / cells + self.error)
        excess = np.square(self.gaps()[:, genes]).sum(axis=1) - 2 * noise
        return np.sqrt(np.maximum(excess, 0) / max(profiles.typical, FAINT))


@dataclass(frozen=True)
class Platform:
    """The reference's own classifier, one for the query's study, and how far each batch goes over to that.

    `to_study` multiplies each batch's genes, to take out what sets it apart from the rest of its study.
    """

    plain: Classifier
    corrected: Classifier
    strengths: np.ndarray
    to_study: np.ndarray | None = None

    @classmethod
    def none(cls, profiles: Profiles, batches: int) -> "Platform":
        """No correction."""
        plain = Classifier.of(profiles)
        return cls(plain, plain, np.zeros(batches, np.float32))

    def probabilities(self, values: sparse.csr_array, batch: np.ndarray, workers: Workers) -> np.ndarray:
        """Each cell's probability of each prototype."""
        return _probabilities(self._readings(values, batch, workers))

    def with_doublets(self, values: sparse.csr_array, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, and `Doublets.halves`."""
        readings = self._readings(values, batch, SERIAL)
        doublets = [say[:, None] * classifier.doublets.halves(along) for say, classifier, along in readings]
        return _probabilities(readings), np.sum(doublets, axis=0)

    def _readings(self, values: sparse.csr_array, batch: np.ndarray, workers: Workers) -> list[_Reading]:
        strength, readings = self.strengths[batch], []
        if (strength < 1).any() or not len(batch):
            readings.append((1 - strength, self.plain, self.plain.along(values, workers)))
        if (strength > 0).any():
            readings.append((strength, self.corrected, self.corrected.along(self._as_study(values, batch), workers)))
        return readings

    def refitted(
        self, profiles: Profiles, sample: Sample, probabilities: np.ndarray, known: np.ndarray, workers: Workers
    ) -> "Platform":
        """One round of expectation maximisation, from the cells' `probabilities` under this platform."""
        totals = Totals.of(profiles, sample, probabilities, known, workers)
        own, overall = (
            np.interp(each.sizes(profiles), _SHIFT_RAMP, (0, 1))
            for each in (totals, totals.pooled(np.ones(sample.batches)))
        )
        smallness = np.maximum(1 - np.bincount(sample.batch, None, sample.batches) / _SMALL_BATCH, 0)
        strengths = (own + smallness * (overall - own)).astype(np.float32)
        if not strengths[sample.batch].any():
            return Platform(self.plain, self.plain, np.zeros_like(strengths))

        # A batch of another tissue is all but unknown, and must not set the correction of the others.
        study = totals.pooled(strengths * np.square(sample.batch_means(known)))
        factors = (study.observed[0] + _PRIOR_EXPRESSION) / (study.expected[0] + _PRIOR_EXPRESSION)
        refitted = replace(self, strengths=strengths, to_study=None)
        if sample.batches > 1:
            prior = _PRIOR_EXPRESSION + PRIOR_CELLS * study.expected[0] / study.cells[0]
            to_study = factors * (totals.expected + prior) / (totals.observed + factors * prior)
            refitted = replace(refitted, to_study=to_study.astype(np.float32))
        values, weights = refitted._as_study(sample.values, sample.batch), strengths[sample.batch] * known
        noise = _noise(profiles, factors, values, probabilities, weights / weights.sum(), workers)
        return replace(refitted, corrected=Classifier.of(profiles, factors[profiles.telling], noise))

    def _as_study(self, values: sparse.csr_array, batch: np.ndarray) -> sparse.csr_array:
        if self.to_study is None:
            return values
        factors = self.to_study[np.repeat(batch, np.diff(values.indptr)), values.indices]
        return sparse.csr_array((values.data * factors, values.indices, values.indptr), values.shape)


def _probabilities(readings: list[_Reading]) -> np.ndarray:
    logits = reduce(add, (say[:, None] * classifier.logits(along) for say, classifier, along in readings))
    return softmax(logits.astype(np.float32, copy=False), axis=1) if len(logits) else logits


def _noise(
    profiles: Profiles,
    factors: np.ndarray,
    values: sparse.csr_array,
    probabilities: np.ndarray,
    weights: np.ndarray,
    workers: Workers,
) -> np.ndarray:
    """The classifier's D for a query: in part from the mean of (x - a m)^2, for each cell's depth a and prototype m."""
    genes, means = profiles.telling, profiles.means * factors
    depth = row_sums(values, workers) / np.maximum(probabilities @ means.sum(axis=1), 1e-9)
    scaled = probabilities * (weights * depth)[:, None]
    crossed = (transposed_times(values, scaled, workers).T * means).sum(axis=0)
    squares = group_sums(values, np.zeros(len(depth)), 1, weights, workers, of_squares=True)[0]
    residual = np.maximum(squares - 2 * crossed + (depth @ scaled) @ means**2, 0)[genes]
    explained = np.square(profiles.factors[genes]).sum(axis=1) * factors[genes] ** 2
    measured = np.maximum(residual - explained, residual / 2) + RIDGE
    return (1 - _QUERY_NOISE_SHARE) * own_noise(profiles) * factors[genes] + _QUERY_NOISE_SHARE * measured
