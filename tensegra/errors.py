"""The one exception that means "the caller made a mistake"."""


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The command line prints it as one line, with no traceback."""
