"""What the header and the arrays of a saved model must be like. Each check raises ValueError with what is wrong."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import LINKS
from glmjax.inputs.options import COV_TYPES
from glmjax.inputs.sources import DesignLayout
from glmjax.results.penalty import SAVED_FORMS
from glmjax.results.storage.archive import Arrays, Header
from glmjax.results.storage.fingerprint import N_PROBES
from glmjax.solver.observations import KNOWN
from glmjax.solver.status import Status
from glmjax.tables.plain_values import from_plain

FORMAT = "glmjax-model"
VERSION = 2
DEFAULT_LINK = "default"  # stands for a map to eta that is the family's own
# The figures that need the rows: each one's key in the file, and its attribute of `FittedModel`.
FIGURES = {name: name for name in ("deviance", "null_deviance", "llf", "llnull")} | {"_pearson": "pearson_of_rows"}
SEPARATION = ("direction", "unsettled", "limits")
CONE = ("cone_basis", "cone_rows", "cone_interior")

Sections = dict[str, Any]  # the header, as Python values that have been checked

# A rule is a type, a test, a constant, a tuple of alternatives, or a dict with a rule for each key.
Rule = Any


def _count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < np.inf


def _each(kind: type[Any], rule: Rule) -> Callable[[Any], bool]:
    return lambda value: type(value) is kind and all(_follows(item, rule) for item in value)


def _mapping(keys: Rule, values: Rule) -> Callable[[Any], bool]:
    return lambda value: _each(dict, keys)(value) and _each(list, values)(list(value.values()))


def _labels(value: Any) -> bool:
    if type(value) is not tuple or not all(isinstance(label, Hashable) for label in value):
        return False
    is_sortable = len({isinstance(label, tuple) for label in value}) == 1
    return is_sortable and len(set(value)) == len(value)


def _is_known_option(name: Any) -> bool:
    return type(name) is str and name.startswith(KNOWN)


_NUMBER = (float, _count)
_SECTIONS: dict[str, Rule] = {
    "family": {
        "built_in": (str, None),
        "params": _mapping(str, _NUMBER),
        "options": _mapping("baseline", lambda label: isinstance(label, Hashable)),
        "dim": (_count, None),
        "dispersion": bool,
    },
    "link": ("canonical", DEFAULT_LINK, *LINKS, None),
    "columns": (
        {
            "parts": _each(tuple, _each(tuple, str)),
            "by_name": _each(tuple, bool),
            "has_intercept": bool,
            "listed": bool,
        },
        None,
    ),
    "labels": {
        "response_name": str,
        "components": (_labels, None),
        "classes": (_labels, None),
        "shifts": _mapping(("offset", "exposure", _is_known_option), (str, _each(list, str), None)),
    },
    "record": {
        "family": str,
        "link": str,
        "solver": ("newton", "lbfgs", "optax"),
        "cov_type": COV_TYPES,
        "penalty": SAVED_FORMS,
        "estimated": _each(tuple, str),
        "nobs": _positive,
        "n_missing": _count,
        "n_clusters": (_count, None),
    },
    "result": {"n_iter": _count, "pearson": _NUMBER, "shape_at_bound": bool},
    "figures": dict.fromkeys(FIGURES, _NUMBER),
}
_SECTIONS_SINCE_2: dict[str, Rule] = {
    "record": _SECTIONS["record"] | {"moderated_df": (float, None)},
    "result": _SECTIONS["result"] | {"mean_on_edge": bool},
    "zero_one": (_each(list, str), None),
    "functions": _each(list, lambda pair: _each(tuple, str)(pair) and len(pair) == 2),
    "shape_errors": _mapping(str, _NUMBER),
    "joint": (
        {
            "predicted": _each(tuple, (str, None)),
            "shapes": _each(tuple, str),
            "known": _each(tuple, str),
            "keeps_domain": bool,
        },
        None,
    ),
    "effects": ({"singletons": _count, "separated": _count, "per_effect": float}, None),
    "checksum": str,
}
_OTHER_KEYS = {"format", "version", "status", "formula", "arrays"}


def _follows(value: Any, rule: Rule) -> bool:
    if isinstance(rule, dict):
        has_keys = type(value) is dict and value.keys() == rule.keys()
        return has_keys and all(_follows(value[key], rule[key]) for key in rule)
    if isinstance(rule, tuple):
        return any(_follows(value, option) for option in rule)
    if isinstance(rule, type):
        return type(value) is rule
    if callable(rule):
        return rule(value)
    return type(value) is type(rule) and value == rule


def require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} cannot be right")


def read_sections(header: Header) -> Sections:
    """The header's sections as Python values, once each has the right keys and types and they agree."""
    rules = _SECTIONS if header["version"] == 1 else _SECTIONS | _SECTIONS_SINCE_2
    mismatched = header.keys() ^ (rules.keys() | _OTHER_KEYS)
    if mismatched:
        raise ValueError(f"the key {min(mismatched)!r} is missing or unknown")
    saved = {name: from_plain(header[name]) for name in rules}
    if header["version"] == 1:
        saved["record"].setdefault("n_clusters", None)  # the first files of that format lack it
    for name, rule in rules.items():
        require(_follows(saved[name], rule), repr(name))
    require(_follows(header["status"], tuple(Status.__members__)), "status")

    record = saved["record"]
    columns = saved["columns"]
    dim = saved["family"]["dim"]
    components = saved["labels"]["components"]
    joint = saved.get("joint")
    size = None if components is None else len(components)
    require(dim != 0 and (size if joint else dim == size), "components")
    known = {name.removeprefix(KNOWN) for name in saved["labels"]["shifts"] if _is_known_option(name)}
    require(known == set(joint["known"] if joint else ()) and known <= set(saved["family"]["params"]), "known values")
    require((record["cov_type"] == "cluster") == bool(record["n_clusters"]), "number of clusters")
    require(record["n_clusters"] != 0, "number of clusters")
    require(set(record["estimated"]) <= set(saved["family"]["params"]), "estimated shapes")
    require((columns is None) != (header["formula"] is None), "formula")
    if columns is not None:
        designs = (len(columns["parts"]) if joint else dim or 1) if columns["listed"] else 1
        require(len(columns["parts"]) == len(columns["by_name"]) == designs, "columns")
    return saved


def check_arrays(header: Header, saved: Sections, arrays: Arrays, layout: DesignLayout) -> None:
    """Checks that the arrays are those listed, and have the types and shapes that the header implies."""
    require(_each(list, str)(header["arrays"]) and sorted(header["arrays"]) == sorted(arrays), "list of arrays")
    dim = saved["family"]["dim"]
    components = () if saved["labels"]["components"] is None else (len(saved["labels"]["components"]),)
    shape = (len(layout.names), *components)
    size = int(np.prod(shape))
    require(layout.free is None or saved.get("joint") or layout.free.shape == (shape[0], dim or 1), "components")

    # None stands for an axis of any length.
    shapes: dict[str, tuple] = dict.fromkeys(("params", "estimable", "aliasing"), shape)
    shapes |= {"probes": (N_PROBES, *components), "fingerprint": (N_PROBES, 2 * (dim or 1) + 1)}
    optional = {"covariance_root": (size, None), "shape_root": (size, None), "confounded": shape}
    if saved["record"]["penalty"] == "firth" or saved["record"].get("moderated_df") is not None:
        optional["profile"] = (size, 3)
    if saved.get("effects") or layout.absorbed:
        require(saved.get("effects") and not components and layout.formula, "absorbed effects")
        shapes["absorbed"] = shape
    if "limits" in arrays:
        shapes |= dict.fromkeys(SEPARATION, shape)
    if "limits" in arrays and "cone_interior" in arrays:
        directions = arrays["cone_interior"].size
        shapes |= dict(zip(CONE, [(size, directions), (None, directions), (directions,)], strict=True))
        optional["cone_lone"] = (size,)
    shapes |= {f"function_{j}": (None,) for j in range(len(saved.get("functions", ())))}
    require(shapes.keys() <= arrays.keys() <= shapes.keys() | optional.keys(), "list of arrays")
    for name, array in arrays.items():
        wanted = shapes[name] if name in shapes else optional[name]
        fits = array.ndim == len(wanted) and all(n in (None, m) for n, m in zip(wanted, array.shape, strict=True))
        is_mask = name in ("estimable", "confounded", "absorbed")
        require(fits and (array.dtype == bool) == is_mask, f"array {name!r}")
        require(array.size or max(array.shape) <= size, f"array {name!r}")
    require("limits" in arrays or header["status"] != Status.SEPARATED.name, "status")

    if "cone_interior" in arrays:
        basis, rows, interior = (arrays[name] for name in CONE)
        is_finite = all(np.isfinite(array).all() for array in (basis, rows, interior))
        is_bounded = len(interior) <= min(size, len(rows))
        require(is_finite and is_bounded and (rows @ interior > 0).all(), "separating directions")


def check_classes(labels: dict[str, Any], likelihood: Likelihood) -> None:
    """A categorical family's classes are its components and its baseline. Any other has two classes, or none."""
    encoding = likelihood.family.encoding
    components = labels["components"]
    if isinstance(likelihood, JointLikelihood):
        require(components == likelihood.parameters.names, "parameters")
        components = encoding.component_names(likelihood.family.dim or 1, labels["classes"])
        require(len(components) == (likelihood.family.dim or 1), "classes")
    require(encoding.labels_agree(components, labels["classes"]), "classes")
