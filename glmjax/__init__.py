"""Generalized linear models on JAX, with a family written only as its log-partition A(eta)."""

from glmjax import datasets, families
from glmjax.batch.fits import Fits
from glmjax.batch.many import fit_many
from glmjax.core import stable
from glmjax.core.family import Family, family
from glmjax.core.link import Link
from glmjax.core.safety import FamilyError
from glmjax.core.status import Status
from glmjax.penalties import ElasticNet, Firth
from glmjax.pure import solve
from glmjax.regularisation import CrossValidation, Path, cross_validate, path
from glmjax.results.fit import Fit
from glmjax.results.hypotheses import anova
from glmjax.results.messages import FitWarning
from glmjax.results.storage import load
from glmjax.single import fit, glm

__version__ = "0.1.0"

__all__ = [
    "CrossValidation",
    "ElasticNet",
    "Family",
    "FamilyError",
    "Firth",
    "Fit",
    "FitWarning",
    "Fits",
    "Link",
    "Path",
    "Status",
    "anova",
    "cross_validate",
    "datasets",
    "families",
    "family",
    "fit",
    "fit_many",
    "glm",
    "load",
    "path",
    "solve",
    "stable",
]
