"""`FittedModel`: the state of a fit and its figures as plain arrays. `Fit` labels them for the user."""

import contextlib
from functools import cached_property

import numpy as np

from glmjax.designs.matrix import Matrix
from glmjax.exponential.family import Family
from glmjax.exponential.joint import DISPERSION, JointLikelihood
from glmjax.fitting.figures import Figures, aic, bic
from glmjax.fitting.result import Estimate
from glmjax.inference import firth, profile
from glmjax.inference.effect_variances import can_factorise
from glmjax.inference.joint_training import JointTraining
from glmjax.inference.tails import critical_value
from glmjax.inference.training import Training
from glmjax.inputs.arrays import Layout
from glmjax.inputs.parameters import free_coefficients
from glmjax.inputs.problem import Labels, Problem
from glmjax.inputs.sources import DesignLayout
from glmjax.results import variables
from glmjax.results.coefficients import Constant, Shown, constants
from glmjax.results.record import Record
from glmjax.runtime.sizes import MAX_HESSIAN
from glmjax.solver.status import Status

USUAL_ALPHA = 0.05  # a model that `is_profiled` keeps its intervals at this level, and saves them
_COUNT_ROUNDING = 1e-13  # the relative error of a sum of weights


class FittedModel:
    """An estimate with its labels, its record and, unless it was loaded from a file, its training rows.

    Summaries, tests, effects, files and plots all work from this. Costly figures are computed on first use.
    Arrays have the shape of the coefficients, (p,) or (p, k), unless they are said to be flat.
    """

    def __init__(
        self,
        labels: Labels,
        record: Record,
        estimate: Estimate,
        training: Training | None,
        covariance_root: np.ndarray | None = None,
    ) -> None:
        self.labels = labels
        self.record = record
        self.estimate = estimate
        self._training = training
        # Robust or loaded; otherwise formed on first use. A file may hold one although a mean is on its edge.
        self._covariance_root = None if estimate.mean_on_edge else covariance_root
        self._zero_one_variables: list[str] | None = None

    @staticmethod
    def of(problem: Problem, estimate: Estimate) -> "FittedModel":
        training = (JointTraining if isinstance(estimate.likelihood, JointLikelihood) else Training)(problem, estimate)
        record = Record.of(problem, estimate)
        # A robust covariance reads the rows and can be refused, so it does not wait for its first use.
        robust_root = training.robust_root() if record.is_robust else None
        return FittedModel(problem.labels, record, estimate, training, robust_root)

    # The model and its rows

    @property
    def family(self) -> Family:
        return self.estimate.likelihood.family

    @property
    def joint(self) -> JointLikelihood | None:
        """The likelihood, if it is one of several named predictors."""
        likelihood = self.estimate.likelihood
        return likelihood if isinstance(likelihood, JointLikelihood) else None

    @cached_property
    def constants(self) -> dict[str, Constant]:
        """A joint model's shapes and dispersion that have no formula."""
        return constants(self.joint, self.labels.predicted, self.params, self.bse) if self.joint else {}

    @property
    def family_params(self) -> dict[str, float]:
        """The shape parameters that are the same in every row."""
        by_row = self.joint.parameters.by_row if self.joint else ()
        values = self.family.params | {name: each.value for name, each in self.constants.items()}
        return {
            name: float(values[name]) for name in self.family.params if name in self.constants or name not in by_row
        }

    @cached_property
    def family_params_bse(self) -> dict[str, float]:
        """The standard errors of those that were estimated."""
        if self.joint:
            return {name: float(each.se) for name, each in self.constants.items() if name != DISPERSION}
        estimated = self.record.estimated
        # A model of a batch is CONVERGED even with no overdispersion.
        is_inside = self.converged and not any(
            self.family.params[name] in self.family.ranges[name] for name in estimated
        )
        is_plain = not (self.record.penalty.is_applied or self.record.is_moderated)
        if self.has_training and estimated and is_inside and is_plain:
            return self.training.shape_errors(estimated)
        return dict.fromkeys(estimated, np.nan)

    @property
    def layout(self) -> DesignLayout:
        return self.labels.layout

    @property
    def mean_names(self) -> tuple | None:
        """The labels of a vector family's predicted means."""
        if self.joint and self.joint.has_one_mean:
            return None
        return self.family.encoding.mean_names(self.eta_names, self.labels.classes)

    @property
    def eta_names(self) -> tuple | None:
        """The labels of eta's components."""
        if self.joint and self.family.dim:
            return self.family.encoding.component_names(self.family.dim, self.labels.classes)
        return None if self.joint else self.labels.components

    @property
    def converged(self) -> bool:
        return self.estimate.status == Status.CONVERGED

    @property
    def is_shrunk(self) -> bool:
        return self.record.penalty.shrinks

    @property
    def is_firth(self) -> bool:
        return self.record.penalty.is_firth

    @property
    def has_training(self) -> bool:
        return self._training is not None

    @property
    def training(self) -> Training:
        """The training rows, or an error that says why there are none."""
        if self._training is None:
            raise ValueError("A loaded model has no training rows, which this needs. Fit it again to the data.")
        return self._training

    @property
    def zero_one_variables(self) -> list[str] | None:
        """The numeric variables that were 0 or 1 in every training row, or None if that is not known."""
        if self._zero_one_variables is None and self.has_training:
            # Rows that were on disk may have gone, which must not keep a fit from being saved.
            with contextlib.suppress(OSError, ValueError):
                self._zero_one_variables = variables.zero_one_in_training(self.training)
        return self._zero_one_variables

    # Coefficients

    @cached_property
    def free(self) -> np.ndarray:
        """Which coefficients the model has: a component need not use every column."""
        return free_coefficients(self.layout, self.estimate.likelihood, self.labels.predicted)

    @cached_property
    def shown(self) -> Shown:
        labels = self.labels
        if not isinstance(layout := self.layout, Layout) and layout.absorbed:
            slopes = np.array(layout.ordinary_columns[1:], int)
            return Shown(self.free[:, None], slopes, np.arange(1), [layout.names[j] for j in slopes], None)
        return Shown.of(self.estimate.likelihood, self.free, self.layout.names, labels.components, labels.predicted)

    @cached_property
    def figures(self) -> Figures:
        return self.estimate.figures(self.free, self.nobs, self.is_shrunk)

    @property
    def params(self) -> np.ndarray:
        return self.estimate.reported(self.free)

    @cached_property
    def diverges(self) -> np.ndarray:
        """Which coefficients have no finite estimate, because the data are separated."""
        return self.estimate.limits != 0

    @cached_property
    def is_regular(self) -> np.ndarray:
        """Which flat coefficients have an ordinary estimate: they are neither aliased, separated nor absorbed."""
        return (self.estimate.estimable & ~self.diverges).ravel() & ~self.is_absorbed

    @cached_property
    def is_absorbed(self) -> np.ndarray:
        """Which flat coefficients are absorbed effects, or the intercept beside them. They have no standard errors."""
        return np.zeros(self.free.size, bool) if self.estimate.absorbed is None else self.estimate.absorbed

    @property
    def aliased(self) -> list[str]:
        withheld = self.estimate.withheld(self.free)
        return self._columns_where(withheld & ~self.is_absorbed if self.layout.absorbed else withheld)

    @property
    def separated(self) -> list[str]:
        if not self.is_separated:
            return []
        return self._columns_where(self.diverges.reshape(self.shown.free.shape) & self.shown.mask)

    @property
    def is_separated(self) -> bool:
        """Whether coefficients diverge, other than those of a joint model's parameter that is at an edge."""
        return bool(self.diverges.any()) and not (self.joint and self.estimate.shape_at_bound)

    def _columns_where(self, flags: np.ndarray) -> list[str]:
        if not flags.any():
            return []
        names = self.layout.names
        return [names[j] for j in np.flatnonzero(flags.reshape(len(flags), -1).any(1))]

    # Degrees of freedom and the dispersion

    @property
    def nobs(self) -> float:
        return _whole_if_close(self.record.nobs)

    @property
    def rank(self) -> int:
        return int(self.figures.rank)

    @property
    def has_exact_rank(self) -> bool:
        return self.estimate.confounded is None

    @property
    def has_rank(self) -> bool:
        """Whether figures may rest on `rank`. With absorbed effects it may be a close bound, which is stated."""
        return self.has_exact_rank or self.estimate.absorbed is not None

    def require_rank(self, what: str, exact: bool = False) -> None:
        if not (self.has_exact_rank if exact else self.has_rank):
            remedy = "Use Wald tests" if self.has_rank else "Remove the redundant ones among `aliased`"
            raise ValueError(f"{what} needs the rank of the design, and this fit has only a bound on it. {remedy}.")

    @property
    def df_resid(self) -> float:
        return _whole_if_close(float(self.figures.df_resid(self.estimate.likelihood)))

    @property
    def df_test(self) -> float:
        """The degrees of freedom of t, and of F's denominator. Infinite for the normal and chi-square."""
        if self.record.moderated_df is not None:
            return self.record.moderated_df
        if self.record.n_clusters is not None:
            return self.record.n_clusters - 1
        return self.df_resid if self.has_scale else np.inf

    @cached_property
    def pearson_of_rows(self) -> float:
        """Pearson's statistic, summed from the residuals."""
        return self.training.pearson()

    @property
    def pearson_chi2(self) -> float:
        """Pearson's statistic. The solver has computed it already where there is a dispersion to estimate."""
        return self.estimate.pearson if self.has_scale else self.pearson_of_rows

    @property
    def has_scale(self) -> bool:
        return self.estimate.likelihood.has_scale

    @property
    def scale(self) -> float:
        """What multiplies the inverse information, and divides a deviance."""
        return float(self.figures.dispersion(self.estimate.likelihood))

    @property
    def dispersion(self) -> float:
        """`scale`, or a joint model's own estimate. That is NaN if it has a formula."""
        if not (self.joint and self.family.dispersion):
            return self.scale
        return float(self.constants[DISPERSION].value) if DISPERSION in self.constants else np.nan

    # The covariance. A root of a matrix is an R for which R R' is that matrix.

    @property
    def has_standard_errors(self) -> bool:
        return self.estimate.root is not None and not self.is_shrunk and not self.estimate.mean_on_edge

    def unscaled_root(self) -> np.ndarray:
        """A root of the inverse information, or an error that says why the model has none."""
        if self.is_shrunk:
            raise ValueError(
                f"A fit with a penalty ({self.record.penalty.description}) has no standard errors, tests or leverages: "
                "its estimates are shrunk. Refit without it."
            )
        root = self.estimate.root
        if root is None:
            raise ValueError(
                f"Standard errors need a Hessian, which is formed for at most {MAX_HESSIAN:,} coefficients, and "
                f"this model has {self.free.size:,}. Estimates and predictions are available; for tests, "
                "compare nested fits with gj.anova."
            )
        return root

    @property
    def covariance_root(self) -> np.ndarray:
        """A root of the covariance of the flat coefficients, given the shape parameters."""
        if self._covariance_root is None:
            self._covariance_root = self.unscaled_root() * np.sqrt(self.scale)
        return self._covariance_root

    @property
    def joint_root(self) -> np.ndarray:
        """`covariance_root`, with what estimating the shape parameters adds under the canonical link."""
        added = self.estimate.shape_root
        return self.covariance_root if added is None else np.hstack([self.covariance_root, added])

    def covariance(self, cells: np.ndarray) -> np.ndarray:
        """Of some flat coefficients. NaN for those without an ordinary estimate."""
        is_regular = self.is_regular[cells]
        root = np.where(is_regular[:, None], self.joint_root[cells], 0)
        return np.where(np.outer(is_regular, is_regular), root @ root.T, np.nan)

    @property
    def has_leverages(self) -> bool:
        return self.has_standard_errors and self.has_training and not self.joint and can_factorise(self.training.data)

    @property
    def has_bands(self) -> bool:
        """Whether predictions have standard errors."""
        if self.estimate.absorbed is None:
            return self.has_standard_errors
        return self.has_leverages and not self.record.is_robust

    def effect_variances(self, matrix: Matrix) -> np.ndarray | None:
        """What any absorbed effects add to the variances of these rows' linear predictors."""
        if self.estimate.absorbed is None:
            return None
        if self.record.is_robust or not self.has_training:
            raise ValueError(
                "A confidence band needs the absorbed effects' own variances, which a loaded model and a robust "
                "covariance lack. Use predict, or fit again without cov_type."
            )
        variances = self.training.effect_variances(matrix)
        assert variances is not None
        return self.scale * variances

    def standard_errors(self) -> np.ndarray:
        """Of the flat coefficients, or an error that says why the model has none."""
        variances = np.einsum("ij,ij->i", self.covariance_root, self.covariance_root)
        variances[self.is_absorbed] = np.nan
        return self.figures.standard_errors(variances, self.estimate.shape_root, self.free)

    @property
    def bse(self) -> np.ndarray:
        """The standard errors as they are reported: NaN, and no error, if the estimates are shrunk."""
        shape = self.free.shape
        return np.full(shape, np.nan) if self.is_shrunk else self.standard_errors().reshape(shape)

    @property
    def tvalues(self) -> np.ndarray:
        bse = self.bse
        with np.errstate(all="ignore"):
            return self.params / bse

    # The likelihood

    @cached_property
    def deviance(self) -> float:
        return self.training.deviance()

    @cached_property
    def null_deviance(self) -> float:
        return self.training.null_deviance()

    @cached_property
    def llf(self) -> float:
        dispersion = self.figures.likelihood_dispersion(
            self.estimate.likelihood,
            self.estimate.best_dispersion,
            self.record.penalty.is_applied,
            deviance=lambda: self.deviance,
            n_rows=lambda: self.training.data.n_rows,
        )
        return self.training.log_likelihood(float(dispersion))

    @cached_property
    def llnull(self) -> float:
        return self.training.null_log_likelihood()

    @property
    def n_parameters(self) -> float:
        if not self.has_exact_rank:
            return np.nan
        return float(self.figures.n_parameters(self.estimate.likelihood, len(self.record.estimated), self.is_shrunk))

    @property
    def aic(self) -> float:
        return aic(self.llf, self.n_parameters)

    @property
    def bic(self) -> float:
        return float(bic(self.llf, self.n_parameters, self.nobs))

    def pseudo_rsquared(self, kind: str) -> float:
        if kind == "deviance" and self.joint:
            raise ValueError('A model that is fitted jointly has no deviance. Use kind="mcfadden" or "cox_snell".')
        if kind == "deviance":
            return 1 - self.deviance / self.null_deviance if 0 < self.null_deviance < np.inf else np.nan
        if kind not in ("mcfadden", "cox_snell", "nagelkerke"):
            raise ValueError(f'kind must be "deviance", "mcfadden", "cox_snell" or "nagelkerke", not {kind!r}.')
        with np.errstate(all="ignore"):
            llf = np.float64(self.llf)
            llnull = np.float64(self.llnull)
            if kind == "mcfadden":
                return float(1 - llf / llnull)
            cox_snell = -np.expm1(2 * (llnull - llf) / self.nobs)
            greatest_cox_snell = -np.expm1(2 * llnull / self.nobs)
            return float(cox_snell if kind == "cox_snell" else cox_snell / greatest_cox_snell)

    # Firth's penalised likelihood

    @property
    def could_be_profiled(self) -> bool:
        """Whether nothing but its cost stands in the way of `is_profiled`."""
        return self.is_firth and self.has_training and self.converged and not self.record.is_robust

    @cached_property
    def is_profiled(self) -> bool:
        """Whether p-values and intervals come by default from refits: of the penalised likelihood, as in logistf."""
        return self.could_be_profiled and firth.is_affordable(self.training.data)

    @cached_property
    def profile_ratios(self) -> np.ndarray:
        """Each coefficient's penalised likelihood-ratio statistic."""
        columns = [[j] for j in range(self.free.size)]
        return np.array([statistic for statistic, _ in firth.tests(self.training, self.scale, columns)])

    def profile_limits(self, alpha: float) -> np.ndarray:
        """The (p, 2) values at which `profile_ratios` would be just significant."""
        return self._usual_limits.copy() if alpha == USUAL_ALPHA else self._profile(alpha)

    @cached_property
    def _usual_limits(self) -> np.ndarray:
        return self._profile(USUAL_ALPHA)

    def _profile(self, alpha: float) -> np.ndarray:
        critical = critical_value(alpha, self.df_test)
        if not self.has_training:
            raise ValueError(
                "A loaded model has no training rows, which this profile interval needs. Fit it again to the data, "
                'or use conf_int(alpha, method="wald").'
            )
        return profile.penalised_intervals(self.training, critical, self.scale)


class LoadedModel(FittedModel):
    """A model from a file. It has no rows, so it is given the figures that would need them.

    `profile` has the (p, 3) `profile_ratios` and limits at `USUAL_ALPHA`, if the model `is_profiled`.
    """

    def __init__(
        self,
        labels: Labels,
        record: Record,
        estimate: Estimate,
        covariance_root: np.ndarray | None,
        *,
        deviance: float,
        null_deviance: float,
        llf: float,
        llnull: float,
        pearson_of_rows: float,
        zero_one_variables: list[str] | None,
        family_params_bse: dict[str, float] | None,
        profile: np.ndarray | None,
    ) -> None:
        super().__init__(labels, record, estimate, None, covariance_root)
        self.deviance = deviance
        self.null_deviance = null_deviance
        self.llf = llf
        self.llnull = llnull
        self.pearson_of_rows = pearson_of_rows
        self._zero_one_variables = zero_one_variables
        if family_params_bse is not None:
            self.family_params_bse = family_params_bse
        if profile is not None:
            self.is_profiled = True
            self.profile_ratios = profile[:, 0]
            self._usual_limits = profile[:, 1:]


def _whole_if_close(count: float) -> float:
    """An integer, if `count` is one but for the rounding of a sum of weights."""
    return round(count) if abs(count - round(count)) <= _COUNT_ROUNDING * abs(count) else count
