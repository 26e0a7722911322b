"""The Wald test of a hypothesis about a fit."""

from numpy.typing import ArrayLike

from glmjax.inference.tails import JointTest
from glmjax.inference.wald import wald_statistic
from glmjax.results.model import FittedModel
from glmjax.results.restrictions import Hypothesis, restrictions


def wald_test(model: FittedModel, hypothesis: Hypothesis, value: ArrayLike, parameter: object = None) -> JointTest:
    """The joint test. It is NaN if it involves a coefficient without an estimate."""
    root = model.joint_root
    shown = model.shown if parameter is None else model.shown.only(parameter)
    matrix, values = restrictions(hypothesis, value, model.layout, model.estimate.estimable, shown, model.is_absorbed)
    if matrix[:, ~model.is_regular].any():
        return JointTest.untested(len(matrix))
    chi_square, tested = wald_statistic(matrix, values, model.estimate.params.ravel(), root)
    return JointTest.of(chi_square, tested, model.df_test)
