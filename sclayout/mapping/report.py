"""From a mapping's arrays to the entries written in the query, and the warnings that go with them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sclayout._adata import keys
from sclayout._adata.results import Results
from sclayout.mapping.calls import Calls, text_column
from sclayout.mapping.novel import Novel
from sclayout.mapping.pipeline import Query
from sclayout.mapping.routes import Findings
from sclayout.mapping.steps import CellResults, Job
from sclayout.reference.annotations import Annotation
from sclayout.reference.contents import Space

THRESHOLD = 0.5
# Shares of a batch that are flagged: from the first it does not fit, and from the second that is worth a warning.
_UNFIT_SHARE, _MANY_NOVEL_SHARE = 0.95, 0.15
_LEAST_JUDGED, _LEAST_CELLS = 5, 20
# A shift of this share of the distance between two types may be biology.
_LARGE_SHIFT = 0.4
_NAMED_SAMPLES = 5


@dataclass(frozen=True)
class Report:
    """Each cell's final novelty, and call, and the tables."""

    cells: CellResults
    findings: Findings
    novelty: np.ndarray
    calls: Calls
    samples: pd.DataFrame
    tables: dict[str, pd.DataFrame]

    @classmethod
    def of(
        cls,
        cells: CellResults,
        findings: Findings,
        query: Query,
        levels: list[Annotation],
        describe: Callable[[np.ndarray, np.ndarray], Novel],
        *,
        pool: bool,
    ) -> "Report":
        """With `pool`, a batch that does not fit is flagged whole: its few other cells passed only by chance."""
        batches, batch = len(query.batch_names), query.batch[~cells.empty]
        sizes = np.bincount(batch, None, batches)
        shares = np.bincount(batch, cells.novelty[~cells.empty] > THRESHOLD, batches) / np.maximum(sizes, 1)
        unfit = (np.maximum(shares, findings.novel_shares) >= _UNFIT_SHARE) & (sizes >= _LEAST_JUDGED)
        novelty = cells.novelty
        if pool and unfit.any():
            novelty = np.where(unfit[query.batch], (1 + np.maximum(novelty, 1e-3)) / 2, novelty)
        novel = describe(*(np.flatnonzero(~cells.empty & ((novelty > THRESHOLD) == flag)) for flag in (True, False)))
        calls, counts = Calls.of(levels, cells, novelty, novel), np.bincount(query.batch, None, batches)
        verdicts = np.where(unfit, "does not fit", np.where(findings.shifts >= _LARGE_SHIFT, "shifted", "fits"))
        table = {
            "cells": counts,
            "depth": findings.depths,
            "genes": findings.genes,
            "shift": findings.shifts,
            "genes_up": text_column(findings.genes_up),
            "genes_down": text_column(findings.genes_down),
            "novel_share": np.bincount(query.batch, novelty > THRESHOLD, batches) / np.maximum(counts, 1),
            "sure_share": np.bincount(query.batch, calls.sure, batches) / np.maximum(counts, 1),
            "verdict": text_column(verdicts.tolist()),
        }
        samples = pd.DataFrame(table)
        samples.index = pd.Index(query.batch_names, dtype=object)
        tables = {"types": calls.types_table(query.batch, query.batch_names), "novel_groups": calls.novel_table(novel)}
        return cls(cells, findings, novelty, calls, samples, tables)

    def results(self, space: Space, job: Job, word: str) -> Results:
        """The `obsm` and `obs` entries, and the labels' colours."""
        results, cells = Results(), self.cells
        results.obsm.update({f"{key}_{word}": positions for key, positions in cells.positions.items()})
        if cells.points is not None:
            results.obsm.setdefault(f"{space.key}_{word}", cells.points.astype(np.float32, copy=False))
        results.obs[f"{word}_call"], results.uns[f"{word}_call_colors"] = self.calls.column, None
        for annotation in job.annotations:
            key = f"{annotation.name}_{word}".replace("/", "_")  # files cannot hold a key with a slash
            results.obs[key] = _labels(annotation, cells.labels[annotation.name])
            results.obs[f"{key}_confidence"] = cells.confidences[annotation.name] * (1 - self.novelty)
            results.obsm[f"{key}_probabilities"] = cells.probabilities.get(annotation.name)
            results.uns[f"{key}_colors"] = None if annotation.colors is None else annotation.colors.copy()
        results.obs[f"{word}_novelty"] = self.novelty
        results.obs[f"{word}_novel"] = self.novelty > THRESHOLD
        return results

    def record(self, space: Space, job: Job) -> dict[str, Any]:
        """What `uns` says beside the parameters."""
        corrected = self.samples.index[self.findings.corrected].tolist()
        return {
            **self.findings.record,
            "space_chosen_by": space.chosen_by,
            "corrected": bool(corrected),
            "corrected_batches": corrected or None,
            "reference_cells_left_out": [len(space.points) - len(each.fixed.positions) for each in job.targets] or None,
            "cells_without_counts": int(self.cells.empty.sum()),
            "novelty_threshold": THRESHOLD,
            "novel_share": float(np.count_nonzero(self.novelty > THRESHOLD) / max(len(self.novelty), 1)),
            "samples": self.samples,
            **self.tables,
        }

    def warnings(self, word: str) -> list[str]:
        """What a user must hear even without reading `uns`."""
        messages, samples = list(self.findings.warnings), self.samples
        fitting, is_shifted = (verdicts := samples["verdict"].to_numpy()) != "does not fit", verdicts == "shifted"
        if not fitting.all():
            unfit = samples[~fitting]
            messages.append(
                f"{self._named(unfit)} does not fit the reference, so its labels mean nothing. It is another tissue, "
                f"or a type that the reference lacks. {unfit['novel_share'].min():.0%} of its cells are flagged."
            )
        cells, shares = samples["cells"].to_numpy() * fitting, samples["novel_share"].to_numpy()
        many = max(_LEAST_CELLS, _MANY_NOVEL_SHARE * cells.sum())
        if cells @ shares >= many:
            messages.append(
                f"{np.mean(self.novelty > THRESHOLD):.0%} of the query's cells are flagged as novel: they seem to be "
                f"types or states that the reference lacks. See uns['{word}']['novel_groups']."
            )
        if (missed := cells @ (self.findings.novel_shares - shares)) >= many:
            messages.append(
                f"About {missed / cells.sum():.0%} of the query's cells are not flagged, yet seem novel when similar "
                "cells are judged together. With correct=False each cell is judged alone; use correct='auto'."
            )
        if is_shifted.any():
            shifted = samples[is_shifted]
            most = shifted.iloc[int(np.argmax(shifted["shift"].to_numpy()))]
            treated = "That was corrected as a batch effect, but" if self.findings.corrected.any() else "That"
            messages.append(
                f"{self._named(shifted)} is shifted from the reference, by up to {most['shift']:.1f} times the "
                f"distance between two of its types (up: {most['genes_up']}; down: {most['genes_down']}). {treated} "
                f"may be biology, such as a treatment or a later stage. See uns['{word}']['samples']."
            )
        return messages

    def _named(self, samples: pd.DataFrame) -> str:
        if self.samples.index.tolist() == ["all"]:
            return "The query"
        more = f" and {len(samples) - _NAMED_SAMPLES} more" if len(samples) > _NAMED_SAMPLES else ""
        subject = "Each of the samples" if len(samples) > 1 else "Sample"
        return f"{subject} {keys.listing(samples.index[:_NAMED_SAMPLES])}{more}"


def _labels(annotation: Annotation, labels: np.ndarray) -> Any:
    if annotation.categories is None:
        return labels
    return pd.Categorical.from_codes(labels, pd.Index(annotation.categories.tolist()), ordered=annotation.ordered)
