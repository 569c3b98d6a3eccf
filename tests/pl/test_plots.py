import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex

import sclayout as scl
from tests.helpers import LAYOUTS, fingerprint, lay_out, mapped, refused

ODD_NAMES = ["$\\notmath$", "_hidden", "a/b", "γδ", "plain"]


def legend_of(figure):
    figure.canvas.draw()
    return figure.legends[0] if figure.legends else figure.axes[0].get_legend()


@pytest.mark.parametrize("tool", LAYOUTS)
def test_embedding_plots_name_their_axes_and_keep_text_as_text(tool, atlas, tmp_path, monkeypatch):
    plot, name = getattr(scl.pl, tool), {"umap_lite": "UMAP", "phate": "PHATE"}[tool]
    with refused(f"Run tl.{tool}"):
        plot(atlas)
    lay_out(tool, atlas, n_components=3)
    atlas.obs["odd"] = atlas.obs["type"].cat.rename_categories(ODD_NAMES)
    assert [text.get_text() for text in legend_of(plot(atlas, color="odd", return_fig=True)).get_texts()] == ODD_NAMES
    for ax in plot(atlas, color=["type", "state"], components="1,3", show=False):
        assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_aspect()) == (f"{name} 1", f"{name} 3", 1)
    assert plot(atlas, projection="3d", show=False).get_zlabel() == f"{name} 3"
    monkeypatch.chdir(tmp_path)
    plot(atlas, save="_mine.png", show=False)
    assert (tmp_path / "figures" / f"{tool}_mine.png").stat().st_size > 1000


@pytest.mark.parametrize("saved", [False, True])
def test_projection_uses_the_atlas_colours_and_limits(query, atlas, saved):
    atlas.uns["type_colors"] = ["#aa0000", "#00aa00", "#0000aa", "#aaaa00", "#00aaaa"]
    reference = scl.Reference.from_anndata(atlas, labels="type") if saved else atlas
    result = mapped(query[query.obs["type"] == "NK"].copy(), reference)
    result.obs["projected_novel"] = np.arange(result.n_obs) < 3
    before = fingerprint(result), fingerprint(atlas)
    for color in (None, "type"):
        ax = scl.pl.projection(result, reference, color=color, show=False)
        grey, dots, rings = ax.collections
        assert [len(each.get_offsets()) for each in (grey, dots, rings)] == [1000, result.n_obs, 3]
        assert {to_hex(color) for color in dots.get_facecolors()} == {"#0000aa"}
        assert ax.get_xlim()[0] < atlas.obsm["X_umap"][:, 0].min() < atlas.obsm["X_umap"][:, 0].max() < ax.get_xlim()[1]
    assert (fingerprint(result), fingerprint(atlas)) == before


def test_projection_panels_density_numbers_genes_and_3d(query, atlas):
    lay_out("phate", atlas, n_components=3)
    result = mapped(query, atlas, labels=["type", "state"])
    result.obs["odd"] = result.obs["type"].cat.rename_categories(ODD_NAMES)
    axes = scl.pl.projection(
        result, atlas, basis="umap", split_by="odd", color="state_projected", density=True, show=False
    )
    assert [ax.get_title() for ax in axes] == ODD_NAMES
    assert axes[0].collections[1].get_clim() == (atlas.obs["state"].min(), atlas.obs["state"].max())
    axes[0].figure.canvas.draw()
    assert len(scl.pl.projection(result, atlas, basis="umap", color=["GENE3", "type"], show=False)) == 2
    assert scl.pl.projection(result, atlas, basis="phate", show=False).name == "3d"
    own = plt.subplots()[1]
    assert scl.pl.projection(result, atlas, density=True, ax=own, show=False) is own
    with refused("Run tl.project_onto"):
        scl.pl.projection(query, atlas)
    with refused("neither a gene nor in obs"):
        scl.pl.projection(result, atlas, color="nope")


def test_a_long_legend_fits_beside_the_map(query, atlas):
    result = mapped(query, atlas)
    result.obs["many"] = pd.Categorical(
        [f"CD4-positive, alpha-beta memory T cell of kind {n % 90}" for n in range(400)]
    )
    figure = scl.pl.projection(result, atlas, color="many", return_fig=True)
    legend, panel = legend_of(figure).get_window_extent(), figure.axes[0].get_window_extent()
    assert panel.x1 <= legend.x0 < legend.x1 <= figure.bbox.x1
    assert 0 <= legend.y0 < legend.y1 <= figure.bbox.y1
    assert panel.width > 3 * figure.dpi


def test_gene_labels_do_not_overlap(atlas):
    atlas.var_names = [*ODD_NAMES, *atlas.var_names[5:]]
    with refused("Run tl.project_features"):
        scl.pl.features(atlas)
    scl.tl.project_features(atlas)
    for genes, count in ((None, 15), (ODD_NAMES, 5)):
        ax = scl.pl.features(atlas, genes, color="type", show=False)
        ax.figure.canvas.draw()
        boxes = [text.get_bbox_patch().get_window_extent().padded(-2) for text in ax.texts]
        assert [box.count_overlaps(boxes) for box in boxes] == [1] * count


def test_entropy_plot_shows_the_curve_and_the_choice(atlas):
    scl.tl.phate(atlas, t="geodesic")
    curve, choice = scl.pl.phate_entropy(atlas, show=False).lines
    np.testing.assert_array_equal(curve.get_ydata(), atlas.uns["phate"]["entropy"])
    assert choice.get_xdata()[0] == atlas.uns["phate"]["params"]["t"]
