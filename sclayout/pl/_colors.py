"""Colouring cells by an `obs` column or a gene."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sclayout._adata import keys
from sclayout._adata.expression import Expression, column
from sclayout.core.matrices import densify, numeric
from sclayout.pl._canvas import add_legend, scanpy_plots, scatter
from sclayout.reference.annotations import as_categorical, stored_colors

_UNLABELLED = "#555555"
_ONE_COLOR = "#1f77b4"


@dataclass(frozen=True)
class Coloring:
    """RGBA rows with legend entries, or values with their limits."""

    values: np.ndarray
    entries: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    limits: tuple[float, float] | None = None

    @classmethod
    def of(
        cls, adata: AnnData, color: str | None, palette: dict[str, Any] | None = None, known: Any = None
    ) -> "Coloring":
        """Colour by `color`. A reference's `palette`, or the range of its `known` values, comes first."""
        from matplotlib.colors import to_rgba_array

        if color is None:
            return cls(np.repeat(to_rgba_array(_ONE_COLOR), adata.n_obs, axis=0))
        series = _values(adata, color)
        if series.dtype.kind in "fiu":
            values = series.to_numpy(np.float64, na_value=np.nan)
            span = values if known is None else known
            span = span[np.isfinite(span)] if np.isfinite(span).any() else np.zeros(1)
            return cls(values, limits=(span.min(), span.max()))
        labels = as_categorical(series)
        colors = category_colors(labels.categories, stored_colors(adata, color, len(labels.categories)))
        if palette and colors.keys() <= palette.keys():
            colors = {name: palette[name] for name in colors}
        rgba, names = to_rgba_array([*colors.values(), _UNLABELLED]), [*colors, "no label"]
        present = np.unique(labels.codes.astype(np.intp) % len(names))
        return cls(rgba[labels.codes], [(names[code], {"color": rgba[code]}) for code in present])

    def draw(self, ax: Any, positions: np.ndarray, rows: np.ndarray, size: float) -> Any:
        """Draw some cells, shuffled so that no group hides another."""
        import matplotlib.pyplot as plt

        rows = np.random.default_rng(0).permutation(rows)
        if self.limits is None:
            return scatter(ax, positions[rows], self.values[rows], size)
        colormap = plt.get_cmap().with_extremes(bad=_UNLABELLED)
        style = {"vmin": self.limits[0], "vmax": self.limits[1], "cmap": colormap, "plotnonfinite": True}
        return scatter(ax, positions[rows], self.values[rows], size, **style)

    def explain(self, axes: list[Any], dots: Any, first: list[tuple[str, dict[str, Any]]], *, own_figure: bool) -> None:
        """Add the colour bar or legend; the `first` entries lead the legend."""
        if self.limits is not None:
            axes[0].figure.colorbar(dots, ax=axes, shrink=0.6, pad=0.02)
            if own_figure:
                axes[0].figure.set_figwidth(axes[0].figure.get_figwidth() + 0.7)
        if first or self.entries:
            add_legend(axes[-1], first + self.entries, own_figure=own_figure)


def category_colors(categories: Any, stored: np.ndarray | None) -> dict[str, Any]:
    """Each category's colour: the stored one, else the one that Scanpy would give it."""
    import matplotlib as mpl

    palettes, count = scanpy_plots().palettes, len(categories)
    cycle = mpl.rcParams["axes.prop_cycle"].by_key().get("color", [])
    defaults = (cycle, palettes.default_20, palettes.default_28, palettes.default_102, palettes.default_102 * count)
    colors = next(palette for palette in defaults if len(palette) >= count) if stored is None else stored
    return {str(category): color for category, color in zip(categories, colors, strict=False)}


def _values(adata: AnnData, color: str) -> pd.Series:
    if color in list(adata.obs.columns):
        return column(adata.obs, color)
    if color not in adata.var_names:
        raise KeyError(f"color={color!r} is neither a gene nor in obs, which has {keys.listing(adata.obs.columns)}.")
    values = numeric(Expression.of(adata, None).matrix[:, [int(np.argmax(adata.var_names == color))]], "X")
    return pd.Series(densify(values).ravel())
