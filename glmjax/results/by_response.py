"""Finding one response's result among many, by its label or its position."""

from collections.abc import Hashable, Iterator, Sequence
from numbers import Integral
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from glmjax.fitting.errors import Unfittable
from glmjax.runtime.messages import listing

Result = TypeVar("Result")


def position_of(index: pd.Index, key: Hashable) -> int:
    """Integers are positions, unless the models were given integers as labels."""
    m = len(index)
    has_integer_labels = index.dtype.kind in "iu" and not index.equals(pd.RangeIndex(m))
    if isinstance(key, Integral) and not isinstance(key, bool) and not has_integer_labels:
        if not -m <= int(key) < m:
            raise IndexError(f"There is no model at position {key}: the batch has {m:,}.")
        return int(key) % m
    if not isinstance(key, Hashable) or isinstance(key, slice | bool) or key not in index:
        raise KeyError(f"No model is labelled {key!r}. Give one label, such as {index[:1].tolist()[0]!r}.")
    position = index.get_loc(key)
    if not isinstance(position, Integral):
        positions = np.arange(m)[position].tolist()
        raise KeyError(f"The models at the positions {listing(positions)} are all labelled {key!r}. Give a position.")
    return int(position)


class ByResponse(Generic[Result]):
    """A result for each response, or the reason that it has none.

    Attributes:
        responses: Their labels.
        valid: By response, whether it has a result.
    """

    def __init__(self, responses: pd.Index, results: Sequence[Result | Unfittable]) -> None:
        self.responses = responses
        self.valid = pd.Series([not isinstance(each, Unfittable) for each in results], responses)
        self._results = results

    def __len__(self) -> int:
        return len(self.responses)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} responses, {self.valid.sum():,} valid>"

    def __getitem__(self, key: Hashable) -> Result:
        """One response's result, by its label or its position."""
        return self._at(position_of(self.responses, key))

    def __iter__(self) -> Iterator[Result]:
        return map(self._at, range(len(self)))

    def _at(self, position: int) -> Result:
        result = self._results[position]
        if isinstance(result, Unfittable):
            raise ValueError(f"The response {str(self.responses[position])!r} has no fit. {result}")
        return result

    def _each_valid(self) -> Iterator[tuple[int, Result]]:
        return ((position, each) for position, each in enumerate(self._results) if not isinstance(each, Unfittable))
