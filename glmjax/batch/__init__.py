"""Many models in one call."""
