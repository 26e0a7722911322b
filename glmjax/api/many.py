"""`fit_many`: thousands of models in one call."""

from typing import Any, Literal, Never

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike, DTypeLike

from glmjax.api.single import callers_variables
from glmjax.batch.diagnose import fit_models
from glmjax.batch.executor import BatchExecutor
from glmjax.batch.inference import Inference, no_replicates
from glmjax.batch.outcome import Outcome
from glmjax.batch.plan import has_fixed_domain
from glmjax.batch.shapes import fit_with_shapes
from glmjax.batch.verification import refuse_unverified
from glmjax.exponential.family import Family
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.link import Link
from glmjax.fitting.data import Settings
from glmjax.inputs.annotated import read_annotated
from glmjax.inputs.options import CovType, Options, Solver, check_exposure
from glmjax.inputs.parameters import Request, free_coefficients, split_designs, split_formulas, with_constant
from glmjax.inputs.problem import Labels, read_start, shift_columns
from glmjax.inputs.stack import Stack
from glmjax.inputs.stack_reading import check_size, read_stack
from glmjax.penalties import Penalty
from glmjax.results.fits import Fits
from glmjax.runtime.devices import Devices
from glmjax.runtime.messages import listing, warn
from glmjax.runtime.precision import on_host
from glmjax.runtime.progress import progress_bar
from glmjax.solver.status import Status, troubles_among
from glmjax.tables.row_values import PerRow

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
    layer: str | None = None,
    shape_method: Literal["ml", "cox_reid"] | None = None,
    link: str | Link | None = None,
    offset: PerRow | None = None,
    exposure: PerRow | None = None,
    weights: PerRow | None = None,
    freq_weights: PerRow | None = None,
    trials: PerRow | None = None,
    solver: Solver = "newton",
    penalty: Penalty | None = None,
    cov_type: CovType = "nonrobust",
    groups: PerRow | None = None,
    start_params: ArrayLike | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    dtype: DTypeLike | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
    **unknown: Never,
) -> Fits:
    """Fit one model for each column of `Y`. A model that cannot be fitted gets a status, and harms no other.

    An option with a value for each row takes one number, (n,), (n, m), or a column's name with `data`.

    Args:
        X: An (n, p) design that all share, (m, n, p) designs, or a one-sided formula with `data`. For
            several parameters, a list of formulas as in `glm`, or a dict of designs as in `fit`.
        Y: (n, m) responses, dense or SciPy sparse; or (n,), for one response under m sets of weights. A
            vector family adds a last axis, but class labels need none. A NaN drops that row for that model only.
            Of an AnnData, `X` is `Y`, `obs` is the default `data`, and `var_names` label the models.
        family: A shape parameter may be bound to one value for each model, (m,), or to known values by row:
            (n, 1), (n, m) or a column's name. Unbound ones are estimated.
        intercept: Whether to put a column of ones first.
        data: The frame for a formula, and for options given as column names.
        layer: Of an AnnData, in place of its `X`.
        shape_method: "ml", or "cox_reid" to adjust for the coefficients estimated. The default is
            "cox_reid" for an overdispersion parameter, such as the negative binomial's alpha, and else "ml".
        link: A name such as "log" or "probit", a `Link`, or "canonical". By default the family's own.
        offset: Added to the linear predictor.
        exposure: Multiplies the mean under a log link, or the hazard under cloglog. Its log is added to the offset.
        weights: Prior weights, as in R: a row's variance is divided by its weight.
        freq_weights: How many identical observations each row stands for.
        trials: The number of trials behind each count of successes.
        solver: "newton", "lbfgs" or an optax optimizer.
        penalty: Such as `ElasticNet(0.1)` or `Firth()`.
        cov_type: "nonrobust", the sandwich estimators "HC0" to "HC3", or "cluster".
        groups: Each row's cluster in every model, with `cov_type="cluster"`. A list of columns gives several ways.
        start_params: (p,) or (m, p) coefficients to start from, the intercept first.
        max_iter: By default 100 for Newton, 2,000 for L-BFGS or Firth, and 10,000 for another optimizer.
        tol: Stop within this many standard errors of the optimum. By default 1e-8, or 1e-3 in float32.
        dtype: The precision of the passes over the rows: float64, the default, or float32.
        mesh: Devices to split the models over.
        progress: Whether to show a bar. By default it shows for long work, on a terminal or in a notebook.
        **unknown: Any other keyword is an error, which names the nearest option.

    Returns:
        The fitted models. One `FitWarning` counts those without an ordinary optimum.

    Example:
        >>> fits = fit_many([[0.0], [1.0], [2.0]], [[1, 4], [2, 2], [4, 1]], "poisson")
        >>> fits.params[:, 1].round(4).tolist()
        [0.6931, -0.6931]
    """
    options = Options.of("gj.fit_many", locals(), unknown)
    devices = Devices(mesh)
    if devices.spans_processes:
        raise ValueError("Models are independent, so give each process its own columns of Y and a mesh of its devices.")
    is_formula = isinstance(X, str) or (isinstance(X, list) and all(isinstance(text, str) for text in X))
    X, predicted = split_formulas(X, family) if is_formula else split_designs(X)
    request = Request.of(family, link, predicted, in_batch=True)
    X = with_constant(X) if is_formula and request.is_joint else X
    per_row = options.per_row | request.per_row
    Y = read_annotated(Y, layer) or Y
    stack = read_stack(X, Y, request.family, link, intercept, data, per_row, callers_variables())
    executor, shapes = _executor(stack, request, options, devices)
    settings = executor.settings
    cox_reid = _wants_cox_reid(shape_method, executor.likelihood.family, settings)

    start = _starts(executor, start_params)
    not_overdispersed = np.zeros(stack.m, bool)
    if settings.estimated:
        with progress_bar(progress, None, "passes") as tick:  # the searches decide how many there are
            outcome, not_overdispersed = fit_with_shapes(executor, start, shapes, cox_reid, tick)
    else:
        with progress_bar(progress, stack.m, "models") as tick:
            outcome = fit_models(executor, np.arange(stack.m), start, shapes, tick)
    refuse_unverified(executor, outcome)
    outcome.status[not_overdispersed] = Status.CONVERGED  # only now, as a user's A need not be verifiable there
    outcome.estimates[outcome.status == Status.INVALID] = np.nan
    inference = Inference(executor, outcome, options.cov_type)
    _warn(executor, outcome, inference)
    return Fits(executor, outcome, inference, _labels(executor, options, request))


def _executor(
    stack: Stack, request: Request, options: Options, devices: Devices
) -> tuple[BatchExecutor, dict[str, np.ndarray]]:
    """Settle the likelihood and the settings. Also returns the shapes that differ by model, or their starts."""
    known = _known_values(stack)
    estimated = request.held_in_turn
    family = request.bound(known).by_position(stack.classes)
    varying = {name: value for name, value in family.params.items() if np.ndim(value) or name in estimated}
    shapes = {name: np.array(np.broadcast_to(value, stack.m)) for name, value in varying.items()}
    family, branch = _peek(stack, family(**{name: values[0] for name, values in shapes.items()}), request.is_joint)
    likelihood = request.likelihood(family.prepared(None if known else branch), known)
    check_exposure(likelihood, options.per_row)
    free = free_coefficients(stack.layout, likelihood, request.predicted)
    check_size(free.size)
    settings = options.settings(likelihood, stack.layout, free.size, estimated)
    keeps_domain = has_fixed_domain(likelihood.family, shapes, estimated)
    return BatchExecutor(stack, likelihood, branch, settings, free, devices, keeps_domain), shapes


def _labels(executor: BatchExecutor, options: Options, request: Request) -> Labels:
    """Those of any one model, but for the name of its response."""
    stack = executor.stack
    likelihood = executor.likelihood
    family = likelihood.family
    components: tuple | None = None
    if isinstance(likelihood, JointLikelihood):
        components = likelihood.parameters.names
    elif family.dim is not None:
        components = family.encoding.component_names(family.dim, None)
        components = components if stack.classes is None else tuple(stack.classes[position] for position in components)
    return Labels(stack.layout, "y", components, stack.classes, shift_columns(options, request), request.predicted)


def _known_values(stack: Stack) -> dict[str, np.ndarray]:
    """The shape values that are known by row, in the rows of a few models."""
    if not (stack.shared.known or stack.own.known):
        return {}
    with on_host():
        own = jax.device_get(stack.rows(np.linspace(0, stack.m - 1, _PEEKED).astype(int), np.float64))
    known = stack.shared.updated(own).known or {}
    return dict(zip(known, map(np.ravel, np.broadcast_arrays(*known.values())), strict=True))


def _wants_cox_reid(shape_method: str | None, family: Family, settings: Settings) -> bool:
    if shape_method is None:
        return settings.penalty is None and family.facts.overdispersion in settings.estimated
    if shape_method not in ("ml", "cox_reid") or not settings.estimated:
        raise ValueError(
            'shape_method is "ml" or "cox_reid", and needs an unbound shape parameter in a model that is not joint.'
        )
    if shape_method == "cox_reid" and settings.penalty is not None:
        raise ValueError('The Cox-Reid adjustment is for unpenalised fits. Use shape_method="ml".')
    return shape_method == "cox_reid"


def _peek(stack: Stack, family: Family, is_joint: bool) -> tuple[Family, np.ndarray | None]:
    """The family with its `dim`, and a typical mean of T(y) if its domain has to be probed."""
    is_declared = family.facts.declares_domain
    count = 1 if is_declared else _PEEKED
    with on_host(), np.errstate(all="ignore"):
        shared = jax.tree.map(lambda values: np.broadcast_to(values, (count, *values.shape)), stack.shared)
        own = stack.rows(np.linspace(0, stack.m - 1, count).astype(int), np.float64)
        rows = shared.updated(jax.device_get(own))
        y, trials = jax.tree.map(lambda values: values.reshape(-1, *values.shape[2:]), (rows.y, rows.trials))
        t = family.read(y, trials if trials is None or trials.ndim == 1 else None).t
    family = family.sized_for(t)
    for name, values in rows._replace(y=None).given().items():
        if values.shape[2:] != ((family.dim,) if family.is_vector and name == "offset" and not is_joint else ()):
            raise ValueError(
                f"{name} must be (n,) or (n, m); a vector family's offset adds an axis for its components."
            )
    if is_declared:
        return family, None
    t = np.ma.masked_invalid(t.reshape(count, stack.n, *t.shape[1:]))
    return family, np.ma.getdata(np.ma.median(t.mean(1), axis=0)) if t.count(axis=(0, 1)).all() else None


def _starts(executor: BatchExecutor, start: Any) -> np.ndarray:
    m = executor.stack.m
    shape = executor.free.shape
    if start is None:
        return executor.default_starts(m)
    if isinstance(executor.likelihood, JointLikelihood):
        raise ValueError("A batch of models with several parameters finds its own starts. Leave start_params out.")
    if np.shape(start) != (m, *shape):
        start = read_start(start, executor.stack.layout.names, tuple(range(shape[1])) if shape[1:] else None)
    elif hasattr(start, "columns") and set(start.columns) == set(executor.stack.layout.names):
        start = start[executor.stack.layout.names]
    return executor.inner(np.nan_to_num(np.broadcast_to(np.asarray(start, float), (m, *shape)), posinf=0, neginf=0))


def _warn(executor: BatchExecutor, outcome: Outcome, inference: Inference) -> None:
    messages = troubles_among(outcome.status, _ADVICE, "models")
    aliased = executor.aliased.reshape(len(executor.free), -1).any(1)
    if aliased.any():
        names = [name for name, flag in zip(executor.stack.layout.names, aliased, strict=True) if flag]
        messages.append(f"The columns {listing(names)} are aliased, so their estimates are NaN. Remove them.")
    estimable = executor.basis.estimable.ravel()
    lower_rank = np.flatnonzero((outcome.rank < estimable.sum()) & outcome.valid)
    if short := np.count_nonzero(np.isnan(outcome.estimates[lower_rank][:, estimable]).any(1)):
        messages.append(f"In {short:,} models some columns are aliased in the rows used, and their estimates are NaN.")
    if inference.is_quasi and inference.lacks_replicates:
        messages.append(no_replicates(executor.likelihood.family))
    invalid = np.flatnonzero(outcome.status == Status.INVALID)
    if (first := next((j for j in invalid if outcome.refusals[j]), None)) is not None:
        messages.append(f"The model at position {first}, for one: {outcome.refusals[first]}")
    if messages:
        warn(" ".join(messages))
