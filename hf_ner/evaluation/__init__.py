"""Comparing predicted entities with gold ones."""
