"""From a query's genes to prototypes, novelty and corrected points: fit on a sample, then apply to any block."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from sclayout.core.graph.build import with_columns
from sclayout.core.neighbors.kmeans import pooled_columns
from sclayout.core.pca import most_variable
from sclayout.core.products import column_moments
from sclayout.core.projection.classifier import priors
from sclayout.core.projection.company import Company
from sclayout.core.projection.mixture import enrichment, tilted
from sclayout.core.projection.novelty.by_cell import CellNovelty
from sclayout.core.projection.novelty.by_group import group_log_odds
from sclayout.core.projection.platform import Platform, Sample, Totals
from sclayout.core.projection.profiles import Profiles
from sclayout.core.projection.shift import family_shifts
from sclayout.core.runtime.workers import SERIAL, Workers

_ROUNDS = 3
# Beside the telling and the variable genes, the query's most expressed are watched, as a new type's markers are not
# among the reference's.
_EXPRESSED_GENES = 2500
# In a shifted batch, this share of a cell's probabilities comes from its companions.
_COMPANIONS_SHARE = 0.4
# There, the priors also follow the batch's own mixture, to this power.
_MIXTURE_POWER = 0.5
# Groups take over from single cells between these sizes of query.
_GROUPED_CELLS = (3, 15)
# A cell's own log odds then count by this share of their lead over its companions', or alone, less the discount.
_CELL_SAY, _CELL_DISCOUNT = 0.5, 1.0
# Even a surely novel cell has this much say in the correction, so that a wholly novel batch still has one.
_LEAST_KNOWN = 0.05


class Recognition(NamedTuple):
    """For each cell: its probability of each prototype, `Doublets.halves`, its log odds of novelty, and its point."""

    probabilities: np.ndarray
    doublets: np.ndarray
    log_odds: np.ndarray
    points: np.ndarray


class Pooled(NamedTuple):
    """What the sampled cells hand on to their companions; and by batch, factors on the priors and `family_shifts`.

    `log_odds` are the groups', and `lone_log_odds` the cells' own.
    """

    company: Company
    probabilities: np.ndarray
    log_odds: np.ndarray
    lone_log_odds: np.ndarray
    tilts: np.ndarray
    shifts: np.ndarray


@dataclass(frozen=True)
class Recogniser:
    """Reads the `columns` of the shared genes. `explained` is the share of the space's variance that they give."""

    columns: np.ndarray
    profiles: Profiles
    platform: Platform
    by_cell: CellNovelty
    explained: float
    pooled: Pooled | None = None

    @classmethod
    def uncorrected(cls, profiles: Profiles, explained: float, batches: int, extra: np.ndarray) -> "Recogniser":
        """Each cell's result is its own. It reads the telling columns, and also the `extra` ones."""
        columns = np.union1d(profiles.telling, extra).astype(np.intp)
        profiles = profiles.narrowed(columns)
        return cls(columns, profiles, Platform.none(profiles, batches), CellNovelty.of(profiles), explained)

    @classmethod
    def fit(
        cls, profiles: Profiles, explained: float, sample: Sample, points: np.ndarray, seed: int, workers: Workers
    ) -> tuple["Recogniser", Totals]:
        """Correct, judge novelty, and correct again without the novel cells. The totals describe what was corrected."""
        mean, std = column_moments(sample.values, workers)
        variable = most_variable(mean, std)
        watched = np.append(variable, np.argsort(-mean, kind="stable")[:_EXPRESSED_GENES])
        plain = cls.uncorrected(profiles, explained, sample.batches, watched)
        profiles = plain.profiles
        sample = sample._replace(values=with_columns(sample.values, plain.columns, workers))

        platform, probabilities = _fitted(plain.platform, profiles, sample, np.ones(len(points)), workers)
        company = Company.fit(sample.values, np.searchsorted(plain.columns, variable), seed, workers)
        companions = company.companions(sample.values, workers)
        smoothed = _smoothed(probabilities, companions @ probabilities, platform.strengths[sample.batch])
        log_odds = group_log_odds(profiles, sample, company.groups, smoothed)

        known = np.maximum(expit(-(companions @ log_odds)), _LEAST_KNOWN)
        if (sample.batch_means(known)[sample.batch] < 0.5).any() and sample.batches > 1:  # it has misled the others
            platform, probabilities = _fitted(plain.platform, profiles, sample, known, workers)
        platform = platform.refitted(profiles, sample, probabilities, known, workers)
        probabilities = platform.probabilities(sample.values, sample.batch, workers)
        offsets = plain._completed(points, probabilities) - probabilities @ profiles.centres
        families = pooled_columns(probabilities, profiles.families)
        shifts = family_shifts(offsets, families, known, sample.batch, sample.batches)
        strengths = platform.strengths[:, None]
        tilts = enrichment(probabilities, priors(profiles), sample.batch, sample.batches) ** (
            _MIXTURE_POWER * strengths
        )
        alone = plain.by_cell.log_odds(sample.values, pooled_columns(probabilities, profiles.kinds), workers)
        pooled = Pooled(company, probabilities, log_odds, alone, tilts, shifts * strengths[..., None])
        return replace(plain, platform=platform, pooled=pooled), Totals.of(
            profiles, sample, probabilities, known, workers
        )

    def apply(self, values: sparse.csr_array, points: np.ndarray, batch: np.ndarray) -> Recognition:
        """Recognise a block of cells, from their log expression in `columns` and their uncorrected points."""
        probabilities, doublets = self.platform.with_doublets(values, batch)
        log_odds = self.by_cell.log_odds(values, pooled_columns(probabilities, self.profiles.kinds), SERIAL)
        if self.pooled is None:
            points = self._completed(points, probabilities)
            return Recognition(probabilities, doublets, log_odds, points.astype(np.float32))

        companions = self.pooled.company.companions(values, SERIAL)
        probabilities = _smoothed(probabilities, companions @ self.pooled.probabilities, self.platform.strengths[batch])
        probabilities = tilted(probabilities, self.pooled.tilts[batch])
        grouped = np.interp(companions.shape[1], _GROUPED_CELLS, (0, 1))
        lead = log_odds - companions @ self.pooled.lone_log_odds
        mixed = grouped * (companions @ self.pooled.log_odds + _CELL_SAY * lead) + (1 - grouped) * log_odds
        log_odds = np.where(log_odds > _CELL_DISCOUNT, np.maximum(mixed, log_odds - _CELL_DISCOUNT), mixed)

        novel = expit(log_odds)[:, None]
        shares = np.hstack([pooled_columns(probabilities, self.profiles.families) * (1 - novel), novel])
        points = self._completed(points, probabilities)
        for number in np.unique(batch[self.platform.strengths[batch] > 0]):
            points[batch == number] -= shares[batch == number] @ self.pooled.shifts[number]
        return Recognition(probabilities, doublets, log_odds, points.astype(np.float32))

    def novel_shares(self, sample: Sample) -> np.ndarray:
        """By batch: the share of the `sample` that it was fitted on whose groups are novel."""
        novel = np.zeros(len(sample.batch)) if self.pooled is None else self.pooled.log_odds > 0
        return sample.batch_means(novel)

    def _completed(self, points: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """What the genes cannot give of the space leaves points too near its middle. Prototypes make up for it."""
        centres = self.profiles.centres
        return points + (1 - self.explained) * (probabilities @ (centres - np.average(centres, 0, self.profiles.sizes)))


def _fitted(
    platform: Platform, profiles: Profiles, sample: Sample, known: np.ndarray, workers: Workers
) -> tuple[Platform, np.ndarray]:
    """Rounds of expectation maximisation, and the sample's probabilities after them."""
    probabilities = platform.probabilities(sample.values, sample.batch, workers)
    for _ in range(_ROUNDS):
        platform = platform.refitted(profiles, sample, probabilities, known, workers)
        probabilities = platform.probabilities(sample.values, sample.batch, workers)
        if not platform.strengths.any():
            break
    return platform, probabilities


def _smoothed(own: np.ndarray, companions: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    return own + np.float32(_COMPANIONS_SHARE) * strengths[:, None] * (companions - own)
