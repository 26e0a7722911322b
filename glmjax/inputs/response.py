"""From a user's response to the numbers that a family reads, and the reason if it cannot have produced them."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmjax.exponential.conjugate import in_support
from glmjax.exponential.domain import Domain
from glmjax.exponential.encoding import Classes, Encoding, Numbers, Statistics
from glmjax.exponential.family import Family
from glmjax.runtime.messages import listing

MAX_CLASSES = 1000
MAX_ORDERED_CLASSES = 50  # each threshold is a linear predictor, with a row of every row's Hessian


@dataclass(frozen=True)
class Response:
    """A response as a family reads it.

    Attributes:
        family: The family, with `dim` set; not yet prepared.
        statistics: Its y, T(y) and trials.
        counts_trials: Whether the trials were given, or are the totals of several columns.
        components: Labels of a vector family's k components, or None.
        classes: A categorical family's classes, the two levels of a text or boolean response, or None.
    """

    family: Family
    statistics: Statistics
    counts_trials: bool
    components: tuple | None = None
    classes: tuple | None = None


def encode_response(family: Family, y: Any, name: str, trials: Any = None) -> Response:
    """Turn a response without missing values into numbers.

    Args:
        family: The family.
        y: An array, a Series, or a DataFrame of several columns.
        name: What errors call the response.
        trials: Each row's number of trials, for a family that takes them, as checked by `row_values`.
    """
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = np.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"The response {name!r} must have one or two axes, not shape {y.shape}.")
    if y.ndim == 2 and y.shape[1] == 1:
        y = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y[:, 0]
    return _encode(family.encoding, family, y, name, trials)


@functools.singledispatch
def _encode(encoding: Encoding, family: Family, y: Any, name: str, trials: Any) -> Response:
    """Encode by the encoding's type. This is not one of its methods, because labels need pandas."""
    raise NotImplementedError(type(encoding))


@_encode.register
def _encode_numbers(encoding: Numbers, family: Family, y: Any, name: str, trials: Any) -> Response:
    labels = tuple(y.columns) if isinstance(y, pd.DataFrame) else None
    values, levels = _as_numbers(family, y, name)
    has_failures = encoding.has_trials and not family.is_vector and values.shape[1:] == (2,)
    if has_failures:
        _check_counts(values, labels or (0, 1), name)
    statistics = _read(family, np.array(values), trials, name)  # a copy, as the fit keeps it
    family = family.sized_for(statistics.t)
    components = None
    if family.dim is not None:
        named = labels is not None and family.facts.statistic is None
        components = labels if named else encoding.component_names(family.dim, None)
    return Response(family, statistics, has_failures or trials is not None, components, levels)


@_encode.register
def _encode_classes(encoding: Classes, family: Family, y: Any, name: str, trials: Any) -> Response:
    if trials is not None:
        raise ValueError(f"Family {family.name} takes no `trials`. Its row totals are the trials.")
    counts = None
    if y.ndim == 1:
        codes, classes = _codes(y, name)
        if y.dtype.kind == "f":
            classes = _whole_labels(classes, name)
    else:
        classes = tuple(y.columns) if isinstance(y, pd.DataFrame) else tuple(range(y.shape[1]))
        counts = _as_floats(y, name)
        _check_counts(counts, classes, name)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(
            f"Family {family.name} needs between 2 and {MAX_CLASSES} classes, but the response {name!r} has "
            f"{len(classes)}. Check that it holds class labels, and not an ID or a measurement."
        )
    statistics = family.by_position(classes).read(np.eye(len(classes))[codes] if counts is None else counts)
    components = encoding.component_names(len(classes) - 1, classes)
    return Response(family.sized_for(statistics.t), statistics, counts is not None, components, tuple(classes))


def check_ordered(response: Response, y: Any, name: str, given: Iterable) -> None:
    """Raise a ValueError unless the classes of the response `y` have an order, and all those `given` occur."""
    family = response.family
    classes = response.classes
    if not isinstance(family.encoding, Classes) or classes is None:
        raise ValueError(f"A link with thresholds needs a family of classes, which {family.name} is not.")
    if family.baseline is not None:
        raise ValueError(f"The classes of family {family.name} are in order, so it takes no `baseline`.")
    if len(classes) > MAX_ORDERED_CLASSES:
        raise ValueError(
            f"Family {family.name} takes at most {MAX_ORDERED_CLASSES} classes, but the response {name!r} has "
            f"{len(classes):,}. Merge some, or choose a family for numbers."
        )
    is_categorical = y.ndim == 1 and isinstance(y.dtype, pd.CategoricalDtype)
    are_rising_numbers = all(isinstance(label, Real) for label in classes) and list(classes) == sorted(classes)
    if not (y.ndim == 2 or are_rising_numbers or (is_categorical and y.dtype.ordered)):
        raise ValueError(
            f"The classes of the response {name!r} have no order: {listing(classes)}. Code them as numbers, or "
            "give their order, as with pd.Categorical(..., categories=[...], ordered=True) or a polars Enum."
        )
    totals = family.encoding.with_baseline(response.statistics.y, None, response.statistics.trials).sum(0)
    empty = [label for label, total in zip(classes, totals, strict=True) if not total]
    empty += [label for label in given if label not in classes]
    if empty:
        raise ValueError(
            f"The class {_as_written(empty[0])} of the response {name!r} has no rows that count. It is empty, so "
            "the thresholds beside it have no estimate. Drop its rows and any category of that name, or merge it."
        )


def _as_written(label: Any) -> str:
    return f"{label:g}" if isinstance(label, float | np.number) else repr(label)


def refuse_proportions(family: Family, y: np.ndarray, trials: np.ndarray, name: str) -> None:
    """Raise a ValueError if the response, of one model or several, has plainly been divided by its trials already."""
    if not family.facts.trials or family.is_vector or ((y < 0) | (y > 1)).any():
        return
    if ((y > 0) & (y < 1) & (trials > 1)).any():
        raise ValueError(
            f"The response {name!r} holds proportions, but with `trials` it must count the successes. Pass the "
            "trials as `weights` instead. If these are fractions of one success, divide them by the trials first."
        )


def refuse_impossible(
    family: Family, response: Response, name: str, is_possible: np.ndarray, has_known_values: bool
) -> None:
    """Raise a ValueError that says why, unless the prepared family could have produced each row of the response."""
    if family.facts.domain is None:
        from glmjax.exponential.stabilise import refuse_ambiguous_branch

        refuse_ambiguous_branch(family)
    _, t, trials = response.statistics
    is_impossible = ~is_possible & (trials > 0)
    if not is_impossible.any():
        return
    subject = "y" if family.facts.statistic is None else "T(y)"
    if (is_infinite := is_impossible & ~np.isfinite(t.reshape(len(t), -1)).all(axis=1)).any():
        is_impossible = is_infinite
        why = "it is not finite" if subject == "y" else "its statistic T(y) is not finite"
    elif family.is_vector or has_known_values or in_support(family, t)[is_impossible].all():
        why = "it has zero density" + " at that row's known values" * has_known_values
    else:
        subject += " / trials" if response.counts_trials else ""
        why = f"it needs {_inequality(family.get_domain(), subject)}"
    raise _refusal(family, response, name, is_impossible, why)


def _inequality(domain: Domain, subject: str) -> str:
    """Write the range of a scalar family's T(y), as in `0 <= y <= 1`."""
    text = subject
    if domain.mean_lower > -np.inf:
        text = f"{domain.mean_lower:g} {'<=' if domain.lower_attained else '<'} {text}"
    if domain.mean_upper < np.inf:
        text = f"{text} {'<=' if domain.upper_attained else '<'} {domain.mean_upper:g}"
    return text


def _refusal(family: Family, response: Response, name: str, bad: np.ndarray, why: str) -> ValueError:
    y, _, trials = response.statistics
    row = int(np.argmax(bad))
    value = ", ".join(f"{v:.10g}" for v in np.ravel(y[row]))
    remedy = "Correct or drop such rows, or choose a family that allows them."
    if family.facts.support_hint:
        remedy = f"{family.facts.support_hint} {remedy}"
    if response.counts_trials:
        value += f" out of {trials[row]:g} trials"
    elif family.facts.trials and np.all(y[row] > 1):
        remedy = "For counts of successes, pass the number of trials as `trials`."
    return ValueError(
        f"The response {name!r} has the value {value}, which family {family.name} cannot produce: {why} "
        f"({bad.sum()} of {len(bad)} rows). {remedy}"
    )


def _codes(y: Any, name: str) -> tuple[np.ndarray, tuple]:
    """Return each row's position among the classes: sorted, or in a categorical's own order."""
    codes, distinct = pd.factorize(y, sort=True)
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in distinct.tolist())
    if codes.size and codes.min() < 0:
        raise ValueError(f"The response {name!r} has missing values. Drop those rows.")
    return codes, labels


def _whole_labels(classes: Sequence, name: str) -> tuple:
    """Integer classes arrive as floats from a formula, and from any column with a missing value."""
    fractions = [label for label in classes if label % 1]
    if fractions:
        raise ValueError(
            f"The response {name!r} has the value {fractions[0]!r}, which looks like a measurement and "
            "not a class. If it is a class, convert the response to text or to a categorical."
        )
    return tuple(map(int, classes))


def _as_numbers(family: Family, y: Any, name: str) -> tuple[np.ndarray, tuple | None]:
    """Return the response in float64, and its two levels if it was text or boolean."""
    if y.ndim == 2 or y.dtype.kind in "iufc":
        return _as_floats(y, name), None
    kind = "boolean" if y.dtype.kind == "b" else pd.api.types.infer_dtype(y)
    if kind == "boolean":
        return _as_floats(y, name), (False, True)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return _as_floats(y, name), None
    if not _is_binary(family):
        if kind == "categorical" and y.dtype.categories.dtype.kind in "iuf":
            return _as_floats(y, name), None
        raise _not_numeric(y, name, f"Family {family.name} needs numbers; for classes use multinomial")
    codes, levels = _codes(y, name)
    if len(levels) != 2:
        raise ValueError(
            f"The response {name!r} must have two levels for family {family.name}, but it has {len(levels)}: "
            f"{listing(levels)}. Recode it as 0 and 1, or use multinomial for more classes."
        )
    return codes.astype(np.float64), levels


def _is_binary(family: Family) -> bool:
    if family.is_vector or family.facts.statistic is not None:
        return False
    domain = family.example().prepared(mean=0.5).get_domain()
    return (domain.mean_lower, domain.mean_upper) == (0, 1)


def _not_numeric(y: Any, name: str, remedy: str) -> ValueError:
    values = pd.Series(pd.unique(np.asarray(y, object).ravel()))
    culprit = values[pd.to_numeric(values, errors="coerce").isna().argmax()]
    return ValueError(f"The response {name!r} is not numeric: it has the value {culprit!r}. {remedy}.")


def _as_floats(y: Any, name: str) -> np.ndarray:
    if isinstance(y, pd.DataFrame):
        return np.column_stack([_as_floats(column, str(label)) for label, column in y.items()])
    if y.dtype.kind not in "cmM":
        try:
            return np.asarray(y, np.float64)
        except (TypeError, ValueError):
            pass
    raise _not_numeric(y, name, "Convert it to real numbers")


def _check_counts(counts: np.ndarray, labels: Sequence, name: str) -> None:
    valid = np.isfinite(counts) & (counts >= 0)
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        raise ValueError(
            f"Column {labels[column]!r} of the response {name!r} has the value {counts[row, column]:g}. "
            "Counts must be finite and not negative: correct or drop such rows."
        )


def _read(family: Family, y: np.ndarray, trials: Any, name: str) -> Statistics:
    try:
        return family.encoding.read(family, y, trials, name)
    except (TypeError, IndexError) as error:
        raise ValueError(
            f"The `statistic` of family {family.name} failed on one row of {name!r}, of shape {y.shape[1:]}. "
            f"It must take one row and use jax.numpy, not numpy or math. JAX said: {error}"
        ) from error
