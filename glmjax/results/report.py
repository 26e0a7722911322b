"""What the summary of a fit says: its figures, its table of coefficients and its notes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from glmjax.exponential.joint import DISPERSION
from glmjax.inference.tails import check_alpha
from glmjax.results import absorbed, intervals
from glmjax.results.coefficients import threshold_cells, threshold_names
from glmjax.results.model import FittedModel
from glmjax.results.summary import Summary
from glmjax.results.troubles import iterations, troubles
from glmjax.runtime.sizes import MAX_HESSIAN
from glmjax.solver.observations import KNOWN

_MOST_ROWS = 2000  # coefficients shown; `params` has them all
_RATIOS = {"logit": "odds ratio", "cloglog": "hazard ratio", "canonical": "exp(estimate)"}


def summarise(model: FittedModel, alpha: float, exponentiate: bool) -> Summary:
    """Lay out a fit's figures, with intervals at level `alpha`."""
    check_alpha(alpha)  # even where there are no intervals
    columns = _columns(model, alpha, exponentiate)
    header = ["", *(column.heading for column in columns)]
    return Summary(_title(model), _facts(model), header, _tables(model, columns), _notes(model))


def _title(model: FittedModel) -> str:
    formula = model.layout.formula or model.labels.response_name
    if model.joint and isinstance(formula, list):  # whose last entry, for the constants, is not the user's
        formula = [f"{name or ''} {text}".strip() for name, text in zip(model.labels.predicted, formula, strict=False)]
    title = "GLM: " + (formula if isinstance(formula, str) else "; ".join(formula))
    for option, column in model.labels.shifts.items():
        if option.startswith(KNOWN):
            title += f", with {option.removeprefix(KNOWN)} " + (f"from {column}" if column else "by row")
        else:
            title += f", with {option} {column}" if column else f", with {option}"
    return title


# The coefficients


class _Column(NamedTuple):
    heading: str
    values: np.ndarray  # one for each coefficient, flat or not
    to_text: Callable[[float], str]


def _columns(model: FittedModel, alpha: float, exponentiate: bool) -> list[_Column]:
    def on_scale(values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(values) if exponentiate else values

    columns = [_Column(_ratio_name(model) if exponentiate else "estimate", on_scale(model.params), _number)]
    if not model.has_standard_errors:
        return columns
    if not exponentiate:
        columns.append(_Column("std. error", model.bse, partial(_number, digits=4)))
    tests = intervals.coefficient_tests(model)
    lower, upper = on_scale(intervals.confidence_limits(model, alpha, intervals.default_interval(model))).T
    return [
        *columns,
        _Column(tests.name, tests.statistics, _statistic),
        _Column("p-value", tests.p_values, _p_value),
        _Column(f"{50 * alpha:g}%", lower, _number),
        _Column(f"{100 - 50 * alpha:g}%", upper, _number),
    ]


def _listed_columns(model: FittedModel) -> np.ndarray:
    return np.flatnonzero(~model.is_absorbed.reshape(len(model.free), -1)[:, 0])


def _tables(model: FittedModel, columns: list[_Column]) -> dict[str, list[list[str]]]:
    labels = model.labels
    names = model.layout.names
    free = model.free.reshape(len(names), -1)
    headings = [""]
    if model.joint:
        headings = list(model.shown.components or headings)
    elif labels.components is not None:
        headings = [model.family.encoding.component_title(each, labels.classes) for each in labels.components]
    listed = _listed_columns(model)[:_MOST_ROWS]
    tables = {}
    for k, heading in zip(model.shown.columns, headings, strict=True):
        rows = listed[free[listed, k]]
        tables[heading] = _rows(columns, [names[j] for j in rows], rows * free.shape[1] + k)
    if len(thresholds := threshold_cells(model.estimate.likelihood)):
        tables["thresholds"] = _rows(columns, threshold_names(labels.classes), thresholds)
    return tables


def _rows(columns: list[_Column], names: list[str], cells: np.ndarray) -> list[list[str]]:
    texts = [map(column.to_text, column.values.ravel()[cells]) for column in columns]
    return [list(row) for row in zip(names, *texts, strict=True)]


def _ratio_name(model: FittedModel) -> str:
    """What the exponential of a coefficient is."""
    domain = model.family.domain
    if model.joint and model.record.link in (*_RATIOS, "log"):  # each predictor has a scale of its own
        return "exp(estimate)"
    if model.estimate.likelihood.multiplicative and domain is not None:
        if domain.mean_upper == 1:
            return "risk ratio"
        is_count = domain.lower_attained and not np.isinf(domain.mean_lower)
        return "rate ratio" if is_count else "mean ratio"
    link = model.record.link
    if link not in _RATIOS:
        raise ValueError(f"Under the {link} link, exponentiated coefficients are not ratios. Leave exponentiate out.")
    return _RATIOS[link]


def _number(value: float, digits: int = 5) -> str:
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def _statistic(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1e6 else f"{value:.1e}"


def _p_value(value: float) -> str:
    if value < 1e-300:
        return "<1e-300"
    return f"{value:.1e}" if value < 1e-3 else f"{value:.4f}"


# The fit as a whole


def _facts(model: FittedModel) -> list[tuple[str, str]]:
    record = model.record
    facts = [("Family", record.family), ("Link", record.link), ("Observations", f"{round(model.nobs, 4):,}")]
    if record.n_missing:
        facts.append(("Missing rows", f"{record.n_missing:,} dropped"))
    if model.has_rank:
        bound = "" if model.has_exact_rank else "at least "
        facts.append(("Residual df", f"{bound}{round(model.df_resid, 4):,}"))
    facts += absorbed.facts(model)
    facts.append(("Status", f"{model.estimate.status}, {iterations(model.estimate.n_iter)} of {record.solver}"))
    if record.is_robust:
        clusters = f", {record.n_clusters:,} groups" if record.n_clusters else ""
        facts.append(("Covariance", record.cov_type + clusters))
    if record.penalty.description is not None:
        facts.append(("Penalty", record.penalty.description))
    figures = {
        "Deviance": model.deviance,
        "Null deviance": model.null_deviance,
        "Log-likelihood": model.llf,
        "AIC": model.aic,
        "BIC": model.bic,
    }
    facts += [(name, _number(value, 8)) for name, value in figures.items() if not np.isnan(value)]  # see `_notes`
    if (model.has_scale and model.has_rank) or DISPERSION in model.constants:
        facts.append(("Dispersion", _number(model.dispersion)))
    for name, value in model.family_params.items():
        se = model.family_params_bse.get(name)
        origin = "" if se is None else " (estimated)" if np.isnan(se) else f" (std. error {se:.4g})"
        facts.append((name, f"{value:.5g}{origin}"))
    return facts


def _notes(model: FittedModel) -> list[str]:
    notes = troubles(model)
    labels = model.labels
    if labels.classes is not None and not model.family.is_vector:
        notes.append(f"The level modelled is {labels.classes[1]!r}, against {labels.classes[0]!r}.")
    if note := _note_on_standard_errors(model):
        notes.append(note)
    if model.record.is_moderated:
        notes.append(
            f"Standard errors, tests and intervals are the batch's, by quasi-likelihood on {model.df_test:,.1f} df."
        )
    elif model.is_profiled:
        notes.append("Tests and intervals are from the profile of the penalised likelihood.")
    elif model.is_firth:
        notes.append(intervals.TOO_LARGE_TO_PROFILE if model.could_be_profiled else "Tests and intervals are Wald's.")
    if np.isnan(model.deviance) and not model.joint:
        notes.append(
            "There is no deviance, because some observation has no finite saturated fit in this family, or A cannot "
            "be evaluated that far out. If A is your own, write it with stable functions, such as log_ndtr."
        )
    if np.isnan(model.llf):
        cause = "the family has no log_base_measure"
        if model.family.has_base_measure:
            cause = "some response has no density, as a count that is not whole"
        for name, (low, high) in model.family.facts.density_ranges:
            if not low < model.family_params.get(name, high) <= high:
                cause = f"the density needs a {name} between {low:g} and {high:g}"
        notes.append(f"There is no log-likelihood, AIC or BIC, because {cause}. Tests do not need them.")
    if model.estimate.absorbed is not None and not model.layout.absorbed:
        notes.append("The absorbed terms and the intercept have no standard errors. `params` has their estimates.")
    if len(_listed_columns(model)) > _MOST_ROWS:
        notes.append(f"Only the first {_MOST_ROWS:,} columns are shown. `params` has them all.")
    return notes


def _note_on_standard_errors(model: FittedModel) -> str | None:
    if model.is_shrunk:
        return "Penalised estimates are shrunk, so they have no standard errors, tests, AIC or BIC."
    if model.estimate.root is None:
        return f"There are no standard errors for more than {MAX_HESSIAN:,} coefficients."
    if np.isnan(model.scale):
        return "There are no standard errors, because no degrees of freedom are left for the dispersion."
    if model.df_resid <= 0 and model.record.is_robust:
        return "Robust standard errors do not hold, because no degrees of freedom are left for the residuals."
    if model.has_standard_errors and model.record.n_clusters:
        return f"Tests and intervals use Student's t on {model.df_test:,} df, one fewer than the groups."
    return None
