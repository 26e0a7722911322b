import importlib
import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from scipy import special, stats

import glmjax as gj
from glmjax import plots

HOSTILE = r"_$\oops$"  # matplotlib fails to parse it as mathematics, and hides it from a legend


def points(ax, position=0):
    return np.asarray(ax.collections[position].get_offsets())


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def drawn_text(figure):
    figure.draw_without_rendering()
    return [text.get_text() for text in figure.findobj(Text)]


def band(collection, x):
    corners = collection.get_paths()[0].vertices
    return np.sort(np.unique(corners[corners[:, 0] == x, 1]))


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z, time = rng.normal(size=60), rng.normal(size=60), rng.uniform(1, 4, 60)
    columns = {"x": x, "z": z, "time": time, "g": np.repeat(["a", "b", "c"], [15, 30, 15])}
    columns |= {"y": 1 + 2 * x - z + rng.normal(size=60), "count": rng.poisson(time * np.exp(1 + x / 2))}
    return pd.DataFrame(columns, [f"row{i}" for i in range(60)])


@pytest.fixture(scope="module")
def linear(frame):
    return gj.glm("y ~ x + z", frame, "gaussian")


@pytest.fixture(scope="module")
def least_squares(frame):
    X = np.column_stack([np.ones(60), frame.x, frame.z])
    beta, (squares,), *_ = np.linalg.lstsq(X, frame.y)
    return X, beta, squares / 57, np.linalg.inv(X.T @ X)


@pytest.fixture(scope="module")
def softmax(frame):
    return gj.glm("g ~ x", frame, gj.families.multinomial(baseline="b"))


@pytest.fixture(scope="module")
def troubled(frame):
    data = frame.assign(count=frame["count"] * (frame.g != "c"), z=2 * frame.x)
    with pytest.warns(gj.FitWarning):
        return gj.glm("count ~ g + x + z", data, "poisson")


@pytest.fixture(scope="module")
def validated(frame):
    X = frame[["x", "z", "time"]].rename(columns={"x": HOSTILE})
    return gj.cross_validate(X, frame.y, "gaussian", [0.1, 3.0, 0.0, 1.0], folds=3)


def test_diagnostics_are_those_of_least_squares(frame, linear, least_squares):
    X, beta, variance, inverse = least_squares
    hat = np.diag(X @ inverse @ X.T)
    standard = (frame.y - X @ beta).to_numpy() / np.sqrt(variance * (1 - hat))
    fitted, normal, spread, leverage = plots.diagnostics(linear).axes
    np.testing.assert_allclose(points(fitted), np.c_[X @ beta, standard])
    quantiles = stats.norm.ppf(np.arange(0.5, 60) / 60)
    np.testing.assert_allclose(points(normal), np.c_[quantiles, np.sort(standard)])
    np.testing.assert_allclose(points(spread)[:, 1], abs(standard) ** 0.5)
    np.testing.assert_allclose(points(leverage), np.c_[hat, standard])
    assert leverage.texts[0].get_text() == frame.index[np.argmax(standard**2 * hat / (1 - hat))]
    thirds = np.argsort(X @ beta).reshape(3, -1)
    np.testing.assert_allclose(fitted.lines[0].get_ydata(), standard[thirds].mean(1))


def test_quantile_residuals_of_a_gaussian_are_its_scaled_errors(frame, linear, least_squares):
    X, beta, variance, _ = least_squares
    shown = points(plots.diagnostics(linear, "quantile").axes[0])
    np.testing.assert_allclose(shown[:, 1], (frame.y - X @ beta) / variance**0.5)


def test_diagnostics_leave_out_separated_rows_and_say_so(troubled):
    figure = plots.diagnostics(troubled)
    assert len(points(figure.axes[0])) == 45
    assert "15 of 60" in figure.get_suptitle()


def test_diagnostics_of_a_class(frame, softmax):
    p = softmax.fittedvalues["c"].to_numpy()
    shown = points(plots.diagnostics(softmax, component="c").axes[0])
    np.testing.assert_allclose(shown, np.c_[p, ((frame.g == "c") - p) / np.sqrt(p * (1 - p))])


def test_many_rows_are_thinned_without_losing_an_outlier():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(2, 100_000))
    y[77] = 40
    ax = plots.curve(gj.fit(x, y, "gaussian")).axes[0]
    assert 1000 < len(points(ax)) < 10_000
    assert [x[77], 40] in points(ax).tolist()


def test_coefficients_have_t_intervals(linear, least_squares):
    _, beta, variance, inverse = least_squares
    reach = stats.t.ppf(0.95, 57) * np.sqrt(variance * np.diag(inverse))
    for exponentiate, shown in ((False, np.array), (True, np.exp)):
        (ax,) = plots.coefficients(linear, alpha=0.1, exponentiate=exponentiate).axes
        assert ticks(ax) == ["x", "z"]
        np.testing.assert_allclose(ax.lines[0].get_xdata(), shown(beta[1:]))
        ends = np.array(ax.collections[0].get_segments())[..., 0]
        np.testing.assert_allclose(ends, shown(np.c_[beta - reach, beta + reach][1:]))
        assert ax.get_xscale() == ("log" if exponentiate else "linear")


def test_coefficients_without_an_estimate_say_why(troubled):
    (ax,) = plots.coefficients(troubled, exponentiate=True).axes
    notes = {ticks(ax)[text.get_position()[1]]: text.get_text() for text in ax.texts}
    assert notes == {"g[T.c]": "← separated", "z": "aliased"}
    assert np.isnan(ax.lines[0].get_xdata()).tolist() == [False, True, False, True]
    assert ticks(plots.coefficients(troubled, ["x", "g"]).axes[0]) == ["x", "g[T.b]", "g[T.c]"]


def test_coefficients_of_a_vector_family(softmax):
    (ax,) = plots.coefficients(softmax).axes
    assert ticks(ax) == ["x (a)", "x (c)"]
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), softmax.params.loc["x"])


def test_of_many_coefficients_the_clearest_are_shown():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(200, 50))
    figure = plots.coefficients(gj.fit(X, X[:, 10:].sum(1) + rng.normal(size=200) / 10, "gaussian"))
    assert ticks(figure.axes[0]) == [f"x{j}" for j in range(10, 50)]
    assert "40 of 50" in figure.get_suptitle()


@pytest.mark.parametrize("source", ["formula", "polars", "frame", "array"])
def test_curve_has_the_band_of_least_squares(frame, linear, least_squares, source):
    _, beta, variance, inverse = least_squares
    if source == "polars":
        columns = {name: frame[name].to_numpy() for name in "xyz"}
        linear = gj.glm("y ~ x + z", pytest.importorskip("polars").DataFrame(columns), "gaussian")
    elif source != "formula":
        X = frame[["x", "z"]]
        linear = gj.fit(X if source == "frame" else X.to_numpy(), frame.y, "gaussian")
    (ax,) = plots.curve(linear).axes
    grid, mean = ax.lines[0].get_data()
    assert (grid[0], grid[-1]) == (frame.x.min(), frame.x.max())
    np.testing.assert_allclose(mean, beta[0] + beta[1] * grid + beta[2] * frame.z.mean())
    np.testing.assert_array_equal(points(ax), frame[["x", "y"]])
    row = np.array([1, grid[0], frame.z.mean()])
    reach = stats.t.ppf(0.975, 57) * np.sqrt(variance * row @ inverse @ row)
    np.testing.assert_allclose(band(ax.collections[1], grid[0]), [mean[0] - reach, mean[0] + reach])


def test_curve_by_a_factor_shows_rates_of_the_rows_used(frame):
    data = frame.assign(x=frame.x.where(frame.index != "row0"), g=frame.g.replace("a", HOSTILE))
    fit = gj.glm("count ~ x + z + g", data, "poisson", exposure="time")
    figure = plots.curve(fit, "x", by="g", at={"z": 2.0})
    (ax,), used, beta = figure.axes, data.iloc[1:15], fit.params
    np.testing.assert_allclose(points(ax), np.c_[used.x, used["count"] / used.time])
    grid, mean = ax.lines[2].get_data()
    np.testing.assert_allclose(np.log(mean), beta.Intercept + beta.x * grid + 2 * beta.z + beta["g[T.c]"])
    assert legend(ax) == [HOSTILE, "b", "c"]
    assert "Fitted at z = 2" in drawn_text(figure)
    assert "g = b" in plots.curve(fit).get_suptitle()


def test_curve_under_cloglog_is_at_the_mean_log_exposure(frame):
    fit = gj.glm("I(count > 6) ~ x", frame, "bernoulli", link="cloglog", exposure="time")
    grid, mean = plots.curve(fit).axes[0].lines[0].get_data()
    hazard = stats.gmean(frame.time) * np.exp(fit.params.Intercept + fit.params.x * grid)
    np.testing.assert_allclose(mean, -np.expm1(-hazard))


def test_a_plot_with_nothing_to_show_is_refused(frame, linear):
    with pytest.raises(ValueError, match="no coefficient to plot"):
        plots.coefficients(gj.glm("y ~ 1 | g", frame, "gaussian"))
    with pytest.raises(ValueError, match="not a Fit"):
        plots.path(linear)


def test_curve_along_a_factor_shows_group_means(frame):
    data = frame.assign(g=frame.g.replace("a", HOSTILE))
    figure = plots.curve(gj.glm("y ~ g", data, "gaussian"))
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), data.groupby("g").y.mean())
    np.testing.assert_array_equal(points(figure.axes[0])[:, 0].round(), np.repeat([0, 1, 2], [15, 30, 15]))
    assert HOSTILE in drawn_text(figure)


def test_curve_has_a_panel_for_each_class(frame, softmax):
    axes, beta = plots.curve(softmax).axes, softmax.params.assign(b=0.0)[["a", "b", "c"]].to_numpy()
    expected = special.softmax(beta[0] + np.outer(axes[0].lines[0].get_xdata(), beta[1]), axis=1)
    for ax, label, p in zip(axes, "abc", expected.T, strict=True):
        assert ax.get_ylabel() == f"P(g = {label})"
        np.testing.assert_allclose(ax.lines[0].get_ydata(), p)
        np.testing.assert_array_equal(points(ax)[:, 1], frame.g == label)


def test_curve_refuses_a_frame_changed_since_the_fit(frame):
    data = frame.copy()
    fit = gj.glm("y ~ x", data, "gaussian")
    data["x"] *= 2
    with pytest.raises(ValueError, match="changed after the fit"):
        plots.curve(fit)


def test_curve_refuses_to_vary_one_of_two_aliased_columns(troubled):
    with pytest.warns(gj.FitWarning), pytest.raises(ValueError, match="aliased"):
        plots.curve(troubled, "x")


def test_a_penalised_fit_has_no_intervals(validated):
    fit = validated.path[0]
    assert len(plots.diagnostics(fit).axes) == 3
    assert len(plots.curve(fit).axes[0].collections) == 1
    figure = plots.coefficients(fit)
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_xdata(), fit.params.iloc[1:])
    assert HOSTILE in drawn_text(figure)
    with pytest.raises(ValueError, match="no standard errors"):
        plots.coefficients(fit, method="profile")


def test_family_stays_inside_the_domain():
    (eta, A), (_, mean), (_, variance) = (ax.lines[0].get_data() for ax in plots.family("gamma").axes)
    assert eta.max() < 0
    np.testing.assert_allclose([A, mean, variance], [-np.log(-eta), -1 / eta, eta**-2])


def test_path_with_its_cross_validation(validated):
    figure = plots.path(validated)
    top, bottom = figure.axes
    assert legend(top) == [HOSTILE, "z", "time"]
    assert HOSTILE in drawn_text(figure)
    np.testing.assert_array_equal(top.lines[0].get_xydata(), validated.path.params[HOSTILE].sort_index().reset_index())
    np.testing.assert_array_equal(bottom.lines[0].get_ydata(), validated.deviance.sort_index())
    np.testing.assert_allclose(np.ptp(band(bottom.collections[0], 1.0)), 2 * validated.se[1.0])
    marks = [line.get_xdata()[0] for line in bottom.lines[1:]]
    assert marks == [validated.best_strength, validated.one_se_strength]
    assert top.get_xlim()[0] <= 0
    on_page = [ax.transData.transform([(0.1, 0), (1, 0)])[:, 0] for ax in figure.axes]
    np.testing.assert_allclose(*on_page)
    assert len(plots.path(validated.path).axes) == 1


def test_a_path_of_zeros_has_no_lines(frame):
    figure = plots.path(gj.path(frame[["x", "z", "time"]], frame.y, "gaussian", [100.0, 200.0]))
    assert "Penalty strength" in drawn_text(figure)
    low, high = figure.axes[0].get_xlim()
    assert legend(figure.axes[0]) == [] and 50 < low < 100 and 200 < high < 400


def test_volcano_shows_infinite_estimates_and_zero_p_values():
    columns = {
        "estimate": [2.0, -np.inf, 0.5, -1.0, np.nan],
        "p_value": [0.0, 1e-4, 0.1, 0.01, np.nan],
        "p_adjusted": [0.0, 2e-4, 0.1, 0.06, np.nan],
    }
    figure = plots.volcano(pd.DataFrame(columns, [HOSTILE, "gone", "c", "d", "e"]))
    (ax,) = figure.axes
    np.testing.assert_allclose(points(ax, 0), [[0.5, 1], [-1, 2]])
    np.testing.assert_allclose(points(ax, 1), [[2, 300]])
    assert ax.lines[0].get_marker() == "<"
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[-2.2, 4]])
    assert [text.get_text() for text in ax.texts] == [HOSTILE, "gone"]
    assert "1 of 5 models have no estimate or no test." in drawn_text(figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: plots.diagnostics(fit, "working"), "residuals must be"),
        (lambda fit: plots.diagnostics(fit, component="a"), "component must be"),
        (lambda fit: plots.diagnostics(fit, seed=1), "leave seed out"),
        (lambda fit: plots.coefficients(fit, "w"), "not 'w'"),
        (lambda fit: plots.curve(fit, "w"), r"\('x', 'z'\), not 'w'"),
        (lambda fit: plots.curve(fit, "x", at={"x": 1}), "different predictors"),
        (lambda fit: plots.curve(fit, "x", by="z"), "60 values"),
        (lambda _: plots.family("beta"), "vector eta"),
        (lambda _: plots.family("negative_binomial"), "Bind it"),
        (lambda _: plots.volcano(pd.DataFrame({"p_value": [0.1]})), "single coefficient"),
    ],
)
def test_refusals(linear, call, message):
    with pytest.raises(ValueError, match=message):
        call(linear)


def test_figures_show_in_a_notebook_but_are_not_left_with_pyplot(linear):
    before = pyplot.get_fignums()
    figure = plots.coefficients(linear)
    assert pyplot.get_fignums() == before
    assert pyplot.imread(io.BytesIO(figure._repr_png_())).std() > 0


def test_missing_matplotlib_says_how_to_install_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "glmjax.plots")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        importlib.import_module("glmjax.plots")
