"""Simulated cells, Scanpy's steps under any of its generations, and small independent answers."""

import hashlib
import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from scipy import sparse
from scipy.spatial.distance import cdist

import sclayout as scl
from benchmarks.data import as_anndata

LAYOUTS = ["umap_lite", "phate"]
TYPES = ["B", "Mono", "NK", "T4", "T8"]
GENES = 600


def blobs(sizes=(100, 100, 100), gap=12.0, width=10, seed=0):
    """Unit Gaussians, all `gap` apart, and each point's blob."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(size=(len(labels), width))
    return (np.eye(width)[labels] * gap / np.sqrt(2) + noise).astype(np.float32), labels


def lay_out(tool, source, **options):
    """The map of an AnnData, or of points stored as a PCA."""
    adata = source if isinstance(source, AnnData) else as_anndata(source)
    getattr(scl.tl, tool)(adata, **options)
    return adata.obsm[f"X_{tool}"]


def purity(positions, labels, k=5):
    """The share of map neighbours that have a point's own label."""
    return (
        np.asarray(labels) == np.asarray(labels)[cdist(positions, positions).argsort(axis=1)[:, 1 : k + 1]].T
    ).mean()


def spread(positions):
    return np.sqrt(np.var(positions, axis=0).sum())


def simulate_counts(count, seed, types=TYPES, batch_effect=0.0):
    """Poisson counts of cell types that share a baseline, each with markers and a gradient of its own."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed)
    baseline, shift = world.normal(-0.5, 1, GENES), world.normal(size=GENES)
    names = [*TYPES, "Novel"]
    markers, gradients = (world.random((2, len(names), GENES)) < 0.07) * np.array([1.8, 0.6])[:, None, None]
    kind = rng.choice([names.index(name) for name in types], count)
    state = rng.normal(size=(count, 1))
    rates = np.exp(baseline + markers[kind] + state * gradients[kind] + batch_effect * shift)
    depth = rng.lognormal(7, 0.3, (count, 1))
    counts = rng.poisson(depth * rates / rates.sum(axis=1, keepdims=True)).astype(np.float32)
    obs = pd.DataFrame({"type": pd.Categorical(np.array(names)[kind]), "state": state[:, 0]})
    obs.index = [f"cell{seed}_{number}" for number in range(count)]
    return AnnData(sparse.csr_matrix(counts), obs=obs, var=pd.DataFrame(index=[f"GENE{g}" for g in range(GENES)]))


@contextmanager
def scanpy_quietly():
    """Scanpy warns about its own changes between generations."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def publish(counts, target_sum=1e4, base=None, scale=True, clip=10, zero_center=True, keep="log"):
    """Scanpy's recipe and our map. `keep` is what `X` ends up as: counts, log or scaled."""
    atlas = counts.copy()
    with scanpy_quietly():
        sc.pp.normalize_total(atlas, target_sum=target_sum)
        sc.pp.log1p(atlas, base=base)
        logged = atlas.X.copy()
        atlas.var["highly_variable"] = np.arange(atlas.n_vars) % 3 > 0
        if scale:
            sc.pp.scale(atlas, max_value=clip, zero_center=zero_center)
        sc.pp.pca(atlas, n_comps=15)
    if "pca" in atlas.obsm:  # the keys of Scanpy 2.0
        atlas.obsm["X_pca"], atlas.varm["PCs"] = atlas.obsm.pop("pca"), atlas.varm.pop("pca")
    atlas.X = {"counts": counts.X.copy(), "log": logged, "scaled": atlas.X}[keep]
    scl.tl.umap_lite(atlas, key_added="X_umap", n_epochs=100)
    return atlas


def log_normalised(counts, target_sum=1e4, base=np.e):
    result = counts.copy()
    dense = counts.X.toarray()
    result.X = sparse.csr_matrix(
        (np.log1p(dense / dense.sum(axis=1, keepdims=True) * target_sum) / np.log(base)).astype("f4")
    )
    return result


def mapped(query, reference, **options):
    return scl.tl.project_onto(query, reference, **{"labels": "type", "copy": True, **options})


def accuracy(query, column="type"):
    return (query.obs[f"{column}_projected"].astype(str) == query.obs[column].astype(str)).mean()


def fingerprint(value):
    """A hash of everything in an AnnData, to show that a call changed nothing."""
    if isinstance(value, AnnData):
        value = {slot: getattr(value, slot) for slot in ("X", "obs", "var", "obsm", "varm", "obsp", "layers", "uns")}
    if hasattr(value, "items"):
        return (
            {str(key): fingerprint(item) for key, item in value.items()}
            if not isinstance(value, pd.Series)
            else fingerprint(value.to_numpy())
        )
    if sparse.issparse(value):
        return [fingerprint(part) for part in (value.data, value.indices, value.indptr)]
    if isinstance(value, np.ndarray):
        return hashlib.sha1(repr(value.tolist()).encode() if value.dtype.kind in "OT" else value.tobytes()).hexdigest()
    return repr(value)


@contextmanager
def refused(match, *objects):
    """Expect a clear error that leaves the objects as they were."""
    before = [fingerprint(adata) for adata in objects]
    with pytest.raises((ValueError, KeyError, TypeError), match=match):
        yield
    assert [fingerprint(adata) for adata in objects] == before


def round_trips(adata, folder):
    """The object after h5ad, and after zarr."""
    import anndata

    with scanpy_quietly():
        adata.copy().write_h5ad(folder / "out.h5ad")
        adata.copy().write_zarr(folder / "out.zarr")
        return anndata.read_h5ad(folder / "out.h5ad"), anndata.read_zarr(folder / "out.zarr")
