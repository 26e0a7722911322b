"""`scan`: each of many columns as an addition to one fitted model."""

from typing import Any

import numpy as np
import pandas as pd
from jax.sharding import Mesh

from glmjax.additions.scanning import Scanned, Scanner
from glmjax.batch.executor import put
from glmjax.batch.moderation import benjamini_hochberg
from glmjax.inputs.candidates import read_candidates
from glmjax.inputs.options import Options
from glmjax.results.fit import Fit, model_of
from glmjax.results.likelihood_ratio import require_likelihood
from glmjax.results.model import FittedModel
from glmjax.runtime import sizes
from glmjax.runtime.devices import Devices
from glmjax.runtime.messages import warn
from glmjax.runtime.precision import on_host
from glmjax.runtime.progress import progress_bar
from glmjax.solver.status import STATUSES, Status, troubles_among

_ADVICE = {
    Status.BOUNDARY: "a mean is at the edge of its range",
    Status.MAX_ITER: "not converged",
    Status.INVALID: "constant, explained by the covariates, infinite, or with too few rows, and so not tested",
}


def scan(
    fit: Fit, G: Any, estimates: bool = True, *, mesh: Mesh | None = None, progress: bool | None = None
) -> pd.DataFrame:
    """Add each column of `G` to a model in turn, as in a genome-wide association study or a screen of features.

    Args:
        fit: The model of the covariates, by plain maximum likelihood, with one linear predictor.
        G: (n, m), with the rows that `fit` was given: a NumPy or JAX array of any number type, a `numpy.memmap`, a
            sparse matrix or a data frame. A NaN or a masked entry drops that row for that column.
        estimates: Whether to refit the model with each column. Without, there are only the tests, which are faster.
        mesh: Devices to split the columns over.
        progress: Whether to show a bar. By default it shows for long work, on a terminal or in a notebook.

    Returns:
        A row for each column. `estimate` and `se` are the refit's, or Firth's where `status` is SEPARATED.
        `statistic` is the score over its standard deviation, and `p_value` is from its saddlepoint approximation.
        Then come `p_adjusted` (Benjamini-Hochberg), `nobs` and `status`.

    Example:
        >>> import glmjax as gj
        >>> fit = gj.glm("y ~ 1", {"y": [1, 3, 4, 8]}, "poisson")
        >>> scan(fit, [[0, 0], [0, 1], [1, 1], [1, 0]])[["estimate", "se"]].round(3)
           estimate     se
        0     1.099  0.577
        1    -0.251  0.504
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"gj.scan takes one fitted model, as from gj.glm, and then G. It got {type(fit).__name__}.")
    if not isinstance(estimates, bool | np.bool_):
        raise ValueError(f"estimates must be True or False, not {estimates!r}.")
    devices = Devices(Options.of("gj.scan", {"mesh": mesh, "progress": progress}, {}).mesh)
    model = model_of(fit)
    _check_model(model, devices)
    candidates = read_candidates(G, model.training.problem.source)
    m = len(candidates.labels)
    step = int(
        np.clip(sizes.SCAN_READ_CELLS // candidates.values.shape[0], len(devices.local), sizes.SCAN_READ_COLUMNS)
    )
    results = Scanned(*np.empty((len(Scanned._fields), m)))
    with on_host(), np.errstate(all="ignore"), progress_bar(progress, m, "columns") as tick:
        scanner = Scanner(model.training, devices, min(step, m), estimates)
        for start in range(0, m, step):
            here = slice(start, start + step)
            columns = candidates.take(here)
            put(results, here, scanner.scan(columns))
            tick(len(columns))
    status = results.status.astype(int)
    for message in troubles_among(status, _ADVICE, "columns"):
        warn(message)
    table = {"estimate": results.estimate, "se": results.se} if estimates else {}
    table |= {
        "statistic": results.statistic,
        "p_value": results.p_value,
        "p_adjusted": benjamini_hochberg(results.p_value),
        "nobs": results.nobs,
    }
    statuses = pd.Series(STATUSES[status], dtype=object)
    return pd.DataFrame(table).assign(status=statuses).set_axis(candidates.labels)


def _check_model(model: FittedModel, devices: Devices) -> None:
    data = model.training.data
    if model.estimate.likelihood.is_vector:
        raise ValueError(
            "gj.scan needs a model with one linear predictor, and shape parameters that are the same in every row. "
            "For others, compare fits with gj.anova."
        )
    if data.effects:
        raise ValueError("gj.scan needs a Hessian of all the covariates, so it takes no fit with absorbed effects.")
    if model.record.penalty.is_applied or model.record.is_robust:
        raise ValueError("gj.scan's tests trust the plain likelihood. Fit the covariates without penalty or cov_type.")
    require_likelihood(model, "gj.scan", holds_shape=True)
    if model.estimate.mean_on_edge or not np.isfinite(model.estimate.predictor).any():
        raise ValueError(
            "The fit's means are on the edge of their range, where a score has no variance. "
            "Check that the response varies, and use a link that cannot reach the edge."
        )
    if data.free.size >= sizes.MAX_BATCH_COEFFICIENTS:
        raise ValueError(f"gj.scan takes under {sizes.MAX_BATCH_COEFFICIENTS:,} covariates, not {data.free.size:,}.")
    if devices.spans_processes or data.devices.spans_processes:
        raise ValueError(
            "Columns are independent, so give each process the whole fit, its own columns and its own mesh."
        )
