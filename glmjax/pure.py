"""`solve`: the core as a pure function, for `jit`, `vmap` and `grad`."""

from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax import families
from glmjax.core.conjugate import in_support
from glmjax.core.design import Dense
from glmjax.core.family import Family
from glmjax.core.implicit import minimise
from glmjax.core.loop import Limits
from glmjax.core.model import Model
from glmjax.core.objective import Block, Objective
from glmjax.core.start import constant_predictor, project
from glmjax.core.statistics import statistics
from glmjax.core.status import Status
from glmjax.fitting.data import MAX_HESSIAN
from glmjax.inputs.options import Options, given_options, read_settings
from glmjax.inputs.study import total_offset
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
    the optimality condition. Values are not checked on the host: bad ones give the status INVALID.

    Args:
        X: An (n, p) array, used as given: no intercept is added, and no column is dropped or rescaled.
        y: (n,) numbers. For the multinomial, (n, classes) counts or indicators, the baseline first.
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

    def per_row(name: str, shape: tuple[int, ...]) -> Array | None:
        if name not in given:
            return None
        if isinstance(given[name], str) or np.shape(given[name]) not in ((), shape):
            raise ValueError(f"{name} must be a number or an array of shape {shape}.")
        return jnp.broadcast_to(jnp.asarray(given[name], dtype), shape)

    family, _, t, weights = statistics(family, y, per_row("trials", X.shape[:1]))
    factors = [per_row(name, X.shape[:1]) for name in ("weights", "freq_weights")]
    valid = weights >= 0
    for factor in (factor for factor in factors if factor is not None):
        weights, valid = weights * factor, valid & (factor >= 0)
    mean = jax.lax.stop_gradient(
        (jnp.where(weights > 0, t.T * weights, 0).sum(-1) / weights.sum()).astype(dtype)
    )
    model = Model.of(family.prepared(mean), given.get("link"))
    shifts = {name: per_row(name, t.shape) for name in ("offset", "exposure") if name in given}
    offset = jnp.broadcast_to(jnp.asarray(total_offset(model, shifts), dtype), t.shape)
    if t.ndim == 1 and shifts:
        weights = jnp.where((offset == -jnp.inf) & (t == model.limits()[0]), 0, weights)
    # A row of weight zero may hold anything, which must reach neither the answer nor its derivatives.
    possible = jax.vmap(in_support, (None, 0))(model.family, t)
    idle = (weights == 0) & ~(possible & jnp.isfinite(X.sum(1) + offset.reshape(len(X), -1).sum(1)))
    level, ordinary = jax.lax.stop_gradient(constant_predictor(model, mean))
    X = jnp.where(idle[:, None], 0, X)
    t, offset = (
        jnp.where(idle, jnp.reshape(a, (*a.shape, 1)), b.T).T for a, b in ((ordinary, t), (level, offset))
    )
    weights = jnp.where(valid & (possible | idle), weights, jnp.nan)

    shape = (X.shape[1], *t.shape[1:])
    settings = read_settings(given | {"dtype": dtype}, model, int(np.prod(shape)))
    block = Block(Dense(X), t, weights, offset)
    objective = _objective(model, settings.penalty, block, shape)
    if "start_params" in given:
        if np.shape(given["start_params"]) != shape:
            raise ValueError(f"start_params must have shape {shape}, not {np.shape(given['start_params'])}.")
        start = jnp.asarray(given["start_params"], dtype).ravel()
    else:
        start = project(*jax.lax.stop_gradient((block.design, level - offset)))
    start = jnp.where(jnp.isnan(weights.sum()), jnp.nan, start)
    limits = Limits(
        dtype.type(settings.tol),
        settings.max_iter,
        (weights > 0).sum().astype(dtype),
        objective.firth is None,
    )
    params, status, n_iter = minimise(block, objective, settings.method, limits, start)
    usable = (status == Status.CONVERGED) | (status == Status.MAX_ITER)
    return Solution(jnp.where(usable, params, jnp.nan).reshape(shape), status, n_iter)


def _objective(
    model: Model, penalty: ElasticNet | Firth | None, block: Block, shape: tuple[int, ...]
) -> Objective:
    X, total = block.design.values, block.weights.sum()
    wide = int(np.prod(shape)) > MAX_HESSIAN
    if isinstance(penalty, Firth):
        if model.family.dispersion:
            raise ValueError("Firth's penalty needs an estimate of the dispersion, which only gj.fit makes.")
        return Objective(model, firth=jnp.ones((), X.dtype))
    if penalty is None:
        return Objective(model, diagonal=wide)
    factors = penalty.column_factors([f"x{j}" for j in range(shape[0])], False, {}).astype(X.dtype)
    scales = jnp.ones(shape[0], X.dtype)
    if penalty.standardize:
        variances = block.weights @ (X - block.weights @ X / total) ** 2 / total
        scales = jnp.sqrt(jnp.where((X != X[:1]).any(0), variances, 1))

    def spread(share: float, power: int) -> Array:
        strength = jnp.asarray(penalty.strength, X.dtype) * share * total
        return jnp.repeat(strength * factors * scales**power, int(np.prod(shape[1:])))

    lasso = spread(penalty.l1_ratio, 1) if penalty.l1_ratio else None
    return Objective(
        model, ridge=spread(1 - penalty.l1_ratio, 2), lasso=lasso, diagonal=wide and lasso is None
    )
