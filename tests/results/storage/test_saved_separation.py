"""What a file keeps of a separated fit: no training row, and no limit that the fit would not give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmjax as gj
from glmjax.results.fit import model_of
from tests.results.samples import frame, separated_frame

pytestmark = pytest.mark.filterwarnings("ignore:.*separated:glmjax.FitWarning")
DATA = frame()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.glm"


def saved(fit, path):
    fit.save(path)
    with np.load(path) as members:
        return dict(members)


def test_an_empty_cell_reveals_nothing_of_its_rows(path):
    assert saved(gj.glm("event ~ x + g", separated_frame(), "bernoulli"), path)["cone_rows"].tolist() == [[-1]]


def test_a_gap_in_one_column_reveals_only_its_ends(path):
    rows = saved(gj.glm("event ~ x", DATA.assign(event=DATA.x > 0), "bernoulli"), path)["cone_rows"]
    assert_allclose(sorted(rows[:, 1] / rows[:, 0]), [DATA.x[DATA.x < 0].max(), DATA.x[DATA.x > 0].min()])


@pytest.mark.parametrize("formula", ["count ~ g + C(k)", "count ~ g * C(k)", "count ~ g * x"])
def test_empty_levels_keep_every_limit(formula, path):
    data = DATA.assign(count=(DATA["count"] + 1) * (DATA.g == "b") * ((DATA.k > 1) | ("x" in formula)))
    fit = gj.glm(formula, data, "poisson")
    fit.save(path)
    assert_array_equal(gj.load(path).predict(data), fit.predict(data))


@pytest.mark.parametrize(
    ("formula", "origin", "share_kept"),
    [("event ~ x + z", 0, 0.5), ("event ~ x + z", 1.7e9, 0.5), ("event ~ x + z + C(k)", 0, 0)],
)
def test_a_gap_in_several_columns_is_kept_as_a_bound_that_touches_no_row(formula, origin, share_kept, path):
    data = DATA.assign(event=DATA.x > DATA.z - 2, x=DATA.x * 1e4 + origin)
    fit = gj.glm(formula, data, "bernoulli")
    arrays = saved(fit, path)
    exact = model_of(fit).estimate.separation.directions.cone
    # Each stored constraint is strictly inside the rows' cone, so it is none of the rows that bound it.
    stored = arrays["cone_rows"]
    for row in exact.extreme_rows():
        step = 1e-4 * np.outer(stored @ exact.interior, row / (row @ exact.interior))
        assert (exact.signs(stored - step) == 1).all()
    ratios = stored[:, -1:] / stored[:, :1], stored / stored[:, :1]
    assert not any(np.isclose(ratio.reshape(-1, 1), data.z.to_numpy(), rtol=1e-7).any() for ratio in ratios)

    new = frame(400, seed=1).assign(x=lambda rows: rows.x * 1e4 + origin)
    loaded = gj.load(path)
    with pytest.warns(gj.FitWarning, match="NaN.*loaded model"):
        bounded = loaded.predict(new)
    assert_array_equal(bounded.dropna(), fit.predict(new)[bounded.notna()])
    assert bounded.notna().sum() > share_kept * fit.predict(new).notna().sum()
    assert_array_equal(saved(loaded, path)["cone_rows"], stored)


def test_separating_zero_one_columns_are_not_kept_either(path):
    X = np.random.default_rng(0).integers(0, 2, (30, 6)) * 1.0
    rows = saved(gj.fit(X, X @ [3, -2, 2, 1, -1, -3] > 0.5, "bernoulli"), path)["cone_rows"]
    assert not np.isin(abs(rows / rows[:, :1]).round(6), (0, 1)).all(1).any()


def test_the_only_row_with_a_count_is_forgotten(path):
    """Every separating direction leaves that row in place, so together the directions would say where it is."""
    data = DATA.assign(count=3 * (DATA.x == DATA.x.max()))
    arrays = saved(gj.glm("count ~ x + z", data, "poisson"), path)
    assert arrays["cone_basis"].size == 0
    assert not arrays["params"].any() and not arrays["direction"].any()
    assert gj.load(path).predict(pd.concat([data[data["count"] > 0], data[:3]])).isna().all()
