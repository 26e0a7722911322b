"""A fit's summary, as text and as HTML."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from glmjax.fitting.data import MAX_HESSIAN
from glmjax.inference.tails import critical_value
from glmjax.penalties import ElasticNet
from glmjax.results.messages import TOO_LARGE_TO_PROFILE, troubles

if TYPE_CHECKING:
    from glmjax.results.fit import Fit

_MOST_ROWS = 2000  # coefficients shown; `params` has them all
_WIDTH = 88
_RATIOS = {"logit": "odds ratio", "cloglog": "hazard ratio", "canonical": "exp(estimate)"}


@dataclass(frozen=True, repr=False)
class Summary:
    """Print it, or leave it last in a notebook cell."""

    title: str
    facts: list[tuple[str, str]]
    header: list[str]
    tables: dict[str, list[list[str]]]  # rows of cells under each component's heading, or under ""
    notes: list[str]

    def __repr__(self) -> str:
        import textwrap

        facts = [f"{label + ':':<15} {_printable(value)}" for label, value in self.facts]
        half = (len(facts) + 1) // 2
        left = max(map(len, facts[:half])) + 4
        lines = [_printable(self.title), ""]
        lines += [f"{a:<{left}}{b}".rstrip() for a, b in zip(facts[:half], [*facts[half:], ""], strict=False)]
        tables = {
            name: [self.header, *([_printable(r[0]), *r[1:]] for r in rows)] for name, rows in self.tables.items()
        }
        widths = [max(len(row[j]) for rows in tables.values() for row in rows) for j in range(len(self.header))]
        for name, rows in tables.items():
            lines += ["", _printable(name)] if name else [""]
            for first, *cells in rows:
                lines.append("  ".join([first.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip())
        for note in self.notes:
            lines += ["", textwrap.fill(_printable(note), _WIDTH)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str = "td") -> str:
            first, *rest = map(html.escape, cells)
            return f'<tr><th style="text-align:left">{first}</th>{"".join(f"<{tag}>{c}</{tag}>" for c in rest)}</tr>'

        parts = [
            f"<p><b>{html.escape(self.title)}</b></p>",
            f"<table>{''.join(row(list(f)) for f in self.facts)}</table>",
        ]
        for name, rows in self.tables.items():
            parts.append(f"<table>{row([name, *self.header[1:]], 'th')}{''.join(map(row, rows))}</table>")
        parts += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        # These classes keep a notebook from reading dollar signs in names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _printable(text: str) -> str:
    """Keep line breaks and terminal escapes in users' names from acting as such."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _number(value: float, digits: int = 5) -> str:
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def _statistic(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1e6 else f"{value:.1e}"


def _p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else f"{value:.1e}" if value < 1e-3 else f"{value:.4f}"


def _facts(fit: "Fit") -> list[tuple[str, str]]:
    record, penalty = fit._record, fit._record.penalty
    facts = [("Family", record.family), ("Link", record.link), ("Observations", f"{round(fit.nobs, 4):,}")]
    facts += [("Missing rows", f"{record.n_missing:,} dropped")] if record.n_missing else []
    facts += [
        ("Residual df", f"{round(fit.df_resid, 4):,}"),
        ("Status", f"{fit.status}, {fit.n_iter} iteration{'s' * (fit.n_iter != 1)} of {record.solver}"),
    ]
    clusters = f", {record.n_clusters:,} groups" if record.n_clusters else ""
    facts += [("Covariance", record.cov_type + clusters)] if record.cov_type != "nonrobust" else []
    if isinstance(penalty, ElasticNet):
        facts.append(("Penalty", f"elastic net, strength {penalty.strength:g}, l1_ratio {penalty.l1_ratio:g}"))
    elif penalty is not None:
        facts.append(("Penalty", "Firth"))
    figures = {"Deviance": fit.deviance, "Null deviance": fit.null_deviance, "Log-likelihood": fit.llf}
    figures |= {"AIC": fit.aic, "BIC": fit.bic}
    facts += [(name, _number(value, 8)) for name, value in figures.items() if not np.isnan(value)]  # see `_notes`
    facts += [("Dispersion", _number(fit.scale))] if fit.family.dispersion else []
    for name, value in fit.family_params.items():
        facts.append((name, f"{value:.5g}" + " (estimated)" * (name in record.estimated)))
    return facts


def _notes(fit: "Fit") -> list[str]:
    notes, labels = troubles(fit), fit._labels
    if labels.classes is not None and labels.components is None:
        notes.append(f"The level modelled is {labels.classes[1]!r}, against {labels.classes[0]!r}.")
    if fit._shrunk:
        notes.append("Penalised estimates are shrunk, so they have no standard errors, tests, AIC or BIC.")
    elif fit._estimate.root is None:
        notes.append(f"There are no standard errors for more than {MAX_HESSIAN:,} coefficients.")
    elif np.isnan(fit.scale):
        notes.append("There are no standard errors, because no degrees of freedom are left for the dispersion.")
    elif fit.df_resid <= 0 and fit._record.cov_type != "nonrobust":
        notes.append("Robust standard errors do not hold, because no degrees of freedom are left for the residuals.")
    elif fit._has_errors and fit._record.n_clusters:
        notes.append(f"Tests and intervals use Student's t on {fit._df_test:,} df, one fewer than the groups.")
    if fit._profiled:
        notes.append("Tests and intervals are from the profile of the penalised likelihood.")
    elif fit._is_firth:
        notes.append(TOO_LARGE_TO_PROFILE if fit._could_be_profiled else "Tests and intervals are Wald's.")
    if np.isnan(fit.deviance):
        notes.append(
            "There is no deviance, because some observation has no finite saturated fit in this family, or A cannot "
            "be evaluated that far out. If A is your own, write it with stable functions, such as log_ndtr."
        )
    if np.isnan(fit.llf):
        cause = "the family has no log_base_measure"
        if fit.family.has_base_measure:
            cause = "some response has no density, as a count that is not whole"
        notes.append(f"There is no log-likelihood, AIC or BIC, because {cause}. Tests do not need them.")
    if len(fit._free) > _MOST_ROWS:
        notes.append(f"Only the first {_MOST_ROWS:,} columns are shown. `params` has them all.")
    return notes


def _ratio_name(fit: "Fit") -> str:
    """What the exponential of a coefficient is."""
    domain = fit.family.domain
    if fit._estimate.likelihood.multiplicative and domain is not None:
        is_count = domain.lower_attained and not np.isinf(domain.mean_lower)
        return "risk ratio" if domain.mean_upper == 1 else "rate ratio" if is_count else "mean ratio"
    if fit.link not in _RATIOS:
        raise ValueError(
            f"Under the {fit.link} link, exponentiated coefficients are not ratios. Leave exponentiate out."
        )
    return _RATIOS[fit.link]


def _tests(fit: "Fit") -> tuple[str, object, object]:
    """The name of the coefficients' test statistic, its values and their p-values."""
    known_scale = np.isinf(fit._df_test)
    if fit._profiled:
        return "chi-square" if known_scale else "F", fit._ratios, fit.pvalues
    return "z" if known_scale else "t", fit.tvalues, fit._wald_pvalues


def summarise(fit: "Fit", alpha: float, exponentiate: bool) -> Summary:
    """Lay out a fit's figures, with intervals at level `alpha`."""
    labels = fit._labels
    critical_value(alpha, np.inf)  # refuses a bad alpha, even where there are no intervals
    heading = _ratio_name(fit) if exponentiate else "estimate"

    def table(values: object) -> np.ndarray:
        return np.asarray(values).reshape(len(fit._free), -1)[:_MOST_ROWS]

    def shown(values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(values) if exponentiate else values

    params = table(fit.params)
    columns: dict[str, tuple[np.ndarray, Callable[[float], str]]] = {heading: (shown(params), _number)}
    if fit._has_errors:
        if not exponentiate:
            columns["std. error"] = (table(fit.bse), lambda value: _number(value, 4))
        name, statistics, p_values = _tests(fit)
        columns[name] = (table(statistics), _statistic)
        columns["p-value"] = (table(p_values), _p_value)
        limits = fit.conf_int(alpha, "profile" if fit._profiled else "wald")
        columns[f"{50 * alpha:g}%"] = (shown(table(limits["lower"])), _number)
        columns[f"{100 - 50 * alpha:g}%"] = (shown(table(limits["upper"])), _number)

    names, tables = labels.layout.names, {}
    baseline = [label for label in labels.classes or () if label not in (labels.components or ())]
    for k, component in enumerate(labels.components or [""]):
        title = f"{component} against {baseline[0]}" if fit.family.facts.categorical else str(component)
        tables[title] = [
            [names[j], *(form(values[j, k]) for values, form in columns.values())]
            for j in np.flatnonzero(table(fit._free)[:, k])
        ]
    formula = labels.layout.formula or labels.response_name
    shifts = "".join(f", with {name}{f' {column}' if column else ''}" for name, column in labels.shifts.items())
    title = f"GLM: {formula if isinstance(formula, str) else '; '.join(formula)}{shifts}"
    return Summary(title, _facts(fit), ["", *columns], tables, _notes(fit))
