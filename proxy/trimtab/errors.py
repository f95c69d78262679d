"""The error that a command shows as one line, with no traceback."""


class UserError(Exception):
    """A failure that the user can mend. Its message names the cause."""
