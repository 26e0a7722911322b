"""Truncated, hurdle and zero-inflated families against SciPy's and mpmath's probabilities."""

import pickle

import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import special, stats

import glmjax as gj
from glmjax import families as gf
from glmjax.exponential.joint import JointLikelihood
from glmjax.runtime.rowwise import rowwise

COUNTS = np.arange(200)
# A cumulant generating function, whose weight of zero is not 1.
TYPED = gj.family(lambda eta: jnp.expm1(eta), log_base_measure=lambda y: -gammaln(y + 1) - 1, name="typed")
NB = gf.negative_binomial(alpha=0.5)
PARENTS = {
    "poisson": (gf.poisson, {}, np.log(3), stats.poisson(3)),
    "typed": (TYPED, {}, np.log(3), stats.poisson(3)),
    "negative_binomial": (NB, {}, np.log(3), stats.nbinom(2, 0.4)),
    "binomial": (gf.binomial, {"trials": 9}, special.logit(0.3), stats.binom(9, 0.3)),
}


def etas(family, *predictors):
    likelihood = JointLikelihood.joining(family.prepared(), None, (), {})
    return rowwise(JointLikelihood.eta, likelihood, np.column_stack(np.broadcast_arrays(*predictors)))


def assert_distribution(family, eta, masses):
    assert_allclose(np.exp(family.log_prob(COUNTS, eta)), masses, rtol=1e-10, atol=1e-300)
    assert_allclose(np.ravel(family.mean(eta))[0], COUNTS @ masses, rtol=1e-10)
    assert_allclose(family.cdf(COUNTS[:30] - 1, eta), np.r_[0, masses.cumsum()[:29]], rtol=1e-9, atol=1e-14)
    draws = family.sample(0, np.broadcast_to(eta, (4000, *np.shape(eta)))).astype(int)
    assert masses[draws].all()
    assert abs(np.bincount(draws, minlength=200).cumsum() / 4000 - masses.cumsum()).max() < 0.03


@pytest.mark.parametrize("name", PARENTS)
def test_zeros(name):
    parent, options, predictor, reference = PARENTS[name]
    masses = reference.pmf(COUNTS)
    for operation, others in ((gf.zero_inflated, masses), (gf.hurdle, np.r_[0, masses[1:]] / (1 - masses[0]))):
        family = operation(parent, **options)
        assert_distribution(
            family, etas(family, predictor, special.logit(0.25))[0], 0.25 * (COUNTS == 0) + 0.75 * others
        )


@pytest.mark.parametrize(
    ("name", "lower", "upper"),
    [("poisson", 1, None), ("negative_binomial", 3, None), ("typed", 0, 4), ("binomial", 2, 6)],
)
def test_truncated(name, lower, upper):
    parent, options, predictor, reference = PARENTS[name]
    family = gf.truncated(parent, lower, upper, **options)
    masses = reference.pmf(COUNTS) * (lower <= COUNTS) * ((upper or np.inf) >= COUNTS)
    assert_distribution(family, etas(family, predictor)[0], masses / masses.sum())


@pytest.mark.parametrize(
    ("parent", "size", "lower"),
    [(gf.poisson, None, 1), (TYPED, None, 1), (gf.poisson, None, 8), (gf.negative_binomial(alpha=500), 0.002, 1)],
)
def test_probabilities_keep_their_digits_where_the_part_cut_off_is_nearly_all_or_nothing(parent, size, lower):
    def log_prob(y, predictor):
        mean = mp.exp(predictor)

        def mass(k):
            if size is None:
                return mp.exp(-mean) * mean**k / mp.factorial(k)
            return mp.binomial(k + mp.mpf(size) - 1, k) * (size / (size + mean)) ** size * (mean / (size + mean)) ** k

        return float(mp.log(mass(y) / (1 - sum(mass(k) for k in range(lower)))))

    family = gf.truncated(parent, lower)
    predictors = np.array([-40, -25, -8, 0, 6.0])
    with mp.workdps(250):
        for y in (lower, lower + 2):
            expected = [log_prob(y, each) for each in predictors]
            assert_allclose(family.log_prob(y, etas(family, predictors)), expected, rtol=1e-11, atol=2e-13)


def test_a_vector_family_and_an_operation_can_be_parents():
    y = np.repeat([0, 1, 2, 3, 4], [30, 12, 15, 9, 4])
    data = {"y": y}
    nested = gj.glm("y ~ 1", data, gf.hurdle(gf.truncated("poisson", upper=4)))
    positive = gj.glm("y ~ 1", {"y": y[y > 0]}, gf.truncated("poisson", 1, 4))
    assert_allclose(nested.params.loc["Intercept"], [*positive.params, special.logit(30 / 70)], rtol=1e-8)

    without_zero = gj.glm("y ~ 1", data, gf.hurdle(gf.truncated("poisson", 1, 4)))
    assert_allclose(without_zero.params, nested.params, rtol=1e-8)

    fit = gj.glm("y ~ 1", data, gf.hurdle("conway_maxwell_poisson"))
    log_rate, nu, _ = fit.params.loc["Intercept"]
    masses = special.softmax(COUNTS[1:] * log_rate - nu * special.gammaln(COUNTS[1:] + 1))
    for statistic in (lambda k: k, lambda k: special.gammaln(k + 1)):  # the likelihood equations
        assert_allclose(masses @ statistic(COUNTS[1:]), statistic(y[y > 0]).mean(), rtol=1e-8)


def test_equal_operations_are_one_family():
    family = gf.zero_inflated(NB)
    assert family == gf.zero_inflated("negative_binomial")(alpha=0.5) == pickle.loads(pickle.dumps(family))
    assert family.facts != gf.hurdle(NB).facts
    assert gf.name_of(gf.hurdle(gf.truncated("poisson", 0, 5))) == "hurdle(truncated(poisson, lower=0, upper=5))"
    assert gf.name_of(gf.hurdle(TYPED)) is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gf.hurdle("gamma"), "family of counts"),
        (lambda: gf.hurdle("exponential"), "add up to"),
        (lambda: gf.hurdle(gj.family(lambda eta: jnp.exp(eta))), "log_base_measure"),
        (lambda: gf.hurdle(gf.hurdle("poisson")), "already has a parameter called zero"),
        (lambda: gf.zero_inflated("binomial"), "needs its trials"),
        (lambda: gf.zero_inflated("poisson", trials=3), "takes no `trials`"),
        (lambda: gf.truncated("poisson", 0.5), "whole numbers"),
        (lambda: gf.truncated("negative_binomial"), "nothing is truncated. Pass lower=1"),
        (
            lambda: gj.glm("y ~ 1", {"y": [1, 2, 4]}, "zero_truncated_poisson", exposure=2),
            r"not multiply the mean.*offset=np.log\(exposure\).*another model",
        ),
        (lambda: gf.truncated("poisson", 3, 3), "above lower"),
        (lambda: gf.truncated("poisson", 1, 10**6), "at most 1,000"),
        (lambda: gj.glm("y ~ 1", {"y": [0, 1, 2]}, gf.truncated("poisson", 1)), "value 0.*kept to 1 <= y"),
        (lambda: gj.glm("y ~ 1", {"y": [0, 1.5, 2]}, gf.zero_inflated("poisson")), "value 1.5"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("lower", [2, 100, 1000])
def test_a_geometric_tail_is_summed_however_far_out(lower):
    means = np.geomspace(0.01, 1000, 60)
    for alpha in (1.0, 2.0):
        parent = gf.negative_binomial(alpha=alpha)
        found = gf.truncated(parent, lower).log_prob(lower, parent.natural(means))
        # P(Y >= k) / P(Y = k) is the hypergeometric 2F1(1, k + 1 / alpha; k + 1; q).
        ratios = [mp.hyp2f1(1, lower + 1 / alpha, lower + 1, mean / (mean + 1 / alpha)) for mean in means]
        assert_allclose(found, [-float(mp.log(ratio)) for ratio in ratios], rtol=0, atol=1e-9)


def test_a_truncated_geometric_has_no_memory():
    excess = np.random.default_rng(0).geometric(0.15, 300) - 1
    fit = gj.glm("y ~ 1", {"y": 150 + excess}, gf.truncated("geometric", 150), link="log")
    assert fit.converged
    assert fit.params["Intercept"] == pytest.approx(np.log(excess.mean()), abs=1e-6)


def test_families_with_other_columns_of_known_values_differ():
    first, second, again = (gf.negative_binomial(alpha=column) for column in "aba")
    assert first == again
    assert len({first, second, again, gf.negative_binomial}) == 3


def test_an_operation_takes_an_exposure_if_its_parent_does():
    data = {"y": [0, 0, 0, 1, 2, 3]}
    fit = gj.glm("y ~ 1", data, gf.zero_inflated(TYPED), exposure=3)
    rate = 2 + special.lambertw(-2 * np.exp(-2)).real  # at which the positive counts have the mean 2
    assert_allclose(fit.params["mean"], np.log(rate / 3), rtol=1e-7)
    with pytest.raises(ValueError, match="does not multiply the mean"):
        gj.glm("y ~ 1", data, gf.zero_inflated("geometric"), exposure=3)


def test_a_users_family_may_be_named_like_an_operation():
    assert gf.name_of(gj.family(lambda eta: jnp.exp(eta), name="truncated(poisson)")) is None
