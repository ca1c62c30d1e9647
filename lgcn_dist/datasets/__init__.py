"""Data sets as Parquet tables: generated, or public."""
