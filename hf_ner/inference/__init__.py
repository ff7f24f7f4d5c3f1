"""Whole runs of a model over data."""
