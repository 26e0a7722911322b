"""Tests of hypotheses about fitted models: by the likelihood ratio, and Wald's."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmjax.core.status import Status
from glmjax.results.rows import deviance_difference
from glmjax.results.tails import upper_tail

if TYPE_CHECKING:
    from glmjax.results.fit import Fit


def require_likelihood(fit: "Fit", what: str, holds_shape: bool = False) -> None:
    """Refuse likelihood-ratio inference where it would ignore how the model was fitted."""
    if fit._record.penalty is not None:
        remedy = "Refit without it" if fit._shrunk else "Use Wald tests and intervals"
        raise ValueError(f"{what} needs maximum-likelihood estimates, but this fit has a penalty. {remedy}.")
    if fit._record.cov_type != "nonrobust":
        raise ValueError(
            f"{what} trusts the likelihood and would ignore cov_type={fit._record.cov_type!r}. "
            "Use Wald tests and intervals, or refit without cov_type."
        )
    if holds_shape and fit._estimate.shape_root is not None:
        raise ValueError(
            f"{what} holds the estimated shape parameters fixed, which needs a link on the mean. "
            "Under the canonical link use Wald tests and intervals, or gj.anova."
        )
    if fit.status == Status.MAX_ITER:
        raise ValueError(f"{what} needs the optimum, but the fit did not converge. Raise max_iter.")


def _test(chi_square: float, tested: int, df: float) -> dict[str, float]:
    statistic = chi_square if np.isinf(df) else chi_square / tested if tested else np.nan
    return {"df": tested, "statistic": statistic, "p_value": float(upper_tail(chi_square, tested, df))}


def _denominator_df(fit: "Fit", test: str) -> float:
    if test == "F" and not fit.family.dispersion:
        raise ValueError(f'An F test needs an estimated dispersion, which {fit.family.name} lacks. Use test="chisq".')
    return fit.df_resid if test == "F" else np.inf


def drop1(fit: "Fit", test: str | None) -> pd.DataFrame:
    plain = fit._record.penalty is None and fit._record.cov_type == "nonrobust" and fit._estimate.shape_root is None
    test = test or ("chisq" if plain else "wald")
    if test not in ("chisq", "F", "wald"):
        raise ValueError(f'test must be "chisq", "F" or "wald", not {test!r}.')
    layout, found, table = fit._labels.layout, fit._estimate, {}
    if test == "wald":
        table = {term: dict(wald_test(fit, [term], 0.0)) for term in layout.droppable}
    else:
        require_likelihood(fit, "A likelihood-ratio test", holds_shape=True)
        data, df = fit._rows.checked_data, _denominator_df(fit, test)
        for term in layout.droppable:
            free = data.free.copy()
            free[layout.terms[term]] = False
            smaller = fit._rows.refit(replace(data, free=free))
            if smaller is None:
                table[term] = _test(np.nan, int(found.estimable[layout.terms[term]].sum()), df)
                continue
            rise = max(deviance_difference(data, found.model, smaller.predictor, found.predictor), 0)
            with np.errstate(all="ignore"):
                table[term] = _test(np.float64(rise) / fit.scale, fit.rank - int(smaller.estimable.sum()), df)
    return pd.DataFrame(list(table.values()), list(table), ["df", "statistic", "p_value"]).astype({"df": int})


def restrictions(hypothesis: Any, value: Any, layout: Any, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Read a hypothesis as (L, v), for L @ flat coefficients = v. `free` says which coefficients there are."""
    names, cells = layout.names, np.arange(free.size).reshape(len(free), -1)
    known = {name: [j] for j, name in enumerate(names)} | layout.terms
    parts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not (isinstance(parts, Sequence) and all(isinstance(part, str) for part in parts)):
        matrix = np.atleast_2d(np.asarray(hypothesis, float))
        if matrix.ndim != 2 or matrix.shape[1] != free.size:
            raise ValueError(
                f"A hypothesis needs a column for each of {free.size} coefficients, not shape {matrix.shape}."
            )
    elif all(part in known for part in parts):
        chosen = [cell for part in parts for cell in cells[known[part]].ravel() if free.ravel()[cell]]
        matrix = (np.array(chosen, int)[:, None] == np.arange(free.size)).astype(float)
    else:
        from formulaic.errors import FormulaicError
        from formulaic.utils.constraints import LinearConstraints

        if np.any(value):
            raise ValueError("Equations state their own values, so leave `value` out.")
        try:
            parsed = LinearConstraints.from_spec(list(parts), variable_names=names)
        except (FormulaicError, KeyError, RuntimeError) as error:
            raise ValueError(
                f"{hypothesis!r} is neither a column or term of the model nor a linear equation in its columns, "
                f"{', '.join(names[:12])}. In an equation, put names like `g[T.b]` in backticks."
            ) from error
        k = cells.shape[1]
        return np.kron(parsed.constraint_matrix, np.eye(k)), np.repeat(parsed.constraint_values, k).astype(float)
    if np.shape(value) not in ((), (len(matrix),)):
        raise ValueError(f"value must be a number, or one for each of {len(matrix)} restrictions.")
    return matrix, np.broadcast_to(np.asarray(value, float), len(matrix))


def wald_test(fit: "Fit", hypothesis: Any, value: Any) -> pd.Series:
    found, root = fit._estimate, fit._joint_root
    matrix, values = restrictions(hypothesis, value, fit._labels.layout, found.estimable)
    if (matrix[:, ~fit._finite] != 0).any():
        return pd.Series(_test(np.nan, len(matrix), fit._df_test))
    spread, gap = matrix @ root, matrix @ found.params.ravel() - values
    lengths = np.linalg.norm(spread, axis=1)
    if not len(matrix) or not (lengths > 0).all():
        return pd.Series(_test(np.nan, len(matrix), fit._df_test))
    axes, sizes, _ = np.linalg.svd(spread / lengths[:, None], full_matrices=False)
    independent = sizes > 1e-11 * sizes[0]
    along = axes[:, independent].T @ (gap / lengths)
    if not np.allclose(axes[:, independent] @ along, gap / lengths, atol=1e-6 * (1 + abs(along).max())):
        raise ValueError("The restrictions contradict each other, or outnumber the clusters. Test fewer at once.")
    return pd.Series(_test(float(((along / sizes[independent]) ** 2).sum()), int(independent.sum()), fit._df_test))


def _check_nested(smaller: "Fit", larger: "Fit") -> None:
    small, large = smaller._rows, larger._rows
    same_rows = all(np.array_equal(getattr(small.data, a), getattr(large.data, a)) for a in ("t", "weights"))
    if large.data.devices.any(not same_rows or not np.array_equal(small.study.source.kept, large.study.source.kept)):
        raise ValueError(
            f"The fits are on different rows, responses or weights ({smaller.nobs:,} and {larger.nobs:,} rows). "
            "Drop the rows with missing values first, and fit every model to the same data."
        )
    known = {name: value for name, value in larger.family_params.items() if name not in larger._record.estimated}
    same_model = (smaller.family.facts, small.model.link) == (larger.family.facts, large.model.link)
    if (
        not same_model
        or smaller._record.estimated != larger._record.estimated
        or not known.items() <= smaller.family_params.items()
    ):
        raise ValueError("The fits have different families, links or shape parameters. Compare them by `aic`.")
    if smaller.rank > larger.rank:
        raise ValueError("Give the fits in order, from the smallest model to the largest.")
    if large.data.wide:
        return
    # Nested means that the larger design can reproduce any linear predictor of the smaller one.
    data, lengths = (
        large.checked_data,
        np.sqrt(small.data.devices.sum(small.checked_data.matrix.total(lambda _, x: (x**2).sum(0)))),
    )
    generic = (
        small.found.estimable.T
        * np.random.default_rng(0).uniform(1, 2, len(lengths))
        / np.where(lengths > 0, lengths, 1)
    ).T
    if not large.spans(small.data.matrix.times(generic)) or not large.spans(small.data.offset - data.offset):
        raise ValueError("The models are not nested: the larger cannot reproduce the smaller. Compare them by `aic`.")


def anova(*fits: "Fit", test: str | None = None) -> pd.DataFrame:
    """Compare nested fits to the same rows, each with the one before it.

    Args:
        *fits: Two or more, from the smallest model to the largest.
        test: "chisq", or "F", which is the default if the dispersion is estimated. The largest model's is used.

    Returns:
        A row for each fit, with `df_resid`, `deviance`, `df`, `statistic` and `p_value`. If shape parameters
        are estimated, each model has its own, and the statistic is the likelihood ratio.
    """
    if len(fits) < 2 or not all(hasattr(fit, "_record") for fit in fits):
        raise ValueError("anova compares two or more fits. For the terms of one, use fit.drop1().")
    for fit in fits:
        require_likelihood(fit, "anova")
    largest = fits[-1]
    test = test or ("F" if largest.family.dispersion else "chisq")
    if test not in ("chisq", "F"):
        raise ValueError(f'test must be "chisq" or "F", not {test!r}.')
    tests: list[dict[str, float]] = [{}]
    for smaller, larger in pairwise(fits):
        _check_nested(smaller, larger)
        if larger._record.estimated:
            gained = np.float64(2 * (larger.llf - smaller.llf))
        else:
            found = larger._estimate
            rise = deviance_difference(larger._rows.data, found.model, smaller._estimate.predictor, found.predictor)
            with np.errstate(all="ignore"):
                gained = np.float64(rise) / largest.scale
        tests.append(_test(max(gained, 0), larger.rank - smaller.rank, _denominator_df(largest, test)))
    rows = [{"df_resid": fit.df_resid, "deviance": fit.deviance} | row for fit, row in zip(fits, tests, strict=True)]
    return pd.DataFrame(rows)
