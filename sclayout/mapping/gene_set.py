"""Mapping the cells that measured one set of genes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from sclayout._adata import keys
from sclayout.core.graph.build import row_sums, stacked
from sclayout.core.matrices import Matrix
from sclayout.core.neighbors.kmeans import pooled_columns
from sclayout.core.products import times
from sclayout.core.projection.depth import depth_ratios
from sclayout.core.projection.labels import normalised
from sclayout.core.projection.novelty.by_distance import Spacing
from sclayout.core.projection.platform import Sample, Totals
from sclayout.core.projection.profiles import Profiles
from sclayout.core.projection.recognition import Recogniser
from sclayout.core.projection.reliability import moderated, reliabilities
from sclayout.core.runtime.workers import Workers
from sclayout.genes.features import Normalised
from sclayout.genes.gene_map import BoundGeneMap
from sclayout.genes.names import GeneNames
from sclayout.mapping.novel import top_genes
from sclayout.mapping.routes import Correct, Findings, Identified
from sclayout.reference.contents import TypeModel
from sclayout.reference.frozen import Frozen

# In `Profiles.separation`: under the first, genes cannot tell types apart. Over the ramp, markers can judge novelty.
_LEAST_SEPARATION, _TRUSTED_SEPARATION = 0.5, (1.5, 4.0)
# A panel's own classifier has a say from this share of its genes.
_LEAST_PANEL_SHARE = 0.8
# Its learned weights then take this much of the prototypes' say.
_PANEL_TAKES = 0.7
# A cell that is judged alone has little to go by, and its markers and its distance both count, by these weights.
_LONE_SAYS = (0.7, 0.1)
_LEAST_PROBABILITY = 1e-4
_NAMED_GENES = 8


@dataclass(frozen=True)
class GeneReader:
    """Reads blocks as points, and as the log expression of some reference `genes` at the prototypes' `target`."""

    gene_map: BoundGeneMap
    target: float
    genes: np.ndarray

    def logged(self, cells: Normalised, genes: np.ndarray | None = None) -> sparse.csr_array:
        """Of `genes`, or by default of the reader's own."""
        rescaled = cells._replace(factors=cells.factors * np.float32(self.target / self.gene_map.linear.target))
        return rescaled.logged(self.genes if genes is None else genes)

    def read(self, block: Matrix) -> tuple[sparse.csr_array, np.ndarray]:
        """Log expression and points."""
        cells = self.gene_map.cells(block)
        return self.logged(cells), self.gene_map.embed(cells)


@dataclass(frozen=True)
class PanelClassifier:
    """A panel's logistic weights on the `genes` that the query has; the others stand at their mean."""

    genes: np.ndarray
    weights: np.ndarray
    intercepts: np.ndarray
    say: float

    @classmethod
    def of(cls, model: TypeModel, shared: np.ndarray) -> "PanelClassifier | None":
        """`shared` marks the model's genes that the query has."""
        say = float(np.interp(shared.mean(), (_LEAST_PANEL_SHARE, 1), (0, 1)))
        if model.panel_weights is None or say == 0:
            return None
        means = np.average(model.prototypes.means[:, ~shared], 0, model.prototypes.sizes)
        weights = model.panel_weights[:-1]
        return cls(model.genes[shared], weights[shared], model.panel_weights[-1] + means @ weights[~shared], say)

    def sharpened(self, types: np.ndarray, logged: sparse.csr_array, strengths: np.ndarray) -> np.ndarray:
        """Learned weights beat the prototypes within a study, and not beyond it. So correction halves their say.

        They keep the rest, as with few genes another mixture of types can pass for a shift.
        """
        say = (self.say * (1 - strengths / 2))[:, None]
        learned = softmax(times(logged, self.weights) + self.intercepts, axis=1)
        joint = (types + say * _LEAST_PROBABILITY) ** (1 - _PANEL_TAKES * say) * (learned + _LEAST_PROBABILITY) ** say
        return normalised(joint)


@dataclass(frozen=True)
class GeneIdentifier:
    """The fitted gene route. Novelty by markers and by distance have these says."""

    reader: GeneReader
    recogniser: Recogniser
    panel: PanelClassifier | None
    reliability: np.ndarray
    markers_say: float
    distance_say: float
    spacing: Spacing | None
    moves_points = True

    def identify(self, block: Matrix, batch: np.ndarray) -> Identified:
        """Embed, recognise and correct a block."""
        cells, profiles = self.reader.gene_map.cells(block), self.recogniser.profiles
        found = self.recogniser.apply(self.reader.logged(cells), self.reader.gene_map.embed(cells), batch)
        types = pooled_columns(found.probabilities, profiles.types)
        if self.panel is not None and len(batch):
            logged = self.reader.logged(cells, self.panel.genes)
            types = self.panel.sharpened(types, logged, self.recogniser.platform.strengths[batch])
        types = moderated(types, self.reliability)
        likeliest = found.probabilities.argmax(axis=1).astype(np.int32)
        log_odds, says = self.markers_say * found.log_odds, np.full(len(batch), self.distance_say)
        empty, homes = ~(cells.factors > 0), profiles.centres[likeliest]
        doublets = pooled_columns(found.doublets, profiles.types)
        return Identified(found.points, empty, types, likeliest, homes, log_odds, says, doublets)


@dataclass(frozen=True)
class GeneSet:
    """The reference's profiles on the genes that one query has."""

    reader: GeneReader
    profiles: Profiles
    panel: PanelClassifier | None
    names: np.ndarray
    detected: np.ndarray | None
    frozen: Frozen
    record: dict[str, Any]
    warnings: list[str]

    @classmethod
    def of(cls, bound: BoundGeneMap, names: GeneNames, frozen: Frozen, subject: str) -> "GeneSet":
        """Refuse the genes if they cannot tell the reference's own cells apart. `subject` names who has them."""
        assert frozen.contents.genes is not None
        gene_map, model, linear = frozen.contents.genes.gene_map, frozen.contents.genes.model, bound.linear
        shared = bound.present[model.genes]
        profiles = Profiles.of(model.prototypes, model.types.labelled, np.flatnonzero(shared)) if shared.any() else None
        if profiles is None or _has_lost_the_types(profiles, model, _LEAST_SEPARATION):
            raise ValueError(
                f"{subject} has {shared.sum():,} of the reference's {len(shared):,} genes, and they cannot tell the "
                f"reference's own cells apart. Query genes look like {keys.listing(names.shown[:3])}, and the "
                f"reference's like {keys.listing(gene_map.names.shown[:3])}. Give gene_names= a table from the one "
                "kind of name to the other, or use the query's unfiltered genes."
            )
        warnings = []
        if _has_lost_the_types(profiles, model, _TRUSTED_SEPARATION[1]):
            warnings.append(
                f"{subject} has {shared.sum():,} of the reference's {len(shared):,} genes, and they barely tell its "
                "types apart. Most labels will be unsure, and a shift or a novelty flag may be noise. Use the query's "
                "unfiltered genes, or a reference that has its panel."
            )
        record = {
            "route": "genes",
            "reference_matrix": gene_map.source,
            "recipe": linear.recipe,
            "map": linear.method,
            "held_out_error" if linear.method == "regression" else "reproduction_error": linear.error,
            "genes_shared": int(bound.present.sum()),
            "genes_matched": int(bound.present[linear.features.genes].sum()),
            "genes_used": len(linear.features.genes),
            "genes_matched_by": bound.match.routes,
            "loading_weight_lost": bound.weight_lost,
        }
        reader, panel = GeneReader(bound, model.target, model.genes[shared]), PanelClassifier.of(model, shared)
        own_names = np.empty(gene_map.names.count + 1, object)  # the last takes the genes with no match
        own_names[bound.match.genes] = names.readable
        detected = None if model.detected is None else model.detected[shared]
        return cls(reader, profiles, panel, own_names[reader.genes], detected, frozen, record, warnings)

    def fit(
        self, parts: list[sparse.csr_array], batch: np.ndarray, batches: int, correct: Correct, workers: Workers
    ) -> tuple[GeneIdentifier, Findings]:
        """Fit the correction and the groups. If every cell is to stand alone, they serve only to judge the batches."""
        logged, embedded = map(list, zip(*workers.map(self.reader.read, parts), strict=True))
        values, points = stacked(logged, workers), np.concatenate(embedded)
        filled, explained = row_sums(values, workers) > 0, self.reader.gene_map.explained
        pooled = bool(correct and filled.any())
        trust = float(np.interp(self.profiles.separation, _TRUSTED_SEPARATION, (0, 1)))
        trust = trust if self.profiles.kinds.any() else float(pooled)  # one kind has no markers for a lone cell
        method = "markers, in groups of similar cells" if pooled else "markers and distance, cell by cell"
        record = self.record | {"novelty_method": method if trust else "distance, as the genes give no markers"}

        shared = np.full(batches, record["genes_shared"])
        findings = replace(Findings.none(record, batches), genes=shared, warnings=self.warnings)
        if filled.any():
            sample = Sample(values if filled.all() else values[filled], batch[filled], batches)
            if self.detected is not None:
                detected = sample.batch_means(np.diff(sample.values.indptr))
                findings = replace(findings, depths=depth_ratios(detected, self.detected))
            seed = self.frozen.contents.space.seed
            recogniser, totals = Recogniser.fit(self.profiles, explained, sample, points[filled], seed, workers)
            findings = self._with_shifts(findings, recogniser, totals)
            if not correct and trust == 1:
                findings = replace(findings, novel_shares=recogniser.novel_shares(sample))
        if not pooled:
            recogniser = Recogniser.uncorrected(self.profiles, explained, batches, np.empty(0))

        markers_say, distance_say = (1.0, 0.0) if pooled else _LONE_SAYS
        markers_say, distance_say = trust * markers_say, 1 - trust * (1 - distance_say)
        reader = replace(self.reader, genes=self.reader.genes[recogniser.columns])
        spacing = self.frozen.spacing(workers) if distance_say else None
        reliability = reliabilities(self.profiles)
        identifier = GeneIdentifier(reader, recogniser, self.panel, reliability, markers_say, distance_say, spacing)
        return identifier, replace(findings, corrected=recogniser.platform.strengths > 0)

    def _with_shifts(self, findings: Findings, recogniser: Recogniser, totals: Totals) -> Findings:
        shifts, names = totals.sizes(recogniser.profiles), self.names[recogniser.columns]
        gaps = totals.gaps() * (shifts > 0)[:, None]
        up, down = ([top_genes(sign * each, names, _NAMED_GENES) for each in gaps] for sign in (1, -1))
        return replace(findings, shifts=shifts, genes_up=up, genes_down=down)


def _has_lost_the_types(profiles: Profiles, model: TypeModel, least: float) -> bool:
    """A reference whose cells are all alike has nothing to lose."""
    if profiles.separation >= least:
        return False
    whole = Profiles.of(model.prototypes, model.types.labelled, np.arange(len(model.genes)))
    return profiles.separation < whole.separation / 2
