"""Which of an object's matrices lead back to counts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from sclayout._adata import keys
from sclayout._adata.expression import Expression, all_expression, read_rows
from sclayout.core.matrices import densify, spaced_rows
from sclayout.genes.scale import LARGEST_LOG, Scale, Values, read_scales, unscaled_scale

_RUNS, _RUN_LENGTH = 4, 16
_LEAST_GENES = 20
# Shares of the values. Fractional counts, as from RSEM, are known only by being large and mostly zero.
_LEAST_ZEROS, _LEAST_ZEROS_UNPROVEN = 0.05, 0.5
# Deep counts, as of antibodies, have few zeros, and a mean over so many times their median.
_LONG_TAIL = 2.0
_WHOLE_LAYERS = ("counts", "count", "raw", "raw_counts", "counts_raw", "rawcounts", "umi", "umis", "umi_counts")
# Another layer holds the whole expression if it is not zero on this share of the main matrix's sum.
_COVERED_SHARE = 0.95


@dataclass(frozen=True)
class Counts:
    """An expression matrix, a dense `sample` of its genes' values, and the `readings` that they allow, best first."""

    expression: Expression
    sample: np.ndarray
    readings: list[Scale]

    @property
    def name(self) -> str:
        """How a message names it."""
        return self.expression.name

    @property
    def matrix(self) -> Any:
        """The stored values, readable by rows."""
        return self.expression.by_rows

    @property
    def scale(self) -> Scale:
        """The likeliest reading."""
        return self.readings[0]

    def rows(self, rows: slice | np.ndarray) -> sparse.csr_array:
        """Some cells' counts."""
        return self.of_stored(read_rows(self.matrix, rows, self.name))

    def of_stored(self, rows: Any) -> sparse.csr_array:
        """The counts behind stored rows, with zeros for the features that are no genes."""
        counts, genes = self.scale.linear(rows), self.expression.genes
        if genes.all():
            return counts
        return sparse.csr_array((counts.data * genes[counts.indices], counts.indices, counts.indptr), counts.shape)


def usable_counts(adata: AnnData, candidates: list[Expression], *, unscale: bool = False) -> list[Counts]:
    """The candidates that lead back to counts: whole ones first, then the surest, then those with the most genes."""
    log_base = keys.plain(adata.uns.get("log1p") or {}).get("base") or np.e
    found: list[Counts] = []
    for expression in candidates:
        if not unscale and any(_is_as_good(counts, expression) for counts in found):
            continue
        sample = _sample(expression)
        readings = read_scales(sample, log_base, has_std="std" in expression.var)
        if readings[0].kind == "scaled" and unscale and "std" in expression.var:
            readings = [unscaled_scale(sample, expression.var, log_base)]
        if readings[0].kind != "scaled":
            found.append(Counts(expression, sample, readings))

    filled = [each for each in found if each.sample.any() and each.name != "raw.X" and each.scale.std is None]
    main = min(filled, key=lambda each: (_is_side_layer(each), -np.count_nonzero(each.sample)), default=None)

    def faults(counts: Counts) -> tuple[Any, ...]:
        is_part = main is not None and _is_side_layer(counts) and not _covers(counts.sample, main.sample)
        is_part |= _is_side_layer(counts) and any(each.name == "raw.X" and each.sample.any() for each in found)
        is_filtered, genes = counts.expression.filtered.any(), counts.expression.genes.sum()
        return (
            not counts.sample.any(),
            is_part,
            counts.scale.std is not None,
            is_filtered,
            not counts.scale.proven,
            -genes,
        )

    return sorted(found, key=faults)


def query_counts(query: AnnData, layer: str | None, values: Values | None) -> Counts:
    """The matrix that leads back to a query's counts. `values` says how to read it."""
    candidates = all_expression(query) if layer is None else [Expression.of(query, layer)]
    if not candidates:
        raise KeyError(f"The query has no expression. Give a shared use_rep; obsm has {keys.listing(query.obsm)}.")
    if not (usable := usable_counts(query, candidates)):
        raise ValueError(
            f"The query has only scaled values ({keys.listing(each.name for each in candidates)}), which carry "
            "its own means and cannot be undone. Put counts or log-normalised values in X, raw or a layer. "
            "For markers that both objects hold in the same units, give use_rep='X'."
        )
    if values is None:
        return usable[0]
    # The word may describe X, while a layer of counts would have been read without it.
    for counts in usable:
        if (reading := next((each for each in counts.readings if each.word == values), None)) and counts.sample.any():
            return replace(counts, readings=[replace(reading, evidence="given")])
    if values != "counts" and (highest := usable[0].sample.max(initial=0)) > LARGEST_LOG:
        raise ValueError(
            f"values={values!r}, but the query's {usable[0].name} reaches {highest:,.0f}, which is no logarithm of "
            "counts. Leave values out, or give the layer that holds the logarithms."
        )
    return replace(usable[0], readings=[Scale.named(values, "given")])


def raw_counts(adata: AnnData) -> Counts | None:
    """`X` if it is counts, or proportional to them, of enough genes for a cell's total to be its depth.

    Intensities can be whole numbers too, but they are seldom zero, and on a log scale they have no long tail.
    """
    expression = Expression.of(adata, None)
    if adata.n_vars < _LEAST_GENES or adata.n_obs == 0:
        return None
    sample = _sample(expression)
    counts = Counts(expression, sample, read_scales(sample))
    if counts.scale.kind != "counts" or not sample.any():
        return None
    if not counts.scale.proven:
        return counts if np.mean(sample == 0) >= _LEAST_ZEROS_UNPROVEN else None
    return counts if np.mean(sample == 0) >= _LEAST_ZEROS or sample.mean() > _LONG_TAIL * np.median(sample) else None


def _is_as_good(counts: Counts, other: Expression) -> bool:
    is_whole = counts.sample.any() and not _is_side_layer(counts) and not counts.expression.filtered.any()
    return bool(is_whole and counts.scale.proven and counts.matrix.shape[1] >= other.matrix.shape[1])


def _is_side_layer(counts: Counts) -> bool:
    """Whether its name leaves open that it is something else, such as ambient counts."""
    return counts.name.lower() not in ("x", "raw.x", *(f"layers[{name!r}]" for name in _WHOLE_LAYERS))


def _covers(layer: np.ndarray, main: np.ndarray) -> bool:
    return bool(main[layer > 0].sum() >= _COVERED_SHARE * main.sum())


def _sample(expression: Expression) -> np.ndarray:
    """A few runs of rows: on disk, each costs one read. Bad values are reported when all are read."""
    matrix, count = expression.by_rows, expression.matrix.shape[0]
    starts = np.unique(spaced_rows(max(count - _RUN_LENGTH + 1, 1), _RUNS) // _RUN_LENGTH * _RUN_LENGTH)
    runs = [read_rows(matrix, slice(at, min(at + _RUN_LENGTH, count)), expression.name) for at in starts.tolist()]
    sample = np.vstack([densify(run) for run in runs], dtype=np.float64)
    return np.where(np.isfinite(sample) & expression.genes, sample, 0)
