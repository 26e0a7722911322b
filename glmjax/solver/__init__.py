"""Designs, the objective, and the one loop that minimises it."""
