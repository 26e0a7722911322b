"""What a fit reports of its absorbed effects."""

import numpy as np
import pandas as pd

from glmjax.inputs.arrays import Layout
from glmjax.results.model import FittedModel
from glmjax.runtime.messages import listing
from glmjax.runtime.sizes import MAX_HESSIAN

FEW_PER_EFFECT = 20  # observations; a logit's slopes are then too large by about one part in this many


def effects(model: FittedModel) -> dict[str, pd.Series]:
    """Each term after the |, with zeros for the effects that are held there."""
    layout = model.layout
    if isinstance(layout, Layout) or not layout.absorbed:
        return {}
    estimate = model.estimate
    values = np.where(model.diverges, estimate.limits, estimate.params)
    if estimate.confounded is not None:
        values[estimate.confounded] = np.nan
    columns = layout.absorbed_columns
    return {
        each.term: pd.Series(values[columns[each.term]], each.index(layout.levels), name=each.term)
        for each in layout.absorbed
    }


def absorbed_terms(model: FittedModel) -> dict[str, np.ndarray]:
    """The absorbed columns of each term that has any, after the | or not."""
    layout = model.layout
    if isinstance(layout, Layout) or model.estimate.absorbed is None:
        return {}
    columns = {term: np.array(at, int) for term, at in (layout.absorbed_columns or layout.terms).items()}
    absorbed = {term: at[model.is_absorbed[at]] for term, at in columns.items() if term != "Intercept"}
    return {term: at for term, at in absorbed.items() if len(at)}


def facts(model: FittedModel) -> list[tuple[str, str]]:
    """For the head of a summary."""
    counts = model.estimate.effect_counts
    if counts is None:
        return []
    sets = [("Absorbed", f"{term}, {len(at):,} effects") for term, at in absorbed_terms(model).items()]
    return [*sets, ("Singletons", f"{counts.singletons:,}")]


def separation(model: FittedModel) -> str | None:
    """The warning of a separated fit with absorbed effects."""
    counts = model.estimate.effect_counts
    if counts is None:
        return None
    diverging = {term: np.count_nonzero(model.diverges[at]) for term, at in absorbed_terms(model).items()}
    parts = [f"{count:,} of the effects of {term}" for term, count in diverging.items() if count]
    slopes = [model.layout.names[j] for j in np.flatnonzero(model.diverges & ~model.is_absorbed)]
    parts += [f"the coefficients of {listing(slopes)}"] if slopes else []
    return (
        f"The data are separated: the likelihood keeps rising as {' and '.join(parts) or 'the intercept'} run to "
        f"infinity, as a group's does if it has no events. That fits {counts.separated:,} of the rows exactly. "
        "The finite estimates and their standard errors are those of the limit, and rest on the other rows."
    )


def bias(model: FittedModel) -> str | None:
    """The warning of the incidental parameter problem (Neyman and Scott 1948), for a mean with two bounds."""
    counts = model.estimate.effect_counts
    domain = model.family.domain
    if counts is None or domain is None or counts.per_effect >= FEW_PER_EFFECT:
        return None
    has_slopes = (model.is_regular & ~model.is_absorbed).any()
    is_linear = model.record.link == "identity"
    if is_linear or not (has_slopes and np.isfinite([domain.mean_lower, domain.mean_upper]).all()):
        return None
    return (
        f"There are only {counts.per_effect:.1f} observations for each finite effect. In a model of probabilities that "
        "biases the slopes away from zero, however many groups there are: in a logit, twofold with 2 rows in a group, "
        "and by about a tenth with 10. Use larger groups, or a Poisson or Gaussian model, which has no such bias."
    )


def rank_bound(model: FittedModel) -> str | None:
    """The warning of a rank that is only a bound."""
    if model.has_exact_rank or not model.has_rank:
        return None
    scale = ", and `scale` and standard errors that depend on `df_resid` may be a little too large"
    depends_on_rank = model.has_scale or model.record.cov_type == "HC1"
    return (
        f"Some effects are redundant in a way that is not counted, as rows link over {MAX_HESSIAN:,} levels outside "
        f"the two largest sets. So `rank` is an upper bound and `df_resid` a lower one"
        f"{scale if depends_on_rank else ''}. "
        "Those effects, AIC and BIC are NaN, and likelihood-ratio tests are refused. The slopes are not affected."
    )
