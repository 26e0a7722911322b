"""How a model was fitted, as far as its results depend on that."""

from dataclasses import dataclass

from glmjax.fitting.result import Estimate
from glmjax.inference.clusters import fewest_clusters
from glmjax.inputs.problem import Problem
from glmjax.results.penalty import PenaltyRecord


@dataclass(frozen=True)
class Record:
    """The settings and counts that outlast the rows. A file holds these fields by name.

    Attributes:
        family, link, solver: Their names.
        estimated: The shape parameters that were estimated.
        nobs: The rows used, each counted as often as its frequency.
        n_missing: The rows dropped for a missing value.
        n_clusters: The number of groups of a cluster-robust covariance; with several ways, the fewest.
        moderated_df: For a model of a batch with quasi-likelihood inference, its dispersion's degrees of freedom.
    """

    family: str
    link: str
    solver: str
    cov_type: str
    penalty: PenaltyRecord
    estimated: tuple[str, ...]
    nobs: float
    n_missing: int
    n_clusters: int | None = None
    moderated_df: float | None = None

    @staticmethod
    def of(problem: Problem, estimate: Estimate) -> "Record":
        assert estimate.solver is not None
        groups = problem.source.groups
        return Record(
            family=estimate.likelihood.family.name,
            link=estimate.likelihood.link_name,
            solver=estimate.solver,
            cov_type=problem.cov_type,
            penalty=PenaltyRecord.of(problem.settings.penalty),
            estimated=problem.settings.estimated,
            nobs=problem.data.nobs,
            n_missing=int(problem.data.devices.sum(problem.source.n_missing)),
            n_clusters=None if groups is None else int(fewest_clusters(groups, problem.data.frequency)),
        )

    @property
    def is_robust(self) -> bool:
        """Whether the covariance is a sandwich."""
        return self.cov_type != "nonrobust"

    @property
    def is_moderated(self) -> bool:
        """Whether the covariance, tests and intervals are those of a batch's quasi-likelihood."""
        return self.moderated_df is not None
