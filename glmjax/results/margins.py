"""The table of a fit's average marginal effects."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from glmjax.fitting.separating_directions import limit_along
from glmjax.inference.margins import average_effect
from glmjax.inference.prediction import NewRows
from glmjax.inference.tails import critical_value, two_sided
from glmjax.results.effects import effects
from glmjax.results.model import FittedModel
from glmjax.runtime.messages import listing, warn
from glmjax.runtime.sizes import MAX_HESSIAN


def average_effects(model: FittedModel, data: object, rows: NewRows, alpha: float) -> pd.DataFrame:
    """The table of effects over `rows`, which were read from `data`, or are the training rows without it."""
    critical = critical_value(alpha, model.df_test)
    if model.estimate.absorbed is not None:
        raise ValueError(
            "Marginal effects need the covariance of the absorbed effects, which is not formed. Compare the means of "
            f"predict on two copies of the data, or fit with dummies if there are at most {MAX_HESSIAN:,} coefficients."
        )
    if model.is_separated:
        remedy = "" if model.joint else ", or refit with penalty=gj.Firth() if the family and link allow it"
        columns = listing([name for name in model.separated if name != "Intercept"]) or "some terms"
        raise ValueError(f"A separated fit has no marginal effects. Merge or drop {columns}{remedy}.")
    if data is None and model.training.data.devices.spans_processes:
        raise ValueError("The training rows are in several processes. Pass rows to average over as `data`.")
    table = _effects_and_errors(model, data, rows)
    statistic = table["effect"] / table["se"]
    margin = critical * table["se"]
    return table.assign(
        statistic=statistic,
        p_value=two_sided(statistic, model.df_test),
        lower=table["effect"] - margin,
        upper=table["effect"] + margin,
    )


def _effects_and_errors(model: FittedModel, data: object, rows: NewRows) -> pd.DataFrame:
    component_axes = tuple(range(1, rows.offset.ndim))
    complete = np.flatnonzero(~np.isnan(rows.offset).any(axis=component_axes))
    if not len(complete):
        raise ValueError("There are no rows without a missing value to average over.")
    counts = model.training.data.frequency * model.training.data.trials if data is None else np.ones(len(complete))
    shares = counts / counts.sum()
    offset = rows.offset[complete]
    if model.estimate.separation is not None:  # whole predictors of a joint model, at the edge of their range
        offset = offset + limit_along(model.estimate.separation.direction[0])
    outputs = model.mean_names

    table: dict[Hashable, np.ndarray] = {}
    undefined = []
    for name, effect in effects(model, data, complete, rows.matrix.subset(complete)):
        keys: list[Hashable] = [name] if outputs is None else [(name, output) for output in outputs]
        if effect is None:
            averages = np.full((len(keys), 2), np.nan)
        else:
            averages = average_effect(
                effect, model.estimate, model.covariance_root, model.labels.classes, offset, shares
            )
        table.update(zip(keys, averages, strict=True))
        if np.isnan(averages[:, 0]).any():
            undefined.append(name)
    if undefined:
        warn(
            f"The effects of {listing(undefined)} are NaN: they depend on aliased columns, or the mean has no slope "
            "in them, as with a threshold or a date. Compare predictions at chosen values instead. For the effects of "
            "bins, put them in one C(...) term."
        )
    return pd.DataFrame(list(table.values()), pd.Index(list(table)), ["effect", "se"], dtype=float)
