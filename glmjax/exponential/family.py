"""A family: a log-partition, a few optional facts, and everything derived from them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from glmjax.exponential import batched, distribution
from glmjax.exponential.calculus import floating
from glmjax.exponential.definition import Definition
from glmjax.exponential.domain import Domain
from glmjax.exponential.encoding import Classes, Encoding, Numbers, Statistics, Values
from glmjax.exponential.facts import Function, collect_facts
from glmjax.exponential.preparation import evaluate, prepare
from glmjax.exponential.shortcuts import check_shortcuts
from glmjax.exponential.tails import continued
from glmjax.runtime.precision import as_caller_wants, is_traced


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["bound", "domain"], meta_fields=["facts", "dim", "baseline"]
)
@dataclass(frozen=True, eq=False, repr=False)
class Family(Definition):
    """An exponential family, p(y | eta) = h(y) exp(eta . T(y) - A(eta)). Made by `family`.

    It is an immutable pytree whose leaves are the bound shape values and the chart. With shape values
    of length m, every leaf of the prepared family has a leading axis of length m, ready for `jax.vmap`.

    Attributes:
        facts: The log-partition and the optional facts.
        bound: Values of the bound shape parameters.
        dim: Length of eta; None if eta is a scalar, or until the data have set it.
        baseline: The class that a categorical family compares the others with; None for the first.
        chart: Eta's domain and the range of the mean, once `prepared` has found them.
    """

    baseline: Any = None
    domain: Domain | None = None

    @property
    def encoding(self) -> Encoding:
        """How the response stands for T(y): as numbers or as classes."""
        return Classes(self.baseline) if self.facts.categorical else Numbers(self.facts.trials)

    @property
    def params(self) -> dict[str, Any]:
        """The bound shape parameters."""
        return dict(self.bound)

    @property
    def options(self) -> dict[str, Any]:
        """The bound settings that are not numbers."""
        return {} if self.baseline is None else {"baseline": self.baseline}

    @property
    def unbound(self) -> tuple[str, ...]:
        """Names of the shape parameters that have no value."""
        return tuple(name for name in self.facts.shapes if name not in self.bound)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The closed range of each shape parameter."""
        return dict.fromkeys(self.facts.shapes, (-math.inf, math.inf)) | dict(self.facts.ranges)

    @property
    def shape_start(self) -> dict[str, float]:
        """A valid value of each shape parameter, from which to estimate it."""
        return self.facts.example_shape()

    @property
    def has_base_measure(self) -> bool:
        """Whether the log-likelihood is known, and not only its differences."""
        return self.facts.log_base_measure is not None or self.facts.saturated_log_density is not None

    @property
    def validity_hint(self) -> str | None:
        """Why A may be NaN between its walls, for error messages."""
        return self.facts.validity_hint

    def __call__(self, **shape: Any) -> "Family":
        """Return the family with these shape parameters, or a categorical family's `baseline`, bound."""
        baseline = shape.pop("baseline", self.baseline) if isinstance(self.encoding, Classes) else None
        bound = self.bound | {name: self._checked(name, value) for name, value in shape.items()}
        baseline = baseline.item() if isinstance(baseline, np.generic) else baseline
        return Family(self.facts, bound, self.dim, baseline, None if shape else self.domain)

    def _checked(self, name: str, value: Any) -> Any:
        if name not in self.facts.shapes:
            has = ", ".join(self.facts.shapes) or "none"
            raise ValueError(f"Family {self.name} has no shape parameter {name!r}; it has {has}.")
        if is_traced(value):
            return value
        values, (low, high) = np.asarray(value), self.ranges[name]
        if values.dtype.kind not in "iuf" or values.ndim > 1:
            raise ValueError(f"{name} of family {self.name} must be a number or one per model, not {value!r}.")
        bad = ~(np.isfinite(values) & (values >= low) & (values <= high))
        if bad.any():
            raise ValueError(
                f"{name} of family {self.name} must be finite and between {low:g} and {high:g}, not {values[bad][0]:g}."
            )
        return values.astype(np.float64) if values.ndim else float(values)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Family)
            and (self.facts, self.dim, self.baseline) == (other.facts, other.dim, other.baseline)
            and self.bound.keys() == other.bound.keys()
            and all(np.array_equal(value, other.bound[name]) for name, value in self.bound.items())
        )

    def __hash__(self) -> int:
        return hash((self.facts, *sorted(v for v in self.bound.values() if isinstance(v, float))))

    def __repr__(self) -> str:
        settings = [f"{k}={v}" for k, v in self.bound.items()] + [f"{k}={v!r}" for k, v in self.options.items()]
        return f"{self.name}({', '.join(settings)})" if settings else self.name

    def with_dim(self, dim: int) -> "Family":
        """Return a family whose `dim` comes from the data with that length set."""
        if self.facts.dim != "data" and dim != self.dim:
            raise ValueError(f"Family {self.name} has {self.dim or 1} natural parameters, not {dim}.")
        return self if dim == self.dim else replace(self, dim=dim, domain=None)

    def sized_for(self, t: ArrayLike) -> "Family":
        """Return the family with `dim` set for these rows of T(y)."""
        return self.with_dim(np.shape(t)[-1]) if self.is_vector else self

    def by_position(self, classes: Sequence | None) -> "Family":
        """Return the family for the same response with its classes, if it has any, numbered from zero."""
        numbered = self.encoding.by_position(classes)
        return replace(self, baseline=numbered.baseline) if isinstance(numbered, Classes) else self

    def example(self) -> "Family":
        """Return the family with every shape parameter at its starting value."""
        return Family(self.facts, self.shape_start, self.dim, self.baseline)

    def prepared(self, mean: ArrayLike | None = None) -> "Family":
        """Return the family with A made safe and its chart filled in. Traceable.

        Args:
            mean: The data's average T(y). Where the domain has to be probed, it tells the true branch of
                A from others that are also convex.
        """
        if self.facts.stable and self.facts.domain is not None:
            mean = None
        if self.domain is not None and mean is None:
            return self
        if self.unbound:
            name = self.unbound[0]
            example = f"{self.name}({name}={self.shape_start[name]:g})"
            raise ValueError(f"Family {self.name} needs a value for {name}. Bind it, as in {example}.")
        if self.is_vector and self.dim is None:
            raise ValueError(f"Family {self.name} takes its dim from the data. Set it with `with_dim`.")
        return prepare(replace(self, domain=None), mean)

    def domain_as(self, dtype: Any) -> Domain:
        """Return the chart in this precision, preparing the family if need be."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), self.prepared().domain)

    def confine(self, eta: Array) -> Array:
        """Return eta, or NaN where it is beyond a wall."""
        domain = self.domain_as(eta.dtype)
        return eta + jnp.where((eta >= domain.lower) & (eta <= domain.upper), 0, np.nan)

    def log_partition(self, eta: ArrayLike) -> Array:
        """Return A at one eta, evaluated safely, or NaN outside the domain."""
        eta = floating(eta)
        sized = self.with_dim(eta.shape[-1]) if self.is_vector else self
        return continued(functools.partial(evaluate, sized), sized.domain_as(eta.dtype).tails, sized.confine(eta))

    def read(self, y: ArrayLike, trials: ArrayLike | None = None) -> Statistics:
        """Return T(y) and the trials of one model's numeric response, as NumPy arrays if it is one. Traceable.

        Args:
            y: A floating-point array with a row for each observation. Classes are a column of counts each, and
                the `baseline` is then a column's position.
            trials: Each row's number of trials, if the family takes them.
        """
        return self.encoding.read(self, y, trials)

    def has_density(self, y: ArrayLike) -> Values:
        """Return which rows of `read(y).y` a vector family's base measure allows, or one True if all are.

        A scalar family's support follows from its domain, but a vector family's does not.
        """
        return self.encoding.has_density(self, y)

    def mean(self, eta: ArrayLike) -> Any:
        """Return the mean of T(y), A'(eta), for a batch of eta."""
        return self.cumulant(eta, 1)

    def variance(self, eta: ArrayLike) -> Any:
        """Return the variance of T(y) at unit dispersion, A''(eta); a matrix for each vector eta."""
        return self.cumulant(eta, 2)

    def cumulant(self, eta: ArrayLike, k: int) -> Any:
        """Return the k-th derivative of A for a batch of eta."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"The order of a cumulant is a positive integer, not {k!r}.")
        return as_caller_wants(functools.partial(batched.cumulant, order=int(k)), self._for(eta), eta)

    def natural(self, mean: ArrayLike) -> Any:
        """Return the eta with this mean: infinite on an edge of a scalar family's range, NaN outside it."""
        return as_caller_wants(batched.natural, self._for(mean), mean)

    def deviance(self, y: ArrayLike, eta: ArrayLike) -> Any:
        """Return each row's unit deviance, or NaN where y has no finite saturated fit."""
        return as_caller_wants(batched.deviance, self._for(eta), y, eta)

    def sample(self, key: Any, eta: ArrayLike, *, dispersion: Any = None, trials: Any = None) -> Any:
        """Draw one response for each eta; NaN where eta is invalid.

        Without a `sampler` fact, a count family's draws are derived from A.

        Args:
            key: A JAX random key, or an integer seed.
            eta: A batch of natural parameters.
            dispersion: Required if the family has one. Divide it by a row's prior weight.
            trials: The number of trials behind each count; one by default.

        Returns:
            Responses y, not T(y). A categorical family gives the counts of all classes but the baseline.
        """
        return distribution.sample(self._for(eta), key, eta, dispersion, trials)

    def cdf(self, y: ArrayLike, eta: ArrayLike, *, dispersion: Any = None, trials: Any = None) -> Any:
        """Return P(Y <= y) for each row. Without a `cdf` fact, a count family's is derived from A."""
        return distribution.cdf(self._for(eta), y, eta, dispersion, trials)

    def cdf_bounds(
        self, y: ArrayLike, eta: ArrayLike, *, dispersion: Any = None, trials: Any = None
    ) -> tuple[Any, Any]:
        """Return P(Y < y) and P(Y <= y), between which a randomized quantile residual is drawn."""
        below = distribution.cdf(self._for(eta), y, eta, dispersion, trials, strict=True)
        return below, self.cdf(y, eta, dispersion=dispersion, trials=trials)

    def check(self) -> str:
        """Check A across its domain, and return a short report. Unbound shapes take their starting values.

        Raises:
            ValueError: If A cannot be traced, is not convex, has wrong derivatives mid-domain, or
                disagrees with a shortcut.
        """
        from glmjax.exponential.stabilise.verification import check

        example = self(**{name: self.shape_start[name] for name in self.unbound})
        report = check(example.with_dim(2) if self.is_vector and self.dim is None else example)
        check_shortcuts(example)
        return report

    def _for(self, batch: ArrayLike) -> "Family":
        if not self.is_vector:
            return self.prepared()
        if np.ndim(batch) == 0:
            raise ValueError(f"Family {self.name} has a vector eta: put its components on the last axis.")
        return self.with_dim(np.shape(batch)[-1]).prepared()


@overload
def family(A: Function, **facts: Any) -> Family: ...
@overload
def family(A: None = None, **facts: Any) -> Callable[[Function], Family]: ...
def family(A: Function | None = None, **facts: Any) -> Family | Callable[[Function], Family]:
    """Make a family from its log-partition. Also a decorator, with or without arguments.

    A function among the facts is passed the shape parameters that it names.

    Args:
        A: The log-partition at one eta, written in JAX. Further arguments are shape parameters.
        **facts: All optional.

            - `name`: what summaries print; by default the name of `A`.
            - `statistic(y)`: T for one row's response; by default y itself.
            - `dim`: the length of a vector eta, or `"data"` to take it from the response.
            - `log_base_measure(y)`: log h, also passed `dispersion` and `trials` if it names them.
            - `saturated_log_density(y)`: in place of log h, the log-density where the mean is T(y).
            - `dispersion`: True for an exponential dispersion family.
            - `trials`: True if the response is a sum over a known number of trials.
            - `categorical`: True if y is a class, or counts of classes, and T leaves out a baseline.
            - `domain`: (lower, upper) for eta, or a function that returns them. It settles which branch
              of A is meant.
            - `anchor`: a valid eta with an ordinary mean, or a function that returns one.
            - `stable`: True if A and its derivatives are accurate as written, so that A is not rewritten.
            - `link`: the default link; by default the canonical one.
            - `shortcuts`: for links by name, eta as a function of the linear predictor.
            - `pivot`: `"identity"`, `"log"` or `"logit"`, if that shortcut reaches every valid mean. It then
              serves all other links too.
            - `ranges`, `shape_start`: for shape parameters by name, (lowest, highest) and a starting value.
            - `sampler(...)`, `cdf(y, ...)`: functions of whole arrays, passed whichever they name of `eta`,
              `mean`, `dispersion` and `trials`. A sampler also names `rng` (NumPy) or `key` (JAX).
            - `log_tails(y, ...)`: like `cdf`, but the pair log P(Y <= y), log P(Y > y), for accuracy far out.
            - `overdispersion`: the shape parameter that only adds variance, which a batch estimates with the
              Cox-Reid adjustment and pools for its tests.
            - `validity_hint`: a sentence for error messages on why A may be NaN.

    Example:
        >>> import jax.numpy as jnp
        >>> @family
        ... def counts(eta):
        ...     return jnp.exp(eta)
        >>> float(counts.variance(0.0))
        1.0
    """
    if A is None:
        return lambda function: family(function, **facts)
    frozen = collect_facts(A, facts)
    defaults = {name: value for name, value in frozen.shapes.items() if value is not None}
    return Family(frozen, {}, frozen.dim if isinstance(frozen.dim, int) else None)(**defaults)
