"""The error that users see."""


class Traffic3DError(ValueError):
    """Input that cannot be used. The message is one line: what was found, where, and what to do."""
