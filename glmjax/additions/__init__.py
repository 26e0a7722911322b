"""Tests and refits of one model with each of many columns added in turn."""
