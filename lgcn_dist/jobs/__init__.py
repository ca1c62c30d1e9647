"""The driver's flows."""
