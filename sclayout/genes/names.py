"""Matching genes between two objects, offline, through whichever name and id columns they have."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_ACCESSION = re.compile(r"\d{6}(\.\d+)?$")
_INDEX = "var_names"
_KIND_COLUMNS = ("feature_types", "feature_type", "modality", "feature_biotype")
_OTHER_KINDS = r"antibod|antigen|crispr|guide|peak|atac|custom|multiplex|spike|^(?:adt|hto|prot|protein)$"
_OTHER_NAMES = re.compile(r"^chr\w+[:_-]\d+[_-]\d+$|total[_-]?seq|^adt[_-]|[_-]adt$", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"[VX]?(\d{1,6})")
# Cell Ranger writes "GRCh38_CD3E" or "mm10___Cd3e". A prefix is a genome's if this share of the names have it.
_PREFIX, _PREFIXED_SHARE = re.compile(r"^[^_]+_+(?=[^_])"), 0.2


def is_gene(var: pd.DataFrame) -> np.ndarray:
    """Which features are no antibodies, guides or peaks. Where all are, they are what there is to map by."""
    other = np.array([_OTHER_NAMES.search(str(name)) is not None for name in var.index.tolist()], bool)
    for column in (name for name in _KIND_COLUMNS if name in var):
        codes, kinds = pd.factorize(var[column])
        other |= np.array([*(bool(re.search(_OTHER_KINDS, _text(kind).lower())) for kind in kinds), False])[codes]
    return ~other | other.all()


@dataclass(frozen=True)
class GeneNames:
    """`names[column, gene]`, from `var_names` and the `var` columns that identify genes; "" where there is none."""

    columns: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, var: pd.DataFrame, genes: np.ndarray | None = None) -> "GeneNames":
        """Take the text columns whose values are mostly distinct. Only the features marked as `genes` get names."""
        table = {_INDEX: pd.Series(var.index)}
        for name, values in var.items():
            is_text = values.dtype.kind in "OSUT" or "entrez" in str(name).lower()
            if is_text and values.nunique() > max(0.5 * values.count(), 0.1 * len(var), 1):
                table.setdefault(str(name), values)
        names = [[_text(name) for name in values.to_numpy(object, na_value="").tolist()] for values in table.values()]
        kept = np.ones(len(var), bool) if genes is None else genes
        return cls(np.array(list(table), object), np.where(kept, np.array(names, object), ""))

    @classmethod
    def listed(cls, title: str, names: Any) -> "GeneNames":
        """One column."""
        return cls(np.array([title], object), np.array([[_text(name) for name in names]], object))

    @property
    def count(self) -> int:
        """The number of genes."""
        return self.names.shape[1]

    @property
    def named_columns(self) -> list[tuple[str, np.ndarray]]:
        """The columns, less those of row numbers, which would match any two objects."""
        columns = zip(self.columns, self.names, strict=True)
        return [(title, row) for title, row in columns if "entrez" in title.lower() or not _are_row_numbers(row)]

    @property
    def shown(self) -> np.ndarray:
        """The names for messages."""
        return next((row for _, row in self.named_columns), self.names[0])

    @property
    def readable(self) -> np.ndarray:
        """Symbols, if any column has them: names that seldom end in a long number, as accessions do."""
        for _, row in self.named_columns:
            some = row[:: max(len(row) // 200, 1)]
            if np.mean([bool(name) and not (_ACCESSION.search(name) or name.isdigit()) for name in some]) > 0.5:
                return np.where(row == "", self.shown, row)
        return self.shown


@dataclass(frozen=True)
class GeneMatch:
    """The reference gene of each query gene (-1 for none), and which columns matched how many."""

    genes: np.ndarray
    routes: list[str]


def match_genes(query: GeneNames, reference: GeneNames) -> GeneMatch:
    """Match through the pair of columns that shares the most names, then try the other pairs on the rest.

    Exact names go first. Then genome prefixes are set aside, and then letter case, punctuation and Ensembl versions.
    Two objects without any names match only if their row numbers are the very same.
    """
    sides = query.named_columns, reference.named_columns
    is_same = query.count == reference.count and (query.names[0] == reference.names[0]).all()
    if is_same and (not any(sides) or not _are_row_numbers(query.names[0])):
        genes = np.where(query.names[0] == "", -1, np.arange(query.count))
        return GeneMatch(genes, [f"{query.columns[0]} -> {reference.columns[0]}: {np.count_nonzero(genes >= 0)}"])
    genes, routes = np.full(query.count, -1), []
    bare = [[(title, _unprefixed(row)) for title, row in side] for side in sides]
    is_prefixed = any(a[1] is not b[1] for both in zip(sides, bare, strict=True) for a, b in zip(*both, strict=True))
    for columns, spell, how in [
        (sides, _numbered, ""),
        *[(bare, _numbered, " (less a prefix)")] * is_prefixed,
        (bare, _loose, " (loosely)"),
    ]:
        if (genes >= 0).sum() == min(query.count, reference.count):
            break
        ours, theirs = ([(title, spell(row)) for title, row in side] for side in columns)
        pairs = [(f"{a} -> {b}", _look_up(names, known)) for a, names in ours for b, known in theirs]
        for route, found in sorted(pairs, key=lambda pair: -np.count_nonzero(pair[1] >= 0)):
            new = (genes < 0) & (found >= 0) & ~np.isin(found, genes)
            if new.any():
                genes[new] = found[new]
                routes.append(f"{route}{how}: {new.sum()}")
    if len(set(query.names[0])) == query.count:
        return GeneMatch(genes, routes)
    # A symbol that the query repeats and the reference has once is one gene split over columns.
    repeats = pd.Series(np.where(genes < 0, np.nan, genes)).groupby(query.names[0]).transform("first")
    return GeneMatch(np.where((genes < 0) & (query.names[0] != ""), repeats.fillna(-1), genes).astype(np.intp), routes)


def match_through(query: GeneNames, table: pd.Series, reference: GeneNames) -> GeneMatch:
    """Match by a `table` from the query's names to the reference's, and the other genes by their own names.

    Genes with one target are added up. A gene with several takes the first that the reference has.
    """
    table = table.explode().dropna()
    targets = match_genes(GeneNames.listed("gene_names", table), reference).genes if len(table) else np.empty(0, int)
    leads = pd.Series(targets, [_text(name) for name in table.index])[targets >= 0]
    leads = leads[~leads.index.duplicated()]
    rows = match_genes(query, GeneNames.listed("gene_names", leads.index)).genes if len(leads) else np.full(1, -1)
    if (rows < 0).all():
        raise ValueError(
            f"gene_names leads from none of the query's genes ({', '.join(query.shown[:3])}, ...) to one of the "
            f"reference's ({', '.join(reference.shown[:3])}, ...). Its keys must be the query's names."
        )
    rest = match_genes(GeneNames(query.columns, np.where(rows < 0, query.names, "")), reference)
    genes = np.where(rows < 0, rest.genes, leads.to_numpy()[rows])
    return GeneMatch(genes, [f"gene_names: {np.count_nonzero(rows >= 0)}", *rest.routes])


def _text(name: object) -> str:
    if isinstance(name, float) and name.is_integer():  # an id from a column with gaps
        return str(int(name))
    return name.decode() if isinstance(name, bytes) else str(name)


def _are_row_numbers(names: np.ndarray) -> bool:
    """From Python or R, perhaps after genes were dropped. Entrez ids are far sparser, or else in no order."""
    numbers = []
    for name in filter(None, names):
        if not (found := _ROW_NUMBER.fullmatch(name)):
            return False
        numbers.append(int(found[1]))
    return bool(numbers) and (max(numbers) <= 3 * len(names) or (max(numbers) < 70_000 and numbers == sorted(numbers)))


def _unprefixed(names: np.ndarray) -> np.ndarray:
    counts = Counter(found[0] for name in names if "_" in name and (found := _PREFIX.match(name)))
    for prefix in (prefix for prefix, count in counts.items() if count > max(_PREFIXED_SHARE * len(names), 1)):
        shorter = np.array([name.removeprefix(prefix) for name in names], object)
        names = names if _are_row_numbers(shorter) else shorter
    return names


def _numbered(names: np.ndarray) -> pd.Index:
    """Repeats become NAME-1, NAME-2, as `var_names_make_unique` has them."""
    index = pd.Index(names, dtype=object)
    if index.is_unique:
        return index
    repeats = pd.Series(names).groupby(names).cumcount()
    return pd.Index(
        [f"{name}-{n}" if n and name else name for name, n in zip(names, repeats, strict=True)], dtype=object
    )


def _loose(names: np.ndarray) -> pd.Index:
    """Upper case, with dashes for Seurat's underscores and R's dots.

    Ensembl's version, CELLxGENE's id suffix and the X that R puts before a digit come off.
    """
    upper = (name.strip().upper().replace("_", "-").replace(".", "-") for name in names)
    bare = (name.split("-")[0] if name.startswith("ENS") else name.split("-ENS")[0] for name in upper)
    return _numbered(np.array([name[name[:1] == "X" and name[1:2].isdigit() :] for name in bare], object))


def _look_up(names: pd.Index, known: pd.Index) -> np.ndarray:
    usable = np.flatnonzero(~known.duplicated() & (known != ""))
    return np.append(usable, -1)[known[usable].get_indexer(names)]
