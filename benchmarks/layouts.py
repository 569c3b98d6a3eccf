"""UMAP, PHATE and the neighbour search against their peers, each at its best settings and warm."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
from anndata import AnnData

from benchmarks.data import as_anndata, load, noisy_tree
from benchmarks.harness import Lane, peer, print_table, timed
from benchmarks.scores import map_scores, search_recall


def _umap_lite(adata: AnnData, seed: int) -> np.ndarray:
    import sclayout as scl

    scl.tl.umap_lite(adata, random_state=seed)
    return adata.obsm["X_umap_lite"]


def _umap_learn(adata: AnnData, seed: int) -> np.ndarray:
    from umap import UMAP

    return UMAP(min_dist=0.5, compatibility_layout=False, random_state=seed).fit_transform(adata.obsm["X_pca"])


def _scanpy(adata: AnnData, seed: int) -> np.ndarray:
    import scanpy as sc

    sc.pp.neighbors(adata, use_rep="X_pca", random_state=seed)
    sc.tl.umap(adata, random_state=seed)
    return adata.obsm["X_umap"]


def _manifolds(adata: AnnData, seed: int) -> np.ndarray:
    from manifolds_rs import UMAP

    return UMAP(n_epochs=200, ann="kmknn" if len(adata) < 200_000 else "nndescent", seed=seed).fit_transform(
        adata.obsm["X_pca"]
    )


def _own_phate(adata: AnnData, seed: int) -> np.ndarray:
    import sclayout as scl

    scl.tl.phate(adata, random_state=seed)
    return adata.obsm["X_phate"]


def _phate(adata: AnnData, seed: int) -> np.ndarray:
    from phate import PHATE

    return PHATE(n_jobs=-1, random_state=seed, verbose=-1).fit_transform(adata.obsm["X_pca"])


def _own_neighbors(adata: AnnData, seed: int) -> np.ndarray:
    import sclayout as scl

    scl.pp.neighbors(adata, random_state=seed)
    return adata.obsp["distances"].indices.reshape(len(adata), -1)


def _pynndescent(adata: AnnData, seed: int) -> np.ndarray:
    from pynndescent import NNDescent

    return NNDescent(adata.obsm["X_pca"], n_neighbors=15, random_state=seed, n_jobs=-1).neighbor_graph[0][:, 1:]


# tool: (function, the most cells that it is given, the most that it is given once for each seed)
Tools = dict[str, tuple[Callable[[AnnData, int], np.ndarray], float, float]]
RACES: dict[str, Tools] = {
    "umap": {
        "sclayout": (_umap_lite, np.inf, 2e5),
        "umap-learn": (_umap_learn, np.inf, 2e5),
        "manifolds-rs": (_manifolds, 2e5, 2e4),
        "Scanpy default": (_scanpy, 2e5, 0),
    },
    "phate": {"sclayout": (_own_phate, np.inf, 2e5), "phate": (_phate, 2e5, 6e4)},
    "neighbors": {"sclayout": (_own_neighbors, np.inf, 2e5), "pynndescent": (_pynndescent, np.inf, 2e5)},
}
_MODULES = {"umap-learn": "umap", "manifolds-rs": "manifolds_rs", "phate": "phate"}


def race(name: str, options: Namespace) -> None:
    """Print the median time and the mean scores of each tool on each set."""
    sets = {label: load(label, options.data) for label in options.sets}
    rows: dict[str, list[dict]] = {label: [] for label in sorted(sets, key=lambda label: len(sets[label][0]))}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "points.npy"
        for tool, (function, most, most_repeated) in RACES[name].items():
            if tool in options.skip or (tool in _MODULES and not peer(_MODULES[tool], tool)):
                continue
            with Lane() as lane:
                for size in (2500, 25_000 if tool == "sclayout" else 9000):  # small and large data take different paths
                    np.save(path, noisy_tree(size)[0])
                    lane.run(_run, function, path, 0)
                for label, table in rows.items():
                    points, labels = sets[label]
                    if len(points) > most:
                        continue
                    np.save(path, points)
                    seeds = range(options.seeds if len(points) <= most_repeated else 1)
                    runs, peaks = zip(*(lane.run(_run, function, path, seed) for seed in seeds), strict=True)
                    scores = [_score(name, points, result, labels) for _, result in runs]
                    seconds = np.median([seconds for seconds, _ in runs])
                    row = {"set": label, "cells": len(points), "tool": tool, "seconds": seconds}
                    row |= {"ratio": seconds / (table[0] if table else row)["seconds"], "GB": min(peaks)}
                    table.append(row | {key: np.mean([score[key] for score in scores]) for key in scores[0]})
    print_table(name, [row for table in rows.values() for row in table])


def _run(function: Callable[[AnnData, int], np.ndarray], path: Path, seed: int) -> tuple[float, np.ndarray]:
    return timed(function, as_anndata(np.load(path)), seed)


def _score(name: str, points: np.ndarray, result: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {"recall": search_recall(points, result)} if name == "neighbors" else map_scores(points, result, labels)
