"""Extending the map, transferring values, and references by path."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

import sclayout as scl
from benchmarks.scores import nearest
from tests.helpers import TYPES, fingerprint, lay_out, mapped, refused, round_trips, simulate_counts

pytestmark = pytest.mark.filterwarnings("ignore:.*flagged as novel")


@pytest.mark.parametrize(("axes", "laid_out"), [(2, 10_000), (2, 100), (3, 10_000)])
def test_novel_cells_get_empty_space_and_keep_their_own_order(atlas, axes, laid_out, monkeypatch):
    monkeypatch.setattr("sclayout.mapping.extension._LAID_OUT_CELLS", laid_out)
    atlas.obsm["X_umap"] = lay_out("umap_lite", atlas.copy(), n_components=axes) * 0.01 + 7
    result, before = mapped(simulate_counts(600, 3, [*TYPES, "Novel", "Novel"]), atlas), fingerprint(atlas)
    scl.tl.extend_map(result, atlas)
    novel, drawn, fixed = result.obs["projected_novel"], result.obsm["X_umap_extended"], atlas.obsm["X_umap"]
    np.testing.assert_array_equal(drawn[~novel], result.obsm["X_umap_projected"][~novel])
    gaps, width = cdist(drawn[novel], fixed).min(axis=1), np.ptp(fixed, axis=0).max()
    assert 0.03 * width < gaps.min() < 0.15 * width
    main = (result.obs["projected_call"] == "Novel 1").to_numpy()
    state = result.obs["state"].to_numpy()[main]
    assert LinearRegression().fit(drawn[main], state).score(drawn[main], state) > 0.6
    assert fingerprint(atlas) == before
    np.testing.assert_array_equal(scl.tl.extend_map(result, atlas, n_jobs=1, copy=True).obsm["X_umap_extended"], drawn)


def test_an_extended_map_is_drawn_whole_and_goes_with_its_projection(atlas, query, tmp_path):
    result = mapped(simulate_counts(300, 3, [*TYPES, "Novel"]), atlas)
    with refused("Run tl.extend_map"):
        scl.pl.projection(result, atlas, basis="X_umap_extended")
    scl.tl.extend_map(result, atlas)
    for stored in round_trips(result, tmp_path):
        with pytest.raises(KeyError, match=r"basis='X_tsne_extended'.*'X_umap_extended'"):
            scl.pl.projection(stored, atlas, basis="X_tsne_extended")
        ax = scl.pl.projection(stored, atlas, basis="X_umap_extended", show=False)
        assert all(ax.viewLim.contains(*place) for place in stored.obsm["X_umap_extended"])
        assert "X_umap_extended" not in mapped(stored, atlas).obsm
    plain = scl.tl.extend_map(mapped(query, atlas), atlas, copy=True)
    np.testing.assert_array_equal(plain.obsm["X_umap_extended"], plain.obsm["X_umap_projected"])
    with refused("projected onto another", result):
        scl.tl.extend_map(result, atlas[:900].copy())


@pytest.mark.parametrize("route", ["genes", "shared", "own PCA"])
def test_transfer_is_the_weighted_mean_of_the_true_neighbours(query, atlas, route):
    atlas.obsm["proteins"] = pd.DataFrame({"CD4": atlas.obs["state"].where(np.arange(1000) % 3 > 0)})
    query.obsm["X_pca"] = mapped(query, atlas).obsm["X_pca_projected"]
    if route == "own PCA":
        del atlas.obsm["X_pca"], atlas.varm["PCs"]
    reference = scl.Reference.from_anndata(atlas)
    result = mapped(query, reference, labels=None, use_rep="X_pca" if route == "shared" else None)
    weights = reference.neighbors(result).toarray()
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)
    if route != "own PCA":
        true = nearest(atlas.obsm["X_pca"], query.obsm["X_pca"], 30)
        assert (np.take_along_axis(weights, true, 1) > 0).mean() > 0.999

    scl.tl.transfer(result, atlas, ["GENE7", "proteins", "X_umap", "CD4", "GENE2"])
    genes, protein = result.obsm["X_transferred"], atlas.obsm["proteins"]["CD4"].to_numpy()
    assert list(genes.columns) == ["GENE7", "CD4", "GENE2"]
    np.testing.assert_allclose(genes[["GENE7", "GENE2"]], weights @ atlas.X[:, [7, 2]].toarray(), atol=1e-4)
    np.testing.assert_allclose(result.obsm["X_umap_transferred"], weights @ atlas.obsm["X_umap"], atol=1e-3)
    expected = weights @ np.nan_to_num(protein) / (weights @ np.isfinite(protein))
    np.testing.assert_allclose(result.obsm["proteins_transferred"]["CD4"], expected, atol=1e-4)


def test_transfer_refuses_what_would_be_wrong(query, atlas, reference):
    with refused("Run tl.project_onto", query):
        scl.tl.transfer(query, atlas, "GENE1")
    result, other = mapped(query, atlas), atlas.copy()
    other.obsm["X_pca"] = other.obsm["X_pca"] * 1.01
    for target, options, cause in [
        (other, {"keys": "GENE1"}, "another reference"),
        (reference, {"keys": "GENE1"}, "holds no expression"),
        (atlas, {"keys": ["GENE1", "nope"]}, "'nope'"),
        (atlas, {"keys": "GENE1", "layer": "nope"}, "layer"),
    ]:
        with refused(cause, result):
            scl.tl.transfer(result, target, **options)
    with refused("another reference"):
        scl.Reference.from_anndata(other).neighbors(result)


def test_paths_stand_for_references_and_info_travels(query, atlas, tmp_path):
    info = {"source": "doi:10/x", "a/b": "γδ", "licence": ""}
    scl.Reference.from_anndata(atlas, labels="type", info=info).write(tmp_path / "atlas.h5")
    round_trips(atlas, tmp_path)
    expected = fingerprint(mapped(query, atlas))
    assert [fingerprint(mapped(query, str(tmp_path / name))) for name in ("atlas.h5", "out.h5ad")] == [expected] * 2
    saved = scl.Reference.read(tmp_path / "atlas.h5")
    assert saved.info == info
    assert "doi:10/x" in repr(saved)
    (tmp_path / "text.csv").write_text("a,b")
    with refused("neither a sclayout reference nor", query):
        scl.tl.project_onto(query, tmp_path / "text.csv")
