"""The shapes, types and index ranges that a reference read from a file must have."""

from operator import attrgetter
from typing import Any

import numpy as np

from sclayout.core.neighbors.frame import metric_name
from sclayout.reference.contents import Contents

# "path kind sizes": f is any finite float, F float32, D float64, i an integer, t text. A size is fixed by the
# first array that has it. An integer's last word, after "<", is the size that its values index.
_CORE = (
    "space.points f cells axes",
    "regions.origin f axes",
    "regions.whitening f axes white",
    "regions.centres f regions white",
    "regions.means f regions white",
    "regions.log_sizes f regions",
    "regions.cosines f regions regions",
    "spacing.usual f regions",
)
_PARTITION = ("centres F clusters searched", "radii F clusters", "home i cells <clusters")
_GENE_ROUTE = (
    "gene_map.names.columns t titles",
    "gene_map.names.names t titles genes",
    "gene_map.shares f genes",
    *(
        f"gene_map.{features}.{array}"
        for features, size in (("linear.features", "mapped"), ("watched", "watched"))
        for array in (f"genes i {size} <genes", f"floor F {size}", f"ceiling F {size}", f"scale F {size}")
    ),
    "gene_map.linear.centre f mapped",
    "gene_map.linear.weights f mapped axes",
    "gene_map.linear.origin f axes",
    "gene_map.covariances f mapped axes",
    "gene_map.variances f mapped",
    "expected.pattern F white watched",
    "expected.baselines F regions watched",
    "expected.variances f regions",
    "expected.errors f regions",
)
_KINDS = {"f": np.floating, "F": np.float32, "D": np.float64, "i": np.signedinteger, "t": np.object_}


def check_contents(contents: Contents) -> None:
    """Raise a `ValueError` that names the first array that does not fit."""
    space, sizes = contents.space, _check(contents, _CORE, {})
    angular = metric_name(space.metric) in ("cosine", "correlation")
    _require(space.width >= sizes["axes"] and space.seed >= 0, "space")
    _require(contents.spacing.spread > 0 and contents.spacing.floor > 0, "spacing")
    if space.columns is not None:
        _check(space, ["columns t width"], {"width": space.width})
    if space.partition is not None:
        _check(space.partition, _PARTITION, {**sizes, "searched": sizes["axes"] + angular})
        _require(0 <= space.partition.reach < np.inf, "reach")
    for frozen in contents.maps:
        rules = (
            ["fixed.positions D cells map"]
            if frozen.rows is None
            else ["rows i placed <cells", "fixed.positions D placed map"]
        )
        _check(frozen, rules, sizes)
        _require(0 < frozen.fixed.width < np.inf, "width")
    for annotation in contents.annotations:
        if annotation.classes is None:
            values = annotation.values
            _require(values is not None and values.shape == (sizes["cells"],) and values.dtype.kind == "f", "values")
            continue
        rules = ["classes.weights f terms classes", "classes.codes i cells"] + ["colors t classes"] * (
            annotation.colors is not None
        )
        count = _check(annotation, rules, {**sizes, "terms": sizes["axes"] + 1})["classes"]
        _require(-1 <= annotation.classes.codes.min() <= annotation.classes.codes.max() < count, "codes")
        _require(np.shape(np.asarray(annotation.categories)) == (count,), "categories")
    if contents.gene_route is not None:
        _check(contents.gene_route, _GENE_ROUTE, sizes)
        _require(0 < contents.gene_route.gene_map.linear.target < np.inf, "target")


def _check(owner: Any, rules: Any, known: dict[str, int]) -> dict[str, int]:
    sizes = dict(known)
    for rule in rules:
        path, kind, *axes = rule.split()
        limit = axes.pop()[1:] if axes[-1].startswith("<") else None
        array = attrgetter(path)(owner)
        _require(array.ndim == len(axes) and array.size > 0 and np.issubdtype(array.dtype, _KINDS[kind]), path)
        _require(all(sizes.setdefault(axis, size) == size for axis, size in zip(axes, array.shape, strict=True)), path)
        _require(kind not in "fFD" or np.isfinite(array).all(), path)
        _require(limit is None or 0 <= array.min() <= array.max() < sizes[limit], path)
    return sizes


def _require(holds: Any, name: str) -> None:
    if not holds:
        raise ValueError(f"{name} has the wrong shape, type or values")
