"""What happens when a family is first used: A is made safe, and its chart is drawn."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from glmjax.exponential.domain import Branch, Domain, Survey, default_anchor, read_domain, survey
from glmjax.exponential.facts import Facts, Function, arguments
from glmjax.exponential.tails import Tail, find_tail
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.precision import is_traced, on_host

if TYPE_CHECKING:
    from glmjax.exponential.family import Family

_COUNTS = 1024


def evaluate(family: "Family", eta: Array) -> Array:
    """Return the safe A at one eta, without regard to the walls."""
    shape = {name: jnp.asarray(family.bound[name], eta.dtype) for name in arguments(family.facts.log_partition)}
    return jnp.asarray(_safe(family.facts, family.dim)(eta, **shape), eta.dtype)


def prepare(family: "Family", mean: ArrayLike | None) -> "Family":
    """Return a bound family with its chart. Concrete input gives float64 NumPy leaves."""
    _safe(family.facts, family.dim)
    batched = any(np.ndim(value) for value in family.bound.values())
    if batched:
        values = (jnp if is_traced(family) else np).broadcast_arrays(*family.bound.values())
        family = replace(family, bound=dict(zip(family.bound, values, strict=True)))
    if is_traced(family, mean):
        return replace(family, domain=_charts(family, mean))
    family = jax.tree.map(_plain, family)
    plain_mean = None if mean is None else _plain(mean)
    if batched:
        with on_host():
            return replace(family, domain=jax.tree.map(_plain, _charts(family, plain_mean)))
    domain = _remembered_chart(family) if mean is None else _host_chart(family, plain_mean)
    if domain.tails is not None and isinstance(mean, jax.Array) and mean.dtype != np.float64:
        domain = _charts(family, mean)  # In the caller's precision, the formula runs out of digits sooner.
    return replace(family, domain=domain)


def _plain(leaf: Any) -> Any:
    return np.array(leaf, np.float64)[()]


@functools.lru_cache(maxsize=256)
def _safe(facts: Facts, dim: int | None) -> Function:
    if facts.stable:
        return facts.log_partition
    from glmjax.exponential.stabilise import make_safe

    example = facts.example_shape()
    shape = {name: example[name] for name in arguments(facts.log_partition)}
    return make_safe(facts.log_partition, dim, shape, principal=not _declares_branch(facts))


def _declares_branch(facts: Facts) -> bool:
    """Whether `domain` may name a branch other than the principal one. Those all lie between two poles."""
    if facts.domain is None or callable(facts.domain):
        return callable(facts.domain)
    return bool(np.isfinite(np.subtract(*facts.domain)).any())


def _survey(with_tails: bool, family: "Family", mean: Array | None) -> Survey:
    facts, log_partition = family.facts, functools.partial(evaluate, family)
    dtype = jnp.result_type(*family.bound.values(), float)

    def declared(fact: Any) -> Any:
        return family.apply(fact) if callable(fact) else fact

    def spread(value: Any) -> Array:
        return jnp.broadcast_to(jnp.asarray(value, dtype), () if family.dim is None else (family.dim,))

    walls: Any = None if facts.domain is None else tuple(map(spread, declared(facts.domain)))
    statistics = None
    if walls is not None and facts.stable:
        lower, upper = walls
        branch = Branch(lower, upper, default_anchor(lower, upper), spread(np.nan))
    else:
        from glmjax.exponential.stabilise import find_domain

        branch = find_domain(log_partition, family.dim, mean, walls)
        branch = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), branch)
        statistics = _statistics_of_counts(family, dtype)
    if with_tails and branch.lost is not None:
        likely = jnp.zeros(0, dtype) if statistics is None else statistics
        branch = _with_tails(log_partition, branch, likely, has_declared_walls=walls is not None)
    if facts.anchor is not None:
        branch = branch._replace(anchor=spread(declared(facts.anchor)))
    return survey(log_partition, branch, statistics)


def _statistics_of_counts(family: "Family", dtype: Any) -> Array | None:
    """Return a scalar T(y) for small whole y, one of which is the edge of the support if y is a count."""
    if family.is_vector or family.facts.statistic is None:
        return None
    # Computed at run time, like the data's: XLA rounds a log differently when it folds a constant.
    counts = jax.lax.optimization_barrier(jnp.arange(_COUNTS, dtype=dtype))
    try:
        return jax.vmap(family.statistic)(counts).reshape(_COUNTS)
    except (IndexError, TypeError, ValueError):  # T indexes the columns of its row.
        return None


def _with_tails(log_partition: Function, branch: Branch, statistics: Array, has_declared_walls: bool) -> Branch:
    """Continue A where its formula was lost. A wall that was found there is no wall."""
    both = jax.vmap(lambda end: find_tail(log_partition, branch.anchor, end, statistics))(branch.lost)
    below, above = (Tail(*(field[side] for field in both)) for side in (0, 1))
    branch = branch._replace(tails=(below, above))
    if has_declared_walls:
        return branch
    return branch._replace(
        lower=jnp.where(jnp.isnan(below.join), branch.lower, -np.inf),
        upper=jnp.where(jnp.isnan(above.join), branch.upper, np.inf),
    )


_survey_once = quick_jit(_survey, static=1)


def _host_chart(family: "Family", mean: Any) -> Domain:
    with on_host(), np.errstate(all="ignore"):
        found = jax.tree.map(_plain, _survey_once(False, family, mean))
        if found.branch.lost is not None and np.isfinite(found.branch.lost).any():
            found = jax.tree.map(_plain, _survey_once(True, family, mean))
        return read_domain(found, np)


@functools.lru_cache(maxsize=256)
def _remembered_chart(family: "Family") -> Domain:
    return _host_chart(family, None)


@jax.jit
def _charts(family: "Family", mean: Array | None) -> Domain:
    def one(family: "Family", mean: Array | None) -> Domain:
        return read_domain(_survey(True, family, mean))

    # Walls only decide where A is valid, so no derivative passes through them.
    family, mean = jax.lax.stop_gradient((family, mean))
    if not any(value.ndim for value in family.bound.values()):
        return one(family, mean)
    one_each = mean is not None and mean.ndim > family.is_vector
    return jax.vmap(one, (0, 0 if one_each else None))(family, mean)
