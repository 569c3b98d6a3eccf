import gzip
import subprocess
import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io

import sclayout as scl
from sclayout.cli import main
from tests.helpers import fingerprint, lay_out, log_normalised, mapped, scanpy_quietly, simulate_counts


@pytest.fixture(autouse=True)
def _files(atlas, query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    atlas.obs["type"] = atlas.obs["type"].cat.rename_categories({"B": "=B()"})
    with scanpy_quietly():
        atlas.write_h5ad("atlas.h5ad")
        query.write_h5ad("sample.h5ad")


def as_cell_ranger(cells, folder):
    """Both of its forms."""
    (matrix := folder / "outs" / "filtered_feature_bc_matrix").mkdir(parents=True)
    ids, kinds = [f"ENSG{number:011}" for number in range(cells.n_vars)], ["Gene Expression"] * cells.n_vars
    pd.DataFrame([ids, cells.var_names, kinds]).T.to_csv(
        matrix / "features.tsv.gz", sep="\t", header=False, index=False
    )
    cells.obs[[]].to_csv(matrix / "barcodes.tsv.gz", header=False)
    with gzip.open(matrix / "matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, cells.X.T.astype(int))
    texts = {"id": ids, "name": cells.var_names, "feature_type": kinds, "genome": ["GRCh38"] * cells.n_vars}
    with h5py.File(matrix.with_suffix(".h5"), "w") as file:
        for name, values in {
            **{f"features/{key}": each for key, each in texts.items()},
            "barcodes": cells.obs_names,
        }.items():
            file[f"matrix/{name}"] = np.array(list(values), "S")
        for name in ("data", "indices", "indptr"):
            file[f"matrix/{name}"] = getattr(cells.X, name).astype(np.int32)
        file["matrix/shape"] = cells.shape[::-1]
    return matrix


@pytest.mark.parametrize(("method", "tool"), [("umap", "umap_lite"), ("phate", "phate")])
def test_layout_gives_the_librarys_map(atlas, method, tool):
    assert main(["layout", "atlas.h5ad", "--method", method, "--output", "out.h5ad"]) == 0
    np.testing.assert_array_equal(anndata.read_h5ad("out.h5ad").obsm[f"X_{tool}"], lay_out(tool, atlas))


def test_a_reference_is_built_and_mapped_onto(query, atlas, tmp_path):
    assert main(["reference", "atlas.h5ad", "--labels", "type", "--info", "licence=a=b", "--output", "atlas.h5"]) == 0
    assert scl.Reference.read("atlas.h5").info == {"licence": "a=b"}
    assert main(["map", "sample.h5ad", "atlas.h5", "--output", "results/"]) == 0
    cells, expected = pd.read_csv("results/cells.csv", index_col=0), mapped(query, atlas)
    assert (
        cells["projected_call"].to_dict()
        == expected.obs["projected_call"].astype(str).replace("=B()", "'=B()").to_dict()
    )
    np.testing.assert_allclose(cells[["X_umap_projected_1", "X_umap_projected_2"]], expected.obsm["X_umap_projected"])
    assert pd.read_csv("results/samples.csv")[["sample", "verdict"]].to_numpy().tolist() == [["sample", "fits"]]
    assert "'=B()" in pd.read_csv("results/types.csv")["call"].tolist()
    assert (tmp_path / "results/report.png").read_bytes().startswith(b"\x89PNG")


def test_a_warning_names_the_file_to_look_in(capsys):
    with scanpy_quietly():
        simulate_counts(400, 3, ["T4", "NK", "Novel"]).write_h5ad("novel.h5ad")
    assert main(["map", "novel.h5ad", "atlas.h5ad", "--labels", "type", "-o", "out"]) == 0
    assert "See novel_groups.csv." in capsys.readouterr().err
    assert len(pd.read_csv("out/novel_groups.csv")) == 1


def test_several_samples_of_any_form_are_mapped_together(tmp_path):
    parts = [simulate_counts(120, seed) for seed in (3, 4, 5)]
    folder, file = as_cell_ranger(parts[0], tmp_path / "one"), as_cell_ranger(parts[1], tmp_path / "two")
    third = log_normalised(parts[2])[:, :500].copy()
    third.var = pd.DataFrame({"symbol": third.var_names}, [f"id{number}" for number in range(500)])
    with scanpy_quietly():
        third.write_h5ad("three.h5ad")
    assert main(["map", str(folder), f"{file}.h5", "three.h5ad", "atlas.h5ad", "--labels", "type", "-o", "out"]) == 0
    cells, truth = pd.read_csv("out/cells.csv"), pd.concat([part.obs["type"] for part in parts]).astype(str)
    assert cells["cell"].tolist() == truth.index.tolist()
    assert (cells["projected_call"] == truth.replace("B", "'=B()").to_numpy()).mean() > 0.98
    assert pd.read_csv("out/samples.csv")["sample"].tolist() == ["one", "two", "three"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("layout nope.h5ad -o out.h5ad", "nope.h5ad does not exist"),
        ("layout notes.txt -o out.h5ad", "notes.txt cannot be read"),
        ("layout atlas.h5ad -o sample.h5ad", "--force"),
        ("layout atlas.h5ad -o no/out.h5ad", "folder no does not exist"),
        ("layout atlas.h5ad -o out.h5ad --t 5", "no option of --method umap"),
        ("reference atlas.h5ad --labels nope -o out.h5", "labels='nope'"),
        ("map sample.h5ad atlas.h5ad -o out", "Give --labels"),
        ("map sample.h5ad notes.txt -o out", "neither a sclayout reference"),
        ("map sample.h5ad sample.h5ad atlas.h5ad --labels type -o out", "given twice"),
    ],
)
def test_bad_input_gives_one_line_and_changes_no_file(command, cause, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("text")
    before = fingerprint({path: path.stat().st_mtime_ns for path in tmp_path.iterdir()})
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert fingerprint({path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}) == before


def test_force_replaces_and_the_module_has_help():
    assert main(["layout", "atlas.h5ad", "-o", "atlas.h5ad", "--force", "--quiet"]) == 0
    assert "X_umap_lite" in anndata.read_h5ad("atlas.h5ad").obsm
    assert "--gene-names" in subprocess.check_output([sys.executable, "-m", "sclayout", "map", "--help"], text=True)
