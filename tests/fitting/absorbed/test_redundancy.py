"""The null space of sets of dummies, against NumPy's rank of the dummies themselves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmjax.fitting.absorbed.information import Information
from glmjax.fitting.absorbed.levels import Levels
from glmjax.fitting.absorbed.redundancy import find_redundancy
from glmjax.runtime import sizes


def random_levels(seed):
    """From so few rows that most levels are alone to so many that all are connected. Some levels have none."""
    rng = np.random.default_rng(seed)
    counts = sorted(rng.integers(1, 25, rng.integers(1, 6)).tolist(), reverse=True)
    n = rng.choice([0, 5, 20, 40, 80, 1500])
    return Levels(tuple((count * rng.random(n) ** 3).astype(np.intp) for count in counts), tuple(counts))


def rank_of(levels):
    return np.linalg.matrix_rank(levels.dummies().toarray()) if levels.n else 0


@pytest.mark.parametrize("seed", range(60))
def test_the_null_space_is_exact(seed):
    levels = random_levels(seed)
    found = find_redundancy(levels, np.zeros(levels.width))
    assert found.is_complete
    assert levels.width - len(found.pinned) == rank_of(levels)
    assert_allclose((levels.dummies() @ found.null).toarray(), 0, atol=1e-10)
    assert_allclose(found.null[found.pinned].toarray(), np.eye(len(found.pinned)), atol=1e-10)


def test_one_row_among_many_can_add_to_the_rank():
    worker = np.arange(30_000) // 3
    firm, region = worker % 500, worker % 10
    region[-1] = 0
    levels = Levels((worker, firm, region), (10_000, 500, 10))
    assert len(find_redundancy(levels, np.zeros(levels.width)).pinned) == 500 + 9


def test_many_separate_parts_have_an_exact_rank():
    """In each region, age, period and cohort share two constants and a linear trend."""
    region, age, period = np.indices((1500, 5, 4)).reshape(3, -1)
    levels = Levels((8 * region + period - age + 4, 5 * region + age, 4 * region + period), (12_000, 7500, 6000))
    found = find_redundancy(levels, np.zeros(levels.width))
    assert found.is_complete and len(found.pinned) == 3 * 1500
    assert abs(levels.dummies() @ found.null).max() < 1e-10


@pytest.mark.parametrize("seed", range(20))
def test_without_a_factorisation_the_rank_is_an_upper_bound(seed, monkeypatch):
    monkeypatch.setattr(sizes, "MAX_HESSIAN", 0)
    levels = random_levels(seed)
    found = find_redundancy(levels, np.zeros(levels.width))
    assert levels.width - len(found.pinned) >= rank_of(levels)
    assert_allclose((levels.dummies() @ found.null).toarray(), 0, atol=1e-10)


def test_a_chain_of_firms_is_solved_in_few_steps(monkeypatch):
    """The diagonal alone would take about a step for each firm."""
    firms = 6000
    worker = np.repeat(np.arange(firms), 2)
    levels = Levels((worker, np.minimum(worker + np.arange(2 * firms) % 2, firms - 1)), (firms, firms))
    rng = np.random.default_rng(0)
    information = Information(levels, rng.uniform(0.5, 2, levels.n))
    steps = []
    monkeypatch.setattr(information, "_schur_times", lambda v, f=information._schur_times: steps.append(1) or f(v))
    column = levels.times(rng.normal(size=levels.width).cumsum())[:, None]
    size = abs(column).max()
    assert information.regress_out(column, 1e-10).is_settled
    assert abs(column).max() < 1e-9 * size
    assert len(steps) < 300
