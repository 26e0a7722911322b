"""`solve`: the core as a pure function, for `jit`, `vmap` and `grad`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Never

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag, solve_triangular
from jax.sharding import NamedSharding, PartitionSpec
from numpy.typing import DTypeLike

from glmjax.designs.kernels import Dense
from glmjax.exponential.family import Family
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import Link
from glmjax.inputs.arrays import Layout
from glmjax.inputs.options import Options, Solver, check_exposure
from glmjax.inputs.parameters import Request, split_designs
from glmjax.inputs.side_by_side import SideBySide
from glmjax.penalties import Penalty
from glmjax.runtime.arrays import matmul
from glmjax.runtime.compilation import compiled
from glmjax.runtime.precision import is_traced
from glmjax.solver.conditioning import orthogonalise
from glmjax.solver.implicit import at_optimum, gate
from glmjax.solver.joint_start import joint_start
from glmjax.solver.methods import Method
from glmjax.solver.objective import Objective, Term
from glmjax.solver.observations import Observations, RowArrays, observe, penalise, without_gaps
from glmjax.solver.search import search, search_jointly
from glmjax.solver.start import constant_predictor, default_start
from glmjax.solver.state import Limits, Run
from glmjax.solver.status import Status
from glmjax.solver.valid_start import valid_start


class Solution(NamedTuple):
    """What `solve` returns.

    Attributes:
        params: (p,), or (p, k) for a vector family. A model with several named predictors has a dict of them, in
            which a constant is one number on the scale of its link. NaN unless `status` is CONVERGED or MAX_ITER.
        status: A `Status` as an integer array.
        n_iter: The steps taken.
    """

    params: Any
    status: Array
    n_iter: Array


class _Inputs(NamedTuple):
    """What the answer can be differentiated in."""

    X: Array
    rows: RowArrays
    likelihood: Likelihood
    penalty: Term
    free: Array | None  # a joint model's flat coefficients


def solve(
    X: jax.typing.ArrayLike | Mapping[str, jax.typing.ArrayLike],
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
    start_params: jax.typing.ArrayLike | Mapping[str, jax.typing.ArrayLike] | None = None,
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
        X: An (n, p) array, used as given: no intercept is added, and no column is dropped. For several
            parameters, a dict of such arrays by name; a parameter without one is a constant.
        y: (n,) numbers. For the multinomial, (n, classes) counts or indicators.
        family: With its shape parameters bound, to numbers or to (n,) known values, unless they are predictors.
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
    listed, predicted = split_designs(X)
    request = Request.of(family, link, predicted)
    designs, response = _read_arrays([X] if listed is X else listed, y, dtype)
    precision = response.dtype
    likelihood, rows = _read_rows(request, response, options.per_row)

    parts = SideBySide.of(likelihood, predicted, designs) if isinstance(likelihood, JointLikelihood) else None
    design = designs[0] if parts is None else jnp.column_stack([*designs, jnp.ones(len(response), precision)])
    shape = likelihood.predictor_shape(design.shape[1])
    columns = Layout((tuple(f"x{j}" for j in range(shape[0])),), by_name=(False,), has_intercept=False)
    settings = replace(options, dtype=precision).settings(likelihood, columns, int(np.prod(shape)))
    if settings.needs_dispersion(likelihood):
        raise ValueError("Firth's penalty needs the dispersion, which gj.solve does not estimate. Use gj.fit.")

    def in_precision(leaf: Any) -> Array:
        return jnp.asarray(leaf, precision if jnp.result_type(leaf).kind == "f" else None)

    penalty_term = jax.tree.map(in_precision, settings.term)
    free = None if parts is None else jnp.asarray(parts.free.ravel())
    inputs = _Inputs(design, rows, likelihood, penalty_term, free)
    start = None
    if start_params is not None and parts is not None:
        start = parts.joined(start_params, precision)
    elif start_params is not None:
        start = _broadcast("start_params", start_params, shape, precision)
    widths = shape[:1] if parts is None else parts.widths
    run = partial(_solve, widths, settings.method, np.asarray(settings.tol, precision), np.int32(settings.max_iter))
    solution = _with_automatic_sharding(run, inputs, None if start is None else start.ravel())
    return solution if parts is None else solution._replace(params=parts.by_name(solution.params))


def _read_arrays(given: list, y: Any, dtype: DTypeLike | None) -> tuple[list[Array], Array]:
    """The designs and the response, in the precision of the fit."""
    precision = jnp.result_type(*(_numbers(X, "X") for X in given), float) if dtype is None else jnp.dtype(dtype)
    if jax.dtypes.canonicalize_dtype(precision) != precision:
        raise ValueError(f"solve follows JAX's precision, so {precision} needs jax.enable_x64. gj.fit does not.")
    designs = [_numbers(X, "X", precision) for X in given]
    response = _numbers(y, "y", precision)
    for X in designs:
        if X.ndim != 2 or not X.size or response.shape[:1] != X.shape[:1]:
            raise ValueError(f"X must be (n, p) and y must have n rows, not shapes {X.shape} and {response.shape}.")
    return designs, response


def _read_rows(request: Request, y: Array, per_row: Mapping[str, Any]) -> tuple[Likelihood, RowArrays]:
    def by_row(name: str, values: Any) -> Array:
        return _broadcast(name, values, y.shape[:1], y.dtype)

    known = {name: by_row(name, values) for name, values in request.known.items()}
    family = request.bound(known) if request.is_joint else request.family
    t = family.read(y, by_row("trials", per_row["trials"]) if "trials" in per_row else None).t
    rows = {name: by_row(name, values) for name, values in per_row.items() if name != "offset" or request.is_joint}
    if "offset" in per_row and not request.is_joint:
        rows["offset"] = _broadcast("offset", per_row["offset"], t.shape, y.dtype)
    mean = None if known else jnp.mean(lax.stop_gradient(t), axis=0, where=jnp.isfinite(t))
    likelihood = request.likelihood(family.sized_for(t).prepared(mean), known)
    check_exposure(likelihood, rows)
    return jax.tree.map(_unshared, likelihood), RowArrays(y, **rows, known=known or None)


def _broadcast(name: str, values: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    if isinstance(values, str) or np.shape(values) not in ((), shape):
        raise ValueError(f"{name} must be a number or an array of shape {shape}.")
    return jnp.broadcast_to(_numbers(values, name, dtype), shape)


def _with_automatic_sharding(function: Callable[..., Solution], *arguments: Any) -> Solution:
    """Call `function` with the compiler in charge of any explicit mesh axes. Every device gets the answer."""
    arrays = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array)]
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(array).sharding.mesh for array in arrays)]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*arguments)
    replicated = NamedSharding(mesh, PartitionSpec())
    return jax.jit(jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=replicated))(*arguments)


def _unshared(values: Any) -> Any:
    """A copy of a NumPy array, because JAX remembers one in the precision in which a program first captured it."""
    return values.copy() if isinstance(values, np.ndarray) else values


def _numbers(values: Any, name: str, dtype: Any = None) -> Any:
    """A JAX array of `dtype`; or without one, any array that has the values' own."""
    if isinstance(values, jax.Array) or is_traced(values):
        return jnp.asarray(values, dtype)
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"solve takes dense arrays of numbers, but {name} holds {values.dtype}. Use gj.fit.")
    return values if dtype is None else jnp.asarray(values.astype(dtype))  # `astype` copies: see `_unshared`


def _set_up(inputs: _Inputs, method: Method) -> tuple[Observations, Objective]:
    design, gaps = without_gaps(inputs.X)
    observations, penalty = penalise(observe(inputs.likelihood, design, inputs.rows, gaps), inputs.penalty)
    form = method.form(design.width * (inputs.likelihood.size or 1))
    return observations, Objective(inputs.likelihood, inputs.free, penalty, form)


def _search(
    inputs: _Inputs,
    observations: Observations,
    objective: Objective,
    method: Method,
    limits: Limits,
    given: Array | None,
) -> Run:
    """Minimise from the start that was `given`, or from the default. Rows that are not valid get no start."""
    block = observations.block
    likelihood = inputs.likelihood
    if isinstance(likelihood, JointLikelihood):
        default = jnp.where(observations.valid, joint_start(block, likelihood, observations.mean, inputs.free), jnp.nan)
        return search_jointly(block, objective, method, limits, default if given is None else given, default)
    level, _ = constant_predictor(likelihood, observations.mean)
    start = jnp.where(observations.valid, _start(inputs, observations, objective, level, given), jnp.nan)
    return search(block, objective, method, limits, start, level)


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


@partial(compiled, static=1)
def _solve(
    widths: tuple[int, ...], method: Method, tol: Array, max_iter: Array, inputs: _Inputs, start: Array | None
) -> Solution:
    fixed, start = lax.stop_gradient((inputs, start))
    observations, objective = _set_up(fixed, method)
    limits = Limits(tol, max_iter, observations.frequency.sum(), watch_drift=not objective.penalty.keeps_finite)
    X = without_gaps(fixed.X)[0].values
    transform = None
    if objective.form.is_matrix and not objective.penalty.ties_columns:
        # Each design is orthogonalised by itself, as a predictor may use only its own.
        parts = [orthogonalise(part) for part in jnp.split(X, np.cumsum(widths[:-1], dtype=int), axis=1)]
        columns = jnp.hstack([part[0] for part in parts])
        transform = block_diag(*(part[1] for part in parts))
        observations = _with_design(observations, columns)
        if start is not None:
            start = solve_triangular(transform, start.reshape(len(transform), -1), unit_diagonal=True).ravel()
    run = _search(fixed, observations, objective, method, limits, start)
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
