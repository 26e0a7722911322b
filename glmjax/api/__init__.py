"""The public functions: their signatures and docstrings, and the checks and warnings around a fit."""
