"""Replacing entities by placeholders, in a text and in all that comes with it."""
