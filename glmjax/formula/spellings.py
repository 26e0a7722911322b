"""How to write here what R, or plain Python, writes otherwise. It explains a failure, and never causes one."""

import re
from collections.abc import Container

from glmjax.formula.syntax import STRING_OR_BACKTICKS

_FUNCTIONS = {
    "factor as.factor as_factor as.character droplevels": "C(x)",
    "ordered as.ordered": "C(x, Poly, levels=[...])",
    "relevel fct_relevel": "C(x, Treatment('reference level'))",
    "as.numeric as.double as.integer": "x.astype(float)",
    "as.logical": "I(x != 0)",
    "ifelse if_else": "np.where(condition, a, b)",
    "pmin": "np.minimum(a, b)",
    "pmax": "np.maximum(a, b)",
    "cut": "pd.cut(x, [0, 5, 10]), with pandas imported as pd",
    "c": "a list, as in [1, 2]",
    "seq": "range(...) or a list",
    "sd": "x.std()",
    "ceiling": "np.ceil(x)",
    "interaction": "a:b",
    "s te lo rcs pspline": "ns(x, df=4), a spline with a fixed number of columns",
    "cluster": "the options cov_type='cluster' and groups='column'",
    "is.na": "a column of the data, since rows with a missing value are dropped first",
}
_CONSTANTS = {"TRUE T": "True", "FALSE F": "False", "NULL": "None", "Inf": "np.inf", "pi": "np.pi"}
_SYNTAX = {
    r"%in%\s*(c\(|\[|\(|\d)|\bin\s*[\[(]": "To test membership, write x.isin([...]).",
    r"%%": "For R's %%, write % inside I(...).",
    r"%/%": "For R's %/%, write // inside I(...).",
    r"&&|\|\||\b(and|or)\b": "Join conditions with & or |, each in parentheses: I((a > 0) & (b > 0)).",
    r"!(?!=)|\bnot\b": "To negate a condition, write I(~flag) or I(~(x > 0)).",
    r"[<>]=?[\w\s.-]+[<>]": "For a range, write I((1 < x) & (x < 5)).",
    r"\bif\b": "To choose row by row, write np.where(condition, a, b).",
    r"\b(max|min)\([^()]*,": "To compare row by row, write np.maximum(a, b) or np.minimum(a, b).",
    r"\w\$\w": "Name a column alone, without R's data$.",
    r"\w::\w": "Name a function alone, without R's package::.",
    r"\bBoundary\.knots\b": "For R's Boundary.knots, pass lower_bound= and upper_bound=.",
    r"\bintercept\s*=": "For a spline's intercept=, pass include_intercept=.",
}


def advice_on_spelling(text: str, functions: Container[str], columns: Container[str]) -> str:
    """Returns a line for each foreign spelling in a formula or factor, each after a line break.

    Args:
        text: What could not be read or computed.
        functions, columns: The names that the caller and the data supply, which are not R's.
    """
    code = STRING_OR_BACKTICKS.sub("_", text)
    called = {name for name in re.findall(r"([\w.]+)\s*\(", code) if name not in functions}
    words = {name for name in re.findall(r"[\w.]+", code) if name not in columns}
    lines = [_cbind_advice(text)] if "cbind" in called else []
    for names, ours in _FUNCTIONS.items():
        lines += [f"For R's {name}(), write {ours}." for name in names.split() if name in called]
    for names, ours in _CONSTANTS.items():
        lines += [f"For R's {name}, write {ours}." for name in names.split() if name in words]
    lines += [advice for pattern, advice in _SYNTAX.items() if re.search(pattern, code)]
    return "".join(f"\n{line}" for line in lines)


def _cbind_advice(text: str) -> str:
    match = re.match(r"\s*cbind\s*\(([^()]*,[^()]*)\)\s*~", text)
    columns = [column.strip() for column in match[1].split(",")] if match else ["s", "n - s"]
    ours = " + ".join(column if re.fullmatch(r"[\w.]+|`[^`]*`", column) else f"I({column})" for column in columns)
    return f"For R's cbind({', '.join(columns)}), write {ours}. Successes out of a total may also use trials=."
