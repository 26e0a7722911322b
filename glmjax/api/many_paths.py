"""Runs a path, or its cross-validation, for each of many responses."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from glmjax import families
from glmjax.fitting.errors import Unfittable
from glmjax.inputs.options import Options
from glmjax.inputs.parameters import Request
from glmjax.inputs.problem import Problem, make_problem
from glmjax.inputs.shared_design import read_responses
from glmjax.inputs.stack_reading import is_names
from glmjax.runtime.devices import Devices
from glmjax.runtime.messages import listing, warn
from glmjax.runtime.progress import progress_bar

Result = TypeVar("Result")


def is_for_many(y: Any, family: Any, data: Any, options: Options) -> bool:
    """Whether `y` is several responses. With a frame, a formula has its own unless both `y` and `family` are given."""
    if y is None or family is None:
        return False
    family = families.resolve(family)
    shape = (0, len(y)) if is_names(y) and isinstance(y, list) else np.shape(y)
    is_successes_and_failures = shape[1:] == (2,) and family.facts.trials and options.trials is None
    if data is None:
        return not family.is_vector and len(shape) == 2 and shape[1] > 1 and not is_successes_and_failures
    if is_successes_and_failures and not family.is_vector:
        raise ValueError(
            "Two columns may be successes and failures, or two responses. For the first, put them on the left of the "
            "formula. For the second, pass `trials`."
        )
    return True


def for_each_response(
    run: Callable[[Problem], Result],
    X: Any,
    Y: Any,
    family: Any,
    intercept: bool,
    data: Any,
    options: Options,
    context: Mapping[str, Any],
    reserved: Collection[str] = (),
) -> tuple[pd.Index, list[Result | Unfittable]]:
    """The responses' labels and results. One that cannot be fitted has its error, and harms no other."""
    request = Request.of(family, options.link, (None,))
    if request.family.is_vector or request.is_joint:
        raise ValueError(
            "Many responses need a family with one linear predictor, whose shape parameters are each unbound or one "
            "number. Otherwise make a call for each response."
        )
    if Devices(options.mesh).spans_processes:
        raise ValueError("Responses are independent, so give each process its own columns and a mesh of its devices.")
    responses = read_responses(X, Y, intercept, data, options.per_row, context, reserved)
    labels = responses.labels
    results: list[Result | Unfittable] = []
    with progress_bar(options.progress, len(labels), "responses") as tick:
        for position in range(len(labels)):
            try:
                results.append(run(make_problem(responses.source(position), request, replace(options, progress=False))))
            except Unfittable as error:
                results.append(error.with_traceback(None))
            tick(1)
    failed = [position for position, each in enumerate(results) if isinstance(each, Unfittable)]
    if len(failed) == len(labels):
        raise Unfittable(f"No response can be fitted. For the first: {results[0]}")
    if failed:
        names = listing([str(labels[position]) for position in failed])
        warn(f"The responses {names} have no fit; see `valid`. For the first: {results[failed[0]]}")
    return labels, results
