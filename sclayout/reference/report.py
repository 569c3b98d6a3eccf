"""From a mapping's arrays to the entries written in the query."""

from typing import Any

import numpy as np
import pandas as pd

from sclayout._adata.results import Results
from sclayout.reference.annotations import Annotation
from sclayout.reference.contents import Contents
from sclayout.reference.mapping import Mapped
from sclayout.reference.steps import Job


def cell_results(mapped: Mapped, contents: Contents, job: Job, word: str) -> Results:
    """The `obsm` and `obs` entries, and the labels' colours."""
    results, cells = Results(), mapped.cells
    for frozen in job.maps:
        results.obsm[f"{frozen.key}_{word}"] = cells["map", frozen.key]
    if job.genes is not None:
        results.obsm.setdefault(f"{contents.space.key}_{word}", cells["space", ""])
    for annotation in job.annotations:
        key = f"{annotation.name}_{word}".replace("/", "_")  # files cannot hold a key with a slash
        label, confidence, probabilities = _transferred(annotation, cells)
        results.obs[key], results.obs[f"{key}_confidence"] = label, confidence.astype(np.float32)
        results.obsm[f"{key}_probabilities"] = probabilities
        results.uns[f"{key}_colors"] = None if annotation.colors is None else annotation.colors.copy()
    results.obs[f"{word}_novelty"] = cells["novelty", ""]
    results.obs[f"{word}_novel"] = cells["novelty", ""] > mapped.threshold
    return results


def _transferred(
    annotation: Annotation, cells: dict[tuple[str, str], np.ndarray]
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    if annotation.values is not None:
        # The share of the column's variance that is gone once the cell's neighbourhood is known.
        unexplained = cells["deviation", annotation.name] ** 2 / (np.nanvar(annotation.values) or 1.0)
        return cells["value", annotation.name], np.nan_to_num(1 - unexplained).clip(0, 1), None
    codes, probabilities = cells["class", annotation.name], cells["probabilities", annotation.name]
    label = pd.Categorical.from_codes(
        codes, pd.Index(np.asarray(annotation.categories).tolist()), ordered=annotation.ordered
    )
    return label, np.where(codes < 0, 0, probabilities[np.arange(len(codes)), codes]), probabilities
