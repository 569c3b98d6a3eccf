"""Everything beside the headline: other options, plots, saved references, and a query larger than memory."""

import io
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd

import sclayout as scl
from benchmarks.data import as_anndata, load, mapping_task
from benchmarks.harness import Lane, print_table, timed

_STREAMED_CELLS, _MEMORY_CAP = 2_000_000, 2_000_000_000


def race(options: Namespace) -> None:
    """Print each case's warm time. The cells are grown from the first set."""
    import matplotlib

    matplotlib.use("Agg")
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder, stem = Path(name), options.sets[0].partition(":")[0]
        for case in _cases(*load(f"{stem}:30000", options.data), folder).values():
            case()  # compiles
        cases = _cases(*load(f"{stem}:1000000", options.data), folder)
        rows += [{"case": label, "seconds": timed(case)[0]} for label, case in cases.items()]
        del cases

        atlas, query = mapping_task("kang_stim", options.data)
        scl.tl.umap_lite(atlas)
        scl.Reference.from_anndata(atlas, labels="label").write(folder / "atlas.h5")
        for label, case in {
            "Reference with its gene route, 6,359 cells": lambda: scl.Reference.from_anndata(atlas, labels="label"),
            "project_features, 6,359 cells and all genes": lambda: scl.tl.project_features(atlas),
        }.items():
            rows.append({"case": label, "seconds": min(timed(case)[0] for _ in range(2))})
        _write_repeated(query, folder / "query.h5ad")
        with Lane() as lane:
            seconds, peak = lane.run(_stream, folder)
        rows.append({"case": "gene route, 2,000,000 cells from disk under a 2 GB cap", "seconds": seconds, "GB": peak})
    print_table("surface", rows)


def _cases(points: np.ndarray, labels: np.ndarray, folder: Path) -> dict[str, Callable[[], object]]:
    """Calls in the order that they depend on each other. `tenth` has a tenth of the cells."""
    count = len(points)
    whole, tenth, few = as_anndata(points), as_anndata(points[: count // 10]), as_anndata(points[:100] + 0.1)
    whole.obs["label"] = pd.Categorical(labels)
    rng = np.random.default_rng(0)
    tenth.obsm["wide"] = tenth.obsm["X_pca"] @ rng.normal(size=(points.shape[1], 500)).astype(np.float32)
    with_genes = anndata.AnnData(
        shape=(count, 2000), obsm=whole.obsm, varm={"PCs": rng.normal(size=(2000, points.shape[1]))}
    )
    held = {}

    def drawn(plot: Callable[..., object], *arguments: object, **options: object) -> Callable[[], object]:
        return lambda: plot(*arguments, **options, return_fig=True).savefig(io.BytesIO(), dpi=150)

    def features() -> None:
        with_genes.obsm["X_umap_lite"] = whole.obsm["X_umap_lite"]
        scl.tl.project_features(with_genes)

    def onto(query: anndata.AnnData, **options: object) -> Callable[[], object]:
        return lambda: scl.tl.project_onto(query, held["reference"], use_rep="X_pca", **options)

    cases = {}
    for tool in (scl.tl.umap_lite, scl.tl.phate):
        variants = {
            "": {},
            ", 3D": {"n_components": 3},
            ", cosine": {"metric": "cosine"},
            ", 10 columns": {"n_pcs": 10},
        }
        for suffix, options in (variants | {", 500 columns": {"use_rep": "wide"}}).items():
            cases[f"{tool.__name__}, {tenth.n_obs:,} cells{suffix}"] = lambda tool=tool, options=options: tool(
                tenth, **options
            )
    return cases | {
        f"pp.neighbors, {tenth.n_obs:,} cells": lambda: scl.pp.neighbors(tenth),
        "umap_lite on that stored graph": lambda: scl.tl.umap_lite(tenth),
        "phate on that stored graph": lambda: scl.tl.phate(tenth, neighbors_key="neighbors"),
        f"exact phate, {count // 200:,} cells": lambda: scl.tl.phate(
            as_anndata(points[: count // 200]), n_landmarks=None
        ),
        f"umap_lite, {count:,} cells": lambda: scl.tl.umap_lite(whole),
        "layout_quality of that map": lambda: scl.tl.layout_quality(whole),
        "building a Reference of those cells": lambda: scl.Reference.from_anndata(whole, labels="label").write(
            folder / "r.h5"
        ),
        "reading it": lambda: held.update(reference=scl.Reference.read(folder / "r.h5")),
        "100 cells onto it, first call": onto(few),
        "100 cells onto it, later calls": onto(few),
        f"{tenth.n_obs:,} cells onto it, nystrom": onto(tenth, method="nystrom"),
        f"{count:,} cells onto it": onto(whole),
        "project_features, 2,000 genes onto it": features,
        "pl.umap_lite of it, saved as PNG": drawn(scl.pl.umap_lite, whole, color="label"),
        "pl.projection of it": drawn(scl.pl.projection, whole, whole),
        "pl.projection of it, density": drawn(scl.pl.projection, whole, whole, density=True),
        "pl.features of it": drawn(scl.pl.features, with_genes),
    }


def _write_repeated(query: anndata.AnnData, path: Path) -> None:
    """Write the query's counts again and again, without ever holding them all."""
    repeats = -(-_STREAMED_CELLS // query.n_obs)
    anndata.AnnData(shape=(repeats * query.n_obs, query.n_vars), var=query.var).write_h5ad(path)
    with h5py.File(path, "a") as file:
        file.pop("X", None)
        anndata.io.write_elem(file, "X", query.X, dataset_kwargs={"indptr_dtype": "int64"})
        counts = anndata.io.sparse_dataset(file["X"])
        for _ in range(repeats - 1):
            counts.append(query.X)


def _stream(folder: Path) -> float:
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    query = anndata.read_h5ad(folder / "query.h5ad", backed="r")
    return timed(scl.tl.project_onto, query, scl.Reference.read(folder / "atlas.h5"))[0]
