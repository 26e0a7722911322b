import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import gammaln

import glmjax as gj
from glmjax import families as gf
from glmjax.exponential.family import family
from glmjax.exponential.likelihood import Likelihood
from glmjax.inputs.response import encode_response, refuse_impossible
from glmjax.solver.observations import read_rows


def checked(subject, y, **options):
    response = encode_response(subject, y, "outcome", **options)
    likelihood = Likelihood.of(response.family)
    is_possible = read_rows(likelihood, response.statistics, prior=None, offset=None).is_possible
    refuse_impossible(likelihood.family, response, "outcome", is_possible, has_known_values=False)
    return response


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (np.array(["yes", "no", "yes"]), ("no", "yes")),
        (pd.Series(["yes", "no", "yes"], dtype="string"), ("no", "yes")),
        (pd.Series(pd.Categorical(["high", "low", "high"], ["none", "low", "high"])), ("low", "high")),
        (np.array([True, False, True]), (False, True)),
        (pd.Series([True, False, True], dtype="boolean"), (False, True)),
        (pd.Series([1, 0, 1], dtype=object), None),
        (pd.DataFrame({"a": pd.array([1, 0, 1], "Int64")}), None),
    ],
)
def test_a_binary_response_models_its_later_level(y, classes):
    response = checked(gf.bernoulli, y)
    t = response.statistics.t
    assert (t.tolist(), t.dtype, response.classes) == ([1, 0, 1], np.float64, classes)


def test_trials():
    for response in (
        checked(gf.binomial, np.array([1, 0, 4]), trials=np.array([4, 0, 4])),
        checked(gf.binomial, np.array([[1, 3], [0, 0], [4, 0]])),
    ):
        assert [values.tolist() for values in response.statistics] == [[1, 0, 4], [0.25, 0, 1], [4, 0, 4]]


def test_classes_and_their_baseline():
    response = checked(gf.multinomial(baseline=20), np.array([30, 10, 20]))
    assert (response.family.dim, response.components, response.classes) == (2, (10, 30), (10, 20, 30))
    assert response.statistics.t.tolist() == [[0, 1], [1, 0], [0, 0]]
    counts = checked(gf.multinomial, pd.DataFrame({"x": [1, 0], "y": [2, 0], "z": [1, 0]}))
    assert (counts.components, counts.statistics.trials.tolist()) == (("y", "z"), [4, 0])
    assert counts.statistics.t.tolist() == [[0.5, 0.25], [0, 0]]


def test_a_statistic_is_traced_once_whatever_the_row_count():
    traces = []
    subject = family(
        lambda eta: eta @ eta, dim=2, statistic=lambda y: traces.append(y) or jnp.array([y[0] * y[1], y[1]])
    )
    for rows in (3, 700):
        y = np.random.default_rng(rows).normal(size=(rows, 2))
        np.testing.assert_array_equal(
            encode_response(subject, y, "y").statistics.t, np.column_stack([y.prod(axis=1), y[:, 1]])
        )
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("subject", "y", "options", "message"),
    [
        (gf.poisson, [1, -2], {}, "value -2.*needs 0 <= y"),
        (gf.gamma, [1, 0], {}, "value 0.*needs 0 < y"),
        (gf.zero_truncated_poisson, [1, 0], {}, "value 0.*needs 1 <= y"),
        (gf.gaussian, [1, np.inf], {}, "value inf.*not finite"),
        (gf.binomial, [1, 7], {}, "value 7.*pass the number of trials"),
        (gf.binomial, [1, 7], {"trials": np.array([5, 5])}, "value 7 out of 5 trials"),
        (gf.binomial, [[1, 4], [1, -1]], {}, "value -1.*not negative"),
        (gf.beta, [0.5, 1], {}, r"value 1,.*T\(y\) is not finite"),
        (gf.conway_maxwell_poisson, [1, 2.5], {}, "value 2.5.*zero density"),
        (gf.gaussian, ["1.5", "n/a"], {}, "not numeric.*'n/a'"),
        (gf.gaussian, np.array(["2020-01-01"], "datetime64[D]"), {}, "not numeric"),
        (gf.gaussian, [[1, 2]], {}, "needs 1 value"),
        (gf.bernoulli, ["a", "b", "c"], {}, "two levels.*multinomial"),
        (gf.multinomial, ["a", "a"], {}, "between 2 and 1000 classes"),
        (gf.multinomial, np.arange(2000), {}, "not an ID"),
        (gf.multinomial, [1, 2.5], {}, "2.5.*measurement"),
        (gf.multinomial, [[1, -1]], {}, "not negative"),
    ],
)
def test_bad_responses_are_named(subject, y, options, message):
    with pytest.raises(ValueError, match=message) as error:
        checked(subject, y, **options)
    assert "'outcome'" in str(error.value)


def test_options_that_do_not_apply_are_refused():
    with pytest.raises(ValueError, match="takes no `trials`"):
        checked(gf.poisson, [1, 2], trials=[3, 3])
    with pytest.raises(ValueError, match="baseline 'z' is not one of the classes"):
        checked(gf.multinomial(baseline="z"), ["a", "b"])


@pytest.mark.parametrize(
    "y",
    [
        np.ma.masked_equal(["yes", "no", "?", "yes", "yes"], "?"),
        pl.LazyFrame({"y": ["yes", "no", None, "yes", "yes"]}),
    ],
    ids=["masked", "lazy"],
)
def test_missing_labels_are_dropped(y):
    fit = gj.fit(np.ones((5, 1)), y, "bernoulli", intercept=False)
    np.testing.assert_allclose(fit.params, np.log(3))


def test_proportions_are_not_divided_by_their_trials_again():
    data = pd.DataFrame({"share": [0, 0.25, 1, np.nan], "n": [2, 4, 3, 1]})
    for family_name in ("binomial", "quasibinomial"):
        with pytest.raises(ValueError, match=r"'share' holds proportions.*`weights`"):
            gj.glm("share ~ 1", data, family_name, trials="n")
    for trials in ("n", np.column_stack([data.n, data.n])):
        with pytest.raises(ValueError, match="'Y' holds proportions"):
            gj.fit_many("~ 1", data[["share"]].assign(other=0.5), "binomial", data=data, trials=trials)


@pytest.mark.parametrize(("y", "trials"), [([0, 1, 1], 4), ([0, 0.5, 1.5], 4), ([0, 0.5, 1], 1)])
def test_rare_or_fractional_successes_are_not_taken_for_proportions(y, trials):
    fit = gj.glm("y ~ 1", {"y": y}, "binomial", trials=trials)
    np.testing.assert_allclose(fit.fittedvalues, np.mean(y) / trials)


def test_of_the_count_families_the_negative_binomial_has_a_likelihood_for_fractions():
    y = np.array([0, 0.5, 2.25, 7.5])
    size, mean = 2, y.mean()
    terms = gammaln(size + y) - gammaln(size) - gammaln(y + 1) + size * np.log(size) + y * np.log(mean)
    expected = np.sum(terms - (size + y) * np.log(size + mean))  # as in MASS::glm.nb
    np.testing.assert_allclose(gj.glm("y ~ 1", {"y": y}, gf.negative_binomial(alpha=1 / size)).llf, expected)
    assert np.isnan(gj.glm("y ~ 1", {"y": y}, "poisson").llf)
