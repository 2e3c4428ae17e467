"""Delimited text, workbooks and Parquet files as cells and typed columns."""
