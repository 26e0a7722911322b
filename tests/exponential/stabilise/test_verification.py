import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln, logsumexp

from glmjax.exponential import stable
from glmjax.exponential.errors import FamilyError
from glmjax.exponential.family import family
from glmjax.exponential.stabilise import check, verify

RNG = np.random.default_rng(3)


def as_written(A, domain=(-np.inf, np.inf), **facts):
    """Make a family that is neither rewritten nor probed, so that its faults remain."""
    return family(A, stable=True, domain=domain, **facts)


def gaussian(x):
    return -(x[0] ** 2) / (4 * x[1]) - jnp.log(-2 * x[1]) / 2


@pytest.mark.parametrize(
    ("A", "domain", "etas"),
    [
        (jnp.exp, (-np.inf, np.inf), RNG.uniform(-200, 200, 300)),
        (stable.softplus, (-np.inf, np.inf), np.append(RNG.normal(0, 200, 300), [np.inf, -np.inf])),
        (lambda x: -jnp.log(-x), (-np.inf, 0), -(10 ** RNG.uniform(-30, 30, 300))),
        (lambda x: -jnp.log(-x - 1), (-np.inf, -1), -1 - 10 ** RNG.uniform(-17, 9, 300)),
    ],
)
def test_right_families_pass_at_any_scale(A, domain, etas):
    right = as_written(A, domain).prepared()
    for some in (etas, *etas.reshape(-1, 2)):
        verify(right, some)


def test_long_sums_pass():
    # XLA computes the terms once for their maximum and again for their sum, and may round the two differently.
    def borel(x):
        k = jnp.arange(1, 4001)
        return logsumexp(x * k + jnp.arange(4000) * jnp.log(k) - gammaln(k + 1.0))

    verify(family(borel), np.linspace(-2.5, -1.2, 24))
    t, w = np.polynomial.legendre.leggauss(200)
    quartic = family(lambda x: jnp.log(jnp.sum(w * jnp.exp(x * (6 * t) - (6 * t) ** 4 / 4))))
    verify(quartic, np.linspace(-2, 2.5, 24))


def test_a_wrong_variance_is_caught_in_one_row_of_many():
    @jax.custom_jvp
    def A(x):
        return jnp.exp(x)

    A.defjvps(lambda tangent, _, x: tangent * jnp.exp(jnp.where(x > 6, jax.lax.stop_gradient(x), x)))
    faulty = as_written(A).prepared()
    etas = RNG.uniform(-2, 3, 100_000)
    verify(faulty, etas)
    etas[777] = 6.125
    with pytest.raises(FamilyError, match=r"eta = 6\.125: the variance A'' is 0, .* 457\.14.*glmjax\.stable"):
        verify(faulty, etas)
    with pytest.raises(FamilyError, match="eta = 800: A or its derivatives are not finite"):
        verify(faulty, [1.0, 800.0])
    assert "eta <= 5\n    At 10, the variance" in check(faulty)


def test_noise_beside_a_singularity_is_caught():
    with pytest.raises(FamilyError, match="eta = 1e-06"):
        verify(as_written(lambda x: jnp.log((jnp.exp(x) - 1) / x), anchor=1.0), [-2, 1e-6, 1, 3])


def test_a_wrong_mean_is_caught():
    with pytest.raises(FamilyError, match="the mean A' is 2, but differences of A give 3"):
        verify(as_written(lambda x: x * x + jax.lax.stop_gradient(x)), [1.0])


def test_a_function_that_is_not_convex_is_refused():
    with pytest.raises(FamilyError, match="not convex"):
        check(as_written(lambda x: jnp.log1p(x * x)))
    with pytest.raises(FamilyError, match="eta = 0: A is not convex"):
        verify(family(lambda x: x**3), [1.0, 2.0])
    with pytest.raises(FamilyError, match="convex at any eta"):
        check(family(lambda x: -x * x, domain=(-1, 1)))


def test_an_uncentred_statistic_is_refused():
    normal = as_written(gaussian, ([-np.inf, -np.inf], [np.inf, 0]), dim=2).prepared()
    precision = RNG.uniform(0.5, 2, (50, 1))
    verify(normal, precision * [1e3, -0.5])
    with pytest.raises(FamilyError, match="Centre the response"):
        verify(normal, precision * [1e7, -0.5])
    assert "-inf < eta[1] < 0" in check(normal)


def test_fitted_values_across_a_slanted_boundary_are_refused():
    ridge = as_written(lambda x: 1 / (x[0] + x[1]) ** 2 + x[1] ** 2, dim=2, anchor=(-1.0, -1.0)).prepared()
    verify(ridge, [[-3.0, 1.0]])
    with pytest.raises(FamilyError, match=r"another branch.*domain="):
        verify(ridge, [[-3.0, 1.0], [3.0, 1.0]])


def test_classes_of_negligible_probability_pass():
    softmax = as_written(lambda x: stable.logsumexp(jnp.append(x, 0)), dim=4).prepared()
    for scale in (1, 30, 300):
        verify(softmax, RNG.normal(0, scale, (200, 4)))


def test_new_rows_and_shape_values_are_not_traced_again():
    traces = []

    def A(x, size):
        traces.append(None)
        return size * jnp.exp(x)

    scaled = as_written(A)
    verify(scaled(size=2), np.zeros(5))
    before = len(traces)
    verify(scaled(size=3.5), np.ones(5000))
    assert len(traces) == before


def test_the_report_gives_the_domain_and_the_range_of_the_mean():
    report = family(lambda x: -jnp.log(1 - jnp.exp(x)), name="geometric").check()
    assert repr(report).splitlines()[:3] == [
        "Family geometric",
        "  Domain: -inf < eta < 0",
        "  Mean of T(y): from 0 to inf",
    ]
