"""What results know of a fit's penalty. No other module of the results looks at a penalty's type."""

from dataclasses import dataclass

from glmjax.penalties import ElasticNet, Firth

SavedPenalty = str | dict[str, float] | None

# What a file may hold, as a rule of `file_checks`.
SAVED_FORMS = (None, "firth", {"strength": float, "l1_ratio": float})


@dataclass(frozen=True)
class PenaltyRecord:
    """A penalty, as far as results depend on it. The defaults are those of a fit without one.

    Attributes:
        description: Its line in the summary.
        saved: Its form in a file.
        shrinks: Whether it biases the estimates, which then have no standard errors or tests.
        is_firth: Whether tests and intervals come from Firth's penalised likelihood.
        subject: What a sentence that starts with such a fit calls it.
    """

    description: str | None = None
    saved: SavedPenalty = None
    shrinks: bool = False
    is_firth: bool = False
    subject: str = "A fit"

    @property
    def is_applied(self) -> bool:
        return self.description is not None

    @staticmethod
    def of(penalty: ElasticNet | Firth | None) -> "PenaltyRecord":
        if penalty is None:
            return PenaltyRecord()
        if isinstance(penalty, Firth):
            return PenaltyRecord("Firth", "firth", is_firth=True)
        return PenaltyRecord(
            description=f"elastic net, strength {penalty.strength:g}, l1_ratio {penalty.l1_ratio:g}",
            saved={"strength": float(penalty.strength), "l1_ratio": float(penalty.l1_ratio)},
            shrinks=True,
            subject="An elastic-net fit",
        )

    @staticmethod
    def from_saved(saved: SavedPenalty) -> "PenaltyRecord":
        """Read one of `SAVED_FORMS`. Making the penalty checks its values."""
        if isinstance(saved, dict):
            return PenaltyRecord.of(ElasticNet(saved["strength"], saved["l1_ratio"]))
        return PenaltyRecord.of(None if saved is None else Firth())
