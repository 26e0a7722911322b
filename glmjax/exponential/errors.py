"""The error of a family that cannot be trusted. It is apart from `stabilise`, so that catching it imports nothing."""


class FamilyError(ValueError):
    """A family's log-partition is not convex, or its derivatives cannot be trusted."""
