"""The package's warning, and the wording that its messages share."""

import sys
import traceback
import warnings
from collections.abc import Sequence


class FitWarning(UserWarning):
    """A fit did not reach an ordinary optimum, or some of its results do not exist."""


def warn(message: str) -> None:
    """Give a `FitWarning` at the user's own line, which predictions, effects and plots reach at different depths."""
    stacklevel = 1
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] != "glmjax":
            break
        stacklevel += 1
    warnings.warn(message, FitWarning, stacklevel=stacklevel)


def listing(names: Sequence[object], most: int = 10) -> str:
    """The first `most` names in quotes, and a count of the rest."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
