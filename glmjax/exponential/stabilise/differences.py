"""Compare the automatic derivatives of A with finite differences, which share none of their faults."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.row_family import RowFamily
from glmjax.exponential.tails import relative_error
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.precision import on_host

POINTS = 24
"""How many etas are compared at once. It is fixed, so that one compilation serves every fit."""

_EPS = np.finfo(float).eps
_TOLERANCE = 1e-6
_STEPS = 4.0 ** -np.arange(22)  # times the larger of |eta| and 1 / sd
_LEAST_SD = 1e-4
_NEGLIGIBLE_VARIANCE = 1e-12
_ROUNDINGS = 100  # of a difference, that are accepted as its error


class Derivatives(NamedTuple):
    """A's derivatives at m points of k components, with k = 1 for a scalar family.

    Attributes:
        finite: Whether A and its first two derivatives are finite, shape (m,).
        mean: A', shape (m, k).
        mean_estimate: A' from differences of A.
        mean_agrees: Whether the two agree, or the differences are too coarse to tell.
        variance: A'', shape (m, k, k).
        variance_estimate: A'' from differences of A'.
        variance_agrees: As `mean_agrees`.
        variance_slack: The error in A'' that is accepted.
        mean_error: The size of the error in A', where there is a sign of one, and else 0.
        variance_error: The same for A''.
    """

    finite: np.ndarray
    mean: np.ndarray
    mean_estimate: np.ndarray
    mean_agrees: np.ndarray
    variance: np.ndarray
    variance_estimate: np.ndarray
    variance_agrees: np.ndarray
    variance_slack: np.ndarray
    mean_error: np.ndarray
    variance_error: np.ndarray


def compare(family: RowFamily, points: np.ndarray) -> Derivatives:
    """Differentiate a prepared family both ways at `points`, shape (m, k)."""
    family = jax.tree.map(lambda leaf: np.array(leaf, np.float64), family)
    runs = np.resize(points, (math.ceil(len(points) / POINTS), POINTS, points.shape[1]))
    parts = [_compare_run(family, run) for run in runs]
    return Derivatives(*(np.concatenate(field)[: len(points)] for field in zip(*parts, strict=True)))


def _compare_run(family: RowFamily, points: np.ndarray) -> Derivatives:
    with on_host():
        value, mean, variance, steps, values, means = map(np.asarray, _sample(family, points, _STEPS))
    with np.errstate(all="ignore"):
        finite = np.isfinite(value + mean.sum(1) + variance.sum((1, 2)))
        diagonal = np.abs(np.diagonal(variance, axis1=1, axis2=2))
        sd = np.sqrt(diagonal)
        # Errors this small do not matter, unless the family's whole scale is as small.
        floor = np.sqrt(np.minimum(_NEGLIGIBLE_VARIANCE, _TOLERANCE * np.where(finite[:, None], diagonal, 0).max(0)))

        # A function is uncertain by its own rounding and by what rounding its argument does to it.
        noise = _EPS * (np.abs(value) + np.abs(points * mean).sum(1))[:, None]
        allowed = _TOLERANCE * (np.abs(mean) + sd) + _TOLERANCE * floor
        mean_estimate, mean_agrees, _ = _judge(mean, values, steps, noise, allowed)
        noise = _EPS * (np.abs(mean) + np.abs(points[:, None] * variance).sum(2))[:, None]
        allowed = _TOLERANCE * sd[:, :, None] * sd[:, None] + floor[:, None] * floor
        variance_estimate, variance_agrees, slack = _judge(variance, means, steps[..., None], noise, allowed)

        mean_error = np.where(mean_agrees, 0, np.abs(mean - mean_estimate))
        variance_error = np.where(variance_agrees, 0, np.abs(variance - variance_estimate))
        # A continued tail agrees with its own differences, but is only as good as its join.
        if family.domain is not None and family.domain.tails is not None:
            for tail in family.domain.tails:
                share = relative_error(tail, points)
                mean_error += np.where(share > _TOLERANCE, share * np.abs(mean - tail.edge), 0)
                variance_error += np.where(share > _TOLERANCE, share * diagonal, 0)[..., None]
    return Derivatives(
        finite=finite,
        mean=mean,
        mean_estimate=mean_estimate,
        mean_agrees=mean_agrees,
        variance=variance,
        variance_estimate=variance_estimate,
        variance_agrees=variance_agrees,
        variance_slack=slack,
        mean_error=mean_error,
        variance_error=variance_error,
    )


@quick_jit
def _sample(family: RowFamily, points: Array, relative_steps: Array) -> tuple[Array, ...]:
    """Return A, A' and A'' at the points; and steps along each axis, with A and A' on either side."""

    def value_and_mean(eta: Array) -> tuple[Array, tuple[Array, Array]]:
        if family.is_vector:
            value, mean = jax.value_and_grad(family.A)(eta)
        else:
            value, mean = jax.jvp(lambda x: family.A(x[0]), (eta,), (jnp.ones_like(eta),))
        return jnp.atleast_1d(mean), (value, jnp.atleast_1d(mean))

    variance, (value, mean) = jax.vmap(jax.jacfwd(value_and_mean, has_aux=True))(points)
    sd = jnp.sqrt(jnp.abs(jnp.diagonal(variance, axis1=1, axis2=2)))
    steps = relative_steps[:, None, None] * jnp.maximum(jnp.abs(points), 1 / jnp.fmax(sd, _LEAST_SD))
    moves = jnp.stack([steps, -steps])[..., None] * np.eye(points.shape[1])
    neighbours = (points[:, None] + moves).reshape(-1, points.shape[1])
    _, (values, means) = jax.vmap(value_and_mean)(neighbours)
    return value, mean, variance, steps, values.reshape(moves.shape[:-1]), means.reshape(moves.shape)


def _judge(
    claimed: np.ndarray, sides: np.ndarray, steps: np.ndarray, noise: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the best estimate of a derivative, whether `claimed` agrees, and the error accepted.

    Central differences at steps that shrink fourfold are extrapolated twice, by Richardson's method, to sixth order.
    No one step suits both a point near a bound and one in a tail, so the claim stands if it matches at any
    step whose rounding is small enough for the match to mean something.
    """
    central = (sides[0] - sides[1]) / (2 * steps)
    fourth = central[1:] + (central[1:] - central[:-1]) / 15
    estimates = fourth[1:] + (fourth[1:] - fourth[:-1]) / 255
    rounding = (noise + _EPS * np.abs(sides[0, 2:])) / steps[2:]
    errors = np.abs(fourth[1:] - fourth[:-1]) + rounding
    errors = np.where(np.isfinite(errors), errors, np.inf)
    best = errors.argmin(0)[None]
    slack = allowed + _ROUNDINGS * np.take_along_axis(rounding, best, 0)[0]
    matches = np.abs(estimates - claimed) + rounding <= slack
    agrees = matches.any(0) | np.isinf(errors).all(0)
    return np.take_along_axis(estimates, best, 0)[0], agrees, slack
