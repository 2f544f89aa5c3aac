"""The error that commands show as one line, with no traceback."""


class InputError(ValueError):
    """A flag or file that the user can mend. The message names it, the cause and the cure."""
