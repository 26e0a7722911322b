"""A batch gives the single fit's answers, and a bad model harms no other."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmjax as gj
from glmjax import Status


@gj.family
def truncated_poisson(eta):
    return jnp.log(jnp.exp(jnp.exp(eta)) - 1)


def spoilt(X, counts):
    """Six good responses, then one of each bad kind."""
    bad = counts.copy()
    bad[:, 0], bad[:, 1], bad[3, 2] = 0, np.nan, -1
    bad[X[:, 1] == 0, 3], bad[X[:, 1] == 1, 4], bad[5, 5] = 0, np.nan, np.inf
    return np.hstack([counts, bad])


def test_bad_models_get_their_status_and_leave_the_others_bit_for_bit(X, counts, same_as_single):
    fits, clean = same_as_single(X, spoilt(X, counts), "poisson", deviance=True), gj.fit_many(X, counts, "poisson")
    assert [str(s) for s in fits.status[6:]] == ["SEPARATED", "INVALID", "INVALID", "SEPARATED", "CONVERGED", "INVALID"]
    assert not np.isfinite(fits.params[6:9]).any() and np.isnan(fits.params[10, 2])
    assert (fits.params[9, 0], fits.params[9, 2]) == (-np.inf, np.inf)
    np.testing.assert_array_equal(fits.params[:6], clean.params)
    np.testing.assert_array_equal(fits.bse[:6], clean.bse)


def test_one_warning_counts_the_statuses(X, counts):
    with pytest.warns(gj.FitWarning, match=r"Of 12 models, 2 SEPARATED .* 3 INVALID .* In 1 models") as caught:
        fits = gj.fit_many(X, spoilt(X, counts), "poisson")
    assert len(caught) == 1 and caught[0].filename == __file__
    assert repr(fits) == "<Fits of 12 poisson models: 7 CONVERGED, 2 SEPARATED, 3 INVALID>"


def test_a_batch_of_invalid_models_still_answers(X, quietly):
    fits = quietly(gj.fit_many, X, np.full((40, 2), -1.0), "poisson")
    assert np.isnan(fits.deviance).all()
    assert fits.test(1)["p_value"].isna().all() and fits.test(1, "wald")["p_value"].isna().all()


def test_a_two_group_fit_is_the_log_of_its_means(X, counts, quietly):
    fits = quietly(gj.fit_many, X[:, [1, 1]], counts, "poisson")
    first, second = counts[::2].mean(0), counts[1::2].mean(0)
    np.testing.assert_allclose(fits.params[:, :2].T, np.log([first, second / first]), atol=1e-9)
    np.testing.assert_allclose(fits.bse[:, 0], (20 * first) ** -0.5)
    assert np.isnan(fits.params[:, 2]).all()


def test_ill_conditioned_columns(X, counts, same_as_single):
    year = 2000.0 + np.arange(40)
    same_as_single(np.column_stack([year, year**2]), counts, "poisson")


def test_means_on_the_boundary(X, counts, same_as_single):
    counts[X[:, 1] == 0, 1] = 0
    fits = same_as_single(X, counts[:, :3], "poisson", link="identity")
    assert fits.status[1] == Status.BOUNDARY
    tables = fits.bse, fits.pvalues, fits.conf_int(columns=2), fits.test(contrast="x0 = x1")[["se", "p_value"]]
    for table in map(np.asarray, tables):
        assert np.isnan(table[1]).all() and np.isfinite(table[[0, 2]]).all()
    assert fits.test(2)["p_value"][1] < 1e-10


def test_own_designs_offsets_and_weights(counts, same_as_single):
    rng = np.random.default_rng(3)
    designs, offset, weights = rng.normal(size=(6, 40, 2)), rng.normal(0, 0.2, (40, 6)), rng.uniform(0, 2, (40, 6))
    designs[1, 3, 0], designs[2, 3, 0], designs[3, :, 1] = np.nan, np.inf, designs[3, :, 0]
    offset[0, 0], weights[1, 0], weights[2, 4], counts[:, 5] = np.nan, 0, -1, 0
    fits = same_as_single(designs, counts, "quasipoisson", offset=offset, weights=weights)
    assert [str(s) for s in fits.status] == ["CONVERGED", "CONVERGED", "INVALID", "CONVERGED", "INVALID", "SEPARATED"]


def test_a_bootstrap_of_one_response_under_a_link_with_walls(X, same_as_single):
    rng = np.random.default_rng(4)
    y, draws = rng.gamma(5, 1 / (1 + 0.2 * X[:, 0])), rng.multinomial(40, np.full(40, 1 / 40), 5).T
    assert same_as_single(X, y, "gamma", freq_weights=draws).converged.all()


def test_trials_under_a_non_canonical_link(X, same_as_single):
    rng = np.random.default_rng(5)
    trials = 1.0 * rng.integers(0, 9, (40, 4))
    Y = 1.0 * rng.binomial(trials.astype(int), 0.4)
    Y[:, 1], Y[:, 2] = trials[:, 1], 2 * trials[:, 2]
    fits = same_as_single(X, Y, "binomial", trials=trials, link="probit")
    assert list(fits.status[:3]) == [Status.CONVERGED, Status.SEPARATED, Status.INVALID]


def test_a_users_family(X, counts, same_as_single):
    counts[:, 1:] += 1
    counts[0, 0] = 0
    assert same_as_single(X, counts[:, :3], truncated_poisson).status[0] == Status.INVALID


def test_a_family_that_fails_in_one_models_tail_refuses_that_model_alone(X, counts):
    @jax.custom_jvp
    def A(eta):
        return jnp.exp(eta)

    A.defjvps(lambda tangent, _, eta: tangent * jnp.exp(eta + (eta - jax.lax.stop_gradient(eta)) * (eta > 8) / 100))
    faulty = gj.family(A)
    counts[:, 2] = 10_000
    with pytest.warns(gj.FitWarning, match="1 INVALID.*position 2.*the variance"):
        fits = gj.fit_many(X, counts, faulty)
    assert np.isnan(fits.params[2]).all() and fits.converged.sum() == 5


def test_a_vector_family_with_a_statistic(X, same_as_single):
    Y = np.random.default_rng(6).beta(2, 3, (40, 3))
    Y[0, 1], Y[0, 2] = np.nan, 1.5
    fits = same_as_single(X, Y, gj.families.beta)
    assert fits.params.shape == (3, 3, 2) and fits.status[2] == Status.INVALID


def test_multinomial_from_counts_and_from_labels(X, same_as_single, quietly):
    labels = np.random.default_rng(7).choice(np.array(["a", "b", "c"], object), (40, 3))
    labels[X[:, 1] == 1, 1] = np.tile(["a", "b"], 10)
    indicators = 1.0 * (labels[..., None] == ["a", "b", "c"])
    labels[0, 2], indicators[0, 2] = None, np.nan
    fits = same_as_single(X, indicators, "multinomial")
    assert fits.status[1] == Status.SEPARATED
    for Y in labels, indicators @ [10, 20, 30]:
        np.testing.assert_array_equal(quietly(gj.fit_many, X, Y, "multinomial").params, fits.params)
    named = quietly(gj.fit_many, X, labels, gj.families.multinomial(baseline="a"))
    assert named.components == ["b", "c"] and named.to_frame()["component"].tolist()[:3] == ["b", "c", "b"]
    with pytest.raises(ValueError, match="baseline 'z'"):
        gj.fit_many(X, labels, gj.families.multinomial(baseline="z"))


@pytest.mark.parametrize("solver", ["lbfgs", optax.sgd(0.5)], ids=["lbfgs", "sgd"])
def test_other_back_ends(X, counts, solver):
    fits, newton = gj.fit_many(X, counts, "poisson", solver=solver), gj.fit_many(X, counts, "poisson")
    np.testing.assert_allclose(fits.params, newton.params, atol=1e-7)
    np.testing.assert_allclose(fits.bse, newton.bse, rtol=1e-6)


def test_firth_adds_a_half_to_each_groups_total(X, counts, quietly):
    counts[::2, 0] = 0
    fits = quietly(gj.fit_many, X[:, [1, 1]], counts, "poisson", penalty=gj.Firth())
    first, second = (counts[::2].sum(0) + 0.5) / 20, (counts[1::2].sum(0) + 0.5) / 20
    np.testing.assert_allclose(fits.params[:, :2].T, np.log([first, second / first]), atol=1e-7)
    assert fits.converged.all()


def test_firth_with_a_dispersion(X, counts, same_as_single):
    counts[::2, 0], counts[:, 1] = 0, np.nan
    assert same_as_single(X, counts[:, :4], "quasipoisson", penalty=gj.Firth()).converged.sum() == 3


def test_successes_and_failures(X, counts, same_as_single):
    pairs = counts.reshape(40, 3, 2)
    pairs[0, 1, 1] = np.nan
    same_as_single(X, pairs, "binomial")


def test_ridge_meets_its_optimality_condition(X, counts):
    fits = gj.fit_many(X, counts, "poisson", penalty=gj.ElasticNet(0.3, 0))
    design = np.column_stack([np.ones(40), X])
    score = (counts - np.exp(design @ fits.params.T)).T @ design / 40
    np.testing.assert_allclose(score, 0.3 * fits.params * [0, 1, 1], atol=1e-7)
    assert np.isnan(fits.bse).all()
    with pytest.raises(ValueError, match="no tests"):
        fits.test(1)
    with pytest.raises(ValueError, match="no intervals"):
        fits.conf_int()


def test_float32(X, counts, quietly):
    Y = spoilt(X, counts)[:, :10]
    single, double = (quietly(gj.fit_many, X, Y, "poisson", dtype=dtype) for dtype in (np.float32, np.float64))
    assert list(single.status) == list(double.status)
    np.testing.assert_allclose(single.params, double.params, atol=1e-3)
    np.testing.assert_allclose(single.bse, double.bse, rtol=1e-3)


def test_max_iter_and_starts(X, counts):
    with pytest.warns(gj.FitWarning, match="6 MAX_ITER"):
        gj.fit_many(X, counts, "poisson", max_iter=1)
    fits = gj.fit_many(X, counts, "poisson")
    assert not gj.fit_many(X, counts, "poisson", start_params=fits.params).n_iter.any()
    far = gj.fit_many(X, counts, "poisson", start_params=[800, 0, 0])
    np.testing.assert_allclose(far.params, fits.params, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "cluster"}, "go together"),
        ({"shape_method": "ml"}, "unbound shape"),
        ({"weights": np.ones((40, 5))}, "6 in Y, 5 in weights"),
        ({"weights": np.ones((40, 6, 2))}, r"weights must be \(n,\)"),
        ({"weights": np.zeros(40)}, "No rows are left"),
        ({"offset": np.zeros((6, 40))}, "Transpose"),
        ({"trials": 3}, "takes no `trials`"),
        ({"link": "identity", "exposure": 2.0}, "exposure adds"),
        ({"data": {"x": [1]}}, "data is for a formula"),
    ],
)
def test_refusals(X, counts, options, message):
    with pytest.raises(ValueError, match=message):
        gj.fit_many(X, counts, "poisson", **options)


def test_a_formula_learns_nothing_from_rows_that_every_model_drops():
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"x": rng.random(30), "g": list("abc") * 10, "w": 1.0, "y": rng.poisson(5, 30)})
    frame.loc[0, ["x", "g", "w"]] = 9.0, "d", 0.0
    fits = gj.fit_many("~ scale(x) + g", ["y"], "poisson", data=frame, weights="w")
    expected = gj.glm("y ~ scale(x) + g", frame[1:], "poisson").params
    assert fits.params.columns.tolist() == expected.index.tolist()
    assert_allclose(fits.params.loc["y"], expected, atol=1e-8)
