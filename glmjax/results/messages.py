"""The names that the entry points import from here."""

from glmjax.results import troubles as of_model
from glmjax.results.fit import Fit, model_of
from glmjax.runtime.messages import FitWarning, listing

__all__ = ["FitWarning", "listing", "troubles"]


def troubles(fit: Fit) -> list[str]:
    return of_model.troubles(model_of(fit))
