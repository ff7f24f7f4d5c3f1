"""Labels from dictionaries, patterns and other models, and more examples from few."""
