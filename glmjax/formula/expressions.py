"""A factor of a formula with its names resolved, and what it learns from the rows it is fitted on."""

import ast
import copy
import functools
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from glmjax.formula import formulaic_adapter, syntax
from glmjax.formula.budget import Budget
from glmjax.formula.pitfalls import refuse_pitfalls
from glmjax.formula.transforms import STANDARD
from glmjax.tables.frames import is_frame, no_such_column
from glmjax.tables.variables import Variable

_MAKES_LABELS = ("C", "hashed", "astype", "map")
_READS_MISSING = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num", "ffill", "bfill"}
_INSTEAD_OF = {
    "offset": "Pass it as an option instead: offset='column', or exposure='column' for its logarithm.",
    "exp10": "Write I(10**x).",  # formulaic's computes x**10
    "lag": "Rows are dropped before terms are computed, so add the lagged column to the data.",
}


@dataclass
class Expression:
    """One factor of a formula.

    Attributes:
        text: As formulaic prints it.
        is_column: Whether `text` is just the name of a column, and not Python.
        columns: The data column behind each name that stands for one.
        context: The caller's functions and values that it uses, by their dotted names.
        state: By the number of a call, what a transform learnt or the single number that the call gave.
        rowwise: False if the value of a row was seen to depend on other rows in a way `state` does not hold.
        supplied: In a loaded model, the names in `context` that came from the caller and not from the file.
    """

    text: str
    is_column: bool
    columns: dict[str, str]
    context: dict[str, Any] = field(default_factory=dict)
    state: dict[int, Any] = field(default_factory=dict)
    rowwise: bool = True
    supplied: tuple[str, ...] = ()

    @property
    def makes_labels(self) -> bool:
        """Whether the outermost call takes integers and text as labels, as `C` does."""
        tree = None if self.is_column else syntax.parse(self.text)
        if not isinstance(tree, ast.Call):
            return False
        return getattr(tree.func, "id", getattr(tree.func, "attr", None)) in _MAKES_LABELS

    @property
    def sole_column(self) -> str | None:
        """The column whose own values these are, as in `g` or `C(g, contr.sum)`."""
        if self.is_column:
            return self.columns[self.text]
        match syntax.parse(self.text):
            case ast.Call(ast.Name("C"), [node, *_]) if "C" not in self.context:
                return self.columns.get(".".join(syntax.path_of(node) or ()))
        return None

    def outside(self) -> dict[str, Any]:
        """Returns everything it names other than columns."""
        named = {}
        for reference in () if self.is_column else syntax.references(self.text):
            if not syntax.longest_prefix(reference.path, reference.called, self.columns):
                name = ".".join(reference.path)
                named[name] = self.context[name] if name in self.context else _follow(reference.path, STANDARD)
        return named

    def run(self, variables: Mapping[str, Variable], learn: bool, budget: Budget | None = None) -> Any:
        """Computes it on rows with no missing value. Only if `learn` may `state` change.

        A loaded model passes a `budget`, which is charged for each operation.
        """
        if self.is_column:
            return variables[self.columns[self.text]]
        outside = self.outside()
        columns: list[Any] = [variables[column] for column in self.columns.values()]
        if self.sole_column is None or len(syntax.references(self.text)) > len(outside) + 1:
            columns = [variable.series(self.makes_labels) for variable in columns]
        scope = {
            "__builtins__": {},
            "_column": columns,
            "_outside": list(outside.values()),
            "_call": functools.partial(self._call, learn, budget),
            "_arithmetic": syntax.arithmetic,
            "_operands": budget and budget.operands,
        }
        code = syntax.compiled(self.text, tuple(self.columns), tuple(outside), budget is not None)
        with np.errstate(all="ignore"):  # the caller reports what is not finite, naming the term
            result = eval(code, scope)
        if budget is not None:
            budget.operands(result)  # a list is cheap until the caller makes an array of it
        return result

    def _call(
        self, learn: bool, budget: Budget | None, number: int, function: Callable, /, *args: Any, **kwargs: Any
    ) -> Any:
        if budget is not None:
            learnt = self.state.get(number)
            budget.call(function, args, kwargs, learnt if isinstance(learnt, dict) else {})
        if formulaic_adapter.is_stateful(function):
            state = dict(self.state.get(number, {}))
            result = formulaic_adapter.call_stateful(function, state, *args, **kwargs)
            if learn and state:
                self.state[number] = state
            elif state.keys() != self.state.get(number, {}).keys():
                raise ValueError("what it learnt from the training rows is missing")
            return result
        if number in self.state:
            return self.state[number]
        if isinstance(function, np.ufunc):
            result = syntax.call_ufunc(function, *args, **kwargs)
        else:
            result = function(*args, **kwargs)
        # A summary such as x.mean() belongs to the training rows, and must not be taken again from new ones.
        if learn and isinstance(result, int | float | np.number | pd.Timestamp | pd.Timedelta):
            inputs = (getattr(function, "__self__", None), *args, *kwargs.values())
            if any(isinstance(value, pd.Series | np.ndarray) for value in inputs):
                self.state[number] = result
        return result


def bind(text: str, is_column: bool, names: Collection[str], context: Mapping[str, Any], n: int | None) -> Expression:
    """Resolves each name of a factor to a column, to something of the caller's or to a standard function.

    A vector of the caller's with `n` values counts as a column, so that its rows are dropped with the others
    and new data has to supply it.
    """
    if is_column:
        if text not in names and not _has_rows(context.get(text), n, lists=True):
            raise ValueError(no_such_column(text, names))
        return Expression(text, True, {text: text})
    expression = Expression(text, False, {})
    for reference in syntax.references(text):
        path = reference.path
        root = path[0]
        name = ".".join(path)
        if reference.called and path[-1] in _READS_MISSING:
            raise ValueError(
                f"{text} would have no effect, since rows with a missing value are dropped first. "
                "Compute it as a column of the data."
            )
        if reference.called and name in _INSTEAD_OF and (name == "offset" or not callable(context.get(name))):
            raise ValueError(f"{name}() cannot be used in a formula. {_INSTEAD_OF[name]}")
        if "cat" in path[1:] and root in names and name not in names:
            raise ValueError(f"{text} depends on the order of the categories. Compute it as a column of the data.")
        is_module = syntax.in_module(path)
        is_function = reference.called and len(path) == 1
        if column := syntax.longest_prefix(path, reference.called, names):
            expression.columns[column] = column
        elif not (reference.in_keyword or is_function) and _has_rows(context.get(root), n):
            expression.columns[root] = root
        elif root in context and not _shadows_standard(reference, context):
            value = _follow(path, context)
            is_formulaics = name in TRANSFORMS and value is TRANSFORMS[name]
            if not is_formulaics and not (is_module and context[root] is STANDARD[root]):
                is_mutable = isinstance(value, list | dict | np.ndarray)  # the caller may change it later
                expression.context[name] = copy.deepcopy(value) if is_mutable else value
        elif root in STANDARD and (reference.called or is_module or isinstance(STANDARD[root], type)):
            _follow(path, STANDARD)
        elif is_function:
            hint = f" Write np.{name}." if hasattr(np, name) else ""
            raise ValueError(f"{text} calls {name!r}, which is not a known function.{hint}")
        elif spelt := [other for other in names if unicodedata.normalize("NFKC", other) == root]:
            expression.columns[root] = spelt[0]  # Python normalises identifiers, such as the micro sign
        else:
            raise ValueError(f"In {text}: {no_such_column(root, names)}")
    refuse_pitfalls(text, expression.outside())
    return expression


def _has_rows(value: Any, n: int | None, lists: bool = False) -> bool:
    if is_frame(value) or getattr(value, "ndim", 0) != 0 or (lists and isinstance(value, list | tuple)):
        return not isinstance(value, type) and hasattr(value, "__len__") and len(value) == n
    return False


def _shadows_standard(reference: syntax.Reference, context: Mapping[str, Any]) -> bool:
    """Whether a variable such as `C = 1.0` is in the way of a standard function."""
    root = reference.path[0]
    if syntax.in_module(reference.path):
        return not hasattr(context[root], reference.path[1])
    return reference.called and len(reference.path) == 1 and not callable(context[root])


def _follow(path: tuple[str, ...], scope: Mapping[str, Any]) -> Any:
    root, *attributes = path
    try:
        return functools.reduce(getattr, attributes, scope[root])
    except AttributeError as error:
        raise ValueError(f"The formula uses {'.'.join(path)}, which does not exist.") from error
