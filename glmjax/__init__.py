"""Generalized linear models on JAX, with a family written only as its log-partition A(eta)."""

from glmjax import datasets, families
from glmjax.api import fit, glm
from glmjax.core import stable
from glmjax.core.family import Family, family
from glmjax.core.link import Link
from glmjax.core.status import Status
from glmjax.penalties import ElasticNet, Firth
from glmjax.pure import solve
from glmjax.results.fit import Fit
from glmjax.results.hypotheses import anova
from glmjax.results.messages import FitWarning
from glmjax.results.storage import load

__version__ = "0.1.0"

__all__ = [
    "ElasticNet",
    "Family",
    "Firth",
    "Fit",
    "FitWarning",
    "Link",
    "Status",
    "anova",
    "datasets",
    "families",
    "family",
    "fit",
    "glm",
    "load",
    "solve",
    "stable",
]
