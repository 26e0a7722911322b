import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import glmjax as gj

R = json.loads((Path(__file__).parents[1] / "penalised_reference" / "figures.json").read_text())
medpar = gj.datasets.medpar().head(600).assign(fold=np.arange(600) % 4, w=1 + np.arange(600) % 3)
FORMULA = "los ~ hmo + white + age80 + type2 + type3"

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 5)) * [1, 2, 0.5, 1, 3] + 1
y = rng.poisson(np.exp(0.5 * X[:, 0] - 0.2 * X[:, 1]))
FOLDS, STRENGTHS = np.arange(120) % 3, [0.05, 1.0, 0.005, 0.2]


def test_a_path_is_separate_fits_in_the_order_given():
    strengths = [0.05, 1.0, 0.005, 0.05]
    path = gj.path(X, y, "poisson", strengths, 0.6, standardize=True)
    assert path.params.index.tolist() == strengths and path.params.columns[0] == "Intercept"
    assert path.converged.all()
    for position, strength in enumerate(strengths):
        fit = gj.fit(X, y, "poisson", penalty=gj.ElasticNet(strength, 0.6, standardize=True))
        np.testing.assert_allclose(path.params.iloc[position], fit.params, rtol=1e-6)
        np.testing.assert_allclose(path[position].fittedvalues, fit.fittedvalues, rtol=1e-7)
        assert path.deviance.iloc[position] == pytest.approx(fit.deviance)


def test_a_formulas_path_matches_glmnet():
    path = gj.path(FORMULA, data=medpar, family="poisson", strengths=R["strengths"], factors=[0, 2, 1, 0.5, 1.5])
    np.testing.assert_allclose(path.params, R["poisson_factors"], rtol=1e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.25])
def test_default_strengths_start_where_the_first_column_enters(l1_ratio):
    path = gj.path(X, y, "poisson", l1_ratio=l1_ratio)
    largest = abs(X.T @ (y - y.mean())).max() / 120 / l1_ratio
    np.testing.assert_allclose(path.strengths, largest * np.geomspace(1, 1e-4, 50), rtol=1e-6)
    assert not path.params.iloc[0, 1:].any() and path.params.iloc[1, 1:].any()


def test_strength_zero_is_the_unpenalised_fit():
    path, fit = gj.path(X, y, "poisson", [0, 0.1]), gj.fit(X, y, "poisson")
    np.testing.assert_allclose(path.params.loc[0], fit.params, rtol=1e-8)
    np.testing.assert_allclose(path[0].bse, fit.bse, rtol=1e-8)


def test_strength_zero_reports_separated_and_aliased_columns():
    frame = pd.DataFrame({"a": X[:, 0], "again": X[:, 0], "none": 1.0 * (y == 0)})
    with pytest.warns(gj.FitWarning, match="1 of 2 fits are separated.*'again'"):
        path = gj.path(frame, y, "poisson", [0.01, 0])
    assert np.isfinite(path.params.loc[0.01]).all()
    assert np.isnan(path.params.loc[0, "again"]) and path.params.loc[0, "none"] == -np.inf
    assert (path[1].fittedvalues[y == 0] == 0).all()


def test_unfinished_fits_are_counted():
    with pytest.warns(gj.FitWarning, match="1 of 2 fits did not converge") as caught:
        gj.path(X, y, "poisson", [100, 0.001], max_iter=1)
    assert caught[0].filename == __file__


def by_hand(loss, y=y, family="poisson", **penalty):
    """Each fold's mean loss at each strength, from fits that never saw the fold."""

    def held_out(held, strength):
        fit = gj.fit(X[~held], y[~held], family, penalty=gj.ElasticNet(strength, **penalty))
        return loss(y[held], fit.predict(X[held])).mean()

    return np.array([[held_out(fold == FOLDS, strength) for strength in STRENGTHS] for fold in range(3)])


def poisson_deviance(y, mean):
    return 2 * special.kl_div(y, mean)


def test_cross_validation_by_hand_standardises_within_each_training_set():
    result = gj.cross_validate(X, y, "poisson", STRENGTHS, folds=FOLDS, standardize=True)
    scores = by_hand(poisson_deviance, standardize=True)
    mean, se = scores.mean(0), scores.std(0, ddof=1) / np.sqrt(3)
    np.testing.assert_allclose([result.deviance, result.se], [mean, se], rtol=1e-6)
    best = mean.argmin()
    assert result.best_strength == STRENGTHS[best]
    assert result.one_se_strength == max(np.array(STRENGTHS)[mean <= mean[best] + se[best]])
    for fit, strength in ((result.fit, result.best_strength), (result.one_se_fit, result.one_se_strength)):
        expected = gj.fit(X, y, "poisson", penalty=gj.ElasticNet(strength, standardize=True))
        np.testing.assert_allclose(fit.params, expected.params, rtol=1e-6)


def test_cross_validation_of_a_formula_matches_glmnet():
    result = gj.cross_validate(
        FORMULA, data=medpar, family="poisson", strengths=R["strengths"], folds="fold", weights="w", standardize=True
    )
    expected = R["cross_validation"]
    np.testing.assert_allclose([result.deviance, result.se], [expected["deviance"], expected["se"]], rtol=1e-6)
    assert (result.best_strength, result.one_se_strength) == (expected["best"], expected["one_se"])


def test_the_seed_fixes_the_folds():
    first, again, other = (gj.cross_validate(X, y, "poisson", [0.1], folds=3, seed=s).deviance for s in (None, 0, 1))
    assert first.equals(again) and not first.equals(other)


def test_frequency_weights_are_repeated_rows_and_missing_rows_leave_their_folds():
    counts = np.arange(120) % 4
    gappy = np.where(np.arange(120) == 5, np.nan, y)
    weighted = gj.cross_validate(X, gappy, "poisson", STRENGTHS, folds=FOLDS, freq_weights=counts, standardize=True)
    rows = np.repeat(np.arange(120), counts * ~np.isnan(gappy))
    repeated = gj.cross_validate(X[rows], y[rows], "poisson", STRENGTHS, folds=FOLDS[rows], standardize=True)
    np.testing.assert_allclose([weighted.deviance, weighted.se], [repeated.deviance, repeated.se], rtol=1e-6)


def test_a_family_without_a_deviance_is_judged_by_its_loss():
    family = gj.families.heteroscedastic_gaussian
    response = X[:, 0] + np.random.default_rng(1).normal(size=120)
    result = gj.cross_validate([X, None], response, family, STRENGTHS, folds=FOLDS)

    def loss(held, strength):
        fit = gj.fit([X[~held], None], response[~held], family, penalty=gj.ElasticNet(strength))
        mean, square = np.asarray(fit.predict([X[held], None])).T
        variance = square - mean**2
        return ((response[held] - mean) ** 2 / variance + np.log(variance)).mean()

    expected = np.array([np.mean([loss(fold == FOLDS, strength) for fold in range(3)]) for strength in STRENGTHS])
    np.testing.assert_allclose(result.deviance - result.deviance[1.0], expected - expected[1], atol=1e-6)


@pytest.mark.parametrize("link", ["log", "canonical"])
def test_one_value_of_an_estimated_shape_judges_every_fit(link):
    counts = np.random.default_rng(2).negative_binomial(2, 2 / (2 + np.exp(1 + 0.1 * X[:, 0])))
    family, options = gj.families.negative_binomial, {"link": link}
    result = gj.cross_validate(X, counts, family, [50, 2], folds=FOLDS, **options)
    size, total = 1 / result.path[0].family_params["alpha"], 0
    for held in (fold == FOLDS for fold in range(3)):
        mean = gj.fit(X[~held], counts[~held], family, penalty=gj.ElasticNet(2), **options).predict(X[held])
        total += 2 * (special.rel_entr(counts[held], mean) - special.rel_entr(counts[held] + size, mean + size)).sum()
    assert result.deviance[2] == pytest.approx(total / 120, rel=1e-6)


def test_a_rare_class_is_dealt_to_different_folds():
    rare = np.isin(np.arange(120), [3, 77])
    for seed in range(6):
        assert np.isfinite(gj.cross_validate(X, rare, "bernoulli", [0.1], folds=2, seed=seed).deviance).all()
    with pytest.raises(ValueError, match="merge rare classes"):
        gj.cross_validate(X, np.arange(120) == 3, "bernoulli", [0.1], folds=2)


def test_equal_scores_choose_the_larger_strength():
    assert gj.cross_validate(X, y, "poisson", [100, 200], folds=FOLDS).best_strength == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strengths": [-1]}, "not negative"),
        ({"strengths": []}, "list of finite numbers"),
        ({"strengths": "auto"}, "list of finite numbers"),
        ({"strengths": 1}, "would be a count"),
        ({"factors": [0] * 5}, "No penalised column"),
        ({"penalty": gj.Firth()}, "needs a penalty with a strength"),
        ({"folds": 1}, "between 2 and"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": [0, 1]}, "folds has 2 rows"),
        ({"folds": FOLDS, "seed": 1}, "leave it out"),
        ({"seed": -1}, "seed must be"),
        ({"seed": 1.5}, "seed must be"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gj.cross_validate(X, y, "poisson", **options)
