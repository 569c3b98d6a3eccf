"""Reference mapping on AnnData."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sclayout._adata import keys
from sclayout._adata.expression import column
from sclayout._adata.results import check_target, params, storable
from sclayout.core import options
from sclayout.core.neighbors.frame import metric_name
from sclayout.core.projection.labels import nesting
from sclayout.core.projection.novelty import FLAGGED_RATE
from sclayout.core.projection.placement import Placement
from sclayout.core.runtime.memory import require_memory
from sclayout.core.runtime.workers import Workers, start_workers
from sclayout.reference import entry as entries
from sclayout.reference.build import build_contents
from sclayout.reference.mapping import Mapped, Query, map_query
from sclayout.reference.model import Reference
from sclayout.reference.report import cell_results
from sclayout.reference.runners import runner_for
from sclayout.reference.steps import Job

_MANY_NOVEL_SHARE, _MANY_NOVEL_CELLS = 0.15, 20


def project_onto(
    query: AnnData,
    reference: AnnData | Reference,
    *,
    basis: str | Sequence[str] | None = None,
    use_rep: str | None = None,
    reference_rep: str | None = None,
    layer: str | None = None,
    labels: str | Sequence[str] | None = None,
    method: str = "mode",
    knn: int | None = None,
    decay: float | None = None,
    metric: str | None = None,
    correct: bool | str = "auto",
    batch_key: str | None = None,
    check_space: bool = True,
    random_state: options.Seed = 0,
    n_jobs: int | None = None,
    key_added: str = "projected",
    copy: bool = False,
) -> AnnData | None:
    """Place the query's cells on a reference's fixed map, transfer its labels, and flag cells that it lacks.

    Reads the query's counts or log-normalised values from `X`, `raw` or a layer, whichever leads back to counts
    for the most genes; or `use_rep`. A backed query streams in blocks, and a Dask-backed one runs on Dask's
    current scheduler. The reference is never changed.

    Writes, for a map `X_umap`, a space `X_pca` and `labels="cell_type"`:

    - `obsm["X_umap_projected"]`, and on the gene route `obsm["X_pca_projected"]`.
    - `obs["cell_type_projected"]`, `obs["cell_type_projected_confidence"]`,
      `obsm["cell_type_projected_probabilities"]` and `uns["cell_type_projected_colors"]`.
    - `obs["projected_novelty"]` and the flag `obs["projected_novel"]`.
    - `uns["projected"]`: the parameters, route, genes matched, checks and correction.

    Parameters
    ----------
    query
        The new cells.
    reference
        An atlas, or a `Reference` built from one.
    basis
        The reference's map or maps. By default, every 2D or 3D one.
    use_rep
        An `obsm` key that both objects hold in the same space, or `"X"`. Without it, the query goes from
        its genes into the reference's space.
    reference_rep
        On the gene route, the space to map into. By default the one that the reference's map or graph was
        built from, else the one whose neighbours agree best with the map.
    layer
        Where the query's expression is.
    labels
        Reference `obs` columns to transfer; for a `Reference`, by default all that it has. Floats are averaged,
        and everything else is voted on. A cell is placed among neighbours that share its first voted label.
    method
        `"mode"`: the densest part of where the cell's neighbours lie. `"knn"`: the alpha-decay mean of the
        `knn` nearest. `"nystrom"`: the alpha-decay mean over all reference points, for maps of centroids.
    knn, decay
        The placement kernel. By default 15 and 1 for `"mode"`, and 5 and 40 for the other two.
    metric
        The distance. By default the reference's own.
    correct
        Query batch correction. `"auto"` corrects a batch that shows one shift across distant cell types, and
        never corrects `use_rep`. With `False`, a cell's position and label depend on that cell alone.
    batch_key
        The query `obs` column whose batches are corrected separately.
    check_space
        Refuse a `use_rep` that is not the reference's space. `False` overrules the check.
    random_state
        The seed for building the reference from an atlas.
    n_jobs
        The number of threads. By default, all the cores that the process may use.
    key_added
        The word in every key written, so that one query can be mapped onto several atlases.
    copy
        Return a changed copy, and leave `query` as it is.

    Examples
    --------
    >>> cells = sc.datasets.pbmc68k_reduced()
    >>> atlas, query = cells[:500].copy(), cells[500:].copy()
    >>> scl.tl.project_onto(query, atlas, labels="bulk_labels")
    >>> query.obsm["X_umap_projected"].shape
    (200, 2)
    """
    check_target(query, key_added or "", copy=copy, name="query")
    if not isinstance(reference, AnnData | Reference):
        raise TypeError(
            f"reference must be an AnnData or a Reference, not {type(reference).__name__}. Read a file first."
        )
    if use_rep is not None and reference_rep is not None:
        raise ValueError("reference_rep is for mapping from genes, and use_rep for a shared space. Give only one.")
    placement, seed = Placement.checked(method, knn, decay), options.seed(random_state)
    correct = "auto" if options.choice("correct", correct, ("auto", True, False)) == "auto" else bool(correct)
    batch, batch_names = _batches(query, batch_key)

    with start_workers(n_jobs) as workers:
        counts = entries.query_counts(query, layer) if use_rep is None else None
        shared = None if use_rep is None else entries.shared_representation(query, use_rep, layer)
        if isinstance(reference, AnnData):
            choices: dict[str, Any] = {
                "basis": basis,
                "use_rep": use_rep or reference_rep,
                "labels": labels,
                "metric": metric,
            }
            reference = Reference(
                *build_contents(reference, **choices, seed=seed, with_genes=use_rep is None, workers=workers)
            )
        contents = reference._contents
        _require_built_with(reference, reference_rep, metric)
        if shared is not None:
            entry = entries.through_shared_space(query, shared, contents)
        elif counts is not None:
            entry = entries.through_genes(counts, contents)
        job = _job(reference, entry, basis, labels, placement, workers)
        _require_room(job, query.n_obs, len(batch_names))
        runner = runner_for(entry.matrix, entry.name, entry.block_rows, workers)
        mapped = map_query(
            Query(runner, batch, len(batch_names), entry.name, query.obs_names),
            contents,
            job,
            correct=correct if use_rep is None else correct is True,
            check_space=use_rep is not None and bool(check_space),
            workers=workers,
        )

    results = cell_results(mapped, contents, job, key_added)
    settings = params(
        basis=[frozen.key for frozen in job.maps] or None,
        labels=[annotation.name for annotation in job.annotations] or None,
        use_rep=shared and shared.key,
        reference_rep=contents.space.key,
        n_dims=contents.space.points.shape[1],
        layer=layer,
        **vars(placement),
        metric=contents.space.metric,
        correct=correct,
        batch_key=batch_key,
        random_state=contents.space.seed,
        obsm_written=[key for key, value in results.obsm.items() if value is not None] or None,
    )
    flagged = results.obs[f"{key_added}_novel"]
    results.uns[key_added] = storable(
        {"params": settings, **_findings(mapped, reference, job, batch_names, flagged, check_space)}
    )
    if flagged.sum() >= max(_MANY_NOVEL_CELLS, _MANY_NOVEL_SHARE * len(flagged)):
        warnings.warn(
            f"{flagged.mean():.0%} of the query's cells are flagged as novel, against {FLAGGED_RATE:.0%} of the "
            "reference's own. They are cell types or states that it lacks, or an uncorrected batch effect. "
            f"See obs['{key_added}_novel'].",
            stacklevel=2,
        )
    return results.write(query, copy=copy)


def _batches(query: AnnData, batch_key: str | None) -> tuple[np.ndarray, list[str]]:
    """Each cell's batch number, and the batches' names. Cells without a batch form one."""
    if batch_key is None:
        return np.zeros(query.n_obs, np.int32), ["all"]
    numbers, names = pd.factorize(
        column(query.obs, keys.find(query.obs.columns, batch_key, "batch_key", "the query's obs")),
        use_na_sentinel=False,
    )
    return numbers.astype(np.int32), [str(name) for name in names] or ["all"]


def _require_built_with(reference: Reference, reference_rep: str | None, metric: str | None) -> None:
    space = reference._contents.space
    if reference_rep is not None and keys.spelled([space.key], reference_rep) is None:
        raise ValueError(
            f"reference_rep={reference_rep!r}, but this Reference was built on {space.key!r}. Build another."
        )
    if metric is not None and metric_name(metric) != space.metric:
        raise ValueError(f"metric={metric!r}, but this Reference was built with {space.metric!r}. Build another.")


def _job(
    reference: Reference, entry: entries.Entry, basis: Any, labels: Any, placement: Placement, workers: Workers
) -> Job:
    contents = reference._contents
    maps = _pick(dict(zip(reference.basis, contents.maps, strict=True)), basis, "basis")
    annotations = _pick(dict(zip(reference.labels, contents.annotations, strict=True)), labels, "labels")
    nested = nesting(
        {annotation.name: annotation.classes for annotation in annotations if annotation.classes is not None}
    )
    partial = {frozen.key: reference._search(workers, frozen) for frozen in maps if frozen.rows is not None}
    search = reference._search(workers)
    return Job(
        search,
        contents.regions,
        contents.spacing,
        maps,
        partial,
        annotations,
        nested,
        placement,
        entry.genes,
        entry.columns,
    )


def _pick(parts: dict[str, Any], names: Any, option: str) -> list[Any]:
    return [
        parts[keys.find(parts, name, option, "the Reference")]
        for name in (parts if names is None else keys.as_list(names))
    ]


def _require_room(job: Job, cells: int, batches: int) -> None:
    classes = sum(
        annotation.classes.weights.shape[1] for annotation in job.annotations if annotation.classes is not None
    )
    needed = 4 * cells * (classes + 4 * len(job.maps) + 8)
    if job.genes is not None:
        needed += 8 * cells * len(job.regions.origin) + 20 * batches * job.regions.count * len(
            job.genes.gene_map.watched.genes
        )
    work = f"Mapping {cells:,} cells in {batches:,} batches onto {classes:,} classes"
    require_memory(needed, work, "Map the query in parts, or use fewer batches or classes.")


def _findings(
    mapped: Mapped, reference: Reference, job: Job, batch_names: list[str], flagged: np.ndarray, check_space: bool
) -> dict[str, Any]:
    """What `uns` says beside the parameters."""
    corrected = [name for name, applied in zip(batch_names, mapped.correction.applied, strict=True) if applied]
    space_check = "passed" if mapped.space_checked else "unchecked" if check_space else "overruled"
    return {
        "route": "shared space" if job.genes is None else "genes",
        "space_chosen_by": reference._contents.space.chosen_by,
        **({"space_check": space_check} if job.genes is None else job.genes.record),
        "corrected": bool(corrected),
        "corrected_batches": corrected or None,
        "reference_cells_left_out": [0 if m.rows is None else reference.n_obs - len(m.rows) for m in job.maps] or None,
        "cells_without_counts": int((mapped.cells["batch", ""] < 0).sum()),
        "novelty_method": "distance in the shared space only" if job.genes is None else "distance and gene residuals",
        "novelty_threshold": mapped.threshold,
        "novel_share": float(flagged.sum() / max(len(flagged), 1)),
    }
