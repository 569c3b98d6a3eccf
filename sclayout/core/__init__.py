"""The algorithms, on NumPy and SciPy arrays. Nothing here knows AnnData."""

from sclayout.core.phate.layout import PhateLayout, phate_layout
from sclayout.core.projection.project import project
from sclayout.core.quality import Quality, layout_scores
from sclayout.core.umap.layout import umap_layout

__all__ = ["PhateLayout", "Quality", "layout_scores", "phate_layout", "project", "umap_layout"]
