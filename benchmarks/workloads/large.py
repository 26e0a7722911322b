"""One large model: dense, with factors, softmax, sparse, and a lasso path."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.spec import LADDER, Answer, Call, Data, Engine, Workload, memory, options, speedup


def estimates(fit: Any) -> Answer:
    """The coefficients and standard errors of a glmjax fit, which must have converged."""
    if not np.all(np.asarray(fit.converged)):
        raise RuntimeError(f"The fit did not converge: {fit.status}")
    return {"params": np.asarray(fit.params), "bse": np.asarray(fit.bse)}


def glmjax_fit(d: Data, family: Any = "poisson", response: str = "y") -> Call:
    import glmjax as gj

    return lambda tol: estimates(gj.fit(d["X"], d[response], family, **options(tol)))


def glmjax_factors(d: Data) -> Call:
    import glmjax as gj

    formula = "y ~ " + " + ".join(d["frame"].columns.drop("y"))
    return lambda tol: estimates(gj.glm(formula, d["frame"], "poisson", **options(tol)))


def glmjax_path(d: Data) -> Call:
    import glmjax as gj

    return lambda tol: {"params": gj.path(d["X"], d["y"], "bernoulli", strengths=d["strengths"], **options(tol)).params}


def glum_fit(d: Data, solver: str = "irls-ls", bse: bool = True) -> Call:
    from glum import GeneralizedLinearRegressor

    X, y = d["X"], d["y"]

    def call(tol: float | None) -> Answer:
        model = GeneralizedLinearRegressor(
            family="poisson", alpha=0, solver=solver, gradient_tol=tol, drop_first=True, max_iter=1000
        ).fit(X, y)
        params = np.r_[model.intercept_, model.coef_]
        if not bse:
            return {"params": params}
        errors = model.std_errors(X, y, dispersion=1.0, robust=False, expected_information=True)
        # glum multiplies its covariance by n / (n - p).
        return {"params": params, "bse": errors * np.sqrt(1 - len(params) / len(y))}

    return call


def glum_factors(d: Data) -> Call:
    return glum_fit({"X": d["frame"].drop(columns="y"), "y": d["frame"]["y"].to_numpy()})


def sklearn_poisson(d: Data, solver: str = "lbfgs") -> Call:
    from sklearn.linear_model import PoissonRegressor

    def call(tol: float | None) -> Answer:
        model = PoissonRegressor(alpha=0, solver=solver, tol=tol, max_iter=1000).fit(d["X"], d["y"])
        return {"params": np.r_[model.intercept_, model.coef_]}

    return call


def sklearn_softmax(d: Data, solver: str) -> Call:
    from sklearn.linear_model import LogisticRegression

    def call(tol: float | None) -> Answer:
        model = LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=1000).fit(d["X"], d["y"])
        params = np.vstack([model.intercept_, model.coef_.T])
        return {"params": params[:, 1:] - params[:, :1]}  # against the first class

    return call


def rustystats_fit(d: Data) -> Call:
    import polars
    import rustystats

    frame = polars.from_numpy(d["X"])
    terms = {name: {"type": "linear"} for name in frame.columns}
    frame = frame.with_columns(y=d["y"])

    def call(tol: float | None) -> Answer:
        assert tol is not None
        model = rustystats.glm_dict("y", terms, frame, family="poisson").fit(tol=tol)
        return {"params": model.params, "bse": model.bse()}

    return call


def numpy_floor(d: Data) -> Call:
    """The least that a second-order fit must do: one Hessian and a few passes over the rows."""
    X, b = d["X"], np.ones(d["X"].shape[1])

    def call(tol: float | None) -> Answer:
        X.T @ X, X @ b, X @ b, X @ b
        return {}

    return call


def by_columns(d: Data, fit: Callable[[Data], Call]) -> Call:
    """glum and scikit-learn fit a dense Poisson model faster from a column-major X."""
    return fit(d | {"X": np.asfortranarray(d["X"])})


def one_blas_thread(d: Data, setup: Callable[[Data], Call]) -> Call:
    from threadpoolctl import threadpool_limits

    call = setup(d)
    threadpool_limits(1, "blas")  # after the setup's imports, which load the libraries to limit
    return call


def peers(name: str, setup: Callable[..., Call], **settings: Any) -> tuple[Engine, Engine]:
    """glum or scikit-learn as installed and with one BLAS thread, since their thread pools can compete."""
    package, setup = name.split()[0], partial(setup, **settings)
    return (
        Engine(name, setup, package, "peer", LADDER),
        Engine(f"{name}, one BLAS thread", partial(one_blas_thread, setup=setup), package, "peer", LADDER),
    )


WORKLOADS = (
    Workload(
        "tall",
        "Poisson, 1,000,000 x 50, correlated columns",
        data.tall,
        (
            Engine("glmjax", glmjax_fit),
            *peers("glum", by_columns, fit=glum_fit),
            *peers(
                "scikit-learn newton-cholesky",
                by_columns,
                fit=partial(sklearn_poisson, solver="newton-cholesky"),
            ),
            *peers("scikit-learn lbfgs", by_columns, fit=sklearn_poisson),
            Engine("rustystats", rustystats_fit, "rustystats", "peer", LADDER),
            Engine("floor: X.T @ X and three X @ b", numpy_floor, "numpy", "aside"),
        ),
        (speedup(2.5), memory(600)),
        label="One model on a million rows",
    ),
    Workload(
        "factors",
        "Poisson, 1,000,000 rows, factors of 10, 20, 50, 120 and 300 levels and five numbers",
        data.factors,
        (Engine("glmjax", glmjax_factors), *peers("glum", glum_factors)),
        (speedup(2), memory(600)),
        label="A million rows with 500 factor levels",
    ),
    Workload(
        "softmax",
        "Multinomial, 100,000 x 50, ten classes",
        data.softmax,
        (
            Engine("glmjax", partial(glmjax_fit, family="multinomial")),
            *peers("scikit-learn lbfgs", sklearn_softmax, solver="lbfgs"),
            *peers("scikit-learn newton-cg", sklearn_softmax, solver="newton-cg"),
        ),
        (speedup(2.5),),
        label="Ten classes on 100,000 rows",
        accuracy=1e-5,  # scikit-learn's lbfgs also stops when the loss no longer falls, whatever its tol
    ),
    Workload(
        "sparse",
        "Poisson, 1,000,000 x 2,000 with 20 entries a row",
        data.sparse_counts,
        (
            Engine("glmjax", glmjax_fit),
            *peers("glum lbfgs", glum_fit, solver="lbfgs", bse=False),
            *peers("scikit-learn lbfgs", sklearn_poisson),
        ),
        (speedup(1),),
        label="A million sparse rows of 2,000 columns",
    ),
    Workload(
        "path",
        "Logistic lasso, 10,000 x 500, 50 strengths down to 1%, not standardised",
        data.lasso,
        (
            Engine("glmjax", glmjax_path),
            Engine("glmnet", "lasso_path", "glmnet", "peer", LADDER),
            Engine("glmnet at its default thresh", "lasso_path", "glmnet", "aside", (1e-7,)),
        ),
        (speedup(1),),
        label="A lasso path on 500 columns",
        accuracy=1e-5,
        reference_tolerance=1e-9,
    ),
)
