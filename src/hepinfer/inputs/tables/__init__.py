"""Readers that stream the columns of ROOT trees, Parquet, delimited text and arrays."""
