"""What went wrong in a fit, and what to do about it."""

import warnings
from typing import TYPE_CHECKING, Any

from glmjax.fitting.data import MAX_HESSIAN
from glmjax.runtime.messages import FitWarning, listing
from glmjax.solver.status import Status

if TYPE_CHECKING:
    from glmjax.results.fit import Fit


def _has_constant_response(fit: "Fit") -> bool:
    if fit._training is None or fit._training.data.devices.spans_processes:
        return False
    t = fit._training.data.t
    return bool((t == t[0]).all())


def _vanished_factors(layout: Any) -> list[str]:
    """The factors of a formula that have one level, and so no columns."""
    if not layout.formula:
        return []
    used = {part.factor for block in layout.blocks if block.width for part in block.parts}
    return [name for name, levels in layout.levels.items() if len(levels) == 1 and name not in used]


def _mean_on_edge(fit: "Fit") -> str:
    cause = f"The optimum is on the boundary: the {fit.link} link puts some fitted means on the edge of their range."
    remedy = "a link that cannot reach the edge, such as the family's default"
    if fit._shrunk:
        return f"{cause} To avoid that, use {remedy}."
    condition = "" if fit._record.cov_type == "nonrobust" else ", in a fit without cov_type,"
    return (
        f"{cause} Standard errors, Wald tests and Wald intervals do not hold there, and are NaN. Estimates and "
        f'predictions still work, and so do{condition} drop1(), gj.anova and conf_int(method="profile"). '
        f"For standard errors, use {remedy}."
    )


TOO_LARGE_TO_PROFILE = (
    "This Firth fit is too large to profile by default, so its p-values and intervals are Wald's, which are "
    'conservative for a column that nearly separates the data. drop1() and conf_int(method="profile") use the '
    "penalised likelihood, at any cost."
)


def warn_of_wald_default(fit: "Fit") -> None:
    if fit._could_be_profiled and not fit._profiled:
        warnings.warn(TOO_LARGE_TO_PROFILE, FitWarning, stacklevel=3)


def troubles(fit: "Fit") -> list[str]:
    """The sentences of a fit's warning, which its summary repeats."""
    found, likelihood, messages = fit._estimate, fit._estimate.likelihood, []
    layout = fit._labels.layout
    if fit.separated and _has_constant_response(fit):
        messages.append(
            f"The response {fit._labels.response_name!r} is at the same edge of its range in every row, as when it is "
            f"all zero. So the data are separated, and {listing(fit.separated)} have no finite estimate. "
            "Check the response and the rows used."
        )
    elif fit.separated:
        can_use_firth = likelihood.linear and not likelihood.family.is_vector
        messages.append(
            f"The data are separated: the likelihood keeps rising as the coefficients of {listing(fit.separated)} "
            "run to infinity, so they have no estimate. The others are those of the limit. For finite estimates, "
            f"merge or drop those columns, or pass penalty={'gj.Firth()' if can_use_firth else 'gj.ElasticNet(...)'}."
        )
    if found.shape_at_bound:
        values = ", ".join(f"{name} = {value:.3g}" for name, value in fit.family_params.items())
        messages.append(
            f"The likelihood is highest at the edge of a shape parameter's range ({values}), so the fit is that "
            "of the limiting family. Use that family, or bind the parameter."
        )
    if found.mean_on_edge:
        messages.append(_mean_on_edge(fit))
    if fit.status == Status.MAX_ITER:
        hint = f" {likelihood.family.validity_hint}" if likelihood.family.validity_hint else ""
        remedy = "" if fit.solver == "newton" or found.params.size > MAX_HESSIAN else ' use solver="newton",'
        messages.append(
            f"The fit did not converge: it stopped after {fit.n_iter} iteration{'s' * (fit.n_iter != 1)}, short of "
            f"the optimum, so do not rely on its results. Raise max_iter,{remedy} or check that the family and link "
            f"suit the data.{hint}"
        )
    if found.confounded is not None:
        messages.append(
            f"The columns {listing(fit.aliased)} are aliased: they are combinations of one another. Above "
            f"{MAX_HESSIAN:,} coefficients none can be dropped, so all their estimates are NaN, and `rank` is too "
            "high. Remove the redundant ones from the model."
        )
    elif fit.aliased:
        ones = " If X has a column of ones, pass intercept=False." * (layout.has_intercept and not layout.formula)
        messages.append(
            f"The columns {listing(fit.aliased)} are aliased: each is a combination of earlier ones, so they were "
            f"dropped and their estimates are NaN. Remove them from the model.{ones}"
        )
    if vanished := _vanished_factors(layout):
        messages.append(
            f"The factors {listing(vanished)} have only one level in the rows used, so they add no columns. "
            "Check the rows, or remove them from the formula."
        )
    if fit.df_resid < 0 and not fit._shrunk:
        messages.append(
            f"The freq_weights add up to {fit.nobs:.6g} observations, fewer than the {fit.rank:,} coefficients, so "
            "standard errors are NaN or meaningless. They count repeated rows: pass relative weights as `weights`."
        )
    return messages
