"""The public neural models: those of `modeling`, with building, checked loading, migration and saving added."""
