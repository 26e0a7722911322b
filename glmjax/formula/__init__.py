"""Turns a formula and a data frame into columns, and new rows into the same columns."""
