"""How a fit ended."""

from enum import IntEnum

RUNNING = -1


class Status(IntEnum):
    """How a fit ended.

    Attributes:
        CONVERGED: the estimates are within `tol` standard errors of the optimum.
        SEPARATED: the likelihood keeps rising as some coefficients go to infinity.
        BOUNDARY: the optimum is on the edge of the valid means or of a shape parameter's range.
        MAX_ITER: the solver stopped before the optimum.
        INVALID: in a batch or in `solve`, there was nothing that could be fitted.
    """

    CONVERGED = 0
    SEPARATED = 1
    BOUNDARY = 2
    MAX_ITER = 3
    INVALID = 4

    def __str__(self) -> str:
        return self.name
