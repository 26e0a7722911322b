"""Links: maps from the linear predictor to the mean of T(y), or from several to eta."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from glmjax.exponential.calculus import Map, floating
from glmjax.exponential.signatures import Function, arguments, name_of, required
from glmjax.exponential.stable import log1mexp, log_ndtr, softplus

# A link without a closed form is inverted between two of the powers of two up to this, by this many bisections.
_LARGEST_EXPONENT = 60
_BISECTIONS = 54
_CLOSE = 1e-3  # A root leaves at most this share of the miss at the end of its bracket.
_LEAST_DIRECT_CLOGLOG = -8  # Below this linear predictor, the log of the mean is a series.


@dataclass(frozen=True)
class Link:
    """A link, given by its inverse.

    Args:
        inverse_link: The mean as a monotone function of one linear predictor, written in JAX.
        link: Its inverse. Found by root finding if not given.
        log_mean: The log of the mean, for tails in which the mean underflows.
        log_complement: The log of one minus the mean, for tails in which the mean rounds to one.
        name: What summaries call the link.

    Example:
        >>> import jax
        >>> import glmjax as gj
        >>> softplus = gj.Link(jax.nn.softplus, name="softplus")
        >>> fit = gj.glm("los ~ 1", gj.datasets.medpar(), "poisson", link=softplus)
        >>> round(float(jax.nn.softplus(fit.params.iloc[0])), 2)  # the mean length of stay
        9.85
    """

    inverse_link: Map
    _: KW_ONLY
    link: Map | None = None
    log_mean: Map | None = None
    log_complement: Map | None = None
    name: str = "custom"

    def __post_init__(self) -> None:
        if not callable(self.inverse_link):
            raise ValueError(
                f"Link takes a function from the linear predictor to the mean, not {self.inverse_link!r}. "
                'Pass a built-in link by name, as in link="log".'
            )
        for name in ("link", "log_mean", "log_complement"):
            if not ((function := getattr(self, name)) is None or callable(function)):
                raise ValueError(f"`{name}` of a Link must be a function, not {function!r}.")

    @staticmethod
    def to_eta(
        f: Function, mean: Function | None = None, *, start: Function | None = None, name: str | None = None
    ) -> "EtaMap":
        """Make a link from any number of linear predictors, by name, to eta.

        A model with such a link is fitted by joint maximum likelihood. A formula "name ~ ..." gives a predictor its
        terms, and one without a formula is a constant.

        Args:
            f: Gives one row's eta, in JAX. Its first argument is the predictor of the first formula. An argument that
                has the name of a shape parameter, or `dispersion`, is passed that. `link` is passed the ordinary
                `Link` that the fit names. `thresholds` is passed a constant for each component of eta, in place of
                the first predictor's intercept, and needs a response of ordered classes.
            mean: Gives the response's mean from the same arguments, where that is no component of T(y).
            start: Gives starting values for some predictors, as a dict, from the data's average T(y). It may name
                `link` and the shape parameters. By default they start at zero.
            name: What summaries call the link; by default the name of `f`.

        Example:
            >>> import jax
            >>> import jax.numpy as jnp
            >>> import glmjax as gj
            >>> def mean_precision(mean, precision):
            ...     return jnp.exp(precision) * jax.nn.sigmoid(jnp.array([mean, -mean]))
            >>> shares = {"y": [0.1, 0.3, 0.2, 0.6, 0.8, 0.7], "x": [0, 0, 0, 1, 1, 1]}
            >>> gj.glm("y ~ x", shares, "beta", link=gj.Link.to_eta(mean_precision)).params.round(2)
                       mean  precision
            Intercept -1.40       3.25
            x          2.24       0.00
        """
        for function in (f, *(each for each in (mean, start) if each is not None)):
            if not callable(function):
                raise ValueError(f"Link.to_eta takes functions, not {function!r}.")
        if required(f)[:1] in ([], ["link"], ["thresholds"], ["dispersion"]):
            raise ValueError("The first argument of the function for Link.to_eta must be a linear predictor, by name.")
        return EtaMap(f, mean=mean, start=start, name=name or name_of(f))

    def logs(self, lp: Array) -> tuple[Array, Array]:
        """Return the logs of the mean and of one minus the mean, at one linear predictor."""
        log_mean = self.log_mean(lp) if self.log_mean else jnp.log(self.inverse_link(lp))
        log_complement = self.log_complement(lp) if self.log_complement else jnp.log1p(-self.inverse_link(lp))
        return log_mean, log_complement

    def predictor(self, mean: ArrayLike) -> Array:
        """Return the linear predictor that gives one mean, or NaN if none does.

        Example:
            >>> cubic = Link(lambda lp: lp**3)
            >>> round(float(cubic.predictor(8.0)), 4)
            2.0
        """
        mean = floating(mean)
        return self.link(mean) if self.link else _invert(self.inverse_link, mean)


@dataclass(frozen=True, kw_only=True)
class EtaMap(Link):
    """A link whose `inverse_link` takes several linear predictors to eta. See `Link.to_eta`.

    Attributes:
        inner: The ordinary link that its functions are passed as `link`.
        is_logarithmic: Whether, without one, its first predictor is the log of a mean.
    """

    mean: Function | None = None
    start: Function | None = None
    inner: Link | None = None
    is_logarithmic: bool = False

    @property
    def multiplicative(self) -> bool:
        """Whether adding log(c) to its first predictor multiplies a mean by c."""
        return self.is_logarithmic if self.inner is None else self.inner == LINKS["log"]

    @property
    def takes_link(self) -> bool:
        """Whether it is passed an ordinary link."""
        return "link" in arguments(self.inverse_link, 0)


def resolve_link(link: Any) -> Link:
    """Return the link with this name, or the link itself."""
    if isinstance(link, Link):
        return link
    if isinstance(link, str) and link in LINKS:
        return LINKS[link]
    if callable(link):
        raise ValueError("A link of your own is passed as Link(inverse_link), not as a bare function.")
    raise ValueError(f"Unknown link {link!r}. Use canonical, {', '.join(LINKS)}, or Link(inverse_link).")


def _invert(function: Map, value: Array) -> Array:
    """Bracket a root on a geometric grid, preferring positive ones, and bisect."""
    target = lax.stop_gradient(value)
    powers = 2.0 ** jnp.arange(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1, dtype=value.dtype)
    grid = jnp.concatenate([-powers[::-1], jnp.zeros(1, value.dtype), powers])
    gaps = jax.vmap(function)(grid) - target
    crossing = (jnp.sign(gaps[:-1]) * jnp.sign(gaps[1:]) <= 0) & (gaps[:-1] != gaps[1:])
    at = crossing.size - 1 - jnp.argmax(crossing[::-1])

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        same = jnp.sign(function(middle) - target) == jnp.sign(gaps[at])
        return jnp.where(same, middle, ends[0]), jnp.where(same, ends[1], middle)

    root = lax.stop_gradient(lax.fori_loop(0, _BISECTIONS, halve, (grid[at], grid[at + 1]))[0])
    reached, slope = jax.jvp(function, (root,), (jnp.ones_like(root),))
    # A pole also changes sign, but the function does not come close to the value there.
    close = jnp.abs(reached - target) <= _CLOSE * (jnp.abs(target) + jnp.abs(gaps[at]))
    # This is zero, but has the derivative of the inverse function.
    change = jnp.where(slope == 0, 0, (value - target) / jnp.where(slope == 0, 1, slope))
    return jnp.where(crossing.any() & close, root + change, jnp.nan)


def _from_logs(log_mean: Array, log_complement: Array) -> Array:
    """Return a probability whose derivatives keep their digits in both tails."""
    return jnp.where(log_mean < log_complement, jnp.exp(log_mean), 1 - jnp.exp(log_complement))


def _positive(x: Array) -> Array:
    return x + jnp.where(x >= 0, 0, jnp.nan)


def identity(x: Array) -> Array:
    """Return x."""
    return x


def _exp(x: Array) -> Array:
    return jnp.exp(x)


def _log(x: Array) -> Array:
    return jnp.log(x)


def _log_complement_of_exp(x: Array) -> Array:
    return log1mexp(x)


def _logistic(x: Array) -> Array:
    return _from_logs(_log_logistic(x), _log_logistic_complement(x))


def _logit(p: Array) -> Array:
    return jnp.log(p) - jnp.log1p(-p)


def _log_logistic(x: Array) -> Array:
    return -softplus(-x)


def _log_logistic_complement(x: Array) -> Array:
    return -softplus(x)


def _log_normal_tail(x: Array) -> Array:
    """Return log Phi(-|x|), which both logs of the probit share."""
    return log_ndtr(jnp.where(x > 0, -x, x))


def _log_normal(x: Array) -> Array:
    tail = _log_normal_tail(x)
    return jnp.where(x > 0, jnp.log1p(-jnp.exp(tail)), tail)


def _log_normal_complement(x: Array) -> Array:
    tail = _log_normal_tail(x)
    return jnp.where(x > 0, tail, jnp.log1p(-jnp.exp(tail)))


def _normal(x: Array) -> Array:
    return lax.erfc(-x / math.sqrt(2)) / 2


def _probit(p: Array) -> Array:
    return jnp.where(p < 0.25, jax.scipy.special.ndtri(p), math.sqrt(2) * lax.erf_inv(2 * p - 1))


def _gumbel(x: Array) -> Array:
    return _from_logs(_log_gumbel(x), _log_gumbel_complement(x))


def _cloglog(p: Array) -> Array:
    return jnp.log(-jnp.log1p(-p))


def _log_gumbel(x: Array) -> Array:
    rate = jnp.exp(x)
    is_small = x < _LEAST_DIRECT_CLOGLOG
    small = jnp.where(is_small, rate, 0)
    series = x - small / 2 + small**2 / 24 - small**4 / 2880
    return jnp.where(is_small, series, log1mexp(-jnp.where(is_small, 1, rate)))


def _log_gumbel_complement(x: Array) -> Array:
    return -jnp.exp(x)


def _cauchy(x: Array) -> Array:
    return jnp.arctan2(jnp.ones_like(x), -x) / math.pi


def _cauchit(p: Array) -> Array:
    near = _positive(jnp.where(p < 0.5, p, 1 - p))
    return jnp.where(p < 0.5, -1, 1) / jnp.tan(math.pi * near)


def _log_cauchy_complement(x: Array) -> Array:
    return jnp.log(_cauchy(-x))


def _reciprocal(x: Array) -> Array:
    return 1 / x


def _reciprocal_root(x: Array) -> Array:
    return lax.rsqrt(x)


def _reciprocal_square(mean: Array) -> Array:
    return 1 / _square(mean)


def _square(x: Array) -> Array:
    return _positive(x) ** 2


def _root(mean: Array) -> Array:
    return jnp.sqrt(mean)


def _link(name: str, inverse: Map, link: Map, log_mean: Map | None = None, log_complement: Map | None = None) -> Link:
    return Link(inverse, link=link, log_mean=log_mean, log_complement=log_complement, name=name)


# Only module-level functions appear here, so that an unpickled link equals the original.
LINKS = {
    link.name: link
    for link in (
        _link("identity", identity, identity),
        _link("log", _exp, _log, identity, _log_complement_of_exp),
        _link("logit", _logistic, _logit, _log_logistic, _log_logistic_complement),
        _link("probit", _normal, _probit, _log_normal, _log_normal_complement),
        _link("cloglog", _gumbel, _cloglog, _log_gumbel, _log_gumbel_complement),
        _link("cauchit", _cauchy, _cauchit, None, _log_cauchy_complement),
        _link("inverse", _reciprocal, _reciprocal),
        _link("inverse_squared", _reciprocal_root, _reciprocal_square),
        _link("sqrt", _square, _root),
    )
}
