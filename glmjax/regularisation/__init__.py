"""`path` and `cross_validate`: elastic-net fits over a range of strengths."""

from glmjax.regularisation.paths import Path, path
from glmjax.regularisation.validation import CrossValidation, cross_validate

__all__ = ["CrossValidation", "Path", "cross_validate", "path"]
