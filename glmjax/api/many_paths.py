"""Runs a path, or its cross-validation, for each of many responses."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import pandas as pd

from glmjax import families
from glmjax.fitting.errors import Unfittable
from glmjax.inputs.options import Options
from glmjax.inputs.parameters import Request
from glmjax.inputs.problem import Problem, make_problem
from glmjax.inputs.responses import has_many, read_responses
from glmjax.runtime.devices import Devices
from glmjax.runtime.messages import listing, warn
from glmjax.runtime.progress import progress_bar

Result = TypeVar("Result")


def is_for_many(y: Any, family: Any, data: Any) -> bool:
    """With a frame, a formula has its own response unless both `y` and `family` are given."""
    if y is None or family is None:
        return False
    return data is not None or has_many(y, families.resolve(family))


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
        raise ValueError(f"Many responses need a family with one linear predictor, which {request.family!r} is not.")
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
