"""What the flagged cells are: their groups, each with its nearest type and the genes that set it apart."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sclayout.core.neighbors.kmeans import group_rows
from sclayout.core.products import column_moments, group_sums, times
from sclayout.core.projection.company import own_axes
from sclayout.core.projection.novel_groups import NovelGroups, setting_apart
from sclayout.core.runtime.workers import Workers
from sclayout.mapping.query_genes import QueryGenes

_NOVEL_SAMPLE, _KNOWN_SAMPLE = 3000, 1500
_NAMED_GENES = 10
# Beside the known cells of a group's nearest type, each of the others has this much say in the batch effect.
_OTHER_TYPES = 0.05


@dataclass(frozen=True)
class Novel:
    """Each cell's group, or -1; and by group, largest first, its nearest type's code and its genes."""

    group: np.ndarray
    nearest: np.ndarray
    genes_up: list[str]
    genes_down: list[str]


@dataclass(frozen=True)
class Describer:
    """What is known of each cell: its best guess among the finest `types`, its batch, and any likeliest prototype.

    Cells are grouped by their `genes`, unless there is a `space` that gives the points of some rows.
    """

    types: np.ndarray
    batch: np.ndarray
    prototypes: np.ndarray | None
    genes: QueryGenes | None
    space: Callable[[np.ndarray], np.ndarray] | None
    metric: str
    seed: int

    def describe(self, novel: np.ndarray, known: np.ndarray, workers: Workers) -> Novel:
        """Groups are found in a sample of the cells in the rows `novel`, and the rest join their nearest."""
        group = np.full(len(self.types), -1, np.int32)
        if not len(novel):
            return Novel(group, np.empty(0, np.intp), [], [])
        rng = np.random.default_rng(self.seed)
        few = np.sort(rng.permutation(novel)[:_NOVEL_SAMPLE])
        rows = np.union1d(few, rng.permutation(known)[:_KNOWN_SAMPLE])
        logged, is_novel = None if self.genes is None else self.genes.logged(rows, workers), np.isin(rows, few)
        points, locate, metric = self._points(rows, logged, workers)
        found = NovelGroups.fit(
            points[is_novel], points[~is_novel], self.types[few], self.batch[few], metric, self.seed, workers
        )
        group[few] = found.groups
        if len(rest := np.setdiff1d(novel, few, assume_unique=True)):
            group[rest] = found.of(locate(rest), workers)
        group[novel] = np.argsort(np.argsort(-np.bincount(group[novel]), kind="stable"))[group[novel]]

        members = group_rows(group[novel])
        nearest = np.array([np.bincount(self.types[novel[each]] + 1).argmax() - 1 for each in members])
        named = list(workers.map(lambda each: self._genes(rows, logged, group[rows], *each), enumerate(nearest)))
        return Novel(group, nearest, [up for up, _ in named], [down for _, down in named])

    def _points(
        self, rows: np.ndarray, logged: sparse.csr_array | None, workers: Workers
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray], str]:
        """The sampled cells' points, the way to those of others, and the metric."""
        if self.space is not None:
            return self.space(rows), self.space, self.metric
        assert logged is not None
        axes, genes = own_axes(logged, workers), self.genes
        assert genes is not None
        return times(logged, axes, workers), lambda others: genes.on_axes(others, axes, workers), "cosine"

    def _genes(
        self, rows: np.ndarray, logged: sparse.csr_array | None, group: np.ndarray, number: int, kind: int
    ) -> tuple[str, str]:
        if self.genes is None or logged is None:
            return "", ""
        own, alike = group == number, self.types[rows] == kind
        found, spread = column_moments(logged[own])
        weights = (group < 0) * np.where(alike, 1, _OTHER_TYPES)
        seen = group_sums(logged, np.zeros(len(rows)), 1, weights / (weights.sum() or 1))[0]
        atlas = self._expected(rows, own * np.where(alike, 1, 1e-6), found)
        noise = np.maximum(spread**2, found) / own.sum()
        scores = setting_apart(found, noise, atlas, seen, self._expected(rows, weights, seen), float(weights.sum()))
        return top_genes(scores, self.genes.names, _NAMED_GENES), top_genes(-scores, self.genes.names, _NAMED_GENES)

    def _expected(self, rows: np.ndarray, weights: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """What the atlas expects of these cells, scaled to their own depth."""
        assert self.genes is not None
        count = 0 if self.genes.model is None else len(self.genes.model.prototypes.sizes)
        means = self.genes.atlas_means(
            np.empty(0) if self.prototypes is None else np.bincount(self.prototypes[rows], weights, count)
        )
        return means * (observed[~np.isnan(means)].sum() / (np.nansum(means) or 1))


def top_genes(scores: np.ndarray, names: np.ndarray, count: int) -> str:
    """The names of the highest positive scores, as one text."""
    positive = np.flatnonzero(scores > 0)
    return ", ".join(names[positive[np.argsort(-scores[positive], kind="stable")[:count]]])
