"""The distribution of a count from A alone.

exp(A(eta + it) - A(eta)) is the characteristic function, and its discrete Fourier transform gives the
masses on a window of integers. A window that is too narrow folds the tails back in, and a branch cut
in A corrupts the function silently, so masses count only if they are positive and have A's mean and variance.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from glmjax.exponential import batched
from glmjax.exponential.facts import Facts
from glmjax.exponential.row_family import RowFamily
from glmjax.exponential.signatures import call
from glmjax.runtime.compilation import compiled

MAX_WINDOW = 2**20
_WIDENINGS = 7
_TOLERANCE = 1e-6  # The most probability that may be misplaced.
_BLOCK = 2**14  # A is evaluated on blocks of this size, so that it compiles once.
_FAR_ETA = 36  # Exponential tails have died away here, so it stands in for the limit of a separated fit.
_WINDOW_DEVIATIONS = 24  # A first window spans this many standard deviations, and a few counts more.
_LEAST_WINDOW = 32
_LEAST_LOG = -1e3  # Of the characteristic function, which underflows before this.

RowInputs = dict[str, np.ndarray]


class NotDerivable(ValueError):
    """The family lacks a fact, and A cannot stand in for it."""


def cdf(family: RowFamily, y: np.ndarray, rows: RowInputs) -> np.ndarray:
    """Return P(Y <= y) for each row."""

    def read(y: np.ndarray, first: np.ndarray, cumulative: np.ndarray, table: np.ndarray) -> np.ndarray:
        at = np.clip(np.nan_to_num(np.floor(y) - first), -1, cumulative.shape[1] - 1).astype(int)
        return np.where(np.isnan(y), np.nan, np.where(at < 0, 0, cumulative[table, at]))

    return _look_up(family, "cdf", read, y, rows)


def quantile(family: RowFamily, level: np.ndarray, rows: RowInputs) -> np.ndarray:
    """Return the least count whose cumulative probability exceeds `level`, for each row."""

    def read(level: np.ndarray, first: np.ndarray, cumulative: np.ndarray, table: np.ndarray) -> np.ndarray:
        parts = _chunks(np.arange(len(level)), cumulative.shape[1])
        return first + np.concatenate([np.sum(cumulative[table[part]] <= level[part, None], axis=1) for part in parts])

    return _look_up(family, "sampler", read, level, rows)


def _look_up(
    family: RowFamily, fact: str, read: Callable[..., np.ndarray], at: np.ndarray, rows: RowInputs
) -> np.ndarray:
    facts = family.facts
    try:
        if family.is_vector or facts.statistic is not None or facts.dispersion:
            raise _UnderivableError("that needs a scalar count with no statistic and no dispersion")
        names = ["eta", "trials", *facts.shapes]
        distinct, which = np.unique(np.stack([rows[n].ravel() for n in names], 1), axis=0, return_inverse=True)
        # The rows that use the j-th distinct distribution are order[starts[j] : starts[j + 1]].
        order = np.argsort(which.ravel(), kind="stable")
        starts = np.searchsorted(which.ravel()[order], np.arange(len(distinct) + 1))
        result = np.empty(at.size)
        for done, first, cumulative in _tables(family, dict(zip(names, distinct.T, strict=True))):
            users = np.concatenate([order[starts[j] : starts[j + 1]] for j in done])
            table = np.repeat(np.arange(len(done)), np.diff(starts)[done])
            result[users] = read(at.ravel()[users], first[table], cumulative, table)
    except _UnderivableError as error:
        raise NotDerivable(
            f"Family {family.name} has no `{fact}`, and one cannot be derived from A: {error}. "
            f"Supply it, as in family(A, {fact}=...)."
        ) from None
    return result.reshape(at.shape)


class _UnderivableError(Exception):
    """A does not give the masses."""


def _chunks(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    size = max(MAX_WINDOW // width, 1)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _tables(family: RowFamily, rows: RowInputs) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield some rows at a time, the first count of each one's window, and its cumulative masses."""
    shape = {name: rows[name] for name in family.facts.shapes}
    each = family(**shape).prepared()
    eta = np.nan_to_num(rows["eta"], posinf=_FAR_ETA, neginf=-_FAR_ETA)
    trials = rows["trials"]
    mean = trials * batched.cumulant(each, eta, 1)
    variance = trials * batched.cumulant(each, eta, 2)
    edge = each.get_domain().mean_lower
    lowest = np.where(np.isfinite(edge), np.round(trials * np.nan_to_num(edge, neginf=0)), -np.inf)

    def log_characteristic(part: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return its values at `t` for some rows, and the size of the terms that set its rounding error."""
        values = _complex(family.facts, eta[part, None] + 1j * t, {n: v[part, None] for n, v in shape.items()})
        if not np.isfinite(values[:, 0]).all():
            raise _UnderivableError(f"as written, it overflows at eta = {eta[part][~np.isfinite(values[:, 0])][0]:g}")
        change = values - values[:, :1]
        size = 1 + trials[part] * (1 + np.abs(values[:, 0])) + np.abs(eta[part] * mean[part])
        log_modulus = trials[part, None] * np.maximum(change.real, _LEAST_LOG)
        phase = trials[part, None] * change.imag
        return log_modulus + 1j * phase, size

    widths = 2 ** np.ceil(np.log2(_WINDOW_DEVIATIONS * np.sqrt(variance) + _LEAST_WINDOW))
    # The characteristic function of a count is back at one after a full turn.
    turn, size = log_characteristic(np.arange(len(eta)), np.array([0, math.tau]))
    if not np.all(np.abs(np.exp(turn[:, 1]) - 1) < 1e-9 + 1e-14 * size):
        raise _UnderivableError("the response is not a count, or a logarithm in A crosses its branch cut")
    pending = np.ones(len(eta), bool)
    errors = np.full(len(eta), np.inf)
    for _ in range(_WIDENINGS):
        if not np.all(widths[pending] <= MAX_WINDOW):
            raise _UnderivableError(f"the distribution spreads over more than {MAX_WINDOW} counts")
        for width in np.unique(widths[pending]).astype(int):
            t = math.tau * np.arange(width // 2 + 1) / width
            for part in _chunks(np.flatnonzero(pending & (widths == width)), width):
                first = np.maximum(np.round(mean[part]) - width // 2, lowest[part])
                logs, size = log_characteristic(part, t)
                masses = np.fft.irfft(np.exp(logs - 1j * t * first[:, None]).conj(), width)
                error = _error(masses, mean[part] - first, variance[part])
                # An error that a wider window does not reduce is rounding in A, and not a folded tail.
                rounding = (error <= 8 * np.finfo(float).eps * size * width) | (error > errors[part] / 4)
                good = rounding & (error <= _TOLERANCE)
                errors[part] = error
                # Where one count has nearly all the mass, A as written often has no digits left for the rest.
                certain = ~good & (variance[part] <= _TOLERANCE)
                masses[certain] = np.arange(width) == (np.round(mean[part]) - first)[certain, None]
                good |= certain
                pending[part[good]] = False
                if good.any():
                    cumulative = np.maximum.accumulate(np.cumsum(masses[good], axis=1).clip(0, 1), axis=1)
                    yield part[good], first[good], cumulative / cumulative[:, -1:]
        widths = 2 * widths
    if pending.any():
        raise _UnderivableError(
            f"at eta = {eta[pending][0]:g} the masses are negative or have the wrong moments, so A crosses a "
            "branch cut, loses its digits, or is not the log-partition of a count"
        )


def _error(masses: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return how much probability each row must have misplaced, going by its signs and two moments."""
    width = masses.shape[1]
    centred = (np.arange(width) - mean[:, None]) / width
    first = np.sum(masses * centred, axis=1)
    second = np.sum(masses * centred**2, axis=1)
    return -np.minimum(masses, 0).sum(axis=1) + np.abs(first) + np.abs(second - variance / width**2)


def _complex(facts: Facts, points: np.ndarray, shape: RowInputs) -> np.ndarray:
    """Evaluate A as written at complex points: the safe form compares its argument with real numbers."""
    count = points.size

    def blocks(values: np.ndarray) -> np.ndarray:
        return np.resize(np.broadcast_to(values, points.shape), (-(-count // _BLOCK), _BLOCK))

    z = blocks(points)
    shape = {name: blocks(values) for name, values in shape.items()}
    evaluate = compiled(_evaluate, static=1)
    try:
        values = [evaluate(facts, z[j], {name: v[j] for name, v in shape.items()}) for j in range(len(z))]
    except (TypeError, ValueError, NotImplementedError) as error:
        raise _UnderivableError(f"it does not accept a complex eta ({error})") from error
    return np.concatenate(values)[:count].reshape(points.shape)


def _evaluate(facts: Facts, z: jax.Array, shape: dict[str, Any]) -> jax.Array:
    return jax.vmap(lambda point, values: call(facts.log_partition, point, **values))(z, shape)
