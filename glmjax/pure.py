"""`solve`: the core as a pure function, for `jit`, `vmap` and `grad`."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax import families
from glmjax.core.directions import Method
from glmjax.core.family import Family
from glmjax.core.implicit import minimise
from glmjax.core.loop import Limits
from glmjax.core.model import Model
from glmjax.core.objective import Objective
from glmjax.core.observations import elastic_net, observe, statistics, without_gaps
from glmjax.core.status import Status
from glmjax.fitting.data import MAX_HESSIAN
from glmjax.inputs.options import (
    Options,
    check_exposure,
    given_options,
    read_settings,
    refuse_firth_dispersion,
)
from glmjax.inputs.sources import per_row_options
from glmjax.penalties import ElasticNet, Firth


class Solution(NamedTuple):
    """What `solve` returns.

    Attributes:
        params: (p,), or (p, k) for a vector family. NaN unless `status` is CONVERGED or MAX_ITER.
        status: A `Status` as an integer array.
        n_iter: The steps taken.
    """

    params: Array
    status: Array
    n_iter: Array


def solve(X: Any, y: Any, family: Family | str, **options: Unpack[Options]) -> Solution:
    """Fit one model in pure JAX, in the caller's precision.

    Derivatives in X, y, the weights, the offset, bound shape parameters and a penalty's strength come from
    the optimality condition. Rows with a NaN are dropped, and other bad values give the status INVALID.

    Args:
        X: An (n, p) array, used as given: no intercept is added, and no column is dropped or rescaled.
        y: (n,) numbers. For the multinomial, (n, classes) counts or indicators.
        family: With every shape parameter bound.
        **options: Those of `fit`, but for `cov_type`, `groups`, `mesh` and `progress`. An elastic net
            penalises every column unless its `factors`, one for each column, say otherwise.
    """
    given = given_options("gj.solve", options, refused=("cov_type", "groups", "mesh", "progress"))
    X, family = jnp.asarray(X), families.resolve(family)
    dtype = jnp.dtype(given.get("dtype", jnp.result_type(X, float)))
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(f"solve follows JAX's precision, so {dtype} needs jax.enable_x64. gj.fit does not.")
    X, y = X.astype(dtype), jnp.asarray(y, dtype)
    if X.ndim != 2 or y.shape[:1] != X.shape[:1]:
        raise ValueError(f"X must be (n, p) and y must have n rows, not shapes {X.shape} and {y.shape}.")

    def array(name: str, shape: tuple[int, ...]) -> Array:
        if isinstance(given[name], str) or np.shape(given[name]) not in ((), shape):
            raise ValueError(f"{name} must be a number or an array of shape {shape}.")
        return jnp.broadcast_to(jnp.asarray(given[name], dtype), shape)

    family, _, t, _ = statistics(family, y, array("trials", X.shape[:1]) if "trials" in given else None)
    rows = {name: array(name, t.shape if name == "offset" else X.shape[:1]) for name in per_row_options(given)}
    model = Model.of(family.prepared(jnp.nanmean(jnp.where(jnp.isinf(t), jnp.nan, t), axis=0)), given.get("link"))
    check_exposure(model, rows)
    shape = (X.shape[1], *t.shape[1:])
    settings = read_settings(given | {"dtype": dtype}, model, int(np.prod(shape)))
    refuse_firth_dispersion("gj.solve", model, settings)

    numbers = {"tol": dtype.type(settings.tol), "max_iter": settings.max_iter}
    if "start_params" in given:
        numbers["start"] = array("start_params", shape).ravel()
    penalty: Any = settings.penalty
    if isinstance(penalty, ElasticNet):
        numbers["strength"] = jnp.asarray(penalty.strength, dtype)
        numbers["factors"] = penalty.column_factors([f"x{j}" for j in range(shape[0])], False, {}).astype(dtype)
        penalty = (penalty.l1_ratio, penalty.standardize)
    return _solve(X, y, rows, model, numbers, settings.method, penalty)


@partial(jax.jit, static_argnames="penalty")
def _solve(
    X: Array,
    y: Array,
    rows: dict[str, Array],
    model: Model,
    numbers: Mapping[str, Any],
    method: Method,
    penalty: Any,
) -> Solution:
    design, complete = without_gaps(X)
    seen = observe(model, design, y, rows, complete)
    shape, ridge, lasso = (X.shape[1], *seen.mean.shape), None, None
    if isinstance(penalty, tuple):
        ridge, lasso = elastic_net(seen.block, numbers["strength"], penalty[0], numbers["factors"], penalty[1])
    firth = jnp.ones((), X.dtype) if isinstance(penalty, Firth) else None
    objective = Objective(model, None, ridge, lasso, firth, lasso is None and int(np.prod(shape)) > MAX_HESSIAN)
    start = (
        numbers["start"]
        if "start" in numbers
        else jnp.zeros(np.prod(shape), X.dtype)
        if objective.diagonal
        else seen.start(model, bool(rows.keys() & {"offset", "exposure"}))
    )
    limits = Limits(numbers["tol"], numbers["max_iter"], seen.frequency.sum(), firth is None)
    params, status, n_iter = minimise(seen.block, objective, method, limits, jnp.where(seen.valid, start, jnp.nan))
    status = jnp.where(seen.valid, status, Status.INVALID)
    usable = (status == Status.CONVERGED) | (status == Status.MAX_ITER)
    return Solution(jnp.where(usable, params, jnp.nan).reshape(shape), status, n_iter)
