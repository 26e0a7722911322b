"""Draws and cumulative probabilities, from a family's facts or, for counts, from A itself."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from glmjax.exponential import batched, fourier
from glmjax.exponential.row_family import RowFamily
from glmjax.exponential.signatures import arguments, call
from glmjax.runtime.precision import is_traced, on_host

FactArguments = dict[str, Any]  # What a fact may name: eta, mean, dispersion, trials and the shape parameters.
ATOM_WIDTH = 4 * np.finfo(float).eps  # a y that is short of an atom by this share of it may be taken to be on it


def sample(family: RowFamily, key: Any, eta: Any, dispersion: Any, trials: Any) -> Any:
    """Return one draw for each eta. See `Family.sample`."""
    sampler = family.facts.sampler
    if isinstance(key, int | np.integer):
        with on_host():
            key = jax.random.key(key)
    if not is_traced(family, key, eta, dispersion, trials):
        with on_host():
            rows, valid = _rows(family, eta, dispersion, trials, np)
            return _blank(_draw(family, key, jax.random.key_data(key), rows), valid, np)
    rows, valid = _rows(family, eta, dispersion, trials, jnp)
    if sampler is None:
        raise ValueError(f"Family {family.name} has no `sampler`, so it cannot draw under jit or vmap.")
    if "key" in arguments(sampler, 0):
        return _blank(call(sampler, key=key, **rows), valid, jnp)
    # Draws have the shape of T(y) where that is y itself, and are otherwise taken to be numbers.
    shape = rows["mean"].shape if family.facts.statistic is None else valid.shape
    draw = functools.partial(_draw, family, None)
    return _blank(_from_trace(draw, shape, rows["mean"].dtype, jax.random.key_data(key), rows), valid, jnp)


def cdf(family: RowFamily, y: Any, eta: Any, dispersion: Any, trials: Any, strict: bool = False) -> Any:
    """Return P(Y <= y), or P(Y < y) if `strict`. See `Family.cdf`."""
    probability = functools.partial(_probability, family, strict)
    if not is_traced(family, y, eta, dispersion, trials):
        with on_host():
            rows, valid = _rows(family, eta, dispersion, trials, np, np.shape(y))
            return _blank(probability(np.broadcast_to(np.array(y, float), valid.shape), rows), valid, np)
    if family.facts.cdf is None and family.facts.log_tails is None:
        raise ValueError(f"Family {family.name} has no `cdf`, so it cannot be evaluated under jit or vmap.")
    rows, valid = _rows(family, eta, dispersion, trials, jnp, np.shape(y))
    y = jnp.broadcast_to(jnp.asarray(y, float), valid.shape)
    return _blank(_from_trace(probability, valid.shape, rows["mean"].dtype, y, rows), valid, jnp)


def log_tails(family: RowFamily, y: np.ndarray, eta: Any, dispersion: Any, trials: Any, strict: bool) -> np.ndarray:
    """Return the logs of `cdf` and of its complement, stacked. Only a `log_tails` fact resolves tiny tails."""
    if family.facts.log_tails is None:
        probability = np.clip(cdf(family, y, eta, dispersion, trials, strict), 0, 1)
        with np.errstate(divide="ignore"):
            return np.array([np.log(probability), np.log1p(-probability)])
    with on_host():
        rows, valid = _rows(family, eta, dispersion, trials, np, y.shape)
    tails = _given_tails(family, _just_below(y) if strict else y, rows)
    return np.array([_blank(tail, valid, np) for tail in tails])


def check_sizes(family: RowFamily, dispersion: Any, trials: Any) -> None:
    """Raise a ValueError if the family needs a `dispersion` and has none, or is given what it does not take."""
    if (dispersion is None) == family.dispersion:
        remedy = "needs `dispersion`, such as a fit's `scale`" if family.dispersion else "has no `dispersion`"
        if dispersion is None or (not is_traced(dispersion) and np.any(np.asarray(dispersion) != 1)):
            raise ValueError(f"Family {family.name} {remedy}.")
    if not family.encoding.has_trials and trials is not None and (is_traced(trials) or np.any(np.asarray(trials) != 1)):
        raise ValueError(f"Family {family.name} takes no `trials`.")


def _draw(family: RowFamily, key: Any, seed: Any, rows: FactArguments) -> np.ndarray:
    # Without the spawn key, key 0 would repeat the stream of the caller's own default_rng(0).
    rng = np.random.default_rng(np.random.SeedSequence(np.asarray(seed, np.uint32).tolist(), spawn_key=(1, 1)))
    if family.facts.sampler is None:
        return fourier.quantile(family, rng.random(rows["mean"].shape), rows)
    return np.asarray(call(family.facts.sampler, key=key, rng=rng, **rows), np.float64)


def _just_below(y: np.ndarray) -> np.ndarray:
    """A step of a few rounding errors, and less than a count, skips an atom at y and changes nothing else."""
    step = np.minimum(2 * ATOM_WIDTH * abs(y), 0.25)
    return np.where(y == 0, -np.finfo(float).tiny, np.nextafter(y - step, -np.inf))


def _probability(family: RowFamily, strict: bool, y: np.ndarray, rows: FactArguments) -> np.ndarray:
    y = _just_below(y) if strict else y
    if family.facts.cdf is not None:
        return np.where(np.isnan(y), np.nan, call(family.facts.cdf, y, **rows))
    if family.facts.log_tails is not None:
        return np.exp(_given_tails(family, y, rows)[0])
    return fourier.cdf(family, y, rows)


def _given_tails(family: RowFamily, y: np.ndarray, rows: FactArguments) -> list[np.ndarray]:
    """Call the `log_tails` fact. It sees only finite y, and may take the log of zero."""
    assert family.facts.log_tails is not None
    finite = abs(y) < np.finfo(float).max
    with np.errstate(all="ignore"):
        tails = call(family.facts.log_tails, np.where(finite, y, 0), **rows)
        if not (isinstance(tails, tuple | list) and len(tails) == 2):
            raise ValueError(f"`log_tails` of family {family.name} must return a pair: log P(Y <= y), log P(Y > y).")
        limits = np.log(np.heaviside([y, -y], 0))
    return [np.where(finite, tail, limit) for tail, limit in zip(tails, limits, strict=True)]


def _rows(
    family: RowFamily, eta: Any, dispersion: Any, trials: Any, xp: ModuleType, shape: tuple = ()
) -> tuple[FactArguments, Any]:
    """Broadcast what the facts may name. Invalid rows get the anchor, and are marked to be blanked."""
    check_sizes(family, dispersion, trials)
    given = {"dispersion": dispersion, "trials": trials, **family.bound}
    rows = {name: xp.asarray(1 if value is None else value, float) for name, value in given.items()}
    if xp is np and not np.all((rows["trials"] >= 0) & (rows["trials"] % 1 == 0)):
        raise ValueError("`trials` must be whole numbers, and not negative.")
    if xp is np and not np.all(rows["dispersion"] > 0):
        raise ValueError("`dispersion` must be positive.")
    eta = xp.asarray(eta, float)
    mean = batched.cumulant(family, eta, 1)
    valid = xp.isfinite(mean).all(axis=-1) if family.is_vector else xp.isfinite(mean)
    batch = np.broadcast_shapes(shape, valid.shape, *(value.shape for value in rows.values()))
    rows = {name: xp.broadcast_to(value, batch) for name, value in rows.items()}
    row = mean.shape[valid.ndim :]
    if xp is not np or not valid.all():  # the anchor's mean is one more program to compile
        anchor = xp.asarray(family.get_domain().anchor, float)
        keep = valid.reshape(valid.shape + (1,) * len(row))
        eta = xp.where(keep, eta, anchor)
        mean = xp.where(keep, mean, batched.cumulant(family, anchor, 1))
    rows["eta"] = xp.broadcast_to(eta, batch + row)
    rows["mean"] = xp.broadcast_to(mean, batch + row)
    return rows, xp.broadcast_to(valid, batch)


def _blank(values: Any, valid: Any, xp: ModuleType) -> Any:
    if values.shape[: valid.ndim] != valid.shape:
        raise ValueError(
            f"A `sampler`, `cdf` or `log_tails` must give one value a row, {valid.shape}, not {values.shape}."
        )
    return xp.where(valid.reshape(valid.shape + (1,) * (values.ndim - valid.ndim)), values, np.nan)[()]


def _from_trace(
    function: Callable[[Any, FactArguments], np.ndarray], shape: tuple, dtype: Any, first: Any, rows: FactArguments
) -> Any:
    """Run a NumPy fact from traced code."""

    def run(first: Any, rows: FactArguments) -> np.ndarray:
        first, rows = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), (first, rows))
        return function(first, rows).astype(dtype)

    return jax.pure_callback(run, jax.ShapeDtypeStruct(shape, dtype), first, rows, vmap_method="sequential")
