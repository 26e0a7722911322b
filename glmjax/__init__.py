"""Generalized linear models on JAX, with a family written only as its log-partition A(eta)."""

import importlib
from typing import TYPE_CHECKING, Any

from glmjax import datasets, families
from glmjax.api.single import fit, glm
from glmjax.exponential import stable
from glmjax.exponential.errors import FamilyError
from glmjax.exponential.family import Family, family
from glmjax.exponential.link import Link
from glmjax.penalties import ElasticNet, Firth
from glmjax.penalties.group_lasso import GroupLasso
from glmjax.results.anova import anova
from glmjax.results.fit import Fit
from glmjax.runtime.messages import FitWarning
from glmjax.solver.status import Status

if TYPE_CHECKING:
    from glmjax.api.many import fit_many
    from glmjax.api.paths import Path, Paths, path
    from glmjax.api.scan import scan
    from glmjax.api.size_factors import size_factors
    from glmjax.api.solve import solve
    from glmjax.api.validation import CrossValidation, CrossValidations, cross_validate
    from glmjax.results.fits import Fits
    from glmjax.results.storage.loading import load

__version__ = "0.2.0"

__all__ = [
    "CrossValidation",
    "CrossValidations",
    "ElasticNet",
    "Family",
    "FamilyError",
    "Firth",
    "Fit",
    "FitWarning",
    "Fits",
    "GroupLasso",
    "Link",
    "Path",
    "Paths",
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
    "scan",
    "size_factors",
    "solve",
    "stable",
]

# A script that fits one model should not wait for the rest to be imported.
_ON_FIRST_USE = {
    "CrossValidation": "api.validation",
    "CrossValidations": "api.validation",
    "Fits": "results.fits",
    "Path": "api.paths",
    "Paths": "api.paths",
    "cross_validate": "api.validation",
    "fit_many": "api.many",
    "load": "results.storage.loading",
    "path": "api.paths",
    "scan": "api.scan",
    "size_factors": "api.size_factors",
    "solve": "api.solve",
}


def __getattr__(name: str) -> Any:
    if name in ("plots", "sklearn"):
        return importlib.import_module(f"glmjax.{name}")
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(f"glmjax.{_ON_FIRST_USE[name]}"), name)
    raise AttributeError(f"module 'glmjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "plots", "sklearn"]
