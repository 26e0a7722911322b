import jax
import numpy as np
import pytest

import glmjax as gj
from glmjax import Status
from glmjax.designs.kernels import Dense
from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.block import Block
from glmjax.solver.information import Cholesky, Diagonal
from glmjax.solver.objective import Objective
from glmjax.solver.valid_start import valid_start


def narrow_problem(seed):
    """A design and an offset that give probabilities only in a small region, far from the constant start."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 5)) * rng.lognormal(size=(100, 1))
    means = 0.001 + 0.98 * rng.random(100) ** 3
    return X, means - X @ rng.normal(size=5), rng.binomial(1, means).astype(float)


def search(X, offset, form, start):
    likelihood = Likelihood.of(gj.families.bernoulli.prepared(), "identity")
    block = Block(Dense(X), np.zeros(len(X)), np.ones(len(X)), offset)
    with np.errstate(all="ignore"):
        return valid_start(block, Objective(likelihood, form=form), np.float64(0.3), start)


@pytest.mark.parametrize("form", [Cholesky(), Diagonal()])
@pytest.mark.parametrize("seed", range(8))
def test_a_narrow_region_is_found(x64, form, seed):
    X, offset, _ = narrow_problem(seed)
    params, is_valid = search(X, offset, form, np.zeros(5))
    means = X @ params + offset
    assert is_valid and (means > 0).all() and (means < 1).all()
    assert search(X, offset, form, params)[0] is params


def test_an_empty_region_is_reported(x64):
    _, is_valid = search(np.ones((2, 1)), np.array([0, 1.01]), Cholesky(), np.zeros(1))
    assert not is_valid


def test_fit_and_solve_both_find_one(x64):
    X, offset, _ = narrow_problem(0)
    y = np.random.default_rng(0).gamma(5, size=100)
    fit = gj.fit(X, y, "gamma", offset=offset, intercept=False)
    solution = jax.device_get(gj.solve(X, y, "gamma", offset=offset))
    assert fit.converged and solution.status == Status.CONVERGED
    for params in (fit.params, solution.params):
        np.testing.assert_allclose(X.T @ (y - 1 / (X @ params + offset)), 0, atol=1e-4)
