"""What went wrong in a fit, and what to do about it."""

import numpy as np

from glmjax.inputs.arrays import Layout
from glmjax.results import absorbed
from glmjax.results.model import FittedModel
from glmjax.runtime.messages import listing
from glmjax.runtime.sizes import MAX_HESSIAN
from glmjax.solver.status import Status


def troubles(model: FittedModel, with_aliasing: bool = True) -> list[str]:
    """The sentences of a fit's warning, which its summary repeats.

    Args:
        model: The fit.
        with_aliasing: False for a caller that gives aliased columns an estimate, and so says something else of them.
    """
    messages = (
        _separation(model),
        _shape_at_bound(model),
        _mean_on_edge(model),
        _no_convergence(model),
        _aliasing(model) if with_aliasing else None,
        _factors_with_one_level(model),
        _too_few_observations(model),
        absorbed.bias(model),
        absorbed.rank_bound(model),
    )
    return [message for message in messages if message is not None]


def _separation(model: FittedModel) -> str | None:
    if not model.is_separated:
        return None
    columns = listing(model.separated) or "the effects"
    if model.joint:
        return (
            f"The data are separated: the likelihood keeps rising as the coefficients of "
            f"{_by_parameter(model, model.diverges)} run to infinity, so they have no estimate. The others are those "
            "of the limit. For finite estimates, merge or drop those columns, or choose a family with fewer parameters."
        )
    if _has_constant_response(model):
        return (
            f"The response {model.labels.response_name!r} is at the same edge of its range in every row, as when it is "
            f"all zero. So the data are separated, and {columns} have no finite estimate. "
            "Check the response and the rows used."
        )
    if message := absorbed.separation(model):
        return message
    can_use_firth = model.estimate.likelihood.linear and not model.family.is_vector
    return (
        f"The data are separated: the likelihood keeps rising as the coefficients of {columns} "
        "run to infinity, so they have no estimate. The others are those of the limit. For finite estimates, "
        f"merge or drop those columns, or pass penalty={'gj.Firth()' if can_use_firth else 'gj.ElasticNet(...)'}."
    )


def _by_parameter(model: FittedModel, flags: np.ndarray) -> str:
    """Some coefficients of a joint model, as in "'a', 'b' in zero"."""
    names = np.array(model.layout.names, object)
    parts = zip(model.labels.components or (), flags.T, strict=True)
    return " and ".join(f"{listing(names[own].tolist())} in {parameter}" for parameter, own in parts if own.any())


def _has_constant_response(model: FittedModel) -> bool:
    if not model.has_training or model.training.data.devices.spans_processes:
        return False
    t = model.training.data.t
    return bool((t == t[0]).all())


def _shape_at_bound(model: FittedModel) -> str | None:
    if not model.estimate.shape_at_bound:
        return None
    if model.joint:
        ends = dict(zip(model.labels.components or (), model.params[0], strict=True))
        ends |= {name: each.value for name, each in model.constants.items()}
        edges = [name for name, diverges in zip(ends, model.diverges[0], strict=True) if diverges]
        values = " and ".join(f"{name} = {ends[name]:.3g}" for name in edges)
        return (
            f"The likelihood rises to the edge of the range of {' and '.join(edges)}: {values} in every row. So "
            f"the data show no need for {'it' if len(edges) == 1 else 'them'}, and the fit is that of the limiting "
            "family. Use that family."
        )
    values = ", ".join(f"{name} = {value:.3g}" for name, value in model.family_params.items())
    return (
        f"The likelihood is highest at the edge of a shape parameter's range ({values}), so the fit is that "
        "of the limiting family. Use that family, or bind the parameter."
    )


def _mean_on_edge(model: FittedModel) -> str | None:
    if not model.estimate.mean_on_edge:
        return None
    link = model.record.link
    cause = f"The optimum is on the boundary: the {link} link puts some fitted means on the edge of their range."
    remedy = "a link that cannot reach the edge, such as the family's default"
    if model.is_shrunk:
        return f"{cause} To avoid that, use {remedy}."
    condition = ", in a fit without cov_type," if model.record.is_robust else ""
    return (
        f"{cause} Standard errors, Wald tests and Wald intervals do not hold there, and are NaN. Estimates and "
        f'predictions still work, and so do{condition} drop1(), gj.anova and conf_int(method="profile"). '
        f"For standard errors, use {remedy}."
    )


def iterations(count: int) -> str:
    return "1 iteration" if count == 1 else f"{count} iterations"


def _no_convergence(model: FittedModel) -> str | None:
    if model.estimate.status != Status.MAX_ITER:
        return None
    hint = f" {model.family.validity_hint}" if model.family.validity_hint else ""
    if model.joint:
        hint += (
            " There may also be no ordinary maximum: the data may not tell the parameters apart, may press a predictor "
            "against the edge of its valid values, or may fit a group exactly, so that its spread goes to zero. If the "
            "response is huge or tiny, rescale it."
        )
    elif estimated := model.record.estimated:
        values = ", ".join(f"{name} = {model.family_params[name]:.3g}" for name in estimated)
        hint += f" The search for the shape ended at {values}, and there may be no maximum. If so, bind it."
    if model.estimate.root is None and not model.is_shrunk:
        hint += " Without a Hessian, columns such as years and timestamps must be centred."
    could_use_newton = model.record.solver != "newton" and model.free.size <= MAX_HESSIAN
    remedy = ' use solver="newton",' if could_use_newton else ""
    return (
        f"The fit did not converge: it stopped after {iterations(model.estimate.n_iter)}, short of "
        f"the optimum, so do not rely on its results. Raise max_iter,{remedy} or check that the family and link "
        f"suit the data.{hint}"
    )


def _aliasing(model: FittedModel) -> str | None:
    if not model.has_rank:
        return (
            f"The columns {listing(model.aliased)} are aliased: they are combinations of one another. Above "
            f"{MAX_HESSIAN:,} coefficients none can be dropped, so all their estimates are NaN, and the rank is "
            "not known. Remove the redundant ones from the model."
        )
    if not model.aliased:
        return None
    if model.joint:
        return (
            f"The columns {_by_parameter(model, model.estimate.withheld(model.free))} are aliased: in the rows that "
            "bear on that parameter each is a combination of earlier ones, so their estimates are NaN. Remove them."
        )
    added_intercept = isinstance(model.layout, Layout) and model.layout.has_intercept
    hint = " If X has a column of ones, pass intercept=False." if added_intercept else ""
    others = "earlier ones" if model.estimate.absorbed is None else "the absorbed effects and earlier columns"
    return (
        f"The columns {listing(model.aliased)} are aliased: each is a combination of {others}, so they were "
        f"dropped and their estimates are NaN. Remove them from the model.{hint}"
    )


def _factors_with_one_level(model: FittedModel) -> str | None:
    layout = model.layout
    if isinstance(layout, Layout):
        return None
    used = {part.factor for product in layout.products if product.width for part in product.parts}
    unused = [name for name, levels in layout.levels.items() if len(levels) == 1 and name not in used]
    if not unused:
        return None
    return (
        f"The factors {listing(unused)} have only one level in the rows used, so they add no columns. "
        "Check the rows, or remove them from the formula."
    )


def _too_few_observations(model: FittedModel) -> str | None:
    if model.df_resid >= 0 or model.is_shrunk or not model.has_exact_rank:
        return None
    return (
        f"The freq_weights add up to {model.nobs:.6g} observations, fewer than the {model.rank:,} coefficients, so "
        "standard errors are NaN or meaningless. They count repeated rows: pass relative weights as `weights`."
    )
