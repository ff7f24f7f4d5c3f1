"""The one error that stands for a user's mistake."""


class NerError(ValueError):
    """A mistake in the input or the settings. The message names the place, the cause and the cure."""
