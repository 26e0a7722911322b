"""Wald tests of linear hypotheses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmjax.inference.tails import outcome
from glmjax.results.coefficients import Coefficients


class Untestable(ValueError):
    """The covariance has too low a rank for the restrictions."""


def restrictions(hypothesis: Any, value: Any, layout: Any, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Read a hypothesis as (L, v), for L @ flat coefficients = v. `free` says which coefficients there are."""
    cells = np.arange(free.size).reshape(len(free), -1)
    known = {name: [j] for j, name in enumerate(layout.names)} | layout.terms
    parts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not (isinstance(parts, Sequence) and all(isinstance(part, str) for part in parts)):
        matrix = _matrix(hypothesis, layout.names, free.size)
    elif all(part in known for part in parts):
        chosen = [cell for part in parts for cell in cells[known[part]].ravel() if free.ravel()[cell]]
        matrix = (np.array(chosen, int)[:, None] == np.arange(free.size)).astype(float)
    elif np.any(value):
        raise ValueError("Equations state their own values, so leave `value` out.")
    else:
        return _equations(list(parts), layout, cells.shape[1])
    if np.shape(value) not in ((), (len(matrix),)):
        raise ValueError(f"value must be a number, or one for each of {len(matrix)} restrictions.")
    return matrix, np.broadcast_to(np.asarray(value, float), len(matrix))


def _matrix(hypothesis: Any, names: list[str], size: int) -> np.ndarray:
    """A matrix L. One that is labelled with columns' names is read by them, with zeros for the rest."""
    if isinstance(hypothesis, pd.Series):
        hypothesis = hypothesis.to_frame().T
    if isinstance(hypothesis, pd.DataFrame) and not isinstance(hypothesis.columns, pd.RangeIndex):
        if size != len(names) or not set(hypothesis.columns) <= set(names):
            raise ValueError(
                f"A labelled hypothesis must name columns of a scalar family's model: {', '.join(names[:12])}. "
                "Otherwise pass .to_numpy(), in the order of cov_params()."
            )
        hypothesis = hypothesis.reindex(columns=names, fill_value=0)
    try:
        matrix = np.atleast_2d(np.asarray(hypothesis, float))
    except (TypeError, ValueError) as error:
        raise ValueError('A hypothesis is a name, an equation such as "a = b", a list of them, or a matrix.') from error
    if matrix.ndim != 2 or matrix.shape[1] != size:
        raise ValueError(f"A hypothesis needs a column for each of {size} coefficients, not shape {matrix.shape}.")
    if not (np.isfinite(matrix).all() and matrix.any(1).all()):
        raise ValueError("Each row of a hypothesis must be finite and not all zero.")
    return matrix


def _equations(equations: list[str], layout: Any, components: int) -> tuple[np.ndarray, np.ndarray]:
    """Each equation, in every component that has one of its columns."""
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    try:
        parsed = LinearConstraints.from_spec(equations, variable_names=layout.names)
    except (FormulaicError, LookupError, RuntimeError) as error:
        raise ValueError(
            f"{', '.join(equations)!r} is neither a column or term of the model nor a linear equation in its "
            f"columns, {', '.join(layout.names[:12])}. In an equation, put names like `g[T.b]` in backticks."
        ) from error
    matrix = np.kron(parsed.constraint_matrix, np.eye(components))
    values = np.repeat(parsed.constraint_values, components).astype(float)
    if layout.free is None:
        return matrix, values
    matrix = matrix * layout.free.ravel()
    return matrix[matrix.any(1)], values[matrix.any(1)]


def wald_test(fit: Coefficients, hypothesis: Any, value: Any) -> pd.Series:
    """The joint test. It is NaN if it involves a coefficient without an estimate."""
    found, root = fit._estimate, fit._joint_root
    matrix, values = restrictions(hypothesis, value, fit._labels.layout, found.estimable)
    spread, gap = matrix @ root, matrix @ found.params.ravel() - values
    lengths = np.linalg.norm(spread, axis=1)
    if not len(matrix) or matrix[:, ~fit._finite].any() or not (lengths > 0).all():
        return pd.Series(outcome(np.nan, len(matrix), fit._df_test))

    # Restrictions may repeat each other, so the test is along the independent axes of their covariance.
    axes, sizes, _ = np.linalg.svd(spread / lengths[:, None], full_matrices=False)
    independent = sizes > 1e-11 * sizes[0]
    along = axes[:, independent].T @ (gap / lengths)
    if not np.allclose(axes[:, independent] @ along, gap / lengths, atol=1e-6 * (1 + abs(along).max())):
        raise Untestable("The restrictions contradict each other, or outnumber the clusters. Test fewer at once.")
    chi_square = float(((along / sizes[independent]) ** 2).sum())
    return pd.Series(outcome(chi_square, int(independent.sum()), fit._df_test))
