"""A family, and everything that is derived from its log-partition."""
