"""Generalized linear models on JAX, with a family written only as its log-partition A(eta)."""

import importlib
from typing import TYPE_CHECKING, Any

from glmjax import datasets, families
from glmjax.core.exponential import stable
from glmjax.core.exponential.family import Family, family
from glmjax.core.exponential.link import Link
from glmjax.core.solver.status import Status
from glmjax.penalties import ElasticNet, Firth
from glmjax.results.fit import Fit
from glmjax.results.hypotheses import anova
from glmjax.results.messages import FitWarning
from glmjax.single import fit, glm

if TYPE_CHECKING:
    from glmjax.batch.fits import Fits
    from glmjax.batch.many import fit_many
    from glmjax.core.exponential.safety import FamilyError
    from glmjax.pure import solve
    from glmjax.regularisation import CrossValidation, Path, cross_validate, path
    from glmjax.results.storage import load

__version__ = "0.2.0"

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

# A script that fits one model should not wait for the rest to be imported.
_ON_FIRST_USE = {
    "Fits": "batch.fits",
    "fit_many": "batch.many",
    "FamilyError": "core.exponential.safety",
    "solve": "pure",
    "load": "results.storage",
    **dict.fromkeys(("CrossValidation", "Path", "cross_validate", "path"), "regularisation"),
}


def __getattr__(name: str) -> Any:
    if name in ("plots", "sklearn"):
        return importlib.import_module(f"glmjax.{name}")
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(f"glmjax.{_ON_FIRST_USE[name]}"), name)
    raise AttributeError(f"module 'glmjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
