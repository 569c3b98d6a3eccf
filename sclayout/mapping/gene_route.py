"""The way in through a query's genes: what its values are, and which genes each batch measured."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from sclayout._adata import keys
from sclayout._adata.counts import Counts
from sclayout.core.counting import starts_of
from sclayout.core.matrices import Matrix, refuse_rows
from sclayout.core.neighbors.kmeans import group_rows, membership
from sclayout.core.products import group_sums
from sclayout.core.projection.novelty.by_distance import Spacing
from sclayout.core.projection.profiles import PRIOR_CELLS
from sclayout.core.runtime.workers import Workers
from sclayout.genes.features import invalid_rows
from sclayout.genes.measured import Measured, measured_genes, padded_runs
from sclayout.genes.mixed import mixture_in
from sclayout.genes.names import GeneMatch, GeneNames, match_genes, match_through
from sclayout.genes.readings import is_settled, weighed
from sclayout.genes.scale import LARGEST_LOG, Scale, as_csr
from sclayout.mapping.gene_set import GeneIdentifier, GeneSet
from sclayout.mapping.pipeline import Query
from sclayout.mapping.query_genes import QueryGenes
from sclayout.mapping.routes import Correct, Findings, Identified, Identifier, Survey
from sclayout.reference.contents import Genes
from sclayout.reference.frozen import Frozen

_RUN_CELLS, _MOST_RUNS = 40, 60


@dataclass(frozen=True)
class GeneRoute:
    """A query's matrix, with its genes matched to the reference's."""

    counts: Counts
    names: GeneNames
    match: GeneMatch
    genes: Genes
    frozen: Frozen
    query: Query
    fault = "negative or infinite"

    @classmethod
    def of(cls, counts: Counts, frozen: Frozen, gene_names: pd.Series | None, query: Query) -> "GeneRoute":
        """`gene_names` leads from the query's names to the reference's."""
        contents = frozen.contents
        if contents.genes is None:
            raise ValueError(
                f"The query cannot be mapped from its genes: {contents.no_gene_route}. If the query is in the same "
                f"space, give use_rep={contents.space.key!r}; or choose another reference_rep."
            )
        names, known = GeneNames.of(counts.expression.var, counts.expression.genes), contents.genes.gene_map.names
        match = match_genes(names, known) if gene_names is None else match_through(names, gene_names, known)
        is_counted = np.append(contents.genes.gene_map.shares > 0, False)  # an atlas can be padded too
        match = replace(match, genes=np.where(is_counted[match.genes], match.genes, -1))
        route = cls(counts, names, match, contents.genes, frozen, query)
        if (match.genes < 0).all():  # refused before a large query is read
            route._gene_set(counts.scale, counts.expression.genes, "The query")
        return route

    @property
    def surveyor(self) -> Callable[[Matrix, np.ndarray], Survey]:
        """The first pass."""
        return _survey

    def fit(
        self, surveys: list[Survey], batch: np.ndarray, batches: int, correct: Correct, workers: Workers
    ) -> tuple[Identifier, Findings]:
        """Batches that measured the same genes are fitted together."""
        parts = [survey.sampled for survey in surveys]
        if self.counts.scale.evidence != "given" and (mixture := mixture_in(parts, self.counts.expression.genes)):
            raise ValueError(f"The query's {self.counts.name} {mixture}. Join their counts, or map each on its own.")
        groups, (scale, doubts) = self._measured(parts, batch, batches), self._scale()
        if scale.kind == "log":
            high = np.flatnonzero(np.concatenate([survey.sums for survey in surveys]))
            name = f"The query's {self.counts.name}, which holds logarithms, also"
            refuse_rows(high, len(self.query.batch), name, "far too high", self.query.cell_names)

        identifiers, findings = [], []
        for group in groups:
            named = keys.listing(self.query.batch_names[number] for number in group.batches[:3])
            gene_set = self._gene_set(scale, group.columns, f"Sample {named}" if len(groups) > 1 else "The query")
            own = [np.isin(each, group.batches) for each in _by_part(batch, parts)]
            rows = [part if mine.all() else part[mine] for part, mine in zip(parts, own, strict=True)]
            identifier, found = gene_set.fit(rows, batch[np.concatenate(own)], batches, correct, workers)
            identifiers.append(identifier)
            findings.append(found)
        group_of = np.zeros(batches, np.intp)
        for number, group in enumerate(groups):
            group_of[group.batches] = number
        merged = Findings.merged(findings, group_of)
        record = {"query_matrix": self.counts.name, "query_values": scale.word, "query_values_from": scale.evidence}
        merged = replace(merged, record=merged.record | record, warnings=doubts + merged.warnings)
        merged = replace(merged, query_genes=self._query_genes(scale, groups))
        return identifiers[0] if len(groups) == 1 else ByGeneSet(identifiers, group_of), merged

    def _query_genes(self, scale: Scale, groups: list[Measured]) -> QueryGenes | None:
        columns = np.flatnonzero(np.all([self.counts.expression.genes, *(each.columns for each in groups)], axis=0))
        model, places = self.genes.model, np.full(self.genes.gene_map.names.count + 1, -1)  # the last serves gene -1
        places[model.genes] = np.arange(len(model.genes))
        counts = replace(self.counts, readings=[scale])
        return (
            QueryGenes(counts, columns, model, places[self.match.genes[columns]], self.names) if len(columns) else None
        )

    def _gene_set(self, scale: Scale, columns: np.ndarray, subject: str) -> GeneSet:
        columns = columns & self.counts.expression.genes
        match = replace(self.match, genes=np.where(columns, self.match.genes, -1))
        return GeneSet.of(self.genes.gene_map.bind(match, columns, scale), self.names, self.frozen, subject)

    def _measured(self, parts: list[sparse.csr_array], batch: np.ndarray, batches: int) -> list[Measured]:
        """Joined samples stay in order, so those that share a batch show in runs of its cells."""
        run = np.empty(len(batch), np.intp)
        owners: list[int] = []
        for number, rows in enumerate(group_rows(batch)):
            count = int(np.clip(len(rows) // _RUN_CELLS, 1, _MOST_RUNS))
            run[rows] = len(owners) + np.arange(len(rows)) * count // max(len(rows), 1)
            owners += [number] * count
        sums, detections = np.zeros((len(owners), self.names.count), np.float32), np.zeros(len(owners))
        for part, runs in zip(parts, _by_part(run, parts), strict=True):
            present, places = np.unique(runs, return_inverse=True)
            sums[present] += group_sums(part, places, len(present))
            detections += np.bincount(runs, np.diff(part.indptr), len(owners))

        least, owner = self._least_shares(), np.array(owners, np.intp)
        for number, runs in enumerate(group_rows(owner)):
            if len(runs) > 1 and (padded := padded_runs(sums[runs], detections[runs], least)).any():
                subject = (
                    "the query" if self.query.batch_names == ["all"] else f"sample {self.query.batch_names[number]!r}"
                )
                raise ValueError(
                    f"About {padded.mean():.0%} of the cells of {subject} have only zeros in many genes that all cells "
                    "express, as when samples with different genes are joined. Give the column of those samples as "
                    "batch_key, or map each on its own."
                )
        by_batch = membership(owner, batches).T
        return measured_genes(by_batch @ sums, by_batch @ detections, least)

    def _least_shares(self) -> np.ndarray:
        """Each column's share of the shared genes' counts, in the sizeable prototype that has least of it."""
        model, least = self.genes.model, np.zeros(self.genes.gene_map.names.count + 1)  # the last serves gene -1
        sizes, shared = model.prototypes.sizes, np.isin(model.genes, self.match.genes)
        counts = np.expm1(model.prototypes.means[sizes >= min(PRIOR_CELLS, np.median(sizes))][:, shared])
        least[model.genes[shared]] = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-30)).min(axis=0)
        return least[self.match.genes]

    def _scale(self) -> tuple[Scale, list[str]]:
        """Where the values prove no reading, the reference's expression has a say."""
        shares = np.append(self.genes.gene_map.shares, 0)[self.match.genes]
        readings = weighed(self.counts.readings, self.counts.sample, shares)
        if is_settled(readings):
            return readings[0], []
        first, second = (each.word for each in readings[:2])
        return readings[0], [
            f"The query's {self.counts.name} was read as {first!r}, but could be {second!r}, and a wrong reading gives "
            f"wrong labels. Say which it is, as in values={first!r}."
        ]


@dataclass(frozen=True)
class ByGeneSet:
    """One identifier for each group of batches."""

    identifiers: list[GeneIdentifier]
    group_of: np.ndarray
    moves_points = True

    @property
    def spacing(self) -> Spacing | None:
        """The reference's, if any group needs it."""
        return next((each.spacing for each in self.identifiers if each.spacing is not None), None)

    def identify(self, block: Matrix, batch: np.ndarray) -> Identified:
        """Each cell by its group's."""
        groups = [np.flatnonzero(self.group_of[batch] == number) for number in range(len(self.identifiers))]
        found = [each.identify(block[rows], batch[rows]) for each, rows in zip(self.identifiers, groups, strict=True)]
        order = np.argsort(np.concatenate(groups))
        return Identified(*(np.concatenate(column)[order] for column in zip(*found, strict=True)))


def _by_part(values: np.ndarray, parts: list[sparse.csr_array]) -> list[np.ndarray]:
    return np.split(values, np.cumsum([part.shape[0] for part in parts])[:-1])


def _survey(block: Matrix, sampled: np.ndarray) -> Survey:
    """Keep the sampled cells as they are stored, less any stored zeros; and which cells exceed any logarithm."""
    values = as_csr(block)
    few = values if len(sampled) == block.shape[0] else values[sampled]
    high = np.zeros(values.shape[0], bool)
    high[np.searchsorted(values.indptr, np.flatnonzero(values.data > LARGEST_LOG), side="right") - 1] = True
    if values.data.min(initial=1) > 0 and values.data.max(initial=1) < np.inf:
        return Survey(np.empty(0, np.intp), few, high)
    few, is_gap = few.copy(), np.isnan(values.data)
    few.eliminate_zeros()
    known = sparse.csr_array((np.where(is_gap, 0, values.data), values.indices, values.indptr), values.shape)
    return Survey(invalid_rows(known), few, high, np.diff(starts_of(is_gap)[values.indptr]))
