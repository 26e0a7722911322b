import numpy as np
import pytest

from glmjax.solver.line_search import backtrack, is_downhill
from glmjax.solver.state import Curvature
from glmjax.solver.status import RUNNING, Status


@pytest.mark.parametrize("level", [0, 1e20], ids=["by losses", "by slopes"])
@pytest.mark.parametrize(("direction", "accepted"), [(-0.1, True), (-1, True), (-1.7, True), (-2, False), (-9, False)])
def test_a_step_is_accepted_unless_it_overshoots_as_far_as_it_gains(step, level, direction, accepted):
    assert is_downhill(*step(float(direction), level)) == accepted


def test_slopes_that_are_all_rounding_error_reject_nothing(step):
    assert is_downhill(*step(-9.0, level=1e31))


def test_rejected_steps_shrink_until_they_change_nothing(step):
    state, lengths = step(-1.0)[0], []
    while state.step > 0:
        state = backtrack(state, np.True_, 100, Curvature.OBSERVED)
        lengths.append(float(state.step))
    np.testing.assert_allclose(lengths[:6], [0.5, 0.25, 0.125, 0.0625, 0.00625, 0.000625])
    assert 1 - lengths[-2] == 1 > 1 - lengths[-3]
    assert (state.status, state.pending_status, state.request) == (RUNNING, Status.BOUNDARY, Curvature.EXPECTED)


@pytest.mark.parametrize(("finite", "status"), [(False, Status.INVALID), (True, Status.BOUNDARY)])
def test_a_rejected_start_ends_the_loop(step, finite, status):
    start = step(-1.0, step=np.float64(0))[0]
    assert backtrack(start, np.bool(finite), 100, Curvature.OBSERVED).status == status
