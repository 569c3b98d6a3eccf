"""Scanpy's embedding plot, with proper axis names and equal aspect."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData

from sclayout._adata import keys
from sclayout._adata.multimodal import cells_of
from sclayout._adata.representation import read_map
from sclayout.pl._canvas import add_legend, finish, name_axes, scanpy_plots
from sclayout.pl._colors import Coloring
from sclayout.pl._labels import densest_spot, settle, spread_labels
from sclayout.pl._maps import Backdrop, Maps, split_groups

_PANEL_OPTIONS = (
    "color",
    "layer",
    "use_raw",
    "palette",
    "cmap",
    "vmin",
    "vmax",
    "size",
    "legend_loc",
    "frameon",
    "ncols",
    "ax",
)
_OTHER_SPELLINGS = {"color_map": "cmap", "s": "size"}
# More dots than this go into a vector file as one picture.
_VECTOR_DOTS = 5000


def umap_lite(
    adata: AnnData, *, basis: str = "X_umap_lite", split_by: str | None = None, density: bool = False, **kwargs: Any
) -> Any:
    """Draw the map from `tl.umap_lite`.

    Reads `obsm[basis]`. Like Scanpy's plots, it stores the colours of categories in `uns`. Classes are drawn
    in shuffled order, and names written with `legend_loc="on data"` are kept apart.

    Parameters
    ----------
    adata
        The cells.
    basis
        The map, if it was stored under `key_added`.
    split_by
        An `obs` column whose categories get one panel each, over all the cells in grey.
    density
        Draw the cells' density: as contours over them if `color` is given, else in their place.
    **kwargs
        Whatever `sc.pl.embedding` takes, such as `color`, `projection="3d"`, `ax`, `show` and `return_fig`. With
        `split_by` or `density`: `color`, `layer`, `use_raw`, `palette`, `cmap`, `vmin`, `vmax`, `size`, `legend_loc`,
        `frameon`, `ncols`, `ax`, `save`, `show` and `return_fig`.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, else nothing.

    Examples
    --------
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scl.tl.umap_lite(adata)
    >>> scl.pl.umap_lite(adata, color="bulk_labels", show=False).get_xlabel()
    'UMAP 1'
    """
    return _draw(adata, basis, "umap_lite", split_by, density, **kwargs)


def phate(
    adata: AnnData, *, basis: str = "X_phate", split_by: str | None = None, density: bool = False, **kwargs: Any
) -> Any:
    """Draw the map from `tl.phate`.

    Reads `obsm[basis]`. Like Scanpy's plots, it stores the colours of categories in `uns`. Classes are drawn
    in shuffled order, and names written with `legend_loc="on data"` are kept apart.

    Parameters
    ----------
    adata
        The cells.
    basis
        The map, if it was stored under `key_added`.
    split_by
        An `obs` column whose categories get one panel each, over all the cells in grey.
    density
        Draw the cells' density: as contours over them if `color` is given, else in their place.
    **kwargs
        Whatever `sc.pl.embedding` takes, such as `color`, `projection="3d"`, `ax`, `show` and `return_fig`. With
        `split_by` or `density`: `color`, `layer`, `use_raw`, `palette`, `cmap`, `vmin`, `vmax`, `size`, `legend_loc`,
        `frameon`, `ncols`, `ax`, `save`, `show` and `return_fig`.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, else nothing.

    Examples
    --------
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scl.tl.phate(adata)
    >>> scl.pl.phate(adata, color="bulk_labels", show=False).get_xlabel()
    'PHATE 1'
    """
    return _draw(adata, basis, "phate", split_by, density, **kwargs)


def _draw(
    adata: AnnData,
    basis: str,
    tool: str,
    split_by: str | None,
    density: bool,
    /,
    *,
    show: bool | None = None,
    return_fig: bool | None = None,
    save: bool | str | None = None,
    **kwargs: Any,
) -> Any:
    import scanpy as sc

    colors, use_raw = keys.as_list(kwargs.get("color")), _reads_raw(kwargs)
    if (cells := cells_of(adata, [*colors, split_by], kwargs.get("layer"), use_raw)) is not adata:
        adata, kwargs = cells, {name: value for name, value in kwargs.items() if name not in ("layer", "use_raw")}
    if (key := keys.spelled(adata.obsm, basis)) is None:
        remedy = "Name one as basis" if any(name.startswith(basis) for name in adata.obsm) else f"Run tl.{tool} first"
        raise KeyError(f"{basis!r} is not in obsm, which has {keys.listing(adata.obsm)}. {remedy}.")
    if split_by is not None or density:
        axes = _in_panels(adata, key, tool, split_by, density, kwargs)
    else:
        axes = _by_scanpy(adata, key, tool, kwargs)
    if save:  # where Scanpy would save it, but after the relabelling
        path = Path(sc.settings.figdir) / f"{tool}{'' if save is True else save}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path = (
            path
            if path.suffix in (".png", ".pdf", ".svg")
            else path.with_name(f"{path.name}.{sc.settings.file_format_figs}")
        )
        axes[0].figure.savefig(path, bbox_inches="tight")
    return finish(axes, show, return_fig)


def _by_scanpy(adata: AnnData, key: str, tool: str, options: dict[str, Any]) -> list[Any]:
    if adata.n_obs > 120_000 and "s" not in options:  # Scanpy's dots would shrink to nothing
        options.setdefault("size", 1.0)
    tables = [table for table in adata.obsm.values() if hasattr(table, "columns")]
    genes = adata.var_names if adata.raw is None else adata.var_names.append(adata.raw.var_names)
    colors = [
        name for name in keys.as_list(options.get("color")) if name not in adata.obs.columns and name not in genes
    ]
    columns = {name: table[name].to_numpy() for table in tables for name in colors if name in table.columns}
    if hasattr(adata.obsm[key], "columns") or columns:  # Scanpy draws only arrays, and colours by no table
        shown = {name: getattr(adata, name) for name in ("X", "var", "uns", "layers", "obsp", "raw")}
        adata = AnnData(**shown, obs=adata.obs.assign(**columns), obsm={key: np.asarray(adata.obsm[key])})
    earlier = set() if options.get("ax") is None else set(options["ax"].get_children())
    drawn = scanpy_plots().embedding(adata, key, show=False, **options)
    axes = list(drawn) if isinstance(drawn, list) else [drawn]
    for ax in axes:
        _relabel(ax, tool)
        for dots in set(ax.collections) - earlier:
            if len(dots.get_offsets()) > _VECTOR_DOTS:
                dots.set_rasterized(True)
            if len(dots.get_offsets()) == adata.n_obs and not hasattr(ax, "zaxis"):
                _shuffle(dots, options.get("na_color", "lightgray"))
    if options.get("legend_loc") == "on data":
        settle(axes[0].figure)
        is_plain = not {"components", "dimensions", "projection", "mask_obs"} & options.keys()
        for ax, color in zip(
            axes, keys.as_list(options.get("color")) if is_plain else [None] * len(axes), strict=False
        ):
            texts = [text for text in ax.texts if text not in earlier and np.isfinite(text.get_position()[0])]
            if color in adata.obs.columns and texts:
                names, positions = adata.obs[color].astype(str).to_numpy(), np.asarray(adata.obsm[key])[:, :2]
                for text in texts:
                    if len(own := positions[(names == text.get_text()) & np.isfinite(positions).all(axis=1)]):
                        text.set_position(densest_spot(own))
            spread_labels(ax, texts)
    return axes


def _shuffle(dots: Any, unlabelled: Any) -> None:
    """Scanpy draws classes in the order of the rows, so the last sample would hide the rest. Unlabelled stay below."""
    from matplotlib.colors import to_rgb

    colors, count = dots.get_facecolors(), len(dots.get_offsets())
    if dots.get_array() is None and len(colors) == count:
        order = np.random.default_rng(0).permutation(count)
        order = order[np.argsort(~np.isclose(colors[order, :3], to_rgb(unlabelled), atol=0.004).all(1), kind="stable")]
        names = ("alpha", "offsets", "facecolor", "edgecolor", "sizes", "linewidth")
        for name, values in {name: getattr(dots, f"get_{name}")() for name in names}.items():
            if np.shape(values)[:1] == (count,):
                getattr(dots, f"set_{name}")(np.asarray(values)[order])


def _in_panels(
    adata: AnnData, key: str, tool: str, split_by: str | None, density: bool, given: dict[str, Any]
) -> list[Any]:
    options = {_OTHER_SPELLINGS.get(name, name): value for name, value in given.items()}
    if unknown := [name for name in options if name not in _PANEL_OPTIONS]:
        raise TypeError(f"With split_by or density, the options are {', '.join(_PANEL_OPTIONS)}; not {unknown[0]}.")
    positions = read_map(adata, key)[:, :2]
    mapped = positions[np.isfinite(positions).all(axis=1)]
    if not len(mapped) or positions.shape[1] < 2:
        raise ValueError(f"obsm[{key!r}] has no cell with a position on two axes.")
    style = [options.get(name) for name in ("palette", "cmap", "vmin", "vmax")]
    colorings = [
        Coloring.of(adata, name, options.get("layer"), _reads_raw(options)).styled(*style)
        for name in keys.as_list(options.get("color"))
    ]
    backdrop = Backdrop("all cells", mapped) if split_by is not None or colorings[0].title is None else None
    maps = Maps(tool, positions, backdrop, mapped, np.zeros(len(positions), bool), options.get("size"))
    placing: dict[str, Any] = {"legend_loc": "right margin", "ncols": 3, "ax": None}
    placing |= {name: options[name] for name in placing if name in options}
    axes = maps.draw(colorings, split_groups(adata, split_by), density=density, **placing)
    for ax in axes if options.get("frameon") is False else []:
        ax.set_axis_off()
    return axes


def _relabel(ax: Any, tool: str) -> None:
    labels = [ax.get_xlabel(), ax.get_ylabel(), *([ax.get_zlabel()] if hasattr(ax, "zaxis") else [])]
    name_axes(ax, tool, [re.findall(r"\d*$", label)[0] for label in labels])
    legend = ax.get_legend()
    # Scanpy's legend is built from empty scatters, and loses the names that start with an underscore.
    swatches = [dots for dots in ax.collections if len(dots.get_offsets()) == 0]
    if legend is not None and len(swatches) > len(legend.get_texts()):
        add_legend(ax, [(dots.get_label(), {"color": dots.get_facecolor()[0]}) for dots in swatches], own_figure=False)
    for text in (ax.title, *ax.texts, *(legend.get_texts() if legend else ())):
        text.set_parse_math(False)


def _reads_raw(options: dict[str, Any]) -> bool:
    return options.get("use_raw") in (None, True)  # Scanpy's default
