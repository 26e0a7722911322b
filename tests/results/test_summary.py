from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmjax as gj
from tests.results.samples import counts, frame, warned

DATA = frame()


def cells_of(summary, name):
    line = next(line for line in str(summary).splitlines() if line.startswith(f"{name} "))
    return [float(cell) for cell in line.split()[1:]]


def test_the_table_shows_the_fits_figures():
    fit = gj.glm("event ~ x", DATA, "bernoulli")
    estimate, se, z, p = (figures["x"] for figures in (fit.params, fit.bse, fit.tvalues, fit.pvalues))
    limits = fit.conf_int(0.1).loc["x"]
    assert_allclose(cells_of(fit.summary(0.1), "x"), [estimate, se, z, p, *limits], rtol=5e-3)
    assert_allclose(cells_of(fit.summary(0.1, True), "x"), [np.exp(estimate), z, p, *np.exp(limits)], rtol=5e-3)


@pytest.mark.parametrize(
    ("response", "family", "link", "heading"),
    [
        ("event", "bernoulli", None, "odds ratio"),
        ("count", "poisson", None, "rate ratio"),
        ("count", counts, None, "rate ratio"),
        ("t", "gaussian", "log", "mean ratio"),
    ],
)
def test_ratios_are_named(response, family, link, heading):
    assert heading in str(gj.glm(f"{response} ~ x", DATA, family, link=link).summary(exponentiate=True))


def test_what_is_not_a_ratio_is_not_exponentiated():
    with pytest.raises(ValueError, match="not ratios"):
        gj.glm("size ~ x", DATA, "gaussian").summary(exponentiate=True)


def test_a_missing_likelihood_is_explained():
    assert "no log_base_measure" in " ".join(gj.glm("count ~ x", DATA, counts).summary().notes)
    assert "nan" not in str(gj.glm("count ~ x", DATA, counts).summary())
    assert "not whole" in " ".join(gj.glm("t ~ x", DATA, "poisson").summary().notes)


def test_names_and_labels_stay_text():
    tag, control = "<script>&é</script>", "\x1b[31m\n"
    data = DATA.assign(g=DATA.g + tag + control, label=DATA.label + tag + control, **{tag: DATA.x})
    summary = warned("aliased", f"label ~ x + `{tag}` + g", data, "multinomial").summary()
    page = ElementTree.fromstring(summary._repr_html_().replace("\x1b", ""))
    assert {element.tag for element in page.iter()} == {"div", "p", "b", "table", "tr", "th", "td"}
    assert tag in [cell.text for cell in page.iter("th")]
    assert all(line.isprintable() for line in str(summary).split("\n"))
    assert f"g[T.b{tag}\\x1b[31m\\n]" in str(summary)
