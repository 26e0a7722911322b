"""The options of a fit: their names, their defaults, and the combinations that cannot work."""

import difflib
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np
from jax.sharding import Mesh

from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import LINKS, Link
from glmjax.fitting.data import MAX_HESSIAN, Settings
from glmjax.penalties import ElasticNet, Firth
from glmjax.runtime.forks import refuse_forked
from glmjax.solver.directions import Method, Newton, Optax, ProximalNewton, lbfgs

PER_ROW = ("offset", "exposure", "weights", "freq_weights", "trials", "groups")
COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster")


class Options(TypedDict, total=False):
    """The keyword options of `glm` and `fit`. `docs/fitting.md` describes each."""

    link: str | Link | None
    offset: Any
    exposure: Any
    weights: Any
    freq_weights: Any
    trials: Any
    solver: Any
    penalty: ElasticNet | Firth | None
    cov_type: str
    groups: Any
    start_params: Any
    max_iter: int | None
    tol: float | None
    dtype: Any
    mesh: Mesh | None
    progress: bool | None


def given_options(caller: str, options: Mapping[str, Any], refused: Collection[str] = ()) -> dict[str, Any]:
    """The options that were set, after checking that `caller` takes each."""
    refuse_forked()
    known = [name for name in Options.__annotations__ if name not in refused]
    for name, value in options.items():
        if name in refused and value is not None:
            raise ValueError(f"{caller} does not take the option {name}. It takes {', '.join(known)}.")
        if name not in Options.__annotations__:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(known)}."
            raise TypeError(f"{caller} has no option {name!r}. {hint}")
    given = {name: value for name, value in options.items() if value is not None}
    cov_type = given.get("cov_type", "nonrobust")
    if cov_type not in COV_TYPES:
        raise ValueError(f"Unknown cov_type {cov_type!r}. Use one of {', '.join(COV_TYPES)}.")
    if (cov_type == "cluster") != ("groups" in given):
        raise ValueError('cov_type="cluster" and groups go together: give both, or neither.')
    if not isinstance(given.get("penalty", Firth()), ElasticNet | Firth):
        raise ValueError(f"penalty must be gj.ElasticNet(...), gj.Firth() or None, not {given['penalty']!r}.")
    if isinstance(given.get("penalty"), ElasticNet) and cov_type != "nonrobust":
        raise ValueError("An elastic-net fit has no standard errors, so leave cov_type out.")
    if "mesh" in given and not isinstance(given["mesh"], Mesh):
        raise ValueError(f"mesh must be a jax.sharding.Mesh, not {type(given['mesh']).__name__}.")
    if not isinstance(given.get("progress", True), bool):
        raise ValueError(f"progress must be True, False or None, not {given['progress']!r}.")
    return given


def _method(solver: Any) -> tuple[Method, int]:
    """The back end, and its default number of iterations."""
    if isinstance(solver, str) and solver in ("newton", "lbfgs"):
        return (Newton(), 100) if solver == "newton" else (lbfgs(), 2_000)
    if callable(getattr(solver, "init", None)) and callable(getattr(solver, "update", None)):
        return Optax(solver), 10_000
    raise ValueError(f'solver must be "newton", "lbfgs" or an optimizer like optax.adam(0.1), not {solver!r}.')


def solver_name(method: Method) -> str:
    return "newton" if method.second_order else "lbfgs" if method.searches else "optax"


def _precision(dtype: Any) -> Any:
    try:
        number = np.dtype(dtype).type
    except TypeError:
        number = None
    if number not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float64 or float32, not {dtype!r}.")
    return number


def read_settings(
    options: Mapping[str, Any], likelihood: Likelihood, size: int, estimated: tuple[str, ...] = ()
) -> Settings:
    """Turn checked options into the solver's settings, for a model with `size` coefficients."""
    solver, penalty = options.get("solver", "newton"), options.get("penalty")
    if isinstance(penalty, ElasticNet) and isinstance(penalty.strength, Real) and penalty.strength == 0:
        penalty = None
    lasso = isinstance(penalty, ElasticNet) and penalty.l1_ratio > 0
    method, max_iter = _method(solver)
    if lasso and not method.second_order:
        raise ValueError('optax cannot set coefficients to zero. Use solver="newton", or ridge (l1_ratio=0).')
    if lasso:
        method = ProximalNewton()
    elif size > MAX_HESSIAN and method.second_order:
        method, max_iter = _method("lbfgs")
    if isinstance(penalty, Firth):
        _check_firth(likelihood, size, estimated)
        max_iter = max(max_iter, 2_000)  # its steps use a bound on the Hessian, so they converge only linearly

    number = _precision(options.get("dtype", np.float64))
    tol = options.get("tol", 1e-8 if number is np.float64 else 1e-3)
    max_iter = options.get("max_iter", max_iter)
    if not (isinstance(tol, Real) and 0 < float(tol) < np.inf):
        raise ValueError(f"tol is a distance in standard errors and must be positive, not {tol!r}.")
    if not (isinstance(max_iter, Integral) and int(max_iter) > 0):
        raise ValueError(f"max_iter must be a positive integer, not {max_iter!r}.")
    return Settings(method, float(tol), min(int(max_iter), 2**30), number, penalty, estimated, options.get("progress"))


def _check_firth(likelihood: Likelihood, size: int, estimated: tuple[str, ...]) -> None:
    if likelihood.family.is_vector or not likelihood.linear:
        raise ValueError(
            f"Firth's penalty needs a scalar family and a link that is linear in eta, not {likelihood.family.name} "
            f'with the {likelihood.link_name} link. Use link="canonical", or a ridge penalty.'
        )
    if estimated:
        raise ValueError(f"Firth's penalty needs {estimated[0]} to be known. Bind it, as in {likelihood.family!r}.")
    if size > MAX_HESSIAN:
        raise ValueError(f"Firth's penalty takes at most {MAX_HESSIAN:,} columns, not {size:,}. Use ridge.")


def refuse_firth_dispersion(caller: str, likelihood: Likelihood, settings: Settings) -> None:
    if isinstance(settings.penalty, Firth) and likelihood.family.dispersion:
        raise ValueError(f"Firth's penalty needs the dispersion, which {caller} does not estimate. Use gj.fit.")


def check_exposure(likelihood: Likelihood, rows: Collection[str]) -> None:
    """An exposure multiplies the mean under a log link, and the hazard under cloglog."""
    if "exposure" in rows and not (likelihood.multiplicative or likelihood.link == LINKS["cloglog"]):
        remedy = (
            "Pass an offset for each component" if likelihood.family.is_vector else 'Use link="log", or pass an offset'
        )
        raise ValueError(
            f"exposure adds its log to the linear predictor, which means nothing under the {likelihood.link_name} "
            f"link of family {likelihood.family.name}. {remedy}."
        )
