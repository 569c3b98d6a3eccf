"""On the public data sets in the folder that SCLAYOUT_DATA names."""

import anndata
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import sclayout as scl
from benchmarks import studies
from benchmarks.data import load, mapping_task, published
from benchmarks.scores import calibration_error, map_scores, nearest, search_recall
from benchmarks.variants import radius_correlations
from tests.helpers import accuracy, lay_out, mapped, round_trips, scanpy_quietly

# Recall, trust, shape and label of umap-learn 0.6.1's new pipeline and of phate 2.0, averaged over three seeds.
PEERS = {
    ("umap_lite", "pbmc3k"): (0.117, 0.869, 0.661, 0.955),
    ("umap_lite", "kang_ifnb"): (0.096, 0.937, 0.516, 0.925),
    ("umap_lite", "flow_hesc_timecourse"): (0.068, 0.944, 0.806, 0.659),
    ("phate", "pbmc3k"): (0.084, 0.842, 0.683, 0.943),
    ("phate", "kang_ifnb"): (0.081, 0.920, 0.540, 0.889),
}


@pytest.mark.parametrize(("tool", "name"), PEERS)
def test_maps_are_as_good_as_the_peers(tool, name, data_folder):
    points, labels = load(name, data_folder)
    runs = [map_scores(points, lay_out(tool, points, random_state=seed), labels) for seed in range(3)]
    scores = np.mean([[run[key] for key in ("recall", "trust", "shape", "label")] for run in runs], axis=0)
    assert (scores >= np.subtract(PEERS[tool, name], (0.005, 0.003, 0.03, 0.01))).all(), scores


# The torn and whole scores of Scanpy 1.13's default map.
SCANPY = {"paul15_240g": (0.003, 0.913), "worm_embryo": (0.022, 0.955), "pbmc_facs": (0.009, 0.902)}


@pytest.mark.parametrize("name", SCANPY)
def test_maps_are_as_whole_as_scanpys(name, data_folder):
    points, labels = load(name, data_folder)
    runs = [map_scores(points, lay_out("umap_lite", points, random_state=seed), labels) for seed in range(3)]
    torn, whole, fill = (np.mean([run[key] for run in runs]) for key in ("torn", "whole", "fill"))
    assert torn <= SCANPY[name][0]
    assert whole >= SCANPY[name][1] - 0.02
    assert fill >= 0.25


@pytest.mark.parametrize("t", [12, "auto"])
def test_phate_keeps_four_smooth_lineages_whole(t, data_folder):
    with scanpy_quietly():
        cells = anndata.read_h5ad(data_folder / "wild" / "zellkonverter_krumsiek11.h5ad")
    positions = lay_out("phate", cells, t=t)
    steps = np.linalg.norm(np.diff(positions.reshape(4, 160, 2), axis=1), axis=2)
    assert steps.max() < 0.12 * np.ptp(positions, axis=0).max()
    assert cells.uns["phate"]["params"]["t"] == {12: 12, "auto": 23}[t]  # 23 is the phate package's


@pytest.mark.parametrize(("name", "t"), [("guo2010", 17), ("worm_embryo", 16)])
def test_the_knee_is_the_phate_packages(name, t, data_folder):
    assert scl.core.phate_layout(load(name, data_folder)[0]).t == t


def test_a_shallow_spatial_panel_is_laid_out_by_type_and_can_be_mapped_onto(data_folder):
    cells = anndata.read_h5ad(data_folder / "studies" / "spatial_osmfish_cortex.h5ad")
    atlas, query = cells[::2].copy(), cells[1::2].copy()
    vote = KNeighborsClassifier(15).fit(lay_out("umap_lite", atlas), atlas.obs["label"])
    scl.tl.project_onto(query, atlas)
    assert vote.score(query.obsm["X_umap_lite_projected"], query.obs["label"]) > 0.55  # 0.4 at a sum of 10,000


def test_the_knee_between_landmarks_does_not_depend_on_the_seed(data_folder):
    points = load("kang_ifnb", data_folder)[0]
    times = [scl.core.phate_layout(points, mds_iter=0, random_state=seed).t for seed in range(6)]
    np.testing.assert_allclose(times, 17, atol=1)  # the phate package's, at most seeds


@pytest.mark.parametrize("name", ["kang_ifnb", "flow_marrow_120k"])
def test_search_recall(name, data_folder):
    adata = anndata.read_h5ad(data_folder / f"{name}.h5ad")
    scl.pp.neighbors(adata)
    assert search_recall(adata.obsm["X_pca"], adata.obsp["distances"].indices.reshape(-1, 14)) >= 0.95


def task(name, folder, without=None):
    with scanpy_quietly():
        return mapping_task(name, folder, without)


@pytest.mark.filterwarnings("ignore:.*flagged as novel", "ignore:.*is shifted")
@pytest.mark.parametrize(
    ("name", "least", "most_flagged"),
    [("kang_same", 0.93, 0.05), ("kang_stim", 0.92, 0.1), ("facs_same", 0.80, 0.05), ("mixology_dropseq", 0.955, 0.1)],
)
def test_raw_counts_get_right_calibrated_labels(name, least, most_flagged, data_folder):
    atlas, query = task(name, data_folder)
    reference = scl.Reference.from_anndata(atlas, labels="label")
    result = mapped(query, reference, labels="label")
    right = result.obs["label_projected"].astype(str) == result.obs["label"].astype(str)
    assert right.mean() >= least
    assert calibration_error(right, result.obs["label_projected_confidence"]) <= 0.05
    assert result.obs["projected_novel"].mean() <= most_flagged
    for label in query.obs["label"].unique():
        alone = query[query.obs["label"] == label].copy()
        automatic, never = (
            accuracy(mapped(alone, reference, labels="label", correct=c), "label") for c in ("auto", False)
        )
        assert automatic >= never - 0.02
    bare = anndata.AnnData(atlas.X, obs=atlas.obs, var=atlas.var[[]], obsm=dict(atlas.obsm))
    assert accuracy(mapped(query, bare, labels="label"), "label") >= right.mean() - 0.03


@pytest.mark.filterwarnings("ignore:.*flagged as novel", "ignore:.*is shifted")
@pytest.mark.parametrize(("name", "left_out"), [("kang_stim", "NK"), ("facs_same", "CD34+")])
def test_a_type_that_the_atlas_lacks_stands_out(name, left_out, data_folder):
    atlas, query = task(name, data_folder, left_out)
    result = mapped(query, atlas, labels=None)
    assert roc_auc_score(query.obs["label"] == left_out, result.obs["projected_novelty"]) > 0.88


@pytest.mark.filterwarnings("ignore:.*flagged as novel", "ignore:.*is shifted")
def test_the_young_end_of_a_type_is_not_novel(data_folder):
    cells = anndata.read_h5ad(data_folder / "worm_embryo.h5ad")
    with scanpy_quietly():
        atlas = published(cells.copy())
    assert mapped(cells, atlas, labels="label").obs["projected_novel"].mean() < 0.06


@pytest.mark.filterwarnings("ignore:.*is shifted", "ignore:.*flagged as novel")
def test_a_missing_lineage_is_no_batch_effect_on_an_atlas_of_two_types(data_folder):
    cells = anndata.read_h5ad(data_folder / "paul15_240g.h5ad")
    known = cells.obs["label"].isin(["Erythrocyte", "Megakaryocytes"]).to_numpy()
    with scanpy_quietly():
        atlas = published(cells[::2][known[::2]].copy())
    flagged = mapped(cells[1::2], atlas, labels="label").obs.groupby("label", observed=True)["projected_novel"].mean()
    assert flagged["Erythrocyte"] < 0.1 < 0.8 < flagged["Monocytes"]


def test_a_panel_that_barely_tells_types_apart_is_named(data_folder):
    cells = anndata.read_h5ad(data_folder / "worm_embryo.h5ad")
    with scanpy_quietly():
        atlas = published(cells.copy())
    with pytest.warns(UserWarning) as caught:
        mapped(cells[:, ::150], atlas, labels="label")
    assert "barely tell its types apart" in str(caught[0].message)


@pytest.mark.filterwarnings("ignore:.*flagged as novel", "ignore:.*is shifted")
class TestAcrossStudies:
    @pytest.mark.parametrize(
        ("atlas", "query", "seurat"),
        [("blood_pbmc3k", "blood_dropseq", 0.84), ("pancreas_baron", "pancreas_muraro", 0.91)],
    )
    def test_labels_beat_seurats_and_known_cells_pass(self, atlas, query, seurat, data_folder):
        with scanpy_quietly():
            found = studies.scores(atlas, studies.study(query, data_folder), data_folder)
        assert found["accuracy"] > seurat + 0.03
        assert found["known flagged"] < 0.06

    @pytest.mark.parametrize("seed", range(3))
    def test_mislabelled_atlas_cells_do_not_take_their_lookalikes(self, seed, data_folder):
        """Some of this atlas's sorted progenitors are monocytes."""
        with scanpy_quietly():
            atlas, query = (
                published(studies.study("blood_facs", data_folder).copy()),
                studies.study("blood_kang_ctrl", data_folder),
            )
        result = mapped(query, atlas, labels=studies.LABEL, random_state=seed)
        assert accuracy(result[result.obs[studies.LABEL] == "CD14 Mono"], studies.LABEL) > 0.9

    def test_another_organ_does_not_fit(self, data_folder):
        with scanpy_quietly():
            reference = studies.reference("blood_facs", data_folder)[0]
        with pytest.warns(UserWarning, match="does not fit"):
            result = mapped(studies.study("pancreas_segerstolpe", data_folder), reference, labels=None)
        assert result.obs["projected_novel"].all()

    def test_progenitors_b_and_nk_cells_get_groups_genes_and_room_of_their_own(self, data_folder):
        cells, query = (studies.study(name, data_folder) for name in ("blood_kang_ctrl", "blood_facs"))
        with scanpy_quietly():
            atlas = published(cells[~cells.obs[studies.LABEL].isin(["B", "NK"])].copy())
        scl.tl.umap_lite(atlas, key_added="X_umap")
        scl.tl.extend_map(result := mapped(query, atlas, labels=studies.LABEL), atlas)
        obs, genes = result.obs, result.uns["projected"]["novel_groups"]["genes_up"]
        for kind, marker in {"progenitor": "SPINK2", "B": "CD79A", "NK": "FCER1G"}.items():
            assert marker in genes[obs["projected_call"][obs[studies.LABEL] == kind].mode()[0]].split(", ")
        assert obs["projected_novel"][obs[studies.LABEL] == "progenitor"].mean() > 0.8
        gaps = cdist(result.obsm["X_umap_extended"][obs["projected_novel"]], atlas.obsm["X_umap"])
        assert gaps.min() > 0.03 * np.ptp(atlas.obsm["X_umap"], axis=0).max()

    def test_hidden_genes_are_transferred_as_well_as_by_a_plain_mean(self, data_folder):
        genes = ["CD3D", "MS4A1", "CD79A", "NKG7", "GNLY", "LYZ", "FCGR3A", "CD14", "CCR7", "CD8A"]
        cells, query = (studies.study(name, data_folder) for name in ("blood_kang_ctrl", "blood_pbmc3k"))
        with scanpy_quietly():
            atlas = published(cells.copy())
        scl.tl.transfer(result := mapped(query[:, ~query.var_names.isin(genes)], atlas, labels=None), atlas, genes)
        plain = atlas[:, genes].X.toarray()[nearest(atlas.obsm["X_pca"], result.obsm["X_pca_projected"], 15)].mean(1)
        measured = np.log1p(1e4 * query[:, genes].X.toarray() / np.asarray(query.X.sum(axis=1)))
        ours, theirs = (np.corrcoef(each.T, measured.T).diagonal(10) for each in (result.obsm["X_transferred"], plain))
        assert ours.mean() >= theirs.mean()

    def test_whole_blood_on_another_labs_b_cells(self, data_folder):
        cells, query = (studies.study(name, data_folder) for name in ("blood_kang_ctrl", "blood_facs"))
        with scanpy_quietly():
            atlas = published(cells[cells.obs[studies.LABEL] == "B"].copy())
        flags = mapped(query, atlas, labels=studies.LABEL).obs.groupby(studies.LABEL, observed=True)["projected_novel"]
        assert flags.mean()["B"] < 0.1 < 0.8 < flags.mean()["T"]


# What umap-learn 0.6.1 gets with densmap=True.
@pytest.mark.parametrize(("name", "radii", "spacing"), [("pbmc3k", 0.865, 0.842), ("paul15_240g", 0.938, 0.87)])
def test_density_is_kept_as_well_as_by_densmap(name, radii, spacing, data_folder):
    points = load(name, data_folder)[0]
    found = radius_correlations(points, scl.UMAP(densmap=True).fit_transform(points))
    assert found["radii"] >= radii
    assert found["spacing"] >= spacing


def test_marker_genes_land_on_their_cells(data_folder):
    adata = anndata.read_h5ad(data_folder / "pbmc3k.h5ad")
    scl.tl.umap_lite(adata)
    scl.tl.project_features(adata)
    for gene, types in {"MS4A1": ["B"], "NKG7": ["NK", "CD8 T"], "LYZ": ["CD14 Monocytes", "FCGR3A Monocytes"]}.items():
        around = nearest(adata.obsm["X_umap_lite"], adata[:, gene].varm["X_umap_lite"], 15)[0]
        assert adata.obs["label"].iloc[around].isin(types).mean() > 0.8


# Each file as another tool wrote it, with what it lacks for mapping its own cells from their genes.
WILD = {
    "anndata_v0.5.0_archive": None,
    "anndata_v0.7.0_archive": None,
    "cellxgene_example_valid": None,
    "scvelo_pancreas_100obs_preprocessed": None,
    "soma_pbmc_small_from_seurat": None,
    "via_cell_cycle_cyto": "only scaled values.*use_rep='X'",
    "zellkonverter_example_anndata": None,
}


@pytest.mark.parametrize("name", WILD)
def test_files_from_other_tools(name, data_folder, tmp_path):
    with scanpy_quietly():
        adata = anndata.read_h5ad(data_folder / "wild" / f"{name}.h5ad")
    for tool in ("umap_lite", "phate"):
        assert np.isfinite(lay_out(tool, adata)).all()
        getattr(scl.pl, tool)(adata, show=False)
    scl.tl.layout_quality(adata)
    scl.tl.project_features(adata)
    scl.pl.features(adata, show=False)
    scl.pl.phate_entropy(adata, show=False)
    query = adata.copy()
    if WILD[name]:
        with pytest.raises(ValueError, match=WILD[name]):
            scl.tl.project_onto(query, adata)
        scl.tl.project_onto(query, adata, use_rep="X")
    else:
        scl.Reference.from_anndata(adata).write(tmp_path / "reference.h5")
        scl.tl.project_onto(query, scl.Reference.read(tmp_path / "reference.h5"))
    misses = np.linalg.norm(query.obsm["X_phate_projected"] - adata.obsm["X_phate"], axis=1)
    assert np.median(misses) < 0.1 * np.ptp(adata.obsm["X_phate"])
    scl.pl.projection(query, adata, show=False)
    scl.pp.neighbors(query)
    for stored in round_trips(query, tmp_path):
        np.testing.assert_array_equal(stored.obsm["X_phate_projected"], query.obsm["X_phate_projected"])
