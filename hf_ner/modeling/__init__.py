"""Everything a saved model needs to run. These files are copied beside its weights, so the package is flat."""
