"""Reads a linear hypothesis, however it is written, as a matrix L and values v with L @ flat coefficients = v."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmjax.inputs.sources import DesignLayout
from glmjax.results.coefficients import Shown

Hypothesis: TypeAlias = str | Sequence[str] | ArrayLike | pd.Series | pd.DataFrame

_NAMES_SHOWN = 12


def restrictions(
    hypothesis: Hypothesis,
    value: ArrayLike,
    layout: DesignLayout,
    free: np.ndarray,
    shown: Shown,
    absorbed: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return L and v.

    Args:
        hypothesis: Names of columns or terms, equations, or L itself.
        value: v, or one number for all of it. Equations state their own.
        layout: The design's names.
        free: Which coefficients a name stands for.
        shown: The coefficients that a matrix has columns for, and that equations apply to.
        absorbed: Which flat coefficients are absorbed, and so cannot be tested.
    """
    absorbed = np.zeros(free.size, bool) if absorbed is None else absorbed
    positions = np.arange(free.size).reshape(len(free), -1)
    columns_of = {name: [j] for j, name in enumerate(layout.names)} | layout.terms
    texts = _texts(hypothesis)
    if texts is None:
        given = _matrix(hypothesis, shown.names, len(shown.cells))
        matrix = np.zeros((len(given), free.size))
        matrix[:, shown.cells] = given
        _refuse_absorbed(absorbed[matrix.any(0)])
    elif all(text in columns_of for text in texts):
        has_column = np.asarray(shown.mask.any(1))
        if absent := [text for text in texts if not has_column[columns_of[text]].any()]:
            present = [name for name, flag in zip(layout.names, has_column, strict=True) if flag]
            raise ValueError(
                f"{absent[0]!r} has no coefficient here. Name some of {', '.join(present[:_NAMES_SHOWN])}."
            )
        named = [position for text in texts for position in positions[columns_of[text]].ravel()]
        _refuse_absorbed(absorbed[named])
        is_named = free.ravel() & shown.mask.ravel()
        chosen = np.array([position for position in named if is_named[position]], int)
        matrix = (chosen[:, None] == np.arange(free.size)).astype(float)
    else:
        words = {word.strip("`") for text in texts for word in re.findall(r"`.*?`|\w+", text)}
        _refuse_absorbed(absorbed[positions[[j for word in words for j in columns_of.get(word, ())]]])
        # They are read first, so that a misspelt name is reported as one.
        equations = _equations(texts, layout, shown, np.flatnonzero(~absorbed.reshape(len(free), -1).any(1)))
        if np.any(value):
            raise ValueError("Equations state their own values, so leave `value` out.")
        return equations
    if np.shape(value) not in ((), (len(matrix),)):
        raise ValueError(f"value must be a number, or one for each of {len(matrix)} restrictions.")
    values = np.broadcast_to(np.asarray(value, float), len(matrix))
    if not np.isfinite(values).all():
        raise ValueError(f"value must be finite, not {value!r}.")
    return matrix, values


def _refuse_absorbed(is_absorbed: np.ndarray) -> None:
    if is_absorbed.any():
        raise ValueError("Absorbed effects and their intercept have no standard errors. Test them with gj.anova.")


def _texts(hypothesis: Hypothesis) -> list[str] | None:
    """The names or equations of a hypothesis, or None if it is not text."""
    parts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if isinstance(parts, Sequence) and all(isinstance(part, str) for part in parts):
        return [str(part) for part in parts]
    return None


def _matrix(hypothesis: Hypothesis, names: list[str], size: int) -> np.ndarray:
    """A matrix L. One that is labelled with columns' names is read by them, with zeros for the rest."""
    if isinstance(hypothesis, pd.Series):
        hypothesis = hypothesis.to_frame().T
    if isinstance(hypothesis, pd.DataFrame) and not isinstance(hypothesis.columns, pd.RangeIndex):
        if size != len(names) or not set(hypothesis.columns) <= set(names):
            raise ValueError(
                "A labelled hypothesis must name columns of a scalar family's model: "
                f"{', '.join(names[:_NAMES_SHOWN])}. Otherwise pass .to_numpy(), in the order of cov_params()."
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


def _equations(
    equations: list[str], layout: DesignLayout, shown: Shown, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each equation in the `columns`, in every component of eta that has one of those that it names."""
    from formulaic.errors import FormulaicError  # slow to import, and a fit to arrays has not needed it
    from formulaic.utils.constraints import LinearConstraints

    every = layout.names
    names = [every[j] for j in columns]
    try:
        parsed = LinearConstraints.from_spec(equations, variable_names=names)
    except (FormulaicError, LookupError, RuntimeError) as error:
        raise ValueError(
            f"{', '.join(equations)!r} is neither a column or term of the model nor a linear equation in its "
            f"columns, {', '.join(names[:_NAMES_SHOWN])}. In an equation, put names like `g[T.b]` in backticks."
        ) from error
    weights = np.zeros((len(parsed.constraint_matrix), len(every)))
    weights[:, columns] = parsed.constraint_matrix
    present = shown.mask
    if shown.are_parameters:
        rows = [_across_parameters(row, present, every) for row in weights]
        return np.vstack(rows), np.repeat(parsed.constraint_values, [len(each) for each in rows]).astype(float)
    matrix = np.kron(weights, np.eye(present.shape[1])) * present.ravel()
    values = np.repeat(parsed.constraint_values, present.shape[1]).astype(float)
    if present.all():
        return matrix, values
    applies = matrix.any(1)
    return matrix[applies], values[applies]


def _across_parameters(weights: np.ndarray, present: np.ndarray, names: list[str]) -> np.ndarray:
    """One equation in each parameter that has all its columns, or else once, if each column is in just one."""
    is_named = weights != 0
    cells = weights[:, None] * present
    has_all = np.flatnonzero(present[is_named].all(0))
    if len(has_all):
        return np.array([(cells * (np.arange(present.shape[1]) == k)).ravel() for k in has_all])
    if len(unclear := np.flatnonzero(is_named & (present.sum(1) != 1))):
        raise ValueError(
            f"No one parameter has all the columns of an equation, and {names[unclear[0]]!r} is in "
            f"{present[unclear[0]].sum()} of them. Pass a matrix, in the order of cov_params()."
        )
    return cells.reshape(1, -1)
