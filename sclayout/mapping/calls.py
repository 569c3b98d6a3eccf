"""One label for each cell, and the tables of what each sample holds."""

import re
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import pandas as pd

from sclayout.mapping.novel import Novel
from sclayout.mapping.steps import CellResults
from sclayout.reference.annotations import Annotation

UNKNOWN = "Unknown"
# A label is sure from this confidence.
SURE = 0.8


@dataclass(frozen=True)
class Calls:
    """Each cell's call as a code among `names`, and its confidence; each call's share of the atlas."""

    codes: np.ndarray
    confidence: np.ndarray
    names: list[str]
    atlas_shares: np.ndarray
    finest: list[str]
    novel_names: list[str]
    sure: np.ndarray

    @classmethod
    def of(cls, levels: list[Annotation], cells: CellResults, novelty: np.ndarray, novel: Novel) -> "Calls":
        """`levels` are the nested columns of cell types, finest first."""
        texts = [level.names for level in levels[:1]] + [_parent_names(level) for level in levels[1:]]
        taken = dict.fromkeys(name for text in texts for name in text)
        numbered = (f"Novel {number}" for number in count(1))
        novel_names = list(islice((name for name in numbered if name not in taken), len(novel.nearest)))
        names = pd.Index(list(taken | dict.fromkeys([*novel_names, UNKNOWN])), dtype=object)
        codes, shares = np.full(len(novelty), names.get_loc(UNKNOWN), np.int32), np.zeros(len(names))
        confidence, sure = np.zeros(len(novelty), np.float32), np.zeros(len(novelty), bool)
        for level, text in zip(levels, texts, strict=True):
            assert level.classes is not None
            places, own = names.get_indexer(text), cells.confidences[level.name] * (1 - novelty)
            confidence = np.where(sure, confidence, own)
            settled = ~sure & (own >= SURE)
            codes[settled], sure = places[cells.labels[level.name][settled]], sure | settled
            if level is levels[0]:  # the atlas's own cells are all sure, so none has a parent's call
                shares[places] = level.classes.sizes / len(level.classes.codes)
        grouped = novel.group >= 0
        codes[grouped], confidence[grouped] = names.get_indexer(novel_names)[novel.group[grouped]], novelty[grouped]
        return cls(codes, confidence, names.tolist(), shares, texts[0] if texts else [], novel_names, sure)

    @property
    def column(self) -> pd.Categorical:
        """The calls, with only the categories that occur."""
        return pd.Categorical.from_codes(self.codes, pd.Index(self.names)).remove_unused_categories()

    def types_table(self, batch: np.ndarray, batch_names: list[str]) -> pd.DataFrame:
        """A row for each batch, and each call that any has or that is one of the atlas's finest types."""
        shape = len(batch_names), len(self.names)
        slots = batch.astype(np.intp) * shape[1] + self.codes
        cells, sums = (np.bincount(slots, each, shape[0] * shape[1]).reshape(shape) for each in (None, self.confidence))
        listed = cells.any(axis=0) | (np.isin(self.names, self.finest) & (self.atlas_shares > 0))
        table = {
            "sample": text_column(np.repeat(batch_names, listed.sum())),
            "call": text_column(np.tile(np.array(self.names, object)[listed], shape[0])),
            "cells": cells[:, listed].ravel(),
            "share": (cells / cells.sum(axis=1, keepdims=True).clip(1))[:, listed].ravel(),
            "atlas_share": np.tile(self.atlas_shares[listed], shape[0]),
            "confidence": (sums / np.where(cells > 0, cells, np.nan))[:, listed].ravel(),
        }
        return pd.DataFrame(table)

    def novel_table(self, novel: Novel) -> pd.DataFrame:
        """A row for each novel group."""
        table = {
            "cells": np.bincount(novel.group + 1, None, len(self.novel_names) + 1)[1:],
            "nearest_type": text_column(np.array([*self.finest, ""], object)[novel.nearest]),
            "genes_up": text_column(novel.genes_up),
            "genes_down": text_column(novel.genes_down),
        }
        return pd.DataFrame(table).set_axis(pd.Index(self.novel_names, dtype=object))


def _parent_names(level: Annotation) -> list[str]:
    """A cluster's number, or True, means nothing without its column, and could pass for a finer cluster's."""
    return [f"{level.name} {name}" if re.fullmatch(r"[-\d.]+|True|False", name) else name for name in level.names]


def text_column(values: np.ndarray | list[str]) -> pd.Series:
    """Plain objects, which every release of anndata can store."""
    return pd.Series(np.array(values, object), dtype=object)
