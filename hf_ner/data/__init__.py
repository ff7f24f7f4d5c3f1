"""Labelled text: the example type, readers, writers and checks."""
