"""scikit-learn estimators. They need the `sklearn` extra."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from glmjax import families
from glmjax.api.single import estimate_problem
from glmjax.exponential.encoding import Classes
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import Link
from glmjax.fitting.centring import column_scales
from glmjax.fitting.errors import UnpenalisedSeparation
from glmjax.fitting.penalised import PenalisedPath
from glmjax.fitting.result import Estimate
from glmjax.fitting.ties import lasso_ties, shortest
from glmjax.inference import prediction, rows
from glmjax.inputs.arrays import Layout
from glmjax.inputs.options import Options
from glmjax.inputs.parameters import Request
from glmjax.inputs.problem import Problem, make_problem
from glmjax.inputs.sources import from_arrays
from glmjax.penalties import ElasticNet, Penalty, Shrinkage
from glmjax.penalties.base import ShrinkageTerm
from glmjax.results.model import FittedModel
from glmjax.results.troubles import troubles
from glmjax.runtime.messages import FitWarning, listing
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.status import Status

if TYPE_CHECKING:
    import optax

_ARRAYS: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64}
_FAINT = 1e-8  # the strength of the ridge that keeps separated estimates finite
_FAINT_TOL = 1e-12  # the objective is nearly flat under it


def _faint_ridge(problem: Problem) -> Estimate:
    """Finite estimates for separated data. Between two groups, the boundary is near the one of widest margin."""
    ridge = ElasticNet(_FAINT, 0, standardize=True)
    term = ridge.unit_term(problem.labels.layout)
    settings = replace(problem.settings, penalty=ridge, unit_term=term, tol=_FAINT_TOL)
    try:
        path = PenalisedPath(problem.data, problem.likelihood, settings)
    except UnpenalisedSeparation:  # a class has no rows, so the intercept runs off too
        settings = replace(settings, unit_term=replace(term, factors=np.ones_like(term.factors)))
        path = PenalisedPath(problem.data, problem.likelihood, settings)
    return path.fit(_FAINT)


def _untied_params(problem: Problem, estimate: Estimate, is_dependent: bool) -> np.ndarray:
    """Coefficients that do not depend on the order of the columns. `is_dependent` if the fit found some aliased."""
    data = problem.data
    term = problem.settings.term
    movable = data.free
    if isinstance(term, ShrinkageTerm):
        l1 = term.strength * term.factors
        if isinstance(problem.settings.penalty, ElasticNet) and term.sparse_share == 1:
            scales = column_scales(data) if term.standardize else 1
            slopes = rows.influence(estimate.likelihood, data.t, estimate.predictor).slope
            return shortest(data, estimate.params, *lasso_ties(data, estimate.params, slopes, l1 * scales))
        movable = (data.free.T & (l1 == 0)).T  # the penalty has settled the others
    if not is_dependent:
        return estimate.params
    any_sign = np.zeros(data.free.shape)
    return shortest(data, estimate.params, movable, any_sign)


class _GLM(BaseEstimator):
    def __init__(
        self,
        family: Family | str | None = None,
        *,
        link: Link | str | None = None,
        penalty: Penalty | None = None,
        fit_intercept: bool = True,
        solver: "str | optax.GradientTransformation" = "newton",
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> None:
        self.family = family
        self.link = link
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; if `deep`, with the penalty's, as `penalty__strength` and so on."""
        params = super().get_params(deep)
        if deep and isinstance(self.penalty, Shrinkage):
            params |= {f"penalty__{name}": value for name, value in vars(self.penalty).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Penalties are immutable, so `penalty__strength` and the like put a new one in place."""
        if foreign := [key for key in params if "__" in key and not key.startswith("penalty__")]:
            name = foreign[0].partition("__")[0]
            raise ValueError(f"Invalid parameter {foreign[0]!r}. Only the penalty's are nested: set {name} itself.")
        changes = {key: params.pop(key) for key in list(params) if "__" in key}
        super().set_params(**params)
        if not changes:
            return self
        if not isinstance(self.penalty, Shrinkage):
            raise ValueError(f"Only a shrinking penalty has a {next(iter(changes))}. Pass penalty=gj.ElasticNet(1.0).")
        nested = {f"penalty__{name}": name for name in vars(self.penalty)}
        if unknown := [key for key in changes if key not in nested]:
            raise ValueError(f"Invalid parameter {unknown[0]!r}. The nested parameters are {', '.join(nested)}.")
        self.penalty = replace(self.penalty, **{nested[key]: value for key, value in changes.items()})  # type: ignore[type-var]
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _problem(self, X: ArrayLike, y: ArrayLike, family: Family, sample_weight: ArrayLike | None) -> Problem:
        if sample_weight is not None:
            if not isinstance(sample_weight, int | float | np.number):
                sample_weight = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if not np.any(sample_weight):
                raise ValueError("Every sample_weight is zero, so there is nothing to fit.")
        names = ("link", "penalty", "solver", "max_iter", "tol")
        settings = {name: getattr(self, name) for name in names}
        options = Options.of("The estimator", settings | {"weights": sample_weight}, unknown={})
        request = Request.of(family, options.link)
        if request.is_joint:
            raise ValueError(
                f"The estimators have one coef_, and so one parameter, unlike {family!r} here. Use gj.fit."
            )
        source = from_arrays(X, y, self.fit_intercept, options.per_row)
        if hasattr(self, "feature_names_in_"):  # for a penalty's factors, and for warnings
            assert isinstance(source.layout, Layout)
            source = replace(source, layout=replace(source.layout, parts=(tuple(self.feature_names_in_),)))
        return make_problem(source, request, options)

    def _fit(self, X: ArrayLike, y: ArrayLike, family: Family, sample_weight: ArrayLike | None) -> Self:
        problem = self._problem(X, y, family, sample_weight)
        estimate = estimate_problem(problem)
        model = FittedModel.of(problem, estimate)
        self.status_ = estimate.status
        # Pipelines need numbers, so here nothing is NaN or infinite.
        messages = troubles(model, with_aliasing=False)
        if model.aliased:
            messages.append(
                f"The columns {listing(model.aliased)} are combinations of others, so the data do not determine coef_. "
                "This estimator shares the effect among collinear columns, as a vanishing ridge would."
            )
        if estimate.separation is not None:
            estimate = _faint_ridge(problem)
            messages.append(f"To keep coef_ finite, this estimator used a ridge of strength {_FAINT:g}.")
        if messages:
            category = ConvergenceWarning if self.status_ == Status.MAX_ITER else FitWarning
            warnings.warn(" ".join(messages), category, stacklevel=3)

        params = _untied_params(problem, estimate, bool(model.aliased))
        self.coef_ = params[int(self.fit_intercept) :].T
        self.intercept_ = params[0] if self.fit_intercept else np.zeros(params.shape[1:])[()]
        self.family_params_ = {name: float(value) for name, value in estimate.likelihood.family.params.items()}
        self.n_iter_ = max(estimate.n_iter, 1)
        self._likelihood: Likelihood = estimate.likelihood
        self._labels = problem.labels
        return self

    def _linear(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **_ARRAYS) @ self.coef_.T + self.intercept_


class GLMRegressor(RegressorMixin, _GLM):
    """A GLM that predicts the mean of T(y).

    Args:
        family: A `Family`, or the name of one in `glmjax.families`. The default is the Gaussian.
        link: A `Link` or its name. The default is the family's own.
        penalty: An `ElasticNet`, `GroupLasso` or `Firth`. A search can vary `penalty__strength` and the like.
        fit_intercept: Whether to add an intercept, which is not penalised.
        solver: "newton", "lbfgs" or an optax optimizer.
        max_iter, tol: When the solver stops, as in `glmjax.fit`.

    Attributes:
        coef_, intercept_: Always finite. A vector family has a row of `coef_` for each component.
        family_params_, status_, n_iter_: As in `Fit`.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            family = Request.of(self.family or "gaussian", None).bound({})
            domain = None if family.is_vector else family.prepared().domain
        except ValueError:  # `fit` will say what is wrong with it
            return tags
        tags.target_tags.positive_only = domain is not None and bool(domain.mean_lower >= 0)
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and return this estimator.

        Args:
            X: The (n, p) design, dense or sparse, without a column of ones.
            y: The (n,) responses, or (n, k) for a vector family.
            sample_weight: Each row's prior weight: `weights` in `glmjax.fit`.
        """
        family = families.resolve(self.family or "gaussian")
        X, y = validate_data(self, X, y, y_numeric=True, multi_output=family.is_vector, **_ARRAYS)
        return self._fit(X, y, family, sample_weight)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The mean of each row of the design `X`: (n,), or (n, k) for a vector family."""
        linear = self._linear(X)
        return prediction.means(self._likelihood, self._labels.classes, linear)


class GLMClassifier(ClassifierMixin, _GLM):
    """A GLM for class labels: by default Bernoulli for two classes, and multinomial for more.

    Args:
        family: A `Family`, or the name of one in `glmjax.families`. It must model classes, or a mean from 0 to 1.
        link: A `Link` or its name. The default is the family's own.
        penalty: An `ElasticNet`, `GroupLasso` or `Firth`. A search can vary `penalty__strength` and the like.
        fit_intercept: Whether to add an intercept, which is not penalised.
        solver: "newton", "lbfgs" or an optax optimizer.
        max_iter, tol: When the solver stops, as in `glmjax.fit`.

    Attributes:
        classes_: The sorted labels.
        coef_, intercept_: Always finite. One row for two classes; otherwise one a class, zero for the baseline.
        family_params_, status_, n_iter_: As in `Fit`.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and return this estimator.

        Args:
            X: The (n, p) design, dense or sparse, without a column of ones.
            y: The (n,) class labels.
            sample_weight: Each row's prior weight: `weights` in `glmjax.fit`.
        """
        X, y = validate_data(self, X, y, **_ARRAYS)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"A classifier needs two or more classes, but y has one class, {self.classes_[0]!r}.")
        family = families.resolve(self.family or ("bernoulli" if len(self.classes_) == 2 else "multinomial"))
        if isinstance(family.encoding, Classes):
            self._fit_indicators(X, codes, family, sample_weight)
        else:
            self._fit_second_class(X, codes, family, sample_weight)
        return self

    def _fit_second_class(
        self, X: ArrayLike, codes: np.ndarray, family: Family, sample_weight: ArrayLike | None
    ) -> None:
        """With a scalar family, whose mean is the probability of the second of two classes."""
        domain = Request.of(family, None).bound({}).prepared().domain
        is_probability = domain is not None and np.allclose([domain.mean_lower, domain.mean_upper], [0, 1])
        if len(self.classes_) > 2 or not is_probability:
            raise ValueError(f"Family {family.name} cannot model {len(self.classes_)} classes. Leave family out.")
        self._fit(X, codes.astype(float), family, sample_weight)
        self.coef_ = self.coef_[None]
        self.intercept_ = np.array([self.intercept_])

    def _fit_indicators(self, X: ArrayLike, codes: np.ndarray, family: Family, sample_weight: ArrayLike | None) -> None:
        """With a family of classes, which is given an indicator of each."""
        labels = self.classes_.tolist()
        baseline = family.by_position(labels).baseline
        self._fit(X, np.eye(len(labels))[codes], family(baseline=baseline), sample_weight)
        self.coef_ = np.insert(self.coef_, baseline, 0, axis=0)
        self.intercept_ = np.insert(self.intercept_, baseline, 0)
        if len(labels) == 2:
            self.coef_ = np.diff(self.coef_, axis=0)
            self.intercept_ = np.diff(self.intercept_)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The linear predictors of the design `X`. For two classes, shifted so that a positive one means the second."""
        linear = self._linear(X)
        if self._likelihood.family.is_vector:
            return linear[:, 0] if len(self.classes_) == 2 else linear
        even, likely = rowwise(Likelihood.predictor, self._likelihood, np.array([0.5, 0.75]))
        return (linear[:, 0] - even) * np.sign(likely - even)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`, in a row for each of the design `X`."""
        linear = self._linear(X)
        family = self._likelihood.family
        if not family.is_vector:
            second = prediction.means(self._likelihood, self._labels.classes, linear[:, 0])
            return np.column_stack([1 - second, second])
        by_class = np.column_stack([0 * linear, linear]) if len(self.classes_) == 2 else linear
        eta = np.delete(by_class - by_class[:, [family.baseline]], family.baseline, axis=1)
        return prediction.means(self._likelihood, self._labels.classes, eta)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class of each row of the design `X`."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]
