"""`solve`: the core as a pure function, for `jit`, `vmap` and `grad`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Never

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.sharding import NamedSharding, PartitionSpec
from numpy.typing import DTypeLike

from glmjax import families
from glmjax.designs.kernels import Dense
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import Link
from glmjax.inputs.arrays import Layout
from glmjax.inputs.options import Options, Solver, check_exposure
from glmjax.penalties import Penalty
from glmjax.runtime.arrays import matmul
from glmjax.runtime.compilation import compiled
from glmjax.runtime.precision import is_traced
from glmjax.solver.conditioning import orthogonalise
from glmjax.solver.implicit import at_optimum, gate
from glmjax.solver.methods import Method
from glmjax.solver.objective import Objective, Term
from glmjax.solver.observations import Observations, RowArrays, observe, penalise, without_gaps
from glmjax.solver.search import search
from glmjax.solver.start import constant_predictor, default_start
from glmjax.solver.state import Limits
from glmjax.solver.status import Status
from glmjax.solver.valid_start import valid_start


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


class _Inputs(NamedTuple):
    """What the answer can be differentiated in."""

    X: Array
    rows: RowArrays
    likelihood: Likelihood
    penalty: Term


def solve(
    X: jax.typing.ArrayLike,
    y: jax.typing.ArrayLike,
    family: Family | str,
    *,
    link: str | Link | None = None,
    offset: jax.typing.ArrayLike | None = None,
    exposure: jax.typing.ArrayLike | None = None,
    weights: jax.typing.ArrayLike | None = None,
    freq_weights: jax.typing.ArrayLike | None = None,
    trials: jax.typing.ArrayLike | None = None,
    solver: Solver = "newton",
    penalty: Penalty | None = None,
    start_params: jax.typing.ArrayLike | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    dtype: DTypeLike | None = None,
    **unknown: Never,
) -> Solution:
    """Fit one model in pure JAX, in the caller's precision.

    Derivatives in X, y, the weights, the offset, bound shape parameters and a penalty's strength come from
    the optimality condition. Rows with a NaN are dropped, and other bad values give the status INVALID.
    A model without estimates has derivatives of zero.

    Args:
        X: An (n, p) array, used as given: no intercept is added, and no column is dropped.
        y: (n,) numbers. For the multinomial, (n, classes) counts or indicators.
        family: With every shape parameter bound.
        link: A name such as "log" or "probit", a `Link`, or "canonical". By default the family's own.
        offset: Added to the linear predictor.
        exposure: Multiplies the mean under a log link, or the hazard under cloglog. Its log is added to the offset.
        weights: Prior weights, as in R: a row's variance is divided by its weight.
        freq_weights: How many identical observations each row stands for.
        trials: The number of trials behind each count of successes.
        solver: "newton", "lbfgs" or an optax optimizer. Above 4,096 coefficients, L-BFGS stands in for Newton.
        penalty: Such as `ElasticNet(0.1)` or `Firth()`. As there is no intercept, it applies to every column.
        start_params: Coefficients to start from.
        max_iter: By default 100 for Newton, 2,000 for L-BFGS or Firth, and 10,000 for another optimizer.
        tol: Stop within this many standard errors of the optimum. By default 1e-8, or 1e-3 in float32.
        dtype: float32 or float64. By default that of X, as far as JAX's setting allows.
        **unknown: Any other keyword is an error, which names the nearest option.

    Returns:
        The `params`, `status` and `n_iter`. Aliased columns, which `fit` would drop, give the status BOUNDARY.

    Example:
        >>> X = np.array([[1.0, 0.0], [1.0, 1.0]])
        >>> slope = lambda y: solve(X, y, "poisson").params[1]
        >>> [round(float(value), 3) for value in jax.grad(slope)(jnp.array([2.0, 4.0]))]
        [-0.5, 0.25]
    """
    options = Options.of("gj.solve", locals(), unknown)
    family = families.resolve(family)
    if any(np.ndim(value) for value in family.params.values()):
        raise ValueError(f"solve takes one value of each shape parameter of {family.name}. Use jax.vmap for more.")
    precision = jnp.result_type(_numbers(X, "X"), float) if dtype is None else jnp.dtype(dtype)
    if jax.dtypes.canonicalize_dtype(precision) != precision:
        raise ValueError(f"solve follows JAX's precision, so {precision} needs jax.enable_x64. gj.fit does not.")
    design = _numbers(X, "X", precision)
    response = _numbers(y, "y", precision)
    if design.ndim != 2 or not design.size or response.shape[:1] != design.shape[:1]:
        raise ValueError(f"X must be (n, p) and y must have n rows, not shapes {design.shape} and {response.shape}.")
    n, width = design.shape

    def broadcast(name: str, values: Any, shape: tuple[int, ...]) -> Array:
        if isinstance(values, str) or np.shape(values) not in ((), shape):
            raise ValueError(f"{name} must be a number or an array of shape {shape}.")
        return jnp.broadcast_to(_numbers(values, name, precision), shape)

    t = family.read(response, None if trials is None else broadcast("trials", trials, (n,))).t
    rows = {
        name: broadcast(name, values, t.shape if name == "offset" else (n,)) for name, values in options.per_row.items()
    }
    mean = jnp.mean(lax.stop_gradient(t), axis=0, where=jnp.isfinite(t))
    likelihood = Likelihood.of(family.sized_for(t).prepared(mean), link)
    check_exposure(likelihood, rows)
    shape = (width, *t.shape[1:])
    columns = Layout((tuple(f"x{j}" for j in range(width)),), by_name=(False,), has_intercept=False)
    settings = replace(options, dtype=precision).settings(likelihood, columns, int(np.prod(shape)))
    if settings.needs_dispersion(likelihood):
        raise ValueError("Firth's penalty needs the dispersion, which gj.solve does not estimate. Use gj.fit.")

    def in_precision(leaf: Any) -> Array:
        return jnp.asarray(leaf, precision if jnp.result_type(leaf).kind == "f" else None)

    inputs = _Inputs(design, RowArrays(response, **rows), likelihood, jax.tree.map(in_precision, settings.term))
    start = None if start_params is None else broadcast("start_params", start_params, shape).ravel()
    run = partial(_solve, settings.method, np.asarray(settings.tol, precision), np.int32(settings.max_iter))
    return _with_automatic_sharding(run, inputs, start)


def _with_automatic_sharding(function: Callable[..., Solution], *arguments: Any) -> Solution:
    """Call `function` with the compiler in charge of any explicit mesh axes. Every device gets the answer."""
    arrays = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array)]
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(array).sharding.mesh for array in arrays)]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*arguments)
    replicated = NamedSharding(mesh, PartitionSpec())
    return jax.jit(jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=replicated))(*arguments)


def _numbers(values: Any, name: str, dtype: Any = None) -> Any:
    """A JAX array of `dtype`; or without one, any array that has the values' own."""
    if isinstance(values, jax.Array) or is_traced(values):
        return jnp.asarray(values, dtype)
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"solve takes dense arrays of numbers, but {name} holds {values.dtype}. Use gj.fit.")
    # A copy, because JAX remembers a NumPy array in the precision in which a program first captured it.
    return values if dtype is None else jnp.asarray(values.astype(dtype))


def _set_up(inputs: _Inputs, method: Method) -> tuple[Observations, Objective]:
    design, gaps = without_gaps(inputs.X)
    observations, penalty = penalise(observe(inputs.likelihood, design, inputs.rows, gaps), inputs.penalty)
    form = method.form(design.width * observations.mean.size)
    return observations, Objective(inputs.likelihood, None, penalty, form)


def _start(
    inputs: _Inputs, observations: Observations, objective: Objective, level: Array, given: Array | None
) -> Array:
    block = observations.block
    if not objective.form.is_matrix:
        return jnp.zeros(block.design.width * observations.mean.size, inputs.X.dtype) if given is None else given
    if given is None:
        given = default_start(block, inputs.likelihood, level, observations.mean, inputs.rows.has_offset)
    return valid_start(block, objective, observations.mean, given)[0]


def _with_design(observations: Observations, values: Array) -> Observations:
    return observations._replace(block=observations.block._replace(design=Dense(values)))


@compiled
def _solve(method: Method, tol: Array, max_iter: Array, inputs: _Inputs, start: Array | None) -> Solution:
    fixed, start = lax.stop_gradient((inputs, start))
    observations, objective = _set_up(fixed, method)
    limits = Limits(tol, max_iter, observations.frequency.sum(), watch_drift=not objective.penalty.keeps_finite)
    X = without_gaps(fixed.X)[0].values
    transform = None
    if objective.form.is_matrix and not objective.penalty.ties_columns:
        columns, transform = orthogonalise(X)
        observations = _with_design(observations, columns)
        if start is not None:
            start = solve_triangular(transform, start.reshape(len(transform), -1), unit_diagonal=True).ravel()
    level, _ = constant_predictor(fixed.likelihood, observations.mean)
    start = jnp.where(observations.valid, _start(fixed, observations, objective, level, start), jnp.nan)
    run = search(observations.block, objective, method, limits, start, level)
    status = jnp.where(observations.valid, run.status, Status.INVALID)
    usable = (status == Status.CONVERGED) | (status == Status.MAX_ITER)

    # Under vmap, a bad model's NaN must not reach the derivatives in what it shares with the others.
    gated = gate(usable, _without_nans(inputs, observations))
    differentiable, objective = _set_up(gated, method)
    if transform is not None:
        # The value is that of the orthogonal columns, and the derivative that of X T.
        change = without_gaps(gated.X)[0].values - X
        differentiable = _with_design(differentiable, columns + matmul(change, transform))
    params = differentiable.block.by_column(at_optimum(run.params, differentiable.block, objective))
    params = params if transform is None else matmul(transform, params)
    return Solution(jnp.where(usable, params, jnp.nan), status, run.n_iter)


def _without_nans(inputs: _Inputs, observations: Observations) -> _Inputs:
    """The same problem, in which the rows that were dropped for their values have no derivatives to spoil."""
    rows = inputs.rows
    t = inputs.likelihood.family.read(rows.y, rows.trials).t
    as_used = rows if rows.exposure is None else rows._replace(exposure=jnp.log(rows.exposure))
    is_sound = jnp.isfinite(jnp.column_stack([t, *as_used.given().values()])).all(1)
    # They borrow a used row's values, and get no weight.
    source = jnp.where(is_sound, jnp.arange(len(t)), jnp.argmax(observations.block.weights))
    rows = jax.tree.map(lambda values: values[source], rows)
    weights = jnp.where(is_sound, jnp.ones(len(t), t.dtype) if rows.weights is None else rows.weights, 0)
    return inputs._replace(rows=rows._replace(weights=weights))
