"""What results know of a fit's penalty. No other module of the results looks at a penalty's type."""

from dataclasses import dataclass
from typing import Any

from glmjax.penalties import ElasticNet, Firth, Penalty

SavedPenalty = str | dict[str, Any] | None

# What a file may hold, as a rule of `file_checks`. The last is how format 1 has an elastic net.
SAVED_FORMS = (None, "firth", {"shrinkage": str}, {"strength": float, "l1_ratio": float})


@dataclass(frozen=True)
class PenaltyRecord:
    """A penalty, as far as results depend on it. The defaults are those of a fit without one.

    Attributes:
        description: Its line in the summary.
        saved: Its form in a file.
        shrinks: Whether it biases the estimates, which then have no standard errors or tests.
        is_firth: Whether tests and intervals come from Firth's penalised likelihood.
    """

    description: str | None = None
    saved: SavedPenalty = None
    shrinks: bool = False
    is_firth: bool = False

    @property
    def is_applied(self) -> bool:
        return self.description is not None

    @staticmethod
    def of(penalty: Penalty | None) -> "PenaltyRecord":
        if penalty is None:
            return PenaltyRecord()
        if isinstance(penalty, Firth):
            return PenaltyRecord(penalty.describe(), "firth", is_firth=True)
        return PenaltyRecord.from_saved({"shrinkage": penalty.describe()})

    @staticmethod
    def from_saved(saved: SavedPenalty) -> "PenaltyRecord":
        """Read one of `SAVED_FORMS`."""
        if not isinstance(saved, dict):
            return PenaltyRecord.of(None if saved is None else Firth())
        if "shrinkage" in saved:
            return PenaltyRecord(saved["shrinkage"], saved, shrinks=True)
        return PenaltyRecord.of(ElasticNet(saved["strength"], saved["l1_ratio"]))
