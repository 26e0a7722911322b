"""The package's warning, and the wording that its messages share."""

from collections.abc import Sequence


class FitWarning(UserWarning):
    """A fit did not reach an ordinary optimum, or some of its results do not exist."""


def listing(names: Sequence[object], most: int = 10) -> str:
    """The first `most` names in quotes, and a count of the rest."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
