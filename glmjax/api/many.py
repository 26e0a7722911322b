"""`fit_many`: thousands of models in one call."""

import warnings
from functools import partial
from typing import Any, Unpack

import jax
import numpy as np

from glmjax import families
from glmjax.api.single import callers_variables
from glmjax.batch.diagnose import fit_models
from glmjax.batch.engine import Engine
from glmjax.batch.inference import Inference, no_replicates
from glmjax.batch.outcome import Outcome
from glmjax.batch.shapes import fit_with_shapes
from glmjax.batch.stack import Stack
from glmjax.batch.verification import refuse_unverified
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Settings
from glmjax.inputs.options import Options, check_exposure, given_options, read_settings
from glmjax.inputs.problem import free_coefficients, read_start, with_starting_shapes
from glmjax.inputs.response import baseline_position
from glmjax.inputs.stacks import check_size, read_stack
from glmjax.results.fits import Fits
from glmjax.results.messages import FitWarning, listing
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.devices import Devices
from glmjax.runtime.precision import on_host
from glmjax.runtime.progress import progress_bar
from glmjax.solver.observations import statistics
from glmjax.solver.status import Status

_PEEKED = 32  # models whose responses choose the branch of A

_ADVICE = {
    Status.SEPARATED: "some coefficients run to infinity, as for an all-zero response or group",
    Status.BOUNDARY: "a mean or a shape parameter is at the edge of its range",
    Status.MAX_ITER: "not converged, so raise max_iter",
    Status.INVALID: "no usable rows, or values that the family or the options do not allow",
}


def fit_many(
    X: Any,
    Y: Any,
    family: Family | str,
    intercept: bool = True,
    *,
    data: Any = None,
    shape_method: str | None = None,
    **options: Unpack[Options],
) -> Fits:
    """Fit one model for each column of `Y`. A model that cannot be fitted gets a status, and harms no other.

    Args:
        X: An (n, p) design that all share, (m, n, p) designs, or a one-sided formula with `data`.
        Y: (n, m) responses, dense or SciPy sparse; or (n,), for one response under m sets of weights. A
            vector family adds a last axis, but class labels need none. A NaN drops that row for that model only.
        family: A shape parameter may be bound to one value for each model. Unbound ones are estimated.
        intercept: Whether to put a column of ones first.
        data: The frame for a formula, and for options given as column names.
        shape_method: "ml", or "cox_reid" to adjust for the coefficients estimated. The default is
            "cox_reid" for an overdispersion parameter, such as the negative binomial's alpha, and else "ml".
        **options: Those of `fit` but `cov_type` and `groups`. Per-row options are (n,) or (n, m).

    Example:
        >>> fits = fit_many([[0.0], [1.0], [2.0]], [[1, 4], [2, 2], [4, 1]], "poisson")
        >>> fits.params[:, 1].round(4).tolist()
        [0.6931, -0.6931]
    """
    if options.get("cov_type") not in (None, "nonrobust") or options.get("groups") is not None:
        raise ValueError("gj.fit_many has no robust covariances. Leave cov_type and groups out, or use gj.fit.")
    given = given_options("gj.fit_many", options, refused=("groups",))
    devices, family = Devices(given.get("mesh")), families.resolve(family)
    if devices.spans_processes:
        raise ValueError("Models are independent, so give each process its own columns of Y and a mesh of its devices.")
    stack = read_stack(X, Y, family, intercept, data, given, callers_variables())

    if stack.classes is not None:
        family = family(baseline=baseline_position(family, stack.classes))
    family, estimated = with_starting_shapes(family)
    varying = {name: value for name, value in family.params.items() if np.ndim(value) or name in estimated}
    shape = {name: np.array(np.broadcast_to(value, stack.m)) for name, value in varying.items()}
    family, branch = _peek(stack, family(**{name: values[0] for name, values in shape.items()}))
    model = Likelihood.of(family.prepared(branch), given.get("link"))
    check_exposure(model, given)
    free = free_coefficients(stack.layout, family.dim)
    check_size(free.size)
    settings = read_settings(given, model, free.size, estimated)
    cox_reid = _wants_cox_reid(shape_method, family, settings)

    engine = Engine(stack, model, branch, settings, free, devices)
    start = _starts(engine, given.get("start_params"))
    not_overdispersed = np.zeros(stack.m, bool)
    if estimated:
        with progress_bar(settings.progress, None, "fits") as tick:  # the searches decide how many there are
            outcome, not_overdispersed = fit_with_shapes(engine, start, shape, cox_reid, tick)
    else:
        with progress_bar(settings.progress, stack.m, "models") as tick:
            outcome = fit_models(engine, np.arange(stack.m), start, shape, tick)
    refuse_unverified(engine, outcome)
    outcome.status[not_overdispersed] = Status.CONVERGED  # only now, as a user's A need not be verifiable there
    outcome.estimates[outcome.status == Status.INVALID] = np.nan
    inference = Inference(engine, outcome)
    _warn(engine, outcome, inference)
    return Fits(engine, outcome, inference)


def _wants_cox_reid(shape_method: str | None, family: Family, settings: Settings) -> bool:
    if shape_method is None:
        return settings.penalty is None and family.facts.overdispersion in settings.estimated
    if shape_method not in ("ml", "cox_reid") or not settings.estimated:
        raise ValueError('shape_method is "ml" or "cox_reid", and needs a family with an unbound shape parameter.')
    if shape_method == "cox_reid" and settings.penalty is not None:
        raise ValueError('The Cox-Reid adjustment is for unpenalised fits. Use shape_method="ml".')
    return shape_method == "cox_reid"


def _statistics(family: Family, y: jax.Array, trials: jax.Array | None) -> jax.Array:
    return jax.vmap(lambda y, trials: statistics(family, y, trials).t)(y, trials)


_compiled_statistics = quick_jit(_statistics)


def _peek(stack: Stack, family: Family) -> tuple[Family, np.ndarray | None]:
    """The family with its `dim`, and a typical mean of T(y) if its domain has to be probed."""
    with on_host():
        rows = {name: np.broadcast_to(values, (_PEEKED, *values.shape)) for name, values in stack.shared.items()}
        rows |= stack.take_rows(np.linspace(0, stack.m - 1, _PEEKED).astype(int), np.float64)
        y, trials = rows.pop("y"), rows.get("trials")
        if family.is_vector or y.ndim > 2 or trials is not None:
            t = jax.eval_shape(partial(_statistics, family), y, trials)
            family = family.with_dim(t.shape[-1]) if family.is_vector else family
        for name, values in rows.items():
            if values.shape[2:] != ((family.dim,) if family.is_vector and name == "offset" else ()):
                raise ValueError(
                    f"{name} must be (n,) or (n, m); a vector family's offset adds an axis for its components."
                )
        if family.facts.stable and family.facts.domain is not None:
            return family, None
        t = np.ma.masked_invalid(np.asarray(_compiled_statistics(family, y, trials)))
    return family, np.ma.getdata(np.ma.median(t.mean(1), axis=0)) if t.count(axis=(0, 1)).all() else None


def _starts(engine: Engine, start: Any) -> np.ndarray:
    m, shape = engine.stack.m, engine.free.shape
    if start is None:
        return engine.default_starts(m)
    if np.shape(start) != (m, *shape):
        start = read_start(start, engine.stack.layout.names, tuple(range(shape[1])) if shape[1:] else None)
    elif hasattr(start, "columns") and set(start.columns) == set(engine.stack.layout.names):
        start = start[engine.stack.layout.names]
    return engine.inner(np.nan_to_num(np.broadcast_to(np.asarray(start, float), (m, *shape)), posinf=0, neginf=0))


def _warn(engine: Engine, outcome: Outcome, inference: Inference) -> None:
    counts = np.bincount(outcome.status, minlength=len(Status))
    parts = [f"{counts[status]:,} {status} ({advice})" for status, advice in _ADVICE.items() if counts[status]]
    messages = [f"Of {len(outcome.status):,} models, {'; '.join(parts)}. See `status`."] if parts else []
    aliased = engine.aliased.reshape(len(engine.free), -1).any(1)
    if aliased.any():
        names = [name for name, flag in zip(engine.stack.layout.names, aliased, strict=True) if flag]
        messages.append(f"The columns {listing(names)} are aliased, so their estimates are NaN. Remove them.")
    if short := np.count_nonzero((outcome.rank < engine.basis.estimable.sum()) & (outcome.status != Status.INVALID)):
        messages.append(f"In {short:,} models some columns are aliased in the rows used, and their estimates are NaN.")
    if inference.is_quasi and inference.lacks_replicates:
        messages.append(no_replicates(engine.likelihood.family))
    invalid = np.flatnonzero(outcome.status == Status.INVALID)
    if (first := next((j for j in invalid if outcome.refusals[j]), None)) is not None:
        messages.append(f"The model at position {first}, for one: {outcome.refusals[first]}")
    if messages:
        warnings.warn(" ".join(messages), FitWarning, stacklevel=3)
