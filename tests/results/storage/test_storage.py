import io
import json
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmjax as gj
from tests.results.samples import counts, frame, separated_frame, warned

DATA, NEW = frame(), frame()[::7]
FORMAT_1 = Path(__file__).with_name("format1")
DOUBLED = gj.Link(lambda predictor: jnp.exp(2 * predictor))


def halved(values):
    return values / 2


KINDS = {
    "arrays": lambda: gj.fit(DATA[["x", "z"]], DATA["size"], "gaussian"),
    "transforms": lambda: gj.glm("count ~ bs(x, df=3) + scale(np.log(z)) + C(g, Sum)", DATA, "poisson", exposure="t"),
    "multinomial": lambda: gj.glm("label ~ x", DATA, gj.families.multinomial(baseline="v")),
    "components": lambda: gj.glm(["size ~ x", "~ 1"], DATA, "heteroscedastic_gaussian"),
    "separated": lambda: warned("separated", "event ~ x + g", separated_frame(), "bernoulli"),
    "all separated": lambda: warned("separated", "event ~ x", DATA.assign(event=DATA.x > 0), "bernoulli"),
    "separated classes": lambda: warned("separated", "label ~ g", separated_frame(), "multinomial"),
    "aliased": lambda: warned("aliased", "count ~ x + I(2 * x)", DATA, "poisson"),
    "robust": lambda: gj.glm("size ~ x", DATA, "gaussian", cov_type="cluster", groups="count"),
    "lasso": lambda: gj.glm("count ~ x + z", DATA, "poisson", penalty=gj.ElasticNet(0.1)),
    "firth": lambda: gj.glm("event ~ x + g", separated_frame(), "bernoulli", penalty=gj.Firth()),
    "shape": lambda: gj.glm("spread ~ x", DATA, "negative_binomial"),
    "own": lambda: gj.glm("count ~ halved(x)", DATA, counts, link=DOUBLED),
}
OWN = {"family": counts, "link": DOUBLED, "functions": {"halved": halved}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.glm"


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members["model.json"]
    members["model.json"] = members["model.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_answers_exactly_as_before(kind, path):
    fit = loaded = KINDS[kind]()
    for _ in range(2):
        loaded.save(path)
        loaded = gj.load(path, **(OWN if kind == "own" else {}))
    assert loaded.summary() == fit.summary()
    assert (loaded.status, loaded.family_params, loaded.classes) == (fit.status, fit.family_params, fit.classes)
    assert loaded.params.equals(fit.params)
    assert loaded.predict(NEW).equals(fit.predict(NEW))
    if kind != "lasso":
        assert loaded.predict_ci(NEW).equals(fit.predict_ci(NEW))
        assert loaded.conf_int().equals(fit.conf_int())
        assert loaded.drop1("wald").equals(fit.drop1("wald"))
    if kind in ("transforms", "multinomial"):
        assert loaded.marginal_effects(NEW).equals(fit.marginal_effects(NEW))


def test_a_scalar_family_may_have_a_list_of_one_design(path):
    designs = [DATA[["x", "z"]]]
    fit = gj.fit(designs, DATA["size"], "gaussian")
    fit.save(path)
    assert_allclose(gj.load(path).predict(designs), fit.predict(designs))


def test_no_training_rows_are_saved(path):
    sizes = []
    for n in (80, 1000):
        data = frame(n)
        gj.glm("size ~ x + g", data, "gaussian", weights="t", cov_type="cluster", groups="count").save(path)
        with zipfile.ZipFile(path) as archive:
            header = archive.read("model.json").decode()
            arrays = [np.load(io.BytesIO(archive.read(f"{name}.npy"))).ravel() for name in json.loads(header)["arrays"]]
        values = data[["size", "x", "t"]].to_numpy().ravel()
        assert not np.isin(values, np.concatenate(arrays)).any()
        assert not any(f"{value:.12f}"[:-1] in header for value in values)
        sizes.append(path.stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 50
    loaded = gj.load(path)
    for ask in (loaded.predict, loaded.marginal_effects, lambda: loaded.fittedvalues, lambda: loaded.leverage):
        with pytest.raises(ValueError, match="no training rows"):
            ask()


def test_a_fit_can_be_saved_after_its_dataset_has_gone(path):
    dataset = pytest.importorskip("pyarrow.dataset")
    DATA.to_parquet(rows := path.with_name("rows.parquet"))
    fit = gj.glm("count ~ event + x", dataset.dataset(rows), "poisson")
    rows.unlink()
    fit.save(path)
    assert gj.load(path).predict(NEW).equals(fit.predict(NEW))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"family": None}, "family of its own"),
        ({"link": None}, "link of its own"),
        ({"functions": None}, "uses halved"),
        ({"functions": {"halved": lambda values: values / 3}}, "halved in functions= is not the one"),
        ({"family": gj.families.geometric}, "not the one"),
        ({"family": gj.families.quasipoisson}, "not the one"),
        ({"link": "log"}, "not the one"),
        ({"link": "logg"}, "^Unknown link"),
    ],
)
def test_what_the_file_cannot_hold_must_be_passed_and_be_the_same(path, changes, message):
    KINDS["own"]().save(path)
    with pytest.raises(ValueError, match=message):
        gj.load(path, **OWN | changes)


def test_cut_damaged_and_foreign_files(path):
    fit = KINDS["arrays"]()
    fit.save(path)
    whole = path.read_bytes()
    np.savez(other := io.BytesIO(), params=np.ones(3))
    for content in (b"", b"x,y\n1,2\n", other.getvalue(), whole[:100], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole glmjax model"):
            gj.load(path)
    for at in range(0, len(whole), 13):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            outcome = gj.load(path).summary()  # some bytes, as of a date, mean nothing
        except ValueError as error:
            outcome = str(error)
        assert outcome == fit.summary() or "not a whole glmjax model" in outcome
    with pytest.raises(FileNotFoundError):
        gj.load(path.with_name("absent"))


def test_a_newer_file_asks_for_an_upgrade(path):
    KINDS["arrays"]().save(path)
    rewrite(path, '"version": 2', '"version": 3')
    with pytest.raises(ValueError, match="newer glmjax"):
        gj.load(path)


def test_a_save_that_fails_midway_leaves_the_earlier_file_whole(path, monkeypatch):
    KINDS["arrays"]().save(path)
    earlier = path.read_bytes()

    def fill_the_disk(file, *_, **__):
        file.write(b"half an array")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        KINDS["robust"]().save(path)
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("term", ["np.savetxt('ran', z)", "open('ran', 'w')", "z.to_csv('ran')"])
def test_a_formula_off_the_allow_list_runs_nothing(path, monkeypatch, term):
    monkeypatch.chdir(path.parent)
    gj.glm("count ~ np.log(z)", DATA, "poisson").save(path)
    rewrite(path, "np.log(z)", term)
    with pytest.raises(ValueError, match="not allowed in a saved model"):
        gj.load(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["gap", "classes", "terms"])
def test_a_version_1_file_predicts_what_it_did_even_when_saved_again(name, path):
    released = json.loads((FORMAT_1 / "predictions.json").read_text())
    loaded = gj.load(FORMAT_1 / f"{name}.glm")
    loaded.save(path)
    for model in (loaded, gj.load(path)):
        assert_allclose(model.predict(pd.DataFrame(released["rows"])), released["means"][name], rtol=1e-9)


def test_a_version_1_file_judges_zero_one_columns_by_the_rows_given():
    loaded, rows = gj.load(FORMAT_1 / "terms.glm"), pd.DataFrame({"x": [2.0, 11.0], "t": [0, 1]})
    with pytest.warns(gj.FitWarning, match="effects of 'x' are NaN"):
        effects = loaded.marginal_effects(rows)["effect"]
    difference = loaded.predict(rows.assign(t=1)) - loaded.predict(rows.assign(t=0))
    assert effects["t"] == pytest.approx(difference.mean())


def test_a_version_1_file_still_opens():
    """It holds `los ~ hmo + np.log(age80 + 1) + C(type)`, a negative binomial on the first 1,000 stays of medpar."""
    loaded, stays = gj.load(FORMAT_1 / "negative_binomial.glm"), gj.datasets.medpar()[:1000]
    fit = gj.glm("los ~ hmo + np.log(age80 + 1) + C(type)", stays, "negative_binomial")
    pd.testing.assert_frame_equal(loaded.predict_ci(stays), fit.predict_ci(stays), rtol=1e-6)
    assert_allclose([loaded.aic, loaded.family_params["alpha"]], [fit.aic, fit.family_params["alpha"]], rtol=1e-6)
    assert "alpha" in str(loaded.summary())
