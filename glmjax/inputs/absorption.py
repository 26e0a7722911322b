"""Which factors of a formula are absorbed: those after its |, or else the largest, if it is too wide for a Hessian."""

import math

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.inputs.arrays import Layout
from glmjax.inputs.options import Options
from glmjax.inputs.sources import DesignLayout
from glmjax.runtime import sizes

AS_ORDINARY_TERMS = "Write the terms after the | as ordinary ones, each as C(name)."


def refuse_absorbed(layout: DesignLayout, caller: str) -> None:
    if layout.absorbed:
        raise ValueError(f"{caller} cannot absorb effects. {AS_ORDINARY_TERMS}")


def _obstacle(likelihood: Likelihood, options: Options) -> str | None:
    """What keeps this fit from absorbing any effects."""
    obstacles = {
        "a family with several linear predictors": likelihood.is_vector,
        "a penalty": options.penalty is not None and not options.penalty.is_zero,
        'a solver other than "newton"': not (isinstance(options.solver, str) and options.solver == "newton"),
        "float32": options.precision != np.float64,
        "a mesh": options.mesh is not None,
    }
    return next((name for name, holds in obstacles.items() if holds), None)


def absorbed_columns(layout: DesignLayout, n: int, likelihood: Likelihood, options: Options) -> tuple[np.ndarray, ...]:
    """`Data.absorbed` for a fit of `n` rows: for each absorbed term its levels' columns, with -1 for a baseline."""
    if isinstance(layout, Layout) or not (layout.absorbed or len(layout.names) > sizes.MAX_HESSIAN):
        return ()
    if obstacle := _obstacle(likelihood, options):
        refuse_absorbed(layout, f"A fit with {obstacle}")
        return ()
    sets = []
    for product, columns in zip(layout.products, layout.product_columns, strict=True):
        if product.parts and product.width and product.scale == 1 and all(part.is_indicators for part in product.parts):
            has_baseline = any(part.without is not None for part in product.parts)
            sets.append(np.r_[np.full(int(has_baseline), -1), np.arange(columns.start, columns.stop)])
    if layout.absorbed:
        if (slopes := len(layout.ordinary_columns) - 1) > sizes.MAX_HESSIAN:
            raise ValueError(
                f"The terms before the | have {slopes:,} columns, and the limit is {sizes.MAX_HESSIAN:,}. "
                "Move large factors after it."
            )
        return tuple(sets[-len(layout.absorbed) :])

    # With no |, absorb the largest factors until the other columns are few enough to hold as a dense matrix.
    most_held = math.floor(sizes.ORDINARY_SLOPE_CELLS / n)
    left = len(layout.names) - layout.has_intercept
    chosen: list[np.ndarray] = []
    for columns in sorted(sets, key=len, reverse=True):
        if chosen and (left <= min(sizes.ORDINARY_SLOPES, most_held) or len(columns) <= left / len(sets)):
            break
        chosen.append(columns)
        left -= int((columns >= 0).sum())
    return tuple(chosen) if left <= min(sizes.MAX_HESSIAN, most_held) else ()
