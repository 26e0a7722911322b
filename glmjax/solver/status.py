"""How a fit ended."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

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


STATUSES = np.array(list(Status), object)  # indexed by their codes


def troubles_among(codes: np.ndarray, advice: Mapping[Status, str], noun: str) -> list[str]:
    """A sentence that counts the statuses that have `advice`, if any of them occurs."""
    counts = np.bincount(codes, minlength=len(Status))
    parts = [f"{counts[status]:,} {status} ({words})" for status, words in advice.items() if counts[status]]
    return [f"Of {len(codes):,} {noun}, {'; '.join(parts)}. See `status`."] if parts else []
