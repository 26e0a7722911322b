"""The group lasso against its optimality conditions, with each family's score written out by hand."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import glmjax as gj

GROUPS = np.array([0, 0, 0, 1, 1, 2, 3, 3])
MEANS = {"gaussian": lambda eta: eta, "poisson": np.exp, "bernoulli": special.expit}


def simulate(family, n=150, seed=0, correlation=0.5, width=8):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, width)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    mean = MEANS[family](0.3 + X[:, :4] @ [0.5, -0.4, 0.2, 0.1])
    draws = {"gaussian": rng.normal, "poisson": rng.poisson, "bernoulli": lambda p: rng.binomial(1, p)}
    return X, 1.0 * draws[family](mean)


def groups_in_use(X, residuals, params, strength, groups, scales=1.0):
    """Checks that a group's score is its threshold times its direction, or under the threshold if it is at zero."""
    assert_allclose(residuals.mean(0), 0, atol=1e-7)
    scores = ((X.T @ residuals / len(X)).T / scales).T
    scaled = (np.asarray(params)[1:].T * scales).T
    used = []
    for label in np.unique(groups):
        inside = groups == label
        threshold = strength * np.sqrt(inside.sum()) * (label >= 0)
        if scaled[inside].any():
            assert scaled[inside].all()
            assert_allclose(scores[inside], threshold * scaled[inside] / np.linalg.norm(scaled[inside]), atol=1e-7)
            used.append(label)
        else:
            assert np.linalg.norm(scores[inside]) <= threshold + 1e-9
    return used


def check(X, y, family, params, strength, groups=GROUPS, scales=1.0):
    params = np.asarray(params)
    return groups_in_use(X, y - MEANS[family](params[0] + X @ params[1:]), params, strength, groups, scales)


@pytest.mark.parametrize("family", MEANS)
@pytest.mark.parametrize("correlation", [0, 0.99])
def test_a_path_is_optimal_from_no_groups_to_all(family, correlation):
    X, y = simulate(family, correlation=correlation)
    path = gj.path(X, y, family, 12, penalty=gj.GroupLasso(1.0, GROUPS))
    counts = [len(check(X, y, family, params, strength)) for strength, params in path.params.iterrows()]
    assert path.converged.all() and counts[0] == 0 and counts[1] > 0 and counts[-1] == 4
    just_under = gj.fit(X, y, family, penalty=gj.GroupLasso(0.999 * path.strengths[0], GROUPS))
    assert just_under.params[1:].any()


def test_a_gpus_steps_give_an_optimal_path_too(gpu_branches):
    test_a_path_is_optimal_from_no_groups_to_all("poisson", 0.99)


@pytest.mark.parametrize("standardize", [False, True])
def test_columns_in_any_units_and_an_unpenalised_one(standardize):
    X, y = simulate("poisson")
    X = X * [1e-2, 1, 30, 1, 1, 5, 1, 0.1] + [0, 0, 2000, 0, 0, 0, 9, 0]
    labels = [None if label == 2 else label for label in GROUPS]
    fit = gj.fit(X, y, "poisson", penalty=gj.GroupLasso(0.1, labels, standardize))
    scales = X.std(0) if standardize else 1.0
    centred = np.r_[fit.params.iloc[0] + X.mean(0) @ fit.params[1:], fit.params[1:]]
    used = check(X - X.mean(0), y, "poisson", centred, 0.1, np.where(GROUPS == 2, -1, GROUPS), scales)
    assert fit.converged and -1 in used and 1 < len(used) < 4


def test_more_columns_than_rows_are_screened():
    X, y = simulate("gaussian", n=60, width=700)
    groups = np.arange(700) // 7
    fit = gj.fit(X, y, "gaussian", penalty=gj.GroupLasso(0.08, groups))
    assert fit.converged and 3 < len(check(X, y, "gaussian", fit.params, 0.08, groups)) < 40


def test_groups_of_one_are_the_lasso():
    X, y = simulate("bernoulli", correlation=0.9)
    group, lasso = (gj.fit(X, y, "bernoulli", penalty=kind(0.02)) for kind in (gj.GroupLasso, gj.ElasticNet))
    assert_allclose(group.params, lasso.params, atol=1e-7)
    assert (group.params == 0).equals(lasso.params == 0) and (lasso.params == 0).any()


def test_a_formulas_terms_are_the_groups_and_names_regroup_them(tmp_path):
    X, y = simulate("poisson")
    data = pd.DataFrame({"y": y, "x": X[:, 0], "z": X[:, 6], "g": pd.qcut(X[:, 1], 3, list("abc"))})
    design = np.c_[data.x, data.z, data.g == "b", data.g == "c"]
    fit = gj.glm("y ~ x + z + g", data, "poisson", penalty=gj.GroupLasso(0.12))
    assert 0 < len(check(design, y, "poisson", fit.params, 0.12, np.array([0, 1, 2, 2]))) < 3
    joined = gj.glm("y ~ x + z + g", data, "poisson", penalty=gj.GroupLasso(0.12, {"x": "a", "g": "a"}))
    assert 0 in check(design, y, "poisson", joined.params, 0.12, np.array([0, 1, 0, 0]))
    fit.save(tmp_path / "model")
    assert gj.load(tmp_path / "model").summary() == fit.summary() and "group lasso" in str(fit.summary())


def test_a_group_takes_in_every_class():
    X, _ = simulate("gaussian")
    labels = (np.c_[np.zeros(150), X[:, 0], -X[:, 3]] + np.random.default_rng(1).gumbel(size=(150, 3))).argmax(1)
    params = gj.fit(X, labels, "multinomial", penalty=gj.GroupLasso(0.04, GROUPS)).params.to_numpy()
    residuals = np.eye(3)[labels] - special.softmax(np.c_[np.zeros(150), params[0] + X @ params[1:]], axis=1)
    assert 0 < len(groups_in_use(X, residuals[:, 1:], params, 0.04, GROUPS)) < 4


def test_a_batch():
    X, _ = simulate("poisson")
    Y = np.random.default_rng(2).poisson(np.exp(X[:, [0, 3, 5, 7]] / 2))
    fits = gj.fit_many(X, Y, "poisson", penalty=gj.GroupLasso(0.15, GROUPS))
    assert all(j in check(X, Y[:, j], "poisson", fits.params[j], 0.15) for j in range(4))
    assert (fits.df_resid == 150 - (fits.params != 0).sum(1)).all() and (fits.params == 0).any()


def test_cross_validation_scores_held_out_fits():
    X, y = simulate("gaussian")
    folds = np.arange(150) % 3
    chosen = gj.cross_validate(X, y, "gaussian", [0.5, 0.05], folds=folds, penalty=gj.GroupLasso(1.0, GROUPS))
    errors = np.zeros(150)
    for held in (folds == fold for fold in range(3)):
        errors[held] = y[held] - gj.fit(X[~held], y[~held], "gaussian", penalty=gj.GroupLasso(0.05, GROUPS)).predict(
            X[held]
        )
    assert chosen.best_strength == 0.05 and chosen.deviance[0.05] == pytest.approx(np.mean(errors**2))


def test_solve_has_the_derivative_of_the_closed_form():
    """With orthonormal columns, a group's estimate is z (1 - strength sqrt(p) / |z|) for its least-squares one z."""
    X = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    y = X @ [3, 4, 0.1]

    def params(strength):
        return gj.solve(X, y, "gaussian", penalty=gj.GroupLasso(strength, ["a", "a", "b"])).params

    with jax.enable_x64(True):
        value, slope = jax.jvp(params, (1.0,), (1.0,))
    assert_allclose(value, np.array([3, 4, 0]) * (1 - 2**0.5 / 5))
    assert_allclose(slope, np.array([3, 4, 0]) * -(2**0.5) / 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": gj.GroupLasso(1, [0, 1])}, "2 groups for 8 columns"),
        ({"penalty": gj.GroupLasso(1, {"x8": 0})}, "groups name 'x8'"),
        ({"penalty": gj.GroupLasso(1), "solver": "lbfgs"}, "cannot set coefficients to zero"),
        ({"penalty": gj.GroupLasso(1), "l1_ratio": 0.5}, "describe an elastic net"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        gj.path(*simulate("gaussian"), "gaussian", **options)
