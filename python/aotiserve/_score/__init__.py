"""`aotiserve score`: runs a model on every row of a table."""


class Problem(Exception):
    """Stops the whole command, with a message for its user."""
