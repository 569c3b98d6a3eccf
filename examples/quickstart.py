"""Both layouts and a projection on Scanpy's bundled PBMCs, offline. Saves `sclayout.png`."""

import matplotlib.pyplot as plt
import scanpy as sc

import sclayout as scl

cells = sc.datasets.pbmc68k_reduced()
atlas, query = cells[:500].copy(), cells[500:].raw.to_adata()

scl.tl.umap_lite(atlas)
scl.tl.phate(atlas)
scl.tl.project_onto(query, atlas, basis="umap_lite", labels="bulk_labels")

figure, axes = plt.subplots(1, 3, figsize=(13, 3.7), layout="constrained")
style = {"color": "bulk_labels", "legend_loc": "none", "size": 70, "show": False}
scl.pl.umap_lite(atlas, title="umap_lite", ax=axes[0], **style)
scl.pl.phate(atlas, title="phate", ax=axes[1], **style)
scl.pl.projection(query, atlas, ax=axes[2], show=False).set_title("project_onto")
figure.savefig("sclayout.png", dpi=110, bbox_inches="tight")
print(f"Placed {query.n_obs} new cells on a map of {atlas.n_obs}, and saved sclayout.png")
