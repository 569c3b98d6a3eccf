"""Mapping a query, step by step: embed, check, correct, pool, place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sclayout.core.matrices import refuse_rows, spaced_rows
from sclayout.core.projection.correction import Correction, fit_correction
from sclayout.core.projection.residuals import Pools
from sclayout.core.projection.same_space import QUERY_SAMPLE, Verdict, compare_spaces, is_fresh_pca
from sclayout.core.runtime.workers import Workers
from sclayout.reference import steps
from sclayout.reference.contents import Contents
from sclayout.reference.runners import Column, Runner

_LEAST_TO_REALIGN = 50


@dataclass(frozen=True)
class Query:
    """A query's blocks, each cell's batch, and names for error messages."""

    runner: Runner
    batch: np.ndarray
    batches: int
    matrix_name: str
    cell_names: Sequence[Any]


@dataclass(frozen=True)
class Mapped:
    """Per-cell results by (kind, name), and what happened on the way."""

    cells: dict[tuple[str, str], np.ndarray]
    correction: Correction
    space_checked: bool
    threshold: float


def map_query(
    query: Query, contents: Contents, job: steps.Job, *, correct: bool | str, check_space: bool, workers: Workers
) -> Mapped:
    """Run every step over the query's blocks. The steps that need the whole query only add up sums."""
    runner, count = query.runner, len(query.batch)
    shared, batch = runner.share(job), runner.each(query.batch[rows] for rows in runner.rows)
    embedded = runner.map(steps.embed, shared, runner.blocks, batch, label="Reading the query")
    verdict = _check(query, contents, job, embedded, check_space, workers)

    def total_sums(shifts: np.ndarray) -> np.ndarray:
        return runner.total(steps.sum_regions, shared, embedded, runner.share(shifts), label="Correcting batches")

    correction = fit_correction(total_sums, contents.regions, query.batches, correct)
    corrections, blocks, pools, calibration = runner.share(correction), runner.share(None), None, contents.calibration
    if job.genes is not None and (route := contents.gene_route) is not None:
        sums = runner.total(steps.sum_pools, shared, runner.blocks, embedded, corrections, label="Pooling residuals")
        present = job.genes.present[route.gene_map.watched.genes]
        pools = Pools.build(sums, route.expected, present, contents.regions, correction.applied)
        blocks, calibration = runner.blocks, route.calibration

    cells: dict[tuple[str, str], np.ndarray] = {}
    finished = runner.gather(
        steps.finish, shared, blocks, embedded, corrections, runner.share(pools), label="Projecting"
    )
    for rows, results in zip(runner.rows, finished, strict=True):
        for key, values in results.items():
            if key not in cells:
                cells[key] = np.empty((count, *values.shape[1:]), values.dtype)
            cells[key][rows] = values

    # Cells lie farther from centroids than centroids do from each other, so there too the query sets the scale.
    on_centroids = job.genes is None and job.placement.method == "nystrom"
    novelty = cells["novelty", ""]
    for number in np.flatnonzero(correction.applied | on_centroids):
        if len(members := np.flatnonzero(cells["batch", ""] == number)) >= _LEAST_TO_REALIGN:
            novelty[members] = calibration.realign(novelty[members])
    return Mapped(cells, correction, verdict.checked, calibration.threshold)


def _check(
    query: Query, contents: Contents, job: steps.Job, embedded: Column, check_space: bool, workers: Workers
) -> Verdict:
    """Refuse bad values, and a `use_rep` that is not the reference's space."""
    runner, count = query.runner, len(query.batch)
    sample = spaced_rows(count, QUERY_SAMPLE if check_space else 0)
    sampled = runner.each(sample[(sample >= rows.start) & (sample < rows.stop)] - rows.start for rows in runner.rows)
    surveys = list(runner.gather(steps.survey, embedded, sampled, label="Checking the query"))
    invalid = np.concatenate([survey.invalid + rows.start for survey, rows in zip(surveys, runner.rows, strict=True)])
    fault = "NaN or infinite" if job.genes is None else "negative, NaN or infinite"
    refuse_rows(invalid, count, f"The query's {query.matrix_name}", fault, query.cell_names)
    if not check_space:
        return Verdict(False)
    points = np.concatenate([survey.sample for survey in surveys])
    fresh = is_fresh_pca(np.sum([survey.moments for survey in surveys], axis=0))
    verdict = compare_spaces(points, job.search, fresh, contents.space.is_fresh_pca, workers)
    if verdict.objection:
        raise ValueError(
            f"The query's and the reference's {query.matrix_name} are not the same space: {verdict.objection}. "
            "Leave use_rep out to map from the query's genes. If you are sure that one model embedded both, "
            "pass check_space=False."
        )
    return verdict
