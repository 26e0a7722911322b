"""What makes a log-partition typed from a textbook safe to fit: a rewrite, its domain, and checks."""

from glmjax.core.safety.domain import find_domain
from glmjax.core.safety.prepare import make_safe

__all__ = ["find_domain", "make_safe"]
