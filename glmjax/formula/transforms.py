"""The functions that every formula may call: formulaic's, with factors left as labels, and `ns`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from glmjax.formula import formulaic_adapter
from glmjax.formula.splines import ns, with_range_check


@dataclass(frozen=True)
class CategoricalFactor:
    """Values marked as a factor. formulaic's own mark hides its arguments inside a dummy encoder."""

    data: Any
    contrasts: Any = None
    levels: list | None = None
    spans_intercept: bool = True
    keeps_empty_levels: bool = False


def C(
    data: Any, contrasts: Any = None, *, levels: Iterable | None = None, spans_intercept: bool = True
) -> CategoricalFactor:
    """Marks `data` as a factor, with the arguments of formulaic's `C`."""
    return CategoricalFactor(data, contrasts, None if levels is None else list(levels), spans_intercept)


def hashed(data: Any, levels: int, contrasts: Any = None, *, spans_intercept: bool = False) -> CategoricalFactor:
    """Hashes `data` into `levels` buckets, as formulaic's `hashed` does."""
    buckets = formulaic_adapter.unwrapped(TRANSFORMS["hashed"](data, levels))
    return CategoricalFactor(buckets, contrasts, list(range(levels)), spans_intercept, keeps_empty_levels=True)


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, _state: Any = None) -> Any:
    """formulaic's `poly`, which would scale up rounding noise into columns if `x` had too few values."""
    if raw:
        x = np.asarray(x, np.float64)  # powers of integers would wrap around
    elif not _state:
        count = len(pd.unique(np.asarray(x)))
        if degree >= count:
            raise ValueError(f"the degree must be less than the number of distinct values, which is {count}")
    return formulaic_adapter.call_stateful(TRANSFORMS["poly"], _state, x, degree, raw)


_BUILTINS = (abs, bool, dict, float, int, len, list, max, min, pow, range, round, set, sorted, str, sum, tuple)
_SPLINES = {
    "bs": with_range_check(TRANSFORMS["bs"], default="na"),
    **{name: with_range_check(TRANSFORMS[name], default="extend") for name in ("cc", "cr", "cs")},
    "ns": ns,
}
STANDARD: dict[str, Any] = (
    {f.__name__: f for f in _BUILTINS} | TRANSFORMS | _SPLINES | {"C": C, "hashed": hashed, "poly": poly}
)
