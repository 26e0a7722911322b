"""What happens when a family is first used: A is rewritten to be stable, and its domain is found."""

import functools
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from glmjax.exponential.definition import Definition
from glmjax.exponential.domain import Branch, Domain, Samples, between, read_domain, sample_towards_bounds
from glmjax.exponential.facts import Facts
from glmjax.exponential.signatures import Function, arguments
from glmjax.exponential.tails import Tail, find_tail
from glmjax.runtime.caches import Cache
from glmjax.runtime.compilation import compiled, quick_jit
from glmjax.runtime.precision import is_traced, on_host

AnyFamily = TypeVar("AnyFamily", bound=Definition)

_COUNTS = 1024  # Whole responses whose statistics are candidates for an edge of the support.
_rewritten: Cache[Function] = Cache(256)
_domains: Cache[Domain] = Cache(256)


def unconfined_log_partition(family: Definition, eta: Array) -> Array:
    """Return the stable A at one eta, without regard to the domain."""
    shape = {name: jnp.asarray(family.bound[name], eta.dtype) for name in arguments(family.facts.log_partition)}
    return jnp.asarray(_stable_log_partition(family)(eta, **shape), eta.dtype)


def prepare(family: AnyFamily, mean: ArrayLike | None) -> tuple[AnyFamily, Domain]:
    """Return a family with shape values of one length, and its domain. Concrete input gives float64 NumPy leaves."""
    _stable_log_partition(family)  # An A that cannot be traced is refused here, with a short traceback.
    is_batch = any(np.ndim(value) for value in family.bound.values())
    if is_batch:
        values = (jnp if is_traced(family) else np).broadcast_arrays(*family.bound.values())
        family = replace(family, bound=dict(zip(family.bound, values, strict=True)))
    if is_traced(family, mean):
        return family, _traceable_domain(family, mean)
    family = _in_float64(family)
    host_mean = None if mean is None else np.array(mean, np.float64)[()]
    if is_batch:
        with on_host():
            return family, _in_float64(_traceable_domain(family, host_mean))
    domain = _host_domain(family, host_mean)
    if domain.tails is not None and isinstance(mean, jax.Array) and mean.dtype != np.float64:
        domain = _traceable_domain(family, mean)  # In the caller's precision, the formula runs out of digits sooner.
    return family, domain


def _in_float64(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.array(leaf, np.float64)[()], tree)


def _stable_log_partition(family: Definition) -> Function:
    facts = family.facts
    if facts.stable:
        return facts.log_partition
    return _rewritten.get((facts, family.dim), lambda: _rewrite(facts, family.dim))


def _rewrite(facts: Facts, dim: int | None) -> Function:
    from glmjax.exponential.stabilise.prepare import make_safe

    example = facts.example_shape()
    shape = {name: example[name] for name in arguments(facts.log_partition)}
    return make_safe(facts.log_partition, dim, shape, principal=not _declares_branch(facts))


def _declares_branch(facts: Facts) -> bool:
    """Whether `domain` may name a branch other than the principal one. Those all lie between two poles."""
    if facts.domain is None:
        return False
    return callable(facts.domain) or bool(np.isfinite(np.subtract(*facts.domain)).any())


def _host_domain(family: Definition, mean: Any) -> Domain:
    """Return one family's domain, compiling the search for tails only if its formula breaks down."""

    def find(mean: Any) -> Domain:
        with on_host(), np.errstate(all="ignore"):
            branch, samples = _in_float64(_search_and_sample(family, mean))
            if branch.breakdown is not None and np.isfinite(branch.breakdown).any():
                samples = _in_float64(_sample_with_tails(family, branch))
            return read_domain(samples, np)

    has_choice_of_branch = family.is_vector or family.facts.domain is None
    if mean is not None and has_choice_of_branch:
        return find(mean)
    # The search for a scalar's branch takes NaN for no mean, so that one program serves with data and without.
    no_mean = np.float64(np.nan) if has_choice_of_branch and not family.is_vector else None
    key = (family.facts, family.dim, tuple(sorted(family.bound.items())))
    return _domains.get(key, lambda: find(no_mean))


@quick_jit
def _search_and_sample(family: Definition, mean: Array | None) -> tuple[Branch, Samples]:
    branch = _find_branch(family, mean)
    return branch, _sample(family, branch, with_tails=False)


@quick_jit
def _sample_with_tails(family: Definition, branch: Branch) -> Samples:
    return _sample(family, branch, with_tails=True)


@compiled
def _traceable_domain(family: Definition, mean: Array | None) -> Domain:
    def one(family: Definition, mean: Array | None) -> Domain:
        return read_domain(_sample(family, _find_branch(family, mean), with_tails=True))

    # The domain only decides where A is valid, so no derivative passes through it.
    family, mean = jax.lax.stop_gradient((family, mean))
    if not any(value.ndim for value in family.bound.values()):
        return one(family, mean)
    has_mean_for_each = mean is not None and mean.ndim > family.is_vector
    return jax.vmap(one, (0, 0 if has_mean_for_each else None))(family, mean)


def _dtype(family: Definition) -> np.dtype:
    return jnp.result_type(*family.bound.values(), float)


def _declared(family: Definition, fact: Any) -> Any:
    """Return the value of a fact that may be a function of the shape parameters."""
    return family.apply(fact) if callable(fact) else fact


def _as_eta(family: Definition, value: Any) -> Array:
    return jnp.broadcast_to(jnp.asarray(value, _dtype(family)), () if family.dim is None else (family.dim,))


def _find_branch(family: Definition, mean: Array | None) -> Branch:
    bounds = None
    if family.facts.domain is not None:
        lower, upper = (_as_eta(family, bound) for bound in _declared(family, family.facts.domain))
        if family.facts.stable:
            return Branch(lower, upper, anchor=between(lower, upper), other_branch=_as_eta(family, np.nan))
        bounds = (lower, upper)
    from glmjax.exponential.stabilise.branches import find_domain

    branch = find_domain(functools.partial(unconfined_log_partition, family), family.dim, mean, bounds)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, _dtype(family)), branch)


def _sample(family: Definition, branch: Branch, with_tails: bool) -> Samples:
    facts = family.facts
    is_taken_as_declared = facts.declares_domain
    statistics = None if is_taken_as_declared else _statistics_of_counts(family)
    if with_tails and branch.breakdown is not None:
        branch = _with_tails(family, branch, statistics)
    if facts.anchor is not None:
        branch = branch._replace(anchor=_as_eta(family, _declared(family, facts.anchor)))
    return sample_towards_bounds(functools.partial(unconfined_log_partition, family), branch, statistics)


def _statistics_of_counts(family: Definition) -> Array | None:
    """Return a scalar T(y) for small whole y, one of which is the edge of the support if y is a count."""
    if family.is_vector or family.facts.statistic is None:
        return None
    # Computed at run time, like the data's: XLA rounds a log differently when it folds a constant.
    counts = jax.lax.optimization_barrier(jnp.arange(_COUNTS, dtype=_dtype(family)))
    try:
        return jax.vmap(family.statistic)(counts).reshape(_COUNTS)
    except (IndexError, TypeError, ValueError):  # T indexes the columns of its row.
        return None


def _with_tails(family: Definition, branch: Branch, statistics: Array | None) -> Branch:
    """Continue A where its formula breaks down. The search took such a point for a bound, which it is not."""
    log_partition = functools.partial(unconfined_log_partition, family)
    likely_edges = jnp.zeros(0, _dtype(family)) if statistics is None else statistics
    both = jax.vmap(lambda end: find_tail(log_partition, branch.anchor, end, likely_edges))(branch.breakdown)
    below = Tail(*(field[0] for field in both))
    above = Tail(*(field[1] for field in both))
    branch = branch._replace(tails=(below, above))
    if family.facts.domain is not None:
        return branch
    return branch._replace(
        lower=jnp.where(jnp.isnan(below.join), branch.lower, -np.inf),
        upper=jnp.where(jnp.isnan(above.join), branch.upper, np.inf),
    )
