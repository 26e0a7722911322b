"""The options of a fit: their defaults, and the combinations that cannot work."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np
from jax.sharding import Mesh
from numpy.typing import DTypeLike

from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import LINKS, Link
from glmjax.fitting.data import MAX_HESSIAN, Settings, default_method
from glmjax.penalties import Penalty
from glmjax.penalties.base import NamedColumns
from glmjax.runtime.forks import refuse_forked
from glmjax.runtime.messages import listing
from glmjax.solver.methods import Method, ProximalNewton
from glmjax.solver.objective import Term
from glmjax.solver.optax_method import Optax, lbfgs
from glmjax.tables.row_values import PerRow

if TYPE_CHECKING:
    import optax

Solver: TypeAlias = "Literal['newton', 'lbfgs'] | optax.GradientTransformation"
CovType: TypeAlias = Literal["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"]

COV_TYPES = get_args(CovType)
PER_ROW = ("offset", "exposure", "weights", "freq_weights", "trials", "groups")
_DEFAULT_TOL: dict[Any, float] = {np.float64: 1e-8, np.float32: 1e-3}
_MOST_ITERATIONS = 2**30  # the count is a 32-bit integer
_POSITIONAL = ("formula", "X", "y", "Y", "family", "unknown")
# What R, glmnet, statsmodels and scikit-learn call an option. The nearest spelling is often another of ours.
_OTHER_NAMES = {
    "weights": "var_weights prior_weights sample_weight w",
    "freq_weights": "fweights frequency",
    "trials": "size n",
    "groups": "cluster cov_kwds",
    "cov_type": "vcov robust",
    "solver": "method optimizer",
    "start_params": "start init",
    "tol": "epsilon thresh atol",
    "folds": "nfolds foldid cv",
    "seed": "random_state",
    "l1_ratio": "alpha L1_wt",
    "strengths": "alpha alphas n_alphas lambda lambda_ lambdas nlambda",
    "factors": "penalty_factor",
}


@dataclass(frozen=True)
class Options:
    """The keyword options that the fitting functions have in common. `glm` explains each."""

    link: str | Link | None = None
    offset: PerRow | None = None
    exposure: PerRow | None = None
    weights: PerRow | None = None
    freq_weights: PerRow | None = None
    trials: PerRow | None = None
    solver: Solver = "newton"
    penalty: Penalty | None = None
    cov_type: CovType = "nonrobust"
    groups: PerRow | None = None
    start_params: Any = None
    max_iter: int | None = None
    tol: float | None = None
    dtype: DTypeLike | None = None
    mesh: Mesh | None = None
    progress: bool | None = None

    @classmethod
    def of(cls, caller: str, arguments: Mapping[str, Any], unknown: Mapping[str, Any]) -> "Options":
        """The options among the `arguments` of a public function. `unknown` has the keywords that it does not name."""
        refuse_forked()
        names = [field.name for field in fields(cls)]
        taken = [name for name in arguments if name not in _POSITIONAL]
        for name, value in unknown.items():
            if name not in names:
                near = [ours for ours in taken if name in _OTHER_NAMES.get(ours, "").split()]
                near = near or difflib.get_close_matches(name, taken, 1)
                hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"It takes {', '.join(taken)}."
                raise TypeError(f"{caller} has no option {name!r}. {hint}")
            if value is not None:
                raise ValueError(f"{caller} does not take the option {name}. It takes {', '.join(taken)}.")
        return cls(**{name: arguments[name] for name in names if arguments.get(name) is not None})

    def __post_init__(self) -> None:
        if self.cov_type not in COV_TYPES:
            raise ValueError(f"Unknown cov_type {self.cov_type!r}. Use one of {', '.join(COV_TYPES)}.")
        if (self.cov_type == "cluster") != (self.groups is not None):
            raise ValueError('cov_type="cluster" and groups go together: give both, or neither.')
        if not isinstance(self.penalty, Penalty | None):
            raise ValueError(f"penalty must be one such as gj.ElasticNet(...) or gj.Firth(), not {self.penalty!r}.")
        if self.penalty is not None and self.penalty.shrinks and self.cov_type != "nonrobust":
            raise ValueError("A fit with a shrinking penalty has no standard errors, so leave cov_type out.")
        if not isinstance(self.mesh, Mesh | None):
            raise ValueError(f"mesh must be a jax.sharding.Mesh, not {type(self.mesh).__name__}.")
        if not isinstance(self.progress, bool | None):
            raise ValueError(f"progress must be True, False or None, not {self.progress!r}.")

    @property
    def per_row(self) -> dict[str, Any]:
        """Those that were given of the options with a value for each row, by name."""
        return {name: getattr(self, name) for name in PER_ROW if getattr(self, name) is not None}

    @property
    def precision(self) -> type:
        try:
            number = np.dtype(np.float64 if self.dtype is None else self.dtype).type
        except TypeError:
            number = None
        if number not in _DEFAULT_TOL:
            raise ValueError(f"dtype must be float64 or float32, not {self.dtype!r}.")
        assert number is not None
        return number

    def settings(
        self, likelihood: Likelihood, columns: NamedColumns, size: int, estimated: tuple[str, ...] = ()
    ) -> Settings:
        """The solver's settings, for a model with `size` coefficients."""
        penalty = None if self.penalty is None or self.penalty.is_zero else self.penalty
        if isinstance(likelihood, JointLikelihood):
            self._check_joint(likelihood, size)
        if penalty is not None:
            penalty.check(likelihood, size, estimated)
        unit_term = Term() if penalty is None else penalty.unit_term(columns)
        method = _method(self.solver, size, unit_term)
        dtype = self.precision

        tol = _DEFAULT_TOL[dtype] if self.tol is None else self.tol
        if not (isinstance(tol, Real) and 0 < float(tol) < np.inf):
            raise ValueError(f"tol is a distance in standard errors and must be positive, not {tol!r}.")
        max_iter = self.max_iter
        if max_iter is None:
            max_iter = max(method.default_max_iter, 0 if penalty is None else penalty.fewest_iterations)
        if not (isinstance(max_iter, Integral) and int(max_iter) > 0):
            raise ValueError(f"max_iter must be a positive integer, not {max_iter!r}.")
        max_iter = min(int(max_iter), _MOST_ITERATIONS)
        return Settings(method, float(tol), max_iter, dtype, penalty, unit_term, estimated, self.progress)

    def _check_joint(self, likelihood: JointLikelihood, size: int) -> None:
        subject = (
            f"A model of family {likelihood.family.name} with the parameters {listing(likelihood.parameters.names)}"
        )
        if self.penalty is not None:
            raise ValueError(f"{subject} is fitted by plain maximum likelihood, and takes no penalty.")
        if self.cov_type in ("HC2", "HC3"):
            raise ValueError(f'{subject} has no leverages, which {self.cov_type} needs. Use "HC0", "HC1" or "cluster".')
        if size > MAX_HESSIAN:
            raise ValueError(
                f"{subject} needs a Hessian, so its columns times its parameters may be at most {MAX_HESSIAN:,}, "
                f"not {size:,}. Use fewer columns."
            )


def _method(solver: Any, size: int, term: Term) -> Method:
    name = solver if isinstance(solver, str) else None
    if name == "newton":
        return default_method(size) if term.is_smooth else ProximalNewton()
    is_optimizer = callable(getattr(solver, "init", None)) and callable(getattr(solver, "update", None))
    if name != "lbfgs" and not is_optimizer:
        raise ValueError(f'solver must be "newton", "lbfgs" or an optimizer like optax.adam(0.1), not {solver!r}.')
    if not term.is_smooth:
        raise ValueError('optax cannot set coefficients to zero. Use solver="newton" with this penalty.')
    return Optax(solver) if is_optimizer else lbfgs()


def check_exposure(likelihood: Likelihood, rows: Collection[str]) -> None:
    """An exposure multiplies the mean under a log link, and the hazard under cloglog."""
    if "exposure" in rows and not (likelihood.multiplicative or likelihood.link == LINKS["cloglog"]):
        remedy = 'To add it all the same, pass offset=np.log(exposure). With link="log" it does, in another model'
        if isinstance(likelihood, JointLikelihood):
            remedy = f"To add it to the predictor {likelihood.parameters.names[0]}, pass offset=np.log(exposure)"
        elif likelihood.is_vector:
            remedy = "Pass an offset for each component"
        raise ValueError(
            "exposure adds its log to the linear predictor, which does not multiply the mean under the "
            f"{likelihood.link_name} link of family {likelihood.family.name}. {remedy}."
        )
