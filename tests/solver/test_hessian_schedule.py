import numpy as np
import pytest

from glmjax.solver.hessian_schedule import next_request
from glmjax.solver.methods import Newton
from glmjax.solver.optax_method import lbfgs
from glmjax.solver.state import Curvature


@pytest.mark.parametrize(
    ("method", "decrement", "has_hessian", "cost", "expected"),
    [
        (Newton(), 0.1, True, 5, Curvature.NONE),
        (Newton(), 1e-3, False, 5, Curvature.NONE),  # about four more steps
        (Newton(), 1e-3, False, 1, Curvature.OBSERVED),
        (Newton(), 0.1, False, 5, Curvature.OBSERVED),  # fifteen more
        (Newton(), 1e-6, True, 5, Curvature.EXPECTED),  # 1e-18 next
        (Newton(), 1e-6, False, 5, Curvature.NONE),  # 1e-12 next
        (lbfgs(), 1e-9, True, 5, Curvature.NONE),
    ],
)
def test_after_a_step_from_a_decrement_of_one(step, method, decrement, has_hessian, cost, expected):
    state = step(-1.0, request=np.int32(Curvature.NONE))[0]
    assert next_request(method, cost, state, np.float64(decrement), 1e-16, has_hessian) == expected
