"""Whatever finds entities, with one file for each kind."""
