import numpy as np
import pytest

from glmjax.solver.methods import Newton
from glmjax.solver.optax_method import lbfgs
from glmjax.solver.stopping import assess, unchecked_target


def follow(step, decrements, method=None, dispersion=1.0, level=0.0):
    """How the rule ends a run with these decrements at a `tol` of 1e-8, and after how many steps."""
    state, sums = step(-1.0, level, decrement=np.float64(decrements[0]))
    for count, decrement in enumerate(np.array(decrements[1:], float), 1):
        progress, arrived, drifting = assess(method or Newton(), 1e-8, dispersion, state, sums, decrement, True)
        if arrived or drifting:
            return "arrived" if arrived else "drifting", count
        state = state._replace(decrement=decrement, progress=progress)
    return None


@pytest.mark.parametrize(("dispersion", "steps"), [(1, 4), (1e8, 3)])
def test_tol_is_in_standard_errors(step, dispersion, steps):
    assert follow(step, [1, 1e-2, 1e-5, 1e-10, 1e-20], dispersion=dispersion) == ("arrived", steps)


def test_linear_progress_is_drift_only_near_the_infimum_and_only_for_newton(step):
    decrements = np.exp(-np.arange(40))
    assert follow(step, decrements) == ("drifting", 21)  # the third under 1e-8
    assert follow(step, decrements, lbfgs()) == ("arrived", 37)  # the first under 1e-16


def test_the_error_bound_stops_only_steps_that_gain_nothing(step):
    assert follow(step, [16, 4, 0.01, 0.01], level=1e31) == ("arrived", 3)
    assert follow(step, [16, 4, 0.01, 0.01]) is None


@pytest.mark.parametrize(("move", "decrement", "last"), [(1e-6, 1e-6, True), (1e-5, 1e-6, False), (1e-6, 1e-3, False)])
def test_an_unchecked_step_is_short_and_lands_within_the_target(step, move, decrement, last):
    assert (decrement <= unchecked_target(np.ones(1), np.array([move / 2]), np.array([2.0]), decrement, 1e-16)) == last
