"""What went wrong in a fit, and what to do about it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from glmjax.core.solver.status import Status

if TYPE_CHECKING:
    from glmjax.results.fit import Fit


class FitWarning(UserWarning):
    """A fit did not reach an ordinary optimum, or some of its results do not exist."""


def listing(names: Sequence[object], most: int = 10) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def troubles(fit: "Fit") -> list[str]:
    """The sentences of a fit's warning, which its summary repeats."""
    found, model, messages = fit._estimate, fit._estimate.model, []
    if fit.separated:
        can_use_firth = model.linear and not model.family.is_vector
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
    elif fit.status == Status.BOUNDARY:
        messages.append(
            f"The optimum is on the boundary: the {fit.link} link puts some fitted means on the edge of their "
            "range, where standard errors and tests do not hold. Use a link that cannot reach the edge, such as "
            "the family's default."
        )
    if fit.status == Status.MAX_ITER:
        hint = f" {model.family.validity_hint}" if model.family.validity_hint else ""
        remedy = "" if fit.solver == "newton" else ' use solver="newton",'
        messages.append(
            f"The fit did not converge: it stopped after {fit.n_iter} iterations, short of the optimum, so do not "
            f"rely on its results. Raise max_iter,{remedy} or check that the family and link suit the data.{hint}"
        )
    if fit.aliased:
        messages.append(
            f"The columns {listing(fit.aliased)} are aliased: each is a combination of earlier ones, so they were "
            "dropped and their estimates are NaN. Remove them from the model."
        )
    return messages
