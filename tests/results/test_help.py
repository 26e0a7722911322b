"""`help()` and an editor can teach the results, the plots and the estimators."""

import inspect
import re
from typing import Any

import pytest

import glmjax as gj
from glmjax import plots
from glmjax.sklearn import GLMClassifier, GLMRegressor


def public_functions():
    yield from (gj.anova, gj.load, *(getattr(plots, name) for name in plots.__all__))
    for kind in (gj.Fit, GLMRegressor, GLMClassifier):
        for name, member in vars(kind).items():
            function = member.fget if isinstance(member, property) else getattr(kind, name)
            if not name.startswith("_") and function.__module__.startswith("glmjax"):
                yield function


@pytest.mark.parametrize("function", list(public_functions()), ids=lambda function: function.__qualname__)
def test_a_public_function_has_types_and_explains_its_arguments(function):
    signature = inspect.signature(function)
    arguments = [argument for name, argument in signature.parameters.items() if name != "self"]
    annotations = [signature.return_annotation, *(argument.annotation for argument in arguments)]
    assert all(annotation not in (Any, inspect.Signature.empty) for annotation in annotations)
    words = set(re.findall(r"\w+", function.__doc__))
    assert [argument.name for argument in arguments if argument.name not in words] == []


@pytest.mark.parametrize("estimator", [GLMRegressor, GLMClassifier])
def test_an_estimator_explains_its_parameters(estimator):
    assert set(estimator().get_params()) <= set(re.findall(r"\w+", estimator.__doc__))
