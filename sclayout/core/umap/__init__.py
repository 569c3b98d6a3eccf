"""UMAP: fuzzy graph, curve, multilevel optimiser."""
