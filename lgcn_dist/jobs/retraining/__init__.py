"""Scheduled retraining into a model folder. docs/retraining.md describes it."""
