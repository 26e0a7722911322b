"""What makes a log-partition typed from a textbook safe to fit: a rewrite, its domain, and checks."""

from glmjax.core.exponential.safety.domain import find_domain
from glmjax.core.exponential.safety.effects import FittedRows
from glmjax.core.exponential.safety.prepare import make_safe
from glmjax.core.exponential.safety.verification import FamilyError, check, refuse_rival_branches, verify

__all__ = ["FamilyError", "FittedRows", "check", "find_domain", "make_safe", "refuse_rival_branches", "verify"]
