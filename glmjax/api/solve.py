"""`solve`: the core as a pure function, for `jit`, `vmap` and `grad`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.sharding import NamedSharding, PartitionSpec

from glmjax import families
from glmjax.designs.kernels import Dense
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import MAX_HESSIAN
from glmjax.inputs.options import Options, check_exposure, given_options, read_settings, refuse_firth_dispersion
from glmjax.inputs.sources import per_row_options
from glmjax.penalties import ElasticNet, Firth
from glmjax.runtime.precision import is_traced
from glmjax.solver.conditioning import orthogonalise
from glmjax.solver.directions import Method
from glmjax.solver.implicit import at_optimum, gate
from glmjax.solver.linalg import matmul
from glmjax.solver.objective import Objective
from glmjax.solver.observations import Observations, elastic_net, observe, statistics, without_gaps
from glmjax.solver.search import search
from glmjax.solver.state import Limits
from glmjax.solver.status import Status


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
    y: Array
    rows: dict[str, Array]
    likelihood: Likelihood
    strength: Array | None
    factors: Array | None


@dataclass(frozen=True)
class _Penalty:
    """The part of a penalty that changes the compiled program."""

    l1_ratio: float | None = None
    standardize: bool = False
    firth: bool = False


def solve(X: Any, y: Any, family: Family | str, **options: Unpack[Options]) -> Solution:
    """Fit one model in pure JAX, in the caller's precision.

    Derivatives in X, y, the weights, the offset, bound shape parameters and a penalty's strength come from
    the optimality condition. Rows with a NaN are dropped, and other bad values give the status INVALID.
    A model without estimates has derivatives of zero.

    Args:
        X: An (n, p) array, used as given: no intercept is added, and no column is dropped or rescaled.
        y: (n,) numbers. For the multinomial, (n, classes) counts or indicators.
        family: With every shape parameter bound.
        **options: Those of `fit`, but for `cov_type`, `groups`, `mesh` and `progress`. An elastic net
            penalises every column unless its `factors`, one for each column, say otherwise.
    """
    given = given_options("gj.solve", options, refused=("cov_type", "groups", "mesh", "progress"))
    family = families.resolve(family)
    if any(np.ndim(value) for value in family.params.values()):
        raise ValueError(f"solve takes one value of each shape parameter of {family.name}. Use jax.vmap for more.")
    dtype = jnp.dtype(given["dtype"]) if "dtype" in given else jnp.result_type(_numbers(X, "X"), float)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(f"solve follows JAX's precision, so {dtype} needs jax.enable_x64. gj.fit does not.")
    X, y = _numbers(X, "X", dtype), _numbers(y, "y", dtype)
    if X.ndim != 2 or not X.size or y.shape[:1] != X.shape[:1]:
        raise ValueError(f"X must be (n, p) and y must have n rows, not shapes {X.shape} and {y.shape}.")

    def option(name: str, shape: tuple[int, ...]) -> Array:
        if isinstance(given[name], str) or np.shape(given[name]) not in ((), shape):
            raise ValueError(f"{name} must be a number or an array of shape {shape}.")
        return jnp.broadcast_to(_numbers(given[name], name, dtype), shape)

    family, _, t, _ = statistics(family, y, option("trials", X.shape[:1]) if "trials" in given else None)
    rows = {name: option(name, t.shape if name == "offset" else X.shape[:1]) for name in per_row_options(given)}
    mean = jnp.mean(lax.stop_gradient(t), axis=0, where=jnp.isfinite(t))
    likelihood = Likelihood.of(family.prepared(mean), given.get("link"))
    check_exposure(likelihood, rows)
    shape = (X.shape[1], *t.shape[1:])
    settings = read_settings(given | {"dtype": dtype}, likelihood, int(np.prod(shape)))
    refuse_firth_dispersion("gj.solve", likelihood, settings)

    inputs, penalty = _Inputs(X, y, rows, likelihood, None, None), _Penalty(firth=isinstance(settings.penalty, Firth))
    if isinstance(net := settings.penalty, ElasticNet):
        factors = net.column_factors([f"x{j}" for j in range(shape[0])], False, {})
        inputs = inputs._replace(strength=jnp.asarray(net.strength, dtype), factors=jnp.asarray(factors, dtype))
        penalty = _Penalty(net.l1_ratio, net.standardize)
    start = option("start_params", shape).ravel() if "start_params" in given else None
    run = partial(_solve, tol=dtype.type(settings.tol), max_iter=np.int32(settings.max_iter), penalty=penalty)
    return _with_automatic_sharding(partial(run, method=settings.method), inputs, start)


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


def _set_up(inputs: _Inputs, penalty: _Penalty) -> tuple[Observations, Objective]:
    design, gaps = without_gaps(inputs.X)
    seen, ridge, lasso = observe(inputs.likelihood, design, inputs.y, inputs.rows, gaps), None, None
    if penalty.l1_ratio is not None and inputs.strength is not None and inputs.factors is not None:
        ridge, lasso = elastic_net(seen.block, inputs.strength, penalty.l1_ratio, inputs.factors, penalty.standardize)
        seen = seen._replace(valid=seen.valid & (inputs.strength >= 0))
    firth = jnp.ones((), inputs.X.dtype) if penalty.firth else None
    wide = lasso is None and design.width * seen.mean.size > MAX_HESSIAN
    return seen, Objective(inputs.likelihood, None, ridge, lasso, firth, wide)


def _start(inputs: _Inputs, seen: Observations, objective: Objective, given: Array | None) -> Array:
    if objective.diagonal:
        return jnp.zeros(inputs.X.shape[1] * seen.mean.size, inputs.X.dtype) if given is None else given
    has_offset = "offset" in inputs.rows or "exposure" in inputs.rows
    return seen.repair(inputs.likelihood, seen.start(inputs.likelihood, has_offset) if given is None else given)


@partial(jax.jit, static_argnames="penalty")
def _solve(
    inputs: _Inputs, start: Array | None, tol: Any, max_iter: Any, method: Method, penalty: _Penalty
) -> Solution:
    fixed, start = lax.stop_gradient((inputs, start))
    seen, objective = _set_up(fixed, penalty)
    limits = Limits(tol, max_iter, seen.frequency.sum(), watch_drift=not penalty.firth)
    X, transform = seen.block.design.values, None
    if objective.ridge is None and not objective.diagonal:  # an elastic net ties each coefficient to its column
        columns, transform = orthogonalise(X)
        seen = seen._replace(block=seen.block._replace(design=Dense(columns)))
        if start is not None:
            start = solve_triangular(transform, start.reshape(len(transform), -1), unit_diagonal=True).ravel()
    start = jnp.where(seen.valid, _start(fixed, seen, objective, start), jnp.nan)
    found = search(seen.block, objective, method, limits, start, seen.level)
    status = jnp.where(seen.valid, found.status, Status.INVALID)
    usable = (status == Status.CONVERGED) | (status == Status.MAX_ITER)

    # Under vmap, a bad model's NaN must not reach the derivatives in what it shares with the others.
    live, objective = _set_up(gate(usable, _without_nans(inputs, seen)), penalty)
    block = live.block
    if transform is not None:
        # The value is that of the orthogonal columns, and the derivative that of X T.
        block = block._replace(design=Dense(columns + matmul(block.design.values - X, transform)))
    params = at_optimum(found.params, block, objective).reshape(-1, *seen.mean.shape)
    params = params if transform is None else matmul(transform, params)
    return Solution(jnp.where(usable, params, jnp.nan), status, found.n_iter)


def _without_nans(inputs: _Inputs, seen: Observations) -> _Inputs:
    """The same problem, in which the rows that were dropped for their values have no derivatives to spoil."""
    response = statistics(inputs.likelihood.family, inputs.y, inputs.rows.get("trials"))
    logs = [jnp.log(values) if name == "exposure" else values for name, values in inputs.rows.items()]
    sound = jnp.isfinite(jnp.column_stack([inputs.y, response.t, *logs])).all(1)
    # They borrow a used row's values, and get no weight.
    source = jnp.where(sound, jnp.arange(len(sound)), jnp.argmax(seen.block.weights))
    y, rows = jax.tree.map(lambda values: values[source], (inputs.y, inputs.rows))
    weights = jnp.where(sound, rows.get("weights", jnp.ones(len(y), y.dtype)), 0)
    return inputs._replace(y=y, rows=rows | {"weights": weights})
