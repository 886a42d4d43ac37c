"""The failures that a user can mend. The command line prints them as one message and exits with 2."""


class TsdiffError(Exception):
    """Base of every failure whose message names a cause that the user can act on."""


class InputError(TsdiffError, ValueError):
    """The data, a file or an option cannot be used as given."""


class DivergenceError(TsdiffError, FloatingPointError):
    """Training or sampling produced numbers that are not finite."""
