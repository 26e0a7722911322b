import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

from glmjax.exponential import stable
from glmjax.runtime.compilation import QUICK

# On both sides of every point at which a function changes its formula.
SIZES = [2.0**-12, 0.25, 0.6875, 0.75, 0.96875, 1, 1.9375, 2, 3.875, 4, 8.875, 9, 19.75, 20, 40, 300]
EVERYWHERE = [0, *SIZES, *(-x for x in SIZES)]
CASES = {
    "softplus": (lambda x: mp.log1p(mp.exp(x)), EVERYWHERE),
    "log1mexp": (lambda x: mp.log(-mp.expm1(x)), [-x for x in SIZES]),
    "logexpm1": (lambda x: mp.log(mp.expm1(x)), SIZES),
    "log_exprel": (lambda x: mp.log(mp.expm1(x) / x), EVERYWHERE),
    "log_cosh": (lambda x: mp.log(mp.cosh(x)), EVERYWHERE),
    "log_sinhc": (lambda x: mp.log(mp.sinh(x) / x), EVERYWHERE),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), [0, 0.75, 4, 9, -1, -40, -300]),
    # mpmath's besseli is very slow at this precision, where its asymptotic series takes over.
    "log_i0": (lambda x: mp.log(mp.hyp0f1(1, x * x / 4, force_series=True)), EVERYWHERE),
}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def run(function, *args):
    return np.array(jax.jit(function, compiler_options=QUICK)(*args))


def forward(f):
    """Append to a tuple of derivatives the next one."""

    def longer(x):
        values, slopes = jax.jvp(f, (x,), (jnp.ones_like(x),))
        return *values, slopes[-1]

    return longer


@pytest.mark.parametrize("name", CASES)
def test_four_derivatives_match_mpmath(name):
    exact, points = CASES[name]
    with mp.workdps(240):
        step = mp.mpf(10) ** -20
        want = np.array([list(mp.diffs(exact, x + step / 10**9, 4, h=step)) for x in points], float).T

    def derivatives(x):
        return jnp.stack(forward(forward(forward(jax.value_and_grad(getattr(stable, name)))))(x))

    # Odd derivatives vanish at zero and higher ones change sign, so the curvature sets the least scale.
    scale = np.maximum(np.abs(want), np.abs(want[2]))
    for dtype, tolerance, floor in [(np.float64, 1e-11, 0), (np.float32, 2e-4, 1e-37)]:
        got = run(jax.vmap(derivatives, out_axes=1), np.array(points, dtype))
        assert got.dtype == dtype
        assert np.all(np.abs(got - want) <= tolerance * scale + floor)


@pytest.mark.parametrize("z", [[0, 100, 3], [0, 0, 0], [-800, 2, 2], [0, -50, -np.inf], [900, 860, 0]])
def test_logsumexp_has_the_multinomial_covariance(z):
    with mp.workdps(500):
        total = sum(mp.exp(x) for x in z)
        p = [mp.exp(x) / total for x in z]
        want = np.array([[a * ((i == j) - b) for j, b in enumerate(p)] for i, a in enumerate(p)], float)
        value = float(mp.log(total))
    z = np.array(z, float)
    np.testing.assert_allclose(run(stable.logsumexp, z), value, rtol=1e-14)
    for hessian in (jax.hessian(stable.logsumexp), jax.jacfwd(jax.jacfwd(stable.logsumexp))):
        np.testing.assert_allclose(run(hessian, z), want, rtol=1e-13)


def test_logsumexp_along_an_axis_with_infinite_rows():
    z = np.array([[-np.inf, -np.inf], [np.inf, 0], [1, 2]])
    np.testing.assert_allclose(run(lambda z: stable.logsumexp(z, 1), z), np.logaddexp(*z.T), rtol=1e-15)


def test_log_i0_of_a_norm_is_smooth_at_the_origin():
    np.testing.assert_allclose(run(jax.hessian(stable.log_i0_norm), np.zeros(2)), np.eye(2) / 2)
    np.testing.assert_allclose(run(stable.log_i0_norm, np.array([30.0, 40])), float(mp.log(mp.besseli(0, 50))))


def test_log_series_sums_or_says_that_its_cut_matters(x64):
    def poisson(eta):
        return stable.log_series(lambda k: k * eta - jax.scipy.special.gammaln(k + 1), terms=60, start=1)

    etas = np.array([-30, 0, 2.0, 3.0, 9.0])
    values, slopes = run(jax.vmap(jax.value_and_grad(poisson)), etas)
    rates = np.exp(etas[:3])
    np.testing.assert_allclose(values[:3], np.log(np.expm1(rates)), rtol=1e-14)
    np.testing.assert_allclose(slopes[:3], rates / -np.expm1(-rates), rtol=1e-13)
    assert np.isnan(values[3:]).all()
    finite = run(lambda: stable.log_series(lambda k: jnp.where(k < 3, 0.0, -jnp.inf), terms=10))
    np.testing.assert_allclose(finite, np.log(3))
