"""The same-space check, batch correction and novelty."""

import anndata
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import sclayout as scl
from benchmarks.scores import nearest
from tests.helpers import TYPES, accuracy, mapped, publish, refused, simulate_counts

flags_many = pytest.mark.filterwarnings("ignore:.*flagged as novel")


def in_shared_space(query, reference):
    query.obsm["X_pca"] = mapped(query, reference, correct=False).obsm["X_pca_projected"]
    return query


@flags_many
def test_an_unrelated_space_is_refused_unless_overruled(query, atlas):
    rng, true = np.random.default_rng(0), in_shared_space(query, atlas).obsm["X_pca"]
    own = publish(query).obsm["X_pca"]
    for unrelated in (
        own,
        true @ np.linalg.qr(rng.normal(size=(15, 15)))[0],
        rng.normal(size=true.shape) * true.std(axis=0),
    ):
        query.obsm["X_pca"] = unrelated
        with refused("not the same space.*check_space=False", query):
            scl.tl.project_onto(query, atlas, use_rep="X_pca")
    assert mapped(query, atlas, use_rep="X_pca", check_space=False).uns["projected"]["space_check"] == "overruled"
    query.obsm["X_pca"] = true[:, :9]
    with refused("9 columns in the query and 15", query):
        scl.tl.project_onto(query, atlas, use_rep="X_pca")


@flags_many
def test_a_shared_space_passes_with_a_shift_one_type_or_few_cells(query, atlas):
    query = in_shared_space(query, atlas)
    shifted = query.copy()
    shifted.obsm["X_pca"] += 1.5
    for cells, verdict in (
        (query, "passed"),
        (shifted, "passed"),
        (atlas, "passed"),
        (query[query.obs["type"] == "B"], "passed"),
        (query[:9], "unchecked"),
    ):
        record = mapped(cells.copy(), atlas, use_rep="X_pca").uns["projected"]
        assert (record["space_check"], record["corrected"]) == (verdict, False)
        assert "shared space only" in record["novelty_method"]


@pytest.mark.parametrize("step", [2, 15])
def test_a_whole_pca_passes_against_a_sample_of_itself(atlas, step):
    assert mapped(atlas, atlas[::step].copy(), use_rep="X_pca").uns["projected"]["space_check"] == "passed"


def test_markers_in_x_are_matched_by_name(atlas):
    markers = anndata.AnnData(atlas.obsm["X_pca"], obs=atlas.obs, obsm={"X_umap": atlas.obsm["X_umap"]})
    known, asked = markers[:700].copy(), markers[700:, ::-1].copy()
    assert accuracy(mapped(asked, known, use_rep="X")) > 0.99
    with refused("lacks 1 of the reference's columns"):
        mapped(asked[:, 1:].copy(), known, use_rep="X")


def gap_to(atlas, result):
    placed = result.obsm["X_pca_projected"]
    return np.linalg.norm(atlas.obsm["X_pca"][nearest(atlas.obsm["X_pca"], placed, 1)[:, 0]] - placed, axis=1)


@flags_many
def test_only_the_batches_with_an_effect_are_corrected(query, atlas):
    both = anndata.concat({"clean": query, "shifted": simulate_counts(400, 3, batch_effect=0.8)}, label="batch")
    result, raw = mapped(both, atlas, batch_key="batch"), mapped(both, atlas, correct=False)
    assert list(result.uns["projected"]["corrected_batches"]) == ["shifted"]
    np.testing.assert_array_equal(result.obsm["X_umap_projected"][:400], raw.obsm["X_umap_projected"][:400])
    assert gap_to(atlas, result)[400:].mean() < 0.85 * gap_to(atlas, raw)[400:].mean()
    assert result.obs["projected_novel"].mean() < 0.1
    assert accuracy(result) > 0.99


@flags_many
@pytest.mark.parametrize(("count", "types"), [(0, TYPES), (1, TYPES), (5, TYPES), (31, TYPES), (300, ["T4"])])
def test_small_and_sorted_queries_are_left_uncorrected(reference, count, types):
    query = simulate_counts(count, 3, types, batch_effect=0.5)
    result = mapped(query, reference)
    assert result.obsm["X_umap_projected"].shape == (count, 2)
    np.testing.assert_array_equal(
        result.obsm["X_umap_projected"], mapped(query, reference, correct=False).obsm["X_umap_projected"]
    )


def test_a_cell_lands_in_the_same_place_alone(query, reference):
    together, alone = mapped(query, reference), mapped(query[[123]].copy(), reference)
    np.testing.assert_array_equal(alone.obsm["X_umap_projected"], together.obsm["X_umap_projected"][[123]])


@flags_many
@pytest.mark.parametrize("batch_effect", [0, 0.8])
def test_a_novel_type_is_flagged_and_not_pulled_in(atlas, batch_effect):
    result = mapped(simulate_counts(900, 3, [*TYPES, "Novel"], batch_effect), atlas)
    novel = (result.obs["type"] == "Novel").to_numpy()
    assert roc_auc_score(novel, result.obs["projected_novelty"]) > 0.97
    assert result.obs["projected_novel"][novel].mean() > 0.7
    assert result.obs["projected_novel"][~novel].mean() < 0.1
    assert gap_to(atlas, result)[novel].mean() > 1.2 * gap_to(atlas, result)[~novel].mean()


def test_a_clean_query_raises_no_alarm_and_a_foreign_one_does(query, reference):
    assert mapped(query, reference).obs["projected_novel"].mean() <= 0.05
    with pytest.warns(UserWarning, match=r"(9\d|100)% of the query's cells are flagged"):
        mapped(simulate_counts(200, 3, ["Novel"]), reference)


def test_empty_and_outlandish_cells_are_flagged(query, reference):
    counts = query.X.toarray()
    counts[0], counts[1] = 0, np.random.default_rng(0).permutation(counts[1])
    query.X = sparse.csr_matrix(counts)
    result = mapped(query, reference)
    assert result.obs["projected_novel"][:2].all()
    assert result.obs["type_projected"].isna().tolist() == [True] + [False] * 399
    assert result.obs["type_projected_confidence"].iloc[0] == 0
    assert np.isfinite(result.obsm["X_umap_projected"]).all()
