import anndata
import numpy as np
import pytest
from scipy import sparse

import sclayout as scl
from tests.helpers import LAYOUTS, blobs, lay_out, log_normalised, purity, refused, simulate_counts


@pytest.fixture
def counts():
    """Depth varies a hundredfold, which hides the types unless cells are normalised."""
    cells = simulate_counts(500, seed=3)
    cells.X = sparse.csr_matrix(cells.X.multiply(np.random.default_rng(0).integers(1, 100, (500, 1))), dtype="f4")
    return cells


@pytest.mark.parametrize("tool", LAYOUTS)
def test_raw_counts_are_normalised_and_reduced(tool, counts):
    before = counts.X.copy()
    assert purity(lay_out(tool, counts), counts.obs["type"].cat.codes) > 0.99
    assert "a typical detected gene counts 1" in counts.uns[tool]["params"]["preprocessing"]
    assert (before != counts.X).nnz == 0
    scl.tl.layout_quality(counts)
    assert counts.uns[f"{tool}_quality"]["params"]["preprocessing"] == counts.uns[tool]["params"]["preprocessing"]


def test_the_space_is_the_usual_recipe(counts):
    counts = counts[:200].copy()  # all of which set the sum
    shares = counts.X.toarray().astype(float) / counts.X.toarray().sum(axis=1, keepdims=True)
    logged = np.log1p(shares / np.median(shares[shares > 0]))
    scaled = ((logged - logged.mean(axis=0)) / logged.std(axis=0, ddof=1)).clip(-10, 10)
    left, values, _ = np.linalg.svd(scaled - scaled.mean(axis=0), full_matrices=False)
    scl.pp.neighbors(counts, n_pcs=8)
    found = counts.obsp["distances"].tocoo()
    expected = np.linalg.norm((left[found.row, :8] - left[found.col, :8]) * values[:8], axis=1)
    np.testing.assert_allclose(found.data, expected, rtol=1e-3)


def test_counts_on_disk_give_the_same_map(counts, tmp_path):
    counts.write_h5ad(tmp_path / "counts.h5ad")
    backed = anndata.read_h5ad(tmp_path / "counts.h5ad", backed="r")
    np.testing.assert_array_equal(lay_out("umap_lite", backed), lay_out("umap_lite", counts))
    backed.file.close()


def test_other_values_are_left_as_they_are(counts):
    intensities = anndata.AnnData(np.random.default_rng(0).integers(1, 1024, (200, 30)).astype("f4"))
    for cells, options in ((log_normalised(counts), {}), (intensities, {}), (counts, {"use_rep": "X"})):
        scl.tl.umap_lite(cells, **options)
        assert "preprocessing" not in cells.uns["umap_lite"]["params"]


def test_a_bad_count_is_named(counts):
    counts.X.data[counts.X.indptr[77]] = np.nan
    with refused("NaN.*cell3_77", counts):
        scl.tl.umap_lite(counts)


def test_a_map_of_counts_is_scored_in_its_own_space_after_x_is_normalised(counts):
    scl.tl.umap_lite(counts)
    before = scl.tl.layout_quality(counts, copy=True).uns["umap_lite_quality"]["recall"]
    counts.X = log_normalised(counts).X
    assert scl.tl.layout_quality(counts, copy=True).uns["umap_lite_quality"]["recall"] == pytest.approx(
        before, abs=1e-3
    )
    counts.X = counts.X.toarray() - 1
    with refused("made from raw counts", counts):
        scl.tl.layout_quality(counts)


def test_a_map_of_counts_is_not_mapped_onto_through_an_unrelated_space(counts):
    counts.obsm["proteins"] = np.random.default_rng(0).normal(size=(500, 20))
    positions = lay_out("umap_lite", counts)
    placed = scl.tl.project_onto(counts, counts, correct=False, copy=True).obsm["X_umap_lite_projected"]
    assert np.median(np.linalg.norm(placed - positions, axis=1)) < 0.01 * np.ptp(positions)


def test_deep_antibody_counts_are_counts():
    rng = np.random.default_rng(0)
    kind, means = rng.integers(8, size=1000), np.where(rng.random((8, 40)) < 0.15, 600.0, 20.0)
    means[:, :3] = 3000  # sticky antibodies, whose noise outweighs the markers on a linear scale
    counts = rng.poisson(means[kind] * rng.lognormal(0, 0.7, (1000, 1)) * rng.gamma(3, 1 / 3, (1000, 40)))
    assert (counts == 0).mean() < 0.02
    assert purity(lay_out("umap_lite", anndata.AnnData(counts)), kind) > 0.98


def test_markers_are_not_mapped_as_if_they_were_counts():
    points, kind = blobs((300, 300, 300), width=12)
    atlas, query = (anndata.AnnData(points[start::2] + 6, obs={"kind": kind[start::2]}) for start in (0, 1))
    with refused("taken as markers.*use_rep='X'", query):
        scl.tl.project_onto(query, atlas, labels="kind")
    scl.tl.project_onto(query, scl.Reference.from_anndata(atlas, labels="kind"), use_rep="X", check_space=False)
    np.testing.assert_array_equal(query.obs["kind_projected"], query.obs["kind"])
