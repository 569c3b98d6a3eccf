"""What every plot shares: axes, dots, legends, and Scanpy's way of showing or returning a figure."""

import textwrap
from typing import Any

import numpy as np

ATLAS_GREY = "#d9d9d9"
PANEL_INCHES = 4.2
_AXIS_NAMES = {"umap_lite": "UMAP", "umap": "UMAP", "phate": "PHATE", "tsne": "t-SNE", "pca": "PC"}
_LEGEND_ROWS, _LEGEND_ENTRIES, _LABEL_WIDTH = 22, 66, 40
# More dots than this are thinned to the top one in each cell of a grid about as fine as the picture.
_MANY_DOTS, _GRID = 100_000, 700


def scanpy_plots() -> Any:
    """Scanpy's Matplotlib plots, which its 2.0 preview moves to `legacy`."""
    import scanpy as sc

    return getattr(sc.pl, "legacy", sc.pl)


def panels(count: int, ax: Any, *, columns: int = 3, three_d: bool = False) -> list[Any]:
    """The user's axes, or a new grid."""
    import matplotlib.pyplot as plt

    if ax is not None:
        if count > 1:
            raise ValueError(f"ax holds one panel, and this plot has {count}. Leave ax out.")
        return [ax]
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(PANEL_INCHES * columns, PANEL_INCHES * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, at + 1, projection="3d" if three_d else None) for at in range(count)]


def name_axes(ax: Any, basis: str, numbers: Any = (1, 2, 3)) -> None:
    """Label a map's axes, and give them one scale."""
    name = basis.removeprefix("X_")
    for axis, number in zip(_axes_of(ax), numbers, strict=False):
        axis.set_label_text(f"{_AXIS_NAMES.get(name.lower(), name)} {number}", parse_math=False)
        axis.set_ticks([])
    if hasattr(ax, "zaxis"):
        ax.set_aspect("equal", adjustable="datalim")
        ax.computed_zorder = False  # or the grey reference may be drawn over the query
        for axis in _axes_of(ax):
            axis.labelpad = -12
    else:
        ax.set_aspect("equal", adjustable="datalim" if ax.get_autoscale_on() else "box")


def frame_on(ax: Any, positions: np.ndarray) -> None:
    """Square limits around the positions."""
    low, high = positions.min(axis=0), positions.max(axis=0)
    half = 0.54 * (high - low).max() or 1.0
    for name, middle in zip("xyz", (low + high) / 2, strict=False):
        ax.set(**{f"{name}lim": (middle - half, middle + half)})


def dot_size(count: int) -> float:
    """A marker area that fills clusters without blotting them."""
    return float(np.clip(30_000 / max(count, 1), 0.6, 20))


def scatter(ax: Any, positions: np.ndarray, colors: Any, size: float, **style: Any) -> Any:
    """Draw dots in the given order. `colors` is one colour's name, or one value or RGBA row a dot."""
    shown: Any = slice(None)
    if len(positions) > _MANY_DOTS:
        cells = ((positions - positions.min(axis=0)) * (_GRID / (np.ptp(positions, axis=0).max() or 1))).astype(
            np.int64
        )
        last = np.unique((cells @ (_GRID + 1) ** np.arange(positions.shape[1]))[::-1], return_index=True)[1]
        shown = np.sort(len(positions) - 1 - last)
    style = {"linewidths": 0, "rasterized": True, **style, **({"depthshade": False} if positions.shape[1] == 3 else {})}
    return ax.scatter(*positions[shown].T, c=colors if isinstance(colors, str) else colors[shown], s=size, **style)


def add_legend(ax: Any, entries: list[tuple[str, dict[str, Any]]], *, own_figure: bool) -> None:
    """A legend right of `ax`, from (label, marker style) pairs. A figure of ours grows to hold it."""
    from matplotlib.lines import Line2D

    if len(entries) > _LEGEND_ENTRIES:
        rest = (f"and {len(entries) - _LEGEND_ENTRIES + 1} more", {"marker": ""})
        entries = [*entries[: _LEGEND_ENTRIES - 1], rest]
    labels = [textwrap.fill(label, _LABEL_WIDTH, max_lines=2, placeholder=" …") for label, _ in entries]
    handles = [Line2D([], [], **{"linestyle": "", "marker": "o", "markersize": 6, **style}) for _, style in entries]
    columns = -(-sum(1 + label.count("\n") for label in labels) // _LEGEND_ROWS)
    style = {"frameon": False, "fontsize": 8, "ncols": columns, "handletextpad": 0.2, "columnspacing": 0.8}
    placeholders = ["label"] * len(labels)  # Matplotlib drops labels that start with an underscore
    if own_figure:
        legend = ax.figure.legend(handles, placeholders, loc="outside right center", **style)
    else:
        legend = ax.legend(handles, placeholders, loc="center left", bbox_to_anchor=(1, 0.5), **style)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    if own_figure:
        ax.figure.set_figwidth(ax.figure.get_figwidth() + legend.get_window_extent().width / ax.figure.dpi)


def finish(axes: list[Any], show: bool | None, return_fig: bool | None) -> Any:
    """As Scanpy: the figure if asked for; else show it, or return the axes."""
    import matplotlib.pyplot as plt
    import scanpy as sc

    if return_fig:
        return axes[0].figure
    if sc.settings.autoshow if show is None else show:
        plt.show()
        return None
    return axes[0] if len(axes) == 1 else axes


def _axes_of(ax: Any) -> list[Any]:
    return [ax.xaxis, ax.yaxis, *([ax.zaxis] if hasattr(ax, "zaxis") else [])]
