"""Which parameters of a family have a formula, a design or a known value for each row."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from glmjax import families
from glmjax.exponential.family import Family
from glmjax.exponential.joint import DISPERSION, JointLikelihood, linked_names
from glmjax.exponential.likelihood import Likelihood, link_for
from glmjax.exponential.link import EtaMap, Link
from glmjax.exponential.shapes import at_ordinary_row
from glmjax.exponential.signatures import arguments
from glmjax.inputs.sources import DesignLayout
from glmjax.runtime.precision import is_traced
from glmjax.solver.observations import KNOWN
from glmjax.tables.frames import is_frame

_LEFT_SIDE = re.compile(r"\s*([^~]*?)\s*~")
_BRACKET_OR_BAR = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[][(){}|]""")  # or a quotation, which may hold either
CONSTANT = "~ 1"  # the last formula of a joint model, so that the design has an intercept for the constant parameters


@dataclass(frozen=True)
class Request:
    """A family and a link as the caller gave them, with what is to be predicted.

    Attributes:
        family: Without the values that are `known`.
        predicted: For each formula or design, the parameter that it names, or None if it goes by its position.
        known: The shape values that differ by row, as they were given.
    """

    family: Family
    link: str | Link | None
    predicted: tuple[str | None, ...]
    known: dict[str, Any]

    @staticmethod
    def of(family: Any, link: Any, predicted: Sequence[str | None] = (None,), in_batch: bool = False) -> "Request":
        """Check the names. A batch reads a one-dimensional array as a value for each model, not for each row."""
        family = families.resolve(family)
        arrays = {name: value for name, value in family.params.items() if np.ndim(value)}
        known = arrays | family.by_row
        if in_batch:
            known = {name: value for name, value in known.items() if name not in arrays}
        request = Request(family, link, tuple(predicted), known)
        for position, name in enumerate(predicted):
            if name is not None:
                request._check_name(name, predicted[:position])
        return request

    @property
    def per_row(self) -> dict[str, Any]:
        """The known values as per-row options."""
        return {KNOWN + name: value for name, value in self.known.items()}

    @property
    def estimated(self) -> tuple[str, ...]:
        """The shape parameters to estimate."""
        return tuple(name for name in self.family.facts.shapes if name in (*self.family.unbound, *self.predicted))

    @property
    def held_in_turn(self) -> tuple[str, ...]:
        """The shape parameters that are estimated by profiling, and not as predictors."""
        return () if self.is_joint else self.estimated

    @property
    def is_joint(self) -> bool:
        """Whether the model needs more than a link from one predictor to the mean, and shapes that are held."""
        family = self.family
        predicts_shape = any(name in (DISPERSION, *family.facts.shapes) for name in self.predicted)
        moves_statistic = any(name in arguments(family.facts.statistic) for name in family.unbound)
        return bool(isinstance(link_for(family, self.link), EtaMap) or predicts_shape or self.known or moves_statistic)

    def _check_name(self, name: str, earlier: Sequence[str | None]) -> None:
        family = self.family
        link = link_for(family, self.link)
        linked = linked_names(family, link) if isinstance(link, EtaMap) or not family.is_vector else ()
        names = [*linked, *family.facts.shapes, *[DISPERSION] * family.dispersion]
        if name in earlier or (linked[:1] == (name,) and earlier[:1] == (None,)):
            raise ValueError(f"{name} is given terms twice. Put them all in one formula or design.")
        if name not in names:
            raise ValueError(_no_such_parameter(name, names, family, link))
        has_value = name in family.bound and not np.array_equal(family.bound[name], family.facts.shapes[name])
        if has_value or name in self.known:
            raise ValueError(f"{name} is bound in family {family!r}, so it cannot have a predictor. Leave one out.")

    def bound(self, known: Mapping[str, Any]) -> Family:
        """The family at the starts of the shapes to estimate, and at one row's values of those that are `known`."""
        family = self.family
        if self.estimated and not family.has_base_measure:
            name = self.estimated[0]
            example = f"{family.name}({name}={family.shape_start[name]:g})"
            raise ValueError(
                f"Family {family.name} needs a value of {name}, as in {example}. "
                "Estimating it needs the whole density, which a family without a log_base_measure lacks."
            )
        family = family(**{name: family.shape_start[name] for name in self.estimated})
        if not known:
            return family
        if is_traced(family, dict(known)):
            complete = jnp.argmax(jnp.isfinite(sum(known.values())))
            return family(**{name: values[complete] for name, values in known.items()})
        is_complete = np.isfinite(np.sum(list(known.values()), axis=0))
        if not is_complete.any():
            raise ValueError(f"No row has a finite value of {' and '.join(known)}.")
        return at_ordinary_row(family, {name: np.asarray(values)[is_complete] for name, values in known.items()})

    def likelihood(self, family: Family, known: Mapping[str, Any]) -> Likelihood:
        """The likelihood of `family`, which is `bound` and prepared. `known` has the values of all the rows."""
        if self.is_joint:
            return JointLikelihood.joining(family, self.link, self.estimated, known)
        return Likelihood.of(family, self.link)


def _no_such_parameter(name: str, names: list[str], family: Family, link: Link | None) -> str:
    fault = f"{name!r} is not a parameter of family {family.name}"
    if link is None and family.facts.to_eta is not None:
        others = " and ".join(linked_names(family, family.facts.to_eta))
        return f'{fault} under its canonical link. For {others}, pass a `link`, such as "logit".'
    if not names:
        return f"{fault}. Repeat the response of the first formula, or leave the left side out."
    near = difflib.get_close_matches(name, names, 1)
    return f"{fault}, which has {', '.join(names)}." + (f" Did you mean {near[0]!r}?" if near else "")


def split_formulas(formula: Any, family: Any) -> tuple[Any, tuple[str | None, ...]]:
    """Take the parameters' names off the left of the later formulas. One that repeats the response has no name."""
    if not (isinstance(formula, list | tuple) and formula and all(isinstance(text, str) for text in formula)):
        return formula, (None,)
    lefts = [_LEFT_SIDE.match(text) for text in formula]
    response = lefts[0][1].strip("`() ") if lefts[0] else ""
    family = families.resolve(family)
    may_repeat = family.is_vector and not isinstance(link_for(family, None), EtaMap)
    texts = [formula[0]]
    names: list[str | None] = [None]
    for text, left in zip(formula[1:], lefts[1:], strict=True):
        is_named = left is not None and left[1].isidentifier()
        if left is not None and is_named and not (left[1] == response and may_repeat):
            texts.append(text[left.end() - 1 :])
            names.append(left[1])
        else:
            texts.append(text)
            names.append(None)
    return texts, tuple(names)


def refuse_second_part(formula: Any, request: Request) -> None:
    """In pscl and betareg, the terms after a | are another parameter's. Here they would be absorbed effects."""
    family = request.family
    link = link_for(family, request.link)
    to_eta = link or family.facts.to_eta
    if not (isinstance(formula, str) and to_eta and len(names := linked_names(family, to_eta)) > 1):
        return
    depth = 0
    for match in _BRACKET_OR_BAR.finditer(formula):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] == "|" and not depth:
            parts = [formula[: match.start()].strip(), f"{names[-1]} ~ {formula[match.end() :].strip()}"]
            raise ValueError(
                f"If the terms after the | are for {names[-1]}, as in R's pscl or betareg, pass the formulas {parts}"
                f"{'' if link else ' and a `link`'}. Family {family.name} cannot absorb effects, so write any as "
                "ordinary terms."
            )


def with_constant(formula: Any) -> Any:
    """The formulas of a joint model, followed by `CONSTANT`."""
    return [*formula, CONSTANT] if isinstance(formula, list | tuple) else [formula, CONSTANT]


def split_designs(X: Any) -> tuple[Any, tuple[str | None, ...]]:
    """Designs by parameter as a list, and their names. Any other `X` is left as it is."""
    if isinstance(X, Mapping) and X and all(x is None or is_frame(x) or np.ndim(x) == 2 for x in X.values()):
        return list(X.values()), tuple(X)
    return X, (None,)


def designs_in_order(X: Any, predicted: Sequence[str | None]) -> Any:
    """New rows for a model that was fitted to designs by parameter, as the list that its layout takes."""
    designs, names = split_designs(X)
    if names == (None,):
        return X
    if set(names) != set(predicted):
        raise ValueError(
            f"Give the new rows in the form that the model was fitted to, with the same names: {list(predicted)}."
        )
    return [designs[names.index(name)] for name in predicted]


def free_coefficients(layout: DesignLayout, likelihood: Likelihood, predicted: Sequence[str | None]) -> np.ndarray:
    """Which columns each linear predictor has."""
    given = layout.free
    if not isinstance(likelihood, JointLikelihood):
        if given is None:
            return np.ones(likelihood.predictor_shape(len(layout.names)), bool)
        _check_count(given.shape[1], likelihood.size or 1, "component(s)")
        return given if likelihood.is_vector else given[:, 0]
    if given is None:
        given = np.ones((len(layout.names), 1), bool)
    elif layout.formula is not None:
        given = given[:, :-1]  # `CONSTANT`
    return _joint_coefficients(given, likelihood, predicted, layout.has_intercept)


def _check_count(given: int, wanted: int, what: str) -> None:
    if given != wanted:
        raise ValueError(
            f"There are {given} formulas or designs for a family with {wanted} {what}. Give one for each, or a single "
            'one for all. A formula for a shape parameter names it, as in "alpha ~ x".'
        )


def design_of_each(likelihood: JointLikelihood, predicted: Sequence[str | None], count: int) -> dict[str, int]:
    """Which of `count` formulas or designs each predictor has, if any. Those with no name take the link's in order."""
    linked = likelihood.parameters.linked
    names = [*predicted, *[None] * (count - len(predicted))]
    unnamed = iter(name for name in linked if name not in names)
    own = {name or next(unnamed, ""): position for position, name in enumerate(names)}
    if "" in own:
        raise ValueError(
            f"There are more formulas or designs without a name than the link has predictors: {', '.join(linked)}. "
            'One for a shape parameter names it, as in "alpha ~ x".'
        )
    given = [own[name] for name in linked if name in own]
    if len(given) == 1 and not isinstance(likelihood.link, EtaMap):
        own |= dict.fromkeys(linked, given[0])  # as in any vector family, one serves all of eta
    return own


def _joint_coefficients(
    given: np.ndarray, likelihood: JointLikelihood, predicted: Sequence[str | None], has_intercept: bool
) -> np.ndarray:
    parameters = likelihood.parameters
    columns = {name: given[:, at] for name, at in design_of_each(likelihood, predicted, given.shape[1]).items()}
    constants = [name for name in parameters.names if name not in (*columns, *parameters.known)]
    if constants and not has_intercept:
        raise ValueError(f"{constants[0]} is a constant, which needs the intercept. Leave `intercept` out.")
    is_intercept = np.arange(len(given)) == 0
    free = np.column_stack([columns.get(name, is_intercept & (name in constants)) for name in parameters.names])
    if parameters.thresholds:
        if not free[0, 0]:
            raise ValueError("The thresholds take the place of the intercept, so do not remove it from the formula.")
        free[0, 0] = False
    return free
