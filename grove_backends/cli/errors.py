"""How a command gives up."""


class Failure(Exception):
    """Ends the command: the message goes to stderr, with no traceback, and the exit code is 1."""
