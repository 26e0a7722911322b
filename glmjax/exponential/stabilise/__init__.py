"""What makes a log-partition typed from a textbook safe to fit: a rewrite, its domain, and checks."""

from glmjax.exponential.stabilise.branches import find_domain
from glmjax.exponential.stabilise.effects import FittedRows
from glmjax.exponential.stabilise.prepare import make_safe
from glmjax.exponential.stabilise.verification import check, refuse_ambiguous_branch, verify

__all__ = ["FittedRows", "check", "find_domain", "make_safe", "refuse_ambiguous_branch", "verify"]
