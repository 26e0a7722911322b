"""Moderated quasi-likelihood inference: against edgeR's stored figures, against itself, and in simulations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmjax as gj
from benchmarks import calibration
from glmjax.batch import quasi
from glmjax.batch.moderation import moderate

pytestmark = pytest.mark.filterwarnings("ignore:.*SEPARATED:glmjax.FitWarning")

EDGER = pd.read_csv(Path(__file__).with_name("edger.csv"))
COUNTS = EDGER.iloc[:, :9].to_numpy(float).T
SAMPLES = pd.DataFrame({"g": list("AAABBBCCC"), "log_depth": np.log([0.6, 1, 1.5, 1.2, 0.7, 0.9, 1.4, 0.8, 1.1])})
C_LESS_B = "`g[T.C]` - `g[T.B]` = 0"


def fit_groups(counts):
    return gj.fit_many("~ g", counts, "negative_binomial", data=SAMPLES, offset="log_depth")


@pytest.fixture(scope="module")
def fits():
    """The stored table, then responses with zeros in group A, in C, in A and B, and throughout, and an invalid one."""
    extra = np.tile([[20.0], [25], [31], [9], [12], [7], [80], [45], [66]], 5)
    extra[:3, 0], extra[6:, 1], extra[:6, 2], extra[:, 3], extra[0, 4] = 0, 0, 0, 0, -1
    with pytest.warns(gj.FitWarning, match="1 INVALID"):
        return fit_groups(np.hstack([COUNTS, extra]))


@pytest.mark.parametrize(
    ("name", "hypothesis"),
    [("column", {"columns": "g[T.C]"}), ("contrast", {"contrast": C_LESS_B}), ("term", {"columns": "g"})],
)
def test_p_values_are_near_edgers_gene_by_gene(name, hypothesis):
    """The two smooth their trends differently, and outliers are not moderated here."""
    table = fit_groups(COUNTS).test(**hypothesis)
    # As distances in standard errors, which are z scores for a single restriction.
    ours, theirs = stats.chi.isf([table["p_value"], EDGER[name]], table["df"])
    assert np.median(ours / theirs) == pytest.approx(1, abs=0.02)
    assert np.mean(abs(ours - theirs) < 0.1 * np.maximum(theirs, 1)) > 0.97
    assert (ours - theirs < 0.15 * np.maximum(theirs, 1)).all()


def test_at_edgers_trend_a_contrast_has_edgers_likelihood_ratio():
    family = gj.families.negative_binomial(alpha=EDGER["trend"].to_numpy())
    table = gj.fit_many("~ g", COUNTS, family, data=SAMPLES, offset="log_depth").test(contrast=C_LESS_B, method="lrt")
    assert_allclose(table["statistic"], EDGER["contrast_ratio"], rtol=1e-4, atol=1e-4)


def test_a_column_an_equation_a_matrix_and_the_tables_agree(fits):
    table = fits.test("g[T.C]")
    pd.testing.assert_frame_equal(fits.test(contrast="`g[T.C]` = 0"), table)
    pd.testing.assert_frame_equal(fits.test(contrast=[0, 0, 1]), table)
    assert_allclose(fits.test(contrast=[0, 0, -3])[["estimate", "se"]], table[["estimate", "se"]] * [-3, 3])
    tidy = fits.to_frame().query("term == 'g[T.C]'")
    assert_allclose(tidy[["estimate", "se", "p_value"]], table[["estimate", "se", "p_value"]], rtol=1e-9)
    assert_allclose(tidy["statistic"], np.sign(table["estimate"]) * np.sqrt(table["statistic"]))
    assert_allclose(fits.test(contrast=[[0, 1, 1], [0, 1, -1]])["p_value"], fits.test("g")["p_value"], rtol=1e-6)


def test_a_contrast_is_the_coefficient_under_another_baseline(fits):
    counts = fits._stack.own.y
    relabelled = SAMPLES.assign(g=list("BBBAAACCC"))
    with pytest.warns(gj.FitWarning):
        other = gj.fit_many("~ g", counts, "negative_binomial", data=relabelled, offset="log_depth")
    for value in 0, 0.7:
        contrast = fits.test(contrast=[0, -1, 1], value=value).drop(columns="status")
        column = other.test("g[T.C]", value=value).drop(columns="status")
        assert_allclose(contrast, column, rtol=1e-4, atol=1e-6)


def test_an_interval_holds_the_values_that_the_test_does_not_reject(fits):
    limits = fits.conf_int(0.1)
    tidy = fits.to_frame()
    assert (((limits["lower"] > 0) | (limits["upper"] < 0)).to_numpy() == (tidy["p_value"] < 0.1)).all()
    last = limits.xs("g[T.C]", level="term")
    for model, side in (0, "lower"), (1, "upper"), (400, "lower"), (401, "upper"):
        assert fits.test("g[T.C]", value=last[side][model])["p_value"][model] == pytest.approx(0.1, rel=1e-4)
    assert last["upper"][400] == np.inf and last["lower"][401] == -np.inf and last.loc[403:].isna().all(axis=None)
    assert limits.loc[402, "g[T.B]"].tolist() == [-np.inf, np.inf]


def test_wald_figures_are_moderated_too(fits):
    table = fits.test("g[T.C]", "wald").loc[:399]
    assert (table["df_resid"] == fits.test("g[T.C]")["df_resid"][:400]).all() and table["df_resid"].median() > 12
    assert_allclose(table["se"], fits.bse["g[T.C]"][:400], rtol=1e-6)
    assert_allclose(table["p_value"], 2 * stats.t.sf(abs(table["estimate"] / table["se"]), table["df_resid"]))
    upper = fits.conf_int(method="wald", columns="g[T.C]")["upper"].iloc[:400]
    assert_allclose(upper, table["estimate"] + stats.t.isf(0.025, table["df_resid"]) * table["se"], atol=1e-6)


def test_inference_waits_for_its_first_use_and_further_hypotheses_compile_nothing(compilations):
    counts = COUNTS.copy()
    used, unused = fit_groups(counts), fit_groups(counts)
    used.test(contrast=C_LESS_B)
    with compilations() as compiled:
        used.to_frame()
        used.test(contrast=[1, 2, 0])
    assert not compiled
    counts[0, 0] += 1
    assert_allclose(unused.params, used.params)
    with pytest.raises(ValueError, match="changed after"):
        _ = unused.bse


@pytest.mark.parametrize(("scenario", "edger_power"), [("trended", 0.3195), ("outliers", 0.259)])
def test_contrasts_hold_their_level_and_power(scenario, edger_power):
    """The powers are those of edgeR 3.40.2 on the same data."""
    design = calibration.DESIGNS["3 x 3"]
    data = calibration.simulate(design, calibration.SCENARIOS[scenario], calibration.FIRST_SEED)
    loose, strict, power = calibration.rates(calibration.glmjax_p_values(data), design.nulls)
    assert 0.035 < loose <= 0.06 and strict <= 0.0025 and power >= 0.9 * edger_power


def test_low_counts_hold_their_level():
    design = calibration.DESIGNS["3 x 3"]._replace(nulls=5000, effects=1)
    data = calibration.simulate(design, calibration.SCENARIOS["low counts"], calibration.FIRST_SEED)
    loose, strict, _ = calibration.rates(calibration.glmjax_p_values(data), design.nulls)
    assert 0.025 < loose <= 0.06 and strict <= 0.0025


def test_responses_without_moderation_hold_their_level(monkeypatch):
    """Each is then tested as in a batch of its own. Replicates with equal counts have a deviance of zero."""
    monkeypatch.setattr(quasi, "FEWEST", np.inf)
    rng = np.random.default_rng(101)
    counts = 1.0 * rng.poisson(rng.lognormal(3, 2, 4000) * rng.gamma(10, 0.1, (9, 4000)))
    counts[:, 0] = np.repeat([2, 2, 3], 3)
    p_values = gj.fit_many("~ g", counts, "negative_binomial", data=SAMPLES, offset=np.zeros(9)).pvalues["g[T.C]"]
    assert 0.025 < np.mean(p_values < 0.05) <= 0.06 and np.mean(p_values < 0.001) <= 0.0025
    assert p_values[0] > 0.4


@pytest.mark.parametrize("count", [1, 6])
def test_few_responses_each_use_their_own_dispersion(X, overdispersed, count):
    fits = gj.fit_many(X, overdispersed[:, :count], "negative_binomial")
    table, dispersion = fits.test("x0"), np.maximum(fits.deviance / 37, 1)
    assert_allclose(table["statistic"], fits.test("x0", "lrt")["statistic"] / dispersion)
    assert_allclose(fits.pvalues[:, 1], stats.f.sf(table["statistic"], 1, 37))
    single = gj.fit(X, overdispersed[:, 0], gj.families.negative_binomial(alpha=fits.family_params["alpha"][0]))
    assert_allclose(fits.bse[0], single.bse * np.sqrt(dispersion[0]), rtol=1e-6)


@pytest.mark.parametrize("moderated", [True, False])
def test_outlying_responses_are_not_significant_but_real_effects_are(monkeypatch, moderated):
    if not moderated:
        monkeypatch.setattr(quasi, "FEWEST", np.inf)
    rng = np.random.default_rng(102)
    label = np.arange(200) % 2.0
    alpha = np.where(np.arange(500) < 10, 50, 0.5)
    means = rng.lognormal(1, 1, 500) * np.where(np.arange(500) >= 490, 5 ** label[:, None], 1)
    counts = 1.0 * rng.poisson(rng.gamma(1 / alpha, alpha * means))
    counts[7, 10:15] = [300, 1e3, 3e3, 1e4, 1e5]  # one cell that expresses a gene very highly
    p_values = gj.fit_many(label, counts, "negative_binomial").test(1)["p_value"]
    assert p_values[:15].min() > 0.01 and p_values[490:].max() < 1e-6


def test_no_replicates(X, overdispersed):
    overdispersed[3:] = np.nan
    with pytest.warns(gj.FitWarning, match="no replicates"):
        fits = gj.fit_many(X, overdispersed, "negative_binomial")
    for method in None, "wald", "lrt":
        with pytest.raises(ValueError, match=r"no replicates.*negative_binomial\(alpha="):
            fits.test("x0", method)
    assert np.isfinite(fits.params).all()
    assert np.isnan([fits.bse, fits.pvalues]).all() and fits.conf_int().isna().all(axis=None)
    with pytest.raises(ValueError, match="no replicates"):
        gj.fit_many(X, overdispersed, "gaussian").test("x0")
    assert gj.fit_many(X, overdispersed, "poisson").test("x0")["p_value"].notna().all()


def test_moderation_recovers_a_known_prior():
    rng = np.random.default_rng(0)
    abundance, df = rng.uniform(0, 1, 50_000), np.full(50_000, 10.0)
    prior = np.exp(abundance)
    dispersions = prior * 8 / rng.chisquare(8, len(df)) * rng.chisquare(df) / df
    moderated, total = moderate(dispersions, df, abundance)
    assert_allclose(total, 18, rtol=0.04)
    assert_allclose(moderated, (8 * prior + 10 * dispersions) / 18, rtol=0.06)
