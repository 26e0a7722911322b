import jax
import numpy as np
import pytest

from glmjax.solver.block import Sums
from glmjax.solver.loop import begin
from glmjax.solver.methods import Newton
from glmjax.solver.objective import Objective


@pytest.fixture
def step():
    """Makes the state and the sums of a step from b = 1 on the loss `level + b**2 / 2`, in float64."""

    def make(direction, level=0.0, **changes):
        state = begin(Objective(None), Newton(), np.ones(1))._replace(
            loss=np.float64(level + 0.5),
            gradient=np.ones(1),
            direction=np.array([direction]),
            decrement=np.float64(-direction),
            step=np.float64(1),
        )
        state = state._replace(**changes)
        trial = np.asarray(state.trial)
        loss = np.float64(level + trial @ trial / 2)
        return state, Sums(loss, trial, None, np.float64(0), loss)

    with jax.enable_x64(True):
        yield make
