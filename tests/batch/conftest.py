"""Small batches of 40 rows, 3 coefficients and up to 16 models, which share their compiled programs."""

import warnings

import numpy as np
import pytest

import glmjax as gj


@pytest.fixture
def X():
    values = np.random.default_rng(0).normal(size=(40, 2))
    values[:, 1] = np.arange(40) % 2
    return values


@pytest.fixture
def counts(X):
    return 1.0 * np.random.default_rng(1).poisson(np.exp(1.5 + 0.3 * X[:, :1]), size=(40, 6))


@pytest.fixture
def overdispersed(X):
    rng = np.random.default_rng(2)
    return 1.0 * rng.poisson(np.exp(2 + 0.3 * X[:, :1]) * rng.gamma(2, 0.5, size=(40, 6)))


@pytest.fixture
def quietly():
    """Calls a function without its FitWarning."""

    def call(function, *args, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gj.FitWarning)
            return function(*args, **options)

    return call


@pytest.fixture
def same_as_single(quietly):
    """Fits a batch and each of its models alone, and compares them. Options of two axes have a column a model."""

    def compare(X, Y, family, *, deviance=False, wald=True, many=(), **options):
        fits = quietly(gj.fit_many, X, Y, family, **options, **dict(many))
        for j in range(len(fits)):
            own = {name: value[:, j] if np.ndim(value) > 1 else value for name, value in options.items()}
            design, y = X[j] if np.ndim(X) == 3 else X, Y if Y.ndim == 1 else Y[:, j]
            if fits.status[j] == gj.Status.INVALID:
                with pytest.raises(ValueError):
                    gj.fit(design, y, family, **own)
                assert np.isnan(fits.params[j]).all() and np.isnan(fits.bse[j]).all()
                continue
            fit = quietly(gj.fit, design, y, family, **own)
            assert (fits.status[j], fits.nobs[j]) == (fit.status, fit.nobs), j
            np.testing.assert_allclose(fits.params[j], fit.params, rtol=1e-7, atol=1e-7)
            if wald and not isinstance(options.get("penalty"), gj.ElasticNet):
                np.testing.assert_allclose(fits.bse[j], fit.bse, rtol=1e-5)
                np.testing.assert_allclose(fits.pvalues[j], fit.pvalues, atol=1e-5)
            if deviance:
                np.testing.assert_allclose(fits.deviance[j], fit.deviance, atol=1e-6)
        return fits

    return compare
