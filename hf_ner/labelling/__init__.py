"""More labels from few: augmentation, labels that a model writes, and what to label next."""
