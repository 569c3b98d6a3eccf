"""Both layouts on awkward points."""

import tracemalloc

import anndata
import dask.array
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr

import sclayout as scl
from benchmarks.data import as_anndata, noisy_tree
from benchmarks.scores import nearest
from sclayout.core import layout_scores
from tests.helpers import LAYOUTS, blobs, fingerprint, lay_out, purity, refused, round_trips, scanpy_quietly, spread

pytestmark = pytest.mark.parametrize("tool", LAYOUTS)


@pytest.mark.parametrize("gap", [6, 100])
def test_three_blobs_stay_apart_and_use_both_axes(tool, gap):
    points, labels = blobs(gap=gap)
    positions = lay_out(tool, points)
    sides = pdist([positions[labels == label].mean(axis=0) for label in range(3)])
    assert purity(positions, labels) > 0.97
    assert sides.max() < 1.7 * sides.min()


@pytest.mark.parametrize("count", [0, 1, 2, 4, 5])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_handful_of_cells(tool, count, width):
    positions = lay_out(tool, blobs((count,))[0], n_components=width)
    assert positions.shape == (count, width)
    assert np.isfinite(positions).all()
    assert len(np.unique(positions, axis=0)) == count


def test_constant_columns_change_nothing_and_equal_cells_coincide(tool):
    points, labels = blobs()
    assert purity(lay_out(tool, np.hstack([points, np.full((300, 2), 1e9)])), labels) == 1
    assert spread(lay_out(tool, np.ones((50, 4)))) == 0


def test_threads_do_not_change_a_bit_and_seeds_do(tool):
    points = noisy_tree(20_500)[0][:, :12]
    options = {"n_epochs": 20} if tool == "umap_lite" else {"n_landmarks": 1100}
    first = lay_out(tool, points, n_jobs=1, **options)
    np.testing.assert_array_equal(lay_out(tool, points, n_jobs=3, **options), first)
    assert not np.array_equal(lay_out(tool, points, random_state=1, **options), first)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_values_are_refused_by_count_and_name(tool, bad):
    adata = as_anndata(blobs()[0])
    adata.obs_names = [f"cell{number}" for number in range(300)]
    adata.obsm["X_pca"][[7, 90], 2] = bad
    with refused("2 of 300 cells.*'cell7'", adata):
        lay_out(tool, adata)


def test_bad_options_are_refused_by_name(tool):
    adata = as_anndata(blobs()[0])
    shared = {"metric": 3, "n_components": 0, "n_pcs": 11, "n_jobs": 0, "random_state": "a", "key_added": "a/b"}
    own = {
        "umap_lite": {"min_dist": 2, "spread": 0, "n_neighbors": 1, "n_epochs": 0.5, "init": np.zeros((3, 2))},
        "phate": {"t": 0, "knn": -1, "decay": np.nan, "gamma": 2, "n_landmarks": 0, "mds_iter": -1, "mds_tol": -1},
    }
    for option, value in (shared | own[tool]).items():
        with refused(option, adata):
            lay_out(tool, adata, **{option: value})
    with refused("X_scVI.*'X_pca'", adata):
        lay_out(tool, adata, use_rep="X_scVI")
    with refused("not both", adata):
        lay_out(tool, adata, use_rep="X_pca", neighbors_key="neighbors")


def test_many_copies_stay_together_and_harm_nothing(tool):
    points, labels = blobs(gap=7)
    tracemalloc.start()
    positions = lay_out(tool, np.vstack([points, np.repeat(points[:1], 20_000, axis=0)]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert spread(positions[300:] - positions[0]) == 0
    assert purity(positions[:300], labels) > 0.97
    assert peak < 100e6


@pytest.mark.parametrize(
    "change",
    [lambda x: x * 1e-25, lambda x: x.astype("f8") * 1e150, lambda x: x.astype("f8") + 1e11, lambda x: x[::-1]],
    ids=["tiny", "huge", "far", "reversed"],
)
def test_units_origin_and_order_keep_the_quality(tool, change):
    points = noisy_tree(600)[0]
    usual = layout_scores(points, lay_out(tool, points)).trustworthiness
    assert layout_scores(change(points), lay_out(tool, change(points))).trustworthiness == pytest.approx(
        usual, abs=0.01
    )


def test_every_container_gives_the_same_bits(tool):
    points = np.round(4 * blobs((60, 60))[0])
    expected, read_only = lay_out(tool, points), points.copy()
    read_only.flags.writeable = False
    frame = pd.DataFrame(points, index=as_anndata(points).obs_names)
    for variant in (
        *(points.astype(dtype) for dtype in ("f8", "f2", "i8", ">f4")),
        *(np.asfortranarray(points), np.repeat(points, 2, axis=1)[:, ::2], read_only, frame, frame.astype("Int64")),
        *(sparse.csr_matrix(points), sparse.csc_array(points), dask.array.from_array(points, (50, 4))),
    ):
        adata = as_anndata(points)
        adata.obsm["X_pca"] = variant
        np.testing.assert_array_equal(lay_out(tool, adata), expected)


@pytest.mark.parametrize("count", [150, 900])
def test_separate_types_keep_their_insides_and_their_distances(tool, count):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(4), count)
    along, centres = rng.random(4 * count), np.array([[0, 0], [100, 0], [400, 0], [0, 250]])
    points = np.column_stack([centres[labels], 10 * along]) + rng.normal(scale=0.4, size=(4 * count, 3))
    positions = lay_out(tool, points)
    means = np.array([positions[labels == label].mean(axis=0) for label in range(4)])
    assert purity(positions, labels) == 1
    assert spearmanr(pdist(means), pdist(centres))[0] > 0.75
    for label in range(4):
        own = labels == label
        assert spread(positions[own]) > 0.05 * spread(positions)
        assert np.abs(along[own][nearest(positions[own], positions[own], 4)].T - along[own]).mean() < 0.06


def test_outliers_and_tiny_components_do_not_squash_the_rest(tool):
    points = noisy_tree(800)[0]
    strays = np.vstack([1e5 * np.eye(50)[:3], 1e4 + points[:20] / 10, -3e3 + points[:8] / 10])
    positions = lay_out(tool, np.vstack([points, strays]))
    assert np.ptp(positions[:800], axis=0).max() > 0.35 * np.ptp(positions, axis=0).max()
    assert layout_scores(points, positions[:800]).trustworthiness > 0.9


def test_specks_on_all_sides_leave_the_canvas_to_the_rest(tool):
    points = noisy_tree(3000)[0]
    headings = np.random.default_rng(0).normal(size=(10, 1, 50)) * np.geomspace(5, 50, 10)[:, None, None]
    positions = lay_out(tool, np.vstack([points, *(headings + points[:8] / 10)]))
    assert np.ptp(positions[:3000], axis=0).max() > 0.6 * np.ptp(positions, axis=0).max()
    assert cdist(positions[3000:], positions[:3000]).min() > 0.02 * np.ptp(positions, axis=0).max()


@pytest.mark.parametrize("count", [600, 12_000])
def test_a_line_stays_a_curve(tool, count):
    along = np.linspace(0, 1, count)
    positions = lay_out(tool, np.outer(along, np.arange(1, 6)))
    assert np.quantile(np.abs(along[nearest(positions, positions, 6)] - along[:, None]), 0.95) < 0.02


def test_a_rare_branch_survives_among_100000_cells(tool):
    rng = np.random.default_rng(0)
    points, rare = rng.normal(size=(100_000, 8)).astype("f4"), np.arange(100_000) < 500
    points[:, 0] += rng.uniform(-10, 10, 100_000) * ~rare
    points[rare, 1] += np.linspace(2, 20, 500)
    positions = lay_out(tool, points)
    assert rare[nearest(positions, positions[100:500], 10)].mean() > 0.95
    assert spearmanr(cdist(positions[[499]], positions[100:500])[0], -np.arange(400))[0] > 0.8


def test_views_backed_and_lazy_files_and_repeated_names(tool, tmp_path, monkeypatch):
    points = blobs()[0]
    expected = lay_out(tool, points)
    with scanpy_quietly():
        adata = anndata.AnnData(sparse.csr_matrix(np.ones((300, 80), "f4")), obsm={"X_pca": points})
        adata.obs_names = ["same"] * 300
        adata.write_h5ad(tmp_path / "cells.h5ad")
        adata.write_zarr(tmp_path / "cells.zarr")
        backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
        monkeypatch.setattr(type(backed.X), "to_memory", lambda *_: pytest.fail("X was loaded"))
        for source in (adata[:300], backed, anndata.experimental.read_lazy(tmp_path / "cells.zarr")):
            np.testing.assert_array_equal(lay_out(tool, source), expected)
    assert list(adata.obsm) == ["X_pca"]
    with refused("view of a backed file"):
        lay_out(tool, backed[:100])
    backed.file.close()


def test_only_the_listed_keys_are_written_and_they_survive_files(tool, atlas, tmp_path):
    before = fingerprint(atlas)
    result = getattr(scl.tl, tool)(atlas, copy=True)
    assert fingerprint(atlas) == before
    for stored in round_trips(result, tmp_path):
        np.testing.assert_array_equal(stored.obsm[f"X_{tool}"], result.obsm[f"X_{tool}"])
        assert stored.uns[tool]["params"] == result.uns[tool]["params"]
    assert result.uns[tool]["params"]["version"] == scl.__version__
    del result.obsm[f"X_{tool}"], result.uns[tool]
    assert fingerprint(result) == before
    getattr(scl.tl, tool)(result, key_added="mine")
    assert "mine" in result.obsm
    assert result.uns["mine"]["params"]["use_rep"] == "X_pca"


def test_without_a_pca_x_is_used_and_no_pca_is_stored(tool):
    for width, used in ((50, "X"), (120, "internal PCA of X")):
        points, labels = blobs(gap=20, width=width)
        adata = anndata.AnnData(sparse.csr_matrix(points))
        assert purity(lay_out(tool, adata), labels) == 1
        assert (list(adata.obsm), adata.uns[tool]["params"]["use_rep"]) == ([f"X_{tool}"], used)
