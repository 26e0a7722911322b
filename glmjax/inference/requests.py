"""Checks of what is asked of a fit, which one model and a batch share."""

from numbers import Integral


def check_interval_method(method: str) -> None:
    if method not in ("wald", "profile"):
        raise ValueError(f'method must be "wald" or "profile", not {method!r}.')


def check_seed(seed: int) -> None:
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**63):
        raise ValueError(f"seed must be a whole number that is not negative, not {seed!r}.")


def refuse_robust(what: str, cov_type: str) -> None:
    """Raise a ValueError for inference from the likelihood beside a sandwich. `what` is its sentence's subject."""
    if cov_type != "nonrobust":
        raise ValueError(
            f"{what} trusts the likelihood and would ignore cov_type={cov_type!r}. "
            "Use Wald tests and intervals, or refit without cov_type."
        )
