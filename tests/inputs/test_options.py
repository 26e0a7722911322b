"""A mistake in an option is answered with the right one."""

import numpy as np
import pandas as pd
import pytest

import glmjax as gj
from glmjax.inputs.problem import read_start

X = np.arange(6.0)[:, None]
Y = np.array([0, 1, 1, 3, 2, 5])


@pytest.mark.parametrize(
    ("function", "name", "hint"),
    [
        (gj.fit, "var_weights", "Did you mean 'weights'"),
        (gj.fit_many, "sample_weight", "Did you mean 'weights'"),
        (gj.fit, "cov_kwds", "Did you mean 'groups'"),
        (gj.fit, "maxit", "Did you mean 'max_iter'"),
        (gj.cross_validate, "nfolds", "Did you mean 'folds'"),
        (gj.path, "alpha", "Did you mean 'strengths' or 'l1_ratio'"),
        (gj.cross_validate, "qqq", "It takes strengths, l1_ratio, folds, .*progress.$"),
    ],
)
def test_another_packages_name_leads_to_ours(function, name, hint):
    with pytest.raises(TypeError, match=hint):
        function(X, Y, "poisson", **{name: 1})


def test_the_advice_on_a_solver_names_no_option_that_the_penalty_lacks():
    with pytest.raises(ValueError, match=r'Use solver="newton" with this penalty.$'):
        gj.fit(X, Y, "poisson", penalty=gj.GroupLasso(0.01), solver="lbfgs")


@pytest.mark.parametrize("index", [["Intercept", "x"], None])
def test_the_columns_of_a_start_are_read_by_their_labels(index):
    def read(columns):
        return read_start(pd.DataFrame([[1, 2], [3, 4]], index, columns), ["Intercept", "x"], ("b", "c")).tolist()

    assert read(["c", "b"]) == [[2, 1], [4, 3]]
    assert read(None) == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="columns of start_params must be labelled with the model's components"):
        read(["a", "b"])
