"""The reference file: HDF5 in anndata's encoding, one group for each part of `Contents`."""

import os
import types
import uuid
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import h5py
import numpy as np
from anndata.io import read_elem, write_elem

from sclayout._version import __version__
from sclayout.reference.consistency import check_contents
from sclayout.reference.contents import Contents

FORMAT, FORMAT_VERSION = "sclayout-reference", 1


def write_contents(contents: Contents, path: Path) -> None:
    """Write beside `path` and then rename, so that an interrupted write leaves the old file whole."""
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist.")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with h5py.File(draft, "x") as file:
            file.attrs.update({"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__})
            write_elem(file, "reference", _to_tree(contents))
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_contents(path: Path) -> Contents:
    """Read and check a file. Its arrays go on to unchecked kernels, so nothing in it is trusted."""
    try:
        file = h5py.File(path, "r")
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except OSError as error:
        raise ValueError(
            f"{path} is truncated or is not a reference file ({error}). Copy or write it again."
        ) from error
    with file:
        if str(file.attrs.get("format")) != FORMAT:
            raise ValueError(
                f"{path} is not a sclayout reference. Build one from an atlas with Reference.from_anndata."
            )
        if (version := str(file.attrs.get("format_version"))) != str(FORMAT_VERSION):
            raise ValueError(
                f"{path} has format version {version}, and this sclayout reads version {FORMAT_VERSION}. "
                "Upgrade sclayout to read a newer file."
            )
        try:
            contents = _from_tree(Contents, read_elem(file["reference"]))
            check_contents(contents)
        except Exception as error:  # damage surfaces from HDF5 and anndata as almost any kind of error
            raise ValueError(f"{path} is a damaged reference file ({error}). Copy or write it again.") from error
    return contents


def _to_tree(value: Any) -> Any:
    """List items are numbered, so users' names never become HDF5 keys. `None` is left out."""
    if is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        return {name: _to_tree(part) for name, part in parts.items() if part is not None}
    return {str(number): _to_tree(item) for number, item in enumerate(value)} if isinstance(value, list) else value


def _from_tree(kind: Any, tree: Any) -> Any:
    if get_origin(kind) is types.UnionType:
        return None if tree is None else _from_tree(get_args(kind)[0], tree)
    if tree is None:
        raise ValueError(f"a part of type {kind.__name__} is missing")
    if get_origin(kind) is list:
        return [_from_tree(get_args(kind)[0], tree[str(number)]) for number in range(len(tree))]
    if is_dataclass(kind) and isinstance(kind, type):
        return kind(**{name: _from_tree(part, tree.get(name)) for name, part in get_type_hints(kind).items()})
    if kind is np.ndarray:
        array = np.asarray(tree)
        return array.astype(object) if array.dtype.kind in "UT" else array
    return kind(tree)
