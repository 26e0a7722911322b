"""`scan` against SPAtest's stored figures, single fits, and tails that are known exactly."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import glmjax as gj
from glmjax.runtime import sizes
from tests.batch.members import quietly

STORED = json.loads((Path(__file__).parents[1] / "reference" / "scan.json").read_text())
PEOPLE = pd.DataFrame({"x": STORED["x"], "y": STORED["y"]}).rename("id{}".format)
GENOTYPES = np.array([list(variant) for variant in STORED["G"]], np.int8).T
N = len(PEOPLE)
FIGURES = ["estimate", "se", "statistic", "p_value", "nobs"]


@pytest.fixture(scope="module")
def null():
    return gj.glm("y ~ x", PEOPLE, "bernoulli")


@pytest.fixture(scope="module")
def table(null):
    return gj.scan(null, GENOTYPES)


def test_p_values_are_spatests(null, table):
    assert min(STORED["saddlepoint"]) < 1e-6
    assert_allclose(2 * stats.norm.sf(abs(table["statistic"])), STORED["normal"], rtol=1e-5)
    assert_allclose(table["p_value"], STORED["saddlepoint"], rtol=1e-3)  # which finds its saddlepoint to 1e-4
    assert_allclose(table["p_adjusted"], stats.false_discovery_control(table["p_value"]))
    pd.testing.assert_frame_equal(gj.scan(null, GENOTYPES, estimates=False)[FIGURES[2:]], table[FIGURES[2:]])


def rao(smaller, design, rows):
    """The score statistic of the last column, from a single fit without it."""
    family, mean = smaller.family, smaller.fittedvalues.to_numpy()
    slope = {"log": mean, "probit": stats.norm.pdf(smaller.linear_predictor)}.get(smaller.link)
    variance = family.variance(family.natural(mean))
    slope = variance if slope is None else slope
    sizes = rows["w"].to_numpy()
    score = design.T @ (sizes * slope / variance * smaller.resid_response.to_numpy())
    information = (design.T * sizes * slope**2 / variance) @ design
    return score[-1] * np.sqrt(np.linalg.inv(information)[-1, -1])


@pytest.mark.parametrize(
    ("family", "link"),
    [("poisson", None), ("bernoulli", "probit"), (gj.families.negative_binomial(alpha=0.4), None), ("gamma", "log")],
    ids=["poisson", "probit", "negative binomial", "gamma"],
)
def test_a_scan_is_the_single_fits_on_the_rows_that_have_a_value(family, link):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=150), "w": rng.integers(0, 3, 150), "o": rng.normal(0, 0.2, 150)})
    G = pd.DataFrame(rng.normal(size=(150, 3)), columns=list("abc")).mask(rng.random((150, 3)) < [0, 0.1, 0.3])
    counts = rng.poisson(np.exp(0.3 * data["x"] + 0.4 * G["b"].fillna(0)))
    data["y"] = {"bernoulli": counts > 0, "gamma": counts + rng.random(150)}.get(str(family), counts) * 1.0
    data.loc[5, "x"] = np.nan
    options = {"link": link, "offset": "o", "freq_weights": "w"}
    table = gj.scan(gj.glm("y ~ x", data, family, **options), G)
    assert (table["status"] == gj.Status.CONVERGED).all()
    for name, row in table.iterrows():
        rows = data.assign(g=G[name]).dropna().query("w > 0")
        smaller, larger = (gj.glm(formula, rows, family, **options) for formula in ("y ~ x", "y ~ x + g"))
        z = rao(smaller, np.column_stack([np.ones(len(rows)), rows[["x", "g"]]]), rows)
        dispersion = (smaller.pearson_chi2 - z**2) / larger.df_resid if family == "gamma" else 1
        expected = [larger.params["g"], larger.bse["g"], z / np.sqrt(dispersion), larger.nobs]
        assert_allclose(row[["estimate", "se", "statistic", "nobs"]].astype(float), expected, rtol=1e-6)


def test_a_linear_model_gets_the_exact_t_test():
    rng = np.random.default_rng(2)
    G = rng.normal(size=(25, 4))
    y = 1e6 + 300 * (G @ [40, 4, 2, 0] + rng.normal(size=25))
    for response in (y, y - 12000 * G[:, 0]):
        table = gj.scan(gj.glm("y ~ 1", {"y": response}, "gaussian"), G)
        lines = [stats.linregress(g, response) for g in G.T]
        expected = [(line.slope, line.stderr, line.pvalue) for line in lines]
        assert_allclose(table[["estimate", "se", "p_value"]], expected, rtol=1e-5)


@pytest.mark.parametrize("link", ["log", "canonical"])
def test_the_saddlepoint_follows_a_skewed_tail(link):
    """Five rows of a typed exponential distribution against 20,000. Their total is gamma, given the others' mean."""
    exponential = gj.family(lambda eta: -jnp.log(-eta))
    g = np.arange(20_005) < 5
    y = np.where(g, 4.0, 1.0)
    row = gj.scan(gj.glm("y ~ 1", {"y": y}, exponential, link=link), g, estimates=False).iloc[0]
    assert row["p_value"] == pytest.approx(stats.gamma.sf(20, 5), rel=0.02)
    assert 2 * stats.norm.sf(abs(row["statistic"])) < 1e-5 * row["p_value"]


def test_the_level_holds_for_rare_variants_and_few_cases():
    rng = np.random.default_rng(3)
    x = rng.normal(size=2000)
    fit = gj.fit(x, rng.random(2000) < special.expit(-4.2 + 0.3 * x), "bernoulli")
    G = (rng.random((2000, 5000), np.float32) < rng.uniform(0.005, 0.02, 5000)).view(np.int8)
    table = gj.scan(fit, G, estimates=False)
    assert (table["p_value"] < 0.002).mean() < 0.003 < 0.008 < (abs(table["statistic"]) > stats.norm.isf(0.001)).mean()


def test_a_separated_refit_is_firths():
    controls = np.flatnonzero(PEOPLE["y"] == 0)
    no_case = np.isin(np.arange(N), controls[:30])
    G = np.column_stack([no_case, 2 - no_case, (PEOPLE["y"] - 0.5) * (3 + PEOPLE["x"] ** 2)])
    table = gj.scan(gj.glm("y ~ x", PEOPLE, "bernoulli"), G)
    assert (table["status"] == gj.Status.SEPARATED).all()
    assert table["p_value"].between(0, 1).all() and table["p_value"][2] < 1e-30
    for g, (_, row) in zip(G.T, table.iterrows(), strict=True):
        firth = gj.glm("y ~ x + g", PEOPLE.assign(g=g), "bernoulli", penalty=gj.Firth())
        assert_allclose([row["estimate"], row["se"]], [firth.params["g"], firth.bse["g"]], rtol=1e-5)
    probit = gj.scan(gj.glm("y ~ x", PEOPLE, "bernoulli", link="probit"), G)
    assert probit["estimate"].tolist() == [-np.inf, np.inf, np.inf] and probit["se"].isna().all()


def test_columns_without_a_test_get_a_status(null, table):
    ones = np.ones(N)
    bad = [0 * ones, 2 * ones, 1990 + 3 * PEOPLE["x"], np.nan * ones, np.where(PEOPLE["y"], np.inf, 0)]
    bad.append(np.where(np.arange(N) % 2, np.nan, 1))
    with pytest.warns(gj.FitWarning, match="Of 7 columns, 6 INVALID"):
        found = gj.scan(null, np.column_stack([*bad, GENOTYPES[:, 0]]))
    assert found["status"].tolist() == [gj.Status.INVALID] * 6 + [gj.Status.CONVERGED]
    assert found[FIGURES[:-1]][:6].isna().all(axis=None)
    assert_allclose(found[FIGURES].iloc[6], table[FIGURES].iloc[0])


def test_covariates_that_are_aliased_or_separated_in_a_columns_rows():
    site = np.where(np.arange(N) % 8, "b", "a").astype(object)
    site[np.flatnonzero(PEOPLE["y"] == 0)[:20]] = "no case"
    data = PEOPLE.assign(site=site, twice=2 * PEOPLE["x"])
    common = GENOTYPES[:, 3].astype(float)
    G = np.column_stack(
        [common, *(np.where(site == "a", np.nan, common), np.where((site == "a") & data["y"], np.nan, common))]
    )
    table = gj.scan(quietly(gj.glm, "y ~ x + twice + site", data, "bernoulli"), G)
    for g, (_, row) in zip(G.T, table.iterrows(), strict=True):
        single = quietly(gj.glm, "y ~ x + site + g", data.assign(g=g), "bernoulli")
        assert_allclose(
            [row["estimate"], row["se"], row["nobs"]], [single.params["g"], single.bse["g"], single.nobs], rtol=1e-6
        )
    has_value = (site == "b") & ~np.isnan(G[:, 2])
    plain = gj.scan(gj.glm("y ~ x", data[has_value], "bernoulli"), common[has_value])
    assert_allclose(table["p_value"][1:], plain["p_value"][0], rtol=1e-6)


def test_every_container_gives_the_same_table(null, table, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "SCAN_READ_COLUMNS", 9)
    np.save(tmp_path / "G.npy", GENOTYPES)
    frame = pd.DataFrame(GENOTYPES, PEOPLE.index).add_prefix("rs")
    for G in (
        np.load(tmp_path / "G.npy", mmap_mode="r"),
        sparse.csr_matrix(GENOTYPES),
        jnp.asarray(GENOTYPES),
        pl.DataFrame(GENOTYPES),
        frame[::-1],
    ):
        found = gj.scan(null, G)
        assert_allclose(found[FIGURES], table[FIGURES], rtol=1e-9)
    assert found.index.equals(frame.columns)

    def tested(G):
        """Each number type compiles programs of its own, and the refits read their columns as the tests do."""
        return gj.scan(null, G, estimates=False)[FIGURES[2:]]

    for dtype in np.int16, np.dtype(np.int16).newbyteorder():
        assert_allclose(tested(GENOTYPES.astype(dtype)), table[FIGURES[2:]], rtol=1e-9)
    is_missing = np.arange(GENOTYPES.size).reshape(GENOTYPES.shape) % 37 == 0
    masked = tested(np.ma.masked_equal(np.where(is_missing, -9, GENOTYPES).astype(np.int8), -9))
    assert_allclose(masked, tested(frame.mask(is_missing).astype("Int8")))
    assert masked["nobs"].tolist() == (~is_missing).sum(0).tolist()


def test_what_cannot_be_scanned_is_refused(null):
    def fitted(family="bernoulli", data=PEOPLE, **options):
        return quietly(gj.glm, "y ~ x", data, family, **options)

    for fit, G, message in [
        (null, GENOTYPES.T, "Transpose"),
        (null, GENOTYPES[:, :0], "a column for each test"),
        (null, pd.DataFrame(GENOTYPES), "paired by label"),
        (fitted(data=PEOPLE[5:].reset_index()), pd.DataFrame(GENOTYPES), "paired by label"),
        (fitted(cov_type="HC0"), GENOTYPES, "without penalty or cov_type"),
        (fitted(penalty=gj.Firth()), GENOTYPES, "without penalty or cov_type"),
        (fitted("multinomial"), GENOTYPES, "one linear predictor"),
        (fitted(max_iter=1), GENOTYPES, "did not converge"),
        (fitted(data=PEOPLE.assign(y=0)), GENOTYPES, "Check that the response varies"),
    ]:
        with pytest.raises(ValueError, match=message):
            gj.scan(fit, G)
    with pytest.raises(TypeError, match="one fitted model"):
        gj.scan(GENOTYPES, null)


def test_columns_are_split_over_a_mesh_with_a_bar():
    script = """
import jax, numpy as np, glmjax as gj
rng = np.random.default_rng(0)
G = rng.normal(size=(100, 10))
fit = gj.fit(rng.normal(size=100), rng.poisson(np.exp(G[:, 0])), "poisson")
split = gj.scan(fit, G, mesh=jax.make_mesh((3,), ("columns",)), progress=True)
np.testing.assert_allclose(split.iloc[:, :-1], gj.scan(fit, G).iloc[:, :-1], rtol=1e-7)
"""
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert run.returncode == 0 and "10/10" in run.stderr, run.stderr
