"""The call, the novel groups and the tables."""

import anndata
import numpy as np
import pandas as pd
import pytest

import sclayout as scl
from tests.helpers import TYPES, log_normalised, mapped, publish, round_trips, simulate_counts

pytestmark = pytest.mark.filterwarnings("ignore:.*(flagged as novel|is shifted|does not fit)")


@pytest.fixture(scope="module")
def narrow():
    return publish(simulate_counts(700, 1, ["Mono", "T4", "T8"]))


def overlap_with_markers(genes, cells, name):
    """The share of the listed genes that are among the type's 45 highest, against T4 cells, in the simulation."""
    means = {kind: np.ravel(cells[cells.obs["type"] == kind].X.mean(axis=0)) for kind in (name, "T4")}
    markers = cells.var_names[np.argsort(means["T4"] / (means[name] + 0.1))[:45]]
    return np.isin(genes.split(", "), markers).mean()


@pytest.mark.parametrize("sampled", [False, True])
def test_each_missing_type_is_one_group_with_its_markers(narrow, query, sampled, tmp_path, monkeypatch):
    if sampled:
        monkeypatch.setattr("sclayout.mapping.novel._NOVEL_SAMPLE", 70)
    scl.Reference.from_anndata(narrow, labels="type").write(tmp_path / "narrow.h5")
    result = mapped(query, tmp_path / "narrow.h5")
    calls, groups = result.obs["projected_call"], result.uns["projected"]["novel_groups"]
    assert calls.str.startswith("Novel").equals(result.obs["projected_novel"])
    assert groups["cells"].to_dict() == calls[result.obs["projected_novel"]].astype(str).value_counts().to_dict()
    assert groups["cells"].is_monotonic_decreasing
    found = {name: calls[result.obs["type"] == name].astype(str).value_counts(normalize=True) for name in ("B", "NK")}
    assert {each.index[0] for each in found.values()} == {"Novel 1", "Novel 2"}
    for name, shares in found.items():
        assert shares.iloc[0] > 0.9
        assert overlap_with_markers(groups["genes_up"][shares.index[0]], log_normalised(query), name) >= 0.8
        assert groups["nearest_type"][shares.index[0]] in TYPES


def test_a_novel_type_is_one_group_across_shifted_samples(reference):
    parts = [simulate_counts(300, seed, [*TYPES, "Novel", "Novel"], effect) for seed, effect in ((3, 0), (4, 0.5))]
    result = mapped(anndata.concat(parts, label="sample"), reference, batch_key="sample")
    assert (result.obs["projected_call"][result.obs["type"] == "Novel"] == "Novel 1").mean() > 0.9


def test_genes_that_the_atlas_lacks_can_name_a_group_and_symbols_are_shown(atlas):
    query = simulate_counts(400, 2, [*TYPES, "Novel"])
    own = anndata.AnnData(20 * (query.obs[["type"]] == "Novel").to_numpy("f4"), query.obs[[]], {"var_names": ["OWN"]})
    query = anndata.concat([query, own], axis=1, merge="first")
    query.var = pd.DataFrame({"symbol": query.var_names}, [f"ENSG{number:011}" for number in range(query.n_vars)])
    assert "OWN" in mapped(query, atlas).uns["projected"]["novel_groups"]["genes_up"]["Novel 1"].split(", ")


def test_an_unsure_label_falls_back_to_its_parent_and_then_to_unknown(query, atlas):
    coin = np.random.default_rng(0).choice(["x", "y"], atlas.n_obs)
    atlas.obs["fine"] = np.where(atlas.obs["type"] == "B", np.char.add("B ", coin), atlas.obs["type"].astype(str) + "!")
    nested, alone = (mapped(query, atlas, labels=labels).obs for labels in (["type", "fine"], "fine"))
    for obs, fallback in ((nested, "B"), (alone, "Unknown")):
        sure = obs["fine_projected_confidence"] >= 0.8
        assert obs["projected_call"].tolist() == obs["fine_projected"].astype(str).where(sure, fallback).tolist()
        assert sure[obs["type"] == "B"].mean() < 0.5 < sure[obs["type"] != "B"].mean()


def test_a_clear_parent_stays_sure_above_many_tiny_subtypes():
    atlas, query = publish(simulate_counts(1000, 1)), simulate_counts(300, 2)
    atlas.obs["fine"] = atlas.obs["type"].astype(str) + np.random.default_rng(0).integers(20, size=1000).astype(str)
    obs = mapped(query, atlas, labels=["type", "fine"]).obs
    assert obs["projected_call"].tolist() == obs["type"].tolist()
    assert obs["type_projected_confidence"].median() > 0.95


def test_the_tables_are_those_of_the_cells_and_can_be_saved(query, atlas, narrow, tmp_path):
    query.obs["sample"] = np.where(np.arange(400) < 150, "a/b", "=c")
    for target in (atlas, narrow):
        result = mapped(query, target, batch_key="sample")
        for stored in round_trips(result, tmp_path):
            record, obs = stored.uns["projected"], stored.obs.astype({"projected_call": str, "sample": str})
            types = record["types"].astype({"sample": str, "call": str}).set_index(["sample", "call"])
            sizes = obs.groupby(["sample", "projected_call"]).size()
            assert types["cells"][types["cells"] > 0].to_dict() == sizes.to_dict()
            np.testing.assert_allclose(types["share"].groupby("sample").sum(), 1)
            assert types["atlas_share"]["=c", "T4"] == (target.obs["type"] == "T4").mean()
            called = obs[(obs["sample"] == "=c") & (obs["projected_call"] == "T4")]
            assert types["confidence"]["=c", "T4"] == pytest.approx(called["type_projected_confidence"].mean())
            sure = obs["projected_call"].isin(TYPES).groupby(obs["sample"]).mean()
            assert record["samples"]["sure_share"].to_dict() == pytest.approx(sure.to_dict())
            scl.pl.projection_report(stored, target, show=False)


def test_depth_is_the_ratio_of_counts_even_in_logs(query, reference):
    query.X.data = np.random.default_rng(0).binomial(query.X.data.astype(int), 0.25).astype("f4")
    for cells in (query, log_normalised(query)):
        assert mapped(cells, reference).uns["projected"]["samples"]["depth"]["all"] == pytest.approx(0.25, rel=0.2)


def test_a_shared_space_gives_groups_too_and_an_atlas_label_keeps_its_name(narrow, query):
    narrow = narrow.copy()
    narrow.obs["type"] = narrow.obs["type"].cat.rename_categories({"T4": "Novel 1"})
    query.obsm["X_pca"] = mapped(query, narrow).obsm["X_pca_projected"] + 40 * (query.obs[["type"]] == "B").to_numpy()
    result = mapped(query, narrow, use_rep="X_pca", check_space=False)
    name = result.obs["projected_call"][query.obs["type"] == "B"].mode()[0]
    assert (
        overlap_with_markers(result.uns["projected"]["novel_groups"]["genes_up"][name], log_normalised(query), "B")
        > 0.7
    )
    assert "Novel 1" not in result.uns["projected"]["novel_groups"].index


def test_a_constant_column_is_no_parent_and_numbered_parents_say_their_column(query, atlas):
    codes = atlas.obs["type"].cat.codes.to_numpy().astype(int)
    atlas.obs["coarse"], atlas.obs["tissue"] = codes + 1, "blood"
    atlas.obs["fine"] = np.where(codes == 0, np.random.default_rng(0).choice([5, 6], 1000), codes)
    result = mapped(query, atlas, labels=["fine", "coarse", "tissue"])
    assert set(result.obs["projected_call"][query.obs["type"] == "B"]) - {"5", "6"} == {"coarse 1"}
    assert result.uns["projected"]["types"]["atlas_share"].sum() == pytest.approx(1)


def test_a_type_of_two_cells_takes_no_confidence_from_the_others(query):
    atlas = publish(anndata.concat([simulate_counts(600, 1), simulate_counts(2, 5, ["Novel"])]))
    assert (mapped(query, atlas).obs["projected_call"] == "Unknown").mean() < 0.01
