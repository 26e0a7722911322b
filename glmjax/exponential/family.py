"""A family: a log-partition, a few optional facts, and everything derived from them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Never, overload

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from glmjax.exponential import batched, distribution
from glmjax.exponential.encoding import Classes, Statistics
from glmjax.exponential.facts import collect_facts, refuse_unknown
from glmjax.exponential.link import Link
from glmjax.exponential.row_family import RowFamily
from glmjax.exponential.shortcuts import check_shortcuts
from glmjax.exponential.signatures import Function
from glmjax.runtime.arrays import Values

Batch = ArrayLike | Sequence[Any]
EtaLike = ArrayLike | Sequence[float]  # One eta, or one number for all its components.
Bounds = tuple[EtaLike, EtaLike]
_EXAMPLE_DIM = 2  # At which a family that takes its dim from the data is checked.


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["bound", "domain"],
    meta_fields=["facts", "dim", "baseline"],
    drop_fields=["by_row"],
)
@dataclass(frozen=True, eq=False, repr=False)
class Family(RowFamily):
    """An exponential family, p(y | eta) = h(y) exp(eta . T(y) - A(eta)). Made by `family`.

    Calling it binds shape parameters. `log_partition`, `log_prob`, `mean`, `variance`, `cumulant`, `natural`,
    `deviance`, `sample` and `cdf` take batches, with a vector's components on the last axis. NumPy and Python input
    gives float64 NumPy output, and JAX arrays keep their precision and can be traced.

    It is an immutable pytree whose leaves are the bound shape values and the domain. With shape values
    of length m, every leaf of the prepared family has a leading axis of length m, ready for `jax.vmap`.

    Attributes:
        facts: The log-partition and the optional facts.
        bound: Values of the bound shape parameters.
        dim: Length of eta; None if eta is a scalar, or until the data have set it.
        baseline: The class that a categorical family compares the others with; None for the first.
        domain: Eta's domain and the range of the mean, once `prepared` has found them.
        by_row: Shape values as they were given, where a fit must pair them with its rows: a column's name, a
            labelled column or a matrix.

    Example:
        >>> from glmjax.families import negative_binomial
        >>> counts = negative_binomial(alpha=0.5)
        >>> counts
        negative_binomial(alpha=0.5)
        >>> counts.variance(counts.natural([1.0, 4.0])).round(6).tolist()
        [1.5, 12.0]
    """

    @property
    def params(self) -> dict[str, float | np.ndarray | Array]:
        """The bound shape parameters."""
        return dict(self.bound)

    @property
    def options(self) -> dict[str, Any]:
        """The bound settings that are not numbers."""
        return {} if self.baseline is None else {"baseline": self.baseline}

    @property
    def validity_hint(self) -> str | None:
        """Why A may be NaN inside its domain, for error messages."""
        return self.facts.validity_hint

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Family)
            and (self.facts, self.dim, self.baseline) == (other.facts, other.dim, other.baseline)
            and _same_values(self.by_row | self.bound, other.by_row | other.bound)
        )

    def __hash__(self) -> int:
        numbers = sorted(value for value in self.bound.values() if isinstance(value, float))
        return hash((self.facts, *numbers))

    def __repr__(self) -> str:
        settings = [f"{name}={value}" for name, value in self.bound.items()]
        columns = {name: value for name, value in self.by_row.items() if isinstance(value, str)}
        settings += [f"{name}={value!r}" for name, value in (columns | self.options).items()]
        return f"{self.name}({', '.join(settings)})" if settings else self.name

    def by_position(self, classes: Sequence | None) -> "Family":
        """Return the family for the same response with its classes, if it has any, numbered from zero."""
        numbered = self.encoding.by_position(classes)
        return replace(self, baseline=numbered.baseline) if isinstance(numbered, Classes) else self

    def read(self, y: ArrayLike, trials: ArrayLike | None = None) -> Statistics:
        """Return T(y) and the trials of one model's numeric response, as NumPy arrays if it is one. Traceable.

        Args:
            y: A floating-point array with a row for each observation. Classes are a column of counts each, and
                the `baseline` is then a column's position.
            trials: Each row's number of trials, if the family takes them.
        """
        return self.encoding.read(self, y, trials)

    def has_density(self, y: ArrayLike) -> Values:
        """Return which rows of `read(y).y` a vector family's base measure allows, or one True if it allows all.

        A scalar family's support follows from its domain, but a vector family's does not.
        """
        return self.encoding.has_density(self, y)

    def log_partition(self, eta: Batch) -> np.ndarray | Array:
        """Return A for a batch of eta, evaluated stably; NaN outside the domain.

        Example:
            >>> from glmjax.families import poisson
            >>> poisson.log_partition([0.0, 1.0]).round(4).tolist()
            [1.0, 2.7183]
        """
        return batched.log_partition(self, eta)

    def log_prob(
        self, y: Batch, eta: Batch, *, dispersion: Batch | None = None, trials: Batch | None = None
    ) -> np.ndarray | Array:
        """Return each row's log-density, with its constants: -inf off the support, and NaN where eta is invalid.

        Args:
            y: The responses, as `sample` gives them: for classes, the counts of all but the baseline.
            eta: A batch of natural parameters.
            dispersion, trials: As in `sample`.

        Raises:
            ValueError: If the family has no base measure.

        Example:
            >>> from glmjax.families import binomial
            >>> np.exp(binomial.log_prob([0, 1, 3], 0.0, trials=2)).round(6).tolist()
            [0.25, 0.5, 0.0]
        """
        distribution.check_sizes(self, dispersion, trials)
        if not self.has_base_measure:
            raise ValueError(
                f"Family {self.name} has no log_base_measure, so its density is not known. "
                "For a loss, log_partition(eta) - eta * T(y) has the same gradient."
            )
        if isinstance(self.encoding, Classes) and (np.shape(y)[-1:] != np.shape(eta)[-1:] or np.ndim(y) < np.ndim(eta)):
            raise ValueError(
                f"For each eta, family {self.name} takes the counts of all classes but the baseline, so y needs the "
                f"shape {np.shape(eta)}, not {np.shape(y)}. For labels from 0, pass jax.nn.one_hot(y, classes)[:, 1:]."
            )
        return batched.log_prob(self, y, eta, *(1.0 if size is None else size for size in (dispersion, trials)))

    def mean(self, eta: Batch) -> np.ndarray | Array:
        """Return the mean of T(y), A'(eta), for a batch of eta; NaN outside the domain.

        Example:
            >>> from glmjax.families import gamma
            >>> gamma.mean([-2.0, -0.5, 1.0]).tolist()
            [0.5, 2.0, nan]
        """
        return self.cumulant(eta, 1)

    def variance(self, eta: Batch) -> np.ndarray | Array:
        """Return the variance of T(y) at unit dispersion, A''(eta); a matrix for each vector eta.

        Example:
            >>> from glmjax.families import bernoulli
            >>> float(bernoulli.variance(0.0))
            0.25
        """
        return self.cumulant(eta, 2)

    def cumulant(self, eta: Batch, k: int) -> np.ndarray | Array:
        """Return the k-th derivative of A for a batch of eta; an array with k more axes for a vector family."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"The order of a cumulant is a positive integer, not {k!r}.")
        return batched.cumulant(self, eta, int(k))

    def natural(self, mean: Batch) -> np.ndarray | Array:
        """Return the eta with this mean: infinite on an edge of a scalar family's range, NaN outside it.

        Example:
            >>> from glmjax.families import poisson
            >>> poisson.natural([1.0, 0.0, -1.0]).tolist()
            [0.0, -inf, nan]
        """
        return batched.natural(self, mean)

    def deviance(self, y: Batch, eta: Batch) -> np.ndarray | Array:
        """Return each row's unit deviance, or NaN where y has no finite saturated fit.

        It is 2 (A*(t) - t . eta + A(eta)), where t = T(y) and A* is the convex conjugate of A. With trials, y is a
        proportion.

        Example:
            >>> from glmjax.families import gaussian
            >>> gaussian.deviance([1.0, 4.0], 1.0).round(6).tolist()
            [0.0, 9.0]
        """
        return batched.deviance(self, y, eta)

    @overload
    def sample(
        self, key: int, eta: np.ndarray, *, dispersion: Batch | None = None, trials: Batch | None = None
    ) -> np.ndarray: ...
    @overload
    def sample(
        self, key: int | Array, eta: Batch, *, dispersion: Batch | None = None, trials: Batch | None = None
    ) -> np.ndarray | Array: ...
    def sample(
        self, key: int | Array, eta: Batch, *, dispersion: Batch | None = None, trials: Batch | None = None
    ) -> np.ndarray | Array:
        """Draw one response for each eta; NaN where eta is invalid.

        Without a `sampler` fact, a count family's draws are derived from A.

        Args:
            key: A JAX random key, or an integer seed.
            eta: A batch of natural parameters.
            dispersion: Required if the family has one. Divide it by a row's prior weight.
            trials: The number of trials behind each count; one by default.

        Returns:
            Responses y, not T(y). A categorical family gives the counts of all classes but the baseline.

        Example:
            >>> from glmjax.families import binomial
            >>> binomial.sample(0, [-50.0, 50.0], trials=7).tolist()
            [0.0, 7.0]
        """
        return distribution.sample(batched.ready_for(self, eta), key, eta, dispersion, trials)

    def cdf(
        self, y: Batch, eta: Batch, *, dispersion: Batch | None = None, trials: Batch | None = None
    ) -> np.ndarray | Array:
        """Return P(Y <= y) for each row. Without a `cdf` fact, a count family's is derived from A.

        `dispersion` and `trials` are as in `sample`.

        Example:
            >>> from glmjax.families import binomial
            >>> binomial.cdf([0, 1, 2], 0.0, trials=2).round(6).tolist()
            [0.25, 0.75, 1.0]
        """
        return distribution.cdf(batched.ready_for(self, eta), y, eta, dispersion, trials)

    def cdf_bounds(
        self, y: Batch, eta: Batch, *, dispersion: Batch | None = None, trials: Batch | None = None
    ) -> tuple[np.ndarray | Array, np.ndarray | Array]:
        """Return P(Y < y) and P(Y <= y), between which a randomized quantile residual is drawn."""
        below = distribution.cdf(batched.ready_for(self, eta), y, eta, dispersion, trials, strict=True)
        return below, self.cdf(y, eta, dispersion=dispersion, trials=trials)

    def check(self) -> str:
        """Check A across its domain, and return a short report. Unbound shapes take their starting values.

        Raises:
            ValueError: If A cannot be traced, is not convex, has wrong derivatives mid-domain, or
                disagrees with a shortcut.

        Example:
            >>> from glmjax.families import geometric
            >>> geometric.check().splitlines()[1:3]
            ['  Domain: -inf < eta < 0', '  Mean of T(y): from 0 to inf']
        """
        from glmjax.exponential.stabilise.verification import check

        example = self(**{name: self.shape_start[name] for name in self.unbound})
        needs_dim = self.is_vector and self.dim is None
        report = check(example.with_dim(_EXAMPLE_DIM) if needs_dim else example)
        check_shortcuts(example)
        return report


@overload
def family(
    A: Function,
    *,
    name: str | None = None,
    statistic: Function | None = None,
    dim: int | Literal["data"] | None = None,
    log_base_measure: Function | None = None,
    saturated_log_density: Function | None = None,
    dispersion: bool = False,
    trials: bool = False,
    categorical: bool = False,
    domain: Bounds | Function | None = None,
    anchor: EtaLike | Function | None = None,
    stable: bool = False,
    link: str | Link | None = None,
    to_eta: Link | None = None,
    shortcuts: Mapping[str, Function] | None = None,
    pivot: Literal["identity", "log", "logit"] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    density_ranges: Mapping[str, tuple[float, float]] | None = None,
    shape_start: Mapping[str, float] | None = None,
    overdispersion: str | None = None,
    sampler: Function | None = None,
    cdf: Function | None = None,
    log_tails: Function | None = None,
    validity_hint: str | None = None,
    support_hint: str | None = None,
) -> Family: ...
@overload
def family(
    A: None = None,
    *,
    name: str | None = None,
    statistic: Function | None = None,
    dim: int | Literal["data"] | None = None,
    log_base_measure: Function | None = None,
    saturated_log_density: Function | None = None,
    dispersion: bool = False,
    trials: bool = False,
    categorical: bool = False,
    domain: Bounds | Function | None = None,
    anchor: EtaLike | Function | None = None,
    stable: bool = False,
    link: str | Link | None = None,
    to_eta: Link | None = None,
    shortcuts: Mapping[str, Function] | None = None,
    pivot: Literal["identity", "log", "logit"] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    density_ranges: Mapping[str, tuple[float, float]] | None = None,
    shape_start: Mapping[str, float] | None = None,
    overdispersion: str | None = None,
    sampler: Function | None = None,
    cdf: Function | None = None,
    log_tails: Function | None = None,
    validity_hint: str | None = None,
    support_hint: str | None = None,
) -> Callable[[Function], Family]: ...
def family(
    A: Function | None = None,
    *,
    name: str | None = None,
    statistic: Function | None = None,
    dim: int | Literal["data"] | None = None,
    log_base_measure: Function | None = None,
    saturated_log_density: Function | None = None,
    dispersion: bool = False,
    trials: bool = False,
    categorical: bool = False,
    domain: Bounds | Function | None = None,
    anchor: EtaLike | Function | None = None,
    stable: bool = False,
    link: str | Link | None = None,
    to_eta: Link | None = None,
    shortcuts: Mapping[str, Function] | None = None,
    pivot: Literal["identity", "log", "logit"] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    density_ranges: Mapping[str, tuple[float, float]] | None = None,
    shape_start: Mapping[str, float] | None = None,
    overdispersion: str | None = None,
    sampler: Function | None = None,
    cdf: Function | None = None,
    log_tails: Function | None = None,
    validity_hint: str | None = None,
    support_hint: str | None = None,
    **unknown: Never,
) -> Family | Callable[[Function], Family]:
    """Make a family from its log-partition. Also a decorator, with or without arguments.

    Only A is needed to fit, test and predict. The keywords are the facts that no derivative of A can supply. One that
    is a function is also passed the shape parameters that it names.

    Args:
        A: The log-partition at one eta, written in JAX. Further arguments are shape parameters.
        name: What summaries print; by default the name of `A`.
        statistic: T(y) for one row's response; by default y itself.
        dim: The length of a vector eta, or `"data"` to take it from the response. By default eta is a scalar.
        log_base_measure: log h(y), or -inf off the support. It may name `dispersion` and `trials`. Without it the
            log-likelihood and AIC are NaN, and shape parameters cannot be estimated.
        saturated_log_density: In place of log h, the log-density at y where the mean is T(y). It keeps the
            log-likelihood accurate for huge y.
        dispersion: True if the exponent is divided by an unknown dispersion.
        trials: True if the response is a sum over a known number of trials.
        categorical: True if y is a class, or counts of classes, and T leaves out a baseline.
        domain: (lower, upper) for eta, or a function that returns them. It settles which branch of A is meant. By
            default it is searched for.
        anchor: A valid eta with an ordinary mean, or a function that returns one. By default one is chosen.
        stable: True if A and its derivatives are accurate as written, so that A is neither rewritten nor verified.
        link: The default link; by default the canonical one.
        to_eta: `Link.to_eta(f)` for an f that names `link`. With it a vector family takes ordinary links.
        shortcuts: For links by name, eta as a function of the linear predictor. They spare root finding.
        pivot: A link whose shortcut reaches every valid mean. That shortcut then serves all other links too.
        ranges: For shape parameters by name, (lowest, highest); by default the whole line.
        density_ranges: The same, where the base measure holds on only a part of the range. Estimates keep to it.
        shape_start: For shape parameters by name, the value from which to estimate them.
        overdispersion: The shape parameter that only adds variance. A batch estimates it with the Cox-Reid
            adjustment and pools it for its tests.
        sampler: Draws for whole arrays. It names `rng` (NumPy) or `key` (JAX), and is passed whichever it names of
            `eta`, `mean`, `dispersion` and `trials`. A count family's is derived from A by default.
        cdf: P(Y <= y) for whole arrays. It takes y, and is passed what it names as `sampler` is.
        log_tails: Like `cdf`, but the pair log P(Y <= y), log P(Y > y), for accuracy far out.
        validity_hint: A sentence for error messages on why A may be NaN.
        support_hint: A sentence for the error on a response that the family cannot produce, with the remedy.
        **unknown: Refused, with a list of the facts.

    Returns:
        The family or, without `A`, a decorator that makes it.

    Raises:
        ValueError: If a fact is unknown or malformed. A itself is first looked at when the family is used.

    Example:
        >>> import jax.numpy as jnp
        >>> @family
        ... def counts(eta):
        ...     return jnp.exp(eta)
        >>> float(counts.variance(0.0))
        1.0
        >>> @family(ranges={"size": (0, jnp.inf)}, link="log")
        ... def pascal(eta, size):
        ...     return -size * jnp.log(1 - jnp.exp(eta))
        >>> pascal(size=3)
        pascal(size=3.0)
    """
    refuse_unknown(unknown)
    given: dict[str, Any] = {
        "name": name,
        "statistic": statistic,
        "dim": dim,
        "log_base_measure": log_base_measure,
        "saturated_log_density": saturated_log_density,
        "dispersion": dispersion,
        "trials": trials,
        "categorical": categorical,
        "domain": domain,
        "anchor": anchor,
        "stable": stable,
        "link": link,
        "to_eta": to_eta,
        "shortcuts": shortcuts,
        "pivot": pivot,
        "ranges": ranges,
        "density_ranges": density_ranges,
        "shape_start": shape_start,
        "overdispersion": overdispersion,
        "sampler": sampler,
        "cdf": cdf,
        "log_tails": log_tails,
        "validity_hint": validity_hint,
        "support_hint": support_hint,
    }
    if A is None:
        return lambda function: family(function, **given)
    facts = collect_facts(A, given)
    defaults = {shape: value for shape, value in facts.shapes.items() if value is not None}
    return Family(facts, {}, facts.dim if isinstance(facts.dim, int) else None)(**defaults)


def _same_values(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(value, second[name]) for name, value in first.items())
