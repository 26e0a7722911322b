"""Reads columns of pandas, polars and pyarrow tables."""
