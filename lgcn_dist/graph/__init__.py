"""Prepared graphs: their stored format, how they are built, and how they are read."""
