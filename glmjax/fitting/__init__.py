"""Fits one model from checked data: coordinates, starts, the solver's passes, and remedies where it sticks."""
