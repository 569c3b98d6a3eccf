"""Fast UMAP, PHATE and reference mapping for AnnData."""

from sclayout import core, pl, pp, tl
from sclayout._version import __version__
from sclayout.reference.model import Reference

__all__ = ["Reference", "__version__", "core", "pl", "pp", "tl"]
