import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from joblib.externals import loky
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import glmjax as gj
from glmjax.sklearn import GLMClassifier, GLMRegressor


@gj.family
def counts(eta):
    return jnp.exp(eta)


rng = np.random.default_rng(0)
X = rng.normal(size=(90, 3))
y = rng.poisson(np.exp(0.5 + X @ [0.6, -0.3, 0]))
labels = np.array(["low", "mid", "top"])[np.digitize(X[:, 0] + rng.logistic(size=90), [-1, 1])]


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")  # the checks' data are often separable or collinear
@pytest.mark.parametrize("estimator", [GLMRegressor(), GLMRegressor(counts), GLMClassifier()], ids=repr)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 50


def test_weighted_ridge_matches_scikit_learns_own():
    weights, exact = np.linspace(0.5, 2, 90), {"solver": "newton-cholesky", "tol": 1e-12}
    ours = GLMRegressor("poisson", penalty=gj.ElasticNet(0.1, 0)).fit(X, y, weights)
    theirs = PoissonRegressor(alpha=0.1, **exact).fit(X, y, weights)
    np.testing.assert_allclose(np.r_[ours.intercept_, ours.coef_], np.r_[theirs.intercept_, theirs.coef_], rtol=1e-6)
    ours = GLMClassifier(penalty=gj.ElasticNet(0.1, 0)).fit(X, y > 1, weights)
    theirs = LogisticRegression(C=10 / weights.sum(), **exact).fit(X, y > 1, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-6)


@pytest.mark.parametrize("baseline", ["low", "mid"])
def test_the_baseline_moves_coefficients_and_not_probabilities(baseline):
    model = GLMClassifier(gj.families.multinomial(baseline=baseline)).fit(X, labels)
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, labels)
    np.testing.assert_allclose(model.predict_proba(X), theirs.predict_proba(X), rtol=1e-6)
    np.testing.assert_allclose(model.coef_, theirs.coef_ - theirs.coef_[model.classes_ == baseline], atol=1e-6)


@pytest.mark.parametrize("edges", [[0], [-0.5, 0.5]])
def test_separable_classes_get_finite_predictions(edges):
    classes = np.digitize(X[:, 0], edges)
    with pytest.warns(gj.FitWarning, match="separated.*finite"):
        model = GLMClassifier().fit(X, classes)
    assert model.status_ == gj.Status.SEPARATED and np.isfinite(model.coef_).all()
    np.testing.assert_allclose(model.predict_proba(100 * X).sum(1), 1)
    assert (model.predict(X) == classes).all()


def test_the_boundary_between_separable_classes_is_in_the_middle_of_the_gap():
    x = np.array([[1.0], [2], [3], [4], [10], [11], [12], [40]])
    with pytest.warns(gj.FitWarning, match="separated"):
        model = GLMClassifier().fit(x, x[:, 0] > 5)
    assert -model.intercept_[0] / model.coef_[0, 0] == pytest.approx(7, abs=0.01)


GROUP = np.arange(90) % 4
COLLINEAR = np.column_stack([np.eye(4)[GROUP], np.eye(2)[1 * (X[:, 1] > 0)], X[:, 0], X[:, 0], np.full(90, 3.0)])


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
@pytest.mark.parametrize(
    ("model", "response"),
    [
        (GLMRegressor("poisson"), y),
        (GLMRegressor("poisson", fit_intercept=False), y),
        (GLMRegressor("poisson"), y * (GROUP != 1)),
        (GLMRegressor("poisson", penalty=gj.ElasticNet(0.01)), y),
        (GLMRegressor("poisson", penalty=gj.ElasticNet(0.01, standardize=True)), y),
        (GLMClassifier(), X[:, 0] > 0),
        (GLMClassifier(), labels),
    ],
    ids=["plain", "no intercept", "empty level", "lasso", "standardised lasso", "separable", "multinomial"],
)
def test_the_order_of_collinear_columns_does_not_matter(model, response):
    forward = clone(model).fit(COLLINEAR, response)
    backward = clone(model).fit(COLLINEAR[:, ::-1], response)
    np.testing.assert_allclose(backward.coef_[..., ::-1], forward.coef_, atol=1e-6)
    np.testing.assert_allclose(backward.intercept_, forward.intercept_, atol=1e-6)


def test_a_lasso_on_collinear_columns_is_still_optimal():
    penalty = gj.ElasticNet(0.01)
    model = GLMRegressor("poisson", penalty=penalty).fit(COLLINEAR, y)
    fit = gj.fit(COLLINEAR, y, "poisson", penalty=penalty)
    np.testing.assert_allclose(model.predict(COLLINEAR), fit.fittedvalues, rtol=1e-9)
    assert abs(model.coef_).sum() == pytest.approx(fit.params.iloc[1:].abs().sum(), rel=1e-9)


def test_an_unknown_level_gets_what_a_vanishing_ridge_gives():
    levels = np.array(list("aaabbc"))[np.arange(90) % 6, None]
    new = [["a"], ["c"], ["unseen"]]
    encoder = OneHotEncoder(handle_unknown="ignore")
    with pytest.warns(gj.FitWarning, match="shares the effect"):
        ours = make_pipeline(encoder, GLMRegressor()).fit(levels, y)
    ridge = make_pipeline(clone(encoder), StandardScaler(with_mean=False), Ridge(1e-7, tol=1e-12)).fit(levels, y)
    np.testing.assert_allclose(ours.predict(new), ridge.predict(new), rtol=1e-6)


def test_a_class_of_no_weight_is_never_predicted():
    with pytest.warns(gj.FitWarning):
        model = GLMClassifier().fit(X, labels, sample_weight=labels != "mid")
    two = GLMClassifier().fit(X[labels != "mid"], labels[labels != "mid"])
    np.testing.assert_allclose(model.predict_proba(X)[:, [0, 2]], two.predict_proba(X), atol=1e-5)


def test_a_response_of_zeros_predicts_zero():
    with pytest.warns(gj.FitWarning):
        model = GLMRegressor("poisson").fit(X, np.zeros(90))
    np.testing.assert_allclose(model.predict(X), 0, atol=1e-6)


def test_decisions_agree_with_predictions_under_an_asymmetric_link():
    model = GLMClassifier(link="cloglog").fit(X, y > 1)
    assert ((model.decision_function(X) > 0) == model.predict(X)).all()
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], gj.fit(X, y > 1, "bernoulli", link="cloglog").predict(X))


def test_a_search_in_a_worker_over_the_penalty_with_a_lambda_family():
    family = gj.family(lambda eta: jnp.exp(eta))
    pipeline = make_pipeline(StandardScaler(), GLMRegressor(family, penalty=gj.ElasticNet(1.0, 0.5)))
    search = GridSearchCV(
        pipeline, {"glmregressor__penalty__strength": [10, 0.1]}, scoring="neg_mean_poisson_deviance", cv=2
    )
    with loky.ProcessPoolExecutor(1) as worker:  # as n_jobs does, but only one process imports and compiles
        search = worker.submit(search.fit, X, y).result()
    best = search.best_estimator_[-1]
    assert (best.penalty.strength, best.penalty.l1_ratio, search.estimator[-1].penalty.strength) == (0.1, 0.5, 1)
    expected = gj.fit(StandardScaler().fit_transform(X), y, "poisson", penalty=best.penalty)
    np.testing.assert_allclose(search.predict(X), expected.fittedvalues, rtol=1e-6)


def test_parameters_clone_and_print():
    model = GLMRegressor(gj.families.tweedie(power=1.5), penalty=gj.ElasticNet(0.1, factors={"a": 0}))
    copy = clone(model).set_params(penalty__l1_ratio=0)
    assert copy.family == model.family and copy.penalty.factors == {"a": 0}
    assert (copy.get_params()["penalty__l1_ratio"], model.penalty.l1_ratio) == (0, 1)
    assert repr(GLMRegressor(counts)) == "GLMRegressor(family=counts)"
    with pytest.raises(ValueError, match=r"gj\.ElasticNet"):
        GLMRegressor().set_params(penalty__strength=1)
    with pytest.raises(ValueError, match="penalty__strength"):
        model.set_params(penalty__alpha=1)
    with pytest.raises(ValueError, match="set family itself"):
        GLMRegressor("tweedie").set_params(family__power=1.2)


def test_one_number_may_weigh_every_sample():
    theirs = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, y, 2)
    np.testing.assert_allclose(GLMRegressor("poisson").fit(X, y, 2).coef_, theirs.coef_, rtol=1e-6)


def test_a_fitted_model_pickles_without_its_rows():
    model = GLMRegressor("poisson").fit(np.tile(X, (10, 1)), np.tile(y, 10))
    stored = pickle.dumps(model)
    assert len(stored) < 900 * 8
    assert (pickle.loads(stored).predict(X) == model.predict(X)).all()


def test_sparse_input():
    model = GLMRegressor("poisson", penalty=gj.ElasticNet(0.05))
    expected = clone(model).fit(X, y).predict(X)
    np.testing.assert_allclose(model.fit(sparse.csc_matrix(X), y).predict(sparse.coo_array(X)), expected, rtol=1e-7)


def test_feature_names_reach_factors_and_warnings():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = GLMRegressor("poisson", penalty=gj.ElasticNet(100, factors={"b": 0})).fit(frame, y)
    assert model.feature_names_in_[model.coef_ != 0].tolist() == ["b"]
    with pytest.warns(gj.FitWarning, match="^The columns 'twice' are combinations"):
        model = GLMRegressor("poisson").fit(frame.assign(twice=2 * frame.a), y)
    assert model.coef_[0] == pytest.approx(2 * model.coef_[-1])


def test_stopping_early_is_a_convergence_warning():
    with pytest.warns(ConvergenceWarning):
        GLMRegressor("poisson", max_iter=1).fit(X, y)


def test_a_family_that_cannot_give_probabilities_is_refused():
    with pytest.raises(ValueError, match="cannot model 2 classes"):
        GLMClassifier("poisson").fit(X, y > 1)
    with pytest.raises(ValueError, match="cannot model 3 classes"):
        GLMClassifier("bernoulli").fit(X, labels)
