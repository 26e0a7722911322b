"""The penalties that a fit can take. Each is one file: the class that users make, and its term in the objective."""

from glmjax.penalties.base import Penalty, Shrinkage
from glmjax.penalties.elastic_net import ElasticNet
from glmjax.penalties.firth import Firth

__all__ = ["ElasticNet", "Firth", "Penalty", "Shrinkage"]
