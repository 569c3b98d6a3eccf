"""Noticing samples that were stored in different ways and then joined."""

import numpy as np
from scipy import sparse

from sclayout.core.counting import starts_of
from sclayout.genes.readings import is_settled
from sclayout.genes.scale import read_scales

_GROUP_CELLS, _LEAST_CELLS, _LEAST_GENES = 12, 4, 20
# These cells are few and extreme, so only a reading this far ahead of the others counts.
_LEAD = 6.0


def mixture_in(parts: list[sparse.csr_array], genes: np.ndarray) -> str | None:
    """The end of a sentence that names the mixture, if there is one.

    Cells of whole numbers are read apart from the rest, and so are those with the highest and the lowest values.
    """
    highest, whole = (np.concatenate(each) for each in zip(*map(_signatures, parts), strict=True))
    if whole[highest > 0].all():
        return None
    starts = starts_of(np.array([part.shape[0] for part in parts]))
    words: dict[str, None] = {}
    for kind in (whole, ~whole):
        rows = np.flatnonzero(kind & (highest > 0))
        rows = rows[np.argsort(highest[rows], kind="stable")]
        ends = (rows[-_GROUP_CELLS:],) if kind is whole else (rows[:_GROUP_CELLS], rows[-_GROUP_CELLS:])
        for group in ends if len(rows) >= _LEAST_CELLS else ():
            at = np.searchsorted(starts, group, side="right") - 1
            sample = np.vstack([parts[n][[row - starts[n]]].toarray() for n, row in zip(at, group, strict=True)])
            readings = read_scales(np.nan_to_num(sample).astype(np.float64) * genes)
            if is_settled(readings, _LEAD):
                words[readings[0].word] = None
    if len(words) < 2:
        return None
    return (
        f"mixes cells that are stored in different ways ({' and '.join(words)}), as when samples are joined after "
        "only some were normalised"
    )


def _signatures(part: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's highest value, or 0 if it has too few to judge; and whether that and its lowest are whole."""
    sizes, (highest, lowest) = np.diff(part.indptr), np.zeros((2, part.shape[0]))
    if part.nnz:
        starts = part.indptr[:-1][sizes > 0]
        highest[sizes > 0], lowest[sizes > 0] = np.fmax.reduceat(part.data, starts), np.fmin.reduceat(part.data, starts)
    return np.nan_to_num(highest) * (sizes >= _LEAST_GENES), (highest % 1 == 0) & (lowest % 1 == 0)
