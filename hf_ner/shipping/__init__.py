"""Getting a trained model to its users: the card and the Hub."""
