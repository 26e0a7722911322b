import math

import jax
import jax.numpy as jnp
import jax.scipy.special as jsp
import mpmath as mp
import numpy as np
import pytest

from glmjax.exponential.calculus import derivatives
from glmjax.exponential.stabilise import make_safe, rewrite
from glmjax.exponential.stabilise.graph import leaf, walk
from glmjax.exponential.stabilise.sums import terms

# Each formula is evaluated twice as typed: by JAX, and by mpmath with enough digits for any cancellation.
COMMON = ["exp", "log", "log1p", "expm1", "sin", "sinh", "cosh", "sqrt"]
JAX = {
    **{name: getattr(jnp, name) for name in (*COMMON, "where", "maximum")},
    "i0": jnp.i0,
    **{name: getattr(jsp, name) for name in ("gamma", "erf", "ndtr", "zeta")},
    "softplus": jax.nn.softplus,
    "sigmoid": jax.nn.sigmoid,
    "norm": jnp.linalg.norm,
    "sum_exp": lambda x: jnp.sum(jnp.exp(x)),
    "dot_exp": lambda x: jnp.arange(3.0) @ jnp.exp(x),
    "stacked": lambda *xs: jnp.sum(jnp.array(xs)),
    "series": lambda x: jsp.logsumexp(x * jnp.arange(6) - jsp.gammaln(jnp.arange(6) + 1.0)),
    "cond": lambda which, a, b: jax.lax.cond(which, lambda: a, lambda: b),
}
MPMATH = {
    **{name: getattr(mp, name) for name in (*COMMON, "gamma", "norm", "erf", "zeta")},
    "ndtr": mp.ncdf,
    "where": lambda which, a, b: a if which else b,
    "cond": lambda which, a, b: a if which else b,
    "maximum": max,
    "i0": lambda x: mp.besseli(0, x),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "sum_exp": lambda x: sum(map(mp.exp, x)),
    "dot_exp": lambda x: sum(k * mp.exp(z) for k, z in enumerate(x)),
    "stacked": lambda *xs: sum(xs),
    "series": lambda x: mp.log(sum(mp.exp(k * x) / mp.factorial(k) for k in range(6))),
}
NEGATIVE = [-700, -360, -40, -30, -12, -4.1, -3.9, -1, -1e-3, -1e-13]
MODERATE = [*NEGATIVE, 0, 1e-6, 0.3, 1, 1 + 1e-7, 2, 6.1, 6.6, 20]
REAL = [*MODERATE, 37, 360, 700]
SCALAR = {
    "log(1 + exp(x))": REAL,
    "log(exp(exp(x)) - 1)": MODERATE,
    "exp(x) + log(1 - exp(-exp(x)))": MODERATE,
    "-log(1 - exp(x))": NEGATIVE,
    "log((exp(x) - 1) / x)": REAL,
    "log(expm1(2 * (x - 1)) / (x - 1))": REAL,
    "log(sinh(x) / x)": REAL,
    "log(-log(1 - exp(x)))": NEGATIVE,
    "log((1 + exp(x)) ** 5 - 1)": REAL,
    "log((1 - exp(x)) ** -2.5 - 1)": NEGATIVE,
    "-log(1 - 1 / (1 + exp(-x)))": REAL,
    "x - log(sigmoid(x))": REAL,
    "softplus(x)": REAL,
    "maximum(-x, 0) + log1p(exp(-abs(x)))": REAL,
    "log(cosh(x))": REAL,
    "log(2**x + 2**-x)": REAL,
    "log(i0(x))": REAL,
    "series(x)": REAL,
    "log(0.3 + 0.7 * exp(exp(x) - 1))": MODERATE,
    "log(gamma(-x) * (-x) ** -200.5)": NEGATIVE,
    "log(2 * (exp(x) - 1 - x) / x**2)": REAL,
    "log((x - 1) / sin(x - 1))": [-2, 0, 1 - 1e-5, 1, 1.01, 1.3, 4],
    "log(1 - exp(5 * x)) - log(1 - exp(x))": REAL,
    "where(x == 0, 0.0, log(expm1(x) / x))": REAL,
    "cond(x > 1, log(1 + exp(x)), softplus(x))": REAL,
    "log(1 + exp(x) / (1 + exp(x)))": REAL,
    "log(exp(exp(x)) - 1 - exp(x))": [-300, *MODERATE[3:]],
    "log(exp(exp(x)) - 1 - exp(x) - exp(x) ** 2 / 2 - exp(3 * x) / 6)": [-100, 1.38, 1.39, *MODERATE[3:]],
    "log(exp(exp(x)) - 1 - exp(x) - exp(2 * x) / 3)": [-2, 0, 2],
    "log(1 + erf(x))": [-30, -8.6, -8.4, -5, 0, 1, 6],
    "log(1 - ndtr(x))": [-6, 0, 1, 9, 40],
    "log(ndtr(3 - x) - ndtr(1 - x))": [-40, -9, 0, 2, 11, 40],
}
VECTOR = {
    "log(1 + sum_exp(x))": [[0, 0, 0], [60, 2, -3], [800, 795, -900], [-40, -50, -60]],
    "log(stacked(1, exp(x[0]), exp(x[1]), exp(x[0] + x[1] + x[2])))": [[0, 0, 0], [400, 400, -398]],
    "log(1 + dot_exp(x))": [[0, 0, 0], [900, 2, 3], [0, 500, 501]],
    "log(i0(sqrt(x[0] ** 2 + x[1] ** 2)))": [[0, 0], [1e-20, 0], [3, -4], [600, 700]],
    "log(sinh(norm(x)) / norm(x))": [[0, 0, 0], [1e-9, 0, 0], [1, 2, 2], [900, 5, -300]],
    "log(sinh(norm(x))) - log(norm(x))": [[0, 0, 0], [900, 5, -300]],
}


def exact(formula, points, **shape):
    """Return A, A' and A'' at each point."""
    f = eval(f"lambda x: {formula}", MPMATH | shape)
    with mp.workdps(700):
        h = mp.mpf(10) ** -30
        values = [[mp.re(f(x + h / 3 + k * h)) for k in (-1, 0, 1)] for x in map(mp.mpf, points)]
        return np.array([[b, (c - a) / (2 * h), (a - 2 * b + c) / h**2] for a, b, c in values], float).T


def assert_derivatives(got, want, tolerance=1e-10):
    # A's value matters on the scale of a log-probability, and a mean on the scale of the variance.
    scale = np.maximum(np.abs(want), [np.ones_like(want[2]), np.abs(want[2]), 0 * want[2]])
    np.testing.assert_array_less(np.abs(got - want), tolerance * scale + 1e-300)


@pytest.mark.parametrize("formula", SCALAR)
def test_scalar_formulas_match_mpmath(formula, run):
    safe, points = make_safe(eval(f"lambda x: {formula}", JAX), None, {}), SCALAR[formula]
    got = run(jax.vmap(lambda x: jnp.stack(derivatives(safe, x)), out_axes=1), np.array(points, float))
    assert_derivatives(got, exact(formula, points))


@pytest.mark.parametrize("formula", VECTOR)
def test_vector_formulas_match_mpmath(formula, run):
    points = np.array(VECTOR[formula], float)
    dim = points.shape[1]
    got = run(jax.vmap(jax.hessian(make_safe(eval(f"lambda x: {formula}", JAX), dim, {}))), points)
    f = eval(f"lambda *x: {formula}", MPMATH)
    for point, hessian in zip(points, got, strict=True):
        with mp.workdps(250):
            at, h = [x + mp.mpf(10) ** -40 for x in point], mp.mpf(10) ** -30
            orders = np.eye(dim, dtype=int)
            want = np.array([[mp.diff(f, at, (a + b).tolist(), h=h) for a in orders] for b in orders], float)
        sd = np.sqrt(np.abs(np.diag(want)))
        np.testing.assert_array_less(np.abs(hessian - want), 1e-11 * np.outer(sd, sd) + 1e-150)


@pytest.mark.parametrize(
    ("formula", "points"),
    [
        ("log(1 - a / 64 + a / 64 * exp(x))", REAL),
        ("log((1 - exp(x)) ** -a - 1)", NEGATIVE),
        ("log((exp(a * x) - exp(x / 2)) / x)", [-9, -1e-4, 0, 1e-7, 0.01, 2]),
        ("log((exp(x - a) - 1 - (x - a)) / (x - a) ** 2)", [0, 49.9, 50, 50 + 1e-6, 53]),
    ],
)
def test_other_shape_values_are_right_and_differentiable(formula, points, run):
    safe = make_safe(eval(f"lambda x, a: {formula}", JAX), None, {"a": 1.0})

    def row(x, a):
        return jnp.stack(derivatives(lambda x: safe(x, a=a), x)), jax.grad(lambda a: safe(x, a=a))(a)

    got, slope = run(jax.vmap(row, (0, None), (1, 0)), np.array(points, float), np.array(50.0))
    assert_derivatives(got, exact(formula, points, a=mp.mpf(50)))
    below, above = (exact(formula, points, a=mp.mpf(50 + step))[0] for step in (-(2**-12), 2**-12))
    np.testing.assert_allclose(slope, (above - below) * 2**11, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("start", [1, 50])
def test_zeta_neither_underflows_nor_loses_digits(start, run):
    safe = make_safe(lambda x: jnp.log(jsp.zeta(-x, start)), None, {})
    points = [-1.001, -2.5, -30, -200]
    got = run(jax.vmap(lambda x: jnp.stack(derivatives(safe, x)), out_axes=1), np.array(points))
    with mp.workdps(120):
        sums = [[mp.zeta(-x, start, order) * (-1) ** order for order in range(3)] for x in points[:2]]
        sums += [
            [sum(mp.log(k) ** j * mp.mpf(k) ** x for k in range(start, 400)) for j in range(3)] for x in points[2:]
        ]
        want = np.array([[mp.log(a), b / a, c / a - (b / a) ** 2] for a, b, c in sums], float).T
    assert_derivatives(got, want)


@pytest.mark.parametrize(
    ("A", "inside", "outside"),
    [
        (lambda x: jsp.gammaln(3 - x), 2.5, 4.5),
        (lambda x: jnp.log(jsp.gamma(x)), 0.5, -1.5),
        (lambda x: jsp.betaln(x, 2.25), 0.5, -0.5),
        (lambda x: -jsp.digamma(x), 0.5, -0.25),
        (lambda x: jsp.polygamma(1, x), 0.5, -0.5),
        (lambda x: jsp.zeta(2.0, x), 0.5, -0.5),
        (lambda x: -jnp.log(jnp.cos(x - 5)), 5, -1),
        (lambda x: jnp.tan(x) ** 2, 1, 4),
    ],
)
def test_special_functions_keep_to_their_principal_branch(A, inside, outside, run):
    points = np.array([inside, outside], float)
    as_written = run(jax.vmap(A), points)
    assert np.isfinite(as_written).all()
    np.testing.assert_allclose(run(jax.vmap(make_safe(A, None, {})), points), [as_written[0], np.nan])


def newton_for_lambert(x, steps):
    t = jnp.exp(x)
    for _ in range(steps):
        t = t - (jnp.log(t) - t - x) / (1 / t - 1)
    return jnp.log(t)


def series_by_recurrence(x, steps):
    term = total = 1.0
    for k in range(1, steps):
        term = term * jnp.exp(x) / k
        total = total + term
    return jnp.log(total)


@pytest.mark.parametrize("A", [newton_for_lambert, series_by_recurrence])
def test_the_rewrite_is_linear_in_the_length_of_a_loop(A, monkeypatch):
    nodes_read = []
    monkeypatch.setattr(rewrite, "terms", lambda x: nodes_read.append(x.size) or terms(x))

    def work(steps):
        nodes_read.clear()
        with jax.enable_x64(True):
            traced = jax.make_jaxpr(lambda x: A(x, steps))(0.0)
            (root,) = rewrite.rewrite(traced, [leaf("eta", 0.0)], np.dtype(float))
        return np.array([sum(nodes_read), len(list(walk(root)))])

    assert np.all(work(400) < 5 * work(100))


def test_a_long_series_stays_in_the_log_domain(run):
    with mp.workdps(30):
        want = [float(mp.log(sum(mp.exp(k * x) / mp.factorial(k) for k in range(40)))) for x in (-2, 2, 50)]
    safe = make_safe(lambda x: series_by_recurrence(x, 40), None, {})
    np.testing.assert_allclose(run(jax.vmap(safe), np.array([-2.0, 2, 50])), want, rtol=1e-13)


def test_the_domain_is_kept(run):
    formulas = ["-log(1 - exp(x))", "log(-2 / x)", "log(-log(1 - exp(x)))", "log((1 - exp(x)) ** -2.5)"]
    safe = [make_safe(eval(f"lambda x: {formula}", JAX), None, {}) for formula in formulas]
    assert np.isnan(run(lambda x: [f(x) for f in safe], np.array(0.3))).all()


@pytest.mark.parametrize("x64", [False, True])
def test_first_use_in_a_trace_follows_the_dtype(x64):
    formula = "log(2 * (exp(x) - 1 - x) / x**2)"
    points = [-100, -1e-3, 0, 2, 100]

    def rows(x):
        safe = make_safe(eval(f"lambda x: {formula}", JAX), None, {})
        return jax.vmap(lambda x: jnp.stack(derivatives(safe, x)), out_axes=1)(x)

    with jax.enable_x64(x64):
        got = np.array(jax.jit(rows)(np.array(points, np.float32)))
    assert got.dtype == np.float32
    assert_derivatives(got, exact(formula, points), 2e-3)


def test_a_closed_over_tracer_is_allowed(run):
    def variance(width):
        return derivatives(make_safe(lambda x: jnp.log(x / jnp.sin(width * x)), None, {}), 0 * width)[2]

    assert run(variance, np.array(2.0)) == pytest.approx(4 / 3, rel=1e-10)


def test_a_custom_derivative_is_kept_whatever_its_name(run):
    @jax.custom_jvp
    def logaddexp(a, b):
        return a * b

    logaddexp.defjvps(lambda tangent, *_: 7 * tangent, None)
    assert run(jax.grad(make_safe(lambda x: logaddexp(x, 2.0), None, {})), np.array(1.0)) == 7


def test_exact_float32_constants_are_computed_in_float64(run):
    counts = np.arange(6, dtype=np.float32)
    safe = make_safe(lambda x: jsp.logsumexp(x * counts - jsp.gammaln(jnp.asarray(counts) + 1)), None, {})
    assert run(safe, np.array(1.5)) == pytest.approx(exact("series(x)", [1.5])[0, 0], rel=1e-14)


def test_a_long_unrolled_series_is_read(run):
    safe = make_safe(lambda x: sum(x * (k + 0.5) for k in range(400)), None, {})
    assert run(safe, np.array(1.0)) == 400**2 / 2


@pytest.mark.parametrize(
    ("A", "dim", "message"),
    [
        (lambda x: np.exp(x), None, "in place of numpy"),
        (lambda x: math.exp(x), None, "in place of numpy"),
        (lambda x: x if x > 0 else -x, None, "jnp.where"),
        (lambda x: x[0] + x[1], None, "dim=k"),
        (jnp.exp, 2, r"returns shape \(2,\)"),
        (lambda x: (x, x), None, "returns a tuple"),
        (lambda x: x * jnp.sum(jsp.xlogy(*np.full((2, 3), 3, np.float32))), None, "computed in float32"),
        (lambda x: x > 0, None, "floating-point"),
        (lambda x: jnp.exp(x * np.float32(0.1)), None, "rounded to float32"),
        (
            lambda x: jnp.sum(jnp.exp(x + np.log(np.arange(1, 5, dtype=np.float32)))),
            None,
            "rounded to float32",
        ),
    ],
)
def test_bad_functions_are_refused(A, dim, message):
    with pytest.raises(ValueError, match=message):
        make_safe(A, dim, {})
