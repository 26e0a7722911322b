"""The terms after a formula's |, each with a dummy for every combination of its factors' levels that occurs."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmjax.designs.columns import Coded
from glmjax.formula.factors import codes_of
from glmjax.formula.products import FactorColumns, Part, Product
from glmjax.formula.transforms import CategoricalFactor


@dataclass(frozen=True, kw_only=True)
class Absorbed(Product):
    """One set of effects.

    Attributes:
        labels: The factors as the user wrote them.
        cells: The combinations, as ascending positions in the table of all, with the last factor varying fastest.
    """

    labels: tuple[str, ...]
    cells: np.ndarray

    @staticmethod
    def of(
        factors: Mapping[str, str], values: Mapping[str, CategoricalFactor], levels: Mapping[str, list]
    ) -> "Absorbed":
        """From the texts of the factors by label, and their values in rows among which every combination occurs."""
        parts = tuple(Part(text, len(levels[text]), True) for text in factors.values())
        if math.prod(part.size for part in parts) >= 2**63:
            raise ValueError(f"{':'.join(factors)} crosses too many levels. Make the combination a column of the data.")
        if len(parts) == 1:
            return Absorbed(parts, labels=tuple(factors), cells=np.arange(parts[0].size))
        codes = {text: codes_of(values[text].data, levels[text], text) for text in factors.values()}
        return Absorbed(parts, labels=tuple(factors), cells=np.sort(pd.unique(cell_keys(parts, codes))))

    @property
    def term(self) -> str:
        return ":".join(self.labels)

    @functools.cached_property
    def width(self) -> int:
        return len(self.cells)

    @property
    def indicators(self) -> int:
        return self.width

    def is_coded(self, all_dense: bool) -> bool:
        return True

    def coded(self, values: FactorColumns, start: int) -> Iterator[Coded]:
        """A row with a level or a combination that is not among the cells has no column."""
        keys = cell_keys(self.parts, values)
        is_full = self.width == math.prod(part.size for part in self.parts)
        positions = keys if is_full else pd.Index(self.cells).get_indexer(keys)
        yield Coded(np.where(positions < 0, -1, positions + start).astype(np.int32))

    def index(self, levels: Mapping[str, list]) -> pd.Index:
        """The cells, by their levels."""
        codes = np.unravel_index(self.cells, [part.size for part in self.parts])
        columns = [
            pd.Index(levels[part.factor], tupleize_cols=False)[at] for part, at in zip(self.parts, codes, strict=True)
        ]
        return (
            pd.MultiIndex.from_arrays(columns, names=self.labels) if len(columns) > 1 else columns[0].rename(self.term)
        )

    def column_names(self) -> list[str]:
        """Only messages and files have these, and a million labels would be slow to write out."""
        term = self.term
        return [f"|{term} {j}" for j in range(self.width)]


def cell_keys(parts: Sequence[Part], codes: FactorColumns) -> np.ndarray:
    """Each row's position in the table of all combinations, or -1 if one of its codes is."""
    keys = codes[parts[0].factor].astype(np.int64)
    for part in parts[1:]:
        own = codes[part.factor]
        keys = np.where((keys < 0) | (own < 0), -1, keys * part.size + own)
    return keys
