"""What makes a log-partition typed from a textbook safe to fit: a rewrite, its domain, and checks."""

from glmjax.core.exponential.safety.domain import find_domain
from glmjax.core.exponential.safety.prepare import make_safe
from glmjax.core.exponential.safety.verification import FamilyError, check, verify

__all__ = ["FamilyError", "check", "find_domain", "make_safe", "verify"]
