"""Families made from a count family: truncated, with a hurdle at zero, or with extra zeros.

Write w(y) = log h(y) + eta . T(y) for the parent's log weight of a count, so that its A is the log of the sum of
exp(w(y)) over all counts. Each operation sums over other weights. The linear predictors stay the parent's.
"""

import functools
import inspect
import math
import re
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.family import Family
from glmjax.exponential.family import family as make_family
from glmjax.exponential.link import Link
from glmjax.exponential.signatures import Function, signature_of
from glmjax.exponential.stable import logsumexp, softplus
from glmjax.families.incomplete import LogTails
from glmjax.families.parent import TRIALS, Parent, draw_by_inversion

MOST_TERMS = 1000  # counts that a truncation may sum over


def truncated(family: Family | str, lower: int = 0, upper: int | None = None, *, trials: Any = None) -> Family:
    """Keep a count family to `lower <= y <= upper`. The predictor stays that of the mean before truncation.

    Args:
        family: The parent: a count family with a base measure.
        lower: The least count that can be seen: 1 for counts that cannot be zero.
        upper: The greatest, or None. One of the two bounds must remove something.
        trials: For a parent that has them: a number, an array or a column's name.

    Example:
        >>> import glmjax as gj
        >>> stays = gj.families.truncated(gj.families.negative_binomial, lower=1)
        >>> round(gj.glm("los ~ hmo", gj.datasets.medpar(), stays).family_params["alpha"], 3)
        0.613
    """
    counts = Parent.of(family, "truncated")
    for bound in (lower, lower if upper is None else upper):
        if isinstance(bound, bool) or not isinstance(bound, Integral) or int(bound) < 0:
            raise ValueError(f"lower and upper are whole numbers that are not negative, not {bound!r}.")
    if lower == 0 and upper is None:
        raise ValueError("With lower=0 and no upper, nothing is truncated. Pass lower=1 if the counts cannot be zero.")
    if upper is not None and upper <= lower:
        raise ValueError(f"upper must be above lower, so that the response can vary; got {lower} and {upper}.")
    if (lower if upper is None else upper - lower) > MOST_TERMS:
        raise ValueError(f"truncated sums over at most {MOST_TERMS:,} counts: those below lower, or up to upper.")
    operation = _Truncated(counts, int(lower), None if upper is None else int(upper))
    bounds = f"lower={lower}" if upper is None else f"lower={lower}, upper={upper}"
    return _made(
        operation,
        family,
        trials,
        name=f"truncated({counts.facts.name}, {bounds})",
        statistic=counts.facts.statistic,
        dim=counts.facts.dim,
        support_hint=f"It is kept to {lower} <= y" + ("." if upper is None else f" <= {upper}."),
    )


def hurdle(family: Family | str, *, trials: Any = None) -> Family:
    """Give zero a probability of its own, whose logit is the predictor `zero`. The other counts keep their odds.

    Args:
        family: The parent: a count family with a base measure.
        trials: For a parent that has them: a number, an array or a column's name.

    Example:
        >>> import glmjax as gj
        >>> fit = gj.glm("y ~ 1", {"y": [0, 0, 0, 1, 2, 3]}, gj.families.hurdle("poisson"))
        >>> abs(fit.params).round(3)
                    mean  zero
        Intercept  0.466   0.0
    """
    return _with_zeros(_Hurdle(Parent.of(family, "hurdle")), "hurdle", family, trials)


def zero_inflated(family: Family | str, *, trials: Any = None) -> Family:
    """Mix a count family with structural zeros, the logit of whose probability is the predictor `zero`.

    Args:
        family: The parent: a count family with a base measure.
        trials: For a parent that has them: a number, an array or a column's name.

    Example:
        >>> import glmjax as gj
        >>> fit = gj.glm("y ~ 1", {"y": [0, 0, 0, 1, 2, 3]}, gj.families.zero_inflated("poisson"))
        >>> fit.params.round(3)
                    mean   zero
        Intercept  0.466 -0.522
    """
    return _with_zeros(_ZeroInflated(Parent.of(family, "zero_inflated")), "zero_inflated", family, trials)


def rebuilt(name: str, built_in: dict[str, Family]) -> Family | None:
    """Return the family with this name, if it is an operation on a built-in one. Any trials are left at 1."""
    match = re.fullmatch(r"(\w+)\((.+?)(?:, lower=(\d{1,9})(?:, upper=(\d{1,9}))?)?\)", name)
    operations: dict[str, Function] = {"hurdle": hurdle, "zero_inflated": zero_inflated, "truncated": truncated}
    if match is None or match[1] not in operations or name.count("(") > len(operations):
        return None
    parent = built_in.get(match[2]) or rebuilt(match[2], built_in)
    if parent is None:
        return None
    bounds = [int(bound) for bound in match.groups()[2:] if bound is not None]
    try:
        return operations[match[1]](parent, *bounds, trials=1 if parent.facts.trials else None)
    except ValueError:  # a user's family may have any name
        return None


# The operations. Their methods are passed the parent's shape parameters, and its predictors where they name `link`.


@dataclass(frozen=True)
class _Truncated:
    parent: Parent
    lower: int
    upper: int | None

    predictors = ()

    def log_partition(self, eta: Array, **shapes: Array) -> Array:
        if self.upper is None:
            return self.parent.from_count(self.lower, eta, shapes)
        return logsumexp(self.parent.log_weights(self.lower, self.upper - self.lower + 1, eta, shapes))

    def log_base_measure(self, y: Array, **shapes: Array) -> Array:
        is_kept = (y >= self.lower) & (y <= (math.inf if self.upper is None else self.upper))
        return jnp.where(is_kept, self.parent.log_base_measure(y, shapes), -math.inf)

    def domain(self, **shapes: Array) -> tuple[Array, Array]:
        return self.parent.bounds(shapes)

    def anchor(self, **shapes: Array) -> Array:
        return self.parent.anchor(shapes)

    def to_eta(self, **named: Any) -> Array:
        return self.parent.eta(named)

    def start(self, t: Array, link: Link | None, **shapes: Array) -> dict[str, Array]:
        return self.parent.start(t, link, shapes)

    def log_tails(self, y: np.ndarray, eta: np.ndarray, **shapes: np.ndarray) -> LogTails:
        between = functools.partial(self.parent.log_between, eta, shapes)
        top = math.inf if self.upper is None else self.upper
        cut = np.clip(y, self.lower - 1, top)
        tails = between(self.lower - 1, cut), between(cut, top)
        total = np.logaddexp(*tails)
        return tails[0] - total, tails[1] - total


@dataclass(frozen=True)
class _Zeros:
    """T is the parent's, and whether y is zero. The last component of eta is the log weight of zero."""

    parent: Parent

    predictors = ("zero",)

    def _parents(self, eta: Any) -> Any:
        return eta[..., 0] if self.parent.facts.dim is None else eta[..., :-1]

    def log_partition(self, eta: Array, **shapes: Array) -> Array:
        return _log_add(eta[-1], self.parent.from_count(1, self._parents(eta), shapes))

    def statistic(self, y: Array, **shapes: Array) -> Array:
        return jnp.append(jnp.where(y == 0, 0, self.parent.at(shapes).statistic(y)), y == 0)

    def log_base_measure(self, y: Array, **shapes: Array) -> Array:
        return jnp.where(y == 0, 0, self.parent.log_base_measure(y, shapes) + jnp.where(y >= 1, 0, -math.inf))

    def domain(self, **shapes: Array) -> tuple[Array, Array]:
        lower, upper = self.parent.bounds(shapes)
        return jnp.append(lower, -math.inf), jnp.append(upper, math.inf)

    def anchor(self, **shapes: Array) -> Array:
        return jnp.append(self.parent.anchor(shapes), 0)

    def to_eta(self, **named: Any) -> Array:
        eta = self.parent.eta(named)
        return jnp.append(eta, self.log_weight_of_zero(named["zero"], eta, self.parent.shapes_among(named)))

    def log_weight_of_zero(self, zero: Array, eta: Array, shapes: dict[str, Array]) -> Array:
        raise NotImplementedError

    def start(self, t: Array, link: Link | None, **shapes: Array) -> dict[str, Array]:
        share = self.starting_share(t[-1])
        return self.parent.start(self._parents(t) / (1 - share), link, shapes) | {"zero": jnp.log(share / (1 - share))}

    def starting_share(self, zeros: Array) -> Array:
        """The probability that `zero` starts at, given the share of zeros in the data."""
        return zeros

    def log_tails(self, y: np.ndarray, eta: np.ndarray, mean: np.ndarray, **shapes: np.ndarray) -> LogTails:
        between = functools.partial(self.parent.log_between, self._parents(eta), shapes)
        cut = np.maximum(y, 0)
        lower, upper = between(0, cut), between(cut, math.inf)
        scale = np.log1p(-mean[..., -1]) - np.logaddexp(lower, upper)
        tails = np.logaddexp(np.log(mean[..., -1]), scale + lower), scale + upper
        return np.where(y < 0, -np.inf, tails[0]), np.where(y < 0, 0, tails[1])


class _Hurdle(_Zeros):
    def log_weight_of_zero(self, zero: Array, eta: Array, shapes: dict[str, Array]) -> Array:
        return zero + self.parent.from_count(1, eta, shapes)


class _ZeroInflated(_Zeros):
    def log_weight_of_zero(self, zero: Array, eta: Array, shapes: dict[str, Array]) -> Array:
        own = self.parent.log_weights(0, 1, eta, shapes)[0]
        return _log_add(zero + self.parent.log_partition(eta, shapes), own)

    def starting_share(self, zeros: Array) -> Array:
        return zeros / 2


def _log_add(first: Array, second: Array) -> Array:
    """Return log(exp(first) + exp(second)), with the smaller one's derivatives to full precision."""
    is_larger = first > second
    larger = jnp.where(is_larger, first, second)
    return larger + softplus(jnp.where(is_larger, second, first) - larger)


@dataclass(frozen=True)
class _Fact:
    """A method of an operation, with the arguments that this parent gives it. Equal ones share compiled programs."""

    operation: _Truncated | _Zeros
    method: str
    names: tuple[str, ...]

    def __call__(self, *leading: Any, **named: Any) -> Any:
        return getattr(self.operation, self.method)(*leading, **named)

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_of(self.names)


@dataclass(frozen=True)
class _Sampler:
    log_tails: _Fact

    def __call__(self, rng: np.random.Generator, **rows: np.ndarray) -> np.ndarray:
        return draw_by_inversion(rng, self.log_tails, rows)

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_of(("rng", *self.log_tails.names[1:]))


def _with_zeros(operation: _Zeros, name: str, parent: Family | str, trials: Any) -> Family:
    facts = operation.parent.facts
    assert facts.dim != "data"
    statistic = _Fact(operation, "statistic", ("y", *operation.parent.statistic_shapes))
    return _made(
        operation, parent, trials, name=f"{name}({facts.name})", statistic=statistic, dim=int(facts.dim or 1) + 1
    )


def _made(operation: _Truncated | _Zeros, given: Family | str, trials: Any, **facts: Any) -> Family:
    """Make the family, with the parent's shape parameters and their values."""
    parent = operation.parent

    def fact(method: str, *leading: str) -> _Fact:
        return _Fact(operation, method, (*leading, *parent.shapes))

    if clash := set(operation.predictors) & {*parent.predictors, *parent.shapes}:
        raise ValueError(f"Family {parent.facts.name} already has a parameter called {min(clash)}.")
    to_eta = Link.to_eta(
        fact("to_eta", *parent.predictors, *operation.predictors, "link"),
        start=fact("start", "t", "link"),
        name=parent.default_link_name,
    )
    to_eta = replace(to_eta, is_logarithmic=parent.has_logarithmic_link)
    log_tails = fact("log_tails", "y", "eta", *(["mean"] if operation.predictors else []))
    made = make_family(
        fact("log_partition", "eta"),
        log_base_measure=fact("log_base_measure", "y"),
        domain=fact("domain"),
        anchor=fact("anchor"),
        stable=True,
        link=parent.default_link or to_eta,
        to_eta=to_eta,
        ranges=dict(parent.facts.ranges) | ({TRIALS: (0, math.inf)} if parent.facts.trials else {}),
        density_ranges=dict(parent.facts.density_ranges),
        shape_start=parent.facts.example_shape(),
        log_tails=log_tails,
        sampler=_Sampler(log_tails),
        validity_hint=parent.facts.validity_hint,
        **facts,
    )
    return made(**parent.values_of(given, trials))
