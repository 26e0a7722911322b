"""The functions that every formula may call: formulaic's, with factors left as labels, and `ns`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from glmjax.formula.splines import ns, with_range_check


@dataclass(frozen=True)
class Marked:
    """Values marked as a factor. formulaic's own mark hides its arguments inside a dummy encoder."""

    data: Any
    contrasts: Any = None
    levels: list | None = None
    spans_intercept: bool = True
    keeps_empty_levels: bool = False


def C(data: Any, contrasts: Any = None, *, levels: Iterable | None = None, spans_intercept: bool = True) -> Marked:
    """Marks `data` as a factor, with the arguments of formulaic's `C`."""
    return Marked(data, contrasts, None if levels is None else list(levels), spans_intercept)


def hashed(data: Any, levels: int, contrasts: Any = None, *, spans_intercept: bool = False) -> Marked:
    """Hashes `data` into `levels` buckets, as formulaic's `hashed` does."""
    buckets = TRANSFORMS["hashed"](data, levels).__wrapped__
    return Marked(buckets, contrasts, list(range(levels)), spans_intercept, keeps_empty_levels=True)


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, _state: Any = None) -> Any:
    """formulaic's `poly`, which would scale up rounding noise into columns if `x` had too few values."""
    if not raw and not _state and degree >= (count := len(pd.unique(np.asarray(x)))):
        raise ValueError(f"the degree must be less than the number of distinct values, which is {count}")
    return TRANSFORMS["poly"](x, degree, raw, _state=_state)


_BUILTINS = (abs, bool, dict, float, int, len, list, max, min, pow, range, round, set, sorted, str, sum, tuple)
_SPLINES = {
    "bs": with_range_check(TRANSFORMS["bs"], default="na"),
    **{name: with_range_check(TRANSFORMS[name], default="extend") for name in ("cc", "cr", "cs")},
    "ns": ns,
}
STANDARD: dict[str, Any] = (
    {f.__name__: f for f in _BUILTINS} | TRANSFORMS | _SPLINES | {"C": C, "hashed": hashed, "poly": poly}
)
